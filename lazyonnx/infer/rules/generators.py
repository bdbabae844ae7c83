"""Operators that make a tensor from attributes or from a few numbers."""

from __future__ import annotations

import math
from typing import Any

from ...ir.constant_node import attribute_value
from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..contents import FLOATS, WIDE_INTEGERS, filled, float32, is_small, read_tensor
from ..dims import Expr, ceil_divide
from ..ordering import maximum
from ..values import Value


@rule("Constant")
def constant(call: Call) -> Outputs:
    for attribute in call.attributes.values():
        if (tensor := attribute_value(attribute)) is not None:
            return read_tensor(tensor)
    return None


@rule("ConstantOfShape")
def constant_of_shape(call: Call) -> Outputs:
    tensor = call.attribute("value", None)
    fill = Value(DataType.FLOAT, (1,), (0.0,)) if tensor is None else read_tensor(tensor)
    if not is_small(call.input(0).shape):
        return Value(fill.dtype)
    shape = call.vector(0)
    if fill.contents and is_small(shape):
        return filled(fill.dtype, shape, fill.contents[:1] * math.prod(shape))
    return Value(fill.dtype, shape)


@rule("Range")
def range_(call: Call) -> Outputs:
    dtype = call.input(0).dtype
    given: list[Any] = [call.scalar(index) for index in range(3)]
    if None in given or isinstance(given[2], Expr):
        return (None,)
    call.require(given[2] != 0, "has a step of 0")
    if dtype in FLOATS and any(isinstance(each, float) and not each.is_integer() for each in given):
        return (_float_count(given[0], given[1], given[2]),)
    start, limit, step = (int(each) if isinstance(each, float) else each for each in given)
    count = maximum(ceil_divide(limit - start if step > 0 else start - limit, abs(step)), 0)
    if isinstance(count, int) and dtype in WIDE_INTEGERS:
        return filled(dtype, (count,), (start + index * step for index in range(count)))
    return (count,)


def _float_count(start: Any, limit: Any, step: float) -> int | None:
    """The length of a range of floats, unless it depends on the precision that it is found in."""
    if isinstance(start, Expr) or isinstance(limit, Expr):
        return None
    span = float32(limit - start)
    quotients = (limit - start) / step, span / step, float32(span / step)
    counts = {max(0, math.ceil(quotient)) for quotient in quotients}
    return counts.pop() if len(counts) == 1 else None


@rule("RandomNormal RandomUniform")
def random(call: Call) -> Outputs:
    return Value(DataType(call.attribute("dtype")), tuple(call.attribute("shape")))


@rule("Multinomial")
def multinomial(call: Call) -> Outputs:
    shape = call.shape(0, 2)[0], call.attribute("sample_size")
    return Value(DataType(call.attribute("dtype")), shape)


@rule("BlackmanWindow HammingWindow HannWindow")
def window(call: Call) -> Outputs:
    return Value(DataType(call.attribute("output_datatype")), (call.scalar(0),))


@rule("MelWeightMatrix")
def mel_weight_matrix(call: Call) -> Outputs:
    length = call.scalar(1)
    shape = None if length is None else length // 2 + 1, call.scalar(0)
    return Value(DataType(call.attribute("output_datatype")), shape)
