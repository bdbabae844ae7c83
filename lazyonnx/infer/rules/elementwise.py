"""Operators that keep or broadcast their inputs' shapes, and the arithmetic of small tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..contents import FLOATS, expanded, filled, is_small
from ..dims import Dim, Expr, combined, exact_quotient
from ..ordering import at_most, equal, maximum, minimum
from ..values import Element, Value
from .fractions import rounded, scaled


@rule(
    """Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh CumProd CumSum Elu Erf Exp Expm1
    Gelu GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN
    LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization Mish
    PRelu RMSNormalization RegexFullMatch ReverseSequence RotaryEmbedding Scatter ScatterElements
    ScatterND Selu Shrink Sigmoid Sin Sinh Softmax Softplus Softsign Swish Tan Tanh TensorScatter
    ThresholdedRelu Trilu"""
)
def same_shape(call: Call) -> Outputs:
    return call.shape(0)


@rule("Affine ImageScaler")
def withdrawn(call: Call) -> Outputs:
    """Experimental operators of the first opsets, which start many older image models."""
    return Value(call.input(0).dtype, call.input(0).shape)


@rule("Identity")
def identity(call: Call) -> Outputs:
    return call.whole(0)


@rule("Dropout")
def dropout(call: Call) -> Outputs:
    return [call.shape(0), call.shape(0)]


@rule("Cast CastLike")
def cast(call: Call) -> Outputs:
    to = call.attribute("to") if call.op_type == "Cast" else call.input(1).dtype
    dtype = (
        DataType.__members__.get(to, DataType.UNDEFINED) if isinstance(to, str) else DataType(to)
    )
    shape = call.input(0).shape
    if shape is not None and is_small(shape, dtype) and (elements := call.contents(0)) is not None:
        return filled(dtype, shape, elements)
    return rounded(call.input(0), "Cast", dtype) or Value(dtype, shape)


@rule("BitCast")
def bit_cast(call: Call) -> Outputs:
    return Value(DataType(call.attribute("to")), call.input(0).shape)


@rule("Bernoulli EyeLike RandomNormalLike RandomUniformLike")
def like(call: Call) -> Outputs:
    return Value(DataType(call.attribute("dtype", 0)) or call.input(0).dtype, call.input(0).shape)


@rule("Clip")
def clip(call: Call) -> Outputs:
    shape, dtype = call.shape(0), call.input(0).dtype
    limits = [(index, pick) for index, pick in ((1, _larger), (2, _smaller)) if call.has(index)]
    if call.opset < 11 or (elements := call.contents(0)) is None:
        return shape
    for index, pick in limits:
        limit = call.scalar(index)
        elements = tuple(_apply(pick, (element, limit), dtype) for element in elements)
    return filled(dtype, shape, elements)


@rule("BitShift BitwiseAnd BitwiseOr BitwiseXor GeGLU Mean StringConcat SwiGLU")
def broadcasting(call: Call) -> Outputs:
    if call.opset < 7:  # only the second input could broadcast then
        return call.shape(0)
    return call.broadcast(*map(call.shape, range(len(call.inputs))))


@rule("Where")
def where(call: Call) -> Outputs:
    shape = call.broadcast(*map(call.shape, range(3)))
    if not is_small(shape) or not call.has_contents(0):
        return shape
    columns = (expanded(call.elements(i), call.shape(i), shape) for i in range(3))
    chosen = (
        x if x == y or condition else None if condition is None else y
        for condition, x, y in zip(*columns, strict=True)
    )
    return filled(call.input(1).dtype, shape, chosen)


def _divide(a: Any, b: Any) -> Element:
    """Integer division, which rounds toward zero."""
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if at_most(b, -1):
        a, b = -a, -b
    return maximum(a, 0) // b - maximum(-a, 0) // b if at_most(0, b) else None


def _less(a: Any, b: Any) -> Element:
    if isinstance(a, float) or isinstance(b, float):
        return int(a < b)
    return 1 if at_most(a + 1, b) else 0 if at_most(b, a) else None


def _at_most(a: Any, b: Any) -> Element:
    greater = _less(b, a)
    return None if greater is None else int(not greater)


def _equal(a: Any, b: Any) -> Element:
    return a == b if isinstance(a, float) or isinstance(b, float) else equal(a, b)


def _larger(a: Any, b: Any) -> Any:
    return maximum(a, b) if Expr in (type(a), type(b)) else max(a, b)


def _smaller(a: Any, b: Any) -> Any:
    return minimum(a, b) if Expr in (type(a), type(b)) else min(a, b)


def _power(a: Any, b: Any) -> Element:
    if b == 0.5 and not isinstance(a, Expr) and math.sqrt(a).is_integer():
        return math.sqrt(a)
    if not isinstance(b, (int, float)) or b not in (0, 1, 2):
        return None
    power: Element = (1, a, a * a)[int(b)]
    return power if not isinstance(power, int) or power < 2**53 else None


def _sum(*terms: Any) -> Any:
    """The order in which more than two floats are added is the runtime's choice."""
    return sum(terms) if len(terms) < 3 else None


