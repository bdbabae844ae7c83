"""A model's parameters, bytes and multiply-adds, summed by module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import MissingNameError
from ..graph.constants import Weight, stored_weights
from ..graph.modules import Modules, lineage, named_module
from ..graph.scopes import top_scopes
from ..infer import infer
from ..ir.datatype import LAYOUTS, DataType
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.opsets import FunctionKey, call_key, function_key
from .multiply_adds import Sizes, UnknownSizeError, counter_of
from .nbits_weights import packed_weights

_NUMBERED = re.compile(r"(.*?)(\d{1,9})", re.DOTALL)
# An unnamed list of ints up to this length is a shape or a set of axes.
_LONGEST_SHAPE = 16


class Cost(NamedTuple):
    parameters: int = 0
    nbytes: int = 0
    multiply_adds: int = 0
    uncounted: int = 0
    """The nodes whose multiply-adds are not known, or are counted for one turn of a loop."""

    def plus(self, other: Cost, times: int = 1) -> Cost:
        return Cost(*(a + times * b for a, b in zip(self, other, strict=True)))


@dataclass
class Branch:
    """A module, with the cost of all that is in it."""

    cost: Cost = field(default_factory=Cost)
    children: dict[str, Branch] = field(default_factory=dict)


class Row(NamedTuple):
    """A module, or a run of like ones. Its cost is that of all which it stands for."""

    path: str
    label: str
    depth: int
    times: int
    cost: Cost


class Tree(NamedTuple):
    root: Branch
    assumed: list[str]
    """The inputs' symbols that were given no size, and were taken to be 1."""


def module_tree(model: Model, dims: Mapping[str, int]) -> Tree:
    """The cost of every module, with these sizes for the symbols in the inputs' shapes."""
    counting = _Counting(model, dims)
    order = (path for modules in counting.main.walk() for path in modules.of_nodes)
    costs = dict.fromkeys(order, Cost())
    for path, cost in [*counting.weights(), *counting.arithmetic(counting.main)]:
        costs[path] = costs.get(path, Cost()).plus(cost)
    # Exporters move constants to the front, so modules are listed in the order of their last nodes.
    last = {path: at for at, path in enumerate(counting.main.of_nodes)}
    root = Branch()
    for path in sorted(costs, key=lambda path: last.get(path, len(last))):
        if any(cost := costs[path]):
            branch, root.cost, start = root, root.cost.plus(cost), 0
            for outer in lineage(path):
                branch = branch.children.setdefault(outer[start:], Branch())
                branch.cost, start = branch.cost.plus(cost), len(outer) + 1
    return Tree(root, counting.assumed)


def rows(branch: Branch, depth: int | None = None, *, fold: bool = True) -> Iterator[Row]:
    """The whole model, then its modules down to `depth`, each before those inside it."""

    def below(branch: Branch, row: Row) -> Iterator[Row]:
        yield row
        if depth is None or row.depth < depth:
            for label, names in runs(branch.children, fold=fold):
                child, times = branch.children[names[0]], row.times * len(names)
                path = f"{row.path}.{label}" if row.depth else label
                cost = Cost().plus(child.cost, times)
                yield from below(child, Row(path, label, row.depth + 1, times, cost))

    return below(branch, Row("", "", 0, 1, branch.cost))


def runs(children: dict[str, Branch], *, fold: bool = True) -> Iterator[tuple[str, list[str]]]:
    """Each child, or run of equal ones with successive numbers: its label, and their names."""
    names = sorted(children, key=int) if all(map(_is_number, children)) else [*children]
    groups: list[list[str]] = []
    for name in names:
        previous = groups[-1][-1] if groups and fold else None
        if previous and name == _successor(previous) and children[name] == children[previous]:
            groups[-1].append(name)
        else:
            groups.append([name])
    for group in groups:
        found = _NUMBERED.fullmatch(group[-1]) if len(group) > 1 else None
        yield f"{group[0]}-{found[2]}" if found else group[0], group


