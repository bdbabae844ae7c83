"""Rules for names: each is assigned once, before it is used.

    y = Add(a, b); a = Relu(x)

Add misses `a` and `b`. Only when the body has been read can `close` say why: `a` is defined later,
and `b` never. A subgraph hands the names that it lacks to its outer graph, which decides.
"""

from __future__ import annotations

from typing import NamedTuple

from .. import ints
from ..graph.index import UNDEFINED
from ..graph.order import cycle_in, cyclic_components, predecessors, spell_cycle
from ..graph.scopes import Scope
from ..ir.display.text import quoted
from ..ir.node import Node
from .problems import Code, Problem, Report, titled


def assigned_twice(place: str, subject: str, name: str, outer: bool = False) -> Problem:
    where = " in an outer graph" if outer else ""
    reason = f"{subject} assigns {quoted(name)}, which already has a value{where}"
    return Problem(Code.ASSIGNED_TWICE.value, place, reason)


def listed_twice(code: Code, place: str, name: str) -> Problem:
    noun = code.removeprefix("duplicate-")
    return Problem(code.value, place, f"there is already an {noun} named {quoted(name)}")


class _MissingName(NamedTuple):
    """A name that had no value when a node used it."""

    name: str
    user: int
    """The node of this graph that uses it, by itself or in a subgraph."""
    place: str
    title: str


class Wiring:
    """Checks the names of one body. `field` is the place of its nodes."""

    def __init__(self, report: Report, scope: Scope, field: str, outer: Wiring | None) -> None:
        self.scope, self.index = scope, scope.index
        self.damaged = False
        """Whether a part that may define names was unreadable."""
        self._report, self._field, self._outer = report, field, outer
        self._missing: list[_MissingName] = []

    def suspects(self) -> set[int]:
        """The nodes to pass to `check_inputs` and `check_outputs`. The others are wired right."""
        index, owners = self.index, self.index.reads.owners
        unmet = ints.where(lambda at, node: (at >= node) | (at == UNDEFINED), index.sources, owners)
        found = {*ints.take(owners, unmet)}
        found.update(at for producers in index.redefined.values() for at in producers[1:])
        if self._outer is not None:
            made = index.node_outputs
            shadowing = [v for v in made.items if self.scope.sees_outer(index.names.text(v))]
            found.update(made.holding(shadowing))
        return found

    def check_inputs(self, node: Node, position: int) -> None:
        """Note the inputs of a node that nothing has defined yet."""
        for name in filter(None, dict.fromkeys(node.inputs)):
            if not self.index.defines(name, position) and not self.scope.sees_outer(name):
                place = f"{self._field}[{position}]"
                self._missing.append(_MissingName(name, position, place, titled(node)))

    def check_outputs(self, node: Node, position: int) -> None:
        own: set[str] = set()
        for name in filter(None, node.outputs):
            local = name in own or self.index.defines(name, position)
            if local or self.scope.sees_outer(name):
                place = f"{self._field}[{position}]"
                self._report.problems.append(assigned_twice(place, titled(node), name, not local))
            own.add(name)

    def check_result(self, name: str, place: str) -> None:
        """An output of the body itself."""
        if not name or self.index.defines(name) or self.damaged:
            return
        if self.scope.sees_outer(name):
            reason = "belongs to an outer graph; pass it through an Identity node"
        else:
            reason = "is never defined" + self._report.hint(name, self.index.defined_names)
        self._report.add(Code.UNDEFINED_OUTPUT, place, f"the output {quoted(name)} {reason}")

    def close(self) -> None:
        """Say why each missing name was missing, or leave that to the outer graph."""
        late = []
        for use in self._missing:
            if self.index.defines(use.name):
                late.append(use)
            elif self.damaged:
                continue
            elif self._outer is not None:
                self._outer._missing.append(use._replace(user=self.scope.position or 0))
            else:
                hint = self._report.hint(use.name, self.index.defined_names)
                reason = f"{use.title} uses {quoted(use.name)}, which is never defined{hint}"
                self._report.add(Code.UNDEFINED_INPUT, use.place, reason)
        if late:
            self._explain(late)

    def _explain(self, late: list[_MissingName]) -> None:
        """Sorting would mend some of the uses that come too early. The others are in cycles."""
        index, field = self.index, self._field
        edges = predecessors(index)
        component_of: dict[int, int] = {}
        for component in cyclic_components(edges):
            cycle = cycle_in(component, edges)
            component_of.update(dict.fromkeys(component, cycle[0]))
            names = [*map(self._link, cycle, [*cycle[1:], cycle[0]])]
            reason = f"each of these values is needed for the next: {spell_cycle(names[::-1])}"
            self._report.add(Code.CYCLE, f"{field}[{cycle[0]}]", reason)
        for use in late:
            producer = index.producer(index.names.add(use.name))
            if component_of.get(use.user, -1) != component_of.get(producer):
                reason = f"{use.title} uses {quoted(use.name)}, which is defined later, "
                reason += f"by {field}[{producer}]; sort the nodes"
                self._report.add(Code.DEFINED_LATER, use.place, reason)

    def _link(self, consumer: int, producer: int) -> str:
        """The value that one node takes from another."""
        reads, offsets = self.index.reads, self.index.reads.offsets
        at = self.index.sources.index(producer, offsets[consumer], offsets[consumer + 1])
        return quoted(self.index.names.text(reads.items[at]))
