"""How long jobs report their progress."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[int, int | None], None]
"""Called now and then with the bytes done and the bytes in all, or None if that is unknown."""


class Tally:
    """Adds up bytes and passes the running total to an optional `Progress`."""

    def __init__(self, progress: Progress | None, total: int | None) -> None:
        self._progress = progress
        self._total = total
        self._done = 0

    def expect(self, count: int | None) -> None:
        """Say that `count` bytes are still to come. None is an unknown number."""
        self._total = None if count is None else self._done + count

    def add(self, count: int) -> None:
        self._done += count
        if self._progress is not None:
            self._progress(self._done, self._total and max(self._total, self._done))
