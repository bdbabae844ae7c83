"""Temporary files, for what was fetched, unpacked or computed.

Each has no name, so the system removes it even after a crash. Its space is freed once it is closed
and the last array over it has gone.
"""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO

from ..errors import FetchError
from ..progress import Progress
from .forks import ProcessLock
from .maps import Bytes, Map, Region, map_without_descriptor

# A plain map holds a descriptor, and a model may have a data file for each tensor.
_TRACKED_MAPS = 16
_IN_MEMORY = 1 << 16


def extend_sparsely(file: IO[bytes], size: int) -> None:
    """Make a file `size` bytes long, with a hole that takes no space."""
    if sys.platform != "win32":
        file.truncate(size)
        return
    import ctypes
    import msvcrt
    from ctypes import wintypes

    # There `truncate` writes zeros, and a file has holes only if it is marked as sparse.
    set_sparse = 0x900C4
    handle, returned = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno())), wintypes.DWORD()
    control = ctypes.WinDLL("kernel32").DeviceIoControl
    control(handle, set_sparse, None, 0, None, 0, ctypes.byref(returned), None)
    if size > file.seek(0, os.SEEK_END):
        file.seek(size - 1)
        file.write(b"\0")


class Scratch:
    """Hands out stretches of one sparse file, one for each file that is copied here."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, prefix="lazyonnx-")  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._size = 0
        self._growing = ProcessLock()
        self._writing = ProcessLock()  # or `close` could give the descriptor away during a write

    def allot(self, size: int, name: str) -> int:
        """The offset of a new stretch of `size` bytes, which takes no space until it is written."""
        with self._growing:
            offset = self._size + -self._size % mmap.ALLOCATIONGRANULARITY
            try:
                with self._writing:
                    extend_sparsely(self._file, offset + size)
            except (OSError, OverflowError):
                reason = f"{size:,} bytes are too many for a file in {tempfile.gettempdir()}"
                raise FetchError(f"{name}: {reason}") from None
            self._size = offset + size
            return offset

    def write(self, offset: int, data: Bytes) -> None:
        rest = memoryview(data)
        try:
            with self._writing:
                while rest:
                    if hasattr(os, "pwrite"):  # a forked child shares the position
                        done = os.pwrite(self._file.fileno(), rest, offset)
                    else:
                        self._file.seek(offset)
                        done = self._file.write(rest)
                    rest, offset = rest[done:], offset + done
        except OSError as error:
            where = f"a temporary file in {tempfile.gettempdir()}"
            advice = "set TMPDIR to a folder with room"
            raise FetchError(f"cannot write {where}: {error.strerror}; {advice}") from None

    def map(self, kind: type[Map], offset: int, size: int, *, tracked: bool) -> Map:
        """Map a stretch. A `tracked` map is quicker to make, but holds a descriptor."""
        try:
            if not tracked and sys.platform != "win32":
                return map_without_descriptor(kind, self._file.fileno(), size, offset)
            return kind(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        except OSError as error:
            raise FetchError(f"cannot map a file of {size:,} bytes: {error.strerror}") from None

    def close(self) -> None:
        with self._writing:
            self._close()


class Scratches:
    """The temporary files of one model. A forked child takes new stretches from its own."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._by_process: dict[int, Scratch] = {}
        self._maps = 0

    def shared(self) -> Scratch:
        """The file for copies whose size is known beforehand."""
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(process, Scratch())

    def may_track(self) -> bool:
        """Whether one more map may hold a descriptor."""
        self._maps += 1
        return self._maps <= _TRACKED_MAPS

    def spool(self, chunks: Iterable[Bytes], total: int | None) -> Region:
        """`spool`, with this model's progress."""
        return spool(chunks, self._progress, total)

    def close(self) -> None:
        for scratch in self._by_process.values():
            scratch.close()


def spool(
    chunks: Iterable[Bytes], progress: Progress | None = None, total: int | None = None
) -> Region:
    """Keep a stream that comes only once: in memory if it is small, or else in a file's map."""
    small, size = bytearray(), 0
    scratch = None
    try:
        for chunk in chunks:
            view = memoryview(chunk)
            if scratch is None and size + view.nbytes > _IN_MEMORY:
                scratch = Scratch()
                scratch.write(0, small)
            if scratch is None:
                small += view
            elif view.nbytes:
                scratch.write(size, view.cast("B"))
            size += view.nbytes
            if progress is not None and size != total:
                progress(size, total)
        buffer = scratch.map(mmap.mmap, 0, size, tracked=False) if scratch else bytes(small)
    finally:
        if scratch is not None:
            scratch.close()
        if progress is not None:
            progress(size, size)
    return Region(buffer, 0, size)
