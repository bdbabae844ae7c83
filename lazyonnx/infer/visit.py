"""Takes the nodes of one body in order, and enters its subgraphs and the functions that it calls.

Large graphs repeat themselves, so a result is kept for each operator, attributes and inputs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph.constants import overridable_values
from ..graph.scopes import Scope
from ..ir.attribute import Attribute
from ..ir.display.text import node_text, quoted
from ..ir.graph import Function
from ..ir.internals import attribute_list
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import FunctionKey, call_key, domain_of, imported_opsets
from ..wire.names import EMPTY
from .call import Call, NotKnownError, UnreadError
from .declarations import Mismatch, mismatch, without_shapes
from .dims import Dim, Expr
from .operators import apply_rule, find_rule
from .ordering import unbounded
from .plan import Plan
from .results import OMITTED, BodyTypes, Contradiction, Table
from .symbols import Symbols
from .values import UNKNOWN, Value, map_dims

MOST_REVISITS = 1_000_000
"""How many nodes may be visited again, in loops and calls, before precision gives way to time."""
_COST_OF_A_VISIT = 20
_DEEPEST_CALL = 40
_MOST_RUNS = 16
_DEEPEST_REPEAT = 6
_MOST_FROM_A_CALL = 10
_UNREAD: Any = ()


def _place(scope: Scope) -> str:
    """The fields that lead to a body from the one around it."""
    steps = (
        f".{field.proto}[{at}]" if field.repeated else f".{field.proto}" for field, at in scope.path
    )
    return "".join(steps)


def _is_complete(value: Value) -> bool:
    if value.element:
        return True
    return bool(value.dtype) and value.shape is not None and None not in value.shape


class Shared:
    """The state of one pass over a model."""

    def __init__(
        self, model: Model, functions: dict[FunctionKey, Scope | Plan], doubt: Mismatch, check: bool
    ) -> None:
        self.opsets, self.ir_version = imported_opsets(model), model.ir_version
        self.functions = functions
        self.table, self.symbols = Table(), Symbols()
        self.calls: dict[FunctionKey, BodyTypes] = {}
        self.active: set[FunctionKey] = set()
        self.memos: dict[Plan, dict[tuple[int, ...], tuple[int, ...]]] = {}
        """For each body visited: the numbers of a node's outputs, by its signature and inputs."""
        self.revisits = 0
        self.skipped_a_call = False
        self.check, self.doubt = check, doubt
        """Whether declarations are read at all, and in which respect they are not believed."""
        self.worst, self.believed = Mismatch.NONE, False
        """The worst fault seen in a declaration, and whether any has been relied on."""
        self.as_onnx = self.disputed = False
        """Whether a disputed size takes `onnx`'s number, and whether there has been one."""

    @property
    def has_time(self) -> bool:
        return self.revisits < MOST_REVISITS


