"""Operators that slide a window: convolutions, pools and transforms of signals."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ..call import Call, ContradictionError, Outputs, rule
from ..dims import Dim, at_least, ceil_divide, product, terms_of
from ..ordering import at_most, maximum, minimum, operands
from ..values import Shape, dims_text


def _window(call: Call, kernel: Shape) -> list[tuple[Dim, int, int, int]]:
    """For each spatial axis: the dilated kernel's extent, the stride, and the two pads."""
    count = len(kernel)
    dilations = call.attribute("dilations", None) or (1,) * count
    strides = call.attribute("strides", None) or (1,) * count
    pads = call.attribute("pads", None) or (0,) * 2 * count
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:count], pads[count:], strict=True))


def _slid(call: Call, shape: Shape, kernel: Shape, pool: bool = False) -> list[Any]:
    """The number of windows along each spatial axis."""
    fault = f"cannot slide a kernel of {dims_text(kernel)} over {dims_text(shape)}"
    call.require(len(kernel) == len(shape) - 2, fault)
    padding, ceil = call.attribute("auto_pad", ""), call.attribute("ceil_mode", 0)
    counts: list[Any] = []
    for size, width, (extent, stride, before, after) in zip(
        shape[2:], kernel, _window(call, kernel), strict=True
    ):
        if padding == "VALID":
            before = after = 0
        spare = before + after - extent
        count: Dim | None
        if padding.startswith("SAME"):
            count = ceil_divide(size, stride)
            if ceil and call.opset < 22 and not at_most(stride, extent):
                count = None
            elif pool and extent != width:  # onnxruntime pads a pool as if it were not dilated
                count = None if ceil else call.context.disputed(count)
        elif not pool:
            call.require(not at_most(size + spare, -1), fault)
            count = at_least(1, (size + spare) // stride + 1)
        elif ceil:
            # No window starts in the padding at the end. Before opset 22, `onnx` counts one there.
            steps, inside = ceil_divide(size + spare, stride), (size + before - 1) // stride
            agreed = call.opset >= 22 or at_most(stride, extent - after) or at_most(steps, inside)
            count = minimum(steps, inside) + 1 if agreed else call.context.disputed(steps + 1)
        else:
            count = _pool_count(size, spare, stride)
        counts.append(count)
    return counts


def _pool_count(size: Dim, spare: Dim, stride: int) -> Dim:
    """Runtimes divide toward zero, so a window that is too wide by less than a stride counts."""
    room = at_least(1, size) + spare  # an empty axis cannot be pooled
    if stride == 1 or at_most(0, room):
        return room // stride + 1
    # Taking a maximum apart keeps the dim short through a chain of pools.
    offset = terms_of(size).get((), 0)
    sizes = [each + offset for each in operands("max", size - offset)]
    least = 1 - stride - spare  # the smallest size that has a window
    if at_most(least, at_least(1, size)):
        return reduce(maximum, [1, *((each + spare) // stride + 1 for each in sizes)])
    sizes = [each for each in sizes if not at_most(each + 1, least)]
    whole = [(each + spare) // stride + 1 for each in sizes]
    return reduce(maximum, [0, *whole, *(minimum(1, each // least) for each in sizes)])


@rule("Conv ConvInteger DeformConv QLinearConv")
@rule("FusedConv", "com.microsoft")
def convolution(call: Call) -> Outputs:
    at = 3 if call.op_type == "QLinearConv" else 1
    rank = len(call.input(at).shape or call.shape(0))
    shape, weights = call.input(0).shape or call.shape(0, rank), call.shape(at, rank)
    channels = weights[1] * call.attribute("group", 1)
    if len(shape) != rank:
        raise ContradictionError(f"cannot convolve {call.input(0)} with {call.input(at)}")
    call.same(shape[1], channels, "cannot convolve", shape, weights)
    kernel = call.attribute("kernel_shape", None) or weights[2:]
    return (shape[0], weights[0], *_slid(call, shape, kernel))


@rule("AveragePool LpPool MaxPool")
def pool(call: Call) -> Outputs:
    kernel = call.attribute("kernel_shape")
    source = call.shape(0, len(kernel) + 2)
    shape = (*source[:2], *_slid(call, source, kernel, pool=True))
    return [shape, shape]


@rule("ConvTranspose")
def transposed_convolution(call: Call) -> Outputs:
    rank = len(call.input(1).shape or call.shape(0))
    shape, weights = call.shape(0, rank), call.shape(1, rank)
    call.same(shape[1], weights[0], "cannot convolve", shape, weights)
    leading = shape[0], weights[1] * call.attribute("group")
    if given := call.attribute("output_shape", None):
        return (*leading, *given[2 - rank :])
    padding = call.attribute("auto_pad")
    windows = _window(call, call.attribute("kernel_shape", None) or weights[2:])
    extras = call.attribute("output_padding", None) or (0,) * (rank - 2)
    sizes = []
    for size, extra, (extent, stride, *pads) in zip(shape[2:], extras, windows, strict=True):
        full = stride * (size - 1) + extra + extent
        if padding.startswith("SAME"):
            # onnxruntime trims the result to `size * stride`. `onnx` adds `output_padding` to that.
            by_onnx = minimum(full, size * stride + extra)
            agreed = not extra or at_most(extent + extra, stride)
            sizes.append(by_onnx if agreed else call.context.disputed(by_onnx))
        else:
            sizes.append(full if padding == "VALID" else full - sum(pads))
    return (*leading, *sizes)


@rule("MaxUnpool")
def unpool(call: Call) -> Outputs:
    kernel = call.attribute("kernel_shape")
    if call.has(2):
        return call.vector(2, len(kernel) + 2)
    shape = call.shape(0, len(kernel) + 2)
    sizes = (
        (size - 1) * stride + extent - before - after
        for size, (extent, stride, before, after) in zip(
            shape[2:], _window(call, kernel), strict=True
        )
    )
    return (*shape[:2], *sizes)


@rule("Col2Im")
def columns_to_image(call: Call) -> Outputs:
    (batch, rows, _), image = call.shape(0, 3), call.vector(1)
    block = call.vector(2, len(image))
    return (batch, None if None in block else rows // product(block), *image)


@rule("CausalConvWithState")
def causal_convolution(call: Call) -> Outputs:
    shape, width = call.shape(0, 3), call.shape(1, 3)[2]
    return [shape, (*shape[:2], (width - 1) * call.attribute("dilation", 1))]


@rule("DFT")
def fourier_transform(call: Call) -> Outputs:
    shape = call.shape(0)
    inverse, one_sided = call.attribute("inverse"), call.attribute("onesided")
    parts = 1 if inverse and one_sided else 2
    axis = call.attribute("axis") if call.opset < 20 else call.scalar(2) if call.has(2) else -2
    if not isinstance(axis, int):
        resized = one_sided or call.has(1)
        return (*((None,) * (len(shape) - 1) if resized else shape[:-1]), parts)
    size = shape[call.axis(axis, len(shape))]
    length = call.scalar(1) if call.has(1) else 2 * (size - 1) if parts == 1 else size
    if one_sided and not inverse and length is not None:
        length = length // 2 + 1
    return (*call.with_dim(shape, axis, length)[:-1], parts)


@rule("STFT")
def short_time_fourier_transform(call: Call) -> Outputs:
    (batch, size, *_), step = call.input(0).shape or call.shape(0, 3), call.scalar(1)
    length = call.scalar(3) if call.has(3) else None
    if length is None and call.has(2):
        (length,) = call.shape(2, 1)
    if length is None:
        return batch, None, None, 2
    frames = None if step is None else (size - length) // step + 1
    return batch, frames, length // 2 + 1 if call.attribute("onesided") else length, 2
