"""Writes inferred types into a model's declarations."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .. import ints
from ..errors import EditError
from ..graph.bodies import Body
from ..graph.changes import keep_generators, mapped_at
from ..graph.scopes import Scope, rewrite_bodies
from ..infer import BodyTypes, Contradiction, Inference, Value, declared_dim, infer
from ..infer.declarations import Mismatch, mismatch
from ..infer.dims import symbols_of
from ..infer.values import bare
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.sequences import joined
from ..ir.types import Dimension, TensorType, Type, ValueInfo
from ..wire.names import EMPTY
from .declarations import declarations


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
    keep_generators(model)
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
    ids: Sequence[int],
    entries: Sequence[Value],
    types: BodyTypes,
    found: Inference,
) -> Graph:
    """Change the entries of one of a graph's lists of `ValueInfo`. Equal ones are decided once."""
    decided: dict[tuple[int, int], Type | None] = {}
    changes: dict[int, Type] = {}
    for position, (value, declared) in enumerate(zip(ids, entries, strict=True)):
        inferred = types.by_id(value)
        if (key := (id(inferred), id(declared))) not in decided:
            old = getattr(graph, field)[position].type
            decided[key] = _better(old, declared, inferred, field, found)
        if (new := decided[key]) is not None:
            changes[position] = new
    replacements = iter(changes.values())
    return mapped_at(graph, field, changes, lambda entry: entry.replace(type=next(replacements)))


def _better(
    old: Type | None, declared: Value, inferred: Value, field: str, found: Inference
) -> Type | None:
    """The type to put in place of `old`, which reads as `declared`. None keeps it."""
    fault = mismatch(inferred, declared, found.input_symbols)
    if field == "inputs" and not fault:
        return None
    if not isinstance(old, TensorType) or (fault == Mismatch.TYPE and inferred.kind != "tensor"):
        inner = inferred.element
        says_more = (
            inferred.kind == declared.kind and inner and inner.shape and None not in inner.shape
        )
        new = inferred.to_type() if old is None or fault or says_more else None
        return None if new == old else new
    if inferred.kind != "tensor":
        return None
    dims: Any = old.dims
    if inferred.shape is not None:
        if dims is None or len(dims) != len(inferred.shape):
            dims = [Dimension()] * len(inferred.shape)
        pairs = zip(dims, inferred.shape, strict=True)
        dims = [_better_dim(was, dim, field == "outputs", found) for was, dim in pairs]
    elif dims is not None and found.stale:
        # An output must have a rank, so it keeps that.
        dims = [_better_dim(was, None, True, found) for was in dims] if field == "outputs" else None
    dtype = inferred.dtype or old.dtype
    shape = None if dims is None else tuple(dim.value for dim in dims)
    if not dtype or (dtype, shape) == (old.dtype, old.shape):
        return None
    return old.replace(dtype=dtype, shape=dims)


def _better_dim(was: Dimension, dim: Any, is_output: bool, found: Inference) -> Dimension:
    """An inferred dim, unless it does not follow from the inputs and the file says more."""
    old, new = was.value, declared_dim(dim)
    if new is None or not symbols_of(dim) <= found.input_symbols:
        if isinstance(old, int):
            new = old if old >= 0 and not found.stale else new
        elif old and old not in found.new_symbols:
            # Callers know an output's dims by name. One that an input has would be a claim.
            claim = old in found.input_symbols and dim is not None
            new = old if not claim and (is_output or new is None) else new
    return was if new == old else was.replace(value=new)


def _with_the_rest_declared(graph: Graph, types: BodyTypes) -> Graph:
    """Add a `value_info` for each output of a node that has a type and no declaration."""
    index, values = types.plan.index, types.table.values
    firsts: dict[Value, int] = {}
    alike = {number: firsts.setdefault(bare(values[number]), number) for number in {*types.numbers}}
    kinds = {number: value.to_type() for value, number in firsts.items()}
    templates = {number: ValueInfo("", kind) for number, kind in kinds.items() if kind is not None}
    chosen = ints.vector(map(alike.__getitem__, types.numbers))
    chosen += ints.filled(-1, len(index.names) - len(chosen))
    ints.put(chosen, index.outputs + index.value_info + ints.vector([EMPTY, *index.redefined]), -1)
    made = index.node_outputs.items
    if not (ids := ints.take(made, ints.among(ints.take(chosen, made), templates))):
        return graph
    added = declarations(graph, "value_info", index.names, ids, templates, ints.take(chosen, ids))
    return graph.replace(value_info=joined(graph.value_info, added))
