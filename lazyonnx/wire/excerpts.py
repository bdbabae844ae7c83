"""Looks at a message's bytes as bytes: searches them, compares them, and leaves fields out."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from .scalars import Input, varint
from .scan import Spans, ranges, scan

_PIECE = 1 << 20
# A piece of this size is still in the cache when its copy is compared.
_COMPARED = 1 << 16


def contains(source: Input, spans: Spans, text: bytes) -> bool:
    """Whether `text` occurs anywhere in a message, at any depth."""
    search = re.compile(re.escape(text)).search
    for start, end in ranges(spans):
        for at in range(start, end, _PIECE):
            stop = min(end, at + _PIECE + len(text))
            if at > start:
                source.leave()
            source.visit(at)
            source.need(at, stop)
            if search(source.buffer, at, stop):
                return True
    return False


def same_bytes(one: Input, start: int, other: Input, other_start: int, size: int) -> bool:
    """Whether two ranges of `size` bytes are equal."""
    for offset in range(0, size, _COMPARED):
        mine, theirs, count = start + offset, other_start + offset, min(_COMPARED, size - offset)
        for source, at in ((one, mine), (other, theirs)):
            source.visit(at)
            source.need(at, at + count)
        # Comparing two memoryviews goes byte by byte; this is `memcmp`.
        with memoryview(other.buffer) as view:
            if not bytes(one.buffer[mine : mine + count]).startswith(view[theirs : theirs + count]):
                return False
    return True


def without_fields(
    source: Input, spans: Spans, keys: Container[int], nested: Container[int]
) -> bytes:
    """A short message less its records with `keys`. Those that are `nested` must parse."""
    buffer, kept = source.buffer, b""
    for key, at, value, end in scan(source, spans):
        if key not in keys:
            kept += buffer[at:end]
        elif key in nested:
            for span in [(value, end)] if type(value) is int else value.T.tolist():
                for _ in scan(source, span):
                    pass
    return kept


def named_records(
    tag: bytes, name_tag: bytes, names: Iterable[bytes | bytearray], tails: Iterable[bytes]
) -> bytes:
    """Records with `tag` of messages that are a name and then other fields, already encoded."""
    records, heads = bytearray(), dict[tuple[int, int], bytes]()
    for name, tail in zip(names, tails, strict=True):
        if (head := heads.get(sizes := (len(name), len(tail)))) is None:
            opening = name_tag + varint(len(name))
            head = heads[sizes] = tag + varint(len(opening) + sum(sizes)) + opening
        records += head
        records += name
        records += tail
    return bytes(records)
