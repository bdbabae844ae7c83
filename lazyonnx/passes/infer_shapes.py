"""Writes inferred types into a model's declarations."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .. import ints
from ..editor.value_info import encode_declarations, replace_declarations
from ..errors import EditError
from ..graph.bodies import Body
from ..graph.replace import materialize_generators, update_fields
from ..graph.scopes import Scope, rewrite_bodies
from ..infer import UNKNOWN, BodyTypes, Contradiction, Dim, Inference, Value, declared_dim, infer
from ..infer.declarations import mismatch
from ..infer.dims import symbols_of
from ..infer.values import Shape, bare
from ..ir.bulk.grouping import first_alike
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.proto.lists import joined
from ..ir.types import TensorType, Type, ValueInfo
from ..wire.names import EMPTY


def infer_shapes(model: Model) -> Model:
    """The model with the type and shape of every value filled in, as far as they can be inferred.

    `value_info` and the outputs are written in the main graph and its subgraphs. A dim is a size,
    an expression in the inputs' symbols such as `batch*seq`, or a new symbol if it depends on
    values. What is not known is left out. No weight is read.

    A declaration that contradicts the nodes is replaced, with a warning. Raises `EditError` if a
    node cannot run on its inputs, and only warns if that node is in a subgraph.

    >>> inferred = edit.infer_shapes(lx.open("model.onnx"))
    >>> inferred.graph.value_info[0].type.shape
    ('N', 32)
    """
    materialize_generators(model)
    found = infer(model)
    if fatal := [each for each in found.contradictions if not (each.declared or each.conditional)]:
        raise EditError(_summary(fatal))
    if wrong := [each for each in found.contradictions if each.declared]:
        warnings.warn(f"replaced what was declared: {_summary(wrong)}", stacklevel=2)
    if stuck := [each for each in found.contradictions if not each.declared]:
        warnings.warn(f"a subgraph cannot run: {_summary(stuck)}", stacklevel=2)
    return with_types(model, found)


def _summary(contradictions: Sequence[Contradiction]) -> str:
    more = len(contradictions) - 1
    return contradictions[0].message + (f" (and {more:,} more)" if more else "")


def with_types(model: Model, found: Inference, *, add: bool = True) -> Model:
    """`model` with its declarations brought in line with `found`. `add` declares all other values.

    Functions are left as they are, since their types differ from call to call.
    """

    def change(scope: Scope, body: Body) -> Body:
        top = scope
        while top.outer is not None:
            top = top.outer
        if not isinstance(top.body, Graph) or (types := found.of(scope)) is None:
            return body
        assert isinstance(body, Graph)
        plan, index = types.plan, types.plan.index
        body = _update(body, "value_info", index.value_info, plan.value_info, types, found)
        body = _update(body, "outputs", index.outputs, plan.declared_outputs, types, found)
        if scope.outer is not None:
            body = _update(body, "inputs", index.inputs, plan.declared_inputs, types, found)
        return _with_the_rest_declared(body, types) if add else body

    return rewrite_bodies(model, change)


def _update(
    graph: Graph,
    field: str,
    ids: ints.Ints,
    entries: Sequence[Value],
    types: BodyTypes,
    found: Inference,
) -> Graph:
    """Change the entries of one of a graph's lists of `ValueInfo`. Equal ones are decided once."""
    listed = getattr(graph, field)
    decided: dict[tuple[int, int], Value | None] = {}
    changes: dict[int, Value] = {}
    for position, (value, declared) in enumerate(zip(ids, entries, strict=True)):
        inferred = types.by_id(value)
        if (key := (id(inferred), id(declared))) not in decided:
            decided[key] = _better(declared, inferred, field, found)
        if (better := decided[key]) is not None:
            changes[position] = better
    if not changes:
        return graph
    # Entries that differ only in their names, and change alike, are encoded once.
    alike, templates, chosen = first_alike(listed, [ValueInfo.name]), {}, ints.vector()
    firsts: dict[tuple[int, int], int] = {}
    for position, better in changes.items():
        chosen.append(first := firsts.setdefault((alike[position], id(better)), position))
        if first == position:
            entry = listed[position]
            templates[first] = entry.replace(type=_retyped(entry.type, better))
    positions, names = ints.vector(changes), types.plan.index.names
    return replace_declarations(
        graph, field, positions, names, ints.take(ids, positions), templates, chosen
    )


