"""The errors that lazyonnx raises. All of them survive pickling, so they cross processes."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any


class LazyOnnxError(Exception):
    """The root of every error that a file, rather than a wrong call, can cause."""


class FormatError(LazyOnnxError):
    """Bad bytes, at `offset` in the file `path`. Either is None where it does not apply."""

    def __init__(self, reason: str, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(reason, path, offset)
        self.path = path
        self.offset = offset
        self._reason = reason
        # Finding the place takes a pass over the graph, so it waits until the message is read.
        self._find_place: Callable[[], str] | None = None

    @property
    def reason(self) -> str:
        """The message without the file and the offset."""
        if (find := self._find_place) is not None:
            place, self._find_place = find(), None
            self._reason = f"{place}: {self._reason}" if place else self._reason
        return self._reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, *self.args[1:])

    def __str__(self) -> str:
        file = "" if self.path is None else f"{self.path}: "
        offset = "" if self.offset is None else f" (at byte {self.offset})"
        return f"{file}{self.reason}{offset}"


class ExternalDataError(LazyOnnxError):
    """The data file `location` of the tensor named `tensor` is missing, short or refused."""

    def __init__(self, reason: str, tensor: str, location: str) -> None:
        super().__init__(reason, tensor, location)
        self.reason = reason
        self.tensor = tensor
        self.location = location

    def __str__(self) -> str:
        return f"tensor {self.tensor!r}: data file {self.location!r} {self.reason}"


class FetchError(LazyOnnxError, OSError):
    """Bytes that are elsewhere cannot be had: a server refuses, fails, or has another version."""


class ForbiddenError(FetchError):
    """The server does not let us read a file."""


class DownloadWarning(UserWarning):
    """A whole file is downloaded, although only parts were asked for, or a server makes us wait."""


class SaveError(LazyOnnxError, ValueError):
    """An output cannot be written as asked. The destination is as it was."""


class EditError(LazyOnnxError, ValueError):
    """An edit, cut or drawing is refused, for the reason given. No file has been touched."""


class ValidationError(LazyOnnxError):
    """A model breaks the ONNX specification. `problems` lists every breach."""

    def __init__(self, problems: Sequence[Any]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        shown = "; ".join(map(str, self.problems[:10]))
        hidden = len(self.problems) - 10
        return f"{shown}; and {hidden} more" if hidden > 0 else shown


class MissingNameError(KeyError):
    """A KeyError that suggests near names, sought only if the message is shown."""

    def __init__(self, name: str, kind: str, known: Callable[[], Iterable[str]]) -> None:
        super().__init__(name)
        self._kind = kind
        self._known = known

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyError, (str(self),)

    def __str__(self) -> str:
        name = self.args[0]
        near = near_names(str(name), self._known())
        hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
        return f"no {self._kind} named {name!r}{hint}"


def near_names(name: str, known: Iterable[str]) -> list[str]:
    """Up to three of the known names that resemble `name`, best first."""
    import difflib
    import heapq

    # difflib is quadratic in a name's length and takes seconds on 100,000 names, so it sees only
    # the short ones that share the most letter triples with the wanted one.
    name = name[:200]
    triples = {name[at : at + 3] for at in range(max(1, len(name) - 2))}
    closest = heapq.nlargest(
        200,
        (other for other in dict.fromkeys(known) if len(other) <= 400),
        key=lambda other: (sum(map(other.__contains__, triples)), -abs(len(other) - len(name))),
    )
    return difflib.get_close_matches(name, closest) or [n for n in closest if name in n][:3]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back:
        # The standard library lies between our own frames, as contextlib and zipfile do.
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "lazyonnx" and package not in sys.stdlib_module_names:
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
