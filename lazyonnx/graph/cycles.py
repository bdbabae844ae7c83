"""Cycles among numbered things (nodes, functions, tree nodes), in linear time and no recursion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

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
