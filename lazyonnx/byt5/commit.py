"""Putting the files of a run in the place of the last run's.

Many renames cannot be one. So every old index leaves before any token file changes, and the new
indexes come when all the tokens are in place. At any moment, then, the token files that have an
index are of one run. A kill in between leaves tokens without an index, which readers notice.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..storage.atomic import remove, sync_folder
from ..storage.journal import Journal
from . import names
from .series import TokenWriter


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
                os.replace(path, aside)
        sync_folder(folder)
        os.replace(first.temporary, first.path)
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
