"""Puts nodes in topological order."""

from __future__ import annotations

import heapq

from ..errors import EditError
from ..graph.bodies import Body, input_names, weight_names
from ..graph.cycles import cycle_in, cyclic_components, spell_cycle
from ..graph.rewriting import keep_generators, map_bodies
from ..graph.scopes import dependencies
from ..ir.model import Model
from ..report.wording import node_text, quoted


def sort(model: Model) -> Model:
    """The model with every node after those whose outputs it or its subgraphs read.

    The sort is stable: of the nodes that could come next, the earliest does, and a graph that is
    in order is left as it is. A cycle is refused.
    """
    keep_generators(model)
    return map_bodies(model, _sorted)


def _sorted(body: Body) -> Body:
    needs = _needs(body)
    if all(source < at for at, sources in enumerate(needs) for source in sources):
        return body
    nodes = list(body.nodes)
    readers: list[list[int]] = [[] for _ in nodes]
    for at, sources in enumerate(needs):
        for source in sources:
            readers[source].append(at)
    waiting = [len(sources) for sources in needs]
    ready = [at for at, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        at = heapq.heappop(ready)
        ordered.append(nodes[at])
        for reader in readers[at]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        cycle = spell_cycle(
            node_text(nodes[at]) for at in cycle_in(next(cyclic_components(readers)), readers)
        )
        raise EditError(f"cannot sort {quoted(body.name)}, which has a cycle: {cycle}")
    return body.replace(nodes=ordered)


def _needs(body: Body) -> list[tuple[int, ...]]:
    """For each node, the positions of the nodes that make what it reads."""
    # Where a faulty model defines a name twice, a read means the last definition before it.
    latest = dict.fromkeys([*input_names(body), *weight_names(body)], -1)
    needs: list[tuple[int, ...]] = []
    early: list[tuple[int, list[str]]] = []
    for at, node in enumerate(body.nodes):
        names = dependencies(node)
        needs.append(tuple([latest[name] for name in names if latest.get(name, -1) >= 0]))
        if unmade := [name for name in names if name not in latest]:
            early.append((at, unmade))
        for name in node.outputs:
            latest[name] = at
    for at, unmade in early:
        needs[at] += tuple([latest[name] for name in unmade if name in latest])
    return needs
