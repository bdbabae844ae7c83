"""Rules for one node and its attributes, apart from how it is wired."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.attribute import VALUE_FIELDS, Attribute, AttributeType
from ..ir.display.text import quoted
from ..ir.graph import Graph
from ..ir.internals import (
    attribute_list,
    declared_type,
    held_types,
    read_through,
    tensor_fields,
)
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..ir.proto.message import Holder
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from .context import Context
from .operators import check_operator
from .problems import Code, titled
from .tensors import check_sparse, check_tensor

Subgraphs = list[tuple[Graph, str]]
"""Graphs that are still to be checked, each with its place."""


def check_node(context: Context, node: Node, field: str, index: int) -> Subgraphs:
    """What is found for one node must hold for all with its signature: see `graph.index`."""
    report, place = context.report, f"{field}[{index}]"
    before = len(report.problems)
    if not node.op_type:
        report.add(Code.MISSING_NAME, place, "the node has no op_type")
    if not node.outputs and not node.inputs:
        report.add(Code.EMPTY_NODE, place, f"{titled(node)} has no inputs and no outputs")
    read_through(node, ("attributes",))
    subgraphs = check_attributes(context, tuple(attribute_list(node)), f"{place}.attribute")
    domain = domain_of(node)
    if domain not in context.opsets:
        if domain not in context.unimported:
            context.unimported.add(domain)
            reason = f"is of the domain {quoted(domain or 'ai.onnx')}, which has no opset import"
            report.add(Code.MISSING_OPSET, place, f"{titled(node)} {reason}")
    elif len(report.problems) == before:
        check_operator(context, node, domain, place)
    return subgraphs


def check_attributes(context: Context, attributes: Sequence[Attribute], field: str) -> Subgraphs:
    subgraphs: Subgraphs = []
    names: set[str] = set()

    def check(attribute: Attribute, place: str) -> None:
        name = attribute.name
        if not name:
            context.report.add(Code.MISSING_NAME, place, "the attribute has no name")
        elif name in names:
            reason = f"the attribute {quoted(name)} is given twice"
            context.report.add(Code.DUPLICATE_ATTRIBUTE, place, reason)
        names.add(name)
        _check_kind(context, attribute, place)
        subgraphs.extend(_check_contents(context, attribute, place))

    if attributes:
        context.report.check_each(attributes, field, check)
    return subgraphs


def _check_kind(context: Context, attribute: Attribute, place: str) -> None:
    kind, held, target = attribute.type, held_types(attribute), attribute.ref_attr_name
    code, field = Code.ATTRIBUTE_TYPE, VALUE_FIELDS.get(kind)
    if field is None or (not declared_type(attribute) and context.ir_version > 1):
        fault = "declares no type"
    elif others := [other.name for other in held if other != kind]:
        fault = f"is declared {kind.name}, but holds {' and '.join(others)}"
    elif target:
        code, fault = Code.ATTRIBUTE_REFERENCE, f"refers to {quoted(target)}, "
        if context.parameters is None:
            fault += "but is not in the body of a function"
        elif target not in context.parameters:
            fault += "which is no attribute of its function"
        elif held:
            fault += "but has a value as well"
        else:
            return
    elif not held and isinstance(field, Holder) and not field.repeated:
        fault = f"is declared {kind.name}, but holds none"  # protobuf omits only zeros and lists
    else:
        return
    context.report.add(code, place, f"the attribute {quoted(attribute.name)} {fault}")


def _check_contents(context: Context, attribute: Attribute, place: str) -> Subgraphs:
    read_through(attribute, tensor_fields(Attribute))
    field = VALUE_FIELDS.get(attribute.type)
    if not isinstance(field, Holder):
        return []
    subgraphs: Subgraphs = []
    for index, child in enumerate(field.children(attribute)):
        inner = f"{place}.{field.proto}" + (f"[{index}]" if field.repeated else "")
        if isinstance(child, Tensor):
            check_tensor(context, child, inner)
        elif isinstance(child, SparseTensor):
            check_sparse(context, child, inner)
        elif attribute.type in (AttributeType.GRAPH, AttributeType.GRAPHS):
            subgraphs.append((child, inner))
    return subgraphs
