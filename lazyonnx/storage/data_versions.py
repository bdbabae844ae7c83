"""Tells whether a data file belongs to the version of a model that is open.

A data file is opened at its first use, and by then its name may be another version's. So the
folder is listed when the model is opened, and a listed file must still be the same file. The
listing is short. A file beyond it must not have changed since the opening, by this machine's clock.
That test is the weaker one: a file system's clock ticks coarsely, and a server's may be off.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator

from .maps import Identity

LISTED = 64
"""The most entries of a folder and its subfolders that are listed. Each costs a `stat`."""

_BY_DESCRIPTOR = os.stat in os.supports_dir_fd and os.scandir in os.supports_fd


class FolderListing:
    """The files that were in `folder` while the model at `path` had the given `identity`."""

    def __init__(self, folder: str, path: str, identity: Identity, *, beside: bool) -> None:
        self._folder, self._identity = folder, identity
        self._model = os.path.basename(path) if beside else path
        self._listed: dict[str, Identity] = {}
        self._folder_status: os.stat_result | None = None
        self._opened_ns = time.time_ns()
        self._complete: set[str] = set()
        """The folders, relative to `folder`, of which every entry is listed."""
        with self._pin_folder() as pinned, contextlib.suppress(OSError):
            status = os.stat(pinned)
            names = self._list_names(pinned)
            if "" not in self._complete:
                names += (os.path.basename(path) + usual for usual in (".data", "_data"))
            listed = self._identities(pinned, names)
            if self._has_model(pinned):
                self._listed, self._folder_status = listed, status

    def belongs(self, location: str, identity: Identity) -> bool:
        """Whether the file that was just opened as `location` is the model's own."""
        name = os.path.normpath(location)
        if name in self._listed:
            return self._listed[name] == identity
        with self._pin_folder() as pinned:
            top = name.partition(os.sep)[0]
            found = self._identities(pinned, [top, name])
            if found.get(name) != identity:
                return False
            if top in self._listed and top in found and found[top].inode != self._listed[top].inode:
                return False  # its subfolder was swapped
            if os.path.dirname(name) not in self._complete and self._changed_since_opening(name):
                return False
            # A save replaces the graph before any data file that the old graph names.
            return self._has_model(pinned) or self._predates_listing(pinned, name, identity)

    def model_is_in_place(self) -> bool:
        """Whether the model's path still leads to the file that was opened."""
        return self._has_model(self._folder)

    def _list_names(self, pinned: int | str) -> list[str]:
        """Up to `LISTED` relative paths, those nearest the model first."""
        names: list[str] = []
        subfolders = [""]
        for subfolder in subfolders:
            where = os.path.join(self._folder, subfolder) if subfolder else pinned
            with contextlib.suppress(OSError), os.scandir(where) as entries:
                for entry in itertools.islice(entries, LISTED - len(names)):
                    names.append(os.path.join(subfolder, entry.name))
                    if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        subfolders.append(names[-1])
            if len(names) >= LISTED:
                break
            self._complete.add(subfolder)
        return names

    def _changed_since_opening(self, name: str) -> bool:
        status = os.stat(os.path.join(self._folder, name))
        # A rename sets ctime, but on Windows that is the time of creation.
        times = status.st_ctime_ns, status.st_mtime_ns
        return any(self._opened_ns < changed <= time.time_ns() for changed in times)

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
    def _pin_folder(self) -> Iterator[int | str]:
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
