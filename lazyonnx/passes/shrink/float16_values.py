"""float32 values as float16, with those past its range clamped."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...ir.values import payload
from ...ir.values.computed import computed, row_size, value_pieces
from ...wire.bulk import Array
from ...write.placement import without_payload
from .context import Loss

LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14
MASKED = -32000.0
"""What a number below the range becomes. Such a number is nearly always an attention mask, to which
a score and maybe a second mask are added; a row of infinite sums would make Softmax give NaN."""

_PIECE = 1 << 15  # elements; a piece and the arrays made from it stay in the cache


def as_float16(loss: Loss) -> Tensor:
    """The weight as float16. Its name, doc string and metadata stay."""
    source = loss.original
    values = computed(None, DataType.FLOAT16, source.shape, partial(_rows, loss))
    header = without_payload(source).replace(dtype=DataType.FLOAT16)
    return header.replace(raw_data=payload.chunks_of(values))


def _rows(loss: Loss, first: int, stop: int) -> Iterator[Array]:
    size = row_size(loss.original)
    for values in value_pieces(loss.original, first * size, stop * size):
        halves = np.empty(len(values), np.uint16)
        for at in range(0, len(values), _PIECE):
            halves[at : at + _PIECE] = _rounded(values[at : at + _PIECE].copy(), loss)
        yield halves.view(np.float16)


def _rounded(values: Array, loss: Loss) -> Array:
    """The bits that `astype(float16)` gives, in less time, and with the errors on the way."""
    magnitudes = np.abs(values)
    if not magnitudes.max() <= LARGEST:
        return _clamped(values, loss).view(np.uint16)
    # Adding 2**13 times a number's power of two rounds it to 11 bits, ties to even, and leaves them
    # in the low bits of the sum. All subnormal halves are rounded like the smallest normal one.
    power = np.maximum(magnitudes, np.float32(SMALLEST_NORMAL)).view(np.uint32)
    power &= np.uint32(0x7F800000)
    power += np.uint32(13 << 23)
    sums = magnitudes + power.view(np.float32)
    loss.add_values(magnitudes)
    magnitudes -= sums - power.view(np.float32)
    loss.add_errors(magnitudes)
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


def _clamped(values: Array, loss: Loss) -> Array:
    beyond = np.isfinite(values) & (np.abs(values) > LARGEST)
    loss.clamped |= bool(beyond.any())
    values[beyond] = np.where(values[beyond] > 0, LARGEST, MASKED)
    halves = values.astype(np.float16)
    within = np.isfinite(values) & ~beyond
    loss.add_values(values[within])
    loss.add_errors(values[within] - halves[within])
    return halves
