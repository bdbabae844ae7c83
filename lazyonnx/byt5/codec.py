"""The table between text and ids, for whole strings and for streams."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

PAD_ID = 0
EOS_ID = 1
UNK_ID = 2
BYTE_OFFSET = 3

IdArray = NDArray[np.integer[Any]]
Ids = Sequence[int] | IdArray

PIECE = 1 << 18
"""Streams are worked on this many bytes or ids at a time, which stay in the processor's cache."""

END = b"\xfe"
"""Ends a document in UTF-8 text. UTF-8 never uses this byte, and 0xFE + 3 wraps to EOS."""

SIDE = b"\xfd"
"""Stands between the two texts of a pair, which is one document until it is written."""

_OFFSET = np.uint8(BYTE_OFFSET)


def slices(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces of at most twice `PIECE`."""
    # A piece is often a few bytes over PIECE, and only a long record is far over it.
    for piece in pieces:
        for at in range(0, len(piece), 2 * PIECE):
            yield piece[at : at + 2 * PIECE]


def byte_ids(text: bytes) -> NDArray[np.uint8]:
    """The ids of valid UTF-8, with EOS for each `END`. They fit: UTF-8 has no byte over 0xF4."""
    return np.frombuffer(text, np.uint8) + _OFFSET


def id_bytes(ids: IdArray) -> bytes:
    """The byte that each id stands for."""
    return (ids.astype(np.uint8) - _OFFSET).tobytes()


def drop_fillers(ids: IdArray) -> IdArray:
    """The ids other than PAD and UNK."""
    kept: IdArray = ids[(ids != PAD_ID) & (ids != UNK_ID)]
    return kept


def as_ids(ids: Ids | int) -> IdArray:
    """A caller's ids as a flat integer array."""
    array = np.atleast_1d(ids)
    if array.ndim > 1:
        raise ValueError(f"ids must be one sequence, not of shape {array.shape}; pass each row")
    if array.dtype.kind in "iu":
        return array
    if array.size:
        raise TypeError(f"ids must be a list or array of integers, not of {array.dtype}")
    return np.empty(0, np.int64)


def id_slices(id_pieces: Iterable[Ids | int]) -> Iterator[IdArray]:
    """A caller's stream of ids as arrays of bounded length. One flat array is a stream too."""
    whole = isinstance(id_pieces, np.ndarray) and id_pieces.ndim == 1
    for piece in [np.asarray(id_pieces)] if whole else id_pieces:
        ids = as_ids(piece)
        for at in range(0, len(ids), PIECE):
            yield ids[at : at + PIECE]


def utf8(text: str, characters: int | None = None) -> bytes:
    """A caller's text, or its first `characters`, as UTF-8."""
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    return text[:characters].encode()


def encode(text: str) -> NDArray[np.int64]:
    """Return the int64 ids of `text`, ending in EOS. A lone surrogate raises UnicodeEncodeError.

    >>> byt5.encode("hi")
    array([107, 108,   1])
    """
    return byte_ids(utf8(text) + END).astype(np.int64)


def decode(ids: Ids, errors: str = "replace") -> str:
    """Return the text of the `ids` before the first EOS. PAD and UNK are skipped.

    `errors` says what becomes of broken UTF-8, as in `bytes.decode`: "strict" raises
    UnicodeDecodeError.

    >>> byt5.decode([107, 108, 1, 0])
    'hi'
    """
    return _bytes_before_eos(as_ids(ids))[0].decode("utf-8", errors)


def encode_stream(text_pieces: Iterable[str | bytes]) -> Iterator[NDArray[np.int64]]:
    """Yield the ids of the one text in `text_pieces`, as arrays of bounded length, then one EOS.

    Pieces of bytes may be cut inside a character. Raises UnicodeDecodeError unless they are valid
    UTF-8 together.

    >>> [ids.tolist() for ids in byt5.encode_stream(["h", b"i"])]
    [[107], [108], [1]]
    """
    checker = codecs.getincrementaldecoder("utf-8")()
    for piece in [text_pieces] if isinstance(text_pieces, str | bytes) else text_pieces:
        if not isinstance(piece, str | bytes | bytearray | memoryview):
            raise TypeError(f"text pieces must be str or bytes, not {type(piece).__name__}")
        for at in range(0, len(piece), PIECE):
            part = piece[at : at + PIECE]
            data = part.encode() if isinstance(part, str) else bytes(part)
            checker.decode(data)
            yield byte_ids(data).astype(np.int64)
    checker.decode(b"", final=True)
    yield np.array([EOS_ID], np.int64)


def decode_stream(id_pieces: Iterable[Ids | int], errors: str = "replace") -> Iterator[str]:
    """Yield the text of `id_pieces`, which are arrays or single ids, in whole characters.

    Joined, it equals `decode` of all the ids, with the same `errors`. Nothing is taken from the
    stream after an EOS.

    >>> list(byt5.decode_stream([107, 198, 172, 1]))
    ['h', 'é']
    """
    decoder = codecs.getincrementaldecoder("utf-8")(errors)
    for ids in id_slices(id_pieces):
        data, ended = _bytes_before_eos(ids)
        if text := decoder.decode(data):
            yield text
        if ended:
            break
    if text := decoder.decode(b"", final=True):
        yield text


def _bytes_before_eos(ids: IdArray) -> tuple[bytes, bool]:
    """The bytes before the first EOS, and whether there is one."""
    end = (ids == EOS_ID).tobytes().find(1)
    return id_bytes(drop_fillers(ids if end < 0 else ids[:end])), end >= 0
