"""Joins chains of Transposes, of Slices and of Concats.

Transpose(Transpose(x, p), q)       Transpose(x, [p[i] for i in q]), or x if that moves no axis
Slice(Slice(x, axis 0), axis 1)     Slice(x, axes 0 and 1)
Concat(Concat(a, b), empty, c)      Concat(a, b, c), if both join along one axis
Concat(a)                           a
"""

from __future__ import annotations

from collections.abc import Sequence

from ...editor.builder import Builder
from ...ir.node import Node
from .matching import LONGEST_CHAIN, has_one_use, int_list, made_by


def join_transposes(last: Node, b: Builder) -> str | None:
    if (order := _permutation(last, b)) is None:
        return None
    source = last.inputs[0]
    for _ in range(LONGEST_CHAIN):
        earlier = made_by(b, source, "Transpose")
        first = None if earlier is None else _permutation(earlier, b)
        if earlier is None or first is None or len(first) != len(order):
            break
        source, order = earlier.inputs[0], [first[axis] for axis in order]
    if order == sorted(order):
        return source
    return None if source == last.inputs[0] else b.op("Transpose", source, perm=order)


def _permutation(transpose: Node, b: Builder) -> list[int] | None:
    shape = b.inferred(transpose.inputs[0]).shape
    reverse = None if shape is None else (*reversed(range(len(shape))),)
    order = int_list(b, transpose, "perm", reverse)
    if not order or sorted(order) != [*range(len(order))]:
        return None
    return [*order]


def join_slices(last: Node, b: Builder) -> str | None:
    first = made_by(b, last.inputs[0], "Slice")
    if first is None or not has_one_use(b, last.inputs[0]):
        return None
    inner, outer = _ranges(first, b), _ranges(last, b)
    if not inner or not outer or inner.keys() & outer.keys():
        return None
    ranges = inner | outer
    starts, ends, steps = zip(*ranges.values(), strict=True)
    stepped = {} if {*steps} == {1} else {"steps": steps}  # opset 9 has no steps
    source = first.inputs[0]
    return b.op("Slice", source, domain=None, starts=starts, ends=ends, axes=[*ranges], **stepped)


def _ranges(node: Node, b: Builder) -> dict[int, tuple[int, ...]] | None:
    """The start, end and step of a Slice for each axis, if they are constants."""
    shape = b.inferred(node.inputs[0]).shape
    starts, ends = int_list(b, node, "starts"), int_list(b, node, "ends")
    if not shape or starts is None or ends is None:
        return None
    axes = int_list(b, node, "axes", (*range(len(starts)),))
    steps = int_list(b, node, "steps", (1,) * len(starts))
    if axes is None or steps is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return {axis % len(shape): (starts[at], ends[at], steps[at]) for at, axis in enumerate(axes)}


def join_concats(concat: Node, b: Builder) -> Sequence[str] | None:
    axis = b.attribute(concat, "axis")
    if not isinstance(axis, int):
        return None
    parts: list[str] = []
    for name in concat.inputs:
        inner = made_by(b, name, "Concat")
        is_alike = inner is not None and b.attribute(inner, "axis") == axis
        if inner and is_alike and has_one_use(b, name) and concat.inputs.count(name) == 1:
            parts += inner.inputs
        elif not _is_empty(b, name, axis):
            parts.append(name)
    if len(parts) == 1:
        return parts
    if not parts or parts == [*concat.inputs]:
        return None
    return b.node(concat.replace(inputs=parts))


def _is_empty(b: Builder, name: str, axis: int) -> bool:
    shape = b.inferred(name).shape or ()
    return -len(shape) <= axis < len(shape) and shape[axis] == 0
