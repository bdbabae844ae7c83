"""Writes inferred types into a model's declarations."""

from __future__ import annotations

from .. import ints
from ..editor.branches import drop_unrunnable_branches
from ..editor.check import require_runnable
from ..editor.doubts import Change
from ..editor.refusals import first_of
from ..editor.update_types import Declarations
from ..editor.value_info import encode_declarations
from ..errors import warn
from ..graph.bodies import Body
from ..graph.replace import materialize_generators
from ..graph.scopes import Scope, rewrite_bodies
from ..infer import BodyTypes, infer
from ..infer.values import bare
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.proto.lists import join_lists
from ..ir.types import ValueInfo
from ..wire.names import EMPTY


def infer_shapes(model: Model, *, force: bool = False) -> Model:
    """The model with the type and shape of every value filled in, as far as they can be inferred.

    `value_info` and the outputs are written in the main graph and its subgraphs. A dim is a size,
    an expression in the inputs' symbols such as `batch*seq`, or a new symbol if it depends on
    values. What is not known is left out. No weight is read.

    A declaration that contradicts the nodes is replaced, with a warning. An If is replaced by the
    branch that it always takes, if the other cannot run. Without `force`, any other node that
    cannot run on its inputs raises `EditError`.

    >>> inferred = edit.infer_shapes(lx.open("model.onnx"))
    >>> inferred.graph.value_info[0].type.shape
    ('N', 32)
    """
    materialize_generators(model)
    found = infer(model, confirm=True)
    while (simpler := drop_unrunnable_branches(model, found, even_if_open=False)) is not model:
        model, found = simpler, infer(simpler, confirm=True)
    require_runnable(model, found, None, force)
    if wrong := [each.message for each in found.contradictions if each.declared]:
        warn(f"replaced what was declared: {first_of(wrong)}")

    def declare(scope: Scope, body: Body) -> Body:
        types = found.of(scope)
        if types is None or not isinstance(body, Graph) or isinstance(scope.root.body, Function):
            return body
        return _declare_the_rest(body, types)

    change = Change.SIZES if found.stale else Change.NARROWED
    return rewrite_bodies(Declarations(found, change, None).update(model), declare)


def _declare_the_rest(graph: Graph, types: BodyTypes) -> Graph:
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
    return graph.replace(value_info=join_lists(graph.value_info, added))
