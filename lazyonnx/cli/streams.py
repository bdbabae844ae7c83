"""The standard streams, which a command may find closed, or without a reader."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from typing import NoReturn


class _Closed(io.RawIOBase):
    """Stands in for a stream that the command was started without. Using it is an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    writable = readable

    def readinto(self, buffer: object) -> NoReturn:
        raise OSError(errno.EBADF, f"{self.name} is closed")

    write = readinto


def prepare_streams() -> None:
    """Let any name be printed, and fill the place of each stream that is closed."""
    for key, name in (("stdin", "input"), ("stdout", "output"), ("stderr", None)):
        if getattr(sys, key) is None:
            # This takes the free descriptor, which an output file would otherwise get.
            null = open(os.open(os.devnull, os.O_RDWR), "wb", closefd=False)  # noqa: SIM115
            setattr(sys, key, io.TextIOWrapper(_Closed(f"standard {name}") if name else null))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def reader_has_left() -> bool:
    """Whether a broken pipe is that of standard output, as far as the system can tell."""
    import select

    with contextlib.suppress(OSError, AttributeError):
        watch = select.poll()
        watch.register(sys.stdout, select.POLLOUT)
        return any(events & ~select.POLLOUT for _, events in watch.poll(0))
    return True


def drop_what_cannot_be_written() -> None:
    """Python flushes the streams as it exits, and would complain and change the exit status."""
    for key in ("stdout", "stderr"):
        try:
            getattr(sys, key).flush()
        except OSError:
            with contextlib.suppress(OSError):
                getattr(sys, key).close()
            setattr(sys, key, io.StringIO())
