"""A matrix as integers from -127 to 127, with a float32 scale for each row or each column."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..ir.computed import computed
from ..ir.datatype import DataType
from ..ir.rows import row_blocks
from ..ir.tensor import Tensor
from ..wire.bulk import Array
from .losses import Loss

_LARGEST = 127
_BLOCK = 1 << 16  # elements; a block and the arrays made from it stay in the cache


class Int8Matrix:
    """The matrix is `integers * scales`. The scales are [rows, 1] or else [columns]."""

    def __init__(self, loss: Loss, by_row: bool) -> None:
        self._source, self._loss, self._by_row = loss.original, loss, by_row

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
        return self._scales_for(np.abs(block).max(axis=1, keepdims=True))

    @cached_property
    def _column_scales(self) -> Array:
        largest = np.zeros(self._source.shape[1], np.float32)
        for block in self._blocks(0, self._source.shape[0]):
            np.maximum(largest, np.abs(block, out=block).max(axis=0), out=largest)
        return self._scales_for(largest)

    def _scales_for(self, largest: Array) -> Array:
        self._loss.require_finite(largest)
        # A subnormal scale has so few bits that a quotient could pass 127.
        scales: Array = largest / np.float32(_LARGEST)
        return np.where(scales < np.finfo(np.float32).tiny, np.float32(1), scales)

    def _blocks(self, first: int, stop: int) -> Iterator[Array]:
        """Copies, which may be changed, and are aligned as the bytes of a file need not be."""
        rows = max(1, _BLOCK // self._source.shape[1])
        return (block.astype(np.float32) for block in row_blocks(self._source, first, stop, rows))
