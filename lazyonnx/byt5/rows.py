"""CSV and TSV: the text of one column, or two, of each row.

The UTF-8 goes through `csv` as Latin-1, one character for each byte. Delimiters and quotes are
ASCII, so the cells are the same, and decoding and encoding are plain copies.
"""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
from collections.abc import Iterator

from . import records
from .options import Faults, Options
from .sources import CorpusError
from .table import END, SIDE
from .text import SourceText

_END, _SIDE = END.decode("latin-1"), SIDE.decode("latin-1")
_BOM = "\ufeff".encode().decode("latin-1")
# The header is sought in this many lines, since spreadsheets often have a title above it.
_HEADER_LINES = 20


class Rows:
    """Reads the rows of one source."""

    def __init__(self, text: SourceText, options: Options, faults: Faults) -> None:
        self._text, self._options, self._faults = text, options, faults
        self._name, self._format = text.source.name, text.format
        self._fields = [field.encode().decode("latin-1") for field in options.fields]
        self._header: list[str] = []
        self._columns: list[int] = []
        self._new_block = False
        # The limit is one for the whole process, so it is never lowered: a thread may rely on it.
        csv.field_size_limit(max(csv.field_size_limit(), records.RECORD_LIMIT))

    def texts(self) -> Iterator[bytes]:
        """The text of each row and an `END`, with a `SIDE` before any target."""
        lines = itertools.chain.from_iterable(self._blocks())
        top = list(itertools.islice(lines, _HEADER_LINES))
        if not any(map(str.strip, top)):
            top += itertools.islice(filter(str.strip, lines), 1)
            if not any(map(str.strip, top)):
                return
        delimiter, skipped = self._find_header(top)
        reader = csv.reader(itertools.chain(top[skipped:], lines), delimiter=delimiter, strict=True)
        width, column, field = len(self._header), self._columns[0], self._fields[0]
        usual = width if len(self._columns) == 1 else -1  # pairs all take the careful way
        marked_field = _BOM + field
        done = 0
        texts: list[str] = []
        while True:
            try:
                for row in reader:
                    if (
                        len(row) == usual
                        and (text := row[column])
                        and field != text != marked_field
                    ):
                        texts.append(text)
                    else:
                        texts += self._careful(row, skipped + done + 1)
                    done = reader.line_num
                    if self._new_block:
                        self._new_block = False
                        yield _END.join([*texts, ""]).encode("latin-1")
                        texts.clear()
                break
            except csv.Error as error:
                is_at_cut = self._text.is_cut_off and "end of data" in str(error)
                is_one_row = is_at_cut or reader.line_num == done + 1
                self._bad_quotes(error, skipped + done + 1, is_one_row)
                done = reader.line_num
        yield _END.join([*texts, ""]).encode("latin-1")

    def _blocks(self) -> Iterator[io.TextIOWrapper]:
        """The source as runs of whole lines, which LF, CRLF or CR may end."""
        held = bytearray()
        for piece in self._text:
            # A CR at the very end may be half of a CRLF.
            end = max(piece.rfind(b"\n"), piece.rfind(b"\r", 0, -1)) + 1
            if end:
                self._new_block = True
                yield _lines(b"".join((held, memoryview(piece)[:end])))
                held.clear()
            held += piece[end:]
            if len(held) > records.RECORD_LIMIT:
                raise CorpusError(records.over_limit("row"), self._name, self._text.lines + 1)
        yield _lines(bytes(held))

    def _find_header(self, top: list[str]) -> tuple[str, int]:
        """Find the row that names the columns. Returns the delimiter and the lines up to there."""
        delimiters = "\t" if self._format == "tsv" else ",;\t|"
        start = int(top[0].startswith("sep=") and len(top[0].rstrip("\r\n")) == 5)
        if start:
            delimiters = top[0][4]  # Excel's way to name it
        tops = {delimiter: _top_rows(top, start, delimiter) for delimiter in delimiters}
        for delimiter, rows in tops.items():
            for names, line in rows:
                if len(names) > 1 and set(self._fields) <= set(names):
                    self._use(names, line)
                    return delimiter, line
        for names, line in tops[delimiters[0]][:1]:
            if set(names) == set(self._fields):
                self._use(names, line)
                # With one column a spreadsheet quotes only its own delimiter, which the header
                # does not show. No text holds this one, so no row is split.
                return _END, line
        found = [row for rows in tops.values() for row in rows]
        names, line = max(found, key=lambda row: len(row[0]), default=([], 1))
        missing = next((field for field in self._fields if field not in names), self._fields[0])
        raise CorpusError(
            f"no column {_shown(missing)} (the header has {', '.join(map(_shown, names[:10]))}); "
            "choose one with --field, add a header row, or read lines with --format text",
            self._name,
            line,
        )

    def _use(self, header: list[str], line: int) -> None:
        for field in self._fields:
            if header.count(field) > 1:
                reason = f"{header.count(field)} columns are named {_shown(field)}; rename one"
                raise CorpusError(reason, self._name, line)
        self._header = header
        self._columns = [header.index(field) for field in self._fields]

    def _careful(self, row: list[str], line: int) -> list[str]:
        """The text of any row, or nothing if it is blank, faulty or the header again."""
        width = len(self._header)
        if not row or (width > 1 and not any(cell.strip(" \t") for cell in row)):
            return []
        if len(row) != width:
            reason = (
                f"the row has {len(row)} cell{'s' * (len(row) > 1)}, but the header has {width}; "
                "quote each cell that holds a delimiter or a line break"
            )
            self._faults.drop(self._options, reason, self._name, line)
            return []
        texts = [row[column] for column in self._columns]
        if (
            width > 1
            and texts[0].removeprefix(_BOM) == self._fields[0]
            and [cell.removeprefix(_BOM).strip(" \t") for cell in row] == self._header
        ):
            return []  # files that were joined with cat repeat their header
        if self._options.skip_empty and not all(texts):
            self._faults.empty += 1
            return []
        return [_SIDE.join(texts)]

    def _bad_quotes(self, error: csv.Error, line: int, is_one_row: bool) -> None:
        if "field limit" in str(error):
            raise CorpusError(records.over_limit("cell"), self._name, line) from None
        reason = "a cell opens with a quote, and does not end with one"
        remedy = "double each quote inside a quoted cell"
        if self._format == "tsv":
            remedy += (
                "; if this file never quotes its cells, pipe the column in with "
                f"tail -n +2 FILE | cut -f {self._columns[0] + 1}"
            )
        if not is_one_row:
            # No option passes over this: the open quote may have swallowed any number of rows.
            raise CorpusError(f"{reason}; {remedy}", self._name, line) from None
        self._faults.drop(self._options, f"{reason}; {remedy}", self._name, line)


def _top_rows(top: list[str], start: int, delimiter: str) -> list[tuple[list[str], int]]:
    """The rows that may be the header, and the last line of each: titles, and the row below."""
    reader = csv.reader(top[start:], delimiter=delimiter)
    rows = []
    with contextlib.suppress(csv.Error):  # a cell over the limit, which is no name
        for row in reader:
            names = [cell.strip(" \t") for cell in row]
            if filled := sum(map(bool, names)):
                rows.append((names, start + reader.line_num))
            if filled > 1:
                break
    return rows


def _lines(block: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(block), "latin-1", newline="")


def _shown(cell: str) -> str:
    return repr(cell.encode("latin-1").decode("utf-8", "replace")[:40])
