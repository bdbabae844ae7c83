"""CSV and TSV: the text of one column, or two, of each row.

    Reviews, 2024        a title, which is skipped
    id;text              the header: `;` sets `text` apart, so it is the delimiter
    1;"good; cheap"      gives `good; cheap END`

The UTF-8 goes through `csv` as Latin-1, one character for each byte. Delimiters and quotes are
ASCII, so the cells are the same, and decoding and encoding are plain copies.
"""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import threading
from collections.abc import Iterator
from typing import Literal

from ..codec import END, SIDE
from . import jsonl
from .options import Faults, ReadOptions
from .sources import CorpusError
from .utf8 import SourceText

_END, _SIDE = END.decode("latin-1"), SIDE.decode("latin-1")
_BOM = "\ufeff".encode().decode("latin-1")
# The header is sought in this many lines, since spreadsheets often have a title above it.
_HEADER_LINES = 20
# A TSV cell in quotes that holds no tab, line break or quote, and so did not need them.
_NEEDLESSLY_QUOTED = re.compile(rb'"(?<![^\t\r\n]")[^"\t\r\n]+"(?![^\t\r\n])')
_UNQUOTED = 'if quotes are text in this file, pass format="unquoted-tsv"'


class _LongCells:
    """Raises `csv.field_size_limit`, which is the whole process's, while any thread reads rows."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may close an abandoned reader at any time
        self._readers = self._before = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._before = csv.field_size_limit(jsonl.RECORD_LIMIT)
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                csv.field_size_limit(self._before)


_long_cells = _LongCells()


class TableReader:
    """Reads the rows of one source."""

    def __init__(self, text: SourceText, options: ReadOptions, faults: Faults) -> None:
        self._text, self._options, self._faults = text, options, faults
        self._name, self._format = text.source.name, text.format
        self._fields = [field.encode().decode("latin-1") for field in options.fields]
        is_unquoted = text.format == "unquoted-tsv"
        self._quoting: Literal[0, 3] = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
        self._header: list[str] = []
        self._columns: list[int] = []
        self._new_block = False
        self._newline: str | None = None

    def texts(self) -> Iterator[bytes]:
        """The text of each row and an `END`, with a `SIDE` before any target."""
        blocks = self._blocks()
        if self._format == "tsv":
            blocks = self._check_quotes(blocks)
        with _long_cells:
            yield from self._texts(itertools.chain.from_iterable(map(self._lines, blocks)))

    def _texts(self, lines: Iterator[str]) -> Iterator[bytes]:
        top = list(itertools.islice(lines, _HEADER_LINES))
        if not any(map(str.strip, top)):
            top += itertools.islice(filter(str.strip, lines), 1)
            if not any(map(str.strip, top)):
                return
        delimiter, skipped = self._find_header(top)
        width, column = len(self._header), self._columns[0]
        # A space after each delimiter of the header shows that such spaces are not text.
        spaced = width > 1 and all(name.startswith(" ") for name in self._header[1:])
        reader = csv.reader(
            itertools.chain(top[skipped:], lines),
            delimiter=delimiter,
            quoting=self._quoting,
            skipinitialspace=spaced,
            strict=True,
        )
        if spaced:
            self._header = [name.lstrip(" ") for name in self._header]
        usual = width if len(self._columns) == 1 else -1  # pairs all take the careful way
        name = self._header[column]
        repeats = {name, *_after_a_bom(name)}
        longest = max(map(len, repeats))
        done = 0
        texts: list[str] = []
        while True:
            try:
                for row in reader:
                    if len(row) == usual and (
                        len(text := row[column]) > longest or (text and text not in repeats)
                    ):
                        texts.append(text)
                    else:
                        texts += self._read_any_row(row, skipped + done + 1)
                    done = reader.line_num
                    if self._new_block:
                        self._new_block = False
                        yield _END.join([*texts, ""]).encode("latin-1")
                        texts.clear()
                break
            except csv.Error as error:
                is_at_cut = self._text.is_cut_off and "end of data" in str(error)
                is_one_row = is_at_cut or reader.line_num == done + 1
                self._refuse_quotes(error, skipped + done + 1, is_one_row)
                done = reader.line_num
        yield _END.join([*texts, ""]).encode("latin-1")

    def _blocks(self) -> Iterator[bytes]:
        """The source as runs of whole lines."""
        held = bytearray()
        for piece in self._text:
            end = piece.rfind(b"\n") + 1
            if self._newline == "" or (self._newline is None and not end):
                # A CR at the very end may be half of a CRLF.
                end = max(end, piece.rfind(b"\r", 0, -1) + 1)
            if end:
                self._new_block = True
                yield b"".join((held, memoryview(piece)[:end]))
                held.clear()
            held += piece[end:]
            if len(held) > jsonl.RECORD_LIMIT:
                raise CorpusError(jsonl.over_limit("row"), self._name, self._text.lines + 1)
        yield bytes(held)

    def _check_quotes(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The same blocks, unless a TSV file's quotes seem to be text, which `csv` would drop."""
        is_first, hinted = self._options.header, False
        for block in blocks:
            if is_first and (header := re.search(rb"[^\r\n]+", block)):
                is_first = False
                if _NEEDLESSLY_QUOTED.search(header[0]):  # this writer quotes all its strings
                    yield block
                    yield from blocks
                    return
            for cell in _NEEDLESSLY_QUOTED.finditer(block):
                if not re.search(b"[,;]", cell[0]):  # Excel quotes these in any kind of file
                    line = self._text.lines - block.count(b"\n", cell.start()) + 1
                    reason = f"a cell is in quotes that it does not need; {_UNQUOTED}"
                    raise CorpusError(f'{reason}, and otherwise format="csv"', self._name, line)
                if not hinted:
                    hinted = True
                    self._faults.hint(f"{self._name}: dropped the quotes around cells; {_UNQUOTED}")
            yield block

    def _lines(self, block: bytes) -> io.TextIOWrapper:
        # Looking for LF alone is twice as fast, so a lone CR ends lines only if it ends the first.
        if self._newline is None:
            self._newline = "" if re.match(rb"[^\r\n]*\r(?!\n)", block) else "\n"
        return io.TextIOWrapper(io.BytesIO(block), "latin-1", newline=self._newline)

    def _find_header(self, top: list[str]) -> tuple[str, int]:
        """Find the row that names the columns. Returns the delimiter and the lines up to there."""
        delimiters = ",;\t|" if self._format == "csv" else "\t"
        start = int(top[0].startswith("sep=") and len(top[0].rstrip("\r\n")) == 5)
        if start:
            delimiters = top[0][4]  # Excel's way to name it
        if not self._options.header:
            return self._number_columns(top[start:], delimiters, start + 1), start
        tops = {each: self._top_rows(top, start, each) for each in delimiters}
        for delimiter, rows in tops.items():
            for row, line in rows:
                if len(row) > 1 and self._take_header(row, line):
                    return delimiter, line
        for row, line in tops[delimiters[0]][:1]:
            if self._take_header(row, line):
                # With one column a spreadsheet quotes only its own delimiter, which the header
                # does not show. No text holds this one, so no row is split.
                return _END, line
        found = [each for rows in tops.values() for each in rows]
        row, line = max(found, key=lambda each: len(each[0]), default=([], 1))
        missing = next((f for f in self._fields if not _columns_named(row, f)), self._fields[0])
        names = ", ".join(map(_quote_cell, row[:10]))
        raise CorpusError(
            f"no column {_quote_cell(missing)} (the header has {names}); "
            "choose one with field= by its name, or with header=False by its number (from 0), "
            'or read whole lines with format="text"',
            self._name,
            line,
        )

    def _number_columns(self, top: list[str], delimiters: str, line: int) -> str:
        """Take the columns by number, for a table with no header. Returns the delimiter."""
        widths = {}
        for delimiter in delimiters:
            rows = csv.reader(top, delimiter=delimiter, quoting=self._quoting)
            try:
                widths[delimiter] = [len(row) for row in rows if "".join(row).strip()] or [1]
            except csv.Error:
                raise CorpusError(jsonl.over_limit("cell"), self._name, line) from None
        found = [each for each in delimiters if widths[each][0] > 1] or [delimiters[0]]
        # The last of many rows may go on below `top`, so its width says nothing.
        even = [
            each for each in found if len(set(widths[each][: max(2, len(widths[each]) - 1)])) == 1
        ]
        if len(found) > 1 and len(even) != 1:
            choices = " or ".join(map(repr, found))
            reason = f"the delimiter may be {choices}; name it in a first line such as sep=;"
            raise CorpusError(reason, self._name, line)
        delimiter = (even or found)[0]
        self._header = [""] * widths[delimiter][0]
        self._columns = [int(field) for field in self._options.fields]
        if max(self._columns) >= len(self._header):
            reason = (
                f"no column {max(self._columns)}: the first row has only 0 to "
                f"{len(self._header) - 1}; remove any title above the table"
            )
            raise CorpusError(reason, self._name, line)
        return delimiter

    def _top_rows(self, top: list[str], start: int, delimiter: str) -> list[tuple[list[str], int]]:
        """The rows that may be the header, and the last line of each: titles, and the row below."""
        reader = csv.reader(top[start:], delimiter=delimiter, quoting=self._quoting)
        rows = []
        with contextlib.suppress(csv.Error):  # a cell over the limit, which is no name
            for row in reader:
                if filled := sum(bool(cell.strip(" \t")) for cell in row):
                    rows.append((row, start + reader.line_num))
                if filled > 1:
                    break
        return rows

    def _take_header(self, row: list[str], line: int) -> bool:
        """Take `row` as the header, if it has the fields."""
        found = [_columns_named(row, field) for field in self._fields]
        if not all(found):
            return False
        for field, columns in zip(self._fields, found, strict=True):
            if len(columns) > 1:
                reason = f"{len(columns)} columns are named {_quote_cell(field)}; rename one"
                raise CorpusError(reason, self._name, line)
        self._header, self._columns = row, [columns[0] for columns in found]
        return True

    def _read_any_row(self, row: list[str], line: int) -> list[str]:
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
        # Files that were joined with cat repeat their header. A lone name may be a text.
        first, *others = self._header
        if row[1:] == others and (row[0] in _after_a_bom(first) or (others and row[0] == first)):
            return []
        if self._faults.drops_as_empty(self._options, texts):
            return []
        return [_SIDE.join(texts)]

    def _refuse_quotes(self, error: csv.Error, line: int, is_one_row: bool) -> None:
        if "field limit" in str(error):
            raise CorpusError(jsonl.over_limit("cell"), self._name, line) from None
        reason = "a cell opens with a quote, and does not end with one"
        remedy = "double each quote inside a quoted cell"
        if "new-line" in str(error):
            reason, remedy = "a cell holds a lone CR", "quote the cell"
        elif self._format == "tsv":
            remedy += f"; {_UNQUOTED}"
        if not is_one_row:
            # No option passes over this: the open quote may have swallowed any number of rows.
            raise CorpusError(f"{reason}; {remedy}", self._name, line) from None
        self._faults.drop(self._options, f"{reason}; {remedy}", self._name, line)


def _after_a_bom(name: str) -> tuple[str, str]:
    """The first name of a repeated header, as `csv` reads it: after a BOM, quotes are kept."""
    return _BOM + name, f'{_BOM}"{name}"'


def _columns_named(header: list[str], field: str) -> list[int]:
    """The columns with exactly this name or, if there is none, with it in another case."""
    exact = [at for at, name in enumerate(header) if name == field]
    wanted = _fold_name(field)
    return exact or [at for at, name in enumerate(header) if _fold_name(name) == wanted]


def _fold_name(cell: str) -> str:
    return _decode_cell(cell).strip(' \t"').casefold()


def _decode_cell(cell: str) -> str:
    return cell.encode("latin-1").decode("utf-8", "replace")


def _quote_cell(cell: str) -> str:
    return repr(_decode_cell(cell)[:40])
