"""Which files of a folder are the corpus."""

from __future__ import annotations

import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from ..storage.atomic import StrPath
from .sources import CorpusError, Source, file_source, stream_source, suffix_of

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
        self.sources: list[Source] = []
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
                    "keep outputs elsewhere, or choose the files to read with --include",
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
                reason = f"no file in the folder matches --include {' or '.join(self._globs)}"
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


def _named_file(item: StrPath) -> Source:
    try:
        return file_source(os.fsdecode(item))
    except OSError as error:
        if not isinstance(item, str) or isinstance(error, PermissionError):
            raise
        reason = f"{error.strerror} (sources are paths; byt5.tokenize_texts takes strings of text)"
        shown = item if len(item) <= 300 else item[:60] + "..."
        raise OSError(error.errno, reason, shown) from None
