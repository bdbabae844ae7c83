"""Vectors of ints, such as a number for each node of a graph.

They are `array`s, which Python loops index quickly and which need no numpy. Each function here
uses numpy when the vector is long and numpy is already imported, and gives the same result either
way. The functions that they take must work on ints and on numpy arrays alike.
"""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import accumulate, chain, compress, count, repeat
from operator import sub
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Ints = array[int]
else:
    Ints = array

LONG = 128
# numpy works on this many at a time. Its temporaries for a whole vector would take four times the
# vector's memory.
_SLAB = 1 << 16


def _numpy(length: int) -> Any:
    return sys.modules.get("numpy") if length >= LONG else None


def vector(values: Iterable[int] = ()) -> Ints:
    return array("i", values)


def filled(value: int, length: int, code: str = "i") -> Ints:
    return array(code, [value]) * length


def view(values: Ints) -> Any:
    """The same memory as a numpy array. The vector cannot grow while that lives."""
    return sys.modules["numpy"].frombuffer(values, values.typecode)


def extend(values: Ints, more: Any) -> Ints:
    """Append a numpy array, and return the vector."""
    values.frombytes(more.astype(values.typecode, order="C", copy=False).view("B"))
    return values


def _slabs(*vectors: Ints) -> Iterator[list[Any]]:
    """Matching parts of vectors of one length, as numpy arrays."""
    whole = [*map(view, vectors)]
    return ([each[at : at + _SLAB] for each in whole] for at in range(0, len(whole[0]), _SLAB))


def _joined(code: str, parts: Iterable[Any]) -> Ints:
    return reduce(extend, parts, array(code))


def counting(start: int, stop: int) -> Ints:
    if np := _numpy(stop - start):
        return extend(vector(), np.arange(start, stop, dtype="i"))
    return vector(range(start, stop))


def take(values: Ints, positions: Ints) -> Ints:
    """`values[position]` for each position."""
    if _numpy(len(positions)):
        return _joined(values.typecode, (view(values)[part] for (part,) in _slabs(positions)))
    return array(values.typecode, map(values.__getitem__, positions))


def put(target: Ints, positions: Ints, values: Ints | int) -> None:
    """`target[position] = value` for each pair. Of a repeated position, the last wins."""
    if _numpy(len(positions)):
        view(target)[view(positions)] = values if isinstance(values, int) else view(values)
        return
    every = repeat(values) if isinstance(values, int) else values
    for position, value in zip(positions, every, strict=False):
        target[position] = value


def where(test: Callable[..., Any], *vectors: Ints) -> Ints:
    """The positions at which `test` holds for the vectors' items."""
    if np := _numpy(len(vectors[0])):
        slabs = enumerate(_slabs(*vectors))
        return _joined("i", (np.flatnonzero(test(*parts)) + n * _SLAB for n, parts in slabs))
    return vector(compress(count(), map(test, *vectors)))


def nonzero(values: Ints) -> Ints:
    """The positions of the items that are not 0."""
    return where(lambda value: value != 0, values)


def zero(values: Ints) -> Ints:
    """The positions of the items that are 0."""
    return where(lambda value: value == 0, values)


def others(positions: Ints, length: int) -> Ints:
    """The numbers below `length` that are not among `positions`."""
    return zero(marks(positions, length))


def apply(function: Callable[..., Any], *vectors: Ints) -> Ints:
    """`function` of the vectors' items at each position."""
    if _numpy(len(vectors[0])):
        return _joined("i", (function(*parts) for parts in _slabs(*vectors)))
    return vector(map(function, *vectors))


def among(values: Ints, wanted: Collection[int]) -> Ints:
    """The positions of the values that are in `wanted`."""
    if not wanted:
        return vector()
    if np := _numpy(len(values)):
        known = np.fromiter(wanted, np.int64, len(wanted))
        return where(lambda part: np.isin(part, known), values)
    return vector(compress(count(), map(frozenset(wanted).__contains__, values)))


