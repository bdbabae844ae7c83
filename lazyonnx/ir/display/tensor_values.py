"""A tensor's values, as text to read and as values for JSON."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..datatype import DataType
from ..tensor import Tensor
from ..values import payload
from ..values.computed import value_pieces

_WHOLE = 1000
_EDGE = 3
_MOST_AXES = 4


def values_text(tensor: Tensor) -> str:
    """The values as numpy prints them. Of a large tensor, only the edges are read and shown."""
    shape = tensor.shape
    if tensor.size <= _WHOLE:
        return np.array2string(tensor.numpy(), 98, separator=", ", threshold=_WHOLE)
    if len(shape) > _MOST_AXES:
        shape = (math.prod(shape[: 1 - _MOST_AXES]), *shape[1 - _MOST_AXES :])
    # Where numpy leaves out the middle of an axis, one repeated element stands for it.
    kept = [
        range(dim) if dim <= 2 * _EDGE else [*range(_EDGE), 0, *range(dim - _EDGE, dim)]
        for dim in shape
    ]
    places = [int(np.ravel_multi_index(index, shape)) for index in itertools.product(*kept)]
    return np.array2string(
        _elements_at(tensor, places).reshape([len(axis) for axis in kept]),
        98,
        separator=", ",
        threshold=0,
        edgeitems=_EDGE,
    )


def _elements_at(tensor: Tensor, places: list[int]) -> Any:
    if tensor.dtype != DataType.STRING and payload.readable(tensor) is not None:
        return np.concatenate(
            [piece for at in places for piece in value_pieces(tensor, at, at + 1)]
        )
    # Varints and strings can be reached only from their start, so one pass collects them all.
    found, start = dict[int, Any](), 0
    for piece in value_pieces(tensor):
        found |= {at: piece[[at - start]] for at in places if 0 <= at - start < len(piece)}
        start += len(piece)
    return np.concatenate([found[at] for at in places])


def plain_values(tensor: Tensor) -> Iterator[list[Any]]:
    """All values in C order, in batches, as JSON can hold them.

    A complex number is a pair. NaN and the infinities are the strings "nan", "inf" and "-inf".
    """
    for piece in value_pieces(tensor, count=1 << 14):
        if piece.dtype.kind == "c":
            piece = np.stack([piece.real, piece.imag], axis=1)
        if piece.dtype.kind == "f" and not (finite := np.isfinite(piece)).all():
            piece = np.where(finite, piece.astype(object), piece.astype(str).astype(object))
        yield piece.tolist()
