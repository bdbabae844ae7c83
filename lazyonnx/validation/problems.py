"""Problems, and the report that gathers them and carries on past bad bytes."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple, TypeVar

from .. import ints
from ..errors import FormatError, near_names
from ..ints import Ints
from ..ir.bulk.grouping import representatives
from ..ir.display.text import quoted
from ..ir.node import Node

T = TypeVar("T")

# Naming the place of bad bytes, or a near name, takes a pass over the graph.
_MOST_UNREADABLE = 20
_MOST_HINTS = 5


class Code(StrEnum):
    """The codes of problems. Users match on them, so none may change its meaning."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name.lower().replace("_", "-")

    UNREADABLE = auto()
    FILE_SIZE = auto()
    IR_VERSION = auto()
    MISSING_OPSET = auto()
    MISSING_NAME = auto()
    MISSING_TYPE = auto()
    MISSING_RANK = auto()
    UNKNOWN_TYPE = auto()
    DUPLICATE_INPUT = auto()
    DUPLICATE_OUTPUT = auto()
    DUPLICATE_INITIALIZER = auto()
    DUPLICATE_ATTRIBUTE = auto()
    DUPLICATE_FUNCTION = auto()
    ASSIGNED_TWICE = auto()
    UNDEFINED_INPUT = auto()
    UNDEFINED_OUTPUT = auto()
    DEFINED_LATER = auto()
    CYCLE = auto()
    RECURSIVE_FUNCTION = auto()
    EMPTY_NODE = auto()
    ATTRIBUTE_TYPE = auto()
    ATTRIBUTE_REFERENCE = auto()
    TENSOR_SHAPE = auto()
    TENSOR_DATA = auto()
    EXTERNAL_DATA = auto()
    OPERATOR = auto()
    DUPLICATE_NODE_NAME = auto()
    UNKNOWN_OPERATOR = auto()
    SCHEMA = auto()
    FUNCTION_CALL = auto()
    FUNCTION_OPSET = auto()
    SHAPE = auto()
    DECLARED_TYPE = auto()


class Problem(NamedTuple):
    """One breach of the specification: its stable `code`, its `place` and a `message`."""

    code: str
    """What kind it is, such as "undefined-input". Codes are stable; messages are not."""
    place: str
    """The path of fields to it, such as `graph.node[17].attribute[0]`."""
    message: str
    """What is wrong, with the names concerned."""

    def __str__(self) -> str:
        return f"{self.place}: {self.message} [{self.code}]"


def titled(node: Node) -> str:
    """A node for a message, as in `Add 'add_3'`."""
    title = quoted(node.op_type)[1:-1] or "the node"
    return f"{title} {quoted(node.name)}" if node.name else title


class TooDamaged(Exception):
    """So much is unreadable that going on would say nothing more."""


class Report:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.unreadable = 0
        self._hints = 0

    def add(self, code: Code, place: str, message: str) -> None:
        self.problems.append(Problem(code.value, place, message))

    def add_unreadable(self, place: str, error: FormatError) -> None:
        offset = "" if error.offset is None else f" (at byte {error.offset})"
        self.unreadable += 1
        last = self.unreadable >= _MOST_UNREADABLE
        ending = "; so much is damaged that the rest is not checked" if last else ""
        self.add(Code.UNREADABLE, place, error.reason.removeprefix(f"{place}: ") + offset + ending)
        if last:
            raise TooDamaged

    def hint(self, name: str, known: Callable[[], Iterable[str]]) -> str:
        """A suggestion to end a message with, for the first few unknown names."""
        self._hints += 1
        near = near_names(name, known()) if self._hints <= _MOST_HINTS else []
        return f"; did you mean {quoted(near[0])}?" if near else ""

    def check_each(self, items: Sequence[T], field: str, check: Callable[[T, str], object]) -> None:
        """Call `check(item, place)` for each item of the repeated field at the place `field`."""
        for position in range(len(items)):
            self._check(items, position, field, lambda item, place, _: check(item, place))

    def check_alike(
        self,
        items: Sequence[T],
        field: str,
        firsts: Ints,
        suspects: Iterable[int],
        check: Callable[[T, str, int], object],
    ) -> None:
        """Call `check(item, place, position)` in order, for as few items as find every problem.

        `firsts` gives for each item the first that is like it. Those firsts are checked, and the
        `suspects`. Where a first has a problem, so are all that are like it.
        """
        waiting, last = sorted({*representatives(firsts), *suspects}), -1
        alike: ints.Rows | None = None
        while waiting:
            if (position := heapq.heappop(waiting)) == last:
                continue
            last, before = position, len(self.problems)
            self._check(items, position, field, check)
            if len(self.problems) > before and firsts[position] == position:
                alike = alike or ints.grouped(firsts, ints.counting(0, len(items)), len(items))
                for other in alike[position]:
                    heapq.heappush(waiting, other)

    def _check(
        self, items: Sequence[T], position: int, field: str, check: Callable[[T, str, int], object]
    ) -> None:
        place = f"{field}[{position}]"
        try:
            check(items[position], place, position)
        except FormatError as error:
            self.add_unreadable(place, error)
