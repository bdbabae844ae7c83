"""The questions that several rules ask. Each answer is None where a rule must leave the node."""

from __future__ import annotations

from ...editor.builder import Builder
from ...infer.values import Shape
from ...ir.node import Node
from ...ir.opsets import domain_of
from ...schema import find_schema

LONGEST_CHAIN = 16
"""How many nodes a rule joins at once. The next round joins what is left."""


def is_standard(node: Node, opset: int) -> bool:
    """Whether a node is an operator of `ai.onnx` with the inputs and outputs that it requires."""
    schema = None if domain_of(node) else find_schema("", node.op_type, opset)
    if schema is None or not any(node.outputs[:1]):
        return False
    count, least = len(node.inputs), schema.min_inputs
    return least <= count <= (schema.max_inputs or count) and all(node.inputs[:least])


def made_by(b: Builder, name: str, *op_types: str) -> Node | None:
    """The node that makes a value, if it is one of these standard operators."""
    node = b.producer(name)
    if node is None or node.op_type not in op_types or not is_standard(node, b.opset):
        return None
    return node


def has_one_use(b: Builder, name: str) -> bool:
    return len(b.consumers(name)) == 1 and not b.is_output(name)


def int_list(
    b: Builder, node: Node, name: str, default: tuple[int, ...] | None = None
) -> tuple[int, ...] | None:
    """An attribute, or the input that has replaced it, if it is a constant list of ints."""
    values = b.attribute(node, name, default)
    if isinstance(values, tuple) and all(type(each) is int for each in values):
        return values
    return None


def shape_of(b: Builder, name: str) -> Shape | None:
    """A value's shape, if each dim is a size or an expression. Equal ones are equal in any run."""
    shape = b.inferred(name).shape
    return None if shape is None or None in shape else shape
