"""Operators that select elements: by ranges, by indices, or by the values themselves."""

from __future__ import annotations

from typing import Any

from ..call import Call, NotKnownError, Outputs, rule
from ..contents import filled, is_small, taken
from ..dims import Dim, Expr, ceil_divide, product, symbol
from ..ordering import at_most, maximum, minimum, substitute
from ..values import dims_text

_FAR = 2**31 - 1
"""Exporters write this index, or a larger one, for "to the end"."""


@rule("Slice")
def slice_(call: Call) -> Outputs:
    source = call.shape(0)
    try:
        listed = call.listed("axes", 3)
        if listed is None:
            listed = tuple(range(len(call.listed("starts", 1) or ())))
    except NotKnownError:  # not even how many axes there are
        listed = (None,)
    if not all(isinstance(axis, int) for axis in listed):
        return (None,) * len(source)
    axes = call.axes(listed, len(source))
    if call.opset < 10:
        starts, ends = call.attribute("starts"), call.attribute("ends")
    else:
        starts, ends = call.vector(1, len(axes)), call.vector(2, len(axes))
    steps = call.vector(4, len(axes)) if call.has(4) else (1,) * len(axes)
    shape, chosen = list(source), {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        call.require(step != 0, "has a step of 0")
        size = source[axis]
        if start is None or end is None or not isinstance(step, int):
            shape[axis] = None
        elif step < 0 and isinstance(end, int) and end >= _FAR:
            shape[axis] = None  # empty by the specification, but not in onnxruntime
        elif all(isinstance(each, int) for each in (size, start, end)):
            # Unlike Python, ONNX clamps a start before the first element to that element.
            chosen[axis] = range(size)[max(start, -size) : end : step]
            shape[axis] = len(chosen[axis])
        else:
            shape[axis] = _length_given_size(size, start, end, step)
    if len(chosen) == len(axes) and (elements := call.contents(0)) is not None:
        return filled(call.input(0).dtype, tuple(shape), taken(elements, source, chosen))
    return tuple(shape)


def _length_given_size(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    """`_length`, helped by the fact that a size such as `2*n - 1` makes `n` at least 1."""
    if isinstance(size, Expr) and len(size.terms) == 2 and (constant := size.terms.get((), 0)) < 0:
        name = min(size.symbols)
        if (times := size.terms.get(next(iter(symbol(name).terms)), 0)) > 0:
            least = -((constant - int(max(0, size.bounds[0]))) // times)
            shifted = (substitute(dim, {name: symbol(name) + least}) for dim in (size, start, end))
            length = _length(*shifted, step=step)
            return length and substitute(length, {name: symbol(name) - least})
    return _length(size, start, end, step=step)


def _length(*dims: Dim, step: int) -> Dim | None:
    size, start, end = dims
    first, last = _position(start, size), _position(end, size)
    if first is None or last is None:
        return None
    if step > 0:
        # The least of every difference between an upper and a lower limit.
        span = minimum(minimum(last, size) - maximum(first, 0), size)
        if at_most(start, -1) and at_most(size, last):
            span = size if first == -1 else minimum(size - first, size)
    else:
        span = minimum(maximum(first, 0), size - 1) - maximum(last, -1)
    if span == size:
        return ceil_divide(size, abs(step))
    return ceil_divide(maximum(span, 0), abs(step))


def _position(index: Dim, size: Dim) -> Dim | None:
    """Where an index points, before clamping. None if its sign is not known."""
    if isinstance(index, int) and abs(index) >= _FAR:
        return size if index > 0 else -1
    if at_most(0, index):
        return index
    return index + size if at_most(index, -1) else None


@rule("Gather")
def gather(call: Call) -> Outputs:
    source, indices = call.shape(0), call.shape(1)
    axis = call.axis(call.attribute("axis"), len(source))
    shape = (*source[:axis], *indices, *source[axis + 1 :])
    if not is_small(shape) or not call.has_contents(0) or not call.has_contents(1):
        return shape
    chosen: Any = call.elements(1)
    if not all(isinstance(index, int) for index in chosen):
        return shape
    size = source[axis]
    fault = f"takes {list(chosen)} from axis {axis} of {dims_text(source)}"
    call.require(all(-size <= index < size for index in chosen), fault)
    elements = taken(call.elements(0), source, {axis: [index % size for index in chosen]})
    return filled(call.input(0).dtype, shape, elements)


@rule("GatherElements")
def gather_elements(call: Call) -> Outputs:
    if call.input(1).shape is None:
        return (None,) * len(call.shape(0))
    return call.shape(1)


@rule("GatherND")
def gather_nd(call: Call) -> Outputs:
    source, (*leading, depth) = call.shape(0), call.shape(1)
    if not isinstance(depth, int):
        return None
    used = call.attribute("batch_dims", 0) + depth
    fault = f"cannot index {dims_text(source)} with {dims_text(call.shape(1))}"
    call.require(used <= len(source), fault)
    return (*leading, *source[used:])


@rule("Compress")
def compress(call: Call) -> Outputs:
    if (axis := call.attribute("axis", None)) is None:
        return (None,)
    return call.with_dim(call.shape(0), axis, None)


@rule("NonZero")
def non_zero(call: Call) -> Outputs:
    shape = call.input(0).shape
    # For a scalar, the specification has no rows and onnxruntime has one.
    return (len(shape) if shape else None, None)


@rule("NonMaxSuppression")
def non_max_suppression(call: Call) -> Outputs:
    return (None, 3)


@rule("Unique")
def unique(call: Call) -> Outputs:
    shape, axis, count = call.input(0).shape, call.attribute("axis", None), call.new_symbol()
    if axis is None:
        return [(count,), (count,), (None if shape is None else product(shape),), (count,)]
    if shape is None:
        return [None, (count,), (None,), (count,)]
    return [call.with_dim(shape, axis, count), (count,), (shape[axis],), (count,)]


@rule("TopK")
def top_k(call: Call) -> Outputs:
    count = call.attribute("k") if call.opset < 10 else call.scalar(1)
    count = call.new_symbol() if count is None else count
    shape = call.with_dim(call.shape(0), call.attribute("axis"), count)
    return [shape, shape]


@rule("OneHot")
def one_hot(call: Call) -> Outputs:
    shape, depth = call.shape(0), call.scalar(1)
    axis = call.axis(call.attribute("axis"), len(shape) + 1)
    return (*shape[:axis], int(depth) if isinstance(depth, float) else depth, *shape[axis:])
