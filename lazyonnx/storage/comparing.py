"""Compares long runs of bytes, in flat memory."""

from __future__ import annotations

from collections.abc import Iterable

from .mapped import Region, pieces

_FEW_BYTES = 256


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
