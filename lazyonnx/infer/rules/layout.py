"""Operators that rearrange, join, split or repeat the elements of tensors."""

from __future__ import annotations

import math
from operator import add
from typing import Any

from ..call import Call, Outputs, rule
from ..contents import expanded, filled, is_small, picked, strides_of, taken
from ..dims import ceil_divide, combined, product
from ..ordering import collapsed, equal
from ..values import Shape, Value, dims_text


def rearranged(call: Call, shape: Shape) -> Outputs:
    """The first input's elements, in their order, in another shape."""
    if is_small(shape) and (elements := call.contents(0)) is not None:
        return filled(call.input(0).dtype, shape, elements)
    return shape


@rule("Shape")
def shape_of(call: Call) -> Outputs:
    if (shape := call.input(0).shape) is None:
        return (None,)
    dims = shape[call.attribute("start", 0) : call.attribute("end", len(shape))]
    return call.integers((len(dims),), dims)


@rule("Size")
def size_of(call: Call) -> Outputs:
    shape = call.input(0).shape
    return () if shape is None else call.integers((), [product(shape)])


@rule("Flatten")
def flatten(call: Call) -> Outputs:
    shape, axis = call.input(0).shape, call.attribute("axis")
    if shape is None:
        return (1 if axis == 0 else None, None)
    axis = axis if axis == len(shape) else call.axis(axis, len(shape))
    return rearranged(call, (product(shape[:axis]), product(shape[axis:])))


@rule("Squeeze")
def squeeze(call: Call) -> Outputs:
    shape, listed = call.shape(0), call.listed("axes", 1)
    if listed is None:
        if any(equal(dim, 1) is None for dim in shape):
            return None
        return rearranged(call, tuple(dim for dim in shape if dim != 1))
    if not listed:  # runtimes differ on whether an empty list means all axes or none
        return shape if all(equal(dim, 1) is False for dim in shape) else None
    if not all(isinstance(axis, int) for axis in listed):
        return (None,) * (len(shape) - 1) if len(listed) == 1 else None  # two may be one axis
    axes = call.axes(listed, len(shape))
    for axis in axes:
        fault = f"cannot squeeze axis {axis} of {dims_text(shape)}"
        call.require(equal(shape[axis], 1) is not False, fault)
    return rearranged(call, tuple(dim for axis, dim in enumerate(shape) if axis not in axes))


@rule("Unsqueeze")
def unsqueeze(call: Call) -> Outputs:
    shape, listed = call.shape(0), call.listed("axes", 1)
    if listed is None:
        return None
    rank = len(shape) + len(listed)
    if not all(isinstance(axis, int) for axis in listed):
        return (None,) * rank
    axes, dims = call.axes(listed, rank), iter(shape)
    call.require(len(set(axes)) == len(axes), f"lists an axis twice in {list(listed)}")
    return rearranged(call, tuple(1 if axis in axes else next(dims) for axis in range(rank)))


@rule("Transpose")
def transpose(call: Call) -> Outputs:
    order = call.attribute("perm", None)
    if order and call.input(0).shape is None:
        return (None,) * len(order)
    source = call.shape(0)
    order = order or range(len(source))[::-1]
    fault = f"cannot permute {dims_text(source)} by {list(order)}"
    call.require(sorted(order) == list(range(len(source))), fault)
    shape = tuple(source[axis] for axis in order)
    if (elements := call.contents(0)) is None:
        return shape
    strides = strides_of(source)
    offsets = ([index * strides[axis] for index in range(source[axis])] for axis in order)
    return filled(call.input(0).dtype, shape, picked(elements, offsets))


def concatenated(call: Call, shapes: list[Shape | None], axis: int) -> Shape | None:
    """The shape of tensors that are joined along `axis`."""
    known = [shape for shape in shapes if shape is not None]
    if not known:
        return None
    axis = call.axis(axis, len(known[0]))
    for other in known:
        fault = f"cannot join {dims_text(known[0])} and {dims_text(other)}"
        call.require(len(other) == len(known[0]), fault)
    # onnxruntime passes over an empty input whatever its other dims are.
    full = [shape for shape in known if 0 not in shape] or known
    dims: list[Any] = list(full[0])
    for other in full[1:]:
        for at in range(len(dims)):
            if at != axis:
                dims[at] = call.same(dims[at], other[at], "cannot join", full[0], other)
    total = combined(add, [None if shape is None else shape[axis] for shape in shapes])
    dims[axis] = total and collapsed(total)
    return tuple(dims)


