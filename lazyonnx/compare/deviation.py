"""How far the values of two tensors lie apart, found in flat memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ..ir.internals import fields_of
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..storage.maps import same_region

if TYPE_CHECKING:
    from ..wire.bulk import Array


class Deviation(NamedTuple):
    """How many values are out of tolerance, and the largest errors among all values."""

    differing: int = 0
    max_abs: float | None = None
    max_rel: float | None = None


def holds_values(tensor: Tensor) -> bool:
    """False for a tensor that was stripped to its name, type and shape."""
    if tensor.data_location or payload.chunks_of(tensor):
        return True
    typed = (fields_of(Tensor)[name] for name in payload.TYPED_FIELDS)
    raw = Tensor.raw_data.region(tensor)  # its size is known without fetching it
    return bool(raw and raw.size) or any(field.is_set(tensor) for field in typed)


def same_bytes(a: Tensor, b: Tensor) -> bool:
    """Whether both tensors are stored in `raw_data` layout, as the same bytes."""
    one, other = payload.stored(a), payload.stored(b)
    return one is not None and other is not None and same_region(one, other)


def deviation(pairs: Iterable[tuple[Array, Array]], atol: float, rtol: float) -> Deviation:
    """Compare flat arrays pair by pair, by the rule `|a - b| <= atol + rtol * |b|`."""
    import numpy as np

    differing, max_abs, max_rel = 0, 0.0, 0.0
    for a, b in pairs:
        with np.errstate(all="ignore"):
            unequal = (a != b) & ((a == a) | (b == b))
            if not unequal.any():
                continue
            if not unequal.all():
                a, b = a[unequal], b[unequal]
            error, scale = _distance(a, b), np.abs(_widened(b))
            relative = error / scale
            # A NaN or an infinity that only one side has is out of every tolerance.
            unbounded = ~np.isfinite(error)
            error[unbounded] = relative[unbounded] = np.inf
            differing += int(np.count_nonzero(unbounded | (error > atol + rtol * scale)))
        max_abs, max_rel = max(max_abs, error.max()), max(max_rel, relative.max())
    return Deviation(differing, float(max_abs), float(max_rel))


def _widened(values: Array) -> Array:
    widened: Array = values.astype("c16" if values.dtype.kind == "c" else "f8")
    return widened


def _distance(a: Array, b: Array) -> Array:
    import numpy as np

    if a.dtype == b.dtype and a.dtype.kind in "iu":
        # A double cannot tell large integers apart, but an unsigned difference is exact.
        return _widened(np.maximum(a, b).astype("u8") - np.minimum(a, b).astype("u8"))
    distance: Array = np.abs(_widened(a) - _widened(b))
    return distance
