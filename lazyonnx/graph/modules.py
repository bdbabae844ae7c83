"""Which module of the exported program each node and weight came from.

A module's path is its dotted name in PyTorch, such as `transformer.h.0.attn`. That of the whole
model is "". The dynamo exporter records it in each node's metadata. The legacy exporter, like
converters from TensorFlow, spells it with slashes in the node's name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from os.path import commonprefix
from typing import NamedTuple

from ..ir.model import Model
from ..ir.node import Node
from .scopes import NodeRef, Scope, consumers, top_scopes
from .select import PlacedNode, matches

NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_REWRITES = "pkg.onnxscript.rewriter.rule_name"

# The value is a Python list of the modules' paths, outermost first, and then the node's own name.
_LISTED = re.compile(r"""(['"])(.*?)\1(?:, |\]$)""")
# A loop over `self.layers[:n]` leaves the slice in the path, and counts from its start.
_SLICE = re.compile(r"\.slice\((\d+|None), \w+, None\)(?:\._modules)?\.(\d+)")
_PARAMETER = re.compile(r"((?:[\w-]+\.)*[\w-]+)\.[A-Za-z_]\w*")
# What onnxruntime adds to the name of a node that it fuses.
_FUSION = re.compile(r"/[A-Za-z]+Fusion/?(_token_\d+)?(?=$|/[A-Za-z]+Fusion)")
_DEEPEST = 64
_NUMBERS = re.compile(r"(\.\d+)+(_\d+)?")
_CALL_NUMBER = re.compile(r"_[1-9]\d*$")


class ModuleNode(NamedTuple):
    """A node, and the modules of its body."""

    modules: Modules
    position: int
    node: Node

    @property
    def module(self) -> str:
        return self.modules.of_nodes[self.position]


class Modules:
    """The module paths of one body. Make one for each scope, and keep it."""

    def __init__(self, scope: Scope, outer: Modules | None = None) -> None:
        self.scope, self._outer = scope, outer
        self._inner: dict[int, list[Modules]] = {}

    @cached_property
    def of_nodes(self) -> list[str]:
        """The path of each node. One that names none belongs with the nodes that it feeds."""
        paths: list[str | None] = []
        called: dict[str, list[int]] = {}
        for position, node in enumerate(self.scope.body.nodes):
            paths.append(path := _recorded_path(node))
            if path is None and "/" in (name := _FUSION.sub("", node.name)):
                called.setdefault(name.partition(";")[0].rpartition("/")[0], []).append(position)
        for scopes, path in self._named_paths(called).items():
            for position in called[scopes]:
                paths[position] = path
        if any(paths) and None in paths:
            self._inherit(paths)
        return [self._around if path is None else path for path in paths]

    def of_weight(self, name: str) -> str:
        """The path of an initializer or a Constant: from its name, or else its first consumer's."""
        if (named := named_module(name)) is not None:
            return named
        return next((consumer.module for consumer in self.consumers(name)), self._around)

    def using(self, name: str) -> list[str]:
        """`of_weight`, then the other modules that read it, as with tied weights."""
        return [*dict.fromkeys([self.of_weight(name), *(r.module for r in self.consumers(name))])]

    def consumers(self, name: str) -> Iterator[ModuleNode]:
        """The nodes that read a value of this body, those in subgraphs included."""
        return map(self.locate, consumers(self.scope, name))

    def locate(self, ref: NodeRef) -> ModuleNode:
        """A node of this body, or of a subgraph in it, with its module."""
        return ModuleNode(self._of(ref.scope), ref.position, ref.node)

    def _of(self, scope: Scope) -> Modules:
        """The modules of this body, or of a subgraph at any depth in it."""
        if scope is self.scope or scope.outer is None or scope.position is None:
            return self
        siblings = self._of(scope.outer).inside(scope.position)
        return next(each for each in siblings if each.scope.path == scope.path)

    def inside(self, position: int) -> list[Modules]:
        """The modules of each subgraph of a node."""
        if position not in self._inner:
            scopes = self.scope.inside(position, self.scope.body.nodes[position])
            self._inner[position] = [Modules(scope, self) for scope in scopes]
        return self._inner[position]

    def walk(self) -> Iterator[Modules]:
        """These, and those of every graph inside this body, in the order of `Scope.walk`."""
        yield self
        for position in self.scope.holders():
            for inner in self.inside(position):
                yield from inner.walk()
        for scope in self.scope.default_graphs():
            yield from Modules(scope, self).walk()

    @cached_property
    def _around(self) -> str:
        """The path of the node that holds this body."""
        scope = self.scope
        if scope.outer is None or scope.position is None:
            return ""
        return (self._outer or Modules(scope.outer)).of_nodes[scope.position]

    def _inherit(self, paths: list[str | None]) -> None:
        index = self.scope.index
        missing = [at for at, path in enumerate(paths) if path is None]
        for at in reversed(missing):
            fed = (paths[to] for value in index.node_outputs[at] for to in index.consumers(value))
            paths[at] = _common(fed)
        for at in missing:
            if paths[at] is None:
                producers = map(index.producer, index.node_inputs[at])
                paths[at] = _common(paths[source] for source in producers if source >= 0)

    def _named_paths(self, called: dict[str, list[int]]) -> dict[str, str]:
        """The path for each run of scopes, as in `/h.0/attn`, given the nodes that it begins.

        Scopes leave out a module that is never called, such as a ModuleDict, and number a second
        call as `attn_1`. The names of the weights that the nodes read put both right.
        """
        weights = {scopes: self._weights_read(positions) for scopes, positions in called.items()}
        parents = {scopes.rpartition("/")[0] for scopes in called}
        paths = {}
        for scopes, read in weights.items():
            first = _CALL_NUMBER.sub("", scopes)
            again = first in called and scopes not in parents
            again = again and {*read.values()} <= {*weights[first].values()}
            own = "." + scopes.rpartition("/")[2]
            again = again and not any(f".{named_module(name)}".endswith(own) for name in read)
            paths[scopes] = _spell_with_dots(first if again else scopes)
        full: dict[str, str] = {}
        for scopes, read in weights.items():
            for module in filter(None, map(named_module, read)):
                for short, long in _align_paths(paths[scopes], module):
                    full.setdefault(short, long)
        return {scopes: _complete_path(path, full) for scopes, path in paths.items()}

    def _weights_read(self, positions: list[int]) -> dict[str, str]:
        """The weights that these nodes read, each with the one that it is a copy of, or itself."""
        index, found = self.scope.index, {}
        for value in {value: 0 for at in positions for value in index.node_inputs[at] if value}:
            source = value
            if (at := index.producer(value)) >= 0:
                # The legacy exporter stores equal weights once, and gives the others an Identity.
                if len(index.node_inputs[at]) != 1 or index.nodes[at].op_type != "Identity":
                    continue
                source = index.node_inputs[at][0]
            if index.producer(source) < 0 and source not in self._fed:
                found[index.names.text(value)] = index.names.text(source)
        return found

    @cached_property
    def _fed(self) -> set[int]:
        return {*self.scope.index.inputs} - {*self.scope.index.initializers}


def in_module(path: str, pattern: str) -> bool:
    """Whether a module, or one that it lies in, matches a name or a glob."""
    return any(matches(outer, pattern) for outer in lineage(path) or [path])


def nodes_in_module(nodes: Iterable[PlacedNode], pattern: str) -> Iterator[tuple[PlacedNode, str]]:
    """Those of a model's nodes that lie in a matching module, each with its own module's path."""

    @cache
    def modules_of(scope: Scope) -> Modules:
        return Modules(scope, None if scope.outer is None else modules_of(scope.outer))

    is_chosen = cache(partial(in_module, pattern=pattern))
    for placed in nodes:
        if is_chosen(path := modules_of(placed.scope).of_nodes[placed.position]):
            yield placed, path


def module_paths(model: Model) -> list[str]:
    """Every module that has a node, or holds one that has."""
    bodies = (modules for scope in top_scopes(model) for modules in Modules(scope).walk())
    paths = {path for modules in bodies for path in modules.of_nodes}
    return sorted({outer for path in paths for outer in lineage(path) or [path]})


def lineage(path: str) -> list[str]:
    """The paths of the modules around a module, outermost first, and its own; not the model's."""
    steps = path.split(".", _DEEPEST) if path else []
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


def named_module(name: str) -> str | None:
    """The module in a weight's name, if that has the form of a parameter's: `fc.0.weight`."""
    found = _PARAMETER.fullmatch(name)
    return found[1] if found else None


def _recorded_path(node: Node) -> str | None:
    if (text := node.metadata.get(NAME_SCOPES)) is None:
        return None
    # A Conv that a batch norm was folded into has the batch norm's scopes.
    fused = "FuseBatchNorm" in node.metadata.get(_REWRITES, "") and len(node.inputs) > 1
    if fused and (named := named_module(node.inputs[1])) is not None:
        return named
    listed = _LISTED.findall(text)
    path = listed[-2][1] if len(listed) > 1 else ""
    return _SLICE.sub(lambda m: f".{int(m[2]) + (0 if m[1] == 'None' else int(m[1]))}", path)


def _spell_with_dots(scopes: str) -> str:
    """A scope is a module's last name and the numbers after it, so `/fc/fc.0` is `fc.0`."""
    steps: list[str] = []
    for step in filter(None, scopes.split("/")):
        if steps and step.startswith(steps[-1]) and _NUMBERS.fullmatch(step, len(steps[-1])):
            steps.pop()
        steps.append(step)
    return ".".join(steps)


def _align_paths(path: str, module: str) -> list[tuple[str, str]]:
    """If `path` is `module` with steps left out: each path around it, and that one in full."""
    short, long = lineage(path), lineage(module)
    pairs: list[tuple[str, str]] = []
    if path.rpartition(".")[2] == module.rpartition(".")[2]:
        for each in reversed(long):
            if short and short[-1].rpartition(".")[2] == each.rpartition(".")[2]:
                pairs.append((short.pop(), each))
    return [] if short else pairs


def _complete_path(path: str, full: dict[str, str]) -> str:
    known = next((outer for outer in reversed(lineage(path)) if outer in full), None)
    return path if known is None else full[known] + path[len(known) :]


def _common(paths: Iterable[str | None]) -> str | None:
    known = [path.split(".") for path in paths if path is not None]
    return ".".join(commonprefix(known)) if known else None  # noqa: RUF071  (lists of steps)