def _is_number(name: str) -> bool:
    return name.isdecimal() and len(name) < 10


def _successor(name: str) -> str | None:
    found = _NUMBERED.fullmatch(name)
    return found and f"{found[1]}{int(found[2]) + 1:0{len(found[2])}}"


class _Counting:
    def __init__(self, model: Model, dims: Mapping[str, int]) -> None:
        self._model, self._found = model, infer(model)
        symbols = sorted(self._found.input_symbols)
        for symbol in dims:
            if symbol not in symbols:
                raise MissingNameError(symbol, "symbolic dim", symbols.copy)
        self.assumed = [symbol for symbol in symbols if symbol not in dims]
        self._dims = {**dict.fromkeys(self.assumed, 1), **dims}
        self._tops = [Modules(scope) for scope in top_scopes(model)]
        self.main = self._tops[0]
        self._functions = {
            function_key(top.scope.body): top
            for top in self._tops
            if isinstance(top.scope.body, Function)
        }
        self._calls: dict[FunctionKey, Cost] = {}

    def weights(self) -> Iterator[tuple[str, Cost]]:
        bodies = [modules for top in self._tops for modules in top.walk()]
        packed = {
            (owner.model_path, name): values
            for modules in bodies
            for owner, name, _, values in packed_weights(modules.scope)
        }
        for modules in bodies:
            place = modules.scope.model_path
            for weight in filter(_is_weight, stored_weights(modules.scope, self._model.ir_version)):
                values = packed.get((place, weight.name), weight.tensor.size)
                yield _home(modules, weight.name), Cost(values, weight.tensor.nbytes)

    def arithmetic(self, modules: Modules) -> list[tuple[str, Cost]]:
        """The cost of each node that has one. An If costs what its dearer branch does."""
        types, costs = self._found.of(modules.scope), list[tuple[str, Cost]]()
        holders = set(modules.scope.index.with_implicit_uses)
        for at, node in enumerate(modules.scope.body.nodes):
            path = modules.of_nodes[at]
            if self._functions and (key := call_key(node)) in self._functions:
                costs.append((path, self._call(key)))
            elif (count := counter_of(node)) is not None:
                try:
                    costs.append((path, Cost(multiply_adds=count(Sizes(node, types, self._dims)))))
                except UnknownSizeError:
                    costs.append((path, Cost(uncounted=1)))
            elif at in holders and (inner := [*map(self.arithmetic, modules.inside(at))]):
                dearest = max(inner, key=_total)
                costs += dearest
                if node.op_type != "If" and any(_total(dearest)):
                    costs.append((path, Cost(uncounted=1)))
        return costs

    def _call(self, key: FunctionKey) -> Cost:
        """The cost of one call. Callees are counted first, so deep calls need no deep stack."""
        pending = [(key, False)]
        while pending:
            function, has_callees_counted = pending.pop()
            if has_callees_counted:
                self._calls[function] = _total(self.arithmetic(self._functions[function]))
            elif function not in self._calls:
                self._calls[function] = Cost(uncounted=1)  # what a function that calls itself finds
                callees = map(call_key, self._functions[function].scope.body.walk())
                pending.append((function, True))
                pending += [(callee, False) for callee in callees if callee in self._functions]
        return self._calls[key]


def _home(modules: Modules, name: str) -> str:
    """The module to count a weight in. PyTorch counts tied ones in the first that has them."""
    own, using = modules.of_weight(name), [consumer.module for consumer in modules.consumers(name)]
    return using[0] if own in using else own


def _total(costs: list[tuple[str, Cost]]) -> Cost:
    return Cost(*map(sum, zip(*(cost for _, cost in costs), strict=True)))


def _is_weight(weight: Weight) -> bool:
    """False for the scalars and shapes that an exporter makes of a program's literals."""
    tensor = weight.tensor
    if tensor.dtype not in LAYOUTS or named_module(weight.name) is not None:
        return True
    return tensor.size > (_LONGEST_SHAPE if tensor.dtype in (DataType.INT64, DataType.INT32) else 1)
