"""Hops over large records by their first bytes alone.

Touching a map at 900 far-apart places takes 7 ms in page faults, and `Input.peek` can do it in
under 3. As in `bulk`, whatever is not plainly well formed is left to `scan`.
"""

from __future__ import annotations

import re
from functools import lru_cache

from .scalars import LENGTH, VARINT, Input, padded_varint

FAR = 1 << 10
"""From this size a record is worth hopping over."""

_MOST_SMALL_IN_A_ROW = 4
_MOST_AT_ONCE = 256


_VARINT_KEYS, _LENGTH_KEYS = (bytes(range(8 + kind, 0x80, 8)) for kind in (VARINT, LENGTH))
_VARINT = rb"[\x80-\xff]{0,8}+[\0-\x7f]"
_HEADER = re.compile(b"[%b](%b)" % (re.escape(_LENGTH_KEYS), _VARINT))
_NUMBERS = re.compile(b"(?:[%b]%b)*+" % (re.escape(_VARINT_KEYS), _VARINT))


@lru_cache(maxsize=256)  # a model's weights have few different sizes
def _length(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded))


@lru_cache(maxsize=256)
def _numbers_length(fields: bytes) -> int:
    """The length of the varint fields that `fields` begins with."""
    found = _NUMBERS.match(fields)
    return found.end() if found else 0


@lru_cache(maxsize=256)
def _spellings(size: int) -> tuple[bytes, ...]:
    """How a length may be written, so that it and its payload take `size` bytes in all."""
    widths = (width for width in range(1, 6) if 0 <= size - width < 1 << 7 * width)
    return tuple(padded_varint(size - width, width) for width in widths)


def hop(source: Input, key: int, at: int, end: int) -> tuple[list[int], list[int]]:
    """The starts and ends of the payloads of records with `key`, while large ones keep coming."""
    starts: list[int] = []
    ends: list[int] = []
    small = 0
    for _ in range(_MOST_AT_ONCE):
        if at == end or small == _MOST_SMALL_IN_A_ROW:
            break
        head, place = source.peek(at)
        if (header := _HEADER.match(head, place)) is None or head[place] != key:
            break
        start = at + header.end() - place
        after = start + _length(header[1])
        if after > end:
            break
        starts.append(start)
        ends.append(after)
        small = small + 1 if after - at < FAR else 0
        at = after
    return starts, ends


def text_from_head(source: Input, start: int, end: int, key: int) -> str | None:
    """The string `key` of a message that is numbers, that string and one payload; else None."""
    head, place = source.peek(start)
    at = head.find(key, place, min(place + 64, len(head) - 1))
    if at < 0 or _numbers_length(head[place:at]) != at - place or head[at + 1] > 0x7F:
        return None
    stop = last = at + 2 + head[at + 1]
    if stop < len(head) and head[stop] & 7 == VARINT:  # alignment puts numbers here too
        last += _numbers_length(head[stop : stop + 72])
    rest = end - start - (last + 1 - place)
    if (
        head.startswith(_spellings(rest), last + 1)
        and head[last] != key
        and head[last] in _LENGTH_KEYS
    ):
        return head[at + 2 : stop].decode("utf-8", "surrogateescape")
    return None
