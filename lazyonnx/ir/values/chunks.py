"""Payloads that lie nowhere yet: they are drawn from arrays, or computed, when they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...storage.maps import Region
from ..datatype import LAYOUTS, DataType
from ..proto.lists import Once


class Chunks:
    """A payload that is an iterable of arrays. A leading dim of -1 is counted as it goes.

    A generator runs only once. A writer streams it, and a reader first moves it to a temporary
    file, which then serves every later reader and writer.
    """

    def __init__(self, arrays: Iterable[Any], dtype: DataType, shape: tuple[int, ...]) -> None:
        self._arrays = Once(arrays) if isinstance(arrays, Iterator) else arrays
        self._dtype = dtype
        self.shape = shape
        self.open_ended = shape[:1] == (-1,)
        self.spooled: Region | None = None

    def region(self, name: str) -> Region | None:
        """The bytes of a generator, which are spooled now. None for what can be drawn again."""
        if self.spooled is None and isinstance(self._arrays, Once):
            from ...storage.tempfiles import spool

            self.spooled = spool(self.draw(name))
        return self.spooled

    def draw(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[memoryview]:
        """A range of the bytes, in `raw_data` layout. This spends a generator."""
        from . import codec

        arrays = self._arrays
        if isinstance(arrays, Once):
            arrays = arrays.take(f"tensor {name!r}")
        return window(codec.encode(self._check_count(arrays, name), self._dtype), start, stop)

    def _check_count(self, arrays: Iterable[Any], name: str) -> Iterator[Any]:
        import math

        import numpy as np

        count, wanted = 0, math.prod(self.shape[self.open_ended :])
        for array in map(np.asarray, arrays):
            count += array.size
            if count > wanted and not self.open_ended:
                raise ValueError(f"tensor {name!r} takes {wanted:,} elements; its chunks hold more")
            yield array
        if self.open_ended and wanted and count % wanted == 0:
            self.shape = (count // wanted, *self.shape[1:])
        elif count != wanted or self.open_ended:
            unit = "rows of " if self.open_ended else ""
            reason = f"takes {unit}{wanted:,} elements; its chunks hold {count:,}"
            raise ValueError(f"tensor {name!r} {reason}")


class Computed(Chunks):
    """A payload of which any rows can be computed, any number of times.

    `rows(first, stop)` gives those rows in `raw_data` layout, in pieces. A scalar is one row.
    """

    def __init__(
        self,
        rows: Callable[[int, int], Iterable[memoryview]],
        dtype: DataType,
        shape: tuple[int, ...],
    ) -> None:
        super().__init__((), dtype, shape)
        self._rows = rows

    def draw(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[memoryview]:
        import math

        if 0 in self.shape:
            return iter(())
        bits = LAYOUTS[self._dtype].bits * math.prod(self.shape[1:])
        count = self.shape[0] if self.shape else 1
        first, last = 8 * start // bits, count if stop is None else min(count, -(-8 * stop // bits))
        if bits % 8:
            first -= first % 4  # every fourth row starts at a whole byte
        before = first * bits // 8
        return window(self._rows(first, last), start - before, stop and stop - before)


def window(pieces: Iterable[Any], start: int, stop: int | None) -> Iterator[Any]:
    """The items of consecutive `pieces` from `start` to before `stop`, or to their end."""
    at = 0
    for piece in pieces:
        part = piece[max(0, start - at) : None if stop is None else stop - at]
        if len(part):
            yield part
        at += len(piece)
        if stop is not None and at > stop:
            return


def concatenate(parts: Iterable[memoryview]) -> memoryview:
    """The pieces as one read-only view of a copy."""
    joined = bytearray()
    for part in parts:
        joined += part
    return memoryview(joined).toreadonly()
