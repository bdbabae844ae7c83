"""Tells whether two paths name one entry of a folder, on disks that ignore case too."""

from __future__ import annotations

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from .maps import Identity
from .output.atomic_file import entry_path

LONGEST_LISTING = 2048
"""Listing all of a folder at each save would make filling it quadratic."""

_MOST_QUOTED = 20


class Entries:
    """A set of absolute paths. It holds a path if replacing that would replace one of them."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._by_name: dict[str, dict[str, None]] = {}
        self.update(paths)

    def update(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._by_name.setdefault(fold_name(path), {})[path] = None

    def __contains__(self, path: str) -> bool:
        return any(same_entry(path, held) for held in self._by_name.get(fold_name(path), ()))

    def __iter__(self) -> Iterator[str]:
        return (path for paths in self._by_name.values() for path in paths)


def same_entry(one: str, other: str) -> bool:
    """Whether two absolute paths are one name. Two hard links to a file are not."""
    if one == other:
        return True
    try:
        return (
            fold_name(one) == fold_name(other)
            and os.path.samestat(os.lstat(one), os.lstat(other))
            and os.path.samefile(os.path.dirname(one), os.path.dirname(other))
        )
    except OSError:
        return False


def entries_behind(path: str) -> list[str]:
    """The entry that a path names and, if that is a link, each one that it leads through."""
    found: list[str] = []
    while "\0" not in path and (path := entry_path(path)) not in found:
        found.append(path)
        if os.path.islink(path):
            path = os.path.join(os.path.dirname(path), os.readlink(path))
    return found


def first_names(folder: str, most: int | None = LONGEST_LISTING) -> list[str]:
    """Up to `most` of the names in a folder, or all; none if it cannot be listed."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in itertools.islice(entries, most)]
    except OSError:
        return []


def identity_at(path: str) -> Identity | None:
    """That of the file that a path leads to, if there is one."""
    try:
        return Identity.of(os.stat(path))
    except OSError:
        return None


def list_paths(paths: Sequence[str]) -> str:
    """Quote the first few of `paths`, for a message."""
    more = f" and {len(paths) - _MOST_QUOTED:,} more" if len(paths) > _MOST_QUOTED else ""
    return ", ".join(map(repr, paths[:_MOST_QUOTED])) + more


def fold_name(path: str) -> str:
    """A path's last part, as a disk that ignores case and Unicode forms compares it."""
    return unicodedata.normalize("NFD", os.path.basename(path)).casefold()
