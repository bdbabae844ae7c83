"""Read-only maps of files, and passes over their ranges that keep resident memory flat."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from ..errors import FormatError
from ..wire.scalars import Buffer

StrPath = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview

Map = TypeVar("Map", bound=mmap.mmap)

PIECE = 1 << 20
"""Long passes work on this many bytes at a time."""

# One page fault can map a whole 2 MiB folio, so pages are released in multiples of that.
_FOLIO = 2 << 20
# Enough that the header after a bias or a norm's weights often comes with the one before.
_PEEK_AHEAD = 6 << 10
# Linux allows a process 65,530 maps, and copying fewer bytes is quicker than making one.
_SMALLEST_PRIVATE_MAP = 1 << 16
_FEW_BYTES = 256


class Identity(NamedTuple):
    """Tells whether a path still holds the file that was opened."""

    size: int
    modified_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Identity:
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


class PartialMap(mmap.mmap):
    """A map whose bytes are fetched as they are needed, and are zeros until then.

    Indexing and slicing fetch by themselves. A memoryview or an array cannot, so take those from
    `Region.view` or `pieces`.
    """

    def has(self, start: int, end: int) -> bool:
        raise NotImplementedError

    def count_fetched(self, start: int, end: int) -> int:
        """How many bytes of a range are present."""
        raise NotImplementedError

    def need(self, start: int, end: int) -> None:
        """Fetch a range of structure."""
        raise NotImplementedError

    def skip(self, start: int, end: int, limit: int) -> None:
        """Reading passes over a large record, in a message that ends at `limit`."""
        raise NotImplementedError

    def fetching(self, start: int, end: int) -> contextlib.AbstractContextManager[None]:
        """Fetch a payload in the background, for as long as the context lasts."""
        raise NotImplementedError

    def await_piece(self, start: int, end: int, limit: int) -> None:
        """Wait for part of a payload that ends at `limit`."""
        raise NotImplementedError


class Region(NamedTuple):
    """A range of a buffer. If that maps a file, `path` and `identity` say which.

    Making one fetches nothing. Read it with `view` or `pieces`, which do.
    """

    buffer: Buffer
    start: int
    end: int
    path: str | None = None
    identity: Identity | None = None

    @property
    def size(self) -> int:
        return self.end - self.start

    def part(self, start: int, end: int) -> Region:
        """Another range of the same buffer."""
        return Region(self.buffer, start, end, self.path, self.identity)

    def view(self) -> memoryview:
        if isinstance(self.buffer, PartialMap):
            with self.buffer.fetching(self.start, self.end):
                self.buffer.await_piece(self.start, self.end, self.end)
        return memoryview(self.buffer)[self.start : self.end]


class Peeker:
    """`read(offset)` gives some bytes of an open file, with no page fault and no read-ahead."""

    AVAILABLE = hasattr(os, "pread")

    def __init__(self, descriptor: int) -> None:
        descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, descriptor)
        self.read = partial(os.pread, descriptor, _PEEK_AHEAD)
        if hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)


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


def map_descriptor(descriptor: int, size: int, path: StrPath | None = None) -> Buffer:
    """Map a whole open file, which errors call `path`. The map outlives the descriptor."""
    try:
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ) if size else b""
    except OSError as error:
        raise _map_error(error, size, path) from None


def map_untracked(descriptor: int, size: int, path: StrPath | None = None) -> Buffer:
    """Like `map_descriptor`, whose map keeps a descriptor of its own, but keeping none."""
    if sys.platform == "win32" or not size:
        return map_descriptor(descriptor, size, path)  # Windows has handles to spare
    try:
        return map_without_descriptor(mmap.mmap, descriptor, size)
    except OSError as error:
        raise _map_error(error, size, path) from None


def _map_error(error: OSError, size: int, path: StrPath | None) -> OSError:
    reason = f"mapping its {size:,} bytes failed: {error.strerror}"
    return OSError(error.errno, reason, path and os.fspath(path))


def map_without_descriptor(
    kind: type[Map], descriptor: int, size: int, offset: int = 0, *, private: bool = False
) -> Map:
    """Map part of a file as a `kind`: read-only, or else copy-on-write. Not for Windows."""
    if sys.version_info >= (3, 13):
        access = mmap.ACCESS_COPY if private else mmap.ACCESS_READ
        return kind(descriptor, size, access=access, offset=offset, trackfd=False)
    import ctypes

    import numpy as np

    # Before `trackfd`, the way is to let Python own an anonymous map and lay the file over it.
    protection = mmap.PROT_READ | mmap.PROT_WRITE if private else mmap.PROT_READ
    owner = kind(-1, size, flags=mmap.MAP_PRIVATE, prot=protection)
    address = np.frombuffer(owner, np.uint8).ctypes.data
    overlay = ctypes.CDLL(None, use_errno=True).mmap
    overlay.restype = ctypes.c_void_p
    overlay.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    map_fixed = 0x10
    flags = map_fixed | (mmap.MAP_PRIVATE if private else mmap.MAP_SHARED)
    if overlay(address, size, protection, flags, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return owner


def writable_view(region: Region) -> memoryview:
    """A region's bytes, with changes that only this view sees.

    A large range of a file is mapped copy-on-write. All else is copied, as is a range of a file
    that is no longer at its path.
    """
    if region.size >= _SMALLEST_PRIVATE_MAP and region.path and region.identity:
        with contextlib.suppress(FileNotFoundError), open(region.path, "rb") as file:
            if Identity.of(os.fstat(file.fileno())) == region.identity:
                offset = region.start - region.start % mmap.ALLOCATIONGRANULARITY
                size = region.end - offset
                if sys.platform == "win32":
                    own = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)
                else:
                    own = map_without_descriptor(
                        mmap.mmap, file.fileno(), size, offset, private=True
                    )
                return memoryview(own)[region.start - offset :]
    return memoryview(bytearray(region.view()))


def map_file(path: StrPath) -> Buffer:
    """Map a whole file."""
    descriptor, identity = open_regular(path)
    try:
        return map_descriptor(descriptor, identity.size, path)
    finally:
        os.close(descriptor)


def advise(buffer: object, advice: str, start: int, end: int) -> None:
    """Pass advice such as `MADV_RANDOM` for a range of a map, where the system knows it."""
    if isinstance(buffer, mmap.mmap) and hasattr(mmap, advice):
        start -= start % mmap.PAGESIZE
        end = min(end, len(buffer))
        if start < end:
            # Locked pages, and some sandboxes, refuse advice. The bytes are right without it.
            with contextlib.suppress(OSError):
                buffer.madvise(getattr(mmap, advice), start, end - start)


def release(buffer: object, start: int, end: int) -> None:
    """Stop counting a range of a map as resident. Reading it again is harmless."""
    # A fault also maps pages behind it, which may be ones that were released already.
    advise(buffer, "MADV_DONTNEED", max(0, start - start % _FOLIO - _FOLIO), end + -end % _FOLIO)


def _release_under(view: object) -> None:
    """Release the map, if there is one, that a memoryview or an array looks into."""
    while view is not None and not isinstance(view, mmap.mmap):
        view = view.obj if isinstance(view, memoryview) else getattr(view, "base", None)
    if view is not None and memoryview(view).readonly:  # a writable map would lose its changes
        release(view, 0, len(view))


def pieces(buffer: Buffer, start: int, end: int, size: int = PIECE) -> Iterator[memoryview]:
    """A range of a buffer as consecutive views, with the pages behind them released."""
    if isinstance(buffer, PartialMap):
        return _fetched_pieces(buffer, start, end, size)
    return _pieces(buffer, start, end, size)


def fetching(region: Region) -> contextlib.AbstractContextManager[None]:
    """Say that all of a region is about to be read, in order."""
    if isinstance(region.buffer, PartialMap):
        return region.buffer.fetching(region.start, region.end)
    return contextlib.nullcontext()


def _fetched_pieces(buffer: PartialMap, start: int, end: int, size: int) -> Iterator[memoryview]:
    with buffer.fetching(start, end):
        for piece in _pieces(buffer, start, end, size):
            buffer.await_piece(start, start + len(piece), end)
            start += len(piece)
            yield piece


def _pieces(buffer: Buffer, start: int, end: int, size: int) -> Iterator[memoryview]:
    view = memoryview(buffer)
    kept_from = start
    for at in range(start, end, size):
        stop = min(at + size, end)
        yield view[at:stop]
        if stop - kept_from >= 2 * _FOLIO or stop == end:
            release(buffer, kept_from, stop)
            if stop - kept_from >= PIECE // 4 and isinstance(buffer, memoryview):
                _release_under(buffer)
            kept_from = stop


def same_region(one: Region, other: Region) -> bool:
    """Whether two regions hold the same bytes. Those that two models share are not read."""
    if one.size != other.size:
        return False
    if one.size <= _FEW_BYTES:
        return one.view() == other.view()
    same_file = one.identity is not None and (one.path, one.identity) == (
        other.path,
        other.identity,
    )
    if (same_file or one.buffer is other.buffer) and one.start == other.start:
        return True
    return same_pieces(*(pieces(each.buffer, each.start, each.end) for each in (one, other)))


def same_pieces(one: Iterable[bytes | memoryview], other: Iterable[bytes | memoryview]) -> bool:
    """Whether two streams hold the same bytes, however each is cut into pieces."""
    others, theirs = filter(len, other), memoryview(b"")
    for piece in one:
        mine = memoryview(piece)
        while mine:
            if not (theirs := theirs or memoryview(next(others, b""))):
                return False
            # A copy of this size is still in the cache when it is compared.
            size = min(len(mine), len(theirs), 1 << 16)
            # Comparing two memoryviews goes byte by byte; this is `memcmp`, and needs no numpy.
            if not mine[:size].tobytes().startswith(theirs[:size]):
                return False
            mine, theirs = mine[size:], theirs[size:]
    return not theirs and next(others, None) is None
