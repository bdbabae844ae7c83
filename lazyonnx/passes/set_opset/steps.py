"""Rewrites one node for a later opset, one version of its operator at a time.

An attribute that became an input of the same name needs no step of its own. The other changes
each have a function in `_STEPS`. From opset 7 to 13:

    7    Upsample(x, scales=[1, 1, 2, 2])
    9    Upsample(x, s)                        s is a new constant
    10   Resize(x, s)
    11   Resize(x, "", s, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

The nodes that a step adds around its node are written for the final opset at once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...editor.editor import Editor
from ...graph.scopes import NodeRef
from ...ir.attribute import Attribute, AttributeType
from ...ir.constant_node import PLAIN_VALUES
from ...ir.datatype import DataType
from ...ir.graph import Graph
from ...ir.node import Node
from ...ir.opsets import domain_of
from ...ir.types import ValueInfo
from ...schema import OpSchema, find_schema
from ...schema.attributes import attribute_of, input_slot
from ...schema.meaning import (
    GRID_MODES_20,
    IMPLIED,
    changed_corner,
    computes_differently,
    is_last_axis,
    name_at,
    versions_between,
)
from .values import KnownValues

if TYPE_CHECKING:
    from ...editor.builder import Builder

_INPUT_NAMES = {("Pad", "value"): "constant_value"}
_CONSTANT_ATTRIBUTES = {kind: name for name, (kind, _) in PLAIN_VALUES.items()}


class Unconvertible(Exception):
    """The argument says why, as a clause about "it"."""


class Conversion:
    """One node on its way to the opset `target`. Nothing reaches the editor before `commit`."""

    def __init__(self, editor: Editor, ref: NodeRef, target: int, values: KnownValues) -> None:
        self.editor, self._ref, self.target, self.values = editor, ref, target, values
        self.original = node = ref.node
        self.op_type, self.inputs, self.outputs = node.op_type, [*node.inputs], [*node.outputs]
        self.attributes = dict(node.attributes)
        self.finish: Callable[[Node], tuple[str, ...]] | None = None
        """Builds the node and what follows it, and returns the values for its outputs."""

    @cached_property
    def builder(self) -> Builder:
        return self.editor.builder(self._ref)

    def get(self, name: str, default: Any = None) -> Any:
        """The value of an attribute, on which the conversion depends."""
        if isinstance(value := attribute_of(self, name, default), Attribute):
            raise Unconvertible(f"its {name} is an attribute of the function")
        return value

    def set(self, **values: Any) -> None:
        self.attributes.update({name: Attribute(name, value) for name, value in values.items()})

    def floats(self, values: Any) -> str:
        import numpy as np

        return self.builder.add_constant(np.array(values, np.float32))

    def commit(self) -> bool:
        """Give the editor what has changed. Returns whether anything has."""
        old = self.original
        fields: dict[str, Any] = {}
        if self.op_type != old.op_type:
            fields["op_type"] = self.op_type
        if (*self.inputs,) != old.inputs:
            fields["inputs"] = self.inputs
        if (*self.outputs,) != old.outputs:
            fields["outputs"] = self.outputs
        if self.attributes != dict(old.attributes):
            fields["attributes"] = [*self.attributes.values()]
        if not fields and self.finish is None:
            return False
        self.builder.commit((self.finish or self.builder.node)(old.replace(**fields)))
        return True


def raise_node(node: Conversion, opset: int) -> None:
    """Take a node of `opset` through each later version of its operator, up to its target."""
    domain = domain_of(node.original)
    while later := versions_between(domain, node.op_type, opset, node.target):
        version, older = later[0], find_schema(domain, node.op_type, opset)
        if reason := changed_corner(node.original, version, node.values):
            raise Unconvertible(reason)
        if step := _STEPS.get((version.name, version.since)):
            step(node)
        elif computes_differently(node.original, opset, version.since, node.values):
            raise Unconvertible(f"it computes something else from opset {version.since}")
        if older is not None:
            _move_attributes(node, older, version)
        opset = version.since


def _move_attributes(node: Conversion, older: OpSchema, version: OpSchema) -> None:
    """Turn the attributes that `version` takes as inputs into constants."""
    for name in [name for name in node.attributes if name not in version.attributes]:
        slot = input_slot(version, _INPUT_NAMES.get((version.name, name), name))
        if slot is None or name not in older.attributes:
            continue
        attribute, formal = node.attributes.pop(name), older.attributes[name]
        if attribute.ref_attr_name:
            value = _constant_of_reference(node, attribute, formal.required)
        elif attribute.value == () and not formal.required:
            continue
        elif attribute.type == AttributeType.INTS:
            value = node.builder.add_constant(attribute.value)
        elif attribute.type == AttributeType.INT:
            import numpy as np

            value = node.builder.add_constant(np.array(attribute.value, np.int64))
        else:
            value = node.floats(attribute.value)
        if version.inputs[slot].type == version.inputs[0].type:
            value = _cast_like_input(node, value)
        node.inputs += [""] * (slot + 1 - len(node.inputs))
        node.inputs[slot] = value


def _constant_of_reference(node: Conversion, attribute: Attribute, required: bool) -> str:
    subject = f"its {attribute.name} is an attribute of the function"
    if node.target < 12:
        raise Unconvertible(f"{subject}, which a Constant can hold only from opset 12")
    if not required and not node.values.is_always_given(attribute.ref_attr_name):
        raise Unconvertible(f"{subject}, which some call leaves out")
    holder = attribute.replace(name=_CONSTANT_ATTRIBUTES[attribute.type])
    return node.builder.node("Constant", attributes=[holder])[0]


def _cast_like_input(node: Conversion, value: str) -> str:
    dtype = node.values.dtype(node.inputs[0])
    if dtype == DataType.FLOAT:
        return value
    if dtype:
        return node.builder.op("Cast", value, to=int(dtype))
    if node.target < 15:
        raise Unconvertible("the type of its input is not known, and CastLike came in opset 15")
    return node.builder.op("CastLike", value, node.inputs[0])


def _run_on_matrix(node: Conversion, axis: Attribute | None) -> None:
    """Flatten the node's first input at `axis`, and give its output that input's shape."""
    b, x = node.builder, node.inputs[0]
    (node.inputs[0],) = b.node("Flatten", [x], attributes=[axis] if axis else [])
    zeros = {"allowzero": 1} if node.target >= 14 else {}

    def finish(flat: Node) -> tuple[str, ...]:
        return b.node("Reshape", [b.node(flat)[0], b.op("Shape", x)], attributes=zeros)

    node.finish = finish


def _batch_normalization_9(node: Conversion) -> None:
    """With spatial=0, each element of a sample was a channel of its own."""
    spatial = node.get("spatial", 1)
    node.attributes.pop("spatial", None)
    if spatial:
        return
    if any(node.outputs[1:]):
        raise Unconvertible("it has spatial=0 and outputs for training")
    node.inputs[1:] = [node.builder.op("Reshape", each, [-1]) for each in node.inputs[1:]]
    _run_on_matrix(node, None)


def _drop_other_outputs(node: Conversion) -> None:
    del node.outputs[1:]


def _scan_9(node: Conversion) -> None:
    """Scan had a batch axis. Another Scan, around the new one, now goes along that."""
    if node.inputs.pop(0):
        raise Unconvertible("it has sequence_lens, which went in opset 9")
    if directions := node.attributes.pop("directions", None):
        node.attributes["scan_input_directions"] = directions.replace(name="scan_input_directions")
    b = node.builder

    def finish(scan: Node) -> tuple[str, ...]:
        inputs, outputs = (
            [node.editor.names.like(f"{name}_sample") for name in names]
            for names in (scan.inputs, scan.outputs)
        )
        inner = scan.replace(inputs=inputs, outputs=outputs, name=None)
        body = Graph("sample", [inner], [*map(ValueInfo, inputs)], [*map(ValueInfo, outputs)])
        return b.node(scan.replace(attributes={"body": body, "num_scan_inputs": len(inputs)}))

    node.finish = finish


def _top_k_10(node: Conversion) -> None:
    """K is a list of one number."""
    if (k := node.attributes.pop("k")).ref_attr_name:
        node.inputs.append(node.builder.op("Reshape", _constant_of_reference(node, k, True), [1]))
    else:
        node.inputs.append(node.builder.add_constant([k.value]))


def _rename(op_type: str) -> Callable[[Conversion], None]:
    def step(node: Conversion) -> None:
        node.op_type = op_type

    return step


def _clip_11(node: Conversion) -> None:
    """The default bounds were those of float32, and became those of the input's type."""
    older = find_schema("", "Clip", 10)
    missing = [name for name in ("min", "max") if name not in node.attributes]
    if older and missing and node.values.dtype(node.inputs[0]) == DataType.DOUBLE:
        node.set(**{name: older.default(name) for name in missing})


