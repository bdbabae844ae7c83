"""Opens the model that an argument names, and shows what that takes."""

from __future__ import annotations

import argparse
import contextlib
import re
import warnings

from ..ir.model import Model
from ..ir.open import open as open_path
from ..progress import Progress
from .display import note, progress_line
from .flags import with_flags


def open_address(address: str, data_dir: str | None) -> Model:
    return open_path(address, data_dir=data_dir, progress=_UnpackingProgress())


def without_secrets(message: str) -> str:
    """Drop the password and query of each URL. One given in the wrong place is quoted whole."""
    return re.sub(r"://(?:[^/\s]*@)?([^\s?]*)(?:\?\S*?(?=[:',]*(?!\S)))?", r"://\1", message)


def show_warnings(arguments: argparse.Namespace) -> None:
    """Print ours as plain lines, without Python's file and line. Call within `catch_warnings`."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: object) -> None:
        if issubclass(category, UserWarning):
            note(with_flags(str(message), arguments))
        else:
            usual(message, category, *rest)  # type: ignore[arg-type]

    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = show  # type: ignore[assignment]


class _UnpackingProgress:
    """A progress line for each file that is unpacked. A data file's turn may come at any time."""

    def __init__(self) -> None:
        self._line: contextlib.ExitStack | None = None
        self._show: Progress | None = None

    def __call__(self, done: int, total: int | None) -> None:
        if self._line is None:
            self._line = contextlib.ExitStack()
            self._show = self._line.enter_context(progress_line("reading"))
        if done == total:
            self._line.close()
            self._line = None
        elif self._show is not None:
            self._show(done, total)
