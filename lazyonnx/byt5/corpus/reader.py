"""Sources as one stream of documents: valid UTF-8 with an `END` after each.

A file of the lines `a`, an empty one and `b` becomes `a END END b END`. The stream comes in pieces
that may be cut anywhere, so a document of any length takes the same memory. Undecodable bytes
arrive as `BAD`, and `errors` decides whether that becomes U+FFFD or drops its document.
"""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ...progress import Tally
from ..codec import END, PIECE
from .csv_rows import TableReader
from .jsonl import JsonLinesReader
from .options import Faults, ReadOptions
from .sources import CorpusError, CorpusSource
from .utf8 import BAD, MARK_BAD, SourceText, normalize_newlines

NAME = "<texts>"
"""What an error calls a caller's strings."""

_HELD_IN_MEMORY = 8 << 20


class Reader:
    """Reads sources, and keeps count. `lines` is how many the latest source had."""

    def __init__(self, options: ReadOptions, tally: Tally) -> None:
        self.options = options
        self.tally = tally
        self.faults = Faults()
        self.lines = 0

    def documents(self, sources: Iterable[CorpusSource]) -> Iterator[bytes]:
        """The documents, in pieces that may begin and end anywhere."""
        return self.apply_error_policy(piece for source in sources for piece in self._split(source))

    def apply_error_policy(self, documents: Iterable[bytes]) -> Iterator[bytes]:
        """Documents that may hold `BAD`, after what `errors` and `skip_empty` ask for."""
        pieces: Iterator[bytes] = filter(None, documents)
        if self.options.errors == "replace":
            pieces = self._replace_bad(pieces)
        if self.options.errors == "skip":
            pieces = self._skip_bad(pieces)
        return self._skip_empty(pieces) if self.options.skip_empty else pieces

    def _split(self, source: CorpusSource) -> Iterator[bytes]:
        text = SourceText(source, self.options, self.faults, self.tally)
        if text.format == "jsonl":
            yield from JsonLinesReader(source.name, self.options, self.faults).texts(
                normalize_newlines(text)
            )
        elif text.format != "text":
            yield from TableReader(text, self.options, self.faults).texts()
        elif self.options.split == "line":
            yield from (piece.replace(b"\n", END) for piece in normalize_newlines(text))
        else:
            yield from itertools.chain(text, [END])
        self.lines = text.lines

    def _replace_bad(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if BAD in piece:
                self.faults.replaced += piece.count(BAD)
                piece = piece.replace(BAD, "\N{REPLACEMENT CHARACTER}".encode())
            yield piece

    def _skip_bad(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        # A document is known to be good only at its end, so a long one waits on the disk.
        with tempfile.SpooledTemporaryFile(
            _HELD_IN_MEMORY, dir=self.options.scratch_folder
        ) as held:
            held_is_bad = False
            for piece in pieces:
                head, end, rest = piece.partition(END)
                held_is_bad = held_is_bad or BAD in head
                if not held_is_bad:
                    held.write(head + end)
                if not end:
                    continue
                if held_is_bad:
                    self.faults.skipped += 1
                else:
                    held.seek(0)
                    yield from iter(lambda: held.read(PIECE), b"")
                whole, end, tail = rest.rpartition(END)
                yield self._drop_bad(whole + end)
                held.seek(0)
                held.truncate()
                held.write(tail)
                held_is_bad = BAD in tail

    def _drop_bad(self, documents: bytes) -> bytes:
        if BAD not in documents:
            return documents
        good = [text for text in documents.split(END) if BAD not in text]
        self.faults.skipped += documents.count(END) + 1 - len(good)
        return END.join(good)

    def _skip_empty(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        before = END
        for piece in filter(None, pieces):
            data = np.frombuffer(before + piece, np.uint8)
            is_end = data == ord(END)
            empty = is_end[1:] & is_end[:-1]
            before = piece[-1:]
            count = int(np.count_nonzero(empty))
            self.faults.empty += count
            yield data[1:][~empty].tobytes() if count else piece


def require_texts(texts: object) -> None:
    """Refuse what can be iterated, but would give characters or column names."""
    if isinstance(texts, str | bytes):
        raise TypeError("texts must be an iterable of str; for one text, pass [text]")
    if isinstance(texts, Mapping) or getattr(texts, "ndim", 1) == 2:
        raise TypeError(f"texts must be one column of strings, not a {type(texts).__name__}")


def encode_texts(
    texts: Iterable[str], options: ReadOptions, faults: Faults, tally: Tally
) -> Iterator[bytes]:
    """The UTF-8 of each string and an `END`, in pieces of bounded size."""
    batch: list[bytes] = []
    size = 0
    for number, text in enumerate(texts):
        try:
            data = text.encode() if len(text) <= PIECE else None
        except (AttributeError, TypeError, UnicodeEncodeError):
            data = None
        if data is not None:
            batch.append(data)
            size += len(data) + 1
            # Counting 8 more for each string bounds the objects that very short ones make.
            if size + 8 * len(batch) < PIECE:
                continue
        yield END.join([*batch, b""])
        tally.add(size - len(batch))
        batch, size = [], 0
        if data is None:
            yield from _encode_unusual(text, number, options, faults, tally)
    yield END.join([*batch, b""])
    tally.add(size - len(batch))


def _encode_unusual(
    text: object, number: int, options: ReadOptions, faults: Faults, tally: Tally
) -> Iterator[bytes]:
    """An item that is long, holds a lone surrogate, or is no string."""
    strict = options.errors == "strict"
    if text is None or (isinstance(text, float) and text != text):  # Arrow's null, and pandas'
        reason = f"item {number} is {text}, not a str"
        if strict:
            raise CorpusError(f'{reason}; drop such items with errors="skip"', NAME)
        faults.drop(options, reason, NAME, None)
        return
    if not isinstance(text, str):
        remedy = "; convert Arrow values with to_pylist()" if hasattr(text, "as_py") else ""
        raise TypeError(f"item {number} of texts is a {type(text).__name__}, not a str{remedy}")
    for at in range(0, len(text), PIECE):
        try:
            data = text[at : at + PIECE].encode("utf-8", "strict" if strict else MARK_BAD)
        except UnicodeEncodeError:
            reason = f'item {number} holds a lone surrogate; mend it, or pass errors="replace"'
            raise CorpusError(reason, NAME) from None
        tally.add(len(data))
        yield data
    yield END
