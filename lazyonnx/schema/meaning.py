"""Whether a node computes the same in two versions of its operator."""

from __future__ import annotations

from ..ir.attribute import AttributeType
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ir.opsets import domain_of
from .choices import choices_of
from .fit import misfits
from .signature import OpSchema
from .table import schema_versions

# The opsets at which a node that is written the same way came to compute something else.
_NEW_BROADCASTING = 7
_NEW_MEANING = {
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Resize": 11,
    "RoiAlign": 16,
    "Scan": 9,
    "Softmax": 13,
}
# Up to this opset, operators learned what no schema shows, such as negative axes and indices.
_FULLY_STATED = 13


def has_new_meaning(version: OpSchema) -> bool:
    """Whether a node may compute something else in this version than in the one before."""
    return version.since in (_NEW_BROADCASTING, _NEW_MEANING.get(version.name))


def computes_differently(node: Node, low: int, high: int) -> bool:
    """Whether a node may compute one thing in the opset `low`, and another in `high`."""
    versions = schema_versions(domain_of(node), node.op_type)
    passed = (each for each in versions if low < each.since <= high)
    return any(map(has_new_meaning, passed)) and not _along_the_last_axis(node)


def change_of_meaning(node: Node, old: OpSchema, new: OpSchema) -> str:
    """Why a node of the version `old` may not do the same in `new`, as a clause about "it", or "".

    The types of its inputs are not known here, and are the caller's to check.
    """
    if old.since == new.since:
        return ""
    if new.deprecated:
        return "it is deprecated"
    if reason := next(misfits(new, attribute_list(node), node.inputs, node.outputs), ""):
        return reason
    low, high = sorted((old.since, new.since))
    passed = [each for each in schema_versions(old.domain, old.name) if low < each.since <= high]
    if computes_differently(node, low, high):
        return "it computes something else"
    if new.since < old.since and not old.domain and passed[0].since < _FULLY_STATED:
        return "it accepts less"
    for name in sorted(old.attributes.keys() & new.attributes.keys() - node.attributes.keys()):
        if None not in (defaults := {old.default(name), new.default(name)}) and len(defaults) > 1:
            return f"its {name} has another default"
    for each in attribute_list(node):
        is_text = each.type == AttributeType.STRING
        if is_text and choices_of(old.name, each.name).get(each.value, 1) > new.since:
            return f"its {each.name} cannot be {each.value!r}"
    if "num_outputs" in new.attributes.keys() - node.attributes.keys() and not any(node.inputs[1:]):
        return "it needs the attribute 'num_outputs'"
    return ""


def _along_the_last_axis(node: Node) -> bool:
    """Before opset 13 these took all axes from `axis` on. For the last, that is the same."""
    axis = node.attributes.get("axis")
    return node.op_type.endswith("max") and axis is not None and axis.value == -1
