"""Holds a node against the class of its operator, for the rules that schemas state in prose."""

from __future__ import annotations

from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ops.catalog import BUILT_IN
from ..ops.declaration import schema_of
from ..ops.nodes import Misfit, build, check_counts, counts_of, match_fields
from ..schema import ML


def class_misfit(node: Node, domain: str, opset: int) -> str:
    """Why a node does not fit the class in `BUILT_IN` for its operator, or "" if it does."""
    kind = BUILT_IN[domain, node.op_type]
    schema = schema_of(kind)
    if opset < schema.since and domain != ML:
        return ""  # an older form, which has no class
    # ONNX keeps names that start with two underscores for tools' own use.
    attributes = [each for each in attribute_list(node) if not each.name.startswith("__")]
    try:
        matched = match_fields(schema, attributes, opset)
        if any(attribute.ref_attr_name for attribute in attributes):
            counts = schema.inputs, schema.outputs  # its values are known only where it is called
        else:
            counts = counts_of(build(kind, matched))
        check_counts(counts, node.inputs, len(node.outputs))
    except Misfit as misfit:
        return str(misfit)
    return ""
