"""What a corpus is made of: which files, in what order, and the bytes of each."""

from __future__ import annotations

import fnmatch
import io
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from ...errors import FormatError
from ...storage.decompress import SUFFIXES, decompress
from ...storage.maps import StrPath
from ..codec import PIECE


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


class CompressedError(CorpusError):
    """A source must be decompressed by `tool`. Its text may have a `format`."""

    def __init__(self, cause: str, path: str, tool: str, format: str | None) -> None:
        option = f', with format="{format}"' if format else ""
        super().__init__(f"{cause}; pass the output of `{tool} -dc` as a stream{option}", path)
        self.cause, self.tool, self.format = cause, tool, format

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.path, self.tool, self.format)


@dataclass(slots=True)
class CorpusSource:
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
        self.archive = suffix if suffix in SUFFIXES else None
        self.suffix = suffix_of(self.name[: -len(suffix)]) if self.archive else suffix

    def status(self) -> os.stat_result | None:
        """The status of the file behind it, if there is one."""
        try:
            return os.stat(self.origin if isinstance(self.origin, str) else self.origin.fileno())
        except (OSError, AttributeError):
            return None


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def stream_source(file: Any) -> CorpusSource:
    if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
        raise TypeError(
            f"a source must be a path or a binary file, not {type(file).__name__}; "
            "byt5.tokenize_texts takes strings of text"
        )
    # The brackets hide any extension: the caller may have decompressed the stream already.
    name = getattr(file, "name", None)
    return CorpusSource(
        f"<{name.strip('<>')}>" if name and isinstance(name, str) else "<stream>", file
    )


def file_source(path: str) -> CorpusSource:
    status = os.stat(path)
    # Workers have their own working directory and descriptors.
    real = os.path.realpath(path)
    if os.path.isfile(real) and not real.startswith("/dev/fd/"):
        return CorpusSource(path, real, status.st_size)
    return CorpusSource(path, path)


def read_source(source: CorpusSource) -> Iterator[tuple[bytes, int]]:
    """Pieces of a source, decompressed, each with the number of stored bytes that it took."""
    if not isinstance(source.origin, str):
        yield from _read_plain(source.origin)
        return
    with open(source.origin, "rb") as file:
        if source.archive:
            yield from decompress(file, SUFFIXES[source.archive])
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


# The ids of ASCII text are valid UTF-8 themselves, so only its name gives a token file away.
_TOKEN_FILES = (".npy", ".bin", ".idx", ".pb")
# Files that describe a dataset. A data extension, as in `license.jsonl`, makes a file data.
_DESCRIPTION = re.compile(
    r"""
    (?: (?i:readme|licen[cs]e) | (?:README|LICEN[CS]E)[-_.][\w.-]*?
      | COPYING | NOTICE | CITATION | CHANGELOG
    ) (?i: \.(?:md|markdown|txt|rst|html|pdf|cff|bib) )?
    | dataset_(?:infos?|dict)\.json | dataset-metadata\.json | state\.json
    | (?i: (?:md5|sha\d+)sums?(?:\.txt)? | .*\.(?:md5|sha\d+) | thumbs\.db | desktop\.ini )
    | _SUCCESS
    """,
    re.VERBOSE,
)
_DATA = (".jsonl", ".ndjson", ".csv", ".tsv", ".gz", ".bz2", ".xz", ".zst")


def is_description(path: str) -> bool:
    """Whether a file is named as a dataset's README, licence, checksums or info file is."""
    return bool(_DESCRIPTION.fullmatch(os.path.basename(path))) and suffix_of(path) not in _DATA


class Listing:
    """The sources in the order given, with each folder replaced by its files."""

    def __init__(
        self,
        given: StrPath | BinaryIO | Iterable[StrPath | BinaryIO],
        include: str | Iterable[str] | None,
    ) -> None:
        self._globs = [include] if isinstance(include, str) else list(include or ())
        self.sources: list[CorpusSource] = []
        self.left_out: list[str] = []
        """The descriptions that were found in folders, and are not read."""
        self.included: list[str] = []
        """The descriptions that are read, because a glob matches them."""
        is_one = isinstance(given, str | os.PathLike) or hasattr(given, "read")
        items: Any = [given] if is_one else given
        for item in items:
            if not isinstance(item, str | os.PathLike):
                self.sources.append(stream_source(item))
            elif os.path.isdir(item):
                self._add_folder(os.fsdecode(item))
            else:
                self.sources.append(_named_file(item))
        if not self.sources:
            raise ValueError("no sources were given")

    def _add_folder(self, folder: str) -> None:
        before = len(self.sources)
        for path, mode in _walk(folder):
            if self._globs and not self._matches(path, folder):
                continue
            if not stat.S_ISREG(mode):
                reason = "a pipe or device in a source folder; name the files to read"
                raise CorpusError(reason, path)
            if suffix_of(path) in _TOKEN_FILES:
                raise CorpusError(
                    "looks like a token file, and is in a source folder; "
                    "keep outputs elsewhere, or choose the files to read with include=",
                    path,
                )
            if is_description(path):
                (self.included if self._globs else self.left_out).append(path)
                if not self._globs:
                    continue
            self.sources.append(file_source(path))
        if len(self.sources) == before:
            reason = "the folder holds no files, apart from hidden ones, READMEs and the like"
            if self._globs:
                globs = " or ".join(f"include={glob!r}" for glob in self._globs)
                reason = f"no file in the folder matches {globs}"
            raise CorpusError(reason, folder)

    def _matches(self, path: str, folder: str) -> bool:
        inside = os.path.relpath(path, folder).replace(os.sep, "/")
        # With "./" before it, a file at the top matches "**/*.txt" too.
        names = os.path.basename(path), inside, f"./{inside}"
        return any(fnmatch.fnmatchcase(name, glob) for glob in self._globs for name in names)


def _walk(folder: str) -> Iterator[tuple[str, int]]:
    """The files under a folder and their modes: depth first, sorted, without the hidden ones."""
    pending = [folder]
    while pending:
        path = pending.pop()
        mode = os.stat(path).st_mode  # a loop of links ends here, in ELOOP
        if stat.S_ISDIR(mode):
            names = sorted((name for name in os.listdir(path) if name[0] != "."), reverse=True)
            pending += [os.path.join(path, name) for name in names]
        else:
            yield path, mode


def _named_file(item: StrPath) -> CorpusSource:
    try:
        return file_source(os.fsdecode(item))
    except OSError as error:
        if not isinstance(item, str) or isinstance(error, PermissionError):
            raise
        reason = f"{error.strerror} (sources are paths; byt5.tokenize_texts takes strings of text)"
        shown = item if len(item) <= 300 else item[:60] + "..."
        raise OSError(error.errno, reason, shown) from None
