"""Walks graphs and functions, and applies the rules to each part of them."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import FormatError
from ..graph.scopes import MAX_NESTING
from ..ir.domains import domain_of
from ..ir.graph import Function, Graph
from ..ir.internals import given_fields
from ..ir.node import BARE, Node
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from ..report.wording import quoted
from .context import Context
from .framing import read_through
from .nodes import TYPED_STANDARD, check_attributes, check_node
from .problems import Code
from .tensors import check_sparse, check_tensor, plain_name
from .values import check_interface, check_readable
from .wiring import Scope, listed_twice

_WALKED = (
    *("nodes", "inputs", "outputs", "value_info"),
    *("initializers", "sparse_initializers", "attribute_defaults"),
)


def check_graph(context: Context, graph: Graph, place: str, scope: Scope) -> None:
    report, main = context.report, not scope.visible
    try:
        if len(scope.visible) > MAX_NESTING:
            raise graph._error(f"subgraphs are nested more than {MAX_NESTING} deep")
        read_through(graph, _WALKED)
        if not graph.name:
            report.add(Code.MISSING_NAME, place, "the graph has no name")
        unreadable = report.unreadable
        _check_given(context, graph, place, scope)
        scope.damaged = report.unreadable > unreadable
        _check_nodes(context, graph.nodes, f"{place}.node", scope)
        outputs: set[str] = set()

        def check_output(value: ValueInfo, place: str) -> None:
            _add_once(context, outputs, value.name, Code.DUPLICATE_OUTPUT, place)
            scope.check_output(value.name, place)
            check_interface(context, value, place, main=main)

        report.check_each(graph.outputs, f"{place}.output", check_output)
        _check_value_info(context, graph.value_info, place)
    except FormatError as error:
        report.add_unreadable(place, error)


def check_function(context: Context, function: Function, place: str) -> None:
    report, scope = context.report, Scope(context.report)
    read_through(function, _WALKED)
    if not function.name:
        report.add(Code.MISSING_NAME, place, "the function has no name")
    # A graph among the defaults takes its scope from where it is used, so it is not entered.
    defaults = tuple(Function.attribute_defaults.children(function))
    check_attributes(context, defaults, f"{place}.attribute_proto")
    context.parameters = {attribute.name for attribute in defaults}
    for index, name in enumerate(function.attribute_names):
        at = f"{place}.attribute[{index}]"
        _add_once(context, context.parameters, name, Code.DUPLICATE_ATTRIBUTE, at)
    for index, name in enumerate(function.inputs):
        _add_once(context, scope.defined, name, Code.DUPLICATE_INPUT, f"{place}.input[{index}]")
    _check_nodes(context, function.nodes, f"{place}.node", scope)
    outputs: set[str] = set()
    for index, name in enumerate(function.outputs):
        _add_once(context, outputs, name, Code.DUPLICATE_OUTPUT, f"{place}.output[{index}]")
        scope.check_output(name, f"{place}.output[{index}]")
    _check_value_info(context, function.value_info, place)


def _add_once(context: Context, names: set[str], name: str, code: Code, place: str) -> None:
    if name and name in names:
        context.report.problems.append(listed_twice(code, place, name))
    names.add(name)


def _check_value_info(context: Context, values: Sequence[ValueInfo], place: str) -> None:
    field = f"{place}.value_info"
    context.report.check_each(values, field, lambda value, _: check_readable(context, value))


def _check_given(context: Context, graph: Graph, place: str, scope: Scope) -> None:
    """Inputs and initializers. An initializer may be the default of an input of its name."""
    report, inputs = context.report, scope.defined
    weights: set[str] = set()

    def check_input(value: ValueInfo, place: str) -> None:
        _add_once(context, inputs, value.name, Code.DUPLICATE_INPUT, place)
        check_interface(context, value, place, main=not scope.visible)

    def check_weight(tensor: Tensor | SparseTensor, place: str) -> None:
        if isinstance(tensor, SparseTensor):
            name = tensor.name
            check_sparse(context, tensor, place)
        elif not (name := plain_name(tensor) or ""):
            name = tensor.name
            check_tensor(context, tensor, place)
        if not name:
            report.add(Code.MISSING_NAME, place, "the initializer has no name")
        elif context.ir_version < 4 and name not in inputs:
            reason = f"before IR version 4 the initializer {quoted(name)} must be an input too"
            report.add(Code.IR_VERSION, place, reason)
        _add_once(context, weights, name, Code.DUPLICATE_INITIALIZER, place)

    report.check_each(graph.inputs, f"{place}.input", check_input)
    tensors: Sequence[Tensor] = graph.initializers.messages  # type: ignore[attr-defined]
    report.check_each(tensors, f"{place}.initializer", check_weight)
    report.check_each(graph.sparse_initializers, f"{place}.sparse_initializer", check_weight)
    scope.defined |= weights


def _check_nodes(context: Context, nodes: Sequence[Node], field: str, scope: Scope) -> None:
    report, defined, nested = context.report, scope.defined, bool(scope.visible)
    in_function = context.parameters is not None
    may_skip = "" in context.opsets and not in_function
    read = 0
    # The usual node (wired right, with no attributes and no class) costs no call of ours.
    for index, node in report.each(nodes, field):
        read += 1
        if not defined.issuperset(node.inputs):
            scope.use(node, index, field)
        outputs, op_type = node.outputs, node.op_type
        bare = node._index is BARE and not given_fields(node) and may_skip
        if not (bare and outputs and op_type) or op_type in TYPED_STANDARD:
            try:
                if in_function:
                    context.calls.add((domain_of(node), op_type, node.overload))
                for graph, place in check_node(context, node, field, index):
                    check_graph(context, graph, place, Scope(report, scope, index))
            except FormatError as error:
                report.add_unreadable(f"{field}[{index}]", error)
        for name in outputs:
            if nested or name in defined:
                scope.assign(name, node, index, field)
            else:
                defined.add(name)
    scope.damaged |= bool(report.unreadable) and read < len(nodes)
    scope.close(nodes, field)
