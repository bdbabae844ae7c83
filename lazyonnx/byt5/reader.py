"""Sources as one stream of documents: valid UTF-8 with an `END` after each."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from ..progress import Tally
from .options import Faults, Options
from .records import Records
from .rows import Rows
from .sources import Source
from .table import END, PIECE
from .text import BAD, SourceText, lf_lines

_HELD_IN_MEMORY = 8 << 20


class Reader:
    """Reads sources, and keeps count. `lines` is how many the latest source had."""

    def __init__(self, options: Options, tally: Tally) -> None:
        self.options = options
        self.tally = tally
        self.faults = Faults()
        self.lines = 0

    def documents(self, sources: Iterable[Source]) -> Iterator[bytes]:
        """The documents, in pieces that may begin and end anywhere."""
        return self.mended(piece for source in sources for piece in self._split(source))

    def mended(self, documents: Iterable[bytes]) -> Iterator[bytes]:
        """Documents that may hold `BAD`, after what `errors` and `skip_empty` ask for."""
        pieces: Iterator[bytes] = filter(None, documents)
        if self.options.errors == "replace":
            pieces = self._replace_bad(pieces)
        if self.options.errors == "skip":
            pieces = self._skip_bad(pieces)
        return self._skip_empty(pieces) if self.options.skip_empty else pieces

    def _split(self, source: Source) -> Iterator[bytes]:
        text = SourceText(source, self.options, self.faults, self.tally)
        if text.format == "jsonl":
            yield from Records(source.name, self.options, self.faults).texts(lf_lines(text))
        elif text.format != "text":
            yield from Rows(text, self.options, self.faults).texts()
        elif self.options.split == "line":
            yield from (piece.replace(b"\n", END) for piece in lf_lines(text))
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
                yield self._good_of(whole + end)
                held.seek(0)
                held.truncate()
                held.write(tail)
                held_is_bad = BAD in tail

    def _good_of(self, documents: bytes) -> bytes:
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
