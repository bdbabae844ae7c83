"""The questions that follow edges: order, liveness, cycles, and what depends on a value."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import ints
from ..ints import Ints, Rows
from ..ir.bulk.grouping import representatives
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.opsets import FunctionKey, call_key, function_key
from ..ir.proto.message import Path
from ..wire.names import EMPTY
from .index import Index, node_kinds
from .scopes import MAIN, Scope, top_scopes


def early_reads(index: Index) -> Ints:
    """The items of `index.reads` that come no later than the node that makes them."""
    return ints.where(lambda source, node: source >= node, index.sources, index.reads.owners)


def successors(index: Index) -> Rows:
    """For each node, those that read its outputs: once for each read."""
    made = ints.where(lambda source: source >= 0, index.sources)
    consumers = ints.take(index.reads.owners, made)
    return ints.grouped(ints.take(index.sources, made), consumers, len(index.nodes))


def predecessors(index: Index) -> list[list[int]]:
    """For each node, those whose outputs it reads."""
    sources = Rows(index.reads.lengths(), index.sources)
    return [[source for source in row if source >= 0] for row in sources]


def topological_order(index: Index) -> Ints:
    """The nodes in an order that can run. Of those that could come next, the earliest does.

    Nodes that wait on a cycle are left out.
    """
    if not early_reads(index):
        return ints.counting(0, len(index.nodes))
    following = successors(index)
    offsets, consumers = following.offsets, following.items
    waiting = ints.tally(consumers, len(index.nodes))
    ready = ints.zero(waiting).tolist()
    order, pop, push = ints.vector(), heapq.heappop, heapq.heappush
    while ready:
        order.append(node := pop(ready))
        for consumer in consumers[offsets[node] : offsets[node + 1]]:
            waiting[consumer] = left = waiting[consumer] - 1
            if not left:
                push(ready, consumer)
    return order


class Liveness(NamedTuple):
    """1 or 0 for each node, and for each value."""

    nodes: Ints
    values: Ints


def liveness(index: Index, wanted: Iterable[int], given: Collection[int] = ()) -> Liveness:
    """What it takes to compute the values `wanted`, if the values `given` need no computing."""
    live, needed = ints.filled(0, len(index.nodes), "b"), ints.filled(0, len(index.names), "b")
    producers = index.producers + ints.filled(-1, len(needed) - len(index.producers))
    ints.put(producers, ints.vector(given), -1)
    offsets, reads, waiting = index.reads.offsets, index.reads.items, [*wanted]
    unusual = bool(index.parameters or index.mentions or index.redefined)
    while waiting:
        if needed[value := waiting.pop()]:
            continue
        needed[value] = 1
        if unusual:
            waiting += _also_needed(index, value, live, value in given)
        elif (node := producers[value]) >= 0 and not live[node]:
            live[node] = 1
            waiting += reads[offsets[node] : offsets[node + 1]]
    return Liveness(live, needed)


def _also_needed(index: Index, value: int, live: Ints, given: bool) -> list[int]:
    """One step of `liveness` in full: with mentions, and with values that are defined twice."""
    more = [*index.parameters.get(value, ())]
    for node in () if given else index.redefined.get(value, [index.producer(value)]):
        if node >= 0 and not live[node]:
            live[node] = 1
            more += index.reads[node]
            more += index.mentions.get(node, ())
            for output in index.node_outputs[node]:
                more += index.parameters.get(output, ())
    return more


_SHOWN = 24


def cyclic_components(edges: Sequence[Sequence[int]]) -> Iterator[set[int]]:
    """Each largest set of vertices that all reach each other along `edges[vertex]`.

    A lone vertex counts only if it has an edge to itself. This is Tarjan's algorithm.
    """
    finished = len(edges) + 1
    # For a vertex on the stack, the lowest height there that it is known to reach.
    low = [0] * len(edges)
    stack: list[int] = []
    for root in range(len(edges)):
        if low[root]:
            continue
        stack.append(root)
        low[root] = 1
        path = [(root, 1, iter(edges[root]))]
        while path:
            vertex, height, targets = path[-1]
            for target in targets:
                if not low[target]:
                    stack.append(target)
                    low[target] = len(stack)
                    path.append((target, len(stack), iter(edges[target])))
                    break
                low[vertex] = min(low[vertex], low[target])
            else:
                path.pop()
                if low[vertex] < height:
                    parent = path[-1][0]
                    low[parent] = min(low[parent], low[vertex])
                    continue
                members = stack[height - 1 :]
                del stack[height - 1 :]
                for member in members:
                    low[member] = finished
                if len(members) > 1 or vertex in edges[vertex]:
                    yield set(members)


def cycle_in(component: set[int], edges: Sequence[Sequence[int]]) -> list[int]:
    """One cycle of a component. Each vertex has an edge to the next, and the last to the first."""
    steps: dict[int, int] = {}
    vertex = min(component)
    while vertex not in steps:
        steps[vertex] = len(steps)
        vertex = next(target for target in edges[vertex] if target in component)
    return list(steps)[steps[vertex] :]


def spell_cycle(labels: Iterable[str]) -> str:
    """A cycle as `a -> b -> a`. The middle of a long one is left out."""
    steps = list(labels)
    if len(steps) > _SHOWN:
        steps[_SHOWN - 4 : -3] = [f"({len(steps) - _SHOWN + 1:,} more)"]
    return " -> ".join([*steps, steps[0]])


class Dependents:
    """What depends on the main graph's values `names`, or on values `inside` other bodies.

    `inside` has paths from the model. `values` has 1 for each id in the main graph's
    index that is reached, and `nodes` for each of its nodes. Other bodies are taken whole.
    """

    def __init__(self, model: Model, names: Iterable[str], inside: Collection[Path] = ()) -> None:
        main, *others = top_scopes(model)
        index, nodes = main.index, main.body.nodes
        functions = {function_key(s.body): s for s in others if isinstance(s.body, Function)}
        holders = main.holders()
        kinds = node_kinds(nodes) if functions else ints.vector()
        callers = {at for at in representatives(kinds) if call_key(nodes[at]) in functions}
        calls = ints.among(kinds, callers)

        starts = [path[1][1] for path in inside if path[:1] == MAIN]
        in_function = any(path[0][0] is Model.functions for path in inside)
        if in_function:
            starts += [*holders, *calls]
        self.values, self.nodes = _mark_dependents(index, [*map(index.names.add, names)], starts)

        self._functions: set[FunctionKey] = set(functions) if in_function else set()
        called = [call_key(nodes[at]) for at in {kinds[at] for at in calls if self.nodes[at]}]
        waiting = [s for at in holders if self.nodes[at] for s in main.inside(at, nodes[at])]
        while functions and (called or waiting):
            for key in (functions.keys() & called) - self._functions:
                self._functions.add(key)
                waiting.append(functions[key])
            bodies = [scope.body for top in waiting for scope in top.walk()]
            called = [call_key(node) for body in bodies for node in body.nodes]
            waiting = []

    def reach(self, scope: Scope) -> bool:
        """Whether any value of a body may depend on them. A training graph always may."""
        while scope.outer is not None and not scope.outer.is_main:
            scope = scope.outer
        if isinstance(scope.body, Function):
            return function_key(scope.body) in self._functions
        return scope.position is None or bool(self.nodes[scope.position])


def _mark_dependents(index: Index, values: list[int], starts: list[int]) -> tuple[Ints, Ints]:
    """1 or 0 for each value and for each node: whether it follows from `values` or `starts`."""
    index.add_declared_names()
    marked = ints.marks(ints.vector(values), len(index.names))
    nodes = ints.marks(ints.vector(starts), len(index.nodes))
    reads, read_at = index.reads.items, index.reads.offsets
    writes, write_at = index.node_outputs.items, index.node_outputs.offsets
    for at in topological_order(index):
        for value in reads[read_at[at] : read_at[at + 1]]:
            if marked[value]:
                nodes[at] = 1
                break
        if nodes[at]:
            for value in writes[write_at[at] : write_at[at + 1]]:
                marked[value] = 1
            marked[EMPTY] = 0
    return marked, nodes
