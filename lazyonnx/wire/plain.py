"""Short cuts for the small, ordinary messages that large graphs hold by the hundred thousand.

Each takes what is plainly of its form and returns None for the rest, which goes the long way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Protocol

from .lists import read_numbers
from .scalars import Input, decode_text, varint
from .scan import Spans

_OWN_PAGE = 1 << 12
_FEW = 512
_LENGTHS = [varint(size) for size in range(_FEW)]


def bytes_record(tag: bytes, data: bytes) -> bytes:
    """A whole length-delimited field: its encoded key, its length and `data`."""
    return tag + varint(len(data)) + data


def payload_reader(
    tags: Sequence[bytes], payload_size: Callable[[tuple[int, ...], int], int | None]
) -> Callable[[Input, Spans], str | None]:
    """A function that gives the name of a message with a payload of the right size.

    The message must be just these four fields in order, whose `tags` are one byte each: up to
    eight numbers, a code below 128, a short name or none, and `payload_size(numbers, code)` bytes.
    """
    number_tag, code_tag, name_tag, payload_tag = tags
    form = rb"((?:%b[\x80-\xff]{0,4}[\0-\x7f]){0,8}%b[\0-\x7f])(%b[\0-\x7f])?"
    match = re.compile(form % tuple(map(re.escape, (number_tag, code_tag, name_tag)))).match

    @lru_cache(1024)
    def payload_record(header: bytes) -> tuple[bytes, int] | None:
        """The key and length that must open the payload after this header, and that length."""
        numbers = read_numbers(Input(header), (0, len(header)), number_tag[0] >> 3, "q")
        size = payload_size(numbers, header[-1])
        return None if size is None else (payload_tag + varint(size), size)

    def read_name(source: Input, spans: Spans) -> str | None:
        if len(spans) != 2:
            return None
        buffer, (start, end) = source.buffer, spans
        # A large one's header is on a page of its own, which need not be mapped.
        if end - start >= _OWN_PAGE or source.partial:
            buffer, at = source.peek(start)
            start, end = at, at + end - start
        found = match(buffer, start, end)
        if found is None or (record := payload_record(bytes(found[1]))) is None:
            return None
        (opening, size), start = record, found.end()
        stop = start + buffer[start - 1] if found[2] else start
        if stop + len(opening) + size == end and buffer[stop : end - size] == opening:
            return decode_text(buffer[start:stop])
        return None

    return read_name


def names_encoder(tags: Sequence[bytes]) -> Callable[[Any, Any, Any, Any], bytes | None]:
    """A function that encodes two lists of names, a name unless it is empty, and one more name.

    The four `tags` are one byte each. A name must be ASCII, of fewer than 128 characters.
    """
    # A field's key and one-byte length, by that length. Both are ASCII characters themselves.
    first, second, third, fourth = ([tag.decode() + chr(n) for n in range(0x80)] for tag in tags)

    def encode(names: Any, more_names: Any, optional: Any, last: Any) -> bytes | None:
        try:
            text = ""
            for name in names:
                text += first[len(name)] + name
            for name in more_names:
                text += second[len(name)] + name
            if optional:
                text += third[len(optional)] + optional
            encoded: bytes = (text + fourth[len(last)] + last).encode("ascii")
        except (TypeError, IndexError, UnicodeError):
            return None
        return encoded

    return encode


class Tagged(Protocol):
    tag: bytes


class RecordQueues:
    """Encoded messages that wait, as whole records, in one queue for each of some fields."""

    def __init__(self, fields: Iterable[Tagged], full: int) -> None:
        self.waiting = {field: bytearray() for field in fields}
        self._full = full

    def add(self, field: Tagged, encoded: bytes) -> bool:
        """Queue a message as one record of `field`, and say whether that queue is full."""
        waiting = self.waiting[field]
        size = len(encoded)
        waiting += field.tag
        waiting += _LENGTHS[size] if size < _FEW else varint(size)
        waiting += encoded
        return len(waiting) >= self._full
