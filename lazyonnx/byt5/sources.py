"""What a corpus is made of: which files, in what order, and the bytes of each."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from ..errors import FormatError
from .archives import ARCHIVES, read_archive
from .table import PIECE


class CorpusError(FormatError):
    """A source cannot be tokenized. `line` counts from 1, and is None if no line is at fault."""

    def __init__(self, reason: str, path: str, line: int | None = None) -> None:
        super().__init__(reason, path)
        self.args = (reason, path, line)
        self.path: str = path
        self.line = line

    def __str__(self) -> str:
        line = "" if self.line is None else f"line {self.line}: "
        return f"{self.path}: {line}{self.reason}"


@dataclass(slots=True)
class Source:
    """A file or a stream, or the lines of a file that begin from byte `start` to before `stop`."""

    name: str
    origin: str | BinaryIO
    size: int | None = None
    """The bytes that are stored. None for a pipe or a stream, which only this process can read."""
    start: int = 0
    stop: int | None = None
    archive: str | None = field(init=False)
    """The extension of its compression, if it has any."""
    suffix: str = field(init=False)
    """Its extension, under that of any compression."""

    def __post_init__(self) -> None:
        suffix = suffix_of(self.name)
        self.archive = suffix if suffix in ARCHIVES else None
        self.suffix = suffix_of(self.name[: -len(suffix)]) if self.archive else suffix

    def status(self) -> os.stat_result | None:
        """The status of the file behind it, if there is one."""
        try:
            return os.stat(self.origin if isinstance(self.origin, str) else self.origin.fileno())
        except (OSError, AttributeError):
            return None


def is_pipe(source: Source) -> bool:
    """Whether another program feeds the source. If that one fails, the source just ends."""
    status = source.status()
    return status is not None and stat.S_ISFIFO(status.st_mode)


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def stream_source(file: Any) -> Source:
    if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
        raise TypeError(
            f"a source must be a path or a binary file, not {type(file).__name__}; "
            "byt5.tokenize_texts takes strings of text"
        )
    # The brackets hide any extension: the caller may have decompressed the stream already.
    name = getattr(file, "name", None)
    return Source(f"<{name.strip('<>')}>" if name and isinstance(name, str) else "<stream>", file)


def file_source(path: str) -> Source:
    status = os.stat(path)
    # Workers have their own working directory and descriptors.
    real = os.path.realpath(path)
    if os.path.isfile(real) and not real.startswith("/dev/fd/"):
        return Source(path, real, status.st_size)
    return Source(path, path)


def read_source(source: Source) -> Iterator[tuple[bytes, int]]:
    """Pieces of a source, decompressed, each with the number of stored bytes that it took."""
    if not isinstance(source.origin, str):
        yield from _read_plain(source.origin)
        return
    with open(source.origin, "rb") as file:
        if source.archive:
            yield from read_archive(file, source.archive)
        elif source.start or source.stop is not None:
            yield from _read_lines(file, source.start, source.stop)
        else:
            yield from _read_plain(file)


def _read_plain(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    while piece := file.read(PIECE):
        yield piece, len(piece)


def _read_lines(file: BinaryIO, start: int, stop: int | None) -> Iterator[tuple[bytes, int]]:
    if start:
        # The line that reaches in from before `start` belongs to an earlier range.
        file.seek(start - 1)
        for _ in _rest_of_line(file):
            if stop is not None and file.tell() >= stop:
                return
    if stop is None:
        yield from _read_plain(file)
        return
    while piece := file.read(min(PIECE, stop - 1 - file.tell())):
        yield piece, len(piece)
    for piece in _rest_of_line(file):
        yield piece, len(piece)


def _rest_of_line(file: BinaryIO) -> Iterator[bytes]:
    while piece := file.readline(PIECE):
        yield piece
        if piece.endswith(b"\n"):
            return
