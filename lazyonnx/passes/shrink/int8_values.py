"""A matrix as integers from -127 to 127, with a float32 scale for each row or each column.

On x86 processors without VNNI, an int8 product multiplies two weights that are neighbours along the
input axis by inputs of up to 255, and adds the results in 16 bits, which saturate. So a matrix that
is multiplied gets scales that keep the sum of each pair of weights within 127, too. Rounding can
make that 128, and 255 * 128 still fits.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...ir.values.computed import computed, row_blocks
from ...wire.bulk import Array
from .context import Loss

_LARGEST = 127
_BLOCK = 1 << 16  # elements; a block and the arrays made from it stay in the cache


class Int8Matrix:
    """The matrix is `integers * scales`. The scales are [rows, 1] or else [columns]."""

    def __init__(self, loss: Loss, by_row: bool, multiplied: bool) -> None:
        self._source, self._loss = loss.original, loss
        self._by_row, self._multiplied = by_row, multiplied

    def integers(self, name: str) -> Tensor:
        return computed(name, DataType.INT8, self._source.shape, self._integer_rows)

    def scales(self, name: str) -> Tensor:
        rows, columns = self._source.shape
        shape = (rows, 1) if self._by_row else (columns,)
        return computed(name, DataType.FLOAT, shape, self._scale_rows)

    def _integer_rows(self, first: int, stop: int) -> Iterator[Array]:
        for block in self._blocks(first, stop):
            scales = self._row_scales(block) if self._by_row else self._column_scales
            self._loss.add_values(block)
            block /= scales
            rounded = np.rint(block)
            block -= rounded
            block *= scales
            self._loss.add_errors(block)
            yield rounded.astype(np.int8)

    def _scale_rows(self, first: int, stop: int) -> Iterator[Array]:
        if self._by_row:
            yield from map(self._row_scales, self._blocks(first, stop))
        else:
            yield self._column_scales[first:stop]

    def _row_scales(self, block: Array) -> Array:
        return _usable(self._least_scales(block.T))[:, None]

    @cached_property
    def _column_scales(self) -> Array:
        scales = np.zeros(self._source.shape[1], np.float32)
        for block in self._blocks(0, self._source.shape[0]):
            np.maximum(scales, self._least_scales(block), out=scales)
        return _usable(scales)

    def _least_scales(self, block: Array) -> Array:
        """For each column of a block, the smallest scale at which it fits."""
        scales: Array = np.abs(block).max(axis=0) / np.float32(_LARGEST)
        self._loss.require_finite(scales)
        if self._multiplied:
            halves = block * np.float32(0.5)  # their sums cannot overflow
            means = np.abs(halves[:-1:2] + halves[1::2]).max(axis=0, initial=0)
            np.maximum(scales, means / np.float32(_LARGEST / 2), out=scales)
        return scales

    def _blocks(self, first: int, stop: int) -> Iterator[Array]:
        """Copies, which may be changed, and are aligned as the bytes of a file need not be."""
        rows = 2 * max(1, _BLOCK // 2 // self._source.shape[1])  # even, so that no pair is parted
        return (block.astype(np.float32) for block in row_blocks(self._source, first, stop, rows))


def _usable(scales: Array) -> Array:
    # A subnormal scale has so few bits that a quotient could pass 127.
    return np.where(scales < np.finfo(np.float32).tiny, np.float32(1), scales)
