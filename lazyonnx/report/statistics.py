"""Statistics of a tensor's values, in one pass and flat memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..ir.datatype import DataType
from ..ir.tensor import Tensor


class Statistics(NamedTuple):
    """What `statistics` returns.

    `min`, `max` and `mean` are over the finite values, or their magnitudes if complex, and are None
    if there are none. `nan`, `inf` and `zeros` are counts.
    """

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nan: int = 0
    inf: int = 0
    zeros: int = 0


def statistics(tensor: Tensor) -> Statistics:
    """Return the range and mean of the values of `tensor`, and its counts of NaN, Inf and zero.

    It takes one pass, in flat memory. Strings have no statistics. Raises what `Tensor.numpy` does.

    >>> lx.statistics(lx.Tensor.from_array([0.0, 3.0, np.nan]))
    Statistics(min=0.0, max=3.0, mean=1.5, nan=1, inf=0, zeros=1)
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"statistics takes a Tensor, not {type(tensor).__name__}")
    if tensor.dtype == DataType.STRING:
        return Statistics()
    lows, highs, mean = [], [], 0.0
    finite = nan = inf = zeros = 0
    for values in tensor.chunks():
        with np.errstate(all="ignore"):
            values = np.abs(values) if values.dtype.kind == "c" else values
            # numpy is several times slower on float16, and on misaligned arrays, than a copy is.
            wide = np.float32 if values.dtype == np.float16 else values.dtype
            values = np.require(values, np.uint8 if wide == np.bool_ else wide, "A")
            zeros += int(np.count_nonzero(values == 0))
            low, high = values.min(), values.max()
            if not np.isfinite([low, high]).all():
                nan += int(np.count_nonzero(np.isnan(values)))
                inf += int(np.count_nonzero(np.isinf(values)))
                if not len(values := values[np.isfinite(values)]):
                    continue
                low, high = values.min(), values.max()
            part = float(values.mean(dtype=np.float64))
            if not np.isfinite(part):  # the sum of very large doubles overflowed
                part = float((values / (2 * len(values))).sum()) * 2
        lows.append(low.item())
        highs.append(high.item())
        finite += len(values)
        share = len(values) / finite
        mean = mean * (1 - share) + part * share
    if not finite:
        return Statistics(nan=nan, inf=inf)
    return Statistics(min(lows), max(highs), min(max(mean, min(lows)), max(highs)), nan, inf, zeros)
