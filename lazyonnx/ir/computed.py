"""Tensors whose values are computed from others, in blocks, each time they are read or written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..storage.mapped import Region, release
from ..storage.spooling import spool
from ..wire.bulk import Array
from . import elements, payload
from .chunks import Chunks, Computed
from .datatype import DataType
from .rows import row_size, value_pieces
from .tensor import Tensor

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
    return _with_rows(header, partial(_encoded, header, rows))


def converted(
    tensor: Tensor, dtype: DataType, function: Callable[[Array], Array] | None = None
) -> Tensor:
    """A tensor's values as `dtype`. `function`, if given, first maps each flat piece of them."""
    return computed(tensor.name, dtype, tensor.shape, partial(_mapped, tensor, function))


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


def _encoded(header: Tensor, rows: Rows, first: int, stop: int) -> Iterator[memoryview]:
    count = (stop - first) * row_size(header)
    return Chunks(rows(first, stop), header.dtype, (count,)).draw(header.name)


def _mapped(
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
        return elements.pack(self._blocks(array[first:stop]), self._bits)

    @cached_property
    def _region(self) -> Region:
        """The source where any element can be reached, at whole bytes."""
        source = self._source
        if self._bits >= 8:
            return payload.readable(source) or spool(payload.raw_pieces(source))
        return spool(elements.bit_patterns(p, source.dtype).data for p in value_pieces(source))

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
            for at in range(0, len(flat), elements.CHUNK):
                yield flat[at : at + elements.CHUNK].copy()  # a view would keep its block alive
            del block, flat
