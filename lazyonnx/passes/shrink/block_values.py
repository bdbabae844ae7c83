"""A matrix in the layout of onnxruntime's MatMulNBits.

Each of the N output channels is cut into blocks along the K inputs, and the last block is padded.
An element is `(integer - zero point) * scale`. Each block has a scale. With 4 bits it also has a
zero point; with 8 bits that would gain little, and all are 128.

| Part | Shape | Holds |
|---|---|---|
| integers | [N, blocks, bytes of a block] | with 4 bits two to a byte, the first in the low bits |
| scales | [N, blocks] | the element type of the product |
| zero points | [N, ceil(blocks / 2)] | packed like the integers, each channel from a new byte |
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir.datatype import LAYOUTS, DataType
from ...ir.tensor import Tensor
from ...ir.values import codec, payload
from ...ir.values.computed import row_blocks, transposed
from ...wire.bulk import Array
from . import conversions
from .conversions import Conversion, Part, Squares, cut, sum_of_squares

ZERO_POINT = 128
"""That of every block of 8 bits."""


class BlockFormat(NamedTuple):
    bits: int
    block_size: int
    scale_type: DataType


class BlockConversion(Conversion):
    """The source is [N, K] if `axis` is 0, and else [K, N]. `channels` are some of the N."""

    __slots__ = ("_axis", "channels", "format", "k")

    def __init__(
        self, name: str, source: Tensor, axis: int, channels: range, format: BlockFormat
    ) -> None:
        super().__init__(name, source)
        self._axis, self.channels, self.format = axis, channels, format
        self.k = source.shape[1 - axis]

    @property
    def _blocks(self) -> int:
        return -(-self.k // self.format.block_size)

    def parts(self) -> list[Part]:
        (bits, size, scale_type), n, blocks = self.format, len(self.channels), self._blocks
        parts = [
            (f"_int{bits}", DataType.UINT8, (n, blocks, size * bits // 8)),
            (f"_int{bits}_scales", scale_type, (n, blocks)),
            (f"_int{bits}_zero_points", DataType.UINT8, (n, -(-blocks // 2))),
        ]
        return [*parts[: 3 if bits == 4 else 2]]

    def slabs(self) -> list[range]:
        # Each slab of columns passes over the whole source, so slabs are twice the usual size.
        return cut(0, len(self.channels), max(1, 2 * conversions.SLAB // self.k))

    def convert(self, slab: range, squares: Squares) -> tuple[Array, ...]:
        bits, size, scale_type = self.format
        integers = np.empty((len(slab), self._blocks, size * bits // 8), np.uint8)
        scales = np.empty(integers.shape[:2], LAYOUTS[scale_type].values)
        zeros = np.zeros((len(slab), self._blocks + self._blocks % 2), np.uint8)
        for channel, block, values in self._tiles(self.channels[slab.start : slab.stop]):
            # numpy is quickest if the channels run along the last axis.
            tile: Array = np.empty((-(-len(values) // size) * size, values.shape[1]), np.float32)
            tile[: len(values)], tile[len(values) :] = values, 0
            tile = tile.reshape(-1, size, values.shape[1])
            place = slice(channel, channel + tile.shape[2]), slice(block, block + len(tile))
            scale, zero = self._choose_scales(tile, scales.dtype)
            scales[place], zeros[place] = scale[:, 0].T, zero[:, 0].T
            integers[place] = self._round(tile, scale, zero, squares).transpose(2, 0, 1)
        if bits == 8:
            return integers, scales
        return integers, scales, zeros[:, ::2] | zeros[:, 1::2] << 4

    def _choose_scales(self, tile: Array, scale_type: np.dtype) -> tuple[Array, Array]:
        """The scales and the zero points of a tile, which is [block, element, channel]."""
        low = np.minimum(tile.min(axis=1, keepdims=True), 0)
        high = np.maximum(tile.max(axis=1, keepdims=True), 0)
        scale = high / 15 - low / 15 if self.format.bits == 4 else np.maximum(high, -low) / 127
        scale = scale.astype(scale_type).astype(np.float32)
        self.require_finite(scale)
        scale = np.maximum(scale, np.finfo(scale_type).smallest_subnormal)
        if self.format.bits == 8:
            return scale, np.full_like(scale, ZERO_POINT)
        return scale, np.minimum(np.rint(-low / scale), 15)

    def _round(self, tile: Array, scale: Array, zero: Array, squares: Squares) -> Array:
        squares.values += sum_of_squares(tile)
        tile /= scale
        tile += zero
        rounded = np.rint(tile)
        np.clip(rounded, 0, 2**self.format.bits - 1, out=rounded)
        tile -= rounded
        tile *= scale
        squares.errors += sum_of_squares(tile)
        integers: Array = rounded.astype(np.uint8)
        if self.format.bits == 4:
            integers = integers[:, ::2] | integers[:, 1::2] * np.uint8(16)
        return integers

    def _tiles(self, channels: range) -> Iterator[tuple[int, int, Array]]:
        """Values as [input, channel], with the first channel's place and the first block's."""
        source, size = self.source, self.format.block_size
        if self._axis == 0 or payload.readable(source) is None:
            source = transposed(source) if self._axis else source
            count = max(1, conversions.TILE // self.k)
            for at, rows in enumerate(row_blocks(source, channels.start, channels.stop, count)):
                yield at * count, 0, rows.T
            return
        blocks = max(1, conversions.TILE // size // source.shape[1])
        width, element = conversions.TILE // size, source.nbytes // source.size
        row_bytes = source.shape[1] * element
        for at, piece in enumerate(payload.raw_pieces(source, size=blocks * size * row_bytes)):
            rows = np.frombuffer(piece, np.uint8).reshape(-1, row_bytes)
            for part in cut(channels.start, channels.stop, width):
                raw = np.ascontiguousarray(rows[:, part.start * element : part.stop * element])
                values = codec.decode(raw, source.dtype, len(raw) * len(part))
                yield part.start - channels.start, at * blocks, values.reshape(len(raw), -1)
