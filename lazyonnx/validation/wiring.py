"""Rules for names: each is assigned once, before it is used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import FormatError
from ..graph.cycles import cycle_in, cyclic_components, spell_cycle
from ..graph.scopes import dependencies
from ..ir.node import Node
from ..report.wording import quoted
from .problems import Code, Problem, Report, titled


def assigned_twice(place: str, subject: str, name: str, outer: bool = False) -> Problem:
    where = " in an outer graph" if outer else ""
    reason = f"{subject} assigns {quoted(name)}, which already has a value{where}"
    return Problem(Code.ASSIGNED_TWICE.value, place, reason)


def listed_twice(code: Code, place: str, name: str) -> Problem:
    noun = code.removeprefix("duplicate-")
    return Problem(code.value, place, f"there is already an {noun} named {quoted(name)}")


class _Use(NamedTuple):
    """A name that had no value when a node used it."""

    name: str
    user: int
    """The node of this graph that uses it, by itself or in a subgraph."""
    place: str
    title: str


class Scope:
    """The names of one graph or function, while its nodes go by."""

    def __init__(self, report: Report, outer: Scope | None = None, holder: int = 0) -> None:
        """`holder` is the node of the `outer` scope that holds this graph."""
        self.defined = {""}  # an omitted input needs no definition
        self.visible: list[set[str]] = [*outer.visible, outer.defined] if outer else []
        self.damaged = False
        """Whether a part that may define names was unreadable."""
        self._report, self._outer, self._holder = report, outer, holder
        self._missing: list[_Use] = []

    def use(self, node: Node, index: int, field: str) -> None:
        """Note the inputs of a node that nothing has defined yet."""
        for name in dict.fromkeys(node.inputs):
            if name not in self.defined and not self._is_outer(name):
                self._missing.append(_Use(name, index, f"{field}[{index}]", titled(node)))

    def assign(self, name: str, node: Node, index: int, field: str) -> None:
        local = name in self.defined
        if name and (local or self._is_outer(name)):
            problem = assigned_twice(f"{field}[{index}]", titled(node), name, not local)
            self._report.problems.append(problem)
        self.defined.add(name)

    def check_output(self, name: str, place: str) -> None:
        if name in self.defined or self.damaged:
            return
        if self._is_outer(name):
            reason = "belongs to an outer graph; pass it through an Identity node"
        else:
            reason = "is never defined" + self._report.hint(name, self.defined)
        self._report.add(Code.UNDEFINED_OUTPUT, place, f"the output {quoted(name)} {reason}")

    def close(self, nodes: Sequence[Node], field: str) -> None:
        """Say why each missing name was missing, or leave that to the outer graph."""
        late = []
        for use in self._missing:
            if use.name in self.defined:
                late.append(use)
            elif self.damaged:
                continue
            elif self._outer is not None:
                self._outer._missing.append(use._replace(user=self._holder))
            else:
                hint = self._report.hint(use.name, self.defined)
                reason = f"{use.title} uses {quoted(use.name)}, which is never defined{hint}"
                self._report.add(Code.UNDEFINED_INPUT, use.place, reason)
        if late:
            try:
                self._explain(late, nodes, field)
            except FormatError:
                if not self._report.unreadable:
                    raise

    def _is_outer(self, name: str) -> bool:
        return any(name in names for names in self.visible)

    def _explain(self, late: list[_Use], nodes: Sequence[Node], field: str) -> None:
        """Sorting would mend some of the uses that come too early. The others are in cycles."""
        producers: dict[str, int] = {}
        for index, node in enumerate(nodes):
            for name in node.outputs:
                producers.setdefault(name, index)
        # A name that was there in time and is assigned again later makes no cycle.
        early = {(use.user, use.name) for use in late}
        edges = [
            [
                producers[name]
                for name in dependencies(node)
                if producers.get(name, index) < index or (index, name) in early
            ]
            for index, node in enumerate(nodes)
        ]
        component_of: dict[int, int] = {}
        for component in cyclic_components(edges):
            cycle = cycle_in(component, edges)
            component_of.update(dict.fromkeys(component, cycle[0]))
            steps = zip(cycle, [*cycle[1:], cycle[0]], strict=True)
            names = [_link(nodes[user], source, producers) for user, source in steps]
            reason = f"each of these values is needed for the next: {spell_cycle(names[::-1])}"
            self._report.add(Code.CYCLE, f"{field}[{cycle[0]}]", reason)
        for use in late:
            producer = producers[use.name]
            if component_of.get(use.user, -1) != component_of.get(producer):
                reason = f"{use.title} uses {quoted(use.name)}, which is defined later, "
                reason += f"by {field}[{producer}]; sort the nodes"
                self._report.add(Code.DEFINED_LATER, use.place, reason)


def _link(node: Node, source: int, producers: dict[str, int]) -> str:
    """The value that `node` takes from the node `source`."""
    return quoted(next(name for name in dependencies(node) if producers.get(name) == source))
