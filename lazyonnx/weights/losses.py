"""How far a shrunk weight is from the original, added up while its values are computed."""

from __future__ import annotations

import math

import numpy as np

from ..errors import EditError
from ..ir.tensor import Tensor
from ..report.wording import quoted
from ..wire.bulk import Array


class Loss:
    """The error of one weight. It is whole once the weight has been written."""

    def __init__(self, name: str, original: Tensor) -> None:
        self.name, self.original = name, original
        self.clamped = False
        """Whether it has finite values that the new type cannot hold."""
        self._signal = self._noise = 0.0

    @property
    def relative(self) -> float:
        """The root mean square of the errors, over that of the values."""
        return math.sqrt(self._noise / self._signal) if self._signal else 0.0

    def add_values(self, values: Array) -> None:
        self._signal += _sum_of_squares(values)

    def add_errors(self, errors: Array) -> None:
        self._noise += _sum_of_squares(errors)

    def require_finite(self, scales: Array) -> None:
        if not np.isfinite(scales).all():
            raise EditError(
                f"weight {quoted(self.name)} holds NaN or an infinity, which integers cannot; "
                "leave it out with exclude="
            )


def _sum_of_squares(values: Array) -> float:
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        total = float(np.dot(flat, flat))
    return total if math.isfinite(total) else float(np.square(flat, dtype=np.float64).sum())
