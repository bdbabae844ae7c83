"""A local copy of a file that is elsewhere, filled in as its bytes are needed.

A byte is *claimed* by the thread that fetches it and then *present*, so none is fetched twice.
What is only expected is fetched by background threads. Their errors are dropped: whoever needs
those bytes claims them again, and meets the error itself.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Protocol

from ..maps import Bytes
from ..tempfiles import Scratch


class Origin(Protocol):
    """A file that can be read by ranges."""

    name: str
    size: int
    parallel: int
    """How many reads may run in the background."""

    def read(self, start: int, end: int) -> Generator[Bytes, None, None]:
        """Exactly these bytes, in pieces that are each valid until the next, or an error."""


@dataclass
class _Expected:
    start: int
    end: int
    wanted: bool = True


class Mirror:
    """Copies ranges of `origin` to a stretch of `scratch`, which begins at `offset`."""

    def __init__(self, origin: Origin, scratch: Scratch) -> None:
        self.origin, self._scratch = origin, scratch
        self.offset = scratch.allot(origin.size, origin.name)
        self.present = RangeSet()
        self._closed = False
        self._start_afresh()
        _MIRRORS.add(self)

    def _start_afresh(self) -> None:
        self.claimed = self.present.copy()
        self._changed = threading.Condition()
        self._queue: deque[_Expected] = deque()
        self._running = 0

    def store(self, start: int, data: Bytes) -> None:
        """Keep bytes that have arrived."""
        self._scratch.write(self.offset + start, data)
        with self._changed:
            self.claimed.add(start, start + len(data))
            self.present.add(start, start + len(data))
            self._changed.notify_all()

    def need(self, start: int, end: int, low: int, high: int) -> None:
        """Return once a range is present. A request for part of it may reach `low` and `high`."""
        while not self.present.covers(start, end):
            with self._changed:
                if self._closed:
                    raise ValueError(f"{self.origin.name} is closed")
                gap = self.claimed.first_gap(start, end)
                if gap is None:
                    if not self.present.covers(start, end):
                        self._changed.wait()  # for a fetch, which has timeouts of its own
                    continue
                gap = self.claimed.widen(gap, max(low, 0), min(high, self.origin.size))
                self.claimed.add(*gap)
            self._fetch(_Expected(*gap), *gap)

    def expect(self, start: int, end: int, *, urgent: bool = False) -> _Expected:
        """Start to fetch a range in the background."""
        expected = _Expected(max(start, 0), min(end, self.origin.size))
        if self.origin.parallel:
            with self._changed:
                (self._queue.appendleft if urgent else self._queue.append)(expected)
                self._dispatch()
        return expected

    @contextlib.contextmanager
    def expecting(self, start: int, end: int) -> Iterator[None]:
        """Fetch a range in the background, and give up what is left of it on leaving."""
        expected = self.expect(start, end, urgent=True)
        try:
            yield
        finally:
            expected.wanted = False

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._queue.clear()
            self._changed.notify_all()

    def _dispatch(self) -> None:
        """Start threads for what is expected, as far as the origin allows. The lock is held."""
        while self._queue and self._running < self.origin.parallel and not self._closed:
            expected = self._queue[0]
            gap = self.claimed.first_gap(expected.start, expected.end) if expected.wanted else None
            if gap is None:
                self._queue.popleft()
                continue
            thread = threading.Thread(target=self._work, args=(expected, *gap), daemon=True)
            try:
                thread.start()
            except RuntimeError:  # no more threads, or Python is exiting
                return
            self.claimed.add(*gap)
            self._running += 1

    def _work(self, expected: _Expected, start: int, end: int) -> None:
        with self._changed:  # `_dispatch` holds this until the range is claimed
            pass
        try:
            self._fetch(expected, start, end)
        except Exception:
            self.origin.parallel //= 2  # a server may be refusing so many connections
            with self._changed:
                self._queue.clear()
        finally:
            with self._changed:
                self._running -= 1
                self._dispatch()

    def _fetch(self, expected: _Expected, at: int, end: int) -> None:
        try:
            with contextlib.closing(self.origin.read(at, end)) as chunks:
                for chunk in chunks:
                    self.store(at, chunk)
                    at += len(chunk)
                    if at < end and (self._closed or not expected.wanted):
                        break
        finally:
            with self._changed:
                self.claimed.remove(at, end)
                self._changed.notify_all()


_MIRRORS: weakref.WeakSet[Mirror] = weakref.WeakSet()


def _after_fork() -> None:
    """The threads that held claims do not exist in the child."""
    for mirror in _MIRRORS:
        mirror._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class RangeSet:
    """A set of byte offsets, kept as sorted ranges.

    Changing it needs a lock. Reading does not: a change replaces the whole list of edges.
    """

    def __init__(self) -> None:
        self._edges: list[int] = []  # start, end, start, end, ...

    def covers(self, start: int, end: int) -> bool:
        edges = self._edges
        after = bisect_right(edges, start)
        return (after & 1 == 1 and end <= edges[after]) or start >= end

    def count(self, start: int, end: int) -> int:
        """How many offsets between `start` and `end` are in the set."""
        edges = self._edges
        first, last = bisect_right(edges, start), bisect_right(edges, end)
        inside = [start] * (first & 1) + edges[first:last] + [end] * (last & 1)
        return sum(inside[1::2]) - sum(inside[::2])

    def first_gap(self, start: int, end: int) -> tuple[int, int] | None:
        """The first stretch between `start` and `end` that is not in the set."""
        edges = self._edges
        after = bisect_right(edges, start)
        if after & 1:
            start, after = edges[after], after + 1
        if start >= end:
            return None
        return start, min(end, edges[after]) if after < len(edges) else end

    def widen(self, gap: tuple[int, int], low: int, high: int) -> tuple[int, int]:
        """A gap, grown toward `low` and `high` until it meets the set."""
        edges = self._edges
        after = bisect_right(edges, gap[0])
        low = max(low, edges[after - 1]) if after else low
        high = min(high, edges[after]) if after < len(edges) else high
        return min(gap[0], low), max(gap[1], high)

    def add(self, start: int, end: int) -> None:
        self._put(start, end, inside=True)

    def remove(self, start: int, end: int) -> None:
        self._put(start, end, inside=False)

    def copy(self) -> RangeSet:
        twin = RangeSet()
        twin._edges = self._edges
        return twin

    def _put(self, start: int, end: int, *, inside: bool) -> None:
        if start < end:
            edges = self._edges
            first, last = bisect_left(edges, start), bisect_right(edges, end)
            # An odd position lies inside a range. An edge is needed where the state changes.
            new = [edge for edge, at in ((start, first), (end, last)) if at & 1 != inside]
            self._edges = edges[:first] + new + edges[last:]
