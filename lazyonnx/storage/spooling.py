"""Keeps bytes that can be produced only once, without keeping them in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable

from .mapped import Region, map_untracked

_IN_MEMORY = 1 << 16


def spool(pieces: Iterable[memoryview]) -> Region:
    """All of `pieces`, mapped from a nameless temporary file that goes when the map does."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
        size = sum(map(file.write, pieces))
        file.seek(0)
        buffer = file.read() if size <= _IN_MEMORY else map_untracked(file.fileno(), size)
    return Region(buffer, 0, size)
