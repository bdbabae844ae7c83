"""Graphs and functions are both bodies: lists of nodes between named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from ..ir.attribute import VALUE_FIELDS, Attribute
from ..ir.graph import Function, Graph
from ..ir.internals import graphs_in
from ..ir.node import Node
from ..ir.proto.message import Holder, Path

Body = Graph | Function
B = TypeVar("B", bound=Body)

PARTS = (
    *("nodes", "inputs", "outputs", "value_info"),
    *("initializers", "sparse_initializers", "attribute_defaults"),
)
"""The fields that make up a body. Its others, such as a name, only describe it."""


def input_names(body: Body) -> list[str]:
    return list(body.inputs) if isinstance(body, Function) else [v.name for v in body.inputs]


def output_names(body: Body) -> list[str]:
    return list(body.outputs) if isinstance(body, Function) else [v.name for v in body.outputs]


def held_graphs(holder: Node | Function) -> Iterator[tuple[Path, Attribute, Graph]]:
    """The graphs in a node's attributes, or in a function's defaults, with the path to each."""
    field = Node.attributes if isinstance(holder, Node) else Function.attribute_defaults
    for number, attribute in enumerate(field.children(holder)):
        for position, graph in enumerate(graphs_in(attribute)):
            value = VALUE_FIELDS[attribute.type]
            assert isinstance(value, Holder)
            yield ((field, number), (value, position)), attribute, graph
