"""The standard streams, which a command may find closed, or without a reader."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from typing import Any, NoReturn


class ReaderLeftError(BrokenPipeError):
    """Nobody reads standard output any more."""


class _Pipe(io.FileIO):
    """Standard output, whose broken pipe is told from any other."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Windows reports a pipe that has no reader as EINVAL.
            broken = errno.EINVAL if sys.platform == "win32" else errno.EPIPE
            if error.errno in (broken, errno.EPIPE):
                raise ReaderLeftError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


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
    stdout = sys.stdout
    if not isinstance(stdout, io.TextIOWrapper):
        return
    if stdout is sys.__stdout__ and not stdout.isatty():
        pipe = io.BufferedWriter(_Pipe(stdout.fileno(), "w", closefd=False))
        unbuffered = stdout.write_through  # as by `python -u`
        sys.stdout = stdout = io.TextIOWrapper(pipe, stdout.encoding, line_buffering=unbuffered)
    stdout.reconfigure(errors="backslashreplace")


def drop_what_cannot_be_written() -> None:
    """Python flushes the streams as it exits, and would complain and change the exit status."""
    for key in ("stdout", "stderr"):
        try:
            getattr(sys, key).flush()
        except OSError:
            with contextlib.suppress(OSError):
                getattr(sys, key).close()
            setattr(sys, key, io.StringIO())
