"""Reshapes, slices and joins tensors. No values are read until the result's are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..ir.tensor import Tensor
from ..ir.values import codec, payload
from ..ir.values.computed import computed, row_blocks, row_size, value_pieces
from ..wire.bulk import Array


def squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dim for dim in shape if dim != 1)


def reshape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if shape == tensor.shape:
        return tensor
    if payload.chunks_of(tensor) is None:
        return tensor.replace(shape=shape)
    return _take_elements(tensor, 0, shape)


def take_rows(tensor: Tensor, rows: range) -> Tensor:
    return _take_elements(tensor, rows.start * row_size(tensor), (len(rows), *tensor.shape[1:]))


def take_columns(matrix: Tensor, columns: range) -> Tensor:
    shape = matrix.shape[0], len(columns)
    return computed(matrix.name, matrix.dtype, shape, partial(_read_columns, matrix, columns))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Tensors of one type, joined along axis 0, or matrices along axis 1."""
    shape = [*parts[0].shape]
    shape[axis] = sum(part.shape[axis] for part in parts)
    read = _read_side_by_side if axis else _read_in_turn
    return computed(None, parts[0].dtype, shape, partial(read, parts))


def _take_elements(tensor: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
    row = row_size(Tensor(None, tensor.dtype, shape))
    return computed(tensor.name, tensor.dtype, shape, partial(_read_rows, tensor, start, row))


def _read_rows(tensor: Tensor, start: int, row: int, first: int, stop: int) -> Iterator[Array]:
    return value_pieces(tensor, start + first * row, start + stop * row)


def _read_columns(matrix: Tensor, columns: range, first: int, stop: int) -> Iterator[Array]:
    return (block[:, columns.start : columns.stop] for block in row_blocks(matrix, first, stop))


def _read_in_turn(parts: Sequence[Tensor], first: int, stop: int) -> Iterator[Array]:
    for part in parts:
        yield from row_blocks(part, max(first, 0), stop)
        first, stop = first - part.shape[0], stop - part.shape[0]


def _read_side_by_side(parts: Sequence[Tensor], first: int, stop: int) -> Iterator[Array]:
    rows = max(1, codec.CHUNK // max(1, sum(map(row_size, parts))))
    blocks = (row_blocks(part, first, stop, rows) for part in parts)
    return map(np.hstack, zip(*blocks, strict=True))
