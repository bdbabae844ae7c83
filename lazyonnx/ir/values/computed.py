"""Reads a tensor's values in pieces or by whole rows, and makes tensors that are computed so.

Each reader may be called any number of times, whatever the storage, and keeps resident memory flat.
The arrays are those of `Tensor.numpy`, and may be views of the file. A scalar counts as one row.
A computed tensor's values are worked out again each time that they are read or written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...storage.maps import Region, release
from ...storage.tempfiles import spool
from ...wire.bulk import Array
from ..datatype import DataType
from ..tensor import Tensor
from . import codec, payload
from .chunks import Chunks, Computed, window

if TYPE_CHECKING:
    from ..tensor import Tensor

Rows = Callable[[int, int], Iterable[Array]]

# Every block of a transposed tensor costs a pass over the whole source, so blocks are large.
_BLOCK = 32 << 20
_STRETCH = 8 << 20


def computed(name: str | None, dtype: DataType, shape: Iterable[int], rows: Rows) -> Tensor:
    """A tensor whose rows from `first` to before `stop` are the values of `rows(first, stop)`.

    `rows` yields arrays of any shape and size, which are converted to `dtype`. It may be called
    any number of times. The tensor can be pickled if `rows` can.
    """
    header = Tensor(name, dtype, shape)
    return _with_rows(header, partial(_encode_rows, header, rows))


def converted(
    tensor: Tensor, dtype: DataType, function: Callable[[Array], Array] | None = None
) -> Tensor:
    """A tensor's values as `dtype`. `function`, if given, first maps each flat piece of them."""
    return computed(tensor.name, dtype, tensor.shape, partial(_map_rows, tensor, function))


def transposed(tensor: Tensor) -> Tensor:
    """A tensor with its axes reversed, bit for bit.

    Each request for rows passes over the whole source, so ask for many rows at once.
    """
    if len(tensor.shape) < 2:
        return tensor
    return _with_rows(Tensor(tensor.name, tensor.dtype, tensor.shape[::-1]), _Transposer(tensor))


def first_overflow(tensor: Tensor, dtype: DataType) -> float | None:
    """A finite value of `tensor` that would be NaN or infinite as `dtype`, if there is one."""
    target = payload.layout_of(Tensor(None, dtype))
    source = np.dtype(payload.layout_of(tensor).values)
    if np.dtype(target.values).kind not in "fc" or dtype == tensor.dtype:
        return None
    if target.native and np.can_cast(source, target.values):
        return None
    for values in value_pieces(tensor):
        values = values.view(values.real.dtype)  # the parts of complex numbers count singly
        extremes = np.array([values.min(), values.max()])
        if not np.isfinite(extremes).all():
            if not len(values := values[np.isfinite(values)]):
                continue
            extremes = np.array([values.min(), values.max()])
        lost = ~np.isfinite(Tensor.from_array(extremes, dtype=dtype).numpy())
        if lost.any():
            return float(extremes[lost][0])
    return None


def _with_rows(header: Tensor, rows: Callable[[int, int], Iterable[memoryview]]) -> Tensor:
    header.size  # noqa: B018  (refuses an impossible shape)
    payload.layout_of(header)
    return header.replace(raw_data=Computed(rows, header.dtype, header.shape))


def _encode_rows(header: Tensor, rows: Rows, first: int, stop: int) -> Iterator[memoryview]:
    count = (stop - first) * row_size(header)
    return Chunks(rows(first, stop), header.dtype, (count,)).draw(header.name)


def _map_rows(
    tensor: Tensor, function: Callable[[Array], Array] | None, first: int, stop: int
) -> Iterator[Array]:
    pieces = value_pieces(tensor, first * row_size(tensor), stop * row_size(tensor))
    return pieces if function is None else map(function, pieces)


