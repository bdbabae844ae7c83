"""Finds and maps the data files that a model names, and refuses those outside its folder."""

from __future__ import annotations

import contextlib
import os
import posixpath
import stat
from collections.abc import Callable
from typing import IO

from ..errors import ExternalDataError
from .data_versions import FolderListing
from .maps import Identity, Region, StrPath, map_descriptor, map_untracked, open_regular

DataDir = StrPath | Callable[[str], IO[bytes]]
"""A folder, its URL, or a function that opens a location."""

_ADVICE = "; if you trust it, open the model with data_dir= set to the folder that holds the data"

# A plain map holds a descriptor, and macOS allows a process 256.
_TRACKED_MAPS = 16

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def check_location(location: str, tensor: str) -> None:
    """Refuse a location that, on any system, is not a path down from the model's folder."""
    path = location.replace("\\", "/")
    if not path or "\0" in path:
        reason = "is not a file name"
    elif path.startswith("/") or path[1:2] == ":":  # as in C:
        reason = "is absolute; a location must be relative to the model's folder or to data_dir="
    elif any(posixpath.normpath(form).split("/")[0] == ".." for form in (path, location)):
        reason = "leaves the model's folder; a location must stay under it or under data_dir="
    else:
        return
    raise ExternalDataError(reason, tensor, location)


def _is_not_regular(path: str) -> bool:
    """Whether a path holds a folder, a pipe or the like. One look, since a save may remove it."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def _blob_folders(model_link: str) -> list[str]:
    """The folders that a model's link leads through, where its data files' links may end too.

    In the Hugging Face cache each file links into REPOSITORY/blobs, and a large one from there
    into a store that all repositories share.
    """
    from .paths import entries_behind

    folders = [os.path.dirname(entry) for entry in entries_behind(model_link)[1:]]
    stores = [os.path.normpath(os.path.join(folder, "..", "..", "blobs")) for folder in folders]
    return folders + [s for s in stores if os.path.isfile(os.path.join(s, _SHARED_STORE_MARKER))]


class DataFolder:
    """Where the data files of one model are. Each is mapped once, on first use."""

    def __init__(self, folder: StrPath, model: Region | None = None) -> None:
        self.folder = os.path.realpath(folder)
        self._roots = [self.folder]
        self._listing: FolderListing | None = None
        if model and model.path and model.identity:
            beside = os.fspath(folder) == os.path.dirname(model.path)
            self._listing = FolderListing(self.folder, model.path, model.identity, beside=beside)
        self._by_location: dict[str, Region] = {}
        self._by_path: dict[str, Region] = {}
        self._always_missing: set[str] = set()
        self._stand_ins: dict[str, str] = {}
        if model and model.path and os.path.islink(model.path):
            self._roots += _blob_folders(model.path)

    def resolve(self, location: str, tensor: str) -> str:
        """The real path of a data file, which need not exist."""
        check_location(location, tensor)
        location = self._stand_ins.get(location, location)
        path = os.path.realpath(os.path.join(self.folder, location))
        if not any(os.path.join(path, "").startswith(os.path.join(r, "")) for r in self._roots):
            reason = f"is a link to {path}, outside the model's folder{_ADVICE}"
        elif _is_not_regular(path):
            reason = "is not a regular file under the model's folder or data_dir="
        else:
            return path
        raise ExternalDataError(reason, tensor, location)

    def open(self, location: str, tensor: str) -> Region:
        """A whole data file."""
        if location not in self._by_location:
            path = self.resolve(location, tensor)
            if path not in self._by_path:
                self._by_path.setdefault(path, self._map(path, location, tensor))
            self._by_location[location] = self._by_path[path]
        return self._by_location[location]

    def size(self, location: str) -> int | None:
        """The bytes in a data file, or None if it is missing."""
        path = self.resolve(location, "")
        return os.path.getsize(path) if os.path.isfile(path) else None

    def is_unchanged(self, location: str, path: str) -> bool:
        """Whether `path`, which `location` resolves to, is still the file that the model meant."""
        from .paths import identity_at

        mapped = self._by_location.get(location) or self._by_path.get(path)
        if (identity := identity_at(path)) is not None:
            return identity == mapped.identity if mapped else self._belongs(location, identity)
        if mapped is None and not self._model_was_replaced():
            self._always_missing.add(path)
        return path in self._always_missing

    def hold(self, path: str) -> None:
        """Map a data file that is about to be replaced or removed, so that it stays readable."""
        if path not in self._by_path:
            with contextlib.suppress(ExternalDataError):
                self._by_path[path] = self._map(path, os.path.relpath(path, self.folder), "")

    def stand_in(self, location: str, path: str) -> None:
        """Read `location` from `path`: a data file that does not have its final name yet."""
        self._stand_ins[location] = path

    def close(self) -> None:
        self._by_location.clear()
        self._by_path.clear()

    def _map(self, path: str, location: str, tensor: str) -> Region:
        try:
            descriptor, identity = open_regular(path)
            try:
                mapper = map_descriptor if len(self._by_path) < _TRACKED_MAPS else map_untracked
                buffer = mapper(descriptor, identity.size, path)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            reason = f"is missing from {self.folder}; if it is elsewhere, pass data_dir="
            if self._model_was_replaced():
                reason = "is gone, and the model was replaced after it was opened; open it again"
        except OSError as error:
            reason = f"cannot be read: {error.strerror}"
        else:
            if self._belongs(location, identity):
                return Region(buffer, 0, identity.size, path, identity)
            reason = "was changed or replaced after the model was opened; open it again"
        raise ExternalDataError(reason, tensor, location)

    def _belongs(self, location: str, identity: Identity) -> bool:
        if self._listing is None or location in self._stand_ins:
            return True
        return self._listing.belongs(location, identity)

    def _model_was_replaced(self) -> bool:
        return self._listing is not None and not self._listing.model_is_in_place()
