"""Lets a save find, and remove, what a killed one left behind.

While a save runs it keeps a lock on its journal, `.NAME.<hex>.tmp`, and names its hidden files
`.NAME.<hex>.<n>.tmp`. Before its renames it lists there the data files that a kill could strand.
A journal that nobody has locked is that of a dead save.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from ...progress import Tally
from ..maps import Identity, StrPath, open_regular
from ..paths import first_names, identity_at
from .atomic_file import AtomicFile, entry_path, remove, temporary_name
from .locks import try_lock

_LARGEST_JOURNAL = 16 << 20


class Journal:
    """The journal of one save to `path`. It is a courtesy, so failing to write it is no error."""

    def __init__(self, path: str) -> None:
        self._path = temporary_name(path)
        self._numbers = itertools.count(1)
        self._file: BinaryIO | None = None
        with contextlib.suppress(OSError):
            self._file = open(self._path, "xb", buffering=0)  # noqa: SIM115
            try_lock(self._file.fileno())

    def temporary_name(self) -> str:
        """A fresh hidden name that goes with the journal."""
        return f"{self._path.removesuffix('.tmp')}.{next(self._numbers)}.tmp"

    def record(self, files: Iterable[tuple[str, Identity | None]]) -> None:
        """List entries of the folder, each with the file that is there or is about to be."""
        lines = b"".join(
            _encode_entry(os.path.basename(path), file) + b"\0" for path, file in files
        )
        if lines and self._file is not None:
            with contextlib.suppress(OSError):
                self._file.write(lines)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
            remove([self._path])


@contextlib.contextmanager
def lone_output(path: StrPath, tally: Tally) -> Iterator[AtomicFile]:
    """An output of one file. What a killed run to the same path left behind is removed first."""
    list(dead_saves(entry_path(path)))  # going through them removes their hidden files
    with (
        contextlib.closing(Journal(entry_path(path))) as journal,
        AtomicFile(path, tally, temporary=journal.temporary_name()) as file,
    ):
        yield file


def dead_saves(path: str) -> Iterator[list[str]]:
    """For each killed save to `path`, the data files that it listed and that are still there.

    Its hidden files are removed when the next is asked for.
    """
    folder, example = os.path.split(temporary_name(path))
    prefix = example[: example.removesuffix(".tmp").rindex(".") + 1]
    hidden = [name for name in first_names(folder) if name.startswith(prefix)]
    for name in hidden:
        if not re.fullmatch(r"[0-9a-f]{12}\.tmp", name.removeprefix(prefix)):
            continue
        listed = _read_if_dead(os.path.join(folder, name))
        if listed is not None:
            yield _find_listed_files(folder, listed)
            own = [other for other in hidden if other.startswith(name.removesuffix("tmp"))]
            remove(os.path.join(folder, other) for other in sorted(own, key=len, reverse=True))


def _encode_entry(name: str, file: Identity | None) -> bytes:
    return os.fsencode(f"{name}/{file and tuple(file)}")


def _read_if_dead(journal: str) -> bytes | None:
    if not os.path.isfile(journal):
        return None
    with contextlib.suppress(OSError), open(open_regular(journal)[0], "rb") as file:
        if try_lock(file.fileno()):
            return file.read(_LARGEST_JOURNAL)
    return None


def _find_listed_files(folder: str, listed: bytes) -> list[str]:
    found = []
    for entry in re.findall(rb"(?<![^\0])[^\0/]+/\(\d+, -?\d+, \d+\)(?=\0)", listed):
        name = os.fsdecode(entry.partition(b"/")[0])
        if _encode_entry(name, identity_at(os.path.join(folder, name))) == entry:
            found.append(os.path.join(folder, name))
    return found
