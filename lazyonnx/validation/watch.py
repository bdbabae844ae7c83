"""The rules that can be applied while a main graph is being written, in any order, by names alone.

A name that is not defined yet may still come as an input or an initializer, so that is left to
`validate`, with all that needs the whole model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.message import Holder
from .context import Context
from .problems import Code, Problem, Report, titled
from .values import check_interface
from .wiring import assigned_twice, listed_twice

ORDER_CODES = (Code.DEFINED_LATER, Code.CYCLE)

_DUPLICATE = {
    "input": Code.DUPLICATE_INPUT,
    "output": Code.DUPLICATE_OUTPUT,
    "initializer": Code.DUPLICATE_INITIALIZER,
    "sparse_initializer": Code.DUPLICATE_INITIALIZER,
}


class Watch:
    def __init__(self, header: Model) -> None:
        self.out_of_order = False
        """Whether a node has defined what it, or one before it, used."""
        self._context = Context(Report(), header, {})
        self._listed: dict[Code, set[str]] = {code: set() for code in _DUPLICATE.values()}
        self._weights = self._listed[Code.DUPLICATE_INITIALIZER]
        self._defined = {""}
        self._awaited: set[str] = set()
        self._nodes = 0
        self._counts: Counter[str] = Counter()

    @property
    def names(self) -> tuple[set[str], ...]:
        """The sets that hold, from now on, every name that was defined or used."""
        return self._defined, self._awaited

    @property
    def has_initializers(self) -> bool:
        return bool(self._weights)

    def admit_node(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        """Count a node in, if it has one output and that is new. Else `check` it."""
        defined = self._defined
        if not defined.issuperset(inputs):
            self._awaited.update(set(inputs) - defined)
        if len(outputs) != 1 or (name := outputs[0]) in defined or name in self._awaited:
            return False
        defined.add(name)
        self._nodes += 1
        return True

    def admit_initializer(self, name: str) -> bool:
        """Count an initializer in, if its name is new. Else `check` it."""
        if name in self._defined:
            return False
        self._counts["initializer"] += 1
        self._weights.add(name)
        self._define(name)
        return True

    def check(self, field: Holder[Any], message: Any) -> list[Problem]:
        """The problems that are certain once `message` is added to the graph's `field`."""
        if field is Graph.nodes:
            if not self.admit_node(message.inputs, message.outputs):
                self._check_outputs(message)
        elif field.proto in _DUPLICATE:
            self._check_listed(field.proto, message)
        return self._context.report.problems

    def _define(self, name: str) -> None:
        self._defined.add(name)
        self._awaited.discard(name)

    def _check_outputs(self, node: Node) -> None:
        for name in node.outputs:
            if name in self._awaited:
                self.out_of_order = True
            elif name and name in self._defined:
                problem = assigned_twice(f"graph.node[{self._nodes}]", titled(node), name)
                self._context.report.problems.append(problem)
            self._define(name)
        self._nodes += 1

    def _check_listed(self, noun: str, message: Any) -> None:
        problems, code, name = self._context.report.problems, _DUPLICATE[noun], message.name
        place = f"graph.{noun}[{self._counts[noun]}]"
        self._counts[noun] += 1
        if name in self._listed[code]:
            problems.append(listed_twice(code, place, name))
        elif noun != "output" and name:
            given = name in self._weights or name in self._listed[Code.DUPLICATE_INPUT]
            if name in self._defined and not given:
                problems.append(assigned_twice(place, f"the {noun.replace('_', ' ')}", name))
            self._define(name)
        self._listed[code].add(name)
        if noun in ("input", "output"):
            check_interface(self._context, message, place, main=True)
