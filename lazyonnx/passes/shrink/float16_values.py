"""float32 values as float16, and whether they fit."""

from __future__ import annotations

import math

import numpy as np

from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...ir.values import payload
from ...ir.values.computed import value_pieces
from ...wire.bulk import Array
from ...write.placement import without_payload
from . import conversions
from .conversions import Conversion, Part, Schedule, Squares, cut, sum_of_squares

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
LARGEST_COUNT = 2048
"""Above this, float16 lacks some whole numbers."""


def largest_magnitude(tensor: Tensor) -> float:
    """That of all the elements. Infinity if any is NaN."""
    largest = 0.0
    for values in value_pieces(tensor):
        high, low = float(values.max()), float(values.min())
        largest = math.inf if math.isnan(high) else max(largest, high, -low)
    return largest


def rounds_whole_numbers(tensor: Tensor) -> bool:
    """Whether float16 would change a whole number, such as an id. None may be out of its range."""
    return any(
        ((values == np.rint(values)) & (values != values.astype(np.float16))).any()
        for values in value_pieces(tensor)
    )


def as_float16(schedule: Schedule, name: str, source: Tensor) -> Tensor:
    """A weight that fits, as float16. Its name, doc string and metadata stay."""
    (values,) = schedule.add(_Halving(name, source))
    raw = payload.chunks_of(values) or values.raw_data
    return without_payload(source).replace(dtype=values.dtype, raw_data=raw)


class _Halving(Conversion):
    __slots__ = ()

    def parts(self) -> list[Part]:
        return [("", DataType.FLOAT16, self.source.shape)]

    def slabs(self) -> list[range]:
        return cut(0, self.source.size, conversions.SLAB // 2)

    def convert(self, slab: range, squares: Squares) -> tuple[Array, ...]:
        halves, step = np.empty(len(slab), np.uint16), conversions.TILE // 2
        for at, values in enumerate(value_pieces(self.source, slab.start, slab.stop, step)):
            halves[at * step : (at + 1) * step] = _round(values.copy(), squares)
        return (halves.view(np.float16),)


def _round(values: Array, squares: Squares) -> Array:
    """The bits that `astype(float16)` gives, in less time, and with the errors on the way."""
    magnitudes = np.abs(values)
    # Adding 2**13 times a number's power of two rounds it to 11 bits, ties to even, and leaves them
    # in the low bits of the sum. All subnormal halves are rounded like the smallest normal one.
    power = np.maximum(magnitudes, np.float32(SMALLEST_NORMAL)).view(np.uint32)
    power &= np.uint32(0x7F800000)
    power += np.uint32(13 << 23)
    sums = magnitudes + power.view(np.float32)
    squares.values += sum_of_squares(magnitudes)
    magnitudes -= sums - power.view(np.float32)
    squares.errors += sum_of_squares(magnitudes)
    bits: Array = sums.view(np.uint32)
    bits -= power
    power >>= np.uint32(13)
    bits += power
    bits -= np.uint32((127 - 14 + 13) << 10)
    signs = values.view(np.uint32)
    signs >>= np.uint32(16)
    signs &= np.uint32(0x8000)
    bits |= signs
    return bits