def _better(declared: Value, inferred: Value, field: str, found: Inference) -> Value | None:
    """What to declare in place of `declared`, or None to keep it."""
    fault = mismatch(inferred, declared, found.input_symbols)
    if field == "inputs" and not fault:
        return None
    if declared.kind == inferred.kind == "tensor":
        dtype = inferred.dtype or declared.dtype
        better = Value(dtype, _better_shape(declared, inferred, field == "outputs", found))
        same = (dtype, better.declared_shape) == (declared.dtype, declared.declared_shape)
        return None if same or not dtype else better
    inner = inferred.element if inferred.kind == declared.kind else None
    says_more = inner is not None and inner.shape is not None and None not in inner.shape
    wanted = fault or declared == UNKNOWN or (says_more and bare(inferred) != declared)
    return inferred if wanted and inferred.to_type() is not None else None


def _better_shape(
    declared: Value, inferred: Value, is_output: bool, found: Inference
) -> Shape | None:
    old, new = declared.shape, inferred.shape
    if new is None:
        if old is None or not found.stale:
            return old
        if not is_output:
            return None
        new = (None,) * len(old)  # an output must have a rank, so it keeps that
    if old is None or len(old) != len(new):
        return new
    return tuple(_better_dim(a, b, is_output, found) for a, b in zip(old, new, strict=True))


def _better_dim(old: Dim | None, new: Dim | None, is_output: bool, found: Inference) -> Dim | None:
    """The inferred dim, unless it does not follow from the inputs and the file says more."""
    nameless = declared_dim(new) is None
    if old is None or (not nameless and symbols_of(new) <= found.input_symbols):
        return new
    if isinstance(old, int):
        return new if found.stale else old
    # Callers know an output's dims by name. But a name that is in use would claim an equality.
    in_use = str(old) in found.new_symbols or (str(old) in found.input_symbols and not nameless)
    return old if (is_output or nameless) and not in_use else new


def _retyped(old: Type | None, value: Value) -> Type | None:
    """`value` as a type, with the denotations of `old`."""
    if not isinstance(old, TensorType) or value.kind != "tensor":
        return value.to_type()
    shape: Any = value.declared_shape
    if shape and (dims := old.dims) is not None and len(dims) == len(shape):
        shape = [update_fields(dim, value=new) for dim, new in zip(dims, shape, strict=True)]
    return old.replace(dtype=value.dtype, shape=shape)


def _with_the_rest_declared(graph: Graph, types: BodyTypes) -> Graph:
    """Add a `value_info` for each output of a node that has a type and no declaration."""
    index, values = types.plan.index, types.table.values
    numbers = ints.vector(types.numbers) + ints.filled(0, len(index.names) - len(types.numbers))
    ints.put(numbers, index.outputs + index.value_info + ints.vector([EMPTY, *index.redefined]), 0)
    made = index.node_outputs.items
    numbers = ints.take(numbers, made)
    plain = {number: bare(values[number]) for number in {*numbers}}
    kinds = {value: value.to_type() for value in {*plain.values()}}
    entries = {value: ValueInfo("", kind) for value, kind in kinds.items() if kind is not None}
    keys = {value: key for key, value in enumerate(entries)}
    key_of = {number: keys.get(value, -1) for number, value in plain.items()}
    chosen = ints.vector(map(key_of.__getitem__, numbers))
    if not (places := ints.where(lambda key: key >= 0, chosen)):
        return graph
    ids, templates = ints.take(made, places), dict(enumerate(entries.values()))
    added = encode_declarations(
        graph, "value_info", index.names, ids, templates, ints.take(chosen, places)
    )
    return graph.replace(value_info=joined(graph.value_info, added))
