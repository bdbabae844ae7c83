"""Pieces of a token file as text: lines, or JSON Lines."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator

from .table import BYTE_OFFSET, END, EOS_ID, UNK_ID, IdArray, id_bytes, without_fillers
from .text import BAD

_OPENING = b'{"text": "'
# The backslash comes first, since the other escapes bring in more.
_ESCAPES = {
    character.encode(): json.dumps(character)[1:-1].encode()
    for character in ["\\", '"', *map(chr, range(32))]
}


def as_lines(pieces: Iterable[IdArray]) -> Iterator[str]:
    """The documents, with an LF after each."""
    return _decoded(_marked(ids).replace(END, b"\n") for ids in pieces)


def as_json_lines(pieces: Iterable[IdArray]) -> Iterator[str]:
    """The documents as records with the field "text"."""
    return _decoded(_records(pieces))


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


def _decoded(pieces: Iterable[bytes]) -> Iterator[str]:
    # The last piece ends a document, so the decoder is left holding nothing.
    return filter(None, map(codecs.getincrementaldecoder("utf-8")("replace").decode, pieces))
