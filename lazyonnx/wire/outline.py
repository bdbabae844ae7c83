"""Where the records of a message's long fields lie. One scan serves every later use."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Collection, Generator, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from .. import ints
from ..ints import Ints
from .hops import hop
from .scalars import LENGTH, Buffer, Input
from .scan import SMALL_RECORD, Index, Spans, ranges, scan

if TYPE_CHECKING:
    from .bulk import Array

SLAB = 1 << 14
"""Passes over long lists take this many records at a time."""
FEWEST_IN_BULK = 24
_REGION_BITS = 22
_PLAIN_WINDOW = 1 << 16
# numpy finds records twice as fast as a loop, if they are this close and this many bytes are left.
_FEWEST_BYTES_IN_BULK = 1 << 20
_MANY_IN_A_WINDOW = 256
_BULK_WINDOW = 1 << 19

Run = tuple[int, int, Any, Any]
"""Adjacent records: their key, where the first begins, and each one's value and end, as in
`scan.Record`. Those are two lists, or two arrays."""


def runs(source: Input, spans: Spans) -> Iterator[Run]:
    """The records of a message, in order. Those that hold messages come many at a time."""
    for at, end in ranges(spans):
        # What a server is asked for follows from the order in which `scan` reads.
        present = not source.partial or source.has(at, end)
        while at < end:
            if present:
                at = yield from _plain_runs(source, at, end)
                if at == end:
                    break
            for key, head, value, at in scan(source, (at, end)):  # noqa: B020
                if type(value) is int:
                    yield key, head, [value], [at]
                elif key & 7 == LENGTH:
                    yield key, head, value[0], value[1]
                else:  # numbers in bulk, of which only the last counts, and that comes alone
                    yield key, head, [0], [at]
                if present and key < 0x80:
                    break


def one_run(source: Input, spans: Spans, key: int) -> tuple[list[int], ...] | None:
    """The starts and ends of the payloads, if a small range has only records with `key`."""
    if len(spans) != 2 or spans[1] - spans[0] >= SMALL_RECORD or source.partial or key > 0x7F:
        return None
    starts, ends = _small_run(source.buffer, key, spans[0], spans[1], _PLAIN_WINDOW + spans[0])
    return (starts, ends) if ends and ends[-1] == spans[1] else None


def _plain_runs(source: Input, at: int, end: int) -> Generator[Run, None, int]:
    """Yield the length-delimited records that have one-byte keys, and return where they stop."""
    while at < end:
        source.visit(at)
        buffer = source.buffer
        if (key := buffer[at]) & 0x87 != LENGTH or key < 8:
            break
        stop = at + _PLAIN_WINDOW
        starts, ends = _small_run(buffer, key, at, end, stop)
        is_dense = len(ends) >= _MANY_IN_A_WINDOW
        if not ends:
            starts, ends = hop(source, key, at, end)
            if not ends:
                break
            stop = end + 1  # what lies between large records is not read ahead
        yield key, at, starts, ends
        at = ends[-1]
        if at < stop:
            continue
        source.need(at, min(end, at + _PLAIN_WINDOW))
        if is_dense and end - at >= _FEWEST_BYTES_IN_BULK and "numpy" in sys.modules:
            at = yield from _bulk_runs(source, key, at, end)
    return at


def _small_run(buffer: Buffer, key: int, at: int, end: int, stop: int) -> tuple[list[int], ...]:
    """The starts and ends of the payloads of small records with `key` that begin before `stop`."""
    starts, ends = [], []
    stop = min(stop, end - 2)
    while at < stop and buffer[at] == key:
        if (length := buffer[at + 1]) < 0x80:
            at += 2
        elif (high := buffer[at + 2]) < 0x80:
            at += 3
            length += (high - 1) << 7
        else:
            break
        starts.append(at)
        at += length
        ends.append(at)
    if at > end:
        del starts[-1], ends[-1]
    return starts, ends


def _bulk_runs(source: Input, key: int, at: int, end: int) -> Generator[Run, None, int]:
    from .bulk import find_run

    window = 4 * _PLAIN_WINDOW  # it grows, so that a run's end is not overshot by far
    while end - at > _PLAIN_WINDOW and source.buffer[at] == key:
        stop = min(end, at + window)
        source.visit(at)
        source.need(at, stop)
        if (found := find_run(source.buffer, key, at, stop)) is None:
            break
        yield key, at, found[0][0], found[0][1]
        at, window = found[1], min(2 * window, _BULK_WINDOW)
        if stop - at > SMALL_RECORD:
            break
    return at


class Records:
    """For each record of one field: where its key begins, and its payload's start and end."""

    def __init__(self, source: Input) -> None:
        code = "i" if len(source.buffer) < 1 << 31 else "q"
        self.heads, self.starts, self.ends = array(code), array(code), array(code)

    def __len__(self) -> int:
        return len(self.ends)

    def add(self, at: int, starts: Any, ends: Any) -> None:
        """Add a run of records."""
        self.heads.append(at)
        extend: Any = array.fromlist if type(ends) is list else ints.extend
        extend(self.heads, ends[:-1])
        extend(self.starts, starts)
        extend(self.ends, ends)

    def batches(self, source: Input, positions: Ints) -> Iterator[tuple[Ints, Array | None]]:
        """These positions in order, in batches, each with its bounds if it is fit for a `Table`.

        That takes enough records, all of them small and near each other.
        """
        import numpy as np

        for first in range(0, len(positions), SLAB):
            slab = positions[first : first + SLAB]
            bounds = np.array(
                [ints.view(a)[ints.view(slab)] for a in (self.starts, self.ends)], "p"
            )
            if source.partial:
                _need_small(source, bounds)
            large = bounds[1] - bounds[0] >= SMALL_RECORD
            regions = np.where(large, -1, bounds[0] >> _REGION_BITS)
            cuts = [0, *(np.flatnonzero(np.diff(regions)) + 1).tolist(), len(slab)]
            waiting = 0
            for start, stop in pairwise(cuts):
                if stop - start >= FEWEST_IN_BULK and not large[start]:
                    if waiting < start:
                        yield slab[waiting:start], None
                    source.visit(int(bounds[0, start]))
                    source.visit(int(bounds[0, stop - 1]))
                    yield slab[start:stop], bounds[:, start:stop]
                    waiting = stop
            if waiting < len(slab):
                yield slab[waiting:], None


