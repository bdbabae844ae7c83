"""Cuts a model into two stages that run in turn."""

from __future__ import annotations

from collections.abc import Mapping

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.fresh_names import node_name_ids
from ..graph.index import Index
from ..graph.modules import Modules, in_module, lineage
from ..graph.operators import RANDOM, nodes_of
from ..graph.order import liveness, topological_order
from ..graph.replace import materialize_generators
from ..graph.scopes import Scope
from ..ints import Ints
from ..ir.display.text import quoted
from ..ir.model import Model
from ..ir.types import Type
from .cut import cut_part
from .inputs_outputs import not_in_main_graph


def split(
    model: Model, after: str, *, types: Mapping[str, Type | str] | None = None, force: bool = False
) -> tuple[Model, Model]:
    """Two models that, run in turn, compute what `model` does.

    `after` is a value, a node or a module such as `transformer.h.2`, in the main graph. The first
    stage computes it, and the outputs that come before it; the second computes the rest. Every
    value that crosses is an output of the first and an input of the second, under its own name and
    with its declared or inferred type, or that in `types`. Each stage has the inputs and weights
    that it reads, and computes for itself what follows from weights alone.

    Raises KeyError for a name that the model lacks. Raises EditError if a stage would be empty, or
    if the element type of a value that crosses is not known. `force` is as for `cut`.

    >>> first, second = edit.split(lx.open("model.onnx"), after="relu")
    >>> first.graph.outputs[0].name, list(second.graph.initializers)
    ('activated', ['head.weight'])
    """
    materialize_generators(model)
    scope = Scope(model.graph)
    index, text = scope.index, scope.index.names.text
    live = liveness(index, index.outputs).nodes
    last = [at for at in _nodes_meant(model, scope, after) if live[at]]
    wanted = [value for at in last for value in index.node_outputs[at]]
    end = max(last, default=-1)
    wanted += (value for value in index.outputs if 0 <= index.producer(value) <= end)
    inputs = [value for value in index.inputs if not index.is_initializer(value)]
    made = made_from_inputs(model, index, liveness(index, wanted).nodes, inputs)

    rest = liveness(index, [value for value in index.outputs if value not in made], made)
    crossing = [value for value in made if rest.values[value]]
    early = [value for value in index.outputs if value in made]
    if not crossing and not early:
        raise EditError(f"no output depends on an input through {quoted(after)}")
    if not any(rest.nodes):
        raise EditError(f"nothing is left to compute after {quoted(after)}")

    # An output that crosses is passed on, so that joining the stages again gives it back.
    late = [text(v) for v in index.outputs if v not in made or rest.values[v]]
    fed = [value for value in inputs if rest.values[value]]
    return (
        cut_part(model, None, [*map(text, early + crossing)], types, force=force),
        cut_part(model, [*map(text, fed + crossing)], late, types, force=force, as_stage=True),
    )


def _nodes_meant(model: Model, scope: Scope, name: str) -> list[int]:
    """The node that makes the value `name`, or else those of that name, or else the module's."""
    index = scope.index
    if index.defines(name):
        position = index.producer(index.find(name))
        if position < 0:
            raise EditError(f"{quoted(name)} is an input or a weight, so nothing comes before it")
        return [position]
    names, ids = node_name_ids(index.nodes)
    if name and (number := names.find(name)):
        return [*ints.among(ids, [number])]
    paths = Modules(scope).of_nodes
    inside = {path for path in {*paths} if in_module(path, name)}
    if inside:
        return [at for at, path in enumerate(paths) if path in inside]
    if isinstance(error := not_in_main_graph(model, name), EditError):
        raise error
    modules = sorted({module for path in {*paths} for module in lineage(path)})
    known = [*modules, *sorted(names), *index.defined_names()]
    raise MissingNameError(name, "module, node or value", known.copy)


def made_from_inputs(
    model: Model, index: Index, chosen: Ints, inputs: list[int]
) -> dict[int, None]:
    """The outputs of the chosen nodes, in order, but for those that follow from weights alone."""
    fed = {*inputs}
    opaque = {*nodes_of(index.nodes, {*RANDOM, *(each.name for each in model.functions)})}
    opaque.update(index.with_implicit_uses)
    made: dict[int, None] = {}
    for at in filter(chosen.__getitem__, topological_order(index)):
        if at in opaque or any(value in made or value in fed for value in index.reads[at]):
            made.update(dict.fromkeys(filter(None, index.node_outputs[at])))
    return made