def _of_numbers(function: Callable[[float], float]) -> Callable[..., Any]:
    return lambda x: None if isinstance(x, Expr) else function(x)


def _rounding(function: Callable[[float], int]) -> Callable[..., Any]:
    return lambda x: x if isinstance(x, Expr) else math.copysign(function(x), x)


_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": _at_most,
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": operator.mod,
    "Pow": _power,
    "Sum": _sum,
    "Max": lambda *terms: combined(_larger, terms),
    "Min": lambda *terms: combined(_smaller, terms),
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": lambda x: 1 - x,
    "Neg": operator.neg,
    "Abs": lambda x: _larger(x, -x) if isinstance(x, Expr) else abs(x),
    "Relu": lambda x: _larger(x, 0),
    "Sign": lambda x: _larger(-1, _smaller(x, 1)) if isinstance(x, Expr) else (x > 0) - (x < 0),
    "Floor": _rounding(math.floor),
    "Ceil": _rounding(math.ceil),
    "Round": _rounding(round),
    "Sqrt": _of_numbers(math.sqrt),
    "Reciprocal": _of_numbers(lambda x: 1 / x),
    **_COMPARISONS,
}


def _divide_floats(a: Any, b: Any) -> Element:
    if Expr not in (type(a), type(b)):
        return float(a / b)
    return exact_quotient(a, b) if equal(b, 0) is False else None  # 0/0 is no error, but NaN


def _truncated_remainder(a: Dim, b: Dim) -> Element:
    return a % b if at_most(0, a) and at_most(0, b) else None


@rule(" ".join(ARITHMETIC))
def arithmetic(call: Call) -> Outputs:
    count, dtype = len(call.inputs), call.input(0).dtype
    if call.opset < 7:
        return call.shape(0)
    shape = call.broadcast(*map(call.shape, range(count)))
    if not is_small(shape) or not all(map(call.has_contents, range(count))):
        return rounded(call.input(0), call.op_type, dtype) or shape
    function = ARITHMETIC[call.op_type]
    if call.op_type == "Div" and dtype in FLOATS:
        function = _divide_floats
    elif call.op_type == "Mod" and dtype in FLOATS:
        return shape
    elif call.op_type == "Mod" and call.attribute("fmod"):
        function = _truncated_remainder
    columns = (expanded(call.elements(i), call.shape(i), shape) for i in range(count))
    results = [_apply(function, row, dtype) for row in zip(*columns, strict=True)]
    scales = call.op_type in ("Mul", "Div") and shape == call.shape(0)
    if None in results and scales and (fraction := scaled(call)):
        return fraction
    return filled(DataType.BOOL if call.op_type in _COMPARISONS else dtype, shape, results)


def _apply(function: Callable[..., Any], operands: tuple[Any, ...], dtype: DataType) -> Any:
    if None in operands:
        return None
    if dtype in FLOATS and any(isinstance(each, Expr) for each in operands):
        # A size that was cast to a float stays exact only beside whole numbers.
        if any(isinstance(each, float) and not each.is_integer() for each in operands):
            return None
        operands = tuple(int(each) if isinstance(each, float) else each for each in operands)
    try:
        return function(*operands)
    except (ZeroDivisionError, ValueError):
        return None
