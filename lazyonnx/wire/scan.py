"""Splits a message into records. Only `scan` reports bad bytes: each quicker loop falls back on it.

A message is one or more ranges of a buffer, given flat as (start, end, start, end, ...): protobuf
merges a singular message that occurs twice, which is the same as reading its ranges in turn.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .scalars import FIXED_WIDTH, LENGTH, VARINT, Buffer, Input, read_varint

Spans = Sequence[int]

Record = tuple[int, int, Any, int]
"""Key, start of the record, value, and end of the record.

The value is the number itself for a varint, and else the offset at which the payload starts.
For a run of records that was found in bulk it is an array: see `bulk.find_run`.
"""

Index = dict[int, tuple[int, int, int, int]]
"""For each key: where its first record starts, then its last record's start, value and end."""

SMALL_RECORD = 1 << 14
"""A payload of fewer bytes has a length of at most two bytes."""

# numpy takes over a run of one key after this many records. Importing it costs as much as reading
# 100,000 of them, so a process that has not yet done so waits longer.
BULK_AFTER = 24
_BULK_AFTER_IF_UNIMPORTED = 20_000
_LARGE_RECORD = 1 << 16
# numpy's temporaries for a window must stay in the cache, and off fresh pages.
_WINDOW = 1 << 19
_RECORDS_IN_A_WINDOW = 1 << 16
_LARGEST_MEAN_RECORD = 1 << 10
_VISIT_EVERY = (2 << 20) - 1


def scan(source: Input, spans: Spans) -> Iterator[Record]:
    """The records of a message, in order. The last record of a run always comes alone."""
    # This is the hottest loop, so one- and two-byte varints are read in line.
    buffer, partial = source.buffer, source.partial
    if partial and len(spans) == 2 and source.has(*spans):
        buffer, partial = memoryview(buffer), False  # which is ten times quicker to index
    previous = streak = streak_start = 0
    for span in range(0, len(spans), 2):
        at, end = spans[span], spans[span + 1]
        visited = at | _VISIT_EVERY
        while at < end:
            if at > visited:
                source.visit(at)
                visited = at | _VISIT_EVERY
            key = buffer[at]
            if key != previous:
                previous, streak, streak_start = key, 0, at
            elif (streak := streak + 1) >= BULK_AFTER and (
                "numpy" in sys.modules or streak >= _BULK_AFTER_IF_UNIMPORTED
            ):
                if at - streak_start <= streak * _LARGEST_MEAN_RECORD:
                    at = yield from _runs(source, key, at, end, at - streak_start, streak)
                streak, streak_start = 0, at
            after = at + 1
            if key > 0x7F or key < 8:
                key, after = _read_key(source, at, end)
            kind = key & 7
            if kind == LENGTH or kind == VARINT:  # noqa: SIM109
                if after < end and (value := buffer[after]) < 0x80:
                    after += 1
                elif after + 1 < end and (high := buffer[after + 1]) < 0x80:
                    value += (high - 1) << 7
                    after += 2
                else:
                    value, after = read_varint(source, after, end)
                if kind:
                    value, after = after, after + value
            elif kind in FIXED_WIDTH:
                value, after = after, after + FIXED_WIDTH[kind]
            else:
                name = "a group, which ONNX does not use" if kind < 5 else "unknown"
                raise source.error(f"wire type {kind} of field {key >> 3} is {name}", at)
            if after > end:
                raise source.error(_overrun(key, after - value, end - value), at)
            if partial:
                if after - at < _LARGE_RECORD:
                    source.need(at, after)
                else:
                    source.skip(at, after, end)
            yield key, at, value, after
            at = after


def index(source: Input, spans: Spans) -> Index:
    """Where each field of a message is, in memory that does not grow with repeated fields."""
    is_small = len(spans) == 2 and spans[1] - spans[0] < SMALL_RECORD
    if is_small and not source.partial and (plain := _plain_index(source.buffer, *spans)):
        return plain
    found: Index = {}
    for key, at, value, end in scan(source, spans):
        found[key] = (found[key][0] if key in found else at, at, value, end)
    return found


def _plain_index(buffer: Buffer, at: int, end: int) -> Index | None:
    """`index` in half the time, if each key, length and number has at most two bytes."""
    found: Index = {}
    try:
        while at < end:
            head = at
            if (key := buffer[at]) > 0x7F:
                at += 1
                key += (buffer[at] - 1) << 7
            if (value := buffer[at + 1]) > 0x7F:
                at += 1
                value += (buffer[at + 1] - 1) << 7
            at += 2
            if key & 7 == LENGTH:
                value, at = at, at + value
            elif key & 7 or value > 0x3FFF:
                return None
            if not 8 <= key <= 0x3FFF:
                return None
            found[key] = (found[key][0] if key in found else head, head, value, at)
    except IndexError:
        return None
    return found if at == end else None


def clip(spans: Spans, start: int, end: int) -> Spans:
    """The parts of `spans` that lie between `start` and `end`, both of them record boundaries."""
    if len(spans) == 2:
        return start, end
    clipped: list[int] = []
    for low, high in ranges(spans):
        if low < end and high > start:
            clipped += max(low, start), min(high, end)
    return clipped


def ranges(spans: Spans) -> Iterator[tuple[int, int]]:
    """Flat spans as (start, end) pairs."""
    bounds = iter(spans)
    return zip(bounds, bounds, strict=True)


def payloads(source: Input, spans: Spans, key: int) -> Iterator[tuple[int, int]]:
    """The start and end of the payload of every length-delimited record with `key`."""
    for found, _, value, end in scan(source, spans):
        if found == key:
            if type(value) is int:
                yield value, end
            else:
                yield from zip(*value.tolist(), strict=True)


def _runs(source: Input, key: int, at: int, end: int, seen: int, count: int) -> Any:
    """Yield what numpy recognises of a run, and return the start of its first other record."""
    from . import bulk

    widest = min(_WINDOW, _RECORDS_IN_A_WINDOW * seen // count)
    # Each window is a multiple of the bytes that were last found, so a short run never reads far
    # into what follows it.
    wanted = 48 * seen
    while True:
        stop = min(end, at + min(widest, wanted))
        source.need(at, stop)
        found = bulk.find_run(source.buffer, key, at, stop)
        if found is None:
            return at
        yield key, at, *found
        seen, at = found[1] - at, found[1]
        wanted = 2 * seen
        source.visit(at)
        if stop == end or stop - at > seen:
            return at


def _read_key(source: Input, at: int, end: int) -> tuple[int, int]:
    key, after = read_varint(source, at, end)
    if key < 8 or key >> 32:
        raise source.error(f"field number {key >> 3} is not allowed", at)
    return key, after


def _overrun(key: int, declared: int, present: int) -> str:
    return f"field {key >> 3} declares {declared:,} bytes, but only {present:,} are present"
