"""Interval arithmetic over the integers, with infinite ends."""

from __future__ import annotations

import math
from collections.abc import Iterable

Bounds = tuple[float, float]
"""The least and the greatest value. A finite one is an int."""


def product_bounds(factors: Iterable[Bounds]) -> Bounds:
    (low, high), *others = factors
    for least, most in others:
        if low > 0 and least >= 0 and most > 0:  # the usual case, of sizes
            low, high = low * least, high * most
        else:
            corners = [x * y if x and y else 0 for x in (low, high) for y in (least, most)]
            low, high = min(corners), max(corners)
    return low, high


def quotient_bounds(top: Bounds, bottom: Bounds) -> Bounds:
    """The bounds of a floor division, whose divisor is taken not to be 0."""
    low, high = top
    if bottom[0] == bottom[1] > 0:
        return _floor(low, bottom[0]), _floor(high, bottom[0])
    if bottom[0] >= 0:
        return min(low, 0), max(high, 0)
    return -math.inf, math.inf


def _floor(end: float, divisor: float) -> float:
    return end if abs(end) == math.inf else end // divisor
