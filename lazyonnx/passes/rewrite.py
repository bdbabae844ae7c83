"""Replaces nodes by what a function builds, and values by other values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..editor.editor import Editor, Rule
from ..errors import MissingNameError
from ..graph.rename import names_among
from ..graph.scopes import missing_value, walk
from ..ir.model import Model
from ..schema import NEWEST, operator_names


def rewrite(
    model: Model, fn: Rule, *, op_type: str | Iterable[str] | None = None, force: bool = False
) -> Model:
    """The model with nodes replaced by what `fn` builds, in subgraphs and functions too.

    `fn(node, builder)` is called for each node whose operator is `op_type`, or one of several, or
    for every node. It returns the names of the values that replace the node's outputs, or None to
    keep the node. If what is built reads the node's outputs, the node stays. New nodes are not
    rewritten again, and what is no longer used stays until `prune`. Declarations follow if types
    change.

    The builder has `node`, `emit`, `initializer` and `subgraph`, as `GraphBuilder` does. Its
    `producer`, `consumers`, `is_output`, `type` and `constant` take a name that the node can see,
    and answer from the model as it was given.

    Raises KeyError for an operator that neither ONNX nor the model has, and for a value that does
    not exist. Raises EditError for a cycle, for an output that is used and not replaced, and,
    without `force`, for a result that cannot run.

    >>> def leaky(node, builder):
    ...     return builder.node("LeakyRelu", node.inputs, attributes={"alpha": 0.1})
    >>> edit.rewrite(lx.open("model.onnx"), leaky, op_type="Relu").graph.nodes[1].op_type
    'LeakyRelu'
    """
    wanted = None if op_type is None else [op_type] if isinstance(op_type, str) else [*op_type]
    editor = Editor(model, force=force)
    _require_operators(model, wanted or ())
    editor.rewrite(fn, wanted)
    editor.doubt_all()
    return editor.finish()


def _require_operators(model: Model, op_types: Iterable[str]) -> None:
    known = {name for domain in NEWEST for name in operator_names(domain)}
    for op_type in op_types:
        if op_type not in known:
            known.update(name for scope in walk(model) for name in scope.body.op_counts())
        if op_type not in known:
            raise MissingNameError(op_type, "operator", sorted(known).copy)


def replace_uses(model: Model, values: Mapping[str, str], *, force: bool = False) -> Model:
    """The model in which whatever read a key of `values` reads its value instead.

    All change at once, and nodes move where they must. An output keeps its name and gives the new
    value. What made the old value stays until `prune`. A name means what it does for `rename`.

    Raises KeyError for a value that does not exist, or cannot be seen from where the old one is
    defined, and EditError if the new value is computed from the old, which would make a cycle,
    or, without `force`, if the result cannot run.

    >>> linear = edit.replace_uses(lx.open("model.onnx"), {"activated": "hidden"})
    >>> linear.graph.nodes["head"].inputs
    ('hidden', 'head.weight')
    """
    editor, found = Editor(model, force=force), set[str]()
    for scope in editor.scopes():
        for name in filter(scope.index.defines, names_among(scope.index, values)):
            if scope.is_main or not editor.main.index.defines(name):
                found.add(name)
                if values[name] != name:
                    editor.rewire(scope, name, values[name])
    for name in values:
        if name not in found:
            raise missing_value(model, name)
    editor.doubt_all()
    return editor.finish()