class _Transposer:
    """Gathers rows of a transposed tensor from the columns of its source."""

    def __init__(self, source: Tensor) -> None:
        self._source, self._bits = source, payload.layout_of(source).bits

    def __reduce__(self) -> tuple[Any, ...]:
        return _Transposer, (self._source,)

    def __call__(self, first: int, stop: int) -> Iterator[memoryview]:
        width = max(1, self._bits // 8)
        patterns = np.frombuffer(self._region.view(), f"u{width}" if width <= 8 else "c16")
        array = patterns.reshape(self._source.shape).T
        return codec.pack(self._blocks(array[first:stop]), self._bits)

    @cached_property
    def _region(self) -> Region:
        """The source where any element can be reached, at whole bytes."""
        source = self._source
        if self._bits >= 8:
            return payload.readable(source) or spool(payload.raw_pieces(source))
        return spool(codec.bit_patterns(p, source.dtype).data for p in value_pieces(source))

    def _blocks(self, array: Array) -> Iterator[Array]:
        rows = _BLOCK * len(array) // max(1, array.nbytes)
        if not rows:
            for row in array:
                yield from self._blocks(row)
            return
        # A block is gathered from one stretch of the source after another, each then released.
        region, stride = self._region, array.strides[-1]
        columns = max(1, _STRETCH // stride)
        for first in range(0, len(array), rows):
            source = array[first : first + rows]
            block = np.empty(source.shape, source.dtype)
            for at in range(0, source.shape[-1], columns):
                block[..., at : at + columns] = source[..., at : at + columns]
                start = region.start + (at + first if array.ndim == 1 else at) * stride
                release(region.buffer, start, start + columns * stride)
            flat = block.reshape(-1)
            for at in range(0, len(flat), codec.CHUNK):
                yield flat[at : at + codec.CHUNK].copy()  # a view would keep its block alive
            del block, flat


def value_pieces(
    tensor: Tensor, start: int = 0, stop: int | None = None, count: int = codec.CHUNK
) -> Iterator[Array]:
    """The elements from `start` to before `stop` in C order, as flat arrays of `count` or, for
    the last, fewer."""
    stop = tensor.size if stop is None else stop
    if tensor.dtype == DataType.STRING:
        batches = window(payload.string_batches(tensor), start, stop)
        return codec.regroup((np.array(batch, object) for batch in batches), count)
    if payload.layout_of(tensor).bits >= 8 or start % 4 == count % 4 == 0:
        return _decode_pieces(tensor, start, stop, count)
    first = start - start % 4  # four elements fill whole bytes
    aligned = _decode_pieces(tensor, first, stop, codec.CHUNK)
    return codec.regroup(window(aligned, start - first, None), count)


def row_blocks(
    tensor: Tensor, first: int = 0, stop: int | None = None, rows: int | None = None
) -> Iterator[Array]:
    """The rows from `first` to before `stop`, as arrays of the tensor's rank.

    Each but the last has `rows` rows: by default as many as stay in the cache, and at least one.
    A tensor without elements has no blocks.
    """
    shape, size = tensor.shape[1:], row_size(tensor)
    count = size * (rows or max(1, codec.CHUNK // max(1, size)))
    end = tensor.size if stop is None else min(stop * size, tensor.size)
    if first * size < end:
        for piece in value_pieces(tensor, first * size, end, count):
            yield piece.reshape(-1, *shape)


def row_size(tensor: Tensor) -> int:
    """The number of elements in one row."""
    return math.prod(tensor.shape[1:])


def _decode_pieces(tensor: Tensor, start: int, stop: int, count: int) -> Iterator[Array]:
    layout, left = payload.layout_of(tensor), stop - start
    size = layout.nbytes(count)
    raw: Iterator[Any] = payload.raw_pieces(tensor, layout.nbytes(start), layout.nbytes(stop), size)
    if payload.readable(tensor) is None:
        raw = codec.regroup(map(np.asarray, raw), size)
    for piece in raw:
        yield codec.decode(piece, tensor.dtype, min(left, count))
        left -= count
