"""Drops the nodes, weights and functions that no output needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .. import ints
from ..graph.bodies import B, Body
from ..graph.index import Index, index_of, node_kinds
from ..graph.order import Liveness, liveness
from ..graph.rename import rename_shadowing
from ..graph.replace import keep_children_at, map_children
from ..graph.scopes import Scope, rewrite_bodies, top_scopes
from ..ir.bulk.grouping import representatives
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.opsets import FunctionKey, call_key, function_key


def prune(model: Model) -> Model:
    """The model without the nodes, weights and functions that no output needs, at any depth.

    Inputs stay, except one that only lists a dropped weight. What training needs stays.

    >>> model = lx.open("model.onnx")
    >>> early = model.graph.replace(outputs=[lx.ValueInfo("hidden", "float[N,32]")])
    >>> edit.prune(model.replace(graph=early)).graph
    Graph(name='tiny', inputs=['x'], outputs=['hidden'], 1 node, 2 initializers)
    """
    smaller = rewrite_bodies(model, lambda scope, body: _prune_body(model, scope, body))
    return drop_unused_functions(model if smaller is model else rename_shadowing(smaller))


def drop_orphans(model: Model, scope: Scope, body: Body) -> Body:
    """The edited `body` without the nodes and weights that were needed in `scope`, and are not."""
    index = scope.index
    live = liveness(index, _roots(model, scope, index))
    unused = index.node_outputs.take(ints.zero(live.nodes)).items
    unused += ints.take(index.initializers, ints.zero(ints.take(live.values, index.initializers)))
    return _prune_body(model, scope, body, map(index.names.text, unused))


def _prune_body(model: Model, scope: Scope, body: Body, keep: Iterable[str] = ()) -> Body:
    if scope.outer is not None and scope.attribute is None:
        return body  # a training graph, whose bindings may name any of its values
    # Inner graphs come first, so that what only their dead nodes capture is not kept.
    index = scope.index if body is scope.body else index_of(body, scope.defaults)
    return keep_live(body, index, liveness(index, _roots(model, scope, index, keep)))


def _roots(model: Model, scope: Scope, index: Index, keep: Iterable[str] = ()) -> ints.Ints:
    """The values that a body needs whatever its nodes read."""
    names = [*keep, *used_in_training(model)] if scope.is_main else keep
    roots = index.outputs + ints.vector(filter(None, map(index.names.find, names)))
    # The inputs of a subgraph or a function go by position.
    return roots if scope.is_main else roots + index.inputs


def used_in_training(model: Model) -> Iterator[str]:
    """The names by which training graphs and their bindings may refer to the main graph."""
    for scope in top_scopes(model) if model.training_info else ():
        if scope.outer is not None:
            for names in scope.index.captures():
                yield from names
    for info in model.training_info:
        yield from (*info.initialization_binding, *info.update_binding)
        yield from info.update_binding.values()


def keep_live(
    body: B, index: Index, live: Liveness, undeclared: Iterable[int] = (), fed: Iterable[int] = ()
) -> B:
    """`body` without its dead nodes and weights, and what it says about those.

    The values `undeclared` lose their `value_info` too, and the values `fed` their initializers.
    """
    declared = index.value_info
    # A value stays if it is needed, if a live node makes it, or if it is an input or not ours.
    stays = ints.filled(1, len(index.names), "b")
    made = index.node_outputs
    ints.put(stays, made.items, ints.take(live.nodes, made.owners))
    ints.put(stays, index.initializers + index.sparse_initializers, 0)
    ints.put(stays, ints.nonzero(live.values), 1)

    body = keep_children_at(body, "nodes", ints.nonzero(live.nodes))
    fields = {"value_info": declared}
    if isinstance(body, Graph):
        fields |= {f: getattr(index, f) for f in ("inputs", "initializers", "sparse_initializers")}
        body = map_children(
            body,
            quantization_annotation=lambda a: a if stays[index.names.add(a.tensor_name)] else None,
        )
    for field, values in fields.items():
        kept = ints.take(stays, values)
        ints.put(kept, ints.among(values, {*(undeclared if field == "value_info" else fed)}), 0)
        body = keep_children_at(body, field, ints.nonzero(kept))
    return body


def drop_unused_functions(model: Model) -> Model:
    """The model without the functions that its graphs never call, even through other functions."""
    uncalled: dict[FunctionKey, list[Scope]] = {}
    callers: list[Scope] = []
    for scope in top_scopes(model):
        if isinstance(scope.body, Function):
            uncalled.setdefault(function_key(scope.body), []).append(scope)
        else:
            callers.append(scope)
    while callers and uncalled:
        for scope in callers.pop().walk():
            nodes = scope.body.nodes
            for node in nodes.at(representatives(node_kinds(nodes))):
                callers += uncalled.pop(call_key(node), ())
    return map_children(model, functions=lambda f: None if function_key(f) in uncalled else f)
