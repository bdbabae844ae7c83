"""How a corpus is to be read, and the count of what reading it met."""

from __future__ import annotations

import codecs
import dataclasses
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass

from ...storage.decompress import has_zstd
from .sources import CompressedError, CorpusError, CorpusSource

SPLITS = ("line", "file")
FORMATS = ("text", "jsonl", "csv", "tsv", "unquoted-tsv")
ERRORS = ("strict", "replace", "skip")

UNPACK = "unpack it, or pipe its text to standard input with the format= that it has"
COLUMNAR = "unpack its text column with pyarrow, and pass the strings to byt5.tokenize_texts"

_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "tsv"}
# Read as text, these would give the container's bytes, and a tar file would not even fail.
_CONTAINERS = {
    **dict.fromkeys((".tar", ".tgz", ".zip", ".7z", ".lz4"), UNPACK),
    **dict.fromkeys((".parquet", ".arrow", ".feather"), COLUMNAR),
}
_MOST_HINTS = 5


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of `tokenize_corpus` that a worker needs."""

    scratch_folder: str
    errors: str
    skip_empty: bool
    format: str | None = None
    split: str = "line"
    field: str | None = None
    target_field: str | None = None
    header: bool = True
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        require_choice("split", self.split, SPLITS)
        require_choice("errors", self.errors, ERRORS)
        if not self.header and not all(field.isdecimal() for field in self.fields):
            raise ValueError("with no header, a field is the number of a column, counted from 0")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not a known text encoding") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @property
    def fields(self) -> list[str]:
        """The field of the document, then that of its target if there is one."""
        field = "text" if self.field is None else self.field
        return [field] if self.target_field is None else [field, self.target_field]

    def format_of(self, source: CorpusSource) -> str:
        """How a source is read. One whose name leaves a doubt is refused."""
        suffix = source.suffix
        if self.format is None and suffix in _CONTAINERS:
            raise CorpusError(f"{suffix} files are not read; {_CONTAINERS[suffix]}", source.name)
        if source.archive == ".zst" and not has_zstd():
            raise self.compressed_error(
                "is compressed with zstd, which needs Python 3.14", "zstd", source
            )
        format = self.format or self._format_by_name(source)
        if format == "text" and self.target_field is not None:
            reason = "plain text has no fields for target_field=; name another format="
            raise CorpusError(reason, source.name)
        if format in ("text", "jsonl") and not self.header:
            raise CorpusError(
                'header=False is for tables; pass format="csv" or format="tsv"', source.name
            )
        return format

    def _format_by_name(self, source: CorpusSource) -> str:
        suffix = source.suffix
        if self.field is not None or self.target_field is not None:
            return "text" if suffix == ".txt" else _BY_SUFFIX.get(suffix, "jsonl")
        if suffix == ".json" and self.split == "line":
            reason = 'may be JSON Lines or text; say which with format="jsonl" or format="text"'
            raise CorpusError(reason, source.name)
        if suffix in (".csv", ".tsv") and self.split == "file":
            return "text"
        return _BY_SUFFIX.get(suffix, "text")

    def can_divide(self, source: CorpusSource) -> bool:
        """Whether a document begins after every LF byte of the stored file."""
        format = self.format_of(source)
        by_line = format == "jsonl" or (format == "text" and self.split == "line")
        return by_line and self.is_utf8 and not source.archive

    def compressed_error(self, cause: str, tool: str, source: CorpusSource) -> CompressedError:
        """The refusal of a source that only `tool` can decompress."""
        suffixes = [f".{part}" for part in os.path.basename(source.name).lower().split(".")[1:]]
        named = [{**_BY_SUFFIX, ".json": "jsonl"}.get(suffix) for suffix in suffixes]
        return CompressedError(
            cause, source.name, tool, self.format or next(filter(None, named), None)
        )


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass
class Faults:
    """What the options let pass, and what the user should hear about."""

    replaced: int = 0
    skipped: int = 0
    cut_off: int = 0
    empty: int = 0
    first: str | None = None
    """Why the first record was skipped."""
    hints: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: Faults) -> None:
        self.replaced += other.replaced
        self.skipped += other.skipped
        self.cut_off += other.cut_off
        self.empty += other.empty
        self.first = self.first or other.first
        for hint in other.hints:
            self.hint(hint)

    def hint(self, text: str) -> None:
        """Note a doubt about a source. Only the first few are kept."""
        if len(self.hints) < _MOST_HINTS:
            self.hints.append(text)

    def drops_as_empty(self, options: ReadOptions, sides: Iterable[str | bytes]) -> bool:
        """Whether a text or a pair is dropped for having an empty side. If so, it is counted."""
        dropped = options.skip_empty and not all(sides)
        self.empty += dropped
        return dropped

    def drop(self, options: ReadOptions, reason: str, name: str, line: int | None) -> None:
        """Count a bad record as skipped or, if errors are strict, raise."""
        if options.errors == "strict":
            raise CorpusError(f'{reason}, or drop such records with errors="skip"', name, line)
        self.skipped += 1
        self.first = self.first or reason
