"""Putting the files of a run in the place of the last run's.

Many renames cannot be one. So every old index leaves before any token file changes, and the new
indexes come when all the tokens are in place. At any moment, then, the token files that have an
index are of one run. A kill in between leaves tokens without an index, which readers notice.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

from ...storage.output.atomic_file import AtomicFile, remove, replace_file, sync_folder
from ...storage.output.journal import Journal
from . import names
from .shards import TokenWriter


def commit(writers: list[TokenWriter], old: list[str], journal: Journal) -> None:
    """Commit finished files, and remove the token files `old` with their indexes."""
    first = writers[0].tokens
    folder = os.path.dirname(first.path)
    paths = list(dict.fromkeys([*(writer.path for writer in writers), *old]))
    leaving = [*map(names.index_of, paths), *paths[1:]]
    asides = {path: journal.temporary_name() for path in leaving}
    try:
        for path, aside in asides.items():
            if os.path.lexists(path):
                replace_file(path, aside)
        sync_folder(folder)
        replace_file(first.temporary, first.path)
    finally:
        # Ctrl-C can come at any point, so the files themselves say how far the commit got.
        if os.path.exists(first.temporary):
            for path, aside in reversed(asides.items()):
                if os.path.lexists(aside):
                    os.replace(aside, path)
        else:
            try:
                _complete(writers, asides.values())
            except KeyboardInterrupt:
                _complete(writers, asides.values())
                raise


def _complete(writers: list[TokenWriter], asides: Iterable[str]) -> None:
    """Do whatever is left of a commit whose first token file is in place."""
    for files in ([each.tokens for each in writers], [each.index for each in reversed(writers)]):
        sync_folder(os.path.dirname(files[0].path))
        for file in files:
            if os.path.exists(file.temporary):
                os.replace(file.temporary, file.path)
    sync_folder(os.path.dirname(writers[0].tokens.path))
    remove(asides)


class RunFileList:
    """A hidden list of the shards, targets and holdouts that the last run wrote for an output.

    A later run removes only the files listed: `train.target.npy` may be the output of another run.
    The list also tells a reader that the last shards are missing, which no gap in numbers shows.
    """

    def __init__(self, output: str) -> None:
        folder, name = os.path.split(output)
        self._output = output
        self._path = os.path.join(folder, f".{name}.files")

    def listed(self, paths: list[str]) -> list[str]:
        """Those of `paths` that the last run wrote, and that have not changed since."""
        stamps = self._read()
        return [path for path in paths if _is_unchanged(path, stamps)]

    def wrote_together(self, present: str, absent: str) -> bool:
        """Whether the run that wrote the file `present` also wrote one named `absent`."""
        stamps = self._read()
        return os.path.basename(absent) in stamps and _is_unchanged(present, stamps)

    def write(self, paths: list[str]) -> None:
        stamps = {os.path.basename(path): _stamp(path) for path in paths if path != self._output}
        if stamps:
            with AtomicFile(self._path) as file:
                file.write(json.dumps(stamps).encode())
        elif os.path.lexists(self._path):
            os.unlink(self._path)

    def _read(self) -> dict[str, Any]:
        try:
            with open(self._path, "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}


def _is_unchanged(path: str, stamps: dict[str, Any]) -> bool:
    try:
        (size, modified), now = stamps[os.path.basename(path)], _stamp(path)
        # A copy on Windows keeps times only to 100 ns.
        return bool(size == now[0] and modified // 100 == now[1] // 100)
    except FileNotFoundError:  # a reader takes no lock, so a writer may have just removed it
        return False
    except (KeyError, TypeError, ValueError):  # it is not listed, or the list is damaged
        return False


def _stamp(path: str) -> list[int]:
    status = os.lstat(path)
    return [status.st_size, status.st_mtime_ns]
