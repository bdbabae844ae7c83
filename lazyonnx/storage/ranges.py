"""A set of byte offsets, kept as sorted ranges."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class RangeSet:
    """Changing it needs a lock. Reading does not: a change replaces the whole list of edges."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # start, end, start, end, ...

    def covers(self, start: int, end: int) -> bool:
        edges = self._edges
        after = bisect_right(edges, start)
        return (after & 1 == 1 and end <= edges[after]) or start >= end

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
