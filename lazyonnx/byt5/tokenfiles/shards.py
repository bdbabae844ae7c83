"""Writing token files with their indexes, and choosing the file for each document.

With room for 8 ids in a shard, documents of 4, 4, 6 and 20 ids go to the shards 0, 0, 1 and 2. The
choice of shard, and of the holdout, takes the whole document. So the one that is still open waits:
in memory if it is short, or else on the disk.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import SaveError
from ...storage.output.atomic_file import AtomicFile
from ..codec import END, PIECE, SIDE, IdArray, byte_ids, slices
from . import names
from .holdout import Holdout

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
            raise SaveError(f"{paths[0]}: more than {number:,} shards; raise shard_size=")
        if self._size is not None:
            paths = [names.shard_of(path, number) for path in paths]
        self.shards.append([TokenWriter(path, self._dtype, self._create) for path in paths])


class Router:
    """Writes to `series[0]` or, if the holdout takes a document, to `series[1]`."""

    def __init__(self, series: list[Series], paired: bool, fraction: float | None) -> None:
        self._series, self._paired = series, paired
        self._holdout = None if fraction is None else Holdout(fraction, 4 * PIECE)

    def write(self, documents: Iterable[bytes], scratch_folder: str) -> None:
        pieces = slices(documents)
        held = b""
        for piece in pieces:
            held += piece
            if END not in piece and len(held) > PIECE:
                with tempfile.TemporaryFile(dir=scratch_folder) as file:
                    held = self._write_long(itertools.chain([held], pieces), file)
            end = held.rfind(END) + 1
            if end:
                self._write_whole(held[:end])
                held = held[end:]

    def _write_whole(self, documents: bytes) -> None:
        if self._paired:
            texts = documents.replace(SIDE, END).split(END)
            sides = [Run.of(END.join([*texts[side:-1:2], b""])) for side in (0, 1)]
        else:
            sides = [Run.of(documents)]
        if self._holdout is None:
            self._series[0].add(sides)
            return
        taken = self._holdout.takes_each(*sides[0])
        divided = [_divide(side, taken) for side in sides]
        for number, series in enumerate(self._series):
            series.add([both[number] for both in divided])

    def _write_long(self, pieces: Iterator[bytes], file: IO[bytes]) -> bytes:
        """Write the one document or pair that `pieces` starts with, and return what follows it."""
        bounds, rest = [0], b""
        for piece in pieces:
            head, end, rest = piece.partition(END)
            if SIDE in head:
                bounds.append(file.tell() + head.index(SIDE) + 1)
            file.write(head.replace(SIDE, END) + end)
            if end:
                break
        spans = list(itertools.pairwise([*bounds, file.tell()]))
        taken = self._holdout is not None and self._holdout.takes(_read(file, *spans[0]))
        sizes = [stop - start for start, stop in spans]
        self._series[taken].add_one([_read(file, *span) for span in spans], sizes)
        return rest


def _divide(run: Run, taken: NDArray[np.bool_]) -> tuple[Run, Run]:
    """The documents that are not taken, and those that are."""
    text, lengths = memoryview(run.text), np.diff(run.ends, prepend=0)
    cuts = [0, *run.ends[:-1][taken[1:] != taken[:-1]].tolist(), len(text)]
    # These take turns: some documents that are taken, then some that are not.
    parts = [text[start:stop] for start, stop in itertools.pairwise(cuts)]
    first = int(taken[0])
    return (
        Run(b"".join(parts[first::2]), lengths[~taken].cumsum()),
        Run(b"".join(parts[1 - first :: 2]), lengths[taken].cumsum()),
    )


def _read(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    for at in range(start, stop, PIECE):
        yield file.read(min(PIECE, stop - at))
