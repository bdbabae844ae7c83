"""Drops the nodes, weights and functions that no output needs."""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import chain, compress
from typing import Any, cast

from ..graph.bodies import Body, input_names, output_names, weight_names
from ..graph.rewriting import (
    B,
    default_graphs,
    keep_generators,
    map_subgraphs,
    mapped,
    training_graphs,
)
from ..graph.scopes import captured_by, dependencies
from ..ir.domains import domain_of, function_key
from ..ir.graph import Function, Graph
from ..ir.internals import fields_of
from ..ir.message import Holder
from ..ir.model import Model
from ..ir.sequences import Views


def prune(model: Model) -> Model:
    """The model without the nodes, weights and functions that no output needs, at any depth.

    Inputs stay, except one that only lists a dropped weight. What training needs stays.
    """
    keep_generators(model)
    wanted = output_names(model.graph)
    wanted += (name for graph in training_graphs(model) for name in captured_by(graph, 0))
    for info in model.training_info:
        wanted += [*info.initialization_binding, *info.update_binding]
        wanted += info.update_binding.values()
    model = mapped(model, graph=lambda graph: _pruned(graph, wanted), functions=_pruned_inner)
    return without_unused_functions(model)


def _pruned_inner(body: B) -> B:
    # The inputs of a subgraph or function go by position, so none can be dropped.
    return _pruned(body, [*output_names(body), *input_names(body)])


def _pruned(body: B, wanted: list[str]) -> B:
    # Inner graphs come first, so that what only their dead nodes capture is not kept.
    body = mapped(body, nodes=lambda node: map_subgraphs(node, _pruned_inner))
    return keep_needed(body, wanted)[0]


def keep_needed(body: B, wanted: Iterable[str], given: Container[str] = ()) -> tuple[B, set[str]]:
    """`body` with just what it takes to make `wanted` from `given`, and all names on the way."""
    makers: dict[str, int] = {}
    earlier_makers: dict[str, list[int]] = {}  # only a faulty model has any
    nodes = list(body.nodes)
    for at, node in enumerate(nodes):
        for name in node.outputs:
            if name in makers:
                earlier_makers.setdefault(name, []).append(makers[name])
            makers[name] = at
    parameters = _quantization_parameters(body)

    needed, live, waiting = {""}, bytearray(len(nodes)), list(wanted)
    while waiting:
        name = waiting.pop()
        if name in needed:
            continue
        needed.add(name)
        waiting += parameters.pop(name, ())
        if name in makers and name not in given:
            for at in (makers[name], *earlier_makers.get(name, ())):
                if not live[at]:
                    live[at] = True
                    waiting += dependencies(nodes[at])
                    waiting += (p for out in nodes[at].outputs for p in parameters.pop(out, ()))
    needed.remove("")

    gone = {name for name, at in makers.items() if not live[at]}
    gone.update(weight_names(body))
    gone -= needed
    body = _without_names(body, gone) if gone else body
    return body if all(live) else cast(B, body.replace(nodes=list(compress(nodes, live)))), needed


def _quantization_parameters(body: Body) -> dict[str, list[str]]:
    parameters: dict[str, list[str]] = {}
    for annotation in body.quantization_annotation if isinstance(body, Graph) else ():
        names = annotation.quant_parameter_tensor_names.values()
        parameters.setdefault(annotation.tensor_name, []).extend(names)
    return parameters


def _without_names(body: B, gone: set[str]) -> B:
    fields = ["value_info"]
    if isinstance(body, Graph):
        fields += ["inputs", "initializers", "sparse_initializers"]
        body = mapped(body, quantization_annotation=lambda a: None if a.tensor_name in gone else a)
    changes = {}
    for field in fields:
        messages: Any = cast(Holder[Any], fields_of(body)[field]).children(body)
        if isinstance(messages, Views) and "name" in messages.kind._fields:
            names: Iterable[str] = chain.from_iterable(messages.texts("name", keep_offsets=True))
        else:
            names = (message.name for message in messages)
        kept = [at for at, name in enumerate(names) if name not in gone]
        if len(kept) < len(messages):
            changes[field] = [messages[at] for at in kept]
    return cast(B, body.replace(**changes)) if changes else body


def without_unused_functions(model: Model) -> Model:
    """The model without the functions that its graphs never call, even through other functions."""
    uncalled: dict[tuple[str, str, str], list[Function]] = {}
    for function in model.functions:
        uncalled.setdefault(function_key(function), []).append(function)
    callers: list[Body] = [model.graph, *training_graphs(model)]
    while callers and uncalled:
        for node in callers.pop().walk():
            for function in uncalled.pop((domain_of(node), node.op_type, node.overload), ()):
                callers += [function, *default_graphs(function)]
    return mapped(model, functions=lambda f: None if function_key(f) in uncalled else f)
