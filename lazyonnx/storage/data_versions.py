"""Tells whether a data file belongs to the version of a model that is open.

A data file is opened at its first use, and by then its name may be another version's. So the
folder is listed when the model is opened, and a listed file must still be the same file. Nothing
is compared with this machine's clock, which ticks differently from the file system's.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from .maps import Identity

LISTED = 64
"""The most entries of a folder that are listed. Each adds a `stat` to opening a model."""

_BY_DESCRIPTOR = os.stat in os.supports_dir_fd and os.scandir in os.supports_fd


class Pairing:
    """The files that were in `folder` while the model at `path` had the given `identity`."""

    def __init__(self, folder: str, path: str, identity: Identity, *, beside: bool) -> None:
        self._folder, self._identity = folder, identity
        self._model = os.path.basename(path) if beside else path
        self._listed: dict[str, Identity] = {}
        self._folder_status: os.stat_result | None = None
        with self._pinned() as pinned, contextlib.suppress(OSError):
            status = os.stat(pinned)
            with os.scandir(pinned) as entries:
                names = [entry.name for entry in itertools.islice(entries, LISTED)]
            if len(names) == LISTED:
                names += (os.path.basename(path) + usual for usual in (".data", "_data"))
            listed = self._identities(pinned, names)
            if self._has_model(pinned):
                self._listed, self._folder_status = listed, status

    def belongs(self, location: str, identity: Identity) -> bool:
        """Whether the file that was just opened as `location` is the model's own."""
        name = os.path.normpath(location)
        if name in self._listed:
            return self._listed[name] == identity
        with self._pinned() as pinned:
            top = name.partition(os.sep)[0]
            found = self._identities(pinned, [top, name])
            if found.get(name) != identity:
                return False
            if top in self._listed and top in found and found[top].inode != self._listed[top].inode:
                return False  # its subfolder was swapped
            # A save replaces the graph before any data file that the old graph names.
            return self._has_model(pinned) or self._predates_listing(pinned, name, identity)

    def model_is_in_place(self) -> bool:
        """Whether the model's path still leads to the file that was opened."""
        return self._has_model(self._folder)

    def _has_model(self, pinned: int | str) -> bool:
        return self._identities(pinned, [self._model]).get(self._model) == self._identity

    def _predates_listing(self, pinned: int | str, name: str, identity: Identity) -> bool:
        """Whether each step of `name` last changed before the folder did, as it was listed."""
        listed = self._folder_status
        steps = itertools.accumulate(name.split(os.sep), os.path.join)
        try:
            if listed is None or not os.path.samestat(listed, os.stat(pinned)):
                return False
            found = [_status(pinned, step) for step in steps]
        except OSError:
            return False
        older = all(status.st_ctime_ns < listed.st_ctime_ns for status in found)
        return older and Identity.of(found[-1]) == identity

    @staticmethod
    def _identities(pinned: int | str, names: Iterable[str]) -> dict[str, Identity]:
        found = {}
        for name in names:
            try:
                found[name] = Identity.of(_status(pinned, name))
            except OSError:
                continue
        return found

    @contextlib.contextmanager
    def _pinned(self) -> Iterator[int | str]:
        """A descriptor of the folder, which a rename cannot swap, or else its path."""
        try:
            descriptor = (
                os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY) if _BY_DESCRIPTOR else None
            )
        except OSError:
            descriptor = None
        try:
            yield self._folder if descriptor is None else descriptor
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _status(folder: int | str, name: str) -> os.stat_result:
    if isinstance(folder, int):
        return os.stat(name, dir_fd=folder)
    return os.stat(os.path.join(folder, name))