def _set_implied(node: Conversion) -> None:
    node.set(**{key[2]: value for key, value in IMPLIED.items() if key[0] == node.op_type})


def _resize_11(node: Conversion) -> None:
    """The old "nearest" rounds down along an axis that grows, and up along one that shrinks."""
    b, (x, scales) = node.builder, node.inputs
    roi = "" if node.target >= 13 else node.floats([])
    _set_implied(node)
    if attribute_of(node, "mode") != "linear":
        known = (1,) if node.original.op_type == "Upsample" else node.values.contents(scales)
        grows = known is not None and all(scale >= 1 for scale in known)
        if not grows and (known is None or any(scale > 1 for scale in known)):
            node.get("mode")  # "linear" would round twice
            node.set(nearest_mode="floor")
            larger = b.op("Max", scales, node.floats(1))
            (x,) = b.node("Resize", [x, roi, larger], attributes=[*node.attributes.values()])
            scales = b.op("Min", scales, node.floats(1))
        node.set(nearest_mode="floor" if grows else "ceil")
    node.inputs = [x, roi, scales]


def _resize_13(node: Conversion) -> None:
    """An input that is not meant is left out, no longer empty. TensorFlow's coordinates went."""
    if name_at(node.inputs, 3) and node.values.shape(node.inputs[2]) == (0,):
        node.inputs[2] = ""
    if node.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if (node.get("mode", "nearest"), node.get("nearest_mode")) != ("nearest", "floor"):
            raise Unconvertible("its coordinates 'tf_half_pixel_for_nn' went in opset 13")
        node.set(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")


def _softmax_13(node: Conversion) -> None:
    """It took all axes from `axis` on, and now takes that one alone."""
    if not computes_differently(node.original, 12, 13, node.values):
        return
    axis = attribute_of(node, "axis", 1)
    if is_last_axis(axis, node.values.shape(node.inputs[0])):
        node.set(axis=axis)
    else:
        _run_on_matrix(node, node.attributes.pop("axis", None))


def _split_18(node: Conversion) -> None:
    if not name_at(node.inputs, 1):
        node.set(num_outputs=len(node.outputs))


def _dft_20(node: Conversion) -> None:
    if "axis" not in node.attributes:
        node.set(axis=1)


def _grid_sample_20(node: Conversion) -> None:
    if (mode := node.get("mode")) in GRID_MODES_20:
        node.set(mode=GRID_MODES_20[mode])


def _group_normalization_21(node: Conversion) -> None:
    """Each group's scale and bias are repeated for its channels."""
    b, (x, scale, bias) = node.builder, node.inputs
    width = b.op("Div", b.op("Shape", x, start=1, end=2), b.op("Shape", scale))
    columns = (b.op("Reshape", each, [-1, 1]) for each in (scale, bias))
    node.inputs[1:] = [b.op("Reshape", b.op("Expand", each, width), [-1]) for each in columns]
    if node.values.dtype(x) == DataType.DOUBLE:
        node.set(stash_type=int(DataType.DOUBLE))


def _hamming_window_29(node: Conversion) -> None:
    node.set(alpha=25 / 46, beta=21 / 46)


_STEPS: dict[tuple[str, int], Callable[[Conversion], None]] = {
    ("BatchNormalization", 9): _batch_normalization_9,
    ("Scan", 9): _scan_9,
    ("Dropout", 10): _drop_other_outputs,
    ("TopK", 10): _top_k_10,
    ("Upsample", 10): _rename("Resize"),
    ("Clip", 11): _clip_11,
    ("Resize", 11): _resize_11,
    ("Scatter", 11): _rename("ScatterElements"),
    ("Hardmax", 13): _softmax_13,
    ("LogSoftmax", 13): _softmax_13,
    ("Resize", 13): _resize_13,
    ("Softmax", 13): _softmax_13,
    ("BatchNormalization", 14): _drop_other_outputs,
    ("RoiAlign", 16): _set_implied,
    ("Split", 18): _split_18,
    ("DFT", 20): _dft_20,
    ("GridSample", 20): _grid_sample_20,
    ("GroupNormalization", 21): _group_normalization_21,
    ("HammingWindow", 29): _hamming_window_29,
}
