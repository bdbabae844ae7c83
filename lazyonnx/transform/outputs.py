"""Adds outputs to a model, and removes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.bodies import output_names
from ..graph.changes import keep_generators, kept_at
from ..graph.dropping import without_named
from ..graph.scopes import Scope, walk
from ..infer import BodyTypes, infer
from ..ints import Ints
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.sequences import joined
from ..ir.types import ValueInfo
from ..report.selection import matches
from ..report.wording import node_text, quoted
from .declarations import declarations


def add_outputs(model: Model, names: Iterable[str]) -> Model:
    """The model with more outputs, after those that it has: values of the main graph.

    Each of `names` is a value, or a glob that picks from the outputs of nodes. The types are
    inferred. A value whose type is not known gets none, which onnxruntime accepts and `validate`
    reports. Raises KeyError for a name that picks nothing, and EditError for one that picks only
    values inside a subgraph or a function.

    >>> [value.name for value in edit.add_outputs(lx.open("model.onnx"), ["act*"]).graph.outputs]
    ['y', 'activated']
    """
    if isinstance(names, str):
        raise TypeError("names takes a list of names, not str")
    keep_generators(model)
    graph, main = model.graph, Scope(model.graph)
    chosen: dict[str, None] = {}
    for pattern in names:
        if not (picked := _picked(main, pattern)):
            raise not_in_main_graph(model, pattern)
        chosen.update(dict.fromkeys(picked))
    for name in output_names(graph):
        chosen.pop(name, None)
    if not chosen:
        return model
    index = main.index
    added = _typed(graph, infer(model).graph, ints.vector(map(index.names.add, chosen)))
    graph = without_named(graph, index, chosen, "value_info")
    return model.replace(graph=graph.replace(outputs=joined(graph.outputs, added)))


def _typed(graph: Graph, types: BodyTypes, values: Ints) -> Sequence[ValueInfo]:
    """An output for each value. One that was declared keeps its doc string and metadata."""
    index = types.plan.index
    chosen = ints.vector(map(types.numbers.__getitem__, values))
    kinds = {number: types.table.values[number].to_type() for number in {*chosen}}
    templates = {number: ValueInfo("", kind) for number, kind in kinds.items()}
    places = {value: at for at, value in enumerate(values)}
    for position in ints.among(index.value_info, places):
        old, at = graph.value_info[position], places[index.value_info[position]]
        kind = kinds.get(chosen[at])
        if chosen[at] >= 0 and (kind is None or old.doc_string or old.metadata):
            templates[~position] = old if kind is None else old.replace(type=kind)
            chosen[at] = ~position
    return declarations(graph, "outputs", index.names, values, templates, chosen)


def remove_outputs(model: Model, names: Iterable[str]) -> Model:
    """The model without these outputs. What computes them stays until `prune`."""
    keep_generators(model)
    outputs, removed = output_names(model.graph), dict.fromkeys(names)
    for name in removed:
        if name not in outputs:
            raise MissingNameError(name, "output", outputs.copy)
    kept = ints.vector(at for at, name in enumerate(outputs) if name not in removed)
    if not kept:
        raise EditError("a model needs at least one output")
    return model.replace(graph=kept_at(model.graph, "outputs", kept))


def not_in_main_graph(model: Model, pattern: str) -> Exception:
    """Why the main graph has no value that `pattern` picks."""
    for scope in walk(model):
        if not scope.is_main and (picked := _picked(scope, pattern)):
            place = quoted(scope.body.name)
            place = f"a subgraph of {node_text(scope.node)}" if scope.node else place
            return EditError(f"{quoted(picked[0])} is inside {place}, not in the main graph")
    return MissingNameError(pattern, "value", Scope(model.graph).index.defined_names)


def _picked(scope: Scope, pattern: str) -> list[str]:
    """An exact name is never read as a glob."""
    index = scope.index
    if index.defines(pattern):
        return [pattern]
    made = map(index.names.text, filter(None, index.node_outputs.items))
    return [name for name in made if matches(name, pattern)]
