"""What the values of a stored tensor tell about where it came from."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import numpy as np

from ..ir.datatype import LAYOUTS, DataType
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..ir.values.computed import converted, row_blocks, value_pieces
from ..storage.maps import same_pieces
from ..wire.bulk import Array
from .tensor_views import reshape, squeeze_shape

_CORNER = 32
_SAMPLE = 4 * _CORNER**2
# Fewer values than this can be a multiple of others by chance.
_FEWEST = 8


def are_equal(one: Tensor, other: Tensor) -> bool:
    """Whether the values are the same in the narrower of the two types."""
    if squeeze_shape(one.shape) != squeeze_shape(other.shape):
        return False
    dtype = pick_narrower(one.dtype, other.dtype)
    if one.dtype != other.dtype and not (one.dtype.is_float and other.dtype.is_float):
        dtype = DataType.DOUBLE
    return same_pieces(*(payload.raw_pieces(convert(tensor, dtype)) for tensor in (one, other)))


def pick_narrower(one: DataType, other: DataType) -> DataType:
    return other if LAYOUTS[other].bits < LAYOUTS[one].bits else one


def convert(tensor: Tensor, dtype: DataType) -> Tensor:
    return tensor if tensor.dtype == dtype else converted(tensor, dtype)


def read_values(tensor: Tensor, start: int, count: int) -> Array:
    """A copy of a few values. A reader that stops early would leave their pages resident."""
    pieces = [each.copy() for each in value_pieces(tensor, start, min(start + count, tensor.size))]
    return np.concatenate(pieces) if pieces else np.zeros(0)


def has_few_values(tensor: Tensor, most: int) -> bool:
    """Whether at most `most` distinct values occur. A new norm has one, and a mask has two."""
    return list_values(tensor, most) is not None


def list_values(tensor: Tensor, most: int) -> list[Any] | None:
    """The distinct values, or None if there are more than `most`."""
    seen: list[Any] = []
    for piece in chain([read_values(tensor, 0, _SAMPLE)], value_pieces(tensor)):
        for value in seen:
            piece = piece[piece != value]
        while len(piece):
            if len(seen) == most:
                return None
            seen.append(piece[0])
            piece = piece[piece != piece[0]]
    return seen


def is_round(value: Any) -> bool:
    """Whether a program would have this number: 0.5, 1 / 255, 768 ** -0.25, or minus infinity.

    What is computed from trained weights, such as their mean, passes once in 500 times.
    """
    size = abs(float(value))
    if not 1e-30 < size < np.finfo(np.float16).max.item():
        return True
    slack = np.finfo(np.float16 if value.dtype == np.float16 else np.float32).eps.item()
    # The widths of layers that have more than three digits are multiples of 64.
    forms = [(size**power / n, abs(power)) for power in (1, -1, 2, -2, -4) for n in (1, 64)]
    return any(math.isclose(x, float(f"{x:.3g}"), rel_tol=ulps * slack) for x, ulps in forms)


def is_position_table(tensor: Tensor) -> bool:
    """Whether it counts up, or has rotary frequencies (falling from 1), or their sin or cos."""
    shape = squeeze_shape(tensor.shape)
    if tensor.size < 2 or tensor.dtype == DataType.BOOL:
        return False
    if len(shape) == 1:
        values = read_values(tensor, 0, _SAMPLE)
        if not tensor.dtype.is_float:
            return bool((np.diff(values) == 1).all())
        return bool(values[0] == 1 and values[-1] > 0 and (np.diff(values) < 0).all())
    row = tensor.size // shape[0]
    first, second = read_values(tensor, 0, min(row, _SAMPLE)), read_values(tensor, row, 1)
    turned = np.isclose(second, [math.sin(1), math.cos(1)], atol=0.005)
    return bool(np.isin(first, (0, 1)).all() and turned.any())


def sample_corners(tensor: Tensor) -> Array:
    """A vector's first values, or the corners of a matrix, which transpose as it does."""
    shape = squeeze_shape(tensor.shape)
    if len(shape) != 2 or not tensor.size:
        return _make_finite(read_values(tensor, 0, _SAMPLE))
    matrix = reshape(tensor, shape)
    columns = [column for start, stop in _ends(shape[1]) for column in range(start, stop)]
    blocks = (block for start, stop in _ends(shape[0]) for block in row_blocks(matrix, start, stop))
    return _make_finite(np.vstack([block[:, columns] for block in blocks]))


def _make_finite(values: Array) -> Array:
    """One NaN would make every comparison of a sample false."""
    return np.where(np.isfinite(values), values, 0).astype(np.float64)


def _ends(count: int) -> list[tuple[int, int]]:
    return [(0, count)] if count <= 2 * _CORNER else [(0, _CORNER), (count - _CORNER, count)]


def measure_distance(old: Array, new: Array) -> float:
    """The norm of the difference over the larger norm. Unrelated weights are at 1 or more."""
    size = max(np.linalg.norm(old), np.linalg.norm(new))
    return float(np.linalg.norm(new - old) / size) if size else 0.0


def are_correlated(one: Array, other: Array) -> bool:
    """Whether two samples of matrices are nearly proportional, as they are or transposed."""
    limit = 0.9 * np.linalg.norm(one) * np.linalg.norm(other)
    turns = (each for each in (other, other.T) if each.shape == one.shape)
    return one.size > _FEWEST and any(abs((one * each).sum()) > limit for each in turns)


def find_relation(old: Array, new: Array, decay: float) -> str | None:
    """How `old` was computed from weights like `new`, if samples of the two show that.

    Training moves each value its own way, so no simple formula takes a fine-tune much nearer to
    its origin than it already is. With `old = [1, 2, 3, ...]`, `new = [1.1, 1.9, 3.2, ...]` is a
    fine-tune, but `new = [4.1, 7.9, 12.2, ...]` shows that the export stored `weight / 4`.
    `decay` is the factor by which training has shrunk all weights alike, which is no such formula.
    """
    if old.size < _FEWEST or old.min() == old.max():
        return None
    if np.mean((old == 0) & (new != 0)) > 0.1:
        return "a masked copy"
    guesses = {"a multiple": [old * fit_scale(old, new)]}
    if old.ndim == 1:
        guesses["a shifted copy"] = [old + np.mean(new - old)]
    else:
        lines = [axis for axis in (0, 1) if old.shape[axis] >= _FEWEST]
        guesses["a multiple"] += [old * fit_scale(old, new, axis) for axis in lines]
        if old.shape == old.T.shape:
            guesses["a transposed copy"] = [old.T * fit_scale(old.T, new)]
            guesses["a shifted copy"] = [old + np.eye(len(old)) * np.trace(new - old) / len(old)]
    # A few values of a vector may well move together, so its formula must fit more closely.
    moved = min(np.linalg.norm(new - old), np.linalg.norm(new - decay * old))
    limit = min(moved * (0.25 if old.ndim == 1 else 0.7), np.linalg.norm(new - new.mean()) / 2)
    for relation, candidates in guesses.items():
        if any(np.linalg.norm(new - guess) < limit for guess in candidates):
            return relation
    sizes = sorted([np.linalg.norm(old), np.linalg.norm(new)])
    return "a multiple" if old.ndim == 2 and sizes[1] > 3 * sizes[0] else None


def fit_scale(old: Array, new: Array, axis: int | None = None) -> Array:
    """The factor that takes `old` nearest to `new`, or one for each line along `axis`."""
    squares = np.maximum((old * old).sum(axis, keepdims=True), np.finfo(old.dtype).tiny)
    scale: Array = (old * new).sum(axis, keepdims=True) / squares
    return scale
