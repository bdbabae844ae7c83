"""Operators that run subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.datatype import DataType
from ..call import Call, Output, Outputs, rule
from ..ordering import at_most, maximum
from ..values import Value, bare, join
from .containers import element_of, sequence_of


@rule("If")
def branch(call: Call) -> Outputs:
    condition = call.scalar(0)
    then = call.context.run("then_branch", [], live=condition != 0)
    otherwise = call.context.run("else_branch", [], live=condition != 1)
    _require_same_types(call, then, otherwise, "gives {} in one branch, and {} in the other")
    if condition is not None:
        return [*(then if condition else otherwise)]
    return [join(a, b) for a, b in zip(then, otherwise, strict=True)]


def _require_same_types(call: Call, left: list[Value], right: list[Value], fault: str) -> None:
    for a, b in zip(left, right, strict=False):
        if a.dtype and b.dtype and a.kind == b.kind:
            call.require(a.dtype == b.dtype, fault.format(a, b))


def _iterate(
    call: Call, before: Sequence[Value], state: list[Value], after: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """What holds for the carried `state` in every iteration, and the body's outputs given that.

    The first iteration's types are a guess, which is weakened until the body preserves it.
    """
    skipped = 1 if call.op_type == "Loop" else 0  # the condition
    while True:
        if last := not call.context.may_repeat():
            state = [Value(each.dtype) if each.kind == "tensor" else Value() for each in state]
        outputs = call.context.run("body", [*before, *state, *after])
        carried = outputs[skipped : skipped + len(state)]
        _require_same_types(call, state, carried, "carries {}, for which its body gives {}")
        weaker = [join(old, new) for old, new in zip(state, carried, strict=True)]
        if last or weaker == state:
            return state, outputs
        state = weaker


def _stacked(value: Value, count: Any, axis: int = 0) -> Value:
    if value.shape is None:
        return Value(value.dtype)
    axis %= len(value.shape) + 1
    return Value(value.dtype, (*value.shape[:axis], count, *value.shape[axis:]))


@rule("Loop")
def loop(call: Call) -> Outputs:
    limit, starts = call.scalar(0), call.scalar(1) == 1 or not call.has(1)
    state = [call.whole(index) for index in range(2, len(call.inputs))]
    # The iteration number and the condition are scalars, or vectors if the body says so.
    number, flag = ((1,) if v.shape else () for v in call.context.declared_inputs("body")[:2])
    before = [Value(DataType.INT64, number), Value(DataType.BOOL, flag, (1,))]
    weak, outputs = _iterate(call, before, state, [])
    if outputs[0].shape not in (flag, None):
        before[1] = Value(DataType.BOOL)
        weak, outputs = _iterate(call, before, state, [])
    counted = starts and limit is not None and outputs[0].contents == (1,)
    count = maximum(limit, 0) if counted else call.new_symbol()
    final, rows = outputs[1 : 1 + len(state)], outputs[1 + len(state) :]
    if not starts or (call.has(0) and (limit is None or not at_most(1, limit))):
        # There may be no iteration. An optional may then come out as it went in.
        final = [Value() if each.kind == "optional" else each for each in weak]
        declared = call.context.declared_outputs("body")[1 + len(state) :]
        rows = list(map(_row_or_none, rows, declared))
    return [*final, *(_stacked(each, count) for each in rows)]


def _row_or_none(row: Value, declared: Value) -> Value:
    """What holds for the rows of a stack that may have none.

    onnxruntime takes the rank of such a stack from the body's declaration, and 0 for each dim that
    it has no number for.
    """
    if row.shape == () and not declared.shape:
        return row
    sizes = declared.shape and tuple(
        dim if isinstance(dim, int) else None for dim in declared.shape
    )
    return Value(row.dtype, join(row, Value(shape=sizes)).shape)


@rule("Scan")
def scan(call: Call) -> Outputs:
    batched = call.opset < 9
    given = [bare(call.input(index)) for index in range(batched, len(call.inputs))]
    batch = next((each.shape[0] for each in given if each.shape), None)
    if batched:
        given = [_without_axis(call, each, 0) for each in given]
    count = call.attribute("num_scan_inputs")
    state, scanned = given[:-count], given[-count:]
    axes = call.attribute("scan_input_axes", None) or [0] * len(scanned)
    slices = [_without_axis(call, each, axis) for each, axis in zip(scanned, axes, strict=True)]
    lengths = [each.shape[axis] for each, axis in zip(scanned, axes, strict=True) if each.shape]
    length = lengths[0] if lengths else call.new_symbol()
    state, outputs = _iterate(call, [], state, slices)
    rows = outputs[len(state) :]
    axes = call.attribute("scan_output_axes", None) or [0] * len(rows)
    results = [
        *state,
        *(_stacked(each, length, axis) for each, axis in zip(rows, axes, strict=True)),
    ]
    return [_stacked(each, batch) if batched else each for each in results]


def _without_axis(call: Call, value: Value, axis: int) -> Value:
    if value.shape is None:
        return value
    axis = call.axis(axis, len(value.shape))
    return Value(value.dtype, value.shape[:axis] + value.shape[axis + 1 :])


@rule("SequenceMap")
def sequence_map(call: Call) -> Outputs:
    given = [bare(call.input(index)) for index in range(len(call.inputs))]
    inputs = [element_of(each) if each.kind == "sequence" else each for each in given]
    items = call.input(0).items
    results: list[Output] = [
        sequence_of([each] * len(items), each.dtype)
        if items
        else Value(kind="sequence", element=bare(each))
        for each in call.context.run("body", inputs)
    ]
    return results
