"""Puts nodes in topological order."""

from __future__ import annotations

from ..errors import EditError
from ..graph.bodies import Body
from ..graph.order import (
    cycle_in,
    cyclic_components,
    early_reads,
    spell_cycle,
    successors,
    topological_order,
)
from ..graph.rename import rename_shadowing
from ..graph.scopes import Scope, rewrite_bodies
from ..graph.small_bodies import plain_body
from ..ir.display.text import node_text, quoted
from ..ir.model import Model
from ..ir.proto.lists import select_at


def sort(model: Model) -> Model:
    """The model with every node after those whose outputs it or its subgraphs read.

    The sort is stable: of the nodes that could come next, the earliest does, and a graph that is in
    order is left as it is. Otherwise, a subgraph's value that has the name of an outer one gets
    another. Raises EditError for a cycle.

    >>> model = lx.open("model.onnx")
    >>> backward = model.replace(graph=model.graph.replace(nodes=model.graph.nodes[::-1]))
    >>> edit.sort(backward) == model
    True
    """
    return _sort_bodies(model, "cannot sort {}, which has a cycle")


def sort_after_edit(model: Model) -> Model:
    """`sort`, after an edit that has changed the wiring."""
    return _sort_bodies(model, "the edit would make a cycle in {}")


def _sort_bodies(model: Model, refusal: str) -> Model:
    ordered = rewrite_bodies(model, lambda scope, body: _sort_body(scope, body, refusal))
    return model if ordered is model else rename_shadowing(ordered)


def _sort_body(scope: Scope, body: Body, refusal: str) -> Body:
    if plain_body(scope.body) is not None:
        return body
    index = scope.index
    if not early_reads(index):
        return body
    order = topological_order(index)
    if len(order) < len(body.nodes):
        edges = [*successors(index)]
        cycle = cycle_in(next(cyclic_components(edges)), edges)
        spelled = spell_cycle(node_text(body.nodes[at]) for at in cycle)
        raise EditError(f"{refusal.format(quoted(body.name))}: {spelled}")
    return body.replace(nodes=select_at(body.nodes, order))
