"""Topological order, and liveness: the two questions that follow a body's edges."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .. import ints
from ..ints import Ints, Rows
from .index import Index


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