def marks(positions: Ints, length: int) -> Ints:
    """1 at these positions, and 0 at all others."""
    marked = filled(0, length, "b")
    put(marked, positions, 1)
    return marked


def tally(values: Ints, length: int) -> Ints:
    """How often each number below `length` occurs."""
    counts = filled(0, length)
    if np := _numpy(len(values)):
        np.add.at(view(counts), view(values), np.int32(1))
        return counts
    for value in values:
        counts[value] += 1
    return counts


def first_positions(values: Ints, length: int) -> Ints:
    """Where each number below `length` first occurs, or -1."""
    firsts = filled(-1, length)
    put(firsts, values[::-1], counting(0, len(values))[::-1])
    return firsts


def first_alike(*vectors: Ints) -> Ints:
    """For each position, the first at which every vector has the same item as there."""
    if not (np := _numpy(len(vectors[0]))):
        seen: dict[tuple[int, ...], int] = {}
        return vector(map(seen.setdefault, zip(*vectors, strict=True), count()))
    keys, length = np.zeros(len(vectors[0]), np.int64), 1
    for items in map(view, vectors):
        low = int(items.min())
        spread = int(items.max()) - low + 1
        keys, length = keys * spread + items - low, length * spread
        if length > 4 * len(keys):
            distinct, keys = np.unique(keys, return_inverse=True)
            length = len(distinct)
    numbers = extend(vector(), keys)
    return take(first_positions(numbers, length), numbers)


class Rows:
    """A list of ints for each of many things. Row `n` is `items[offsets[n]:offsets[n + 1]]`."""

    def __init__(self, lengths: Ints, items: Ints) -> None:
        self.items = items
        if np := _numpy(len(lengths)):
            self.offsets = extend(vector([0]), np.cumsum(view(lengths), dtype="i"))
        else:
            self.offsets = vector(accumulate(lengths, initial=0))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.items[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Ints]:
        return map(self.__getitem__, range(len(self)))

    def lengths(self) -> Ints:
        return apply(sub, self.offsets[1:], self.offsets[:-1])

    @cached_property
    def owners(self) -> Ints:
        """The row of each item."""
        if np := _numpy(len(self)):
            return extend(vector(), np.arange(len(self), dtype="i").repeat(view(self.lengths())))
        return vector(chain.from_iterable(map(repeat, count(), self.lengths())))

    def holding(self, wanted: Collection[int]) -> list[int]:
        """The rows that have any of these items, in order."""
        return list(dict.fromkeys(take(self.owners, among(self.items, wanted))))

    def take(self, rows: Ints) -> Rows:
        """These rows, in this order."""
        taken = Rows(lengths := take(self.lengths(), rows), vector())
        if np := _numpy(len(rows)):
            shifts = view(take(self.offsets, rows)) - view(taken.offsets)[:-1]
            places = shifts.repeat(view(lengths)) + np.arange(taken.offsets[-1], dtype="i")
            extend(taken.items, view(self.items)[places])
        else:
            taken.items.extend(chain.from_iterable(map(self.__getitem__, rows)))
        return taken

    def extended(self, more: dict[int, Sequence[int]]) -> Rows:
        """With more items at the ends of some rows."""
        lengths, items, done = self.lengths(), vector(), 0
        for row in sorted(more):
            lengths[row] += len(more[row])
            items += self.items[done : (done := self.offsets[row + 1])]
            items.extend(more[row])
        return Rows(lengths, items + self.items[done:])


def grouped(keys: Ints, values: Ints, length: int) -> Rows:
    """Row `n` has the values whose key is `n`, in their order. Keys are below `length`."""
    if np := _numpy(len(keys)):
        # Sorting keys with their positions packed in is several times faster than `argsort`.
        packed = view(keys).astype(np.int64)
        packed <<= 32
        packed |= np.arange(len(keys), dtype="i")
        packed.sort()
        order = _joined("i", (packed[at : at + _SLAB] for at in range(0, len(keys), _SLAB)))
        del packed
    else:
        order = vector(sorted(range(len(keys)), key=keys.__getitem__))
    return Rows(tally(keys, length), take(values, order))
