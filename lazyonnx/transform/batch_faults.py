"""Finds the nodes that would lose the batch, or compute one sample from others."""

from __future__ import annotations

from collections.abc import Sequence

from ..infer import Value
from ..infer.call import NotKnownError
from ..infer.dims import Expr
from ..infer.operators import MALFORMED
from ..infer.values import Shape
from ..ir.node import Node
from ..schema import OpSchema
from .batch_axes import RECURRENT, SHAPE_INPUT, BatchAxes
from .batch_operators import KEEPS_APART, BatchedNode, always, has_constant_per_sample

_ONLY_LOOKING = ("OptionalHasElement", "SequenceLength", "Shape", "Size")
_RESHAPING = ("Expand", "Flatten", "Reshape")
# The inputs that take the batch size as a size, and not as a number to compute with.
_SIZE_INPUT = {**SHAPE_INPUT, "AffineGrid": 1, "ConstantOfShape": 0, "Tile": 1}
_UNDECIDED: tuple[type[Exception], ...] = (NotKnownError, *MALFORMED)
_NOT_KNOWN = "is not known to keep the samples apart"
_VARYING = "takes shapes that vary, as from call to call; inline the functions first"


def batch_fault(
    batch: BatchAxes,
    node: Node,
    schema: OpSchema | None,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    *,
    nested: bool,
    in_function: bool,
) -> str:
    """Why a node cannot take any batch, as a clause about it, or "".

    A `nested` node runs a subgraph or a function, whose own nodes are checked too.
    """
    op_type = node.op_type
    rule = KEEPS_APART.get(op_type) if schema or not nested else None
    inputs = inputs[:1] if op_type == "CastLike" else inputs
    shapes = [_shape(value) for value in inputs]
    if any(shape and None in shape for shape in shapes):
        return _VARYING
    if op_type in _ONLY_LOOKING:
        return ""
    if in_function and shapes and shapes[0] is None and rule is not always:
        return _VARYING
    # What a nested node passes on is checked inside. A Loop uses its first two inputs itself.
    used = inputs[:2] if op_type == "Loop" else () if nested else inputs
    if _computes_with_size(batch, op_type, used, outputs):
        return "computes with the batch size"
    held = {shape[axis] for shape in shapes if shape for axis in batch.axes(shape)}
    if not (held or nested):
        return ""
    axes = {at: found[0] for at, shape in enumerate(shapes) if (found := batch.axes(shape or ()))}
    batched = BatchedNode(batch, node, schema, inputs, axes)
    try:
        if rule and not rule(batched):
            return "works along the batch"
        if has_constant_per_sample(batched):
            return "takes a constant that only fits the old batch"
    except _UNDECIDED:
        return _NOT_KNOWN
    if op_type in RECURRENT:
        given = {at for at in range(4, len(inputs))[:3] if node.inputs[at]}
        if given.difference(axes, batch.to_repeat(op_type, inputs)):
            return "has a state or lengths for the old batch"
    if op_type == "ZipMap":
        return ""  # it gives a map for each row, and a sequence's length is not inferred
    results = [_shape(value) for value in outputs]
    if None in results:
        return "gives a shape that cannot be inferred"
    dims = [[shape[axis] for axis in batch.axes(shape)] for shape in results if shape]
    if any(len(each) > 1 for each in dims):
        return "pairs samples with each other"
    if nested:
        return ""
    if not any(dims):
        return "loses the batch, or joins it with a constant of the old size"
    if op_type not in _RESHAPING and not all(map(held.issuperset, dims)):
        return "changes the number of samples"
    return "" if rule else _NOT_KNOWN


def _shape(value: Value) -> Shape | None:
    return _shape(value.element) if value.element else value.shape


def _computes_with_size(
    batch: BatchAxes, op_type: str, inputs: Sequence[Value], outputs: Sequence[Value]
) -> bool:
    """Whether the batch size gets into data, as it does in a division by it, or in a Range."""

    def has_size(value: Value) -> bool:
        elements = value.fraction[0] if value.fraction else value.contents or ()
        return any(isinstance(each, Expr) and batch.name in each.symbols for each in elements)

    def followed(value: Value) -> bool:
        return bool(value.fraction) or None not in (value.contents or (None,))

    others = (value for at, value in enumerate(inputs) if at != _SIZE_INPUT.get(op_type))
    return any(map(has_size, others)) and not all(map(followed, outputs))