def _need_small(source: Input, bounds: Array) -> None:
    """Offsets that were unpickled come from no scan of this source, which has yet to fetch them."""
    if not source.has(int(bounds[0].min()), int(bounds[1].max())):
        for start, end in bounds[:, bounds[1] - bounds[0] < SMALL_RECORD].T.tolist():
            source.need(start, end)


class Outline:
    """The records of a message, found on first use. Those with `keys` are kept one by one."""

    def __init__(self, source: Input, spans: Spans, keys: Collection[int]) -> None:
        self._source, self._spans, self._keys = source, spans, keys
        self.is_scanned = False

    def index(self) -> Index:
        """What `scan.index` gives."""
        self._scan()
        return self._index

    def records(self, key: int) -> Records:
        self._scan()
        return self._records.get(key) or Records(self._source)

    def stretches(self) -> Iterator[tuple[int, int, int]]:
        """The key, start and end of each stretch of adjacent records with one key."""
        self._scan()
        flat = iter(self._stretches)
        return zip(flat, flat, flat, strict=True)

    def _scan(self) -> None:
        if self.is_scanned:
            return
        index: Index = {}
        records: dict[int, Records] = {}
        stretches = array("q")
        for key, at, values, ends in runs(self._source, self._spans):
            end = int(ends[-1])
            if stretches and stretches[-1] == at and stretches[-3] == key:
                stretches[-1] = end
            else:
                stretches.extend((key, at, end))
            last = int(ends[-2]) if len(ends) > 1 else at
            index[key] = (index[key][0] if key in index else at, last, int(values[-1]), end)
            if key in self._keys:
                if key not in records:
                    records[key] = Records(self._source)
                records[key].add(at, values, ends)
        self._index, self._records, self._stretches = index, records, stretches
        self.is_scanned = True
