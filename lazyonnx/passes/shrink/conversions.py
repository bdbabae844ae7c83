"""Computes the new values of weights while a model is written, one slab at a time.

A conversion cuts its weight into slabs. Each slab gives one array for each of the new tensors, its
*parts*: say integers, scales and zero points. A writer asks for all of part 0, then all of part 1,
and then goes on to the next weight. So the schedule works ahead on the following slabs if it has
threads, and it keeps the small parts of recent slabs until they are asked for.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...errors import EditError
from ...ir.datatype import DataType
from ...ir.display.text import quoted
from ...ir.tensor import Tensor
from ...ir.values import codec
from ...ir.values.chunks import Computed
from ...wire.bulk import Array

SLAB = 1 << 22
"""The elements of a weight that are converted in one task."""
TILE = 1 << 17
"""The elements that numpy works on at a time. With the arrays made from them, they fit a cache."""

_MOST_KEPT_BYTES = 16 << 20
_MOST_KEPT_SLABS = 256


class Squares:
    """Adds up the squares of a weight's values, and of their rounding errors."""

    __slots__ = ("errors", "values")

    def __init__(self) -> None:
        self.values = self.errors = 0.0

    @property
    def relative_error(self) -> float:
        """The root mean square of the errors, over that of the values."""
        return math.sqrt(self.errors / self.values) if self.values else 0.0


def sum_of_squares(values: Array) -> float:
    flat = values.ravel("K")
    with np.errstate(all="ignore"):
        total = float(np.einsum("i,i", flat, flat))  # `dot` would start threads of its own
    return total if math.isfinite(total) else float(np.square(flat, dtype=np.float64).sum())


class Conversion:
    """One way to store one weight. Its `squares` are whole once it has been written."""

    __slots__ = ("name", "source", "squares")

    def __init__(self, name: str, source: Tensor) -> None:
        self.name, self.source, self.squares = name, source, Squares()

    def slabs(self) -> Sequence[range]:
        """Consecutive ranges from 0, of elements or of channels. Parts are cut in proportion."""
        raise NotImplementedError

    def convert(self, slab: range, squares: Squares) -> tuple[Array, ...]:
        """A slab's parts. Several threads may call this at once."""
        raise NotImplementedError

    def require_finite(self, scales: Array) -> None:
        if not np.isfinite(scales).all():
            raise EditError(
                f"weight {quoted(self.name)} holds NaN or an infinity, which integers cannot; "
                "leave it out with exclude="
            )


def cut(start: int, stop: int, step: int) -> list[range]:
    """`cut(0, 5, 2)` is `[range(0, 2), range(2, 4), range(4, 5)]`."""
    return [range(at, min(at + step, stop)) for at in range(start, stop, step)]


_Task = tuple[int, range]
"""The number of a conversion, and one of its slabs."""


class Schedule:
    """The conversions of one model, in the order in which they are likely to be written."""

    def __init__(self, jobs: int = 1) -> None:
        self.conversions: list[Conversion] = []
        self._jobs = jobs
        self._threads = ThreadPoolExecutor(jobs) if jobs > 1 else None
        self._started: dict[_Task, Future[tuple[tuple[Array, ...], Squares]]] = {}
        self._kept: dict[_Task, tuple[Array, ...]] = {}
        self._kept_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, (self._jobs,), {"conversions": self.conversions}

    def add(
        self, conversion: Conversion, *parts: tuple[str | None, DataType, tuple[int, ...]]
    ) -> list[Tensor]:
        """A tensor for each part of a conversion, given its name, element type and shape."""
        number = len(self.conversions)
        self.conversions.append(conversion)
        return [
            lazy_tensor(name, dtype, shape, _Part(self, number, part, dtype, shape))
            for part, (name, dtype, shape) in enumerate(parts)
        ]

    def part(self, task: _Task, part: int) -> Array:
        if part and (kept := self._kept.get(task)):
            return kept[part - 1]
        if self._threads is None:
            parts, squares = self._convert(task)
        else:
            # While the caller writes this slab, each thread still has one to work on.
            wanted = islice(self._tasks_from(task), self._jobs + 1)
            self._started = {
                each: self._started.get(each) or self._threads.submit(self._convert, each)
                for each in wanted
            }
            parts, squares = self._started.pop(task).result()
        if part == 0:
            total = self.conversions[task[0]].squares
            total.values += squares.values
            total.errors += squares.errors
        self._keep(task, parts[1:])
        return parts[part]

    def _convert(self, task: _Task) -> tuple[tuple[Array, ...], Squares]:
        squares = Squares()
        return self.conversions[task[0]].convert(task[1], squares), squares

    def _tasks_from(self, task: _Task) -> Iterator[_Task]:
        first, start = task[0], task[1].start
        for number in range(first, len(self.conversions)):
            for slab in self.conversions[number].slabs():
                if number > first or slab.start >= start:
                    yield number, slab

    def _keep(self, task: _Task, parts: tuple[Array, ...]) -> None:
        if self._kept_bytes > _MOST_KEPT_BYTES or len(self._kept) >= _MOST_KEPT_SLABS:
            self._kept, self._kept_bytes = {}, 0
        self._kept[task] = parts
        self._kept_bytes += sum(each.nbytes for each in parts)


def lazy_tensor(name: str | None, dtype: DataType, shape: tuple[int, ...], rows: Any) -> Tensor:
    """As `computed`, for rows that come as bytes. It takes a third of the memory."""
    payload: Any = Computed(rows, dtype, shape)
    return Tensor(name, dtype, shape, payload)


class _Part(NamedTuple):
    """Gives rows of one of the tensors of a conversion."""

    schedule: Schedule
    number: int
    part: int
    dtype: DataType
    shape: tuple[int, ...]

    def __call__(self, first: int, stop: int) -> Iterator[memoryview]:
        return codec.encode(self._pieces(first, stop), self.dtype)

    def _pieces(self, first: int, stop: int) -> Iterator[Array]:
        slabs, row = self.schedule.conversions[self.number].slabs(), math.prod(self.shape[1:])
        unit = math.prod(self.shape) // slabs[-1].stop
        for slab in slabs:
            start, end = first * row - slab.start * unit, stop * row - slab.start * unit
            if end > 0 and start < len(slab) * unit:
                values = self.schedule.part((self.number, slab), self.part)
                yield values.reshape(-1)[max(0, start) : end]
