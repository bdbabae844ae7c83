"""Sending each document to its file: source or target, kept or held out, and which shard.

That takes the whole document, so the open one waits: in memory if it is short, else on the disk.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from .holdout import Holdout
from .series import Run, Series
from .table import END, PIECE, SIDE, slices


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
