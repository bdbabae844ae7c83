"""Reads the parts that no rule looks into, so that a file which other parsers refuse fails."""

from __future__ import annotations

from collections.abc import Container

from ..ir.fields import Numbers
from ..ir.holders import Pairs
from ..ir.message import Holder, Message
from ..ir.tensor import Tensor


def read_through(message: Message, skipping: Container[str] = ()) -> None:
    """Raise FormatError if a field that came from a file is damaged. Weights are not read."""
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
