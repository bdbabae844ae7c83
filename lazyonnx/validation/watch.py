"""The rules that can be applied while a main graph is being written, in any order, by names alone.

A name that is not defined yet may still come as an input or an initializer, so that is left to
`validate`, with all that needs the whole model.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..ir.graph import Graph
from ..ir.message import Holder
from ..ir.model import Model
from ..ir.node import Node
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
        self._defined = {""}
        self._awaited: set[str] = set()
        self._nodes = 0
        self._counts: Counter[str] = Counter()

    def check(self, field: Holder[Any], message: Any) -> list[Problem]:
        """The problems that are certain once `message` is added to the graph's `field`."""
        if field is Graph.nodes:
            self._check_node(message)
        elif field.proto in _DUPLICATE:
            self._check_listed(field.proto, message)
        return self._context.report.problems

    def _check_node(self, node: Node) -> None:
        defined = self._defined
        if not defined.issuperset(node.inputs):
            self._awaited.update(name for name in node.inputs if name not in defined)
        for name in node.outputs:
            if name in self._awaited:
                self.out_of_order = True
            elif name in defined and name:
                problem = assigned_twice(f"graph.node[{self._nodes}]", titled(node), name)
                self._context.report.problems.append(problem)
            defined.add(name)
        self._nodes += 1

    def _check_listed(self, noun: str, message: Any) -> None:
        problems, code, name = self._context.report.problems, _DUPLICATE[noun], message.name
        place = f"graph.{noun}[{self._counts[noun]}]"
        self._counts[noun] += 1
        if name in self._listed[code]:
            problems.append(listed_twice(code, place, name))
        elif noun != "output" and name:
            listed = self._listed[Code.DUPLICATE_INPUT], self._listed[Code.DUPLICATE_INITIALIZER]
            if name in self._defined and not any(name in names for names in listed):
                problems.append(
                    assigned_twice(place, f"an {code.removeprefix('duplicate-')}", name)
                )
            self._defined.add(name)
            self._awaited.discard(name)
        self._listed[code].add(name)
        if noun in ("input", "output"):
            check_interface(self._context, message, place, main=True)
