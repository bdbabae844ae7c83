"""Folds a Pad into the Conv after it.

    Conv(Pad(x, [0, 0, 1, 1, 0, 0, 2, 2]), w, pads=[1, 1, 1, 1]) = Conv(x, w, pads=[2, 2, 3, 3])

The Pad must add zeros, to spatial axes only, and the Conv must not choose its own padding.

https://onnx.ai/onnx/operators/onnx__Pad.html
"""

from __future__ import annotations

from ...editor.builder import Builder
from ...ir.node import Node
from .matching import int_list, made_by


def fold_pad(conv: Node, b: Builder) -> tuple[str, ...] | None:
    pad = made_by(b, conv.inputs[0], "Pad")
    if pad is None or b.attribute(conv, "auto_pad") not in ("NOTSET", "VALID"):
        return None
    amounts = _zero_padding(pad, b)
    if not amounts or min(amounts) < 0:
        return None
    before, after = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    spatial = before[2:] + after[2:]
    own = int_list(b, conv, "pads", (0,) * len(spatial))
    if any(before[:2] + after[:2]) or not own or len(own) != len(spatial):
        return None
    attributes = {name: each for name, each in conv.attributes.items() if name != "auto_pad"}
    pads = [mine + added for mine, added in zip(own, spatial, strict=True)]
    inputs = [pad.inputs[0], *conv.inputs[1:]]
    return b.node(conv.replace(inputs=inputs, attributes={**attributes, "pads": pads}))


def _zero_padding(pad: Node, b: Builder) -> list[int] | None:
    """How many zeros a Pad adds before each axis, and then after each. None if it adds others."""
    fill = b.attribute(pad, "constant_value", b.attribute(pad, "value", 0))
    pads, axes = int_list(b, pad, "pads"), int_list(b, pad, "axes", ())
    if b.attribute(pad, "mode") != "constant" or fill not in (0, (0,)) or not pads or axes is None:
        return None
    if not axes:
        return [*pads]
    rank = len(b.inferred(pad.inputs[0]).shape or ())
    if not rank or len(pads) != 2 * len(axes):
        return None
    amounts = [0] * (2 * rank)
    for at, axis in enumerate(axes):
        amounts[axis % rank], amounts[rank + axis % rank] = pads[at], pads[len(axes) + at]
    return amounts
