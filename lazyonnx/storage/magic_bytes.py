"""Tells what a file is by how it begins. No model or tensor begins as any of these."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..errors import FormatError
from ..wire.scalars import Buffer
from .maps import Bytes

HEAD = 512
"""How many bytes `identify` wants."""

_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "tar": rb"[ -\xff].{256}ustar(?:\0|  \0)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "parquet": rb"PAR1[\0-\x1f]",
    "arrow": rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0",
    "pdf": rb"%PDF-\d\.\d[\r\n ]",
    "image": rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]",
    "npy": rb"\x93NUMPY",
    "safetensors": rb'.{4}\0{4}\{"',
    "lfs": rb"(?:\xef\xbb\xbf)?version https://git-lfs",
    "html": rb"(?:\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml)",
}
_PACKINGS = ("tar", "zip", "gzip", "bzip2", "xz")


def identify(head: Bytes, among: Iterable[str] = _SIGNATURES) -> str | None:
    """The first of the kinds `among` that a file which starts with `head` is, or None."""
    head = bytes(head[:HEAD])
    return next((kind for kind in among if re.match(_SIGNATURES[kind], head, re.DOTALL)), None)


def packing_of(head: Bytes) -> str | None:
    """The kind of archive or compression, among those that a model is unpacked from, or None."""
    if bytes(head[:1]) == b"\x08":  # how nearly every model begins; it spares compiling patterns
        return None
    return identify(head, _PACKINGS)


# Git LFS leaves a few lines of text in place of a file that it has not fetched.
REASON = (
    "is a Git LFS pointer, not the file itself; "
    "fetch that with `git lfs pull`, or download it from the repository's page"
)
LARGEST_POINTER = 1024


def is_pointer(whole_file: Buffer) -> bool:
    return len(whole_file) <= LARGEST_POINTER and bool(identify(whole_file[:HEAD], ["lfs"]))


def refuse_pointer(whole_file: Buffer, path: str) -> None:
    if is_pointer(whole_file):
        raise FormatError(f"this {REASON}", path)
