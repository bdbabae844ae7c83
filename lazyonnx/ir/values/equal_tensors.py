"""Finds tensors with equal bits, and matrices that are each other's transposes.

Tensors are told apart by their headers, then by their first and last elements. Only those that are
still alike are read further, and a comparison stops at the first difference.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...storage.maps import same_pieces
from ..datatype import LAYOUTS
from ..tensor import Tensor
from . import payload
from .computed import transposed, value_pieces

K = TypeVar("K")


class Copy(NamedTuple, Generic[K]):
    """One of a group of equal tensors."""

    key: K
    transposed: bool
    """Whether it is the transpose of the group's first, and does not equal it as it stands."""


def equal_groups(tensors: Mapping[K, Tensor]) -> list[list[Copy[K]]]:
    """The groups of two or more tensors with the same element type, shape and bits.

    A matrix also belongs with its transpose. Groups and their members keep the order of `tensors`.
    Strings and empty tensors are in no group.
    """

    def split(keys: Iterable[K], trait: Callable[[Tensor], Hashable]) -> Iterator[list[K]]:
        alike: dict[Hashable, list[K]] = {}
        for key in keys:
            alike.setdefault(trait(tensors[key]), []).append(key)
        return (group for group in alike.values() if len(group) > 1)

    def copies_of_first(keys: list[K]) -> list[K]:
        """Record the group of the first key, and return the keys that are not in it."""
        group, others = [Copy(keys[0], False)], []
        for key in keys[1:]:
            if _same(tensors[keys[0]], tensors[key]):
                group.append(Copy(key, False))
            elif _is_transpose(tensors[keys[0]], tensors[key]):
                group.append(Copy(key, True))
            else:
                others.append(key)
        if len(group) > 1:
            groups[keys[0]] = group
        return others

    groups: dict[K, list[Copy[K]]] = {}
    filled = (key for key, tensor in tensors.items() if tensor.dtype in LAYOUTS and tensor.size)
    for shaped in split(filled, _header):
        for candidates in split(shaped, _ends):
            # Many tensors may share their ends, as padded ones do. Comparing all pairs of them
            # would take quadratic time.
            for others in split(copies_of_first(candidates), _checksum):
                while others:
                    others = copies_of_first(others)
    return [groups[key] for key in tensors if key in groups]


class TensorTable(Generic[K]):
    """Keeps a value for each distinct tensor, for tensors that arrive one at a time."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, list[tuple[Tensor, K]]] = {}

    def get_or_add(self, tensor: Tensor, make: Callable[[], K]) -> K:
        """The value of an earlier tensor with the same type, shape and bits, or else `make()`."""
        if tensor.dtype not in LAYOUTS or not tensor.size or tensor.segment is not None:
            return make()
        key: Hashable = _header(tensor), _ends(tensor)
        entries = self._entries.setdefault(key, [])
        if entries and not _same(entries[0][0], tensor):
            entries = self._entries.setdefault((key, _checksum(tensor)), [])
        elif entries:
            return entries[0][1]
        for earlier, value in entries:
            if _same(earlier, tensor):
                return value
        entries.append((tensor, make()))
        return entries[-1][1]


# Transposing changes none of the next three traits.


def _header(tensor: Tensor) -> Hashable:
    return tensor.dtype, tuple(sorted(tensor.shape)) if len(tensor.shape) == 2 else tensor.shape


def _ends(tensor: Tensor) -> Hashable:
    places = (0, tensor.size - 1)
    return b"".join(piece.tobytes() for at in places for piece in value_pieces(tensor, at, at + 1))


def _checksum(tensor: Tensor) -> Hashable:
    """A sum of the elements' bits, each weighted by the sum of its row and its column."""
    columns = tensor.shape[1] if len(tensor.shape) == 2 else tensor.size
    total = start = 0
    for piece in value_pieces(tensor):
        bits = piece.view(f"u{min(piece.itemsize, 8)}")[:: max(1, piece.itemsize // 8)]
        row, column = np.divmod(np.arange(start, start + len(piece), dtype=np.uint64), columns)
        total += int(np.dot(bits.astype(np.uint64), (row + column + 1) ** 2))
        start += len(piece)
    return total % 2**64


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and same_pieces(*map(payload.raw_pieces, (one, other)))


def _is_transpose(one: Tensor, other: Tensor) -> bool:
    return len(one.shape) == 2 and one.shape[::-1] == other.shape and _same(one, transposed(other))