@rule("Concat")
def concat(call: Call) -> Outputs:
    indices, axis = range(len(call.inputs)), call.attribute("axis", 1)
    shape = concatenated(call, [call.input(index).shape for index in indices], axis)
    if shape is None or not is_small(shape) or not any(map(call.has_contents, indices)):
        return shape
    rows = math.prod(shape[:axis])
    parts = [call.elements(index) for index in indices]
    elements = (
        element
        for row in range(rows)
        for part in parts
        for element in part[row * len(part) // rows : (row + 1) * len(part) // rows]
    )
    return filled(call.input(0).dtype, shape, elements)


@rule("Split")
def split(call: Call) -> Outputs:
    shape, count = call.shape(0), call.output_count
    axis = call.axis(call.attribute("axis", 0), len(shape))
    sizes: Any = call.listed("split", 1)
    if not sizes:
        whole = shape[axis]
        part = ceil_divide(whole, count) if call.opset >= 18 else whole // count
        sizes = [part] * (count - 1) + [whole - part * (count - 1) if call.opset >= 18 else part]
    fault = f"cannot split axis {axis} of {dims_text(shape)} into {dims_text(tuple(sizes))}"
    call.require(len(sizes) == count, f"{fault} for {count} outputs")
    call.require(None in sizes or equal(sum(sizes), shape[axis]) is not False, fault)
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    if not all(map(is_small, shapes)) or (elements := call.contents(0)) is None:
        return list(shapes)
    outputs: list[Value | Shape | None] = []
    for index, piece in enumerate(shapes):
        chosen = range(sum(sizes[:index]), sum(sizes[: index + 1]))
        outputs.append(filled(call.input(0).dtype, piece, taken(elements, shape, {axis: chosen})))
    return outputs


@rule("Expand")
def expand(call: Call) -> Outputs:
    shape = call.broadcast(call.shape(0), call.vector(1))
    if is_small(shape) and (elements := call.contents(0)) is not None:
        return filled(call.input(0).dtype, shape, expanded(elements, call.shape(0), shape))
    return shape


@rule("Tile")
def tile(call: Call) -> Outputs:
    if call.opset < 6:
        return (None,) * len(call.shape(0))
    if (source := call.input(0).shape) is None:
        return (None,) * len(call.vector(1))
    repeats = call.vector(1, len(source))
    fault = f"cannot tile {dims_text(source)} by {dims_text(repeats)}"
    call.require(len(repeats) == len(source), fault)
    shape = tuple(None if n is None else dim * n for dim, n in zip(source, repeats, strict=True))
    if is_small(shape) and (elements := call.contents(0)) is not None:
        indices = {axis: [*range(source[axis])] * n for axis, n in enumerate(repeats)}
        return filled(call.input(0).dtype, shape, taken(elements, source, indices))
    return shape


@rule("Pad")
def pad(call: Call) -> Outputs:
    shape = list(call.shape(0))
    listed = call.vector(3) if call.has(3) else range(len(shape))
    if not all(isinstance(axis, int) for axis in listed):
        return (None,) * len(shape)
    axes = call.axes(listed, len(shape))
    if call.opset < 11:
        pads = call.attribute("paddings" if call.opset < 2 else "pads")
    else:
        pads = call.vector(1, 2 * len(axes))
    fault = f"cannot pad {dims_text(call.shape(0))} by {dims_text(pads)}"
    call.require(len(pads) == 2 * len(axes), fault)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = None if None in (before, after) else shape[axis] + before + after
    return tuple(shape)


@rule("CenterCropPad")
def center_crop_pad(call: Call) -> Outputs:
    shape = list(call.shape(0))
    axes = call.axes(call.attribute("axes", range(len(shape))), len(shape))
    for axis, size in zip(axes, call.vector(1, len(axes)), strict=True):
        shape[axis] = size
    return tuple(shape)


@rule("DepthToSpace")
def depth_to_space(call: Call) -> Outputs:
    batch, channels, height, width = call.shape(0, rank=4)
    block = call.attribute("blocksize")
    return batch, channels // (block * block), height * block, width * block


@rule("SpaceToDepth")
def space_to_depth(call: Call) -> Outputs:
    batch, channels, height, width = call.shape(0, rank=4)
    block = call.attribute("blocksize")
    return batch, channels * block * block, height // block, width // block
