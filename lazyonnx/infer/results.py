"""What inference found: the values of each body, and the contradictions."""

from __future__ import annotations

from typing import NamedTuple

from ..graph.scopes import Scope
from ..ir.graph import Function
from ..ir.opsets import FunctionKey, function_key
from .contents import read_tensor
from .plan import Plan, subgraph_key
from .values import UNKNOWN, Value, is_symbolic, join

OMITTED = 1
"""The number, in a `Table`, of an optional input that is left out. That of `UNKNOWN` is 0."""


class Contradiction(NamedTuple):
    """Two things that cannot both be true."""

    message: str
    """It names the node or the value, and both types."""
    where: str
    """The path to the node or value from the main graph."""
    declared: bool
    """Whether the fault is in a declaration. If not, a node cannot run."""
    conditional: bool
    """Whether it is in a subgraph, which the model may never enter."""


class Table:
    """Numbers the distinct values of a model, which has few of them however many nodes it has."""

    def __init__(self) -> None:
        self.values: list[Value] = [UNKNOWN, UNKNOWN]
        self._numbers = {UNKNOWN: 0}

    def number(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def retire(self, count: int) -> None:
        """Give no later value the number of a symbolic one that came after the first `count`.

        Its dims may carry bounds that hold only in the subgraph that made it.
        """
        numbers, kept = self._numbers, []
        while next(reversed(numbers.values())) >= count:
            if not is_symbolic((last := numbers.popitem())[0]):
                kept.append(last)
        numbers.update(reversed(kept))


class BodyTypes:
    """The values of one graph or function."""

    def __init__(self, plan: Plan, table: Table, outer: BodyTypes | None) -> None:
        self.plan, self.table, self.outer = plan, table, outer
        self.numbers = [0] * len(plan.index.producers)
        """For each id in the body's index, its value's place in `table.values`."""
        self.subgraphs: dict[tuple[int, str, int], BodyTypes] = {}
        self.contradictions: list[Contradiction] = []

    def __getitem__(self, name: str) -> Value:
        """The value that `name` refers to in this body, which may be one of an outer graph."""
        return self.named(name, read=True)

    def named(self, name: str, *, read: bool = False) -> Value:
        """As `self[name]`, but a small initializer has its contents only if `read` is set."""
        if (id := self.plan.find(name)) is not None:
            return self.by_id(id, read=read)
        return UNKNOWN if self.outer is None else self.outer.named(name, read=read)

    def number_of(self, name: str) -> int:
        if (id := self.plan.find(name)) is not None:
            return self.numbers[id]
        return 0 if self.outer is None else self.outer.number_of(name)

    def by_id(self, id: int, *, read: bool = False) -> Value:
        """As `named`, for an id in the body's index."""
        value = self.table.values[self.numbers[id] if id < len(self.numbers) else 0]
        if read and value.stored:
            if (tensor := self.plan.initializer(id)) is not None:
                value = read_tensor(tensor)
            else:
                assert self.outer is not None
                value = self.outer[self.plan.index.names.text(id)]
            self.numbers[id] = self.table.number(value)
        return value

    def absorb(self, other: BodyTypes) -> None:
        """Keep only what also holds in `other`, which is another call of the same function.

        A contradiction in either call counts.
        """
        values = self.table.values
        if all(each.declared for each in self.contradictions):
            self.contradictions = other.contradictions or self.contradictions
        for id, (a, b) in enumerate(zip(self.numbers, other.numbers, strict=True)):
            if a != b:
                joined = _either(values[a], values[b])
                self.numbers[id] = (
                    b if a == OMITTED else a if b == OMITTED else self.table.number(joined)
                )
        for key, inner in list(self.subgraphs.items()):
            if key in other.subgraphs:
                inner.absorb(other.subgraphs[key])
            else:
                del self.subgraphs[key]


def _either(a: Value, b: Value) -> Value:
    """As `join`, but for calls of a function, whose element types need not agree."""
    if a.kind != b.kind or a.element != b.element:
        return UNKNOWN
    joined = join(a, b)
    return joined if a.dtype == b.dtype else Value(shape=joined.shape, kind=a.kind)


class Inference(NamedTuple):
    """The result of `infer`."""

    graph: BodyTypes
    functions: dict[FunctionKey, BodyTypes]
    """For each function that is called, what holds in all of its calls."""
    contradictions: list[Contradiction]
    input_symbols: frozenset[str]
    new_symbols: frozenset[str]
    """The symbols for sizes that depend on values, or that only a declaration gives."""
    stale: bool
    """Whether some declared shape does not follow from the inputs, so that none was believed."""
    believed: bool
    """Whether some value has the type that is declared for it, for want of a rule."""
    disputed: bool
    """Whether `onnx` infers a number for some dim, and onnxruntime computes another."""

    def of(self, scope: Scope) -> BodyTypes | None:
        """The values of a body of the model. None for one that inference never enters."""
        if isinstance(scope.body, Function):
            return self.functions.get(function_key(scope.body))
        if scope.outer is None:
            return self.graph
        if scope.position is None or (outer := self.of(scope.outer)) is None:
            return None
        return outer.subgraphs.get((scope.position, *subgraph_key(scope)))
