"""A message as records: whether they all parse, and what it has in common with others."""

from __future__ import annotations

from collections.abc import Container

from ..ir.fields import Numbers
from ..ir.holders import Pairs
from ..ir.message import Holder, Message
from ..ir.tensor import Tensor

_LONGEST_COMPARED = 512


def bytes_after(message: Message, names: Container[int]) -> bytes | None:
    """What follows the short strings, with the keys `names`, that a message in a file starts with.

    Large graphs repeat a few attributes and types, and by these bytes each is checked only once.
    """
    if message._source is None or message._given:
        return None
    buffer, (at, end) = message._source.buffer, message._spans
    while at + 1 < end and buffer[at] in names and (size := buffer[at + 1]) < 0x80:
        at += 2 + size
    return bytes(buffer[at:end]) if 0 <= end - at <= _LONGEST_COMPARED else None


def read_through(message: Message, skipping: Container[str] = ()) -> None:
    """Raise FormatError if a field is damaged, even one that no rule reads. Weights are skipped."""
    if message._source is None:
        return
    found = message._fields_found()
    for field in {message._by_key.get(key): None for key in found}:
        if field is None or field.name in skipping or field.name in message._given:
            continue
        if isinstance(field, Pairs):
            field.__get__(message)
        elif isinstance(field, Holder):
            for child in field.children(message):
                read_through(child)
        elif isinstance(field, Numbers) and field.packed_key in found:
            is_payload = isinstance(message, Tensor) and field is not Tensor.shape
            if not is_payload:
                field.__get__(message)
