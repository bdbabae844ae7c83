"""Whether a shared value that has a part for each old sample has the same part for all of them."""

from __future__ import annotations

from math import prod

from ...editor.editor import Editor
from ...graph.scopes import Scope
from ...infer.call import NotKnownError
from ...ir.opsets import domain_of
from .batch_axis import Place, places_after_reshape, require_fixed
from .operator_rules import UNDECIDED, TypedNode


def is_same_for_each_sample(
    editor: Editor, scope: Scope, name: str, place: Place, batch: int
) -> bool:
    """Follows the value back along parallel axes, to stored tensors and to broadcasts."""
    waiting, seen = [(scope, name, place)], set()
    while waiting:
        if (item := waiting.pop()) in seen:
            continue
        seen.add(item)
        scope, name, place = item
        if (tensor := editor.constant(scope, name)) is not None:
            (outer,) = require_fixed(place.outer)
            parts = tensor.numpy().reshape(prod(tensor.shape[: place.axis]) * outer, batch, -1)
            if not (parts == parts[:, :1]).all():
                return False
            continue
        ref = editor.producer(scope, name)
        if ref is None or (types := editor.inference.of(ref.scope)) is None:
            return False
        node = TypedNode(ref.node, types, editor.opset(ref.scope, domain_of(ref.node)))
        try:
            sources = _sources(node, ref.node.outputs.index(name), place, batch)
        except UNDECIDED:
            return False
        waiting += [(ref.scope, ref.node.inputs[slot], each) for slot, each in sources.items()]
    return True


def _sources(node: TypedNode, output: int, place: Place, batch: int) -> dict[int, Place]:
    """The inputs from which the samples' parts of an output come."""
    op_type = node.node.op_type
    if op_type == "ConstantOfShape" or (op_type == "Tile" and node.shape()[place.axis] == 1):
        return {}
    if op_type in ("Flatten", "Reshape"):
        places = places_after_reshape(node.output_shape(), place, node.shape(), batch)
        return {0: places[0]}
    for parallel in node.parallel_axes():
        if parallel.outputs[output] == place.axis:
            slots = [s for s in node.slots if s in parallel.inputs and node.dim(parallel, s) != 1]
            return {slot: place._replace(axis=parallel.inputs[slot]) for slot in slots}
    raise NotKnownError
