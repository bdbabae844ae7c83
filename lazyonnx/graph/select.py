"""Lists a model's nodes and tensors, and picks them by name or pattern."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..errors import MissingNameError
from ..ir.bulk.find_tensors import Found, locate_tensors
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.message import Path
from ..ir.tensor import Tensor
from .scopes import Scope, missing_value, top_scopes, walk


class UniqueNames:
    """Tells apart names that repeat, as they do in the branches of an If: `w`, `w#2`, `w#3`."""

    def __init__(self, *reserved: str) -> None:
        self._uses = Counter(reserved)

    def __call__(self, name: str) -> str:
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique] = 1
        return unique


def matches(name: str, pattern: str) -> bool:
    """A pattern is a glob, but matches itself too: names often hold brackets."""
    return name == pattern or fnmatchcase(name, pattern)


def list_tensors_with_paths(model: Model) -> Iterator[tuple[Path, Found]]:
    """Every tensor, under a name that no other has, and the path to it."""
    unique = UniqueNames()
    for path, (name, tensor, role) in locate_tensors(model):
        yield path, Found(unique(name or "unnamed"), tensor, role)


def list_tensors(model: Model) -> Iterator[Found]:
    return (found for _, found in list_tensors_with_paths(model))


def select_tensors(model: Model, patterns: Sequence[str]) -> dict[str, Tensor]:
    """The tensors that the names or globs pick. An exact name is never read as a glob."""
    known, missing = dict[str, Tensor](), set(patterns)
    for name, tensor, _ in list_tensors(model):
        known[name] = tensor
        missing.discard(name)
        if patterns and not missing:
            break
    return pick_tensors(known, patterns)


def pick_tensors(known: Mapping[str, Tensor], patterns: Sequence[str]) -> dict[str, Tensor]:
    """Those of `known` that the names or globs pick, or all if there are none."""
    chosen = {} if patterns else dict(known)
    for pattern in patterns:
        names = [pattern] if pattern in known else [n for n in known if matches(n, pattern)]
        if not names:
            raise MissingNameError(pattern, "tensor", known.keys)
        chosen.update((name, known[name]) for name in names)
    return chosen


class PlacedNode(NamedTuple):
    """A node and its position. `graph` is "" for the main graph, else as in `3.then_branch`."""

    graph: str
    position: int
    node: Node
    scope: Scope


def list_nodes(
    model: Model, reads: str | None = None, writes: str | None = None
) -> Iterator[PlacedNode]:
    """The nodes of every body, each followed by those of its subgraphs. The main graph is first.

    `reads` and `writes` keep those that consume or produce a value of that name, in any scope.
    """
    for name in (reads, writes):
        if name is not None and not any(scope.index.names.find(name) for scope in walk(model)):
            raise missing_value(model, name)
    for scope in top_scopes(model):
        if isinstance(scope.body, Function):
            label = f"{scope.body.name}()"
        else:
            label = "" if scope.is_main else f"training.{scope.path[0][1]}.{scope.path[1][0].name}"
        yield from _list_body(label, scope, reads, writes)


def _list_body(
    label: str, scope: Scope, reads: str | None, writes: str | None
) -> Iterator[PlacedNode]:
    nodes, chosen = scope.body.nodes, _filter_positions(scope, reads, writes)
    visited: Iterable[tuple[int, Node]] = enumerate(nodes)
    if chosen is not None:
        visited = ((at, nodes[at]) for at in sorted({*chosen, *scope.index.with_implicit_uses}))
    for position, node in visited:
        if chosen is None or position in chosen:
            yield PlacedNode(label, position, node, scope)
        for inner in scope.inside(position, node) if node.subgraphs() else ():
            assert inner.attribute is not None
            step = f"{position}.{inner.attribute.name}"
            yield from _list_body(f"{label}.{step}" if label else step, inner, reads, writes)
    for inner in scope.default_graphs():
        assert inner.attribute is not None
        yield from _list_body(f"{label}.{inner.attribute.name}", inner, reads, writes)


def _filter_positions(scope: Scope, reads: str | None, writes: str | None) -> set[int] | None:
    """The positions of the nodes that pass both filters, or None if there is no filter."""
    found = []
    for name, field in ((reads, "reads"), (writes, "node_outputs")):
        if name is not None:
            value = scope.index.names.find(name)
            found.append({*getattr(scope.index, field).holding([value] if value else [])})
    return set.intersection(*found) if found else None
