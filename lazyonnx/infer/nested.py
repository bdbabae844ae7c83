"""Runs a node's subgraphs for its rule, and keeps what the last run of each found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .call import NotKnownError
from .declarations import Mismatch, without_shapes
from .dims import Dim, Expr
from .ordering import unbounded
from .plan import Plan
from .results import Contradiction
from .values import UNKNOWN, Value, map_dims

if TYPE_CHECKING:
    from .visit import Visit

_MOST_RUNS = 16
_DEEPEST_REPEAT = 6


class Nested:
    """The `Context` of one node's rule: its subgraphs, and the model's symbols."""

    def __init__(self, visit: Visit, position: int) -> None:
        self.visit, self.position, self.symbols = visit, position, visit.shared.symbols
        self.graphs = visit.plan.subgraphs(position)
        self.found: dict[tuple[str, int], tuple[list[Contradiction], Mismatch]] = {}
        self.runs = 0

    def new_symbol(self) -> Expr:
        return self.symbols.new()

    def simplest(self, a: Dim, b: Dim) -> Dim:
        return self.symbols.simplest(a, b)

    def may_repeat(self) -> bool:
        # Each loop multiplies the visits of those inside it.
        shallow = self.visit.plan.scope.nesting < _DEEPEST_REPEAT
        return shallow and self.runs < _MOST_RUNS and self.visit.shared.has_time

    def declared_inputs(self, attribute: str) -> list[Value]:
        return self._plan(attribute, 0).declared_inputs

    def declared_outputs(self, attribute: str) -> list[Value]:
        return self._plan(attribute, 0).declared_outputs

    def _plan(self, attribute: str, index: int) -> Plan:
        if (attribute, index) not in self.graphs:
            raise NotKnownError
        return self.graphs[attribute, index]

    def run(
        self, attribute: str, inputs: Sequence[Value], *, live: bool = True, index: int = 0
    ) -> list[Value]:
        outer, plan = self.visit, self._plan(attribute, index)
        shared, made, before = outer.shared, len(self.symbols.made), outer.shared.worst
        visit, numbered = outer.enter(plan), len(shared.table.values)
        inputs = [
            visit.believe(value, without_shapes(declared)) if value == UNKNOWN else value
            for value, declared in zip(inputs, plan.declared_inputs, strict=False)
        ]
        outputs = visit.run(inputs)
        shared.table.retire(numbered)
        self.runs += 1
        outer.types.subgraphs[self.position, attribute, index] = visit.types
        found = visit.types.contradictions, shared.worst
        self.found[attribute, index], shared.worst = found if live else ([], before), before
        return [map_dims(self.symbols.without_newer(each, made), unbounded) for each in outputs]

    def finish(self) -> None:
        """Infer the subgraphs that the rule did not, and report what the last runs found."""
        for (attribute, index), plan in self.graphs.items():
            if (attribute, index) not in self.found:
                self.run(attribute, [UNKNOWN] * len(plan.index.inputs), index=index)
        for found, worst in self.found.values():
            self.visit.types.contradictions += [each._replace(conditional=True) for each in found]
            self.visit.shared.worst = max(self.visit.shared.worst, worst)
