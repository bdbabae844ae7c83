"""What the first bytes of a source show it to be. This only ever refuses or warns: how a source
is read depends on its name and the options, never on a guess.
"""

from __future__ import annotations

import csv
import io
import itertools
import re

from ...storage.magic_bytes import identify
from .options import COLUMNAR, UNPACK, ReadOptions
from .sources import CorpusError, CorpusSource

HEAD = 16 << 10
"""How many bytes of a source are looked at."""

_COMPRESSED = ("gzip", "bzip2", "xz", "zstd", "lz4")
_CHOOSE = "in a folder, choose the files to read with include="
_OTHERS = {
    "parquet": f"is a Parquet file; {COLUMNAR}",
    "arrow": f"is an Arrow file; {COLUMNAR}",
    "zip": f"is a zip archive or an Office file; {UNPACK}",
    **dict.fromkeys(("7z", "rar"), f"is an archive; {UNPACK}"),
    "tar": f"is a tar archive; {UNPACK}",
    "pdf": f"is a PDF file, not text; {_CHOOSE}",
    **dict.fromkeys(("image", "npy", "safetensors"), f"is binary, not text; {_CHOOSE}"),
    "lfs": "is a Git LFS pointer; run git lfs pull for the data",
}
# Text has next to none of these. They are 7% of compressed bytes, and more of most binary formats.
_CONTROLS = bytes([*range(7), *range(0x10, 0x1B)])

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_COLUMN_NAME = re.compile(r"([^\W\d][\w.:/()-]{0,30}( [\w.:/()-]{1,20}){0,2})?(?<!\.)")


def require_text(head: bytes, source: CorpusSource, options: ReadOptions, format: str) -> None:
    """Refuse a source that starts with `head`, if it cannot be text."""
    found = identify(head, (*_COMPRESSED, *_OTHERS))
    controls = len(head) - len(head.translate(None, _CONTROLS))
    # A file of zeros is a run of U+0000, and UTF-16 and UTF-32 are full of control bytes.
    dense = 4 <= controls > 0.03 * len(head) and head.count(0) < len(head)
    dense = dense and format == "text" and b"\0" not in "\n".encode(options.encoding)
    marked = options.is_utf8 and head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not (found or dense or marked):
        return
    decodes = "\ufffd" not in head.decode(options.encoding, "replace")[:-1]
    if decodes and options.format == "text":
        return
    if found in _OTHERS:
        raise CorpusError(_OTHERS[found], source.name)
    if found:
        raise options.compressed_error(f"is compressed with {found}", found, source)
    if marked:
        reason = 'starts with the byte order mark of UTF-16; pass encoding="utf-16"'
        raise CorpusError(reason, source.name, 1)
    if decodes and b"\0" not in head:
        return  # text whose fields are set apart by control characters
    reason = f"is binary, not {options.encoding} text; name the right encoding= or, {_CHOOSE}"
    raise CorpusError(reason, source.name, 1)


def apparent_format(head: bytes) -> str | None:
    """The format that UTF-8 plainly has, if it starts with `head`: jsonl, json, csv or tsv."""
    text = head[:HEAD].decode("utf-8", "replace")
    if start := _JSON_START.match(text):
        if start[1] or "\n" in start[0].lstrip():
            return "json"
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if 2 * sum(line.startswith("{") for line in lines) >= len(lines):
            return "jsonl"
    first = text.lstrip("\r\n").partition("\n")[0]
    for delimiter in ",;\t|":
        name, found, _ = first.partition(delimiter)
        if not found or not _COLUMN_NAME.fullmatch(name.strip('"')):
            continue
        if _is_table(text.lstrip("\r\n"), delimiter, len(head) >= HEAD):
            return "tsv" if delimiter == "\t" else "csv"
    return None


def _is_table(text: str, delimiter: str, is_cut: bool) -> bool:
    """Whether a row of column names is followed by rows of as many cells."""
    rows = filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    try:
        header = next(rows)
        names_text = "text" in (name.strip(' "').lower() for name in header)
        if names_text:  # or else a space after a comma, or a bar, is more likely to be prose
            header = [name.strip(' "') for name in header]
        elif delimiter == "|":
            return False
        if len(header) < 2 or not all(map(_COLUMN_NAME.fullmatch, header)):
            return False
        widths = [len(row) for row in itertools.islice(rows, 21)]
    except csv.Error:
        return False
    if is_cut:
        widths = widths[:-1]
    enough = len(widths) >= 2 or (names_text and (is_cut or bool(widths)))
    return enough and sum(map(bool, header)) >= len(header) / 2 and set(widths) <= {len(header)}
