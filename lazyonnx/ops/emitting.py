"""From an operator to the parts of a node, and the opsets that the node fits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir.attribute import Attribute
from ..ir.types import Type
from .catalog import BUILT_IN, forms_of
from .completion import Values, fill_in, find_gaps
from .declaration import Schema, schema_of
from .nodes import Misfit, attributes_of, bounds, check_counts, counts_of, opset_range
from .versions import choose_form, lost_defaults


class Emission(NamedTuple):
    schema: Schema
    attributes: list[Attribute]
    output_count: int
    first: int
    last: int | None
    """The node fits the opsets from `first` to `last`."""
    wanted: int
    """The first opset that has its element type. Unlike `first`, a conflict is no error."""


def plan_node(
    op: object,
    inputs: Sequence[str],
    outputs: Sequence[str] | int | None,
    types: Sequence[Type | None],
    opset: int,
    pinned: bool,
) -> Emission:
    """Work out the node for `op`. `types` are those of the inputs, where they are known.

    `opset` is the model's `ai.onnx` opset unless an operator moves it. ValueError if the operator
    cannot have these inputs and outputs, or if the node would not load or mean what `op` says.
    """
    schema = schema_of(type(op))
    names = ["_"] * outputs if isinstance(outputs, int) else outputs
    try:
        if not schema.versions:
            return _from_declaration(op, inputs, names, types)
        form = choose_form(op, inputs, names, opset, pinned)
        if form.misfit:
            raise Misfit(form.misfit + (f"; opsets= pins the opset to {opset}" if pinned else ""))
        _refuse(find_gaps(schema.op_type, op, {}))
        _refuse(lost_defaults(form.version, op))
    except Misfit as misfit:
        raise ValueError(f"cannot emit {schema.op_type}: {misfit}") from None
    return Emission(schema, form.attributes, len(form.outputs), *form.opsets(op), 1)


def _from_declaration(
    op: object, inputs: Sequence[str], outputs: Sequence[str] | None, types: Sequence[Type | None]
) -> Emission:
    forms = forms_of(op)
    known, schema = forms[-1], schema_of(type(op))
    count = bounds(counts_of(known)[1])[0] if outputs is None else len(outputs)
    for form in forms:
        check_counts(counts_of(form), inputs, count)
    attributes = attributes_of(op)
    filled: Values = {}
    if isinstance(known, BUILT_IN.get((schema.domain, schema.op_type), ())):
        filled = fill_in(schema.op_type, known, types)
        _refuse(find_gaps(schema.op_type, known, filled))
    if filled:
        fields = schema_of(type(known)).attributes
        attributes = [each for each in attributes if each.name not in filled]
        attributes += [fields[name].write(new) for name, new in filled.items() if new is not None]
    wanted = known._wanted_opset() if hasattr(known, "_wanted_opset") else 1
    return Emission(schema, attributes, count, *opset_range(forms), wanted)


def _refuse(reasons: Iterable[str]) -> None:
    if text := "; ".join(reasons):
        raise Misfit(text)
