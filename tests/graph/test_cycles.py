import random

from lazyonnx.graph.order import cycle_in, cyclic_components


def reached(edges, start):
    seen, todo = set(), list(edges[start])
    while todo:
        if (vertex := todo.pop()) not in seen:
            seen.add(vertex)
            todo += edges[vertex]
    return seen


def test_cyclic_components_are_the_vertices_that_reach_each_other():
    chance = random.Random(0)
    for _ in range(500):
        edges = [chance.sample(range(9), chance.randrange(3)) for _ in range(9)]
        reach = [reached(edges, vertex) for vertex in range(9)]
        wanted = {frozenset(b for b in reach[a] if a in reach[b]) for a in range(9)} - {frozenset()}
        assert sorted(map(sorted, cyclic_components(edges))) == sorted(map(sorted, wanted))
        for component in wanted:
            cycle = cycle_in(component, edges)
            assert all(vertex in edges[cycle[at - 1]] for at, vertex in enumerate(cycle))
