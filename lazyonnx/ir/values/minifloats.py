"""Floats narrower than numpy's: the value of each bit pattern, and the pattern nearest a value."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ...wire.bulk import Array
from ..datatype import DataType


class _Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: int
    """The pattern of the largest finite value."""
    nan: int | None = None
    infinity: int | None = None

    @property
    def sign(self) -> int:
        return 1 << (self.exponent_bits + self.mantissa_bits)


# In the UZ types, the pattern that would be negative zero is the only NaN.
_FORMATS = {
    DataType.FLOAT8E4M3FN: _Format(4, 3, 7, 0x7E, nan=0x7F),
    DataType.FLOAT8E4M3FNUZ: _Format(4, 3, 8, 0x7F, nan=0x80),
    DataType.FLOAT8E5M2: _Format(5, 2, 15, 0x7B, nan=0x7E, infinity=0x7C),
    DataType.FLOAT8E5M2FNUZ: _Format(5, 2, 16, 0x7F, nan=0x80),
    DataType.FLOAT6E2M3: _Format(2, 3, 1, 0x1F),
    DataType.FLOAT6E3M2: _Format(3, 2, 3, 0x1F),
    DataType.FLOAT4E2M1: _Format(2, 1, 1, 0x07),
}


def to_float32(patterns: Array, dtype: DataType) -> Array:
    """The values of bit patterns."""
    if dtype == DataType.BFLOAT16:
        widened = patterns.astype(np.uint32)
        widened <<= 16
        return widened.view(np.float32)
    values: Array = _values(dtype)[patterns]
    return values


def from_floats(values: Array, dtype: DataType) -> Array:
    """The patterns nearest to real `values`, ties to even.

    What is too large becomes infinity, or NaN in a type without one, or the largest value in a
    type with neither.
    """
    if dtype == DataType.BFLOAT16:
        return _to_bfloat16(values)
    values = values.astype(np.float64)
    if dtype == DataType.FLOAT8E8M0:
        fractions, exponents = np.frexp(values)
        powers = np.clip(exponents + 126 + (fractions >= 0.75), 0, 0xFF)
        return np.where((values > 0) & np.isfinite(values), powers, 0xFF).astype(np.uint8)
    form, nan = _FORMATS[dtype], np.isnan(values)
    if form.nan is None and nan.any():
        raise ValueError(f"{dtype.name} has no NaN")
    # Patterns count up through each power of two in equal steps, and subnormals share the lowest.
    magnitudes = np.fmin(np.abs(values), 2.0**40)
    exponents = np.frexp(np.maximum(magnitudes, 2.0 ** (1 - form.bias)))[1] - 1
    steps = np.rint(np.ldexp(magnitudes, form.mantissa_bits - exponents)).astype(np.int32)
    patterns = ((exponents + form.bias - 1) << form.mantissa_bits) + steps
    patterns[patterns > form.largest] = form.infinity or form.nan or form.largest
    patterns[nan] = form.nan or 0
    negative = np.signbit(values)
    if form.nan == form.sign:
        negative &= patterns != 0
    signed: Array = np.where(negative, patterns | form.sign, patterns)
    return signed.astype(np.uint8)


def _to_bfloat16(values: Array) -> Array:
    singles = values.astype(np.float32)
    bits = singles.view(np.uint32)
    if values.dtype != np.float32:
        # Rounding to odd on the way through float32 keeps the second rounding right.
        bits -= np.abs(singles) > np.abs(values.astype(np.float64))
        bits |= singles != values
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(singles), bits >> 16 & 0x8000 | 0x7FC0, rounded).astype(np.uint16)


@cache
def _values(dtype: DataType) -> Array:
    if dtype == DataType.FLOAT8E8M0:
        return np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
    form = _FORMATS[dtype]
    exponents, mantissas = np.divmod(np.arange(form.sign), 1 << form.mantissa_bits)
    significands = mantissas / (1 << form.mantissa_bits) + (exponents > 0)
    positive = significands * 2.0 ** (np.maximum(exponents, 1) - form.bias)
    positive[form.largest + 1 :] = np.nan
    if form.infinity is not None:
        positive[form.infinity] = np.inf
    values = np.concatenate([positive, -positive]).astype(np.float32)
    if form.nan is not None:
        values[form.nan] = np.nan
    return values
