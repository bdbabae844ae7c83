"""Finds the keys of a base that a stored tensor holds one after another.

    q = [[1, 2], [3, 4]]    k = [[5, 6]]    stored = [[1, 3, 5], [2, 4, 6]]

Read as its transpose, `stored` begins with 1. So does `q`, which equals rows 0 and 1. Row 2 begins
with 5, and equals `k`. No row is left, so `stored` is `q` and `k`, joined and transposed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..ir.tensor import Tensor
from ..ir.values.computed import row_size
from .compare_values import are_equal, has_few_values, read_values
from .parameter_use import ParameterUse


class FirstValues:
    """Looks up float tensors by their first value, and by their shape past the first axis."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = tensors
        self._firsts: dict[tuple[int, ...], dict[str, float]] = {}
        for key, tensor in tensors.items():
            # Zeros or ones could stand anywhere, and be anything.
            if _is_joinable(tensor) and not has_few_values(tensor, 1):
                self._firsts.setdefault(tensor.shape[1:], {})[key] = _read_value(tensor, 0)

    def find(self, row_shape: tuple[int, ...], value: float) -> list[str]:
        # One side may have been rounded to 16 bits.
        firsts, slack = self._firsts.get(row_shape, {}), abs(value) / 64 + 1e-7
        return [key for key, first in firsts.items() if abs(first - value) <= slack]


def find_parts(whole: ParameterUse, base: FirstValues) -> list[ParameterUse]:
    """A use for each key that `whole` joins, named by that key. Empty if it is no such join."""
    if not _is_joinable(whole.weight.tensor):
        return []
    parts = _cover_rows(replace(whole, transposed=False, folded=False), base)
    if not parts and len(whole.shape) == 2:
        return _cover_rows(replace(whole, transposed=True, folded=False), base)
    return parts


def _cover_rows(whole: ParameterUse, base: FirstValues) -> list[ParameterUse]:
    stored, parts, start = whole.weight.tensor, [], 0
    while start < whole.shape[0]:
        first = _read_value(stored, start if whole.transposed else start * row_size(stored))
        fitting = []
        for key in base.find(whole.shape[1:], first):
            rows = range(start, start + base.tensors[key].shape[0])
            part = replace(whole, name=key, rows=rows)
            is_inside = rows.stop <= whole.shape[0] and len(rows) < whole.shape[0]
            if is_inside and are_equal(part.view_parameter(), base.tensors[key]):
                fitting.append(part)
        if len(fitting) != 1:  # equal keys could be in any order
            return []
        parts += fitting
        start += fitting[0].shape[0]
    return parts


def _is_joinable(tensor: Tensor) -> bool:
    return tensor.dtype.is_float and len(tensor.shape) > 0 and tensor.size > 0


def _read_value(tensor: Tensor, position: int) -> float:
    return float(read_values(tensor, position, 1)[0])
