"""How far one run's value is from the other's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..wire.bulk import Array

_PIECE = 1 << 16
_SAMPLE = 1 << 10
# Attention hides a position by adding -1e9 or less. In float16, -1e4 or less does the same.
_MASK, _HALF_MASK = -1e8, -1e3


class Distance(NamedTuple):
    relative: float = 0.0
    """The norm of the difference, over that of the first value."""
    max_abs: float = 0.0
    parts: bool = False
    by_element: float = 0.0
    """The root mean square of `|a - b| / max(|a|, m)`.

    A transformer has a few elements that are thousands of times the others. In `relative`, they
    hide the errors of all the rest.
    """


_APART = Distance(math.inf, math.inf, True, math.inf)


def as_array(value: Any) -> Array:
    """A runtime's result as one array. The items of sequences and maps are laid end to end."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        return np.concatenate([as_array(item).reshape(-1) for item in value] or [np.zeros(0)])
    return np.zeros(0) if value is None else np.asarray(value)


def describe_form(value: Any) -> Any:
    """What equal numbers do not show: a sequence's shapes, a map's keys, and the kind of number."""
    if isinstance(value, dict):
        return sorted(value)
    if isinstance(value, list):
        return [(np.shape(item), describe_form(item)) for item in value]
    return as_array(value).dtype.kind.replace("u", "i").replace("U", "O")


def distance(a: Array, b: Array, atol: float, rtol: float, *, masks: bool) -> Distance:
    """Elements agree where `|a - b| <= atol + rtol * max(|a|, m)`, with `m` a's median magnitude.

    An element near 0 is often a sum of ordinary ones, and has their rounding error: hence `m`.
    Whole numbers must be equal. With `masks`, two elements that both hide a position are.
    """
    if a.shape != b.shape or (a.dtype.kind in "OSU") != (b.dtype.kind in "OSU"):
        return _APART
    if np.array_equal(a, b):
        return Distance()
    if a.dtype.kind in "OSU":
        return _APART
    a, b = a.reshape(-1), b.reshape(-1)
    floor = _median_magnitude(a)
    signal = noise = largest = shares = 0.0
    parts = a.dtype.kind not in "fc"
    wide = np.result_type(a.dtype, b.dtype, np.float64)
    with np.errstate(all="ignore"):
        for start in range(0, len(a), _PIECE):
            x, y = a[start : start + _PIECE].astype(wide), b[start : start + _PIECE].astype(wide)
            size, error = np.abs(x), np.abs(x - y)
            if not (size.max() < -_MASK and error.max() < math.inf):
                alike = (x == y) & np.isinf(x) | np.isnan(x) & np.isnan(y)
                if masks:
                    alike |= (x.real <= _MASK) & (y.real <= _HALF_MASK)
                size, error = size[~alike], error[~alike]
                if not np.isfinite(error).all():
                    return _APART
            signal, noise = signal + size @ size, noise + error @ error
            largest = max(largest, error.max(initial=0))
            scale = np.maximum(size, floor)
            parts = parts or bool((error > atol + rtol * scale).any())
            shares += np.nansum(np.square(error / scale))
    relative = math.sqrt(noise / signal) if signal else math.inf if noise else 0.0
    return Distance(relative, float(largest), parts, math.sqrt(shares / len(a)))


def _median_magnitude(flat: Array) -> float:
    sizes = np.abs(flat[:: len(flat) // _SAMPLE | 1].astype(np.result_type(flat.dtype, np.float64)))
    sizes = np.sort(sizes[(sizes > 0) & (sizes < -_MASK)])
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def count_not_finite(array: Array) -> tuple[int, int]:
    """How many elements are NaN, and how many are infinite."""
    if array.dtype.kind not in "fc" or np.isfinite(array).all():
        return 0, 0
    return int(np.isnan(array).sum()), int(np.isinf(array).sum())


def is_only_masked(array: Array, other: Array | None) -> bool:
    """Whether all that is not finite is -inf, at positions that the other run hides too."""
    odd = ~np.isfinite(array)
    if not (array[odd] == -math.inf).all():
        return False
    mask = np.array([_MASK])  # a scalar would overflow beside float16
    return other is None or (other.shape == array.shape and bool((other[odd] <= mask).all()))


def share_of_equal_choices(a: Array, b: Array) -> float | None:
    """For what may be rows of scores, the share of rows whose highest is the same one."""
    if a.shape != b.shape or a.dtype.kind != "f" or not a.size:
        return None
    if not 1 <= a.ndim <= 3 or a.shape[-1] < 2:
        return None
    return float(np.mean(a.argmax(-1) == b.argmax(-1)))
