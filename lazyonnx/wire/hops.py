"""Hops over large records by their first bytes alone.

Touching a map at 900 far-apart places takes 7 ms in page faults, and `Input.peek` can do it in
under 3. As in `bulk`, whatever is not plainly well formed is left to `scan`.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from functools import lru_cache

from .scalars import LENGTH, PEEK, VARINT, Input, decode_text

FAR = 1 << 10
"""From this size a record is worth hopping over."""

_MOST_SMALL_IN_A_ROW = 4


def _keys(wire_type: int) -> bytes:
    return b"[" + re.escape(bytes(range(8 + wire_type, 0x80, 8))) + b"]"


_VARINT = rb"[\x80-\xff]{0,8}+[\0-\x7f]"
_HEADER = re.compile(b"%b(%b)" % (_keys(LENGTH), _VARINT))
_AFTER_NUMBERS = re.compile(b"(?:%b%b)*+%b(%b)" % (_keys(VARINT), _VARINT, _keys(LENGTH), _VARINT))


@lru_cache(maxsize=256)  # a model's weights have few different sizes
def _length(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded))


def hop(source: Input, at: int, end: int) -> Generator[tuple[int, int, int, int], None, int]:
    """Yield length-delimited records while large ones keep coming; return where that stopped."""
    small = 0
    while at < end and small < _MOST_SMALL_IN_A_ROW:
        head, place = source.peek(at)
        if (header := _HEADER.match(head, place)) is None:
            break
        start = at + header.end() - place
        after = start + _length(header[1])
        if after > end:
            break
        yield head[place], at, start, after
        small = small + 1 if after - at < FAR else 0
        at = after
    return at


def text_from_head(source: Input, start: int, end: int, key: int) -> str | None:
    """The string `key` of a message that is numbers, that string and one payload; else None."""
    head, place = source.peek(start)
    text = _AFTER_NUMBERS.match(head, place)
    if text is None or head[text.start(1) - 1] != key:
        return None
    first = text.end()
    stop = first + _length(text[1])
    last = _AFTER_NUMBERS.match(head, stop) if stop < PEEK else None
    if last is None or last.end() - place + _length(last[1]) != end - start:
        return None
    return None if head[last.start(1) - 1] == key else decode_text(head[first:stop])
