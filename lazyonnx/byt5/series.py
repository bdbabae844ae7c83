"""Writing one token file with its index, and a series of them that is cut into shards."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import SaveError
from ..storage.atomic import AtomicFile
from . import names
from .table import END, IdArray, byte_ids, slices

Create = Callable[[str], AtomicFile]


class Run(NamedTuple):
    """Consecutive documents, and the place after each `END`, which is costly to find again."""

    text: bytes
    ends: IdArray

    @classmethod
    def of(cls, text: bytes) -> Run:
        return cls(text, np.flatnonzero(np.frombuffer(text, np.uint8) == ord(END)) + 1)

    def start(self, number: int) -> int:
        return int(self.ends[number - 1]) if number else 0

    def part(self, first: int, stop: int) -> Run:
        start = self.start(first)
        return Run(self.text[start : self.start(stop)], self.ends[first:stop] - start)


class TokenWriter:
    """A token file and its index, both still hidden. `create` makes each."""

    def __init__(self, path: str, dtype: np.dtype[Any], create: Create) -> None:
        self.path, self._dtype = path, dtype
        self.tokens, self.index = create(path), create(names.index_of(path))
        layout = names.LAYOUTS[os.path.splitext(path)[1].lower()]
        self._layout = layout.Writer(self.tokens, self.index, dtype)
        self.documents = self.ids = 0

    def write(self, documents: Iterable[bytes]) -> None:
        """Append UTF-8 that has an `END` after each document."""
        for piece in slices(documents):
            self.add(Run.of(piece))

    def add(self, run: Run) -> None:
        ends = run.ends + self.ids
        self.ids += len(run.text)
        self.documents += len(ends)
        self._layout.add(ends, self.ids)
        self.tokens.write(byte_ids(run.text).astype(self._dtype, copy=False).data)

    def room(self, size: int) -> int:
        """How many more ids the token file takes before it is over `size` bytes."""
        return (size - self.tokens.size) // self._dtype.itemsize

    def finish(self) -> None:
        self._layout.finish(self.documents, self.ids)
        for file in (self.tokens, self.index):
            file.finish()
            file.stamp()


class Series:
    """The files for `paths`: that of the documents and, for pairs, that of their targets.

    With a `shard_size` each path becomes numbered files. Both sides are cut at the same pair.
    """

    def __init__(
        self,
        paths: list[str],
        dtype: np.dtype[Any],
        shard_size: int | None,
        create: Create,
    ) -> None:
        self._paths, self._dtype, self._size, self._create = paths, dtype, shard_size, create
        self.shards: list[list[TokenWriter]] = []
        """For each shard, the writer of each side."""
        self._start_shard()

    @property
    def documents(self) -> int:
        return sum(sides[0].documents for sides in self.shards)

    def add(self, sides: Sequence[Run]) -> None:
        """Append whole documents, as many on each side."""
        done, count = 0, len(sides[0].ends)
        while done < count:
            stop = count
            if not self._fits([len(side.text) - side.start(done) for side in sides]):
                self._make_room([side.start(done + 1) - side.start(done) for side in sides])
                reach = min(
                    int(np.searchsorted(side.ends, side.start(done) + room, "right"))
                    for side, room in zip(sides, self._rooms(), strict=True)
                )
                stop = max(reach, done + 1)  # a document that is too large has a shard to itself
            for writer, side in zip(self.shards[-1], sides, strict=True):
                writer.add(side.part(done, stop))
            done = stop

    def add_one(self, sides: Iterable[Iterable[bytes]], sizes: list[int]) -> None:
        """Append one document or pair, from the pieces of each side and their total sizes."""
        self._make_room(sizes)
        for writer, pieces in zip(self.shards[-1], sides, strict=True):
            writer.write(pieces)

    def finish(self) -> None:
        for writer in self.shards[-1]:
            writer.finish()

    def _rooms(self) -> list[int]:
        assert self._size is not None
        return [writer.room(self._size) for writer in self.shards[-1]]

    def _fits(self, sizes: list[int]) -> bool:
        return self._size is None or all(map(int.__le__, sizes, self._rooms()))

    def _make_room(self, sizes: list[int]) -> None:
        if self.shards[-1][0].documents and not self._fits(sizes):
            self.finish()
            self._start_shard()

    def _start_shard(self) -> None:
        paths, number = self._paths, len(self.shards)
        if number == names.MOST_SHARDS:
            raise SaveError(f"{paths[0]}: more than {number:,} shards; raise --shard-size")
        if self._size is not None:
            paths = [names.shard_of(path, number) for path in paths]
        self.shards.append([TokenWriter(path, self._dtype, self._create) for path in paths])
