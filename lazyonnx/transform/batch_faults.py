"""Finds the nodes that would lose the batch, or compute one sample from others."""

from __future__ import annotations

from collections.abc import Sequence

from ..infer import Value
from ..infer.values import Shape
from ..ir.node import Node
from ..schema import OpSchema
from .batch_axes import RECURRENT, BatchAxes

_ONLY_LOOKING = ("Shape", "Size", "SequenceLength")
_RESHAPING = ("Flatten", "Reshape")
# These keep a dim's size although they mix its elements, so shapes do not give them away.
_ALONG_AXIS = ("Gather", "GatherElements", "LpNormalization", "Scatter", "ScatterElements", "TopK")
_FROM_AXIS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_LIKE_SOFTMAX = ("Hardmax", "LogSoftmax", "Softmax")
_RUNNING = ("CumProd", "CumSum")
_BY_POSITION = ("MeanVarianceNormalization", "ReverseSequence", "ScatterND")
_BATCH_FIRST = ("Attention", "Conv", "GroupNorm", "InstanceNorm", "LRN", "Pool", "Rotary", "ZipMap")


def batch_fault(
    batch: BatchAxes,
    node: Node,
    schema: OpSchema | None,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    nested: bool,
) -> str:
    """Why a node cannot take any batch, as a clause about it, or "".

    A `nested` node runs a subgraph or a function, whose own nodes are checked too.
    """
    op_type = node.op_type
    shapes = [_shape(value) for value in (inputs[:1] if op_type == "CastLike" else inputs)]
    if any(shape and None in shape for shape in shapes):
        return "takes shapes that vary, as from call to call; inline the functions first"
    held = {shape[axis] for shape in shapes if shape for axis in batch.axes(shape)}
    if op_type in _ONLY_LOOKING or not (held or nested):
        return ""
    if shapes and shapes[0] and (axes := batch.axes(shapes[0])):
        if _mixes(batch, node, schema, inputs, shapes[0], axes[0]):
            return "works along the batch"
        if op_type in RECURRENT:
            repeated = batch.to_repeat(op_type, inputs)
            given = [
                at for at in range(4, len(shapes))[:3] if node.inputs[at] and at not in repeated
            ]
            if not all(batch.axes(shapes[at] or ()) for at in given):
                return "has a state or lengths for the old batch"
    if op_type == "Scan" and _scans_the_batch(batch, node, shapes):
        return "works along the batch"
    if op_type == "ZipMap":
        return ""  # it gives a map for each row, and a sequence's length is not inferred
    results = [_shape(value) for value in outputs]
    if None in results:
        return "gives a shape that cannot be inferred"
    found = [[shape[axis] for axis in batch.axes(shape)] for shape in results if shape]
    if any(len(dims) > 1 for dims in found):
        return "pairs samples with each other"
    if nested:
        return ""
    if not any(found):
        return "loses the batch, or joins it with a constant of the old size"
    if op_type not in (*_RESHAPING, "Expand") and not all(held.issuperset(dims) for dims in found):
        return "changes the number of samples"
    return ""


def _shape(value: Value) -> Shape | None:
    return _shape(value.element) if value.element else value.shape


def _scans_the_batch(batch: BatchAxes, node: Node, shapes: Sequence[Shape | None]) -> bool:
    given = {name: each.value for name, each in node.attributes.items() if name != "body"}
    scanned = shapes[-(given.get("num_scan_inputs") or len(shapes)) :]
    axes = given.get("scan_input_axes") or [0] * len(scanned)
    pairs = zip(scanned, axes, strict=False)
    return any(shape and axis % len(shape) in batch.axes(shape) for shape, axis in pairs)


def _mixes(
    batch: BatchAxes,
    node: Node,
    schema: OpSchema | None,
    inputs: Sequence[Value],
    shape: Shape,
    at: int,
) -> bool:
    """Whether a node mixes the elements along the axis `at` of its first input."""

    def attribute(name: str, default: int) -> int:
        if (given := node.attributes.get(name)) is not None:
            return 0 if given.value is None else int(given.value)  # a reference may be any
        stated = schema and schema.default(name)
        return default if stated is None else int(stated)

    op_type, rank = node.op_type, len(shape)
    if op_type in _FROM_AXIS or (op_type in _LIKE_SOFTMAX and schema and schema.since < 13):
        return at >= attribute("axis", -1) % rank
    if op_type in (*_ALONG_AXIS, *_LIKE_SOFTMAX):
        return at == attribute("axis", 0) % rank
    if op_type in _RUNNING:
        axis = (inputs[1].contents or (None,))[0] if len(inputs) > 1 else None
        return not isinstance(axis, int) or at == axis % rank
    if op_type in RECURRENT:
        return at != 1 - attribute("layout", 0)
    if op_type == "GatherND":
        return at >= attribute("batch_dims", 0)
    if op_type == "BatchNormalization":
        return bool(attribute("training_mode", 0))
    if op_type == "Trilu":
        return at >= rank - 2
    if op_type == "Flatten":
        axis = attribute("axis", 1)
        axis += rank * (axis < 0)
        start = axis if at >= axis else 0
        return any(batch.static(dim) != 1 for dim in shape[start:at])
    return op_type in _BY_POSITION or (at > 0 and any(word in op_type for word in _BATCH_FIRST))
