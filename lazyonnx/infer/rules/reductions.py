"""Reductions, losses, and the normalizations that also give their statistics."""

from __future__ import annotations

from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..contents import WIDE_INTEGERS, filled
from ..dims import combined
from ..values import Shape, Value
from .elementwise import ARITHMETIC

_FOLLOWED = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


def _reduced(shape: Shape, axes: list[int], keep: bool) -> Shape:
    return tuple(1 if at in axes else dim for at, dim in enumerate(shape) if keep or at not in axes)


@rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def reduction(call: Call) -> Outputs:
    keep, source = call.attribute("keepdims"), call.input(0).shape
    unknown_axes = call.has(1) and not call.has_contents(1) and call.input(1).shape != (0,)
    if keep and unknown_axes and source is not None:
        return tuple(1 if dim == 1 else None for dim in source)
    listed = call.listed("axes", 1)
    if not listed and call.attribute("noop_with_empty_axes", 0):
        return source
    if source is None:
        return None if listed or keep else ()
    if listed and not all(isinstance(axis, int) for axis in listed):
        if keep or len(listed) == 1:
            return (None,) * (len(source) - (not keep))
        return None  # two entries may be one axis
    axes = call.axes(listed or range(len(source)), len(source))
    shape, dtype = _reduced(source, axes, keep), call.input(0).dtype
    if call.op_type in _FOLLOWED and dtype in WIDE_INTEGERS and all(dim == 1 for dim in shape):
        elements = call.contents(0)
        if elements and None not in elements:
            return filled(dtype, shape, [combined(ARITHMETIC[_FOLLOWED[call.op_type]], elements)])
    return shape


@rule("ArgMax ArgMin")
def arg_extreme(call: Call) -> Outputs:
    shape = call.shape(0)
    axis = call.axis(call.attribute("axis"), len(shape))
    return _reduced(shape, [axis], call.attribute("keepdims"))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(call: Call) -> Outputs:
    shape = call.shape(0)
    return shape[:2] + (1,) * (len(shape) - 2)


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(call: Call) -> Outputs:
    each = call.attribute("reduction") == "none"
    return [call.input(1).shape if each else (), call.input(0).shape]


@rule("BatchNormalization")
def batch_normalization(call: Call) -> Outputs:
    return [call.input(0).shape, *[call.input(3).shape] * 4]


@rule("LayerNormalization SimplifiedLayerNormalization")
@rule("SimplifiedLayerNormalization", "com.microsoft")
def layer_normalization(call: Call) -> Outputs:
    shape, statistics = call.input(0).shape, None
    if shape is not None:
        axis = call.axis(call.attribute("axis", -1), len(shape))
        statistics = shape[:axis] + (1,) * (len(shape) - axis)
    stash = Value(DataType(call.attribute("stash_type", 1)), statistics)
    # onnxruntime's own forms, which have no schema, give the type of the scale.
    return [Value(call.input(0 if call.schema else 1).dtype, shape), stash, stash]
