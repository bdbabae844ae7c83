"""Reads a tensor's values in pieces or in blocks of whole rows, whatever its storage.

Each function may be called any number of times, and keeps resident memory flat. The arrays are
those of `Tensor.numpy`, and may be views of the file. A scalar counts as one row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..wire.bulk import Array
from . import elements, payload
from .chunks import window
from .datatype import DataType

if TYPE_CHECKING:
    from .tensor import Tensor


def value_pieces(
    tensor: Tensor, start: int = 0, stop: int | None = None, count: int = elements.CHUNK
) -> Iterator[Array]:
    """The elements from `start` to before `stop` in C order, as flat arrays of `count` or, for
    the last, fewer."""
    stop = tensor.size if stop is None else stop
    if tensor.dtype == DataType.STRING:
        batches = window(payload.string_batches(tensor), start, stop)
        return elements.regroup((np.array(batch, object) for batch in batches), count)
    if payload.layout_of(tensor).bits >= 8 or start % 4 == count % 4 == 0:
        return _decoded(tensor, start, stop, count)
    first = start - start % 4  # four elements fill whole bytes
    aligned = _decoded(tensor, first, stop, elements.CHUNK)
    return elements.regroup(window(aligned, start - first, None), count)


def row_blocks(
    tensor: Tensor, first: int = 0, stop: int | None = None, rows: int | None = None
) -> Iterator[Array]:
    """The rows from `first` to before `stop`, as arrays of the tensor's rank.

    Each but the last has `rows` rows: by default as many as stay in the cache, and at least one.
    A tensor without elements has no blocks.
    """
    shape, size = tensor.shape[1:], row_size(tensor)
    count = size * (rows or max(1, elements.CHUNK // max(1, size)))
    end = tensor.size if stop is None else min(stop * size, tensor.size)
    if first * size < end:
        for piece in value_pieces(tensor, first * size, end, count):
            yield piece.reshape(-1, *shape)


def row_size(tensor: Tensor) -> int:
    """The number of elements in one row."""
    return math.prod(tensor.shape[1:])


def _decoded(tensor: Tensor, start: int, stop: int, count: int) -> Iterator[Array]:
    layout, left = payload.layout_of(tensor), stop - start
    size = layout.nbytes(count)
    raw: Iterator[Any] = payload.raw_pieces(tensor, layout.nbytes(start), layout.nbytes(stop), size)
    if payload.readable(tensor) is None:
        raw = elements.regroup(map(np.asarray, raw), size)
    for piece in raw:
        yield elements.decode(piece, tensor.dtype, min(left, count))
        left -= count
