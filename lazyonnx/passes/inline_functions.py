"""Puts the nodes of a model's functions in the place of their calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from ..editor.editor import Editor
from ..editor.prune import drop_unused_functions
from ..errors import EditError
from ..graph.bodies import Body
from ..graph.fresh_names import FreshNames
from ..graph.index import index_of
from ..graph.operators import nodes_of
from ..graph.order import spell_cycle
from ..graph.rename import rename_in_body
from ..graph.replace import map_attributes, map_children_at, materialize_generators
from ..graph.scopes import Scope, rewrite_scope, top_scopes
from ..ir.attribute import Attribute
from ..ir.bulk import flags
from ..ir.display.text import node_text, quoted
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import FunctionKey, call_key, function_key, imported_opsets
from ..schema import find_schema
from .set_opset.set_opset import unify_opsets

MOST_NODES = 2_000_000
"""How many nodes inlining may make. A few kilobytes of nested calls can stand for billions."""


def inline_functions(model: Model) -> Model:
    """The model with every call of a function replaced by the function's nodes, and no functions.

    Attribute references take the call's value or else the function's default. A node of a function
    is named `call/node`. A function of another opset is converted as by `set_opset`, or else the
    model is. Raises EditError if neither can be, if functions call each other in a cycle, or if the
    result would have more than two million new nodes.

    >>> edit.inline_functions(lx.open("model.onnx")).functions
    ()
    """
    if not model.functions:
        return model
    materialize_generators(model)
    (model,) = unify_opsets([drop_unused_functions(model)], imported_opsets(model))
    opsets = imported_opsets(model)
    # Runtimes take a standard operator as it is, even if the model has a function of its name.
    functions = {
        key: function
        for function in model.functions
        if find_schema(*(key := function_key(function))[:2], opsets.get(key[0], 0)) is None
    }
    _refuse_endless_calls(model, functions)
    model = model.replace(functions=None)
    for _ in functions:  # with no cycle, calls go no deeper
        editor = Editor(model)
        _inline_calls(editor, functions)
        model = editor.finish()
        if model is editor.model:
            break
    return model


def _refuse_endless_calls(model: Model, functions: Mapping[FunctionKey, Function]) -> None:
    """Refuse calls that form a cycle, or that stand for too many nodes."""
    names = {key[1] for key in functions}
    calls: dict[FunctionKey | None, Counter[FunctionKey]] = {None: Counter()}
    sizes: Counter[FunctionKey | None] = Counter()
    for top in top_scopes(model):
        caller = function_key(top.body) if isinstance(top.body, Function) else None
        called = calls.setdefault(caller, Counter())
        for scope in top.walk():
            nodes = scope.body.nodes
            sizes[caller] += len(nodes) if caller else 0
            keys = map(call_key, nodes.at(nodes_of(nodes, names)))
            called.update(filter(functions.__contains__, keys))
    try:
        order = [*TopologicalSorter[FunctionKey | None](calls).static_order()]
    except CycleError as error:
        cycle = spell_cycle(quoted(key[1]) for key in error.args[1][:0:-1])
        raise EditError(f"functions call in a cycle: {cycle}") from None
    for caller in order:
        sizes[caller] += sum(count * sizes[key] for key, count in calls[caller].items())
    if sizes[None] > MOST_NODES:
        raise EditError(f"inlining would make more than {MOST_NODES:,} nodes")


def _inline_calls(editor: Editor, functions: Mapping[FunctionKey, Function]) -> None:
    for ref in editor.nodes({key[1] for key in functions}):
        call = ref.node
        if (function := functions.get(call_key(call))) is None:
            continue
        if any(call.inputs[len(function.inputs) :] + call.outputs[len(function.outputs) :]):
            raise EditError(f"{node_text(call)} has more inputs or outputs than its function")
        _refuse_ambiguous_captures(call, function)
        body = _bind_values(function, call, editor.names)
        arguments = {**body.attribute_defaults, **call.attributes}
        prefix = f"{call.name or function.name}/"
        made = [
            node.replace(name=prefix + node.name) if node.name else node
            for node in _bind_attributes(body, arguments).nodes
        ]
        editor.replace(ref, made, body.outputs)


def _refuse_ambiguous_captures(call: Node, function: Function) -> None:
    """A graph that a call passes in may read a name that the function has too.

    By the rules of scope it means the caller's value, and onnxruntime gives it the function's.
    """
    captured = [name for graph in call.subgraphs() for name in index_of(graph).captures().reads]
    passed = dict(zip(function.inputs, call.inputs, strict=False))
    captured = [name for name in captured if passed.get(name) != name]
    if not captured:
        return
    for scope in Scope(function).walk():
        for name in filter(scope.index.defines, captured):
            raise EditError(
                f"a graph that {node_text(call)} passes to its function reads {quoted(name)}, "
                "which both have; give the caller's value another name with edit.rename"
            )


def _bind_values(function: Function, call: Node, fresh: FreshNames) -> Function:
    """The function with the call's inputs for its own, and a fresh name for every other value."""
    root, prefix = Scope(function), f"{call.name or function.name}/"
    inputs = dict.fromkeys(function.inputs, "") | dict(
        zip(function.inputs, call.inputs, strict=False)
    )
    chosen: dict[tuple[Scope, str], str] = {(root, old): new for old, new in inputs.items()}

    def new_name(scope: Scope, name: str) -> str:
        if (key := (scope.owner(name) or scope, name)) not in chosen:
            chosen[key] = fresh.like(prefix + name)
        return chosen[key]

    def change(scope: Scope, body: Body) -> Body:
        scope.index.add_declared_names()
        names = {name: new_name(scope, name) for name in sorted(scope.index.names) if name}
        return rename_in_body(body, scope.index, names)

    instance: Function = rewrite_scope(root, change)
    return instance


def _bind_attributes(function: Function, arguments: Mapping[str, Attribute]) -> Function:
    """The function with each attribute reference replaced, or dropped if it has no value."""

    def resolve(attribute: Attribute) -> Attribute | None:
        if not attribute.ref_attr_name:
            return attribute
        given = arguments.get(attribute.ref_attr_name)
        return given and given.replace(name=attribute.name)

    def change(_: Scope, body: Body) -> Body:
        referring = flags.holding(body.nodes, flags.REFERENCE)
        return map_children_at(body, "nodes", referring, lambda node: map_attributes(node, resolve))

    instance: Function = rewrite_scope(Scope(function), change)
    return instance
