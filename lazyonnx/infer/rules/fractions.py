"""Sizes that were cast to floats and scaled, as exporters write `int(height * 0.5)`."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from ...ir.datatype import DataType
from ..call import Call
from ..contents import FLOATS, WIDE_INTEGERS, filled
from ..dims import Expr, ceil_divide
from ..ordering import at_most
from ..values import Value

_LARGEST_DENOMINATOR = 1 << 12


def rounds_true(ratio: Fraction) -> bool:
    """Whether float32 rounds `size * ratio` down to the true integer for each size under 2**22."""
    return ratio.numerator <= (3 if ratio.denominator.bit_count() == 1 else 2)


def scaled(call: Call) -> Value | None:
    """The result of a Mul or Div of symbolic floats by a number, if that is a fraction of them."""
    value, factor = call.whole(0), call.scalar(1)
    if value.dtype not in FLOATS or not isinstance(factor, float) or not 0 < factor < 2**20:
        return None
    elements: Any = value.contents or ()
    if not any(isinstance(each, Expr) for each in elements):
        return None
    if not all(isinstance(each, Expr) or (each and each.is_integer()) for each in elements):
        return None
    ratio = Fraction(factor) if call.op_type == "Mul" else 1 / Fraction(factor)
    if not 1 < ratio.denominator <= _LARGEST_DENOMINATOR or not rounds_true(ratio):
        return None
    tops = tuple((e if isinstance(e, Expr) else int(e)) * ratio.numerator for e in elements)
    return Value(value.dtype, value.shape, fraction=(tops, ratio.denominator))


def rounded(value: Value, op_type: str, dtype: DataType) -> Value | None:
    """The result of a Floor, Ceil or Cast of a fraction, or None if it is not known."""
    if value.fraction is None or value.shape is None:
        return None
    tops, bottom = value.fraction
    if op_type == "Cast" and dtype in FLOATS:
        return value._replace(dtype=dtype)
    if op_type == "Ceil":
        return filled(dtype, value.shape, (ceil_divide(top, bottom) for top in tops))
    truncates = op_type == "Cast" and dtype in WIDE_INTEGERS
    if op_type == "Floor" or (truncates and all(at_most(0, top) for top in tops)):
        return filled(dtype, value.shape, (top // bottom for top in tops))
    return None
