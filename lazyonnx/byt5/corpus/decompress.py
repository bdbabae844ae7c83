"""Compressed sources, which may hold several streams one after another.

The decompressors are driven here because `bz2.open` and `lzma.open` take a damaged later stream
for trailing junk and stop without a word, and `gzip.open` reads a file of no bytes as empty.
"""

from __future__ import annotations

import importlib.util
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from ..codec import PIECE

ARCHIVES = (".gz", ".bz2", ".xz", ".zst")

_READ = 32 << 10


class DamagedArchiveError(Exception):
    """The decompressor refused its input."""


def has_zstd() -> bool:
    """Whether the standard library reads `.zst`: from Python 3.14, if it was built to."""
    return sys.version_info >= (3, 14) and importlib.util.find_spec("_zstd") is not None


def read_archive(file: BinaryIO, suffix: str) -> Iterator[tuple[bytes, int]]:
    """Decompressed pieces, each with the number of stored bytes that it took.

    An archive that is cut off gives all that it holds, and then raises EOFError.
    """
    stream, refusal = _decompressor(suffix)
    while data := file.read(_READ):
        yield b"", len(data)
        while True:
            if stream.eof:
                data = data.lstrip(b"\0")  # padding
                if not data:
                    break
                stream, _ = _decompressor(suffix)
            try:
                piece = stream.decompress(data, PIECE)
            except (refusal, MemoryError) as error:
                raise DamagedArchiveError(str(error) or "it asks for too much memory") from None
            yield piece, 0
            # zlib hands back the input that it has not reached; the others keep it.
            data = stream.unused_data if stream.eof else getattr(stream, "unconsumed_tail", b"")
            if not piece and not data:
                break
    if not stream.eof:
        raise EOFError


def _decompressor(suffix: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one stream, and what it raises. A Python may lack bz2 or lzma."""
    if suffix == ".bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if suffix == ".xz":
        import lzma

        return lzma.LZMADecompressor(), lzma.LZMAError
    if suffix == ".zst":
        zstd = importlib.import_module("compression.zstd")
        # Dumps made with `zstd --long=31` need a larger window than is allowed by default.
        window = zstd.DecompressionParameter.window_log_max
        return zstd.ZstdDecompressor(options={window: window.bounds()[1]}), zstd.ZstdError
    return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS), zlib.error
