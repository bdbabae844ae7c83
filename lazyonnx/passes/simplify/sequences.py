"""Turns a SplitToSequence whose items are only picked by SequenceAt into a Split.

    parts = SplitToSequence(x, 2)       a, b, c = Split(x, [2, 2, 1])       if x has 5 rows
    y = SequenceAt(parts, -1)           y = c

Without sizes, each item is one row, which `keepdims=0` squeezes.

https://onnx.ai/onnx/operators/onnx__SplitToSequence.html
"""

from __future__ import annotations

from ...editor.builder import Builder
from ...editor.editor import Editor
from ...graph.scopes import NodeRef
from ...ir.node import Node
from .matching import is_standard

_SIZES_AS_INPUT = 13
_MOST_PARTS = 1024


def split_without_sequence(editor: Editor, ref: NodeRef) -> None:
    b, node, sequence = editor.builder(ref.scope), ref.node, ref.node.outputs[0]
    axis, keepdims = b.attribute(node, "axis"), b.attribute(node, "keepdims")
    if not isinstance(axis, int) or keepdims not in (0, 1) or b.is_output(sequence):
        return
    if not (sizes := _sizes(node, axis, b)):
        return

    # Every reader must pick an item that is known.
    picks = []
    for reader in editor.consumers(ref.scope, sequence):
        if reader.node.op_type != "SequenceAt" or not is_standard(reader.node, b.opset):
            return
        position = editor.builder(reader).attribute(reader.node, "position")
        if not isinstance(position, int) or not -len(sizes) <= position < len(sizes):
            return
        if not editor.is_changed(reader.scope, reader.position):
            picks.append((reader, position))

    if b.opset >= _SIZES_AS_INPUT:
        inputs, attributes = [node.inputs[0], b.add_constant(sizes)], {}
    else:
        inputs, attributes = [node.inputs[0]], {"split": sizes}
    parts = b.node("Split", inputs, len(sizes), attributes={"axis": axis, **attributes})
    b.commit()
    for reader, position in picks:
        b, part = editor.builder(reader), parts[position]
        squeezes = not keepdims and not any(node.inputs[1:])
        b.commit(b.op("Squeeze", part, axes=[axis]) if squeezes else part)


def _sizes(node: Node, axis: int, b: Builder) -> list[int] | None:
    """The size of each item along the axis, if that is the same in every run."""
    split, shape = b.attribute(node, "split", 1), b.inferred(node.inputs[0]).shape or ()
    if isinstance(split, tuple):
        return [*split] if all(type(size) is int for size in split) else None
    # Given one size, onnxruntime obeys `keepdims=0`, which the specification ignores.
    if any(node.inputs[1:]) and not b.attribute(node, "keepdims"):
        return None
    whole = shape[axis] if -len(shape) <= axis < len(shape) else None
    if type(split) is not int or type(whole) is not int or not 0 < whole <= split * _MOST_PARTS:
        return None
    return [min(split, whole - start) for start in range(0, whole, split)]
