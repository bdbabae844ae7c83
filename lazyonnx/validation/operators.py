"""Holds a node against the built-in class of its operator."""

from __future__ import annotations

from ..errors import near_names
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ops.catalog import BUILT_IN
from ..ops.declaration import schema_of
from ..ops.nodes import Misfit, build, check_counts, counts_of, match_fields
from ..report.wording import quoted
from ..schema import ML, is_future
from .context import Context
from .problems import Code, titled


def check_operator(context: Context, node: Node, domain: str, place: str) -> None:
    opset = context.opsets[domain]
    if is_future(domain, opset, context.ir_version):
        return
    try:
        _check(node, domain, opset)
    except Misfit as misfit:
        context.report.add(Code.OPERATOR, place, f"{titled(node)}: {misfit}")


def _check(node: Node, domain: str, opset: int) -> None:
    kind = BUILT_IN.get((domain, node.op_type))
    if kind is None:  # every operator of the ml domain has a class
        near = near_names(node.op_type, (name for home, name in BUILT_IN if home == ML))
        hint = f"; did you mean {quoted(near[0])}?" if near else ""
        raise Misfit(f"{ML} has no such operator{hint}")
    schema = schema_of(kind)
    if opset < schema.since and domain != ML:
        return  # an older form, which has no class
    if schema.until and opset >= schema.until:
        raise Misfit(f"it is deprecated from opset {schema.until}, and {opset} is imported")
    # ONNX keeps names that start with two underscores for tools' own use.
    attributes = [each for each in attribute_list(node) if not each.name.startswith("__")]
    matched = match_fields(schema, attributes, opset)
    if any(attribute.ref_attr_name for attribute in attributes):
        counts = schema.inputs, schema.outputs  # its values are known only where it is called
    else:
        counts = counts_of(build(kind, matched))
    check_counts(counts, node.inputs, len(node.outputs))
