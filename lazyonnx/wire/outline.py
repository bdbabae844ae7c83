"""Where the records of a message's long fields lie. One scan serves every later use."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from .. import ints
from ..ints import Ints
from .scalars import Input
from .scan import Index, Spans, scan

if TYPE_CHECKING:
    from .bulk import Array

SLAB = 1 << 14
"""Passes over long lists take this many records at a time."""
FEWEST_IN_BULK = 24
_LARGE = 1 << 14
_REGION_BITS = 22


class Records:
    """For each record of one field: where its key begins, and its payload's start and end."""

    def __init__(self, source: Input) -> None:
        code = "i" if len(source.buffer) < 1 << 31 else "q"
        self.heads, self.starts, self.ends = array(code), array(code), array(code)

    def __len__(self) -> int:
        return len(self.ends)

    def add(self, at: int, value: Any, end: int) -> None:
        """Add a record, or a run of them, as `scan` yields it."""
        self.heads.append(at)
        if type(value) is int:
            self.starts.append(value)
            self.ends.append(end)
        else:
            ints.extend(self.heads, value[1, :-1])
            ints.extend(self.starts, value[0])
            ints.extend(self.ends, value[1])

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
            large = bounds[1] - bounds[0] >= _LARGE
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
        for start, end in bounds[:, bounds[1] - bounds[0] < _LARGE].T.tolist():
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
        return self._records[key]

    def stretches(self) -> Iterator[tuple[int, int, int]]:
        """The key, start and end of each stretch of adjacent records with one key."""
        self._scan()
        flat = iter(self._stretches)
        return zip(flat, flat, flat, strict=True)

    def _scan(self) -> None:
        if self.is_scanned:
            return
        index: Index = {}
        records = {key: Records(self._source) for key in self._keys}
        stretches = array("q")
        key = first = last = stop = 0
        last_value = kept = None

        def end_stretch() -> None:
            if key:
                stretches.extend((key, first, stop))
                index[key] = (index[key][0] if key in index else first, last, last_value, stop)  # type: ignore[assignment]

        for found, at, value, end in scan(self._source, self._spans):
            if found != key or at != stop:
                end_stretch()
                key, first, kept = found, at, records.get(found)
            last, last_value, stop = at, value, end
            if kept is not None:
                kept.add(at, value, end)
        end_stretch()
        self._index, self._records, self._stretches = index, records, stretches
        self.is_scanned = True
