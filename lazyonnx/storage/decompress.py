"""Streams that cannot be read by ranges, and the limits on what they may grow to."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from ..errors import FetchError, FormatError
from .magic_bytes import packing_of
from .maps import PIECE, Bytes, Region, fetching, release

LIMIT = 64 << 30
"""The most bytes that an archive or a data file may unpack to."""

MODEL_LIMIT = 4 << 30
"""The same for a model's own file: twice what protobuf allows."""


class RegionFile(io.RawIOBase):
    """A region as a file, for the standard library's readers of archives."""

    def __init__(self, region: Region) -> None:
        self._region, self._at, self._kept_from = region, 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._region.size)[whence]
        if at < 0:
            raise OSError("a position before the start of the file")
        self._at = at
        return at

    def read(self, size: int | None = -1) -> bytes:
        buffer, base = self._region.buffer, self._region.start
        left = max(0, self._region.size - self._at)
        start = base + self._at
        data = bytes(
            buffer[start : start + (left if size is None or size < 0 else min(size, left))]
        )
        self._at += len(data)
        if abs(self._at - self._kept_from) >= 4 * PIECE:
            release(buffer, base + min(self._at, self._kept_from), base + self._at)
            self._kept_from = self._at
        return data


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(PIECE), b"")


def limited(
    chunks: Iterable[Bytes], declared: int | None, name: str, *, model: bool = False
) -> Iterator[Bytes]:
    """Pass on a stream, unless it outgrows the limit. That of a `model` depends on its start."""
    limit, size = LIMIT, 0
    for chunk in chunks:
        if model and not size and packing_of(chunk) is None:
            limit = MODEL_LIMIT
        size += len(chunk)
        if max(size, declared or 0) > limit:
            reason = f"holds more than {limit:,} bytes, the most that goes to a temporary file"
            raise FormatError(f"{reason}; store it as a plain file and open that", name)
        yield chunk


def unpacked(open_stream: Callable[[], Any], stored: Region, name: str) -> Iterator[bytes]:
    """What a stream that reads `stored` holds. A decompressor's errors become FormatError."""
    try:
        with fetching(stored), open_stream() as stream:
            yield from chunks_of(stream)
    except (FetchError, MemoryError):
        raise
    except Exception as error:  # the decompressors' errors have no other base in common
        raise FormatError(f"the compressed data is damaged or cut short: {error}", name) from None


def decompressed(region: Region, module: str, name: str) -> Iterator[bytes]:
    """What a gzip, bzip2 or xz file holds."""
    opener = importlib.import_module(module).open
    return unpacked(lambda: opener(RegionFile(region)), region, name)
