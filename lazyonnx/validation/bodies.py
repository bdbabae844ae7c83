"""Walks graphs and functions, and applies the rules to each part of them.

Of the parts that are alike but for their names, only the first is checked, unless it has a problem.
The graph's index shows which others have a name that may be wrong.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

from .. import ints
from ..errors import FormatError
from ..graph.bodies import PARTS, Body
from ..graph.index import UNDEFINED, Index, signature_column
from ..graph.scopes import Scope
from ..graph.small_bodies import plain_body
from ..ints import Ints
from ..ir.bulk.columns import TextColumn, names_for, read_columns
from ..ir.bulk.grouping import SignatureColumn, first_alike
from ..ir.display.text import quoted
from ..ir.graph import Function, Graph
from ..ir.internals import fields_of, operator_key, read_through
from ..ir.ir_version import WEIGHTS_APART
from ..ir.node import Node
from ..ir.opsets import call_key
from ..ir.proto.message import Field
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from ..wire.names import EMPTY, Names
from .context import Context
from .nodes import check_attributes, check_node
from .problems import Code, Report, TooDamaged, titled
from .tensors import check_sparse, check_tensor, plain_name
from .values import check_interface
from .wiring import Wiring, listed_twice

_MOST_SOUND = 4096


def check_graph(
    context: Context, graph: Graph, place: str, outer: Wiring | None = None, position: int = 0
) -> None:
    """`position` is that of the node of `outer` that holds this graph."""
    report = context.report
    try:
        scope = Scope(graph) if outer is None else Scope(graph, outer.scope, position)
        read_through(graph, PARTS)
        if not graph.name:
            report.add(Code.MISSING_NAME, place, "the graph has no name")
        if outer is not None and _passes(context, scope):
            _check_value_info(context, graph, place)
            return
        body, unreadable = _Body(context, scope, place, outer), report.unreadable
        body.check_given(graph)
        body.wiring.damaged = report.unreadable > unreadable
        body.check_nodes()
        body.check_outputs(graph)
        _check_value_info(context, graph, place)
    except FormatError as error:
        report.add_unreadable(place, error)


def check_function(context: Context, function: Function, place: str) -> None:
    read_through(function, PARTS)
    if not function.name:
        context.report.add(Code.MISSING_NAME, place, "the function has no name")
    # A graph among the defaults takes its scope from where it is used, so it is not entered.
    defaults = tuple(Function.attribute_defaults.children(function))
    check_attributes(context, defaults, f"{place}.attribute_proto")
    context.parameters = {attribute.name for attribute in defaults}
    for index, name in enumerate(function.attribute_names):
        at = f"{place}.attribute[{index}]"
        _add_once(context, context.parameters, name, Code.DUPLICATE_ATTRIBUTE, at)
    inputs, outputs = set[str](), set[str]()
    for index, name in enumerate(function.inputs):
        _add_once(context, inputs, name, Code.DUPLICATE_INPUT, f"{place}.input[{index}]")
    if _passes(context, scope := Scope(function)):
        _check_value_info(context, function, place)
        return
    body = _Body(context, scope, place, None)
    body.check_nodes()
    for index, name in enumerate(function.outputs):
        _add_once(context, outputs, name, Code.DUPLICATE_OUTPUT, f"{place}.output[{index}]")
        body.wiring.check_result(name, f"{place}.output[{index}]")
    _check_value_info(context, function, place)


def _passes(context: Context, scope: Scope) -> bool:
    """Whether a subgraph or a function is plain, and has no problem in its nodes and values.

    Nothing is reported. A body that does not pass is checked in full, which finds out why.
    """
    body, plain = scope.body, plain_body(scope.body)
    if plain is None or _has_repeats(plain.outputs) or context.ir_version < WEIGHTS_APART:
        return False
    if not all(map(scope.sees_outer, plain.captured)) or any(map(scope.sees_outer, plain.defined)):
        return False
    trial = copy(context)
    trial.report, trial.unimported = Report(), set()
    try:
        nodes = list(iter(body.nodes))  # `len` would take a pass of its own
        if context.parameters is not None:
            context.calls.update(map(call_key, nodes))
        elif _has_repeats([node.name for node in nodes if node.name]):
            return False
        _check_new_kinds(trial, nodes)
        if isinstance(body, Graph):
            for tensor in body.initializers.values():
                check_tensor(trial, tensor, "")
            for value in chain(body.inputs, body.outputs):
                read_through(value)
    except (FormatError, TooDamaged):
        return False
    return not trial.report.problems


def _check_new_kinds(context: Context, nodes: Sequence[Node]) -> None:
    """Check the nodes, up to the first problem, but for those that are like one found sound."""
    setting = (context.parameters is None, *context.opsets.items())
    for node in nodes:
        operator, inputs, outputs = operator_key(node), node.inputs, node.outputs
        kind = None
        if operator is not None and "" not in inputs and "" not in outputs:
            kind = (operator, setting, len(inputs), len(outputs))
        if kind not in context.sound_nodes:
            check_node(context, node, "", 0)
            if context.report.problems:
                return
            if kind is not None and len(context.sound_nodes) < _MOST_SOUND:
                context.sound_nodes.add(kind)


def _has_repeats(names: Sequence[str]) -> bool:
    return len(set(names)) < len(names)


def _add_once(context: Context, names: set[str], name: str, code: Code, place: str) -> None:
    if name and name in names:
        context.report.problems.append(listed_twice(code, place, name))
    names.add(name)


def _check_value_info(context: Context, body: Body, place: str) -> None:
    if values := body.value_info:
        firsts, field = first_alike(values, [ValueInfo.name]), f"{place}.value_info"
        context.report.check_alike(values, field, firsts, (), lambda v, *_: read_through(v))


def _repeats(values: Ints) -> dict[int, int]:
    """For each position whose name came before, where it first did. Empty names do not count."""
    firsts, own = ints.first_alike(values), ints.counting(0, len(values))
    found = ints.where(lambda v, first, own: (v != EMPTY) & (first != own), values, firsts, own)
    return {at: firsts[at] for at in found}


def _repeated_names(nodes: Sequence[Node]) -> dict[int, int]:
    """In a pass of its own, so that these names are gone before the index takes its memory."""
    column = TextColumn(fields_of(Node)["name"], names_for(nodes))
    read_columns(nodes, column, unreadable=[])
    if not (repeats := _repeats(column.values)):
        return repeats
    # onnxruntime turns each Constant into an initializer before it compares the names of nodes.
    firsts: dict[int, int] = {}
    refused = {}
    for at in sorted({*repeats, *repeats.values()}):
        with contextlib.suppress(FormatError):  # reported when the node is checked
            if nodes[at].op_type != "Constant":
                first = firsts.setdefault(repeats.get(at, at), at)
                if first != at:
                    refused[at] = first
    return refused


class _WeightColumn(TextColumn):
    """The names and signatures of initializers, from one look at each header."""

    def __init__(self, tensors: Sequence[Tensor], field: Field[str], names: Names) -> None:
        super().__init__(field, names)
        self.signatures = SignatureColumn(tensors, [field, Tensor.raw_data], Tensor.raw_data)

    def add(self, message: Any) -> None:
        if name := plain_name(message):
            self.add_text(name)
            self.signatures.add_as("sound")
        else:
            super().add(message)
            self.signatures.add(message)

    def add_unreadable(self) -> None:
        super().add_unreadable()
        self.signatures.add_unreadable()

    def add_table(self, table: Any) -> None:
        super().add_table(table)
        self.signatures.add_table(table)

    def keep(self, rows: Ints) -> None:
        super().keep(rows)
        self.signatures.keep(rows)


class _Body:
    """One graph or function, and its index."""

    def __init__(self, context: Context, scope: Scope, place: str, outer: Wiring | None) -> None:
        self._context, self._report, self._place = context, context.report, place
        self._main, nodes = outer is None, scope.body.nodes
        signatures = signature_column(nodes)
        # onnxruntime gives the nodes of a function new names.
        self._named_twice = _repeated_names(nodes) if context.parameters is None else {}
        self._index = scope.index = Index(
            scope.body,
            also=[signatures],
            tolerant=True,
            initializers=partial(self._weight_column, scope.body),
        )
        self._signatures = self._index.signatures_from(signatures)
        self.wiring = Wiring(context.report, scope, f"{place}.node", outer)

    def _weight_column(self, graph: Any, field: Field[str], names: Names) -> TextColumn:
        self._weights = _WeightColumn(Graph.initializers.children(graph), field, names)
        return self._weights

    def check_given(self, graph: Graph) -> None:
        """Inputs and initializers. An initializer may be the default of an input of its name."""
        context, report, index = self._context, self._report, self._index
        self._check_values(graph.inputs, index.inputs, "input", Code.DUPLICATE_INPUT)
        dense, values = Graph.initializers.children(graph), index.initializers
        repeats = _repeats(values + index.sparse_initializers)
        unlisted: set[int] = set()
        if context.ir_version < WEIGHTS_APART:
            unlisted = {*values, *index.sparse_initializers} - {*index.inputs}

        def check(weight: Tensor | SparseTensor, place: str, position: int) -> None:
            if isinstance(weight, SparseTensor):
                name, position = weight.name, len(dense) + position
                check_sparse(context, weight, place)
            else:
                name = weight.name
                check_tensor(context, weight, place)
            if not name:
                report.add(Code.MISSING_NAME, place, "the initializer has no name")
            elif unlisted and index.names.find(name) in unlisted:
                reason = f"before IR version 4 the initializer {quoted(name)} must be an input too"
                report.add(Code.IR_VERSION, place, reason)
            if position in repeats:
                report.problems.append(listed_twice(Code.DUPLICATE_INITIALIZER, place, name))

        if dense:
            firsts = self._weights.signatures.firsts()
            suspects = [
                *ints.among(values, {EMPTY, *unlisted}),
                *filter(len(dense).__gt__, repeats),
            ]
            report.check_alike(dense, f"{self._place}.initializer", firsts, suspects, check)
        if sparse := graph.sparse_initializers:
            field, each = f"{self._place}.sparse_initializer", ints.counting(0, len(sparse))
            report.check_alike(sparse, field, each, (), check)

    def check_outputs(self, graph: Graph) -> None:
        self._check_values(graph.outputs, self._index.outputs, "output", Code.DUPLICATE_OUTPUT)

    def _check_values(
        self, items: Sequence[ValueInfo], values: Ints, noun: str, code: Code
    ) -> None:
        repeats, producers = _repeats(values), ints.take(self._index.producers, values)

        def check(value: ValueInfo, place: str, position: int) -> None:
            if position in repeats:
                self._report.problems.append(listed_twice(code, place, value.name))
            self.wiring.check_result(value.name, place)
            check_interface(self._context, value, place, main=self._main)

        suspects = ints.where(lambda v, at: (v == EMPTY) | (at == UNDEFINED), values, producers)
        firsts = first_alike(items, [ValueInfo.name]) if len(items) > 1 else ints.vector([0])
        if items:
            field = f"{self._place}.{noun}"
            self._report.check_alike(items, field, firsts, [*suspects, *repeats], check)

    def check_nodes(self) -> None:
        context, report, wiring, index = self._context, self._report, self.wiring, self._index
        field = f"{self._place}.node"
        miswired, read = wiring.suspects(), set[int]()

        def check(node: Node, place: str, position: int) -> None:
            read.add(position)
            if position in miswired:
                wiring.check_inputs(node, position)
            try:
                if context.parameters is not None:
                    context.calls.add(call_key(node))
                for graph, inner in check_node(context, node, field, position):
                    check_graph(context, graph, inner, wiring, position)
            except FormatError as error:
                report.add_unreadable(place, error)
            if position in miswired:
                wiring.check_outputs(node, position)
            if position in self._named_twice:
                reason = f"has the name of {field}[{self._named_twice[position]}], "
                reason += "which onnxruntime refuses; edit.unique_node_names mends that"
                report.add(Code.DUPLICATE_NODE_NAME, place, f"{titled(node)} {reason}")

        suspects = [*miswired, *self._named_twice, *index.with_implicit_uses, *index.unreadable]
        report.check_alike(index.nodes, field, self._signatures, suspects, check)
        wiring.damaged |= not read.issuperset(index.unreadable)
        wiring.close()
