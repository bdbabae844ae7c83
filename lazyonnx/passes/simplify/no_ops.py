"""Drops the nodes that change nothing. `fold` drops Identity and Cast; see also `chains`.

Dropout(x)                          in inference, if nothing reads the mask
Expand(x), Tile(x)                  if the result has the shape of x
Slice(x)                            the same, if no step is negative
Pad(x)                              if every amount is 0
Split(x)                            into one part
"""

from __future__ import annotations

from ...editor.builder import Builder
from ...ir.node import Node
from .matching import int_list, shape_of


def drop_dropout(dropout: Node, b: Builder) -> str | None:
    if b.attribute(dropout, "is_test", 1) != 1 or b.attribute(dropout, "training_mode", 0) != 0:
        return None
    if any(b.consumers(mask) or b.is_output(mask) for mask in dropout.outputs[1:] if mask):
        return None
    return dropout.inputs[0]


def drop_if_same_shape(node: Node, b: Builder) -> str | None:
    shape = shape_of(b, node.inputs[0])
    return node.inputs[0] if shape is not None and shape == shape_of(b, node.outputs[0]) else None


def drop_whole_slice(node: Node, b: Builder) -> str | None:
    if drop_if_same_shape(node, b) is None:
        return None
    steps = int_list(b, node, "steps", ())
    return None if steps is None or any(step < 1 for step in steps) else node.inputs[0]


def drop_empty_pad(pad: Node, b: Builder) -> str | None:
    pads = int_list(b, pad, "pads")
    return None if pads is None or any(pads) else pad.inputs[0]


def drop_single_split(split: Node, b: Builder) -> str | None:
    return split.inputs[0] if len(split.outputs) == 1 else None
