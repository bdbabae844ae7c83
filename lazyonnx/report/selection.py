"""Lists a model's nodes and tensors, and picks them by name or pattern."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..errors import MissingNameError
from ..ir.internals import attribute_list, graphs_in
from ..ir.model import Model
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..ir.traversal import Found, find_tensors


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


def listed_tensors(model: Model) -> Iterator[Found]:
    """Every tensor, under a name that no other has."""
    unique = UniqueNames()
    for name, tensor, role in find_tensors(model):
        yield Found(unique(name or "unnamed"), tensor, role)


def select_tensors(model: Model, patterns: Sequence[str]) -> dict[str, Tensor]:
    """The tensors that the names or globs pick. An exact name is never read as a glob."""
    known = {found.name: found.tensor for found in listed_tensors(model)}
    chosen = {} if patterns else known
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


def listed_nodes(model: Model) -> Iterator[PlacedNode]:
    """The main graph's nodes, each followed by those of its subgraphs, then those of functions."""
    yield from _placed("", model.graph.nodes)
    for function in model.functions:
        yield from _placed(f"{function.name}()", function.nodes)


def _placed(graph: str, nodes: Iterable[Node]) -> Iterator[PlacedNode]:
    for position, node in enumerate(nodes):
        yield PlacedNode(graph, position, node)
        for attribute in attribute_list(node):
            for subgraph in graphs_in(attribute):
                inner = f"{graph}.{position}" if graph else position
                yield from _placed(f"{inner}.{attribute.name}", subgraph.nodes)
