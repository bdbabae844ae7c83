"""A list of messages as runs of adjacent records, to copy or compare without decoding them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from ... import ints
from ...ints import Ints
from ...wire.excerpts import same_bytes
from ..proto.lists import Spliced, Views, as_spliced
from ..proto.message import Message
from ..proto.source import STOP_BITS, Source

_SLAB = 1 << 13
_SHORT_RUN = 1 << 12
_APART = -1

Exceptions = Callable[[Views[Any], Ints], Ints]
"""Given some positions in a file's list: the indices of those that must be taken as messages."""


class Run(NamedTuple):
    """Whole records, keys and lengths included."""

    source: Source
    start: int
    end: int


class _Extents:
    """Where the records of a slab of a list lie. `starts` has `_APART` for any other message."""

    def __init__(self, whole: Spliced[Any], first: int, exceptions: Exceptions) -> None:
        span = slice(first, first + _SLAB)
        self.slab = slab = Spliced(whole.parts, whole.which[span], whole.positions[span])
        self.starts, self.ends = ints.filled(_APART, len(slab), "q"), ints.filled(0, len(slab), "q")
        for number in set(slab.which):
            if isinstance(part := slab.parts[number], Views):
                places = slab.places_of(number)
                positions = ints.take(slab.positions, places)
                ints.put(self.starts, places, ints.take(part.records.heads, positions))
                ints.put(self.ends, places, ints.take(part.records.ends, positions))
                ints.put(self.starts, ints.take(places, exceptions(part, positions)), _APART)

    def breaks(self) -> list[int]:
        """The places where a run begins, and the end."""
        starts, which = self.starts, self.slab.which
        later = ints.where(
            lambda start, earlier, end, a, b: (start != end) | (earlier == _APART) | (a != b),
            *(starts[1:], starts[:-1], self.ends[:-1], which[1:], which[:-1]),
        )
        return [0, *ints.apply(lambda place: place + 1, later), len(starts)]

    def source(self, place: int) -> Source:
        part = self.slab.parts[self.slab.which[place]]
        assert isinstance(part, Views)
        return part.source


def runs(messages: Sequence[Any], exceptions: Exceptions) -> Iterator[bytes | Run | Message]:
    """The list in order: long runs of records, the bytes of short ones, and other messages."""
    whole = as_spliced(messages)
    sources: list[Any] = [getattr(part, "source", None) for part in whole.parts]
    for first in range(0, len(whole), _SLAB):
        extents = _Extents(whole, first, exceptions)
        breaks = ints.vector(extents.breaks())
        starts = ints.take(extents.starts, breaks[:-1])
        ends = ints.take(extents.ends, ints.apply(lambda place: place - 1, breaks[1:]))
        which = ints.take(extents.slab.which, breaks[:-1])
        found: list[Any] = breaks[:-1].tolist()
        # Short runs are read in the order of the file, so that few of its pages are resident.
        for at in sorted(range(len(found)), key=starts.__getitem__):
            if (start := starts[at]) == _APART:
                continue
            source, end = sources[which[at]], ends[at]
            if end - start >= _SHORT_RUN:
                found[at] = Run(source, start, end)
                continue
            if start >> STOP_BITS != source.last_stop:
                source.visit(start)
            found[at] = source.buffer[start:end]
        for kind, group in groupby(found, type):
            if kind is int:
                yield from map(extents.slab.item, group)
            elif kind is Run:
                yield from group
            else:
                yield b"".join(group)


def differing(a: Sequence[Any], b: Sequence[Any], exceptions: Exceptions) -> Iterator[int]:
    """The positions at which two lists of one length may not be records of the same bytes."""
    whole_a, whole_b = as_spliced(a), as_spliced(b)
    for first in range(0, len(whole_a), _SLAB):
        one = _Extents(whole_a, first, exceptions)
        # Where the bytes are the same, so are the exceptions.
        other = _Extents(whole_b, first, lambda *_: ints.vector())
        waiting = [*pairwise(sorted({*one.breaks(), *other.breaks()}))][::-1]
        while waiting:
            low, high = waiting.pop()
            start, other_start = one.starts[low], other.starts[low]
            size = one.ends[high - 1] - start
            if (
                _APART not in (start, other_start)
                and size == other.ends[high - 1] - other_start
                # Weights are not fetched for a short cut: their values may not be wanted.
                and one.source(low).has(start, start + size)
                and other.source(low).has(other_start, other_start + size)
                and same_bytes(one.source(low), start, other.source(low), other_start, size)
            ):
                continue
            if high - low == 1:
                yield first + low
            else:
                waiting += ((low + high) // 2, high), (low, (low + high) // 2)
