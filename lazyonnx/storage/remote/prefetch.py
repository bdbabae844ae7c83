"""The map of a mirror, which decides how much to fetch beyond what is asked for.

Structure is read a few bytes at a time, so it comes in windows that grow while reading goes
straight on. A payload comes exactly, unless many in a row have been read.
"""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...wire.scalars import PEEK
from ..maps import PartialMap, Region
from ..tempfiles import Scratches
from .cache import Mirror

FIRST_WINDOW = 256 << 10
"""What the first request for a model asks for: the nodes of most."""

_SMALLEST_WINDOW, _LARGEST_WINDOW = 32 << 10, 16 << 20
# A message's last fields lie just before the record that follows it.
_BEHIND = 512

_NEAR = 80 << 10  # more than a data file's padding
_PAYLOADS_IN_A_ROW = 4
_LEAST_AHEAD, _MOST_AHEAD = 128 << 10, 128 << 20
_REQUEST = 16 << 20


class MirrorMap(PartialMap):
    mirror: Mirror
    _strides: dict[int, Strides]
    _window, _window_end = FIRST_WINDOW, FIRST_WINDOW
    _row_start = _row_end = _row_length = _ahead_end = 0

    @classmethod
    def region(cls, mirror: Mirror, scratches: Scratches) -> Region:
        """All of a mirror's file."""
        size = mirror.origin.size
        if not size:
            return Region(b"", 0, 0)
        made = scratches.shared().map(cls, mirror.offset, size, tracked=scratches.may_track())
        made.mirror, made._strides = mirror, {}
        return Region(made, 0, size)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            start, end, step = index.indices(len(self))
            self.need(*((start, end) if step > 0 else (end + 1, start + 1)))
        else:
            start = index + len(self) if index < 0 else index
            if not self.mirror.present.covers(start, start + 1):
                self.need(start, start + 1)
        return mmap.mmap.__getitem__(self, index)

    def has(self, start: int, end: int) -> bool:
        return self.mirror.present.covers(start, end)

    def count_fetched(self, start: int, end: int) -> int:
        return self.mirror.present.count(start, end)

    def need(self, start: int, end: int) -> None:
        mirror = self.mirror
        if mirror.present.covers(start, end):
            return
        end = min(end, len(self))
        if (gap := mirror.claimed.first_gap(start, end)) is not None:
            if gap[0] == self._window_end:
                growth = 2 if self._window < FIRST_WINDOW else 4
                self._window = min(_LARGEST_WINDOW, self._window * growth)
            else:
                self._window = _SMALLEST_WINDOW
            self._window_end = max(end + PEEK, gap[0] + self._window)
            if len(self) - self._window_end < _SMALLEST_WINDOW:  # not worth a request of its own
                self._window_end = len(self)
        mirror.need(start, end, start - _BEHIND, self._window_end if gap else end)

    def skip(self, start: int, end: int, limit: int) -> None:
        if limit - end < _SMALLEST_WINDOW or not self.mirror.origin.parallel:
            return
        for low, high in self._strides.setdefault(limit, Strides()).follow(start, end):
            if high < limit and not self.mirror.claimed.covers(low, high + 2 * PEEK):
                self.mirror.expect(low - SLACK, high + 2 * SLACK, urgent=True)

    @contextlib.contextmanager
    def fetching(self, start: int, end: int) -> Iterator[None]:
        present = self.has(start, end)
        with contextlib.nullcontext() if present else self.mirror.expecting(start, end):
            self._read_on(start, end)
            yield

    def await_piece(self, start: int, end: int, limit: int) -> None:
        self.mirror.need(start, end, start, min(limit, start + _REQUEST))

    def _read_on(self, start: int, end: int) -> None:
        """After payloads that lie in a row, expect more: a quarter as much as they held."""
        if self._row_start <= start and end <= self._row_end:
            return
        if not self._row_length or abs(start - self._row_end) > _NEAR:
            self._row_start, self._row_length, self._ahead_end = start, 0, end
        self._row_end = end
        self._row_length += 1
        if self._row_length < _PAYLOADS_IN_A_ROW:
            return
        ahead = min(_MOST_AHEAD, max(_LEAST_AHEAD, (end - self._row_start) // 4))
        self._ahead_end = max(self._ahead_end, end)
        if self._ahead_end - end <= ahead * 3 // 4:
            for at in range(self._ahead_end, end + ahead, _REQUEST):
                self.mirror.expect(at, min(at + _REQUEST, end + ahead))
            self._ahead_end = end + ahead


SLACK = 2 << 10
"""How far a header may be from the guess: names differ in length from layer to layer."""

_ALIKE = 160
_LONGEST_PERIOD = 64
_LONGEST_MATCH = 24
_MOST_GUESSES = 24


class _Step(NamedTuple):
    """From the end of one large record: the bytes of small records, then of the next large one."""

    small: int
    large: int

    def is_like(self, other: _Step) -> bool:
        return abs(self.large - other.large) <= _ALIKE and abs(self.small - other.small) <= SLACK


class Strides:
    """Guesses where the next headers among a message's inline weights are.

    Each header says where the next one is, so a plain walk takes a round trip for each weight. But
    layers repeat, and so do the distances between headers. A wrong guess costs only its bytes.
    """

    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._landing: int | None = None
        self._foreseen: _Step | None = None
        self._trust = 1

    def follow(self, start: int, end: int) -> list[tuple[int, int]]:
        """Note a large record. Returns the ranges where small records and headers should follow."""
        if self._landing is not None and start < self._landing:
            return []  # another pass over the same records
        step = _Step(0 if self._landing is None else start - self._landing, end - start)
        self._landing = end
        if self._foreseen is not None:
            right = step.is_like(self._foreseen)
            self._trust = min(_MOST_GUESSES, self._trust + 2) if right else self._trust // 3
        self._steps = [*self._steps[-_LONGEST_PERIOD - _LONGEST_MATCH :], step]
        period = self._period()
        self._foreseen = period[0] if period else None
        guesses = []
        for count in range(self._trust + 1 if period else 0):
            step = period[count % len(period)]
            guesses.append((end, end + step.small))
            end += step.small + step.large
        return guesses

    def _period(self) -> list[_Step]:
        """The steps since the earlier place that looks most like the present one."""
        steps, best, longest = self._steps, 0, 0
        for period in range(1, min(len(steps), _LONGEST_PERIOD + 1)):
            most, length = min(_LONGEST_MATCH, len(steps) - period), 0
            while length < most and steps[-1 - length].is_like(steps[-1 - length - period]):
                length += 1
            if length > longest:
                best, longest = period, length
            if length == most:
                break
        return steps[-best:] if best else []
