"""JSON lines, notes and the progress line."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from ..ir.display.text import printable, size_text
from ..progress import Progress


def json_text(value: object) -> str:
    """One line of JSON. It is ASCII, so no name in it can drive a terminal."""
    import json

    return json.dumps(value, allow_nan=False).replace("\x7f", "\\u007f")


def print_json(value: object) -> None:
    print(json_text(value))


def note(message: str) -> None:
    """Print one line on stderr. If nobody reads that, the command goes on without it."""
    with contextlib.suppress(OSError):
        print(f"lazyonnx: {printable(message)}", file=sys.stderr)


@contextlib.contextmanager
def progress_line(label: str, expected: int | None = None) -> Iterator[Progress | None]:
    """Show bytes done, rate and time left on stderr, if that is a terminal, and erase it after.

    `expected` serves as the total where the job itself knows none.
    """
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
        if total := total or (expected and max(expected, done)):
            minutes, seconds = divmod(max(0, round((total - done) / rate)), 60)
            line += f", {done / total:.0%} of {size_text(total)}, {minutes}:{seconds:02} left"
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
        shown_at, width = now, len(line)

    try:
        yield show
    finally:
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
