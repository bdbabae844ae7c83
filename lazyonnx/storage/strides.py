"""Guesses where the next headers among inline weights are, from the sizes of earlier layers.

Each header says where the next one is, so a plain walk takes a round trip for each weight. But
layers repeat, and so do the distances between headers. A wrong guess costs only its bytes.
"""

from __future__ import annotations

from typing import NamedTuple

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
    """Follows the large records of one message."""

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
