"""Forgets the numbers that hold only if the inputs' dims of one name are equal.

Exporters give one name to dims that differ, and no runtime checks that. A decoder with a cache
often declares both `ids` and `mask` as [batch, sequence], and computes

    past = mask.shape[1] - ids.shape[1]

which is 0 by the names. A runtime would believe that number, if it were declared. So the model is
inferred once more, with a symbol of its own for each dim, and a number stays if both agree.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from ..ir.opsets import domain_of
from .dims import Expr
from .results import BodyTypes
from .symbols import is_name
from .values import Shape, Value, symbols_in
from .visit import Visit


def repeats_a_symbol(inputs: Iterable[Value]) -> bool:
    names = [name for value in inputs for name in symbols_in(value) if is_name(name)]
    return len(names) > len({*names})


def keep_confirmed(named: Visit, apart: Visit) -> None:
    """Take from the results of `named` the numbers and the failures that `apart` does not have."""
    _confirm_body(named.types, apart.types)
    for key, function in named.shared.calls.items():
        if key in apart.shared.calls:
            _confirm_body(function, apart.shared.calls[key])


def _confirm_body(named: BodyTypes, apart: BodyTypes) -> None:
    @cache
    def confirm(ours: int, theirs: int) -> int:
        value = _confirm_value(named.table.values[ours], apart.table.values[theirs])
        return ours if value == named.table.values[ours] else named.table.number(value)

    for id, (ours, theirs) in enumerate(zip(named.numbers, apart.numbers, strict=True)):
        if (number := confirm(ours, theirs)) != ours:
            was, now = named.table.values[ours], named.table.values[number]
            if was.shape and now.shape and _demanded_width(apart, id) == was.shape[-1]:
                number = named.table.number(now._replace(shape=(*now.shape[:-1], was.shape[-1])))
            named.numbers[id] = number

    # The messages of `named` have the dims' names.
    worded = {each.where: each for each in named.contradictions if not each.declared}
    named.contradictions = [
        *(worded.get(each.where, each) for each in apart.contradictions if not each.declared),
        *(each for each in named.contradictions if each.declared),
    ]
    for key, inner in named.subgraphs.items():
        if key in apart.subgraphs:
            _confirm_body(inner, apart.subgraphs[key])


def _confirm_value(named: Value, apart: Value) -> Value:
    element = named.element and _confirm_value(named.element, apart.element or Value())
    contents = named.contents if apart.stored else _confirm_numbers(named.contents, apart.contents)
    shape = _confirm_numbers(named.shape, apart.shape)
    return named._replace(shape=shape, contents=contents, element=element)


def _confirm_numbers(named: Shape | None, apart: Shape | None) -> Shape | None:
    if named is None or apart is None or len(named) != len(apart):
        return None
    pairs = zip(named, apart, strict=True)
    return tuple(
        ours if isinstance(ours, Expr) or ours == theirs else None for ours, theirs in pairs
    )


def _demanded_width(body: BodyTypes, id: int) -> int | None:
    """The last dim that a MatMul needs of a value. It confirms the -1 of [batch, sequence, -1]."""
    index = body.plan.index
    for at in index.consumers(id):
        node, inputs = index.nodes[at], index.node_inputs[at]
        if node.op_type == "MatMul" and not domain_of(node) and inputs[0] == id:
            shape = body.by_id(inputs[-1]).shape or ()
            if len(shape) == 2 and isinstance(shape[0], int):
                return shape[0]
    return None
