"""How a corpus is to be read, and the count of what reading it met."""

from __future__ import annotations

import codecs
import io
from dataclasses import dataclass

from .sources import CorpusError, Source

SPLITS = ("line", "file")
FORMATS = ("text", "jsonl")
ERRORS = ("strict", "replace", "skip")

# Read as text, these would give the container's bytes, and a tar file would not even fail.
_CONTAINERS = (".tar", ".tgz", ".zip", ".7z", ".zst", ".lz4", ".parquet", ".arrow")


@dataclass(frozen=True)
class Options:
    """The arguments of `tokenize_corpus` that a worker needs."""

    format: str | None
    split: str
    field: str | None
    encoding: str
    errors: str
    skip_empty: bool
    scratch_folder: str

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("format", self.format, FORMATS)
        require_choice("split", self.split, SPLITS)
        require_choice("errors", self.errors, ERRORS)
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not a known text encoding") from None

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def is_json_lines(self, source: Source) -> bool:
        """Whether a source is read as JSON Lines. One whose name leaves a doubt is refused."""
        suffix = source.suffix
        if self.format is not None:
            return self.format == "jsonl"
        if suffix in _CONTAINERS:
            reason = f"{suffix} files are not read; unpack it, or pipe its text to standard input"
            raise CorpusError(reason, source.name)
        if suffix == ".json" and self.field is None and self.split == "line":
            reason = "may be JSON Lines or text; say which with --format jsonl or --format text"
            raise CorpusError(reason, source.name)
        return suffix in (".jsonl", ".ndjson") or (self.field is not None and suffix != ".txt")

    def can_divide(self, source: Source) -> bool:
        """Whether a document begins after every LF byte of the stored file."""
        by_line = self.split == "line" or self.is_json_lines(source)
        return by_line and self.is_utf8 and not source.archive


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass
class Faults:
    """What `errors="replace"` or `"skip"` let pass."""

    replaced: int = 0
    skipped: int = 0
    cut_off: int = 0

    def add(self, other: Faults) -> None:
        self.replaced += other.replaced
        self.skipped += other.skipped
        self.cut_off += other.cut_off
