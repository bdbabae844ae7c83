"""Text for a terminal: harmless names, sizes, shapes, JSON lines and the progress line."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator

from ..ir.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)
from ..progress import Progress


def printable(text: str) -> str:
    """`text` with control and other invisible characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(count: float) -> str:
    """A number of bytes in decimal units, as in `1.89 GB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def shape_text(shape: Iterable[int | str | None]) -> str:
    """A shape, as in `[N, 3, ?]`."""
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def type_text(type: Type | None) -> str:
    """A value's type, as in `FLOAT [N, 3]` or `sequence of INT64 [?]`."""
    if isinstance(type, (TensorType, SparseTensorType)):
        kind = "sparse " if isinstance(type, SparseTensorType) else ""
        shape = "of unknown rank" if type.shape is None else shape_text(type.shape)
        return f"{kind}{type.dtype.name} {shape}"
    if isinstance(type, SequenceType):
        return f"sequence of {type_text(type.elem_type)}"
    if isinstance(type, OptionalType):
        return f"optional {type_text(type.elem_type)}"
    if isinstance(type, MapType):
        return f"map from {type.key_type.name} to {type_text(type.value_type)}"
    return f"opaque {type.domain}.{type.name}" if isinstance(type, OpaqueType) else "untyped"


def print_json(value: object) -> None:
    """Print one line of JSON. It is ASCII, so no name in it can drive a terminal."""
    import json

    print(json.dumps(value, allow_nan=False).replace("\x7f", "\\u007f"))


@contextlib.contextmanager
def progress_line(label: str) -> Iterator[Progress | None]:
    """Show bytes done, rate and time left on stderr, if that is a terminal, and erase it after."""
    if not sys.stderr.isatty():
        yield None
        return
    started = shown_at = time.monotonic()
    width = 0

    def show(done: int, total: int | None) -> None:
        nonlocal shown_at, width
        now = time.monotonic()
        if now - shown_at < 0.1 or not done:
            return
        rate = done / (now - started)
        line = f"{label} {size_text(done)}, {size_text(rate)}/s"
        if total:
            minutes, seconds = divmod(max(0, round((total - done) / rate)), 60)
            line += f", {done / total:.0%} of {size_text(total)}, {minutes}:{seconds:02} left"
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
        shown_at, width = now, len(line)

    try:
        yield show
    finally:
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
