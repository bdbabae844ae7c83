"""A weight as integers from -127 to 127, in its own shape, with a float32 scale for each channel.

A Conv's weight of shape [64, 3, 7, 7], whose channels run along axis 0, has scales [64, 1, 1, 1].

On x86 processors without VNNI, an integer product multiplies two weights that are neighbours along
the input axis by inputs of up to 255, and adds the results in 16 bits, which saturate. So a matrix
for such a product gets scales that keep the sum of each pair of weights within 127, too. Rounding
can make that 128, and 255 * 128 still fits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...ir.values.computed import value_pieces
from ...wire.bulk import Array
from . import conversions
from .conversions import Conversion, Part, Schedule, Squares, cut, sum_of_squares

LARGEST = 127


class ChannelConversion(Conversion):
    """The weight is `integers * scales`. `axes` are those along which the scales vary."""

    __slots__ = ("_axes", "_limit_pairs", "_scales")

    def __init__(
        self, name: str, source: Tensor, axes: tuple[int, ...], *, limit_pairs: bool = False
    ) -> None:
        super().__init__(name, source)
        self._axes, self._limit_pairs = axes, limit_pairs
        self._scales: Array | None = None

    @property
    def scales_shape(self) -> tuple[int, ...]:
        return tuple(n if axis in self._axes else 1 for axis, n in enumerate(self.source.shape))

    def parts(self) -> list[Part]:
        integers = "_int8", DataType.INT8, self.source.shape
        return [integers, ("_scales", DataType.FLOAT, self.scales_shape)]

    def rows(self, part: int, first: int, stop: int, schedule: Schedule) -> Iterator[Array]:
        if part == 0:
            yield from super().rows(part, first, stop, schedule)
        else:  # a scale may depend on every slab
            yield self.scales()[first:stop]
            self._scales = None  # they come last, and would pile up

    def scales(self) -> Array:
        if (scales := self._scales) is None:
            least = self.least_scales()
            # A subnormal scale has so few bits that a quotient could pass 127.
            self._scales = scales = np.where(
                least < np.finfo(np.float32).tiny, np.float32(1), least
            )
        return scales

    def least_scales(self) -> Array:
        """For each channel, the smallest scale at which it fits."""
        scales = np.zeros(self.scales_shape, np.float32)
        within = tuple(axis for axis in range(scales.ndim) if axis not in self._axes)
        for slab in self.slabs():
            for place, tile in self._tiles(slab):
                largest = np.abs(tile).max(within, keepdims=True) / np.float32(LARGEST)
                self.require_finite(largest)
                if self._limit_pairs:
                    tile *= np.float32(1 / LARGEST)  # so that the sums cannot overflow
                    inputs = tile.swapaxes(0, within[0])
                    pairs = np.abs(inputs[:-1:2] + inputs[1::2]).max(0, initial=0)
                    np.maximum(largest, pairs.reshape(largest.shape), out=largest)
                np.maximum(scales[place], largest, out=scales[place])
        return scales

    def slabs(self) -> list[range]:
        axis, row, tile = self._tiling()
        span, step = self.source.shape[axis] * row, max(1, conversions.SLAB // tile) * tile
        starts = range(0, self.source.size, span)
        return [slab for start in starts for slab in cut(start, start + span, step)]

    def convert(self, slab: range, squares: Squares) -> tuple[Array, ...]:
        scales, integers, at = self.scales(), np.empty(len(slab), np.int8), 0
        for place, tile in self._tiles(slab):
            squares.values += sum_of_squares(tile)
            tile /= scales[place]
            rounded = np.rint(tile)
            integers[at : at + tile.size] = rounded.reshape(-1)
            tile -= rounded
            tile *= scales[place]
            squares.errors += sum_of_squares(tile)
            at += tile.size
        return (integers,)

    def _tiling(self) -> tuple[int, int, int]:
        """The axis along which tiles are cut, the elements in one step of it, and in a tile."""
        shape, axis = self.source.shape, 0
        while axis < len(shape) - 2 and math.prod(shape[axis + 1 :]) > conversions.TILE:
            axis += 1
        row = math.prod(shape[axis + 1 :])
        return axis, row, 2 * max(1, conversions.TILE // 2 // row) * row  # no pair is parted

    def _tiles(self, slab: range) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Copies of the weight's rank, each with the index of its scales."""
        shape, (axis, _, size) = self.source.shape, self._tiling()
        pieces = value_pieces(self.source, slab.start, slab.stop, size)
        for piece, start in zip(pieces, slab[::size], strict=True):
            tile = piece.astype(np.float32).reshape(*[1] * axis, -1, *shape[axis + 1 :])
            corner = np.unravel_index(start, shape)
            place = (
                slice(at, at + count) if each in self._axes else slice(None)
                for each, (at, count) in enumerate(zip(corner, tile.shape, strict=True))
            )
            yield tuple(place), tile
