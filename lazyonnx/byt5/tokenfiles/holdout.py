"""Which documents are held out: those whose hash falls under the fraction.

The hash of the bytes b[0], b[1], ... of a document, its `END` included, is the sum of
b[i] * BASE**i modulo 2**32, mixed. numpy finds that for a whole piece at a third of the cost of
calling `zlib.crc32` on each line. Users' splits depend on it, so it must never change.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..codec import IdArray

_BASE = 0x9E3779B5
_MODULUS = 1 << 32


class Holdout:
    """Decides for documents that arrive in pieces of at most `longest` bytes."""

    def __init__(self, fraction: float, longest: int) -> None:
        self._threshold = np.uint32(int(fraction * _MODULUS))
        self._powers = _powers(_BASE, longest)
        # The inverse powers, as products from two tables that stay in the processor's cache.
        self._fine = _powers(pow(_BASE, -1, _MODULUS), 1024)
        self._coarse = _powers(pow(_BASE, -1024, _MODULUS), longest // 1024 + 1)
        self._terms = np.empty(longest, np.uint32)

    def takes_each(self, documents: bytes, ends: IdArray) -> NDArray[np.bool_]:
        """For whole documents that end at `ends`, whether each is held out."""
        starts = np.concatenate(([0], ends[:-1]))
        sums = np.add.reduceat(self._weighted(documents), starts, dtype=np.uint32)
        # Dividing by the power at its start makes a document's sum the same wherever it lies.
        sums *= self._coarse[starts >> 10] * self._fine[starts & 1023]
        return _mixed(sums) < self._threshold

    def takes(self, pieces: Iterable[bytes]) -> bool:
        """Whether one document, of any length, is held out."""
        total = done = 0
        for piece in pieces:
            total += int(self._weighted(piece).sum(dtype=np.uint32)) * pow(_BASE, done, _MODULUS)
            done += len(piece)
        return bool(_mixed(np.array([total % _MODULUS], np.uint32))[0] < self._threshold)

    def _weighted(self, data: bytes) -> NDArray[np.uint32]:
        terms = self._terms[: len(data)]
        np.multiply(np.frombuffer(data, np.uint8), self._powers[: len(data)], out=terms)
        return terms


def _powers(base: int, count: int) -> NDArray[np.uint32]:
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint32)


def _mixed(sums: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Spread each bit over all, so that texts that differ little fall far apart."""
    for _ in range(3):
        sums = (sums ^ (sums >> np.uint32(15))) * np.uint32(_BASE)
    return sums
