"""What changed from one version of an operator to the next, where the schemas do not show it.

The schemas show attributes, inputs and types. The tables here hold the rest, from the text of
every version since opset 7. A key is an operator and the opset of the change:

    ("Softmax", 13)   computes something else, unless its axis is the last
    ("Dropout", 12)   computes something else only in a corner: if its mask is used
    ("Mod", 28)       accepts more, floats with fmod=0, which matters only on the way down

Text that only corrects or sharpens an older version is no change, since runtimes apply it to both:
the padding of ConvTranspose in 11, say, or a reduction over no values in 13.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..ir.attribute import Attribute, AttributeType
from ..ir.datatype import DataType
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ir.opsets import domain_of
from .attributes import attribute_of
from .choices import choices_of
from .signature import OpSchema, Parameter
from .table import schema_versions

FIRST_OPSET, LAST_OPSET = 7, 29
"""The opsets of `ai.onnx` between which the tables have every change."""

NEGATIVE_AXES = 11
"""The opset in which axes and indices came to count from the end."""

IN_EVERY_OPSET = frozenset(
    ("LayerNormalization", "SimplifiedLayerNormalization", "ThresholdedRelu")
)
"""onnxruntime has these where the standard does not, with the same meaning throughout."""

IMPLIED = {
    ("Resize", 10, "coordinate_transformation_mode"): "asymmetric",
    ("RoiAlign", 10, "coordinate_transformation_mode"): "output_half_pixel",
}
"""How an old version behaves, as the value of an attribute that only the next one has."""

GRID_MODES_20 = {"bilinear": "linear", "bicubic": "cubic"}
"""The modes of GridSample that opset 20 renamed."""


class Values:
    """What is known about the values that a node names. This base class knows nothing."""

    def type(self, name: str) -> str:
        """As a schema spells it, such as "seq(tensor(float))", or "" if it is not known."""
        return ""

    def shape(self, name: str) -> tuple[Any, ...] | None:
        """A dim that is not known is anything but an int."""
        return None

    def contents(self, name: str) -> tuple[Any, ...] | None:
        """The numbers of a small tensor that is the same in every run."""
        return None

    def is_used(self, name: str) -> bool:
        return bool(name)


_Test = Callable[[Node, Values], bool]
"""Whether a change is known to leave a node as it was."""


def name_at(names: Sequence[str], slot: int) -> str:
    """The name of an input or output, which is "" if the node omits it."""
    return names[slot] if slot < len(names) else ""


def is_last_axis(axis: object, shape: tuple[Any, ...] | None) -> bool:
    """Whether the axes after `axis` are known to have one element, or there are none."""
    if not isinstance(axis, int) or shape is None:
        return axis == -1
    return all(dim == 1 for dim in shape[axis:][1:])


def _never(node: Node, values: Values) -> bool:
    return False


def _along_the_last_axis(node: Node, values: Values) -> bool:
    """Before opset 13, these took all axes from `axis` on, and the default was 1."""
    axis = attribute_of(node, "axis")
    if axis == -1:
        return True
    shape = values.shape(name_at(node.inputs, 0))
    if axis is None:
        return shape is not None and len(shape) == 2
    return is_last_axis(axis, shape)


def _has_one_output(node: Node, values: Values) -> bool:
    return not any(node.outputs[1:])


def _mask_is_unused(node: Node, values: Values) -> bool:
    """It became bool in 10. Outside training, onnxruntime fills it with 0, and from 12 with 1."""
    return not any(map(values.is_used, node.outputs[1:]))


def _windows_start_inside(node: Node, values: Values) -> bool:
    if attribute_of(node, "ceil_mode", 0) == 0:
        return True
    kernel, strides, pads = (attribute_of(node, n, ()) for n in ("kernel_shape", "strides", "pads"))
    if any(isinstance(each, Attribute) for each in (kernel, strides, pads)):
        return False
    ones, zeros = [1] * len(kernel), [0] * len(kernel)
    axes = zip(kernel, strides or ones, pads[len(kernel) :] or zeros, strict=False)
    return all(stride + pad <= size for size, stride, pad in axes)


def _keeps_infinity(node: Node, values: Values) -> bool:
    """Saturation to the float8 types without infinity gave NaN for it, and now gives the limit."""
    if attribute_of(node, "saturate") == 0:
        return True
    if isinstance(to := attribute_of(node, "to"), int):
        return to not in (DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2FNUZ)
    return "fnuz" not in values.type(node.outputs[0])


def _has_no_negative(slot: int) -> _Test:
    def test(node: Node, values: Values) -> bool:
        name = name_at(node.inputs, slot)
        numbers = values.contents(name) if name else ()
        return numbers is not None and all(number >= 0 for number in numbers)

    return test


def _has_rank(slot: int, rank: int) -> _Test:
    def test(node: Node, values: Values) -> bool:
        shape = values.shape(name_at(node.inputs, slot))
        return shape is not None and len(shape) == rank

    return test


def _has_equal_shapes(node: Node, values: Values) -> bool:
    shapes = {*map(values.shape, node.inputs)}
    return len(shapes) == 1 and all(each is not None and None not in each for each in shapes)


def _has_fixed_outputs(node: Node, values: Values) -> bool:
    shapes = map(values.shape, node.outputs)
    return all(each is not None and all(isinstance(d, int) for d in each) for each in shapes)


def _is_fmod_or_integer(node: Node, values: Values) -> bool:
    return attribute_of(node, "fmod") == 1 or "int" in values.type(node.inputs[0])


def _each(op_types: str, opset: int, *entry: Any) -> dict[tuple[str, int], Any]:
    return {(op_type, opset): entry for op_type in op_types.split()}


# An ordinary node that is written the same way came to compute something else.
_NEW_MEANING: dict[tuple[str, int], _Test] = {
    ("Scan", 9): _never,  # it lost its batch axis
    ("Resize", 11): _never,  # other coordinates and rounding
    ("Hardmax", 13): _along_the_last_axis,
    ("LogSoftmax", 13): _along_the_last_axis,
    ("Softmax", 13): _along_the_last_axis,
    ("RoiAlign", 16): _never,  # shifted by half a pixel
    ("DFT", 20): _never,  # another default axis
    ("GridSample", 20): _never,  # other names for the modes, and any rank
    ("GroupNormalization", 21): _never,  # a scale for each channel, not each group
    ("HammingWindow", 29): _never,  # other coefficients
}

# Only an unusual node came to compute something else.
_CORNERS: dict[tuple[str, int], tuple[_Test, str]] = {
    **_each("Dropout", 10, _mask_is_unused, "its mask has another type"),
    **_each("Dropout", 12, _mask_is_unused, "its mask has other values"),
    **_each("BatchNormalization", 14, _has_one_output, "it has other outputs for training"),
    **_each("AveragePool MaxPool", 22, _windows_start_inside, "it skips a window in the padding"),
    **_each("Cast CastLike", 24, _keeps_infinity, "it saturates infinity"),
}

# What an operator came to accept. Negative axes in attributes need no entry.
_WIDER: dict[tuple[str, int], tuple[_Test, str]] = {
    **_each("Max Mean Min Sum", 8, _has_equal_shapes, "inputs of different shapes"),
    **_each("Gather", 11, _has_no_negative(1), "negative indices"),
    **_each("OneHot", 11, _has_no_negative(0), "negative indices"),
    **_each("Slice", 11, _has_no_negative(3), "negative axes"),
    **_each("If", 11, _has_fixed_outputs, "branches of different shapes"),
    **_each("DequantizeLinear QuantizeLinear", 13, _has_rank(1, 0), "a scale for each channel"),
    **_each("Attention", 24, lambda node, _: not name_at(node.inputs, 3), "a short mask"),
    **_each("BitShift", 28, _never, "a shift by all bits or more"),
    **_each("Mod", 28, _is_fmod_or_integer, "floats with fmod=0"),
    **_each("Gemm", 29, _has_rank(0, 2), "other ranks than 2"),
    **_each("LinearAttention", 29, _never, "other numbers of heads"),
}

# These lost integer types that no runtime had, so a value of unknown type is no doubt.
_RUN_ON_FLOATS = frozenset(("Erf", "QuantizeLinear"))

_AXES = ("axis", "axes", "scan_input_axes", "scan_output_axes")


def has_new_meaning(version: OpSchema) -> bool:
    """Whether an ordinary node may compute something else in this version than in the last."""
    # Opset 7 brought numpy's broadcasting.
    return version.since == FIRST_OPSET or (version.name, version.since) in _NEW_MEANING


def versions_between(domain: str, op_type: str, low: int, high: int) -> list[OpSchema]:
    """The versions of an operator that came after the opset `low`, up to and including `high`."""
    return [each for each in schema_versions(domain, op_type) if low < each.since <= high]


def computes_differently(node: Node, low: int, high: int, values: Values | None = None) -> bool:
    """Whether `has_new_meaning` may apply to a node between the opsets `low` and `high`."""
    versions = filter(has_new_meaning, versions_between(domain_of(node), node.op_type, low, high))
    tests = (_NEW_MEANING.get((each.name, each.since), _never) for each in versions)
    return not all(test(node, values or Values()) for test in tests)


def changed_corner(node: Node, version: OpSchema, values: Values) -> str:
    """What is special about a node that `version` gives another meaning, as a clause, or ""."""
    if not version.domain and version.since <= FIRST_OPSET:
        return f"it changed in opset {version.since}, and only later changes are known"
    entry = _CORNERS.get((version.name, version.since))
    return "" if not entry or entry[0](node, values) else f"{entry[1]} from opset {version.since}"


def newly_accepted(node: Node, older: OpSchema, version: OpSchema, values: Values) -> Iterator[str]:
    """What a node may rely on that came with `version`, and that `older` lacks, as clauses."""
    when = f"only from opset {version.since}"
    entry = _WIDER.get((version.name, version.since))
    if entry and not entry[0](node, values):
        yield f"it takes {entry[1]} {when}"
    for each in attribute_list(node):
        if each.name in _AXES and version.since == NEGATIVE_AXES:
            axes = each.value if isinstance(each.value, tuple) else [each.value]
            negative = each.ref_attr_name or any(axis < 0 for axis in axes)
            if negative and (each.ref_attr_name or each.value != older.default(each.name)):
                yield f"it takes negative axes {when}"
        elif each.type == AttributeType.STRING:
            for choice, since in choices_of(version.name, each.name).items():
                if since == version.since and (each.ref_attr_name or choice == each.value):
                    yield f"its {each.name} can be {choice!r} {when}"


def lost_types(
    inputs: Sequence[str], outputs: Sequence[str], old: OpSchema, new: OpSchema, values: Values
) -> Iterator[str]:
    """Why `new` may not allow the types that these values have in `old`, as clauses."""
    slots = [(name, old.input_at(at), new.input_at(at)) for at, name in enumerate(inputs)]
    if new.name != "Constant":  # `misfits` knows what runtimes take
        slots += [(name, old.output_at(at), new.output_at(at)) for at, name in enumerate(outputs)]
    must_know = new.since < old.since or new.name not in _RUN_ON_FLOATS
    firsts: dict[str, tuple[str, Parameter]] = {}
    for name, was, now in slots:
        if not name or was is None or now is None:
            continue
        if not was.allowed <= now.allowed and (kind := values.type(name)) not in now.allowed:
            if kind:
                yield f"its {now.name} cannot be {kind}"
            elif must_know:
                yield f"it takes fewer types, and that of its {now.name} is not known"
        other, formal = firsts.setdefault(now.type, (name, was))
        if now.homogeneous and formal.type != was.type and len(now.allowed) > 1:
            kinds = {values.type(name), values.type(other)}
            if len(kinds - {""}) > 1 or (must_know and "" in kinds):
                yield f"its {formal.name} and {was.name} must be of one type"