class Visit:
    """One pass over one body."""

    def __init__(
        self,
        shared: Shared,
        plan: Plan,
        outer: BodyTypes | None,
        opsets: Mapping[str, int],
        arguments: Mapping[str, Attribute],
        where: str,
        depth: int,
    ) -> None:
        self.shared, self.plan, self.where, self.depth = shared, plan, where, depth
        self.opsets, self.arguments = opsets, arguments
        self.types = BodyTypes(plan, shared.table, outer)
        shared.revisits += len(plan.order) + _COST_OF_A_VISIT if plan in shared.memos else 0
        memo = shared.memos.setdefault(plan, {})
        self.memo = {} if arguments else memo  # a call's attributes are not in the signatures
        self.incomplete: dict[tuple[int, ...], list[Value]] = {}
        """As `memo`, for outputs with gaps, which each node fills in its own way."""

    def run(self, inputs: Sequence[Value | None]) -> list[Value]:
        """Infer the body from its inputs, and return its outputs."""
        self._start(inputs)
        index, numbers, kept = self.plan.index, self.types.numbers, self.memo.get
        reads, read_at = index.node_inputs.items, index.node_inputs.offsets
        writes, write_at = index.node_outputs.items, index.node_outputs.offsets
        signatures = self.plan.signatures
        key: tuple[int, ...]
        for at in self.plan.order:
            # Nearly all nodes have one or two inputs, and a slice would take twice as long.
            start, end = read_at[at], read_at[at + 1]
            if end - start == 2:
                key = signatures[at], numbers[reads[start]], numbers[reads[start + 1]]
            elif end - start == 1:
                key = signatures[at], numbers[reads[start]]
            else:
                key = (signatures[at], *map(numbers.__getitem__, reads[start:end]))
            place = write_at[at]
            for number in kept(key) or self._first_time(at, key):
                numbers[writes[place]] = number
                place += 1
            numbers[EMPTY] = OMITTED
        if self.shared.check:
            self._check_declarations()
        return [self.types.by_id(id, read=self.depth > 0) for id in index.outputs]

    def enter(self, plan: Plan) -> Visit:
        """A visit of a subgraph of one of this body's nodes."""
        where, depth = self.where + _place(plan.scope), self.depth + 1
        return Visit(self.shared, plan, self.types, self.opsets, self.arguments, where, depth)

    def _start(self, inputs: Sequence[Value | None]) -> None:
        shared, plan, numbers = self.shared, self.plan, self.types.numbers
        for weight, ids in plan.weights:
            number = shared.table.number(weight)
            for id in ids:
                numbers[id] = number
        overridable = overridable_values(plan.scope, shared.ir_version)
        for at, id in enumerate(plan.index.inputs):
            value = inputs[at] if at < len(inputs) else None
            if numbers[id] and (value is None or id not in overridable):
                continue
            if value is not None:
                numbers[id] = shared.table.number(shared.symbols.completed(value))
            elif isinstance(plan.body, Function):
                numbers[id] = OMITTED
        if (outer := self.types.outer) is not None:
            for id, name in plan.captured:
                numbers[id] = outer.number_of(name)
        numbers[EMPTY] = OMITTED

    def _first_time(self, position: int, key: tuple[int, ...]) -> tuple[int, ...]:
        """The numbers of the outputs of a node for which no result is kept."""
        types, index = self.types, self.plan.index
        writes = index.node_outputs[position]
        try:
            if self.memo.get(key) is _UNREAD and writes:
                raise UnreadError
            outputs, repeatable = self.incomplete.get(key), True
            if outputs is None:
                outputs, repeatable = self._apply(position, key[1:], len(writes))
        except UnreadError:
            self.memo[key] = _UNREAD
            for id in index.node_inputs[position]:
                types.by_id(id, read=True)
            key = (key[0], *(types.numbers[id] for id in index.node_inputs[position]))
            return self.memo.get(key) or self._first_time(position, key)
        if not all(map(_is_complete, outputs)):
            if repeatable:
                self.incomplete[key] = outputs
            completed = list(map(self._completed, outputs, writes))
            # Another node's outputs may be declared, where this one's are not.
            repeatable = repeatable and completed == outputs and not self._has_declarations()
            outputs = completed
        numbers = tuple(map(self.shared.table.number, outputs))
        if repeatable:
            self.memo[key] = numbers
        return numbers

    def _has_declarations(self) -> bool:
        return self.shared.check and bool(self.plan.declared)

    def _apply(self, position: int, numbers: Sequence[int], count: int) -> tuple[list[Value], bool]:
        """A node's outputs, and whether an equal node with equal inputs has the same."""
        shared, node = self.shared, self.plan.node(position)
        inputs = [None if number == OMITTED else shared.table.values[number] for number in numbers]
        attributes, domain = self._attributes(node), domain_of(node)
        opset = self.opsets.get(domain, 0)
        rule, schema = find_rule(domain, node.op_type, opset, shared.ir_version)
        nested = Nested(self, position)
        if shared.functions and schema is None and call_key(node) in shared.functions:
            outputs, repeatable = self._call(call_key(node), position, attributes, inputs)
            outputs = (outputs + [UNKNOWN] * count)[:count]
        else:
            call = Call(node.op_type, opset, schema, attributes, inputs, count, nested)
            outputs, fault = apply_rule(rule, call) if rule else ([UNKNOWN] * count, None)
            if fault:
                self._report(f"{node_text(node)} {fault}", f"node[{position}]", declared=False)
            repeatable = call.repeatable and not fault
        nested.finish()
        return outputs, repeatable and not nested.graphs

    def _attributes(self, node: Node) -> dict[str, Attribute]:
        """A node's attributes, with those that refer to a function's replaced or left out."""
        attributes = {}
        for attribute in attribute_list(node):
            reference = attribute.ref_attr_name
            if not reference or reference in self.arguments:
                attributes[attribute.name] = self.arguments[reference] if reference else attribute
        return attributes

    def _call(
        self,
        key: FunctionKey,
        position: int,
        attributes: dict[str, Attribute],
        inputs: list[Value | None],
    ) -> tuple[list[Value], bool]:
        shared = self.shared
        if any(value and value.stored for value in inputs):
            raise UnreadError
        if key in shared.active or not shared.has_time or self.depth > _DEEPEST_CALL:
            shared.skipped_a_call = True
            return [], False
        plan = shared.functions[key]
        plan = shared.functions[key] = Plan(plan) if isinstance(plan, Scope) else plan
        function, made = plan.body, len(shared.symbols.made)
        assert isinstance(function, Function)
        opsets = {**shared.opsets, **function.opsets}
        arguments = {**function.attribute_defaults, **attributes}
        where = _place(plan.scope).lstrip(".")
        visit = Visit(shared, plan, None, opsets, arguments, where, self.depth + 1)
        shared.active.add(key)
        outputs = visit.run(inputs)
        shared.active.remove(key)
        caller = node_text(self.plan.node(position))
        self.types.contradictions += [
            each._replace(message=f"{each.message}, when called by {caller}")
            for each in visit.types.contradictions[:_MOST_FROM_A_CALL]
        ]
        if shared.calls.setdefault(key, visit.types) is not visit.types:
            shared.calls[key].absorb(visit.types)
        return outputs, made == len(shared.symbols.made) and not visit.types.contradictions

    def _completed(self, value: Value, id: int) -> Value:
        """An output with its gaps filled: by its declaration if it has no rank, and by symbols."""
        if id == EMPTY:
            return value
        declared = self.plan.declared.get(id) if self.shared.check else None
        if declared and value.shape is None and not value.element:
            value = self.believe(value, declared)
        return self.shared.symbols.completed(value, None if self.depth else declared)

    def believe(self, value: Value, declared: Value) -> Value:
        """`declared` as far as it is trusted, for a value of which inference knows no rank."""
        shared = self.shared
        if shared.doubt == Mismatch.TYPE or mismatch(value, declared, frozenset()):
            return value
        shared.believed = True
        if shared.doubt:
            declared = without_shapes(declared)
        declared = shared.symbols.trusted(declared, shared=not self.depth)
        return declared._replace(dtype=declared.dtype or value.dtype)

    def _check_declarations(self) -> None:
        shared, index, numbers = self.shared, self.plan.index, self.types.numbers
        verdicts: dict[tuple[int, int], Mismatch] = {}
        for value, declared in self.plan.declarations():
            number = numbers[value] if value < len(numbers) else 0
            inferred = shared.table.values[number]
            if (key := (number, id(declared))) not in verdicts:
                verdicts[key] = mismatch(inferred, declared, shared.symbols.given)
                shared.worst = max(shared.worst, verdicts[key])
            if verdicts[key] > Mismatch.NARROWER:
                name, at = quoted(index.names.text(value)), index.producer(value)
                source = "it is" if at < 0 else f"{node_text(index.nodes[at])} gives"
                message = f"{name} is declared as {declared}, but {source} {inferred}"
                self._report(message, "" if at < 0 else f"node[{at}]", declared=True)

    def _report(self, message: str, place: str, *, declared: bool) -> None:
        where = f"{self.where}.{place}" if place else self.where
        self.types.contradictions.append(Contradiction(message, where, declared, False))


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

    def disputed(self, by_onnx: Dim) -> Dim | None:
        if not isinstance(by_onnx, int):  # `onnx` does no arithmetic on symbols
            return None
        self.visit.shared.disputed = True
        return by_onnx if self.visit.shared.as_onnx else None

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
