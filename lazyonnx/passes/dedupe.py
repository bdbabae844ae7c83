"""Keeps one copy of equal weights."""

from __future__ import annotations

from collections.abc import Iterator

from ..editor.editor import Editor
from ..errors import EditError
from ..graph.constants import Weight, stored_weights
from ..graph.scopes import Scope, top_scopes
from ..ir.datatype import LAYOUTS, DataType
from ..ir.model import Model
from ..ir.node import Node
from ..write.inline import SMALL

# Transpose takes these in every opset. Quantized operators need their integers stored as they are.
_TRANSPOSABLE = (DataType.FLOAT, DataType.FLOAT16, DataType.DOUBLE)


def dedupe(model: Model) -> Model:
    """The model with one copy of each weight. It computes the same, bit for bit.

    Initializers and Constants with the same element type, shape and bits become one, also across
    subgraphs. A float matrix that is another's transpose becomes a Transpose of it, which runtimes
    compute once, when they load the model. Below 1 KiB, only equal initializers of one graph are
    merged. An initializer that is the default of an input stays.

    It reads the first and last element of tensors that have the same shape, and the rest only of
    those that agree there. Raises EditError for a model with training graphs.

    >>> model = lx.open("model.onnx")
    >>> head = model.graph.initializers["head.weight"]
    >>> weights = [*model.graph.initializers.values(), head.replace(name="copy")]
    >>> doubled = model.replace(graph=model.graph.replace(initializers=weights))
    >>> list(edit.dedupe(doubled).graph.initializers)
    ['hidden.weight', 'hidden.bias', 'head.weight']
    """
    editor = Editor(model)
    if model.training_info:
        raise EditError("the model has training graphs, which may update equal weights differently")
    ir_version = model.ir_version
    for top in top_scopes(model):
        if any(top.default_graphs()):
            continue  # such a graph runs wherever the function refers to it, and sees what is there
        scopes = list(top.walk())
        weights = [weight for scope in scopes for weight in stored_weights(scope, ir_version)]
        merge_copies(editor, weights, scopes)
    return editor.finish()


def merge_copies(editor: Editor, weights: list[Weight], scopes: list[Scope]) -> None:
    """Keep one of each group of equal `weights`. `scopes` are all that they lie in or around."""
    for group in _find_copies([weight for weight in weights if not weight.overridable]):
        _merge(editor, group, scopes)


def _find_copies(weights: list[Weight]) -> Iterator[list[tuple[Weight, bool]]]:
    """Weights that can be one, each with whether it is the transpose of the first."""
    from ..ir.values.equal_tensors import equal_groups

    # Shape inference reads small tensors, and does not look for them in outer graphs.
    pools: dict[Scope | None, dict[int, Weight]] = {}
    for number, weight in enumerate(weights):
        if weight.tensor.dtype in LAYOUTS and weight.tensor.nbytes >= SMALL:
            pools.setdefault(None, {})[number] = weight
        elif weight.field == "initializers":
            pools.setdefault(weight.scope, {})[number] = weight
    for scope, pool in pools.items():
        for copies in equal_groups({number: weight.tensor for number, weight in pool.items()}):
            group = [(pool[number], turned) for number, turned in copies]
            if scope is None and group[0][0].tensor.dtype in _TRANSPOSABLE:
                yield group
                continue
            for side in (False, True):
                if len(alike := [(w, False) for w, turned in group if turned == side]) > 1:
                    yield alike


def _merge(editor: Editor, group: list[tuple[Weight, bool]], scopes: list[Scope]) -> None:
    """Store the first weight where all of the group can see it, and drop the others."""
    first, home = group[0][0], _common_scope([weight.scope for weight, _ in group])
    # A weight that must keep its name becomes a node's output.
    by_node = [turned or editor.is_output(weight.scope, weight.name) for weight, turned in group]
    vacated = {
        weight.scope
        for (weight, _), stays in zip(group, by_node, strict=True)
        if weight.name == first.name and not stays
    }
    in_place = first.scope is home and first.field == "initializers"
    if in_place:
        vacated.add(home)
    name = first.name
    if any(scope.index.defines(name) for scope in scopes if scope not in vacated):
        name, in_place = editor.names.like(name), False
    if not in_place:
        editor.add_weight(home, first.tensor.replace(name=name))
    for (weight, turned), stays in list(zip(group, by_node, strict=True))[in_place:]:
        editor.drop_weight(weight)
        if stays:
            op_type, attributes = ("Transpose", {"perm": [1, 0]}) if turned else ("Identity", {})
            editor.insert(weight.scope, Node(op_type, [name], [weight.name], attributes=attributes))
        elif weight.name != name:
            editor.rewire(weight.scope, weight.name, name)


def _common_scope(scopes: list[Scope]) -> Scope:
    """The innermost scope that is or holds each of these."""
    found = set(scopes)
    while len(found) > 1:
        deepest = max(found, key=lambda scope: scope.nesting)
        assert deepest.outer is not None
        found = found - {deepest} | {deepest.outer}
    return found.pop()
