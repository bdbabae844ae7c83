"""Read-only maps of files, and the advice that keeps them out of resident memory."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import FormatError
from .atomic import StrPath

Buffer = bytes | mmap.mmap

PIECE = 1 << 20
"""Long passes work on this many bytes at a time."""

# One page fault can map a whole 2 MiB folio, so pages are released in multiples of that.
_FOLIO = 2 << 20


class Identity(NamedTuple):
    """Tells whether a path still holds the file that was opened."""

    size: int
    modified_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Identity:
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


def open_regular(path: StrPath) -> tuple[int, Identity]:
    """Open a file for reading. A pipe or a device is refused, not waited for."""
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        return descriptor, Identity.of(status)
    os.close(descriptor)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    raise FormatError("not a regular file, so it cannot be mapped", os.fspath(path))


def map_descriptor(descriptor: int, size: int) -> Buffer:
    """Map a whole open file. The map outlives the descriptor."""
    return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ) if size else b""


def map_file(path: StrPath) -> Buffer:
    """Map a whole file."""
    descriptor, identity = open_regular(path)
    try:
        return map_descriptor(descriptor, identity.size)
    finally:
        os.close(descriptor)


def advise(buffer: object, advice: str, start: int, end: int) -> None:
    """Pass advice such as `MADV_RANDOM` for a range of a map, where the system knows it."""
    if isinstance(buffer, mmap.mmap) and hasattr(mmap, advice):
        start -= start % mmap.PAGESIZE
        end = min(end, len(buffer))
        if start < end:
            buffer.madvise(getattr(mmap, advice), start, end - start)


def release(buffer: object, start: int, end: int) -> None:
    """Stop counting a range of a map as resident. Reading it again is harmless."""
    advise(buffer, "MADV_DONTNEED", start - start % _FOLIO, end + -end % _FOLIO)


def pieces(buffer: Buffer, start: int, end: int, size: int = PIECE) -> Iterator[memoryview]:
    """A range of a buffer as consecutive views, with the pages behind them released."""
    view = memoryview(buffer)
    kept_from = start
    for at in range(start, end, size):
        stop = min(at + size, end)
        yield view[at:stop]
        if stop - kept_from >= 2 * _FOLIO or stop == end:
            release(buffer, kept_from, stop)
            kept_from = stop
