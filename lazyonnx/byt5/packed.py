"""Fixed-length windows over token files, by number."""

from __future__ import annotations

import bisect
import copy
import itertools
import operator
from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import NDArray

from .batches import checked_stride
from .table import PAD_ID
from .tokenfile import TokenFile

Part = tuple[TokenFile, int, int]
"""A file, and where a run of its ids starts and ends."""


class Windows(Sequence[NDArray[np.int64]]):
    """What `Documents.windows` returns. It pickles as a reference to the files."""

    def __init__(self, parts: list[Part], length: int, stride: int | None, drop_last: bool) -> None:
        stride = checked_stride(operator.index(length), stride)
        self._parts, self._length = parts, length
        self._ends = list(itertools.accumulate(stop - start for _, start, stop in parts))
        total = self._ends[-1] if parts else 0
        count = max(0, (total - length) // stride + 1)
        covered = (count - 1) * stride + length if count else 0
        count += covered < total and not drop_last
        self._starts = range(0, count * stride, stride)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, which: int) -> NDArray[np.int64]: ...
    @overload
    def __getitem__(self, which: slice) -> Windows: ...
    def __getitem__(self, which: int | slice) -> NDArray[np.int64] | Windows:
        if isinstance(which, slice):
            chosen = copy.copy(self)
            chosen._starts = self._starts[which]
            return chosen
        try:
            at = self._starts[which]
        except IndexError:
            raise IndexError(f"no window {which}: there are {len(self)}") from None
        number = bisect.bisect_right(self._ends, at)
        file, _, stop = self._parts[number]
        left = self._ends[number] - at
        if left >= self._length:
            return file.read(stop - left, self._length).astype(np.int64)
        return self._across(number, left)

    def __repr__(self) -> str:
        return f"<Windows: {len(self)} of {self._length} ids>"

    def _across(self, number: int, left: int) -> NDArray[np.int64]:
        """The window that begins with the last `left` ids of a part, and goes on in the next."""
        window = np.full(self._length, PAD_ID, np.int64)
        filled = 0
        for file, start, stop in itertools.islice(self._parts, number, None):
            start = start if filled else stop - left
            count = min(stop - start, self._length - filled)
            window[filled : filled + count] = file.read(start, count)
            filled += count
            if filled == self._length:
                break
        return window
