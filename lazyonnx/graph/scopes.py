"""What the names in a node refer to: values of its own and of outer graphs, and opsets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from ..ir.graph import Graph
from ..ir.message import MAX_DEPTH
from ..ir.node import Node

T = TypeVar("T")

MAX_NESTING = MAX_DEPTH // 3
"""How deep subgraphs may nest: each level is a node, an attribute and a graph."""


def given_names(graph: Graph) -> Iterator[str]:
    """The values that a graph has before its first node: inputs and initializers."""
    yield from (value.name for value in graph.inputs)
    yield from graph.initializers
    yield from (sparse.name for sparse in graph.sparse_initializers)


def dependencies(node: Node, nesting: int = 0) -> list[str]:
    """The node's inputs, then the outer values that its subgraphs capture, at any depth.

    Omitted inputs ("") are left out. A name may come more than once.
    """
    names = list(filter(None, node.inputs))
    for graph in node.subgraphs():
        names += captured_by(graph, nesting + 1)
    return names


def captured_by(graph: Graph, nesting: int) -> Iterator[str]:
    if nesting > MAX_NESTING:
        raise graph._error(f"subgraphs are nested more than {MAX_NESTING} deep")
    local = {"", *given_names(graph)}
    used: dict[str, None] = {}
    for node in graph.nodes:
        used.update(dict.fromkeys(dependencies(node, nesting)))
        local.update(node.outputs)
    used.update(dict.fromkeys(value.name for value in graph.outputs))
    return (name for name in used if name not in local)
