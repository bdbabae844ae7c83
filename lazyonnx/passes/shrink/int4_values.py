"""A matrix in the layout of onnxruntime's MatMulNBits.

Each of the N output channels is cut into blocks along the K inputs, and the last block is padded.
An element is `(integer - zero point) * scale`, with one scale and one zero point for each block.

| Tensor | Shape | Holds |
|---|---|---|
| integers | [N, blocks, block size / 2] | two to a byte, the first in the low bits |
| scales | [N, blocks] | the matrix's own element type |
| zero points | [N, ceil(blocks / 2)] | packed like the integers, each channel from a new byte |
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...ir.values import payload
from ...ir.values.computed import computed, row_blocks, value_pieces
from ...storage.tempfiles import spool
from ...wire.bulk import Array
from .context import Loss

_LARGEST = 15
_BLOCK_SIZES = (32, 64, 128)
_TILE = 1 << 17  # elements; a tile and the arrays made from it stay in the cache
_SLAB = 16 << 20  # bytes of integers that are gathered in one pass over a matrix's columns
_WIDEST = 1 << 13  # columns; of a wider matrix, whole rows would bring in too many pages
_MOST_KEPT = 16 << 20

Place = tuple[slice, slice]
Parameters = tuple[Array, Array]
"""The scales and the zero points of some channels, both as [channels, blocks]."""


class Recent:
    """The latest parameters, which are written right after the integers that they were made for."""

    def __init__(self) -> None:
        self.kept: dict[tuple[Int4Matrix, int, int], Parameters] = {}
        self._size = 0

    def __reduce__(self) -> tuple[type[Recent], tuple[()]]:
        return Recent, ()

    def keep(self, key: tuple[Int4Matrix, int, int], parameters: Parameters) -> None:
        self._size += parameters[0].nbytes + parameters[1].nbytes
        if self._size > _MOST_KEPT:
            self.kept, self._size = {}, parameters[0].nbytes + parameters[1].nbytes
        self.kept[key] = parameters


class Int4Matrix:
    """With `by_row` the source is [N, K], and else [K, N]."""

    def __init__(self, loss: Loss, by_row: bool, recent: Recent) -> None:
        self._source, self._loss, self._by_row, self._recent = loss.original, loss, by_row, recent
        self.n, self.k = self._source.shape[:: 1 if by_row else -1]
        # Of the sizes that onnxruntime has fast kernels for, the one that takes the fewest bytes.
        self.block_size = min(_BLOCK_SIZES, key=lambda size: -(-self.k // size) * (size / 2 + 4.5))
        self._blocks = -(-self.k // self.block_size)
        self._scale_type = np.dtype(payload.layout_of(self._source).values)

    def integers(self, name: str) -> Tensor:
        shape = (self.n, self._blocks, self.block_size // 2)
        return computed(name, DataType.UINT8, shape, self._integer_rows)

    def scales(self, name: str) -> Tensor:
        shape = (self.n, self._blocks)
        return computed(name, self._source.dtype, shape, partial(self._parameter_rows, False))

    def zero_points(self, name: str) -> Tensor:
        shape = (self.n, -(-self._blocks // 2))
        return computed(name, DataType.UINT8, shape, partial(self._parameter_rows, True))

    def _integer_rows(self, first: int, stop: int) -> Iterator[Array]:
        for source, start, end in self._slabs(first, stop):
            integers = np.empty((end - start, self._blocks, self.block_size // 2), np.uint8)
            self._quantize(source, start, end, integers)
            yield from (
                part.copy() for part in np.array_split(integers, -(-integers.size // _TILE))
            )
            del integers  # before the next slab is made

    def _parameter_rows(self, zero_points: bool, first: int, stop: int) -> Iterator[Array]:
        for source, start, end in self._slabs(first, stop):
            kept = self._recent.kept.get((self, start, end))
            scales, zeros = kept or self._quantize(source, start, end, None)
            if zero_points:
                packed = zeros[:, ::2].copy()
                packed[:, : self._blocks // 2] |= zeros[:, 1::2] << 4
            yield packed if zero_points else scales

    def _slabs(self, first: int, stop: int) -> Iterator[tuple[Tensor, int, int]]:
        """The source, with ranges of its channels."""
        source, count = self._source, max(1, 2 * _SLAB // (self._blocks * self.block_size))
        if payload.readable(source) is None:  # its bytes can be reached only from their start
            source = Tensor(None, source.dtype, source.shape)
            source = source.replace(raw_data=spool(payload.raw_pieces(self._source)))
        count = min(count, _WIDEST)
        return ((source, at, min(at + count, stop)) for at in range(first, stop, count))

    def _quantize(self, source: Tensor, start: int, end: int, integers: Array | None) -> Parameters:
        """The parameters of some channels. Their integers are filled in, if an array is given."""
        scales = np.empty((end - start, self._blocks), self._scale_type)
        zeros = np.empty(scales.shape, np.uint8)
        tiles = self._row_tiles if self._by_row else self._column_tiles
        for place, tile in tiles(source, start, end):
            low = np.minimum(tile.min(axis=2, keepdims=True), 0)
            high = np.maximum(tile.max(axis=2, keepdims=True), 0)
            scale = (high / _LARGEST - low / _LARGEST).astype(self._scale_type).astype(np.float32)
            self._loss.require_finite(scale)
            scale[scale == 0] = 1
            zero = np.minimum(np.rint(-low / scale), _LARGEST)
            scales[place], zeros[place] = scale[..., 0], zero[..., 0]
            if integers is not None:
                integers[place] = self._packed(tile, scale, zero)
        self._recent.keep((self, start, end), (scales, zeros))
        return scales, zeros

    def _packed(self, tile: Array, scale: Array, zero: Array) -> Array:
        self._loss.add_values(tile.ravel("K"))
        tile /= scale
        tile += zero
        rounded = np.rint(tile)
        np.clip(rounded, 0, _LARGEST, out=rounded)
        tile -= rounded
        tile *= scale
        self._loss.add_errors(tile.ravel("K"))
        integers = rounded.astype(np.uint8)
        packed: Array = integers[..., ::2] | integers[..., 1::2] * np.uint8(16)
        return packed

    # A tile is a padded float32 copy, indexed as [channel, block, element], with its place in the
    # slab. In memory it keeps the order of the source, so only the packed bytes are transposed.

    def _row_tiles(self, source: Tensor, start: int, end: int) -> Iterator[tuple[Place, Array]]:
        at = 0
        for rows in row_blocks(source, start, end, max(1, _TILE // self.k)):
            tile = np.zeros((len(rows), self._blocks * self.block_size), np.float32)
            tile[:, : self.k] = rows
            yield (
                (slice(at, at + len(rows)), slice(None)),
                tile.reshape(len(rows), self._blocks, -1),
            )
            at += len(rows)

    def _column_tiles(self, source: Tensor, start: int, end: int) -> Iterator[tuple[Place, Array]]:
        size, width = self.block_size, _TILE // self.block_size
        for block, rows in enumerate(self._column_strips(source, start, end)):
            for at in range(0, end - start, width):
                part = rows[:, at : at + width]
                tile = np.zeros((size, part.shape[1]), np.float32)
                tile[: len(part)] = part
                yield (slice(at, at + width), slice(block, block + 1)), tile.T[:, None]

    def _column_strips(self, source: Tensor, start: int, end: int) -> Iterator[Array]:
        """Some columns of the source, one block of rows at a time."""
        size = self.block_size
        if self.n <= _WIDEST:
            yield from (rows[:, start:end] for rows in row_blocks(source, rows=size))
            return
        for first in range(0, self.k, size):
            strip = np.empty((min(size, self.k - first), end - start), np.float32)
            for row, at in zip(strip, range(first * self.n, source.size, self.n), strict=False):
                for piece in value_pieces(source, at + start, at + end, _WIDEST):
                    row[:] = piece
            yield strip
