"""Recognises the few lines of text that Git LFS leaves in place of a file it has not fetched."""

from __future__ import annotations

import re

from ..errors import FormatError
from ..wire.scalars import Buffer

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
