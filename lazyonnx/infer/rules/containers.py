"""Sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..contents import MOST
from ..dims import symbol
from ..values import UNKNOWN, Value, bare, from_type, join
from .layout import concatenated


def sequence_of(items: Sequence[Value], dtype: DataType = DataType.UNDEFINED) -> Value:
    """The sequence of exactly these items. `dtype` serves if there are none."""
    items = [bare(item) for item in items]
    element = reduce(join, items) if items else Value(dtype)
    return Value(
        kind="sequence", element=element, items=tuple(items) if len(items) <= MOST else None
    )


def element_of(container: Value) -> Value:
    return container.element or UNKNOWN


def _position(call: Call, index: int, default: int, count: int) -> int | None:
    position = call.scalar(index) if call.has(index) else default
    return position if isinstance(position, int) and -count <= position <= count else None


@rule("SequenceEmpty")
def empty(call: Call) -> Outputs:
    return sequence_of([], DataType(call.attribute("dtype", DataType.FLOAT)))


@rule("SequenceConstruct")
def construct(call: Call) -> Outputs:
    return sequence_of([call.input(index) for index in range(len(call.inputs))])


@rule("SequenceInsert")
def insert(call: Call) -> Outputs:
    items, item = call.input(0).items, bare(call.input(1))
    if items is not None and (at := _position(call, 2, len(items), len(items))) is not None:
        return sequence_of([*items[:at], item, *items[at:]])
    return Value(kind="sequence", element=join(element_of(call.input(0)), item))


@rule("SequenceErase")
def erase(call: Call) -> Outputs:
    items, element = list(call.input(0).items or ()), element_of(call.input(0))
    if items and (at := _position(call, 1, -1, len(items))) is not None:
        del items[at]
        return sequence_of(items, element.dtype)
    return Value(kind="sequence", element=element)


@rule("SequenceAt")
def item_at(call: Call) -> Outputs:
    items = call.input(0).items
    if items and (at := _position(call, 1, 0, len(items))) is not None:
        return items[at]
    return element_of(call.input(0))


@rule("SequenceLength")
def length(call: Call) -> Outputs:
    items = call.input(0).items
    return () if items is None else call.integers((), [len(items)])


@rule("SplitToSequence")
def split_to_sequence(call: Call) -> Outputs:
    dtype, shape = call.input(0).dtype, call.input(0).shape
    if shape is None:
        return Value(kind="sequence", element=Value(dtype))
    axis = call.axis(call.attribute("axis"), len(shape))
    keep, whole = call.has(1) or call.attribute("keepdims"), shape[axis]
    if call.has(1) and not call.attribute("keepdims") and call.input(1).shape in (None, ()):
        return Value(kind="sequence", element=Value(dtype))  # onnxruntime may drop the axis

    def piece(size: Any) -> Value:
        return Value(dtype, (*shape[:axis], *([size] if keep else []), *shape[axis + 1 :]))

    if call.input(1).shape and call.has_contents(1):
        return sequence_of([piece(size) for size in call.vector(1)], dtype)
    step = call.scalar(1) if call.has(1) else 1
    if isinstance(step, int) and isinstance(whole, int) and 0 < whole <= step * MOST:
        return sequence_of([piece(min(step, whole - at)) for at in range(0, whole, step)], dtype)
    even = isinstance(step, int) and step > 0 and whole % step == 0
    return Value(kind="sequence", element=piece(step if even else None))


@rule("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Outputs:
    items, element = call.input(0).items, element_of(call.input(0))
    if element.shape is None:
        return Value(element.dtype)
    axis = call.attribute("axis")
    if call.attribute("new_axis"):
        axis = call.axis(axis, len(element.shape) + 1)
        count = None if items is None else len(items)
        return Value(element.dtype, (*element.shape[:axis], count, *element.shape[axis:]))
    if items and not any(item.shape is None or None in item.shape for item in items):
        return Value(element.dtype, concatenated(call, [item.shape for item in items], axis))
    return Value(element.dtype, call.with_dim(element.shape, axis, None))


@rule("Optional")
def optional(call: Call) -> Outputs:
    inner = bare(call.input(0)) if call.has(0) else from_type(call.attribute("type"), symbol)
    return Value(kind="optional", element=inner)


@rule("OptionalGetElement")
def get_element(call: Call) -> Outputs:
    value = call.whole(0)
    return element_of(value) if value.kind == "optional" else value


@rule("OptionalHasElement")
def has_element(call: Call) -> Outputs:
    return ()
