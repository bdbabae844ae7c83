"""The data files of a model that is not a file in a folder."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable

from ..errors import ExternalDataError, FormatError
from .external_data import check_location
from .forks import ProcessLock
from .maps import Region

_URL = re.compile(r"^[A-Za-z][\w+.-]*:|::|://")


class Siblings:
    """Finds data files by their paths under the model's folder, wherever that is.

    `open_file` and `measure` raise FileNotFoundError for a file that is not `where` they look.
    """

    def __init__(
        self,
        where: str,
        open_file: Callable[[str], Region],
        measure: Callable[[str], int] | None = None,
    ) -> None:
        self._where, self._open_file, self._measure = where, open_file, measure
        self._opened: dict[str, Region] = {}
        self._missing: set[str] = set()
        self._lock = ProcessLock()

    def open(self, location: str, tensor: str) -> Region:
        """A whole data file, of which nothing need be fetched yet."""
        path = _normalize_location(location, tensor)
        if path not in self._opened:
            with self._lock:
                try:
                    if path not in self._opened and path not in self._missing:
                        self._opened[path] = self._open_file(path)
                except FileNotFoundError:
                    self._missing.add(path)
                except FormatError as error:
                    reason = f"cannot be read: {error.reason}"
                    raise ExternalDataError(reason, tensor, location) from None
        if path in self._missing:
            raise ExternalDataError(f"is missing from {self._where}", tensor, location)
        return self._opened[path]

    def size(self, location: str) -> int | None:
        """The bytes in a data file, or None if it is missing."""
        path = _normalize_location(location, "")
        try:
            return self._measure(path) if self._measure else self.open(location, "").size
        except FileNotFoundError:
            return None
        except ExternalDataError:
            if path in self._missing:
                return None
            raise

    def close(self) -> None:
        self._opened.clear()
        # These functions may hold the map of an archive.
        self._open_file, self._measure = _refuse_after_close, None


def _refuse_after_close(path: str) -> Region:
    raise ValueError("the model is closed")


def _normalize_location(location: str, tensor: str) -> str:
    check_location(location, tensor)
    path = posixpath.normpath(location.replace("\\", "/"))
    if _URL.search(location) or _URL.search(path):
        reason = "is a URL; a location must be a path under the model's folder"
    elif path == ".":
        reason = "is not a file name"
    else:
        return path
    raise ExternalDataError(reason, tensor, location)
