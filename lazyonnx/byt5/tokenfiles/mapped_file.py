"""A mapped token file and its index. Whatever the index says is checked against the EOS ids."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import FormatError
from ...storage.maps import Identity, map_untracked, open_regular, release
from ...wire.scalars import Buffer
from ..codec import EOS_ID, PIECE, IdArray
from . import megatron, names, npy

# Bounds the Python objects that a piece of very short documents becomes.
_SCAN = PIECE // 4
# A pass over a file gives its pages back after this many pieces.
_RELEASE_EVERY = 4
# There may be more shards than descriptors: macOS gives a process 256.
_MOST_OPEN = 128
_KEPT_OPEN: weakref.WeakSet[TokenFile] = weakref.WeakSet()

REPLACED = "was replaced while it was being opened; open it again"


class TokenFile:
    """Opening checks the sizes and a few documents. The rest is checked as it is read."""

    def __init__(self, path: str, expected: tuple[Identity, Identity] | None = None) -> None:
        if not names.has_index(path):
            raise ValueError(f"{path}: name a token file that ends in .npy or .bin, not its index")
        layout = names.LAYOUTS[os.path.splitext(path)[1].lower()]
        self.path = path
        self._absolute = os.path.abspath(path)
        self._index_path = names.index_of(path)
        tokens, tokens_identity = _map(path)
        try:
            index, index_identity = _map(self._index_path)
        except FileNotFoundError:
            raise FormatError(
                f"its index {self._index_path} is missing; keep the two together, "
                "wait for a run that is writing them, or repeat one that was interrupted",
                path,
            ) from None
        self._maps = tokens, index
        self._identity = tokens_identity, index_identity
        if expected not in (None, self._identity):
            raise FormatError("has changed since its documents were pickled", path)
        if not self.is_in_place():
            raise FormatError(REPLACED, path)
        self.index: npy.Index | megatron.Index = layout.Index(tokens, path, index, self._index_path)
        count, ids = self.index.count, len(self.index.ids)
        if self.index.bounds(0, 0)[0] != 0 or self.index.bounds(count, count)[0] != ids:
            raise self._disagreement(f"on the number of ids, which is {ids}")
        for number in (0, count // 2, count - 1) if count else ():
            self.document(number)
        self._release(0, count, 0, ids)
        self._dtype = self.index.ids.dtype
        self._ids_offset = len(tokens) - self.index.ids.nbytes
        self._descriptor: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenFile, (self._absolute, self._identity)

    def is_in_place(self) -> bool:
        """Whether the path still holds the tokens that were mapped."""
        try:
            return Identity.of(os.stat(self._absolute)) == self._identity[0]
        except FileNotFoundError:
            return False

    def read(self, start: int, count: int) -> IdArray:
        """A copy of some ids. Unlike a slice of the map, it leaves no page resident."""
        if self._descriptor is None and not self._keep_open():
            ids = self.index.ids[start : start + count].copy()
            self._release(0, 0, start, start + count)
            return ids
        assert self._descriptor is not None
        size = self._dtype.itemsize
        data = os.pread(self._descriptor, count * size, self._ids_offset + start * size)
        if len(data) != count * size:
            raise FormatError("was cut short after it was opened", self.path)
        return np.frombuffer(data, self._dtype)

    def _keep_open(self) -> bool:
        """Get a descriptor for `read`, if there is one to spare and the file is still there."""
        if not hasattr(os, "pread") or len(_KEPT_OPEN) >= _MOST_OPEN:
            return False
        try:
            descriptor, identity = open_regular(self._absolute)
        except OSError:
            return False
        if identity != self._identity[0]:
            os.close(descriptor)
            return False
        weakref.finalize(self, os.close, descriptor)
        _KEPT_OPEN.add(self)
        self._descriptor = descriptor
        return True

    def span(self, first: int, stop: int) -> tuple[int, int]:
        """Where a run of documents starts and ends among the ids."""
        ids = self.index.ids
        bounds = self.index.bounds(first, first + 1)
        start = int(bounds[0])
        end = int((bounds if stop == first + 1 else self.index.bounds(stop - 1, stop))[1])
        if not (
            0 <= start < end <= len(ids)
            and ids[end - 1] == EOS_ID
            and (ids[start - 1] == EOS_ID if start else first == 0)
        ):
            raise self._disagreement(f"from document {first} on")
        return start, end

    def document(self, number: int) -> IdArray:
        start, end = self.span(number, number + 1)
        ids = self.index.ids[start:end]
        # Only so much is searched, so that asking for a huge document does not read it.
        if np.count_nonzero(ids[:-1][:_SCAN] == EOS_ID):
            raise self._disagreement(f"from document {number} on")
        return ids

    def scan(self, first: int, stop: int) -> Iterator[tuple[IdArray, IdArray]]:
        """A run of documents as pieces of ids, each with where in the file its documents end."""
        start, end = self.span(first, stop)
        kept_from = first, start
        for step, at in enumerate(range(start, end, _SCAN), 1):
            ids = self.index.ids[at : min(at + _SCAN, end)]
            ends = np.flatnonzero(ids == EOS_ID) + (at + 1)
            reached = first + len(ends)
            if (
                reached > stop
                or (at + _SCAN >= end and reached < stop)
                or not np.array_equal(self.index.bounds(first, reached)[1:], ends)
            ):
                raise self._disagreement(f"from document {first} on")
            yield ids, ends
            first = reached
            if step % _RELEASE_EVERY == 0 or (at + _SCAN >= end and stop == self.index.count):
                self._release(kept_from[0], reached, kept_from[1], at + len(ids))
                kept_from = reached, at + len(ids)

    def _release(self, first: int, stop: int, start: int, end: int) -> None:
        """Give back the pages of a run of documents in the index, and of a range of ids."""
        (tokens, index), ids = self._maps, self.index.ids
        arrays = [(tokens, len(tokens) - ids.nbytes, ids.itemsize, start, end)]
        arrays += [(index, offset, size, first, stop) for offset, size in self.index.columns]
        for buffer, offset, size, low, high in arrays:
            release(buffer, offset + low * size, offset + high * size)

    def _disagreement(self, where: str) -> FormatError:
        return FormatError(
            f"disagrees with its index {self._index_path} {where}; tokenize the corpus again",
            self.path,
        )


def _map(path: str) -> tuple[Buffer, Identity]:
    descriptor, identity = open_regular(path)
    try:
        return map_untracked(descriptor, identity.size), identity
    finally:
        os.close(descriptor)
