"""Computes the new values of weights while a model is written, one slab at a time.

A conversion cuts its weight into slabs. Each slab gives one array for each of the new tensors, its
*parts*: say integers, scales and zero points. A writer asks for all of part 0, then all of part 1,
and then goes on to the next weight. So the schedule works ahead on the following slabs if it has
threads, and it keeps the small parts of recent slabs until they are asked for.

A tiny weight is converted at once: its new bytes take less memory than the plan to make them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...errors import EditError
from ...ir.datatype import LAYOUTS, DataType
from ...ir.display.text import quoted
from ...ir.tensor import Tensor
from ...ir.values import codec
from ...ir.values.chunks import Computed
from ...wire.bulk import Array
from ...write.inline import SMALL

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


class Rounding(Squares):
    """What a conversion has cost a weight. The sums are whole once it has been written."""

    __slots__ = ("name", "shape")

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.name, self.shape = name, shape


Part = tuple[str, DataType, tuple[int, ...]]
"""A new tensor's name, or a suffix for it; its element type; and its shape."""


class Conversion:
    """One way to store one weight."""

    __slots__ = ("number", "rounding", "source")

    def __init__(self, name: str, source: Tensor) -> None:
        self.source, self.rounding = source, Rounding(name, source.shape)
        self.number = 0
        """Its place in its schedule."""

    def parts(self) -> list[Part]:
        """The new tensors, each with a suffix for its name."""
        raise NotImplementedError

    def rows(self, part: int, first: int, stop: int, schedule: Schedule) -> Iterator[Array]:
        """Some rows of a part, in pieces."""
        shape, slabs = self.parts()[part][2], self.slabs()
        row, unit = math.prod(shape[1:]), math.prod(shape) // slabs[-1].stop
        for slab in slabs:
            start, end = first * row - slab.start * unit, stop * row - slab.start * unit
            if end > 0 and start < len(slab) * unit:
                yield schedule.part((self, slab), part).reshape(-1)[max(0, start) : end]

    def slabs(self) -> Sequence[range]:
        """Consecutive ranges from 0, of elements or of channels. Parts are cut in proportion."""
        raise NotImplementedError

    def convert(self, slab: range, squares: Squares) -> tuple[Array, ...]:
        """A slab's parts. Several threads may call this at once."""
        raise NotImplementedError

    def require_finite(self, scales: Array) -> None:
        if not np.isfinite(scales).all():
            name = quoted(self.rounding.name)
            raise EditError(
                f"weight {name} holds NaN or an infinity, which integers cannot; "
                "leave it out with exclude="
            )


def cut(start: int, stop: int, step: int) -> list[range]:
    """`cut(0, 5, 2)` is `[range(0, 2), range(2, 4), range(4, 5)]`."""
    return [range(at, min(at + step, stop)) for at in range(start, stop, step)]


_Task = tuple[Conversion, range]
"""A conversion, and one of its slabs."""


class Schedule:
    """The conversions of one model, in the order in which they are likely to be written."""

    def __init__(self, jobs: int = 1) -> None:
        self.roundings: list[Rounding] = []
        self._conversions: list[Conversion] = []
        self._jobs = jobs
        self._threads = ThreadPoolExecutor(jobs) if jobs > 1 else None
        self._started: dict[_Task, Future[tuple[tuple[Array, ...], Squares]]] = {}
        self._kept: dict[_Task, tuple[Array, ...]] = {}
        self._kept_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, (self._jobs,), {"_conversions": self._conversions}

    def add(self, conversion: Conversion, name: Callable[[str], str] = str) -> list[Tensor]:
        """A tensor for each part of a conversion. `name` turns a part's suffix into its name."""
        self.roundings.append(conversion.rounding)
        parts = conversion.parts()
        is_tiny = all(LAYOUTS[t].nbytes(math.prod(shape)) < SMALL for _, t, shape in parts)
        schedule = Schedule() if is_tiny else self
        conversion.number = len(schedule._conversions)
        schedule._conversions.append(conversion)
        tensors = []
        for part, (suffix, dtype, shape) in enumerate(parts):
            rows: Any = _Rows(schedule, conversion, part, dtype)
            raw: Any = (
                b"".join(rows(0, (*shape, 1)[0])) if is_tiny else Computed(rows, dtype, shape)
            )
            tensors.append(Tensor(name(suffix), dtype, shape, raw))
        return tensors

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
            total = task[0].rounding
            total.values += squares.values
            total.errors += squares.errors
        self._keep(task, parts[1:])
        return parts[part]

    def _convert(self, task: _Task) -> tuple[tuple[Array, ...], Squares]:
        squares = Squares()
        return task[0].convert(task[1], squares), squares

    def _tasks_from(self, task: _Task) -> Iterator[_Task]:
        first, start = task[0], task[1].start
        for number in range(first.number, len(self._conversions)):
            conversion = self._conversions[number]
            for slab in conversion.slabs():
                if conversion is not first or slab.start >= start:
                    yield conversion, slab

    def _keep(self, task: _Task, parts: tuple[Array, ...]) -> None:
        if self._kept_bytes > _MOST_KEPT_BYTES or len(self._kept) >= _MOST_KEPT_SLABS:
            self._kept, self._kept_bytes = {}, 0
        self._kept[task] = parts
        self._kept_bytes += sum(each.nbytes for each in parts)


class _Rows(NamedTuple):
    """Gives the bytes of rows of one of the tensors of a conversion."""

    schedule: Schedule
    conversion: Conversion
    part: int
    dtype: DataType

    def __call__(self, first: int, stop: int) -> Iterator[memoryview]:
        return codec.encode(self.conversion.rows(self.part, first, stop, self.schedule), self.dtype)
