"""Where the sample index lies in a value, and the nodes that put it somewhere else.

A `Place` names an axis, and how many slices along it come before the sample index changes. For
two samples `a` and `b`, of three slices each:

    Place(axis, outer=1)    a0 a1 a2 b0 b1 b2
    Place(axis, outer=3)    a0 b0 a1 b1 a2 b2

Shapes are always those of the old batch. If that was 1, the index can be moved to any axis, since
an axis with one sample in it has the size that it always had. A larger batch is a factor of one
dim, and has to stay there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...editor.builder import Builder
from ...infer import Dim, product
from ...infer.dims import exact_quotient
from ...infer.values import Shape


class BatchError(Exception):
    """A node cannot take any batch. The message is a clause about the node."""


class Place(NamedTuple):
    axis: int
    outer: Dim = 1


class Operand(NamedTuple):
    """A value of the old model, and what stands for it in the new one."""

    name: str
    """Its name in the new model."""
    shape: Shape | None
    """Its old shape or, for a sequence or an optional, that of the tensors inside."""
    place: Place | None = None
    """None for a value that all samples share, which is computed as it was."""
    is_tensor: bool = True

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise BatchError("takes a value whose shape cannot be inferred")
        return self.shape


def places_after_reshape(source: Shape, place: Place, target: Shape, batch: int) -> list[Place]:
    """The places in `target` that have as many elements in front as `place` has in `source`."""
    in_front, places = product(source[: place.axis]) * place.outer, []
    for axis, dim in enumerate(target):
        outer = exact_quotient(in_front, product(target[:axis]))
        if outer and exact_quotient(dim, outer * batch) is not None:
            places.append(Place(axis, outer))
    return places


class BatchBuilder:
    """Adds nodes to one body. `count` names a vector of one entry: the new batch size."""

    def __init__(self, builder: Builder, batch: int, count: str) -> None:
        self.builder, self.op, self.batch, self.count = builder, builder.op, batch, count

    def scale_entry(self, sizes: str, length: int, at: int) -> str:
        """A vector of sizes, with one entry taken from the old batch to the new."""
        scaled = self.op("Mul", sizes, self._count_at(length, at, self.batch))
        return scaled if self.batch == 1 else self.op("Div", scaled, [self.batch] * length)

    def unscale_entry(self, sizes: str, length: int, at: int) -> str:
        """The inverse of `scale_entry`."""
        scaled = sizes if self.batch == 1 else self.op("Mul", sizes, [self.batch] * length)
        return self.op("Div", scaled, self._count_at(length, at, self.batch))

    def set_entry(self, sizes: str, length: int, at: int, size: int) -> str:
        """A vector of sizes, with one entry replaced."""
        if (stored := self.builder.constant(sizes)) is not None:
            return self.builder.add_constant(with_entry(stored.numpy().tolist(), at, size))
        others = self.op("Mul", sizes, with_entry([1] * length, at, 0))
        return self.op("Add", others, with_entry([0] * length, at, size))

    def number_samples(self, rank: int, axis: int) -> Operand:
        """Each sample's number, in a tensor whose other dims are 1."""
        zero, count, one = (self.op("Reshape", each, []) for each in ([0], self.count, [1]))
        numbers = self.op("Range", zero, count, one)
        name = self.op("Reshape", numbers, with_entry([1] * rank, axis, -1))
        return Operand(name, (1,) * rank, Place(axis))

    def add_leading_axes(self, value: Operand, count: int) -> Operand:
        assert value.place is not None
        name = self.op("Unsqueeze", value.name, axes=[*range(count)])
        place = value.place._replace(axis=value.place.axis + count)
        return Operand(name, (1,) * count + value.dims, place)

    def repeat(self, value: Operand, place: Place) -> Operand:
        """A shared value, once for each sample. The old samples' parts of it must be equal."""
        name, dims, (axis, outer) = value.name, value.dims, place
        if self.batch > 1:
            size, outer = require_fixed(dims[axis], outer)
            inner = size // outer // self.batch
            first = [at for at in range(size) if at // inner % self.batch == 0]
            name = self.op("Gather", name, first, axis=axis)
        name = self.op("Tile", name, self._count_at(len(dims), axis, 1))
        return Operand(name, dims, Place(axis))

    def broadcast(self, value: Operand, axis: int, size: Dim) -> Operand:
        """A batched value whose dim of 1 is repeated to `size`."""
        assert value.place is not None
        dims = with_entry(value.dims, axis, size)
        (size,) = require_fixed(size)
        name = self.op("Tile", value.name, with_entry([1] * len(dims), axis, size))
        return Operand(
            name, (*dims,), Place(axis, size) if value.place.axis == axis else value.place
        )

    def move(self, value: Operand, place: Place) -> Operand:
        """A batched value with its sample index in another place."""
        name, dims, old = value.name, value.dims, value.place
        assert old is not None
        if old == place:
            return value
        if dims[old.axis] == dims[place.axis] == 1:
            swapped = with_entry(range(len(dims)), old.axis, place.axis)
            name = self.op("Transpose", name, perm=with_entry(swapped, place.axis, old.axis))
            return Operand(name, dims, place)
        sample = with_entry(dims, old.axis, dims[old.axis] // self.batch)
        if exact_quotient(sample[place.axis], place.outer) is None:
            raise BatchError("takes values whose samples are in different orders")
        before, after = (product(sample[: each.axis]) * each.outer for each in (old, place))
        if before != after:  # the index goes to the very front, and from there to its place
            if before != 1:
                name = self._reshape(name, (before, self.batch, product(sample) // before), 1)
                name = self.op("Transpose", name, perm=[1, 0, 2])
            if after != 1:
                name = self._reshape(name, (self.batch, after, product(sample) // after), 0)
                name = self.op("Transpose", name, perm=[1, 0, 2])
        return Operand(self._reshape(name, dims, place.axis), dims, place)

    def _reshape(self, name: str, dims: Shape, axis: int) -> str:
        """A Reshape to `dims`, with the batch in `axis`. Its -1 can stand for one open dim."""
        free = next((at for at, dim in enumerate(dims) if not is_fixed([dim])), axis)
        target = with_entry(dims, free, -1)
        require_fixed(*dims[:free], *dims[free + 1 :])
        if free == axis:
            return self.op("Reshape", name, target)
        sizes = self.builder.add_constant(target)
        return self.op("Reshape", name, self.scale_entry(sizes, len(dims), axis))

    def _count_at(self, length: int, at: int, others: int) -> str:
        """A vector that has the new batch size as one entry."""
        parts = [part for part in ([others] * at, self.count, [others] * (length - at - 1)) if part]
        return self.op("Concat", *parts, axis=0) if length > 1 else self.count


def with_entry(entries: Sequence[Dim], at: int, entry: Dim) -> list[int]:
    return [*entries[:at], entry, *entries[at + 1 :]]  # type: ignore[list-item]


def is_fixed(sizes: Sequence[object]) -> bool:
    """Whether all are numbers. A 0 does not count, since a Reshape would misread it."""
    return all(isinstance(size, int) and size > 0 for size in sizes)


def require_fixed(*sizes: Dim) -> list[int]:
    if not is_fixed(sizes):
        raise BatchError("needs the samples rearranged, which takes fixed sizes")
    return [*sizes]  # type: ignore[list-item]
