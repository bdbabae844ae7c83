"""Pieces of a token file as text: lines, or JSON Lines."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator

from .options import require_choice
from .table import BYTE_OFFSET, END, EOS_ID, UNK_ID, IdArray, id_bytes, without_fillers
from .text import BAD, checked_utf8

_OPENING = b'{"text": "'
# The backslash comes first, since the other escapes bring in more.
_ESCAPES = {
    character.encode(): json.dumps(character)[1:-1].encode()
    for character in ["\\", '"', *map(chr, range(32))]
}


def unchecked_text(pieces: Iterable[IdArray], format: str) -> Iterator[bytes]:
    """The documents with an LF after each or, for "jsonl", as records. The UTF-8 may be broken."""
    require_choice("format", format, ("text", "jsonl"))
    if format == "jsonl":
        return _records(pieces)
    return (_marked(ids).replace(END, b"\n") for ids in pieces)


def as_strings(text: Iterable[bytes]) -> Iterator[str]:
    # The last piece ends a document, so the decoder is left holding nothing.
    return filter(None, map(codecs.getincrementaldecoder("utf-8")("replace").decode, text))


def as_utf8(text: Iterable[bytes]) -> Iterator[bytes]:
    """What `as_strings` gives, encoded, in two thirds of the time."""
    return (piece.replace(BAD, "\ufffd".encode()) for piece in checked_utf8(text))


def _records(pieces: Iterable[IdArray]) -> Iterator[bytes]:
    due = _OPENING
    for data in filter(None, map(_marked, pieces)):
        for byte, escape in _ESCAPES.items():
            if byte in data:
                data = data.replace(byte, escape)
        text = due + data.replace(END, b'"}\n' + _OPENING)
        # A record is opened only once it is known to exist.
        due = _OPENING if data.endswith(END) else b""
        yield text.removesuffix(due)


def _marked(ids: IdArray) -> bytes:
    """The bytes of the ids, with an `END` for each EOS and nowhere else."""
    if ids.min() >= EOS_ID and ids.max() < ord(END) + BYTE_OFFSET and not (ids == UNK_ID).any():
        return id_bytes(ids)
    # Ids that another program wrote. One that wraps to END is broken UTF-8, as BAD is.
    ids = without_fillers(ids)
    data = bytearray(id_bytes(ids).replace(END, BAD))
    for at in (ids == EOS_ID).nonzero()[0].tolist():
        data[at] = ord(END)
    return bytes(data)
