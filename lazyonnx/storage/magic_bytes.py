"""Tells archives and compressed files by how they begin. No model or tensor begins so."""

from __future__ import annotations

import re

from ..errors import FormatError
from ..wire.scalars import Buffer
from .maps import Bytes

HEAD = 512
"""How many bytes `packing_of` wants."""

_STARTS = {
    b"\x1f\x8b\x08": "gzip",
    b"\xfd7zXZ\0": "lzma",
    b"PK\3\4": "zip",
    b"PK\5\6": "zip",  # an empty one
}


def packing_of(head: Bytes) -> str | None:
    """The kind of archive, "zip" or "tar"; or the module that decompresses the file; or None."""
    head = bytes(head[:HEAD])
    if head[257:265] in (b"ustar\x0000", b"ustar  \0") and head[0] >= 0x20:
        return "tar"
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return "bz2"
    return next((kind for start, kind in _STARTS.items() if head.startswith(start)), None)


# Recognises the few lines of text that Git LFS leaves in place of a file it has not fetched.


POINTER = rb"(\xef\xbb\xbf)?version https://git-lfs"
REASON = (
    "is a Git LFS pointer, not the file itself; "
    "fetch that with `git lfs pull`, or download it from the repository's page"
)
LARGEST_POINTER = 1024


def is_pointer(whole_file: Buffer) -> bool:
    return len(whole_file) <= LARGEST_POINTER and re.match(POINTER, whole_file[:64]) is not None


def refuse_pointer(whole_file: Buffer, path: str) -> None:
    if is_pointer(whole_file):
        raise FormatError(f"this {REASON}", path)
