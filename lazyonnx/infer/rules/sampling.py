"""Operators that resample images."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ..call import Call, Outputs, rule
from ..contents import float32
from ..dims import Dim, Expr
from ..values import Shape, dims_text
from .fractions import rounds_true


@rule("Resize Upsample")
def resize(call: Call) -> Outputs:
    sized = call.has(3) and call.input(3).shape != (0,)
    if call.input(0).shape is None and not call.attribute("axes", None):
        rank = len(call.vector(3 if sized else 2 if call.opset > 10 else 1))
        source = call.shape(0, rank) if rank else call.shape(0)
    else:
        source = call.shape(0)
    shape = list(source)
    axes = call.axes(call.attribute("axes", None) or range(len(shape)), len(shape))
    given = call.vector(3, len(axes)) if sized else _scales(call, len(axes))
    has_scales = call.has(2) and call.input(2).shape != (0,)
    if sized and has_scales and not isinstance(call.shape(3, 1)[0], int):
        given = (None,) * len(axes)  # either input may be the empty one
    call.require(len(given) == len(axes), f"cannot resize {dims_text(source)} by {list(given)}")
    old = [source[axis] for axis in axes]
    if sized:
        new = _fitted(old, given, call.attribute("keep_aspect_ratio_policy", "stretch"))
    elif call.attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize":
        new = [None] * len(axes)  # the specification scales the crop, and onnxruntime the whole
    else:
        new = [_scaled(call, size, scale) for size, scale in zip(old, given, strict=True)]
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = size
    return tuple(shape)


def _scales(call: Call, count: int) -> Shape:
    if call.opset < 7:
        return 1.0, 1.0, call.attribute("height_scale"), call.attribute("width_scale")
    if call.opset < 9:
        return tuple(call.attribute("scales"))
    return call.vector(2 if call.op_type == "Resize" and call.opset > 10 else 1, count)


def _scaled(call: Call, size: Dim, scale: Any) -> Dim | None:
    """`size * scale` rounded down, unless float32 and float64 give different sizes."""
    if not isinstance(scale, float):
        return size * scale if isinstance(scale, Expr) else None
    if isinstance(size, int):
        new = int(size * scale)
        return new if new == int(float32(float32(size) * scale)) else call.context.disputed(new)
    ratio = Fraction(scale).limit_denominator(1024)
    # A scale just under its ratio could round a whole product down.
    if float32(float(ratio)) != scale or Fraction(scale) < ratio:
        return None
    whole = size * ratio.numerator % ratio.denominator == 0
    return size * ratio.numerator // ratio.denominator if whole or rounds_true(ratio) else None


def _fitted(old: list[Any], sizes: Shape, policy: str) -> list[Any]:
    if policy == "stretch":
        return list(sizes)
    if not all(isinstance(size, int) for size in (*old, *sizes)):
        return [None] * len(old)
    pick = min if policy == "not_larger" else max
    scale = pick(float32(new / was) for was, new in zip(old, sizes, strict=True))
    return [math.floor(float32(scale * was) + 0.5) for was in old]


@rule("GridSample")
def grid_sample(call: Call) -> Outputs:
    rank = len(call.input(1).shape or call.shape(0))
    return call.shape(0, rank)[:2] + call.shape(1, rank)[1:-1]


@rule("AffineGrid")
def affine_grid(call: Call) -> Outputs:
    batch, _, *sizes = call.vector(1)
    return (call.shape(0, 3)[0] if batch is None else batch, *sizes, len(sizes))


@rule("RoiAlign")
def roi_align(call: Call) -> Outputs:
    size = call.attribute("output_height"), call.attribute("output_width")
    return (call.shape(1, 2)[0], call.shape(0, 4)[1], *size)


@rule("MaxRoiPool")
def roi_pool(call: Call) -> Outputs:
    return (call.shape(1, 2)[0], call.shape(0, 4)[1], *call.attribute("pooled_shape"))


@rule("ImageDecoder")
def decode_image(call: Call) -> Outputs:
    return None, None, 1 if call.attribute("pixel_format") == "Grayscale" else 3
