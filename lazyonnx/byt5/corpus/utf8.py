"""From a source's bytes to valid UTF-8 and to lines, in pieces of bounded size."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...progress import Tally
from ...storage.decompress import DamagedArchiveError
from .options import Faults, ReadOptions
from .sniff import HEAD, apparent_format, require_text
from .sources import CorpusError, CorpusSource, read_source

BAD = b"\xff"
"""Stands for each undecodable sequence or lone surrogate. UTF-8 never uses this byte."""

MARK_BAD = "lazyonnx.mark_bad"
"""The name of the error handler that puts `BAD` there."""

# Decoding this much at a time is twice as fast as decoding 256 KiB, whose str takes fresh pages.
_CHECKED_AT_ONCE = 16 << 10

_ADVICE = {
    "jsonl": 'JSON Lines; pass format="jsonl"',
    "json": 'JSON; write one record on each line and pass format="jsonl"',
    "csv": 'CSV; pass format="csv" and field=',
    "tsv": 'TSV; pass format="tsv" and field=',
}


def _mark_bad(error: UnicodeError) -> tuple[str | bytes, int]:
    if isinstance(error, UnicodeDecodeError):
        return "\udcff", error.end  # a lone surrogate, which in turn encodes as BAD
    assert isinstance(error, UnicodeEncodeError)
    return BAD * (error.end - error.start), error.end


codecs.register_error(MARK_BAD, _mark_bad)


class SourceText:
    """A source as UTF-8 without a BOM, in whole characters. `lines` counts the LFs so far."""

    def __init__(
        self, source: CorpusSource, options: ReadOptions, faults: Faults, tally: Tally
    ) -> None:
        self.source = source
        self.format = options.format_of(source)
        self.lines = 0
        self.is_cut_off = False
        self._options = options
        self._faults = faults
        self._tally = tally

    def __iter__(self) -> Iterator[bytes]:
        strict, encoding = self._options.errors == "strict", self._options.encoding
        read = self._read()
        if not self.source.start:
            read = _peek(
                read, lambda head: require_text(head, self.source, self._options, self.format)
            )
        pieces = check_utf8(read) if self._options.is_utf8 else _recode(read, encoding)
        if not self.source.start:
            pieces = _peek(_strip_bom(pieces), self._doubt_format)
        try:
            for piece in pieces:
                if strict and BAD in piece:
                    # A bad record on an earlier line is reported first.
                    yield self._count_lines(piece[: piece.index(BAD)])
                    raise self._error(
                        f"not valid {encoding}; name the right encoding with encoding=, "
                        'or go on with errors="replace" or errors="skip"'
                    )
                yield self._count_lines(piece)
        except EOFError:
            if strict:
                raise self._error(
                    "the archive is cut off; fetch it again, or keep what it holds with "
                    'errors="replace" or errors="skip"'
                ) from None
            self._faults.cut_off += 1
            self.is_cut_off = True
            yield BAD
        except DamagedArchiveError as error:
            # No option passes over this: a checksum fails only after the wrong text is out.
            raise self._error(
                f"the archive is damaged, or not what its extension says ({error}); "
                "fetch it again or rename it"
            ) from None
        except UnicodeError as error:  # one that no handler is asked about, such as a missing BOM
            raise self._error(f"not {encoding} ({error}); name another encoding=") from None

    def _read(self) -> Iterator[bytes]:
        for piece, stored in read_source(self.source):
            self._tally.add(stored)
            yield piece

    def _doubt_format(self, head: bytes) -> None:
        """Speak up if the source is empty, or plainly has another format than was assumed."""
        options, name, suffix = self._options, self.source.name, self.source.suffix
        if self.format == "jsonl" and apparent_format(head) == "json":
            # No option passes over this: the few lines that parse alone are not the corpus.
            raise CorpusError(
                "is an array of records or indented JSON, not JSON Lines; write one whole object "
                "on each line, as `jq -c '.[]'` does for an array and `jq -c .` for objects",
                name,
                1,
            )
        if options.split == "file":
            return
        if not head:
            self._faults.hint(f"{name} is empty")
        if options.format is not None or self.format not in ("text", "jsonl"):
            return
        if self.format == "text" and b"\n" not in head and head.count(b"\r") > 1:
            self._faults.hint(f"{name} has CR and no LF, and only LF or CRLF ends a line")
        if suffix in (".jsonl", ".ndjson") or not (found := apparent_format(head)):
            return
        if self.format == "jsonl":
            if found in ("csv", "tsv"):
                raise CorpusError(f'looks like {found.upper()}; pass format="{found}"', name)
            return
        doubt = f'looks like {_ADVICE[found]}, or format="text" to take its lines as they are'
        if suffix != ".txt" and found != "tsv":
            raise CorpusError(doubt, name)
        self._faults.hint(f"{name} was read by lines, but {doubt}")

    def _count_lines(self, piece: bytes) -> bytes:
        # Several times faster than bytes.count.
        self.lines += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
        return piece

    def _error(self, reason: str) -> CorpusError:
        return CorpusError(reason, self.source.name, self.lines + 1)


def _peek(pieces: Iterator[bytes], look: Callable[[bytes], None]) -> Iterator[bytes]:
    """The same pieces, once `look` has seen their first bytes."""
    first: list[bytes] = []
    size = 0
    try:
        for piece in pieces:
            first.append(piece)
            size += len(piece)
            if size >= HEAD:
                break
    except (EOFError, DamagedArchiveError):
        # What comes before the fault is read, as it is in a longer source.
        look(b"".join(first))
        yield from first
        raise
    look(b"".join(first)[:HEAD])
    yield from first
    yield from pieces


def _recode(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(MARK_BAD)
    for piece in pieces:
        yield decoder.decode(piece).encode("utf-8", MARK_BAD)
    yield decoder.decode(b"", final=True).encode("utf-8", MARK_BAD)


def check_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What `_recode` gives for UTF-8, without the cost of encoding a valid piece again."""
    rest = b""
    for piece in pieces:
        piece, used = rest + piece, 0
        try:
            while count := codecs.utf_8_decode(piece[used : used + _CHECKED_AT_ONCE])[1]:
                used += count
            valid = piece[:used]
        except UnicodeDecodeError:
            text, used = codecs.utf_8_decode(piece, MARK_BAD)
            valid = text.encode("utf-8", MARK_BAD)
        rest = piece[used:]
        yield valid
    yield from _recode([rest], "utf-8")


def _strip_bom(pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield next(filter(None, pieces), b"").removeprefix(codecs.BOM_UTF8)
    yield from pieces


def normalize_newlines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same text with one LF at the end of every line, the last one included."""
    held = b""
    line_is_open = False
    for piece in filter(None, pieces):
        line_is_open = not piece.endswith(b"\n")
        piece, held = held + piece, b""
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n")
            if piece.endswith(b"\r"):
                piece, held = piece[:-1], b"\r"
        yield piece
    if line_is_open:
        yield held + b"\n"
