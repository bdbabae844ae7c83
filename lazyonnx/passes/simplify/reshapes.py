"""Gives a Reshape a constant target, and joins chains of nodes that only change a shape.

In a target, 0 copies the input's dim and -1 is what is left. With x of shape [N, T, 384]:

    Reshape(x, [N, T, 12, 32])      Reshape(x, [0, 0, 12, 32])
    Reshape(x, [N * T, 384])        Reshape(x, [-1, 384])
    Reshape(x, [N, T * 384])        stays: for an empty batch, [0, -1] has no answer
    Squeeze(Unsqueeze(x, 1), 1)     x
    Unsqueeze(Unsqueeze(x, 1), 2)   Unsqueeze(x, [1, 2])

https://onnx.ai/onnx/operators/onnx__Reshape.html
"""

from __future__ import annotations

from collections.abc import Sequence

from ...editor.builder import Builder
from ...infer.ordering import at_most
from ...infer.values import Shape
from ...ir.node import Node
from .matching import LONGEST_CHAIN, int_list, made_by, shape_of

RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def simplify_reshape(node: Node, b: Builder) -> Sequence[str] | str | None:
    sources = [node.inputs[0]]
    while len(sources) < LONGEST_CHAIN and (earlier := made_by(b, sources[-1], *RESHAPING)):
        sources.append(earlier.inputs[0])
    is_reshape = node.op_type == "Reshape" and len(node.inputs) == 2
    is_computed = is_reshape and b.constant(node.inputs[1]) is None
    given = (b.inferred(node.inputs[1]).contents if is_reshape else None) or ()
    allows_zero = is_reshape and b.attribute(node, "allowzero", 0) != 0
    # A -1 fails beside a dim of 0, except that onnxruntime works it out under `allowzero`.
    free = given.index(-1) if -1 in given and not allows_zero else None
    result = shape_of(b, node.outputs[0])

    for source in reversed(sources):  # the earliest spares the most nodes
        shape, joins = shape_of(b, source), source != node.inputs[0]
        if result is not None and result == shape:
            return source
        target = None if result is None else _constant_target(shape or (), result, free)
        if target is not None and (joins or is_computed):
            return _reshape(node, source, target, b)
        if joins and is_reshape and _copies_no_dim(node, given, b):
            return b.node(node.replace(inputs=[source, node.inputs[1]]))
    return _join_unsqueezes(node, b) if node.op_type == "Unsqueeze" else None


def _reshape(old: Node, source: str, target: list[int], b: Builder) -> Sequence[str] | str:
    if old.op_type != "Reshape" or len(old.inputs) != 2:
        return b.op("Reshape", source, shape=target)
    # It keeps its name and metadata, and loses `allowzero`.
    return b.node(old.replace(inputs=[source, b.add_constant(target)], attributes=[]))


def _constant_target(source: Shape, result: Shape, free: int | None) -> list[int] | None:
    """A target that gives `result` for every size with which the old one ran.

    `free` is the axis of a -1 in the old target, beside which no dim can have been 0.
    """
    target = []
    for axis, dim in enumerate(result):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        else:
            target.append(0 if source[axis : axis + 1] == (dim,) else -1)
    if -1 not in target:
        return target
    axis = target.index(-1)
    others = (*result[:axis], *result[axis + 1 :])
    is_safe = axis == free or all(at_most(1, dim) for dim in others)
    return target if is_safe and target.count(-1) == 1 else None


def _copies_no_dim(reshape: Node, given: Shape, b: Builder) -> bool:
    """Whether a Reshape's target means the same whatever the shape of its input."""
    if b.attribute(reshape, "allowzero") == 1:
        return True
    return bool(given) and all(dim == -1 or (dim is not None and at_most(1, dim)) for dim in given)


def _join_unsqueezes(last: Node, b: Builder) -> str | None:
    first, shape = made_by(b, last.inputs[0], "Unsqueeze"), b.inferred(last.outputs[0]).shape
    if first is None or not shape:
        return None
    inner, outer = int_list(b, first, "axes"), int_list(b, last, "axes")
    if not inner or not outer:
        return None
    added = {axis % len(shape) for axis in outer}
    kept = [axis for axis in range(len(shape)) if axis not in added]
    if not all(-len(kept) <= axis < len(kept) for axis in inner):
        return None
    return b.op("Unsqueeze", first.inputs[0], axes=sorted([*added, *(kept[at] for at in inner)]))
