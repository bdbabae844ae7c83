"""Appends long runs of bytes to an output, in flat memory."""

from __future__ import annotations

import os

from ..maps import PIECE, Region, open_regular, pieces
from .atomic_file import AtomicFile

_STEP = 32 << 20


def write_region(file: AtomicFile, region: Region) -> None:
    """Append a region. Inside the kernel that takes 0.6 of the time of writing from the map."""
    copied = _copy_in_kernel(file, region) if region.size >= PIECE // 4 else 0
    for piece in pieces(region.buffer, region.start + copied, region.end):
        file.write(piece)


def _copy_in_kernel(file: AtomicFile, region: Region) -> int:
    # The path may hold another file by now, or none, while the map still holds ours.
    if region.path is None or not os.path.isfile(region.path):
        return 0
    descriptor, identity = open_regular(region.path)
    copied = 0
    try:
        while identity == region.identity and copied < region.size:
            done = file.copy(descriptor, region.start + copied, min(_STEP, region.size - copied))
            if not done:
                break
            copied += done
    finally:
        os.close(descriptor)
    return copied
