"""Finds what depends on some values. Bodies other than the main graph are taken whole."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .. import ints
from ..graph.index import Index, node_kinds
from ..graph.order import topological_order
from ..graph.scopes import Scope, top_scopes
from ..ints import Ints
from ..ir import contents
from ..ir.domains import FunctionKey, call_key, function_key
from ..ir.graph import Function
from ..ir.message import NOTHING, Path
from ..ir.model import Model
from ..ir.signatures import representatives
from ..wire.names import EMPTY

MAIN: Path = ((Model.graph, 0),)
"""The path from a model to its main graph."""


class Dependents:
    """What depends on the main graph's values `names`, or on values `inside` other bodies.

    The keys of `inside` are paths from the model. `values` has 1 for each id in the main graph's
    index that is reached, and `nodes` for each of its nodes.
    """

    def __init__(
        self, model: Model, names: Iterable[str], inside: Mapping[Path, object] = NOTHING
    ) -> None:
        main, *others = top_scopes(model)
        index, nodes = main.index, main.body.nodes
        functions = {function_key(s.body): s for s in others if isinstance(s.body, Function)}
        holders = contents.holding(nodes, contents.GRAPH)
        kinds = node_kinds(nodes) if functions else ints.vector()
        callers = {at for at in representatives(kinds) if call_key(nodes[at]) in functions}
        calls = ints.among(kinds, callers)

        starts = [path[1][1] for path in inside if path[:1] == MAIN]
        in_function = any(path[0][0] is Model.functions for path in inside)
        if in_function:
            starts += [*holders, *calls]
        self.values, self.nodes = _reached(index, [*map(index.names.add, names)], starts)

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


def _reached(index: Index, values: list[int], starts: list[int]) -> tuple[Ints, Ints]:
    """1 or 0 for each value and for each node: whether it follows from `values` or `starts`."""
    index.value_info  # noqa: B018  (adds the names that are only declared)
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
