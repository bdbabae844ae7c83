"""Compressed streams, and the limits on what they may grow to.

A file may hold several streams one after another. The decompressors are driven here because
`bz2.open` and `lzma.open` take a damaged later stream for trailing junk and stop without a word,
and `gzip.open` reads a file of no bytes as empty.
"""

from __future__ import annotations

import importlib.util
import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from ..errors import FetchError, FormatError
from .magic_bytes import packing_of
from .maps import PIECE, Bytes, Region, fetching, release

LIMIT = 64 << 30
"""The most bytes that an archive or a data file may unpack to."""

MODEL_LIMIT = 4 << 30
"""The same for a model's own file: twice what protobuf allows."""

SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}

_READ = 32 << 10
_PIECE = 1 << 18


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


def decompressed(region: Region, kind: str, name: str) -> Iterator[bytes]:
    """What a gzip, bzip2 or xz file holds. Damage raises FormatError."""
    try:
        with fetching(region):
            yield from (piece for piece, _ in decompress(RegionFile(region), kind) if piece)
    except (DamagedArchiveError, EOFError) as error:
        raise FormatError(f"the compressed data is damaged or cut short: {error}", name) from None


class DamagedArchiveError(Exception):
    """The decompressor refused its input."""


def has_zstd() -> bool:
    """Whether the standard library reads `.zst`: from Python 3.14, if it was built to."""
    return sys.version_info >= (3, 14) and importlib.util.find_spec("_zstd") is not None


def decompress(file: IO[bytes] | RegionFile, kind: str) -> Iterator[tuple[bytes, int]]:
    """Decompressed pieces, each with the number of stored bytes that it took.

    An archive that is cut off gives all that it holds, and then raises EOFError.
    """
    stream, refusal = _new_decompressor(kind)
    while data := file.read(_READ):
        yield b"", len(data)
        while True:
            if stream.eof:
                data = data.lstrip(b"\0")  # padding
                if not data:
                    break
                stream, _ = _new_decompressor(kind)
            try:
                piece = stream.decompress(data, _PIECE)
            except (refusal, MemoryError) as error:
                raise DamagedArchiveError(str(error) or "it asks for too much memory") from None
            yield piece, 0
            # zlib hands back the input that it has not reached; the others keep it.
            data = stream.unused_data if stream.eof else getattr(stream, "unconsumed_tail", b"")
            if not piece and not data:
                break
    if not stream.eof:
        raise EOFError("it ends inside a stream")


def _new_decompressor(kind: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one stream, and what it raises. A Python may lack bz2 or lzma."""
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if kind == "xz":
        import lzma

        return lzma.LZMADecompressor(), lzma.LZMAError
    if kind == "zstd":
        zstd = importlib.import_module("compression.zstd")
        # Dumps made with `zstd --long=31` need a larger window than is allowed by default.
        window = zstd.DecompressionParameter.window_log_max
        return zstd.ZstdDecompressor(options={window: window.bounds()[1]}), zstd.ZstdError
    return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS), zlib.error
