"""Makes one model of two, with outputs of the first fed to inputs of the second."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from .. import ints
from ..editor.doubts import Change
from ..editor.editor import Editor
from ..editor.ir_version import raise_ir_version
from ..editor.refusals import distinct_names, refuse
from ..editor.value_info import DEFINING, drop_named, map_declarations
from ..errors import EditError, MissingNameError
from ..graph.bodies import Body, input_names, output_names
from ..graph.fresh_names import FreshNames, node_name_ids
from ..graph.index import index_of
from ..graph.operators import nodes_of
from ..graph.rename import names_among, rename_within
from ..graph.replace import map_children, map_children_at, materialize_generators
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..infer import infer
from ..infer.declarations import Mismatch, mismatch
from ..infer.dims import symbol
from ..infer.values import from_type
from ..ir.display.text import names_text, quoted, type_text
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import call_key, function_key
from ..ir.proto.lists import join_lists
from ..ir.proto.message_fields import message_fields
from ..ir.types import Dim, Type, ValueInfo, _ContainerType, _ShapedType
from .set_opset.set_opset import unify_opsets
from .set_shapes import set_dims

FIRST, SECOND = "first_", "second_"

# A dim may be an expression in symbols. Some exporters call every unknown dim "None".
_SYMBOL = re.compile(r"\b(?!None\b)[^\W\d]\w*\b(?!\()")


def merge(
    first: Model,
    second: Model,
    connections: Mapping[str, str | Iterable[str]] | None = None,
    *,
    keep_outputs: Iterable[str] = (),
    force: bool = False,
) -> Model:
    """One model that runs `first` and then `second`.

    `connections` gives, for outputs of `first`, the input or inputs of `second` that each feeds. By
    default an output feeds the input of its own name. A connected output stops being an output,
    unless it is in `keep_outputs`. Inputs of the same name and type are shared. Any other value,
    node, function or symbolic dim that both have gets the prefix `second_`, or `first_` if that
    saves the name of an input or output.

    The model with the older opset is raised as by `set_opset`, with a warning if that rewrites
    nodes. Raises KeyError for a name that is no such input or output. Raises EditError if connected
    types contradict each other, or if there is no opset to which both models can be converted.
    Without `force`, it does so too if the result cannot run, or if `second` takes only one size
    where `first` gives any.

    >>> first, second = edit.split(lx.open("model.onnx"), after="relu")
    >>> edit.merge(first, second, {"activated": "activated"}).graph.op_counts()
    Counter({'Gemm': 1, 'Relu': 1, 'MatMul': 1, 'Softmax': 1})
    """
    kept = {*distinct_names(keep_outputs, "keep_outputs")}
    first, second = _unify_versions(first, second)
    sources = _sources(first.graph, second.graph, connections)
    for name in sorted(kept.difference(outputs := output_names(first.graph))):
        raise MissingNameError(name, "output of the first model", outputs.copy)
    too_narrow = [*_find_fixed_inputs(first, second.graph, sources)]
    refuse(too_narrow, force)
    shared = _shared_inputs(first.graph, second.graph, sources)

    given = [(first.graph.outputs[source], name) for name, source in sources.items()]
    given += ((first.graph.inputs[name], name) for name in shared)
    pairs = [(value.type, second.graph.inputs[name].type) for value, name in given]
    second = _separate_functions(_separate_symbols(second, first, pairs), first)

    fresh = FreshNames([*walk(first), *walk(second)])
    front = _hide_outputs(first.graph, {*sources.values()} - kept)
    graph = _join_graphs(front, second.graph, sources | {name: name for name in shared}, fresh)
    defined = {*map(function_key, first.functions)}
    functions = [each for each in second.functions if function_key(each) not in defined]
    configuration = [each for each in second.configuration if each not in first.configuration]
    merged = first.replace(
        graph=graph,
        functions=first.functions + functions,
        configuration=first.configuration + configuration,
        metadata={**second.metadata, **first.metadata},
    )
    editor = Editor(first, force=force)
    editor.restart(merged)
    editor.doubt(Change.NARROWED)  # a runtime now sees what `first` gives `second`
    if too_narrow:
        editor.doubt(Change.SIZES, input_names(graph))
    return editor.finish()


def _unify_versions(*models: Model) -> list[Model]:
    for model in models:
        materialize_generators(model)
        if model.training_info:
            raise EditError("a model with training_info cannot be merged")
    unified = unify_opsets(models, {})
    version = max(model.ir_version for model in unified)
    return [raise_ir_version(model, version) for model in unified]


def _sources(
    first: Graph, second: Graph, connections: Mapping[str, str | Iterable[str]] | None
) -> dict[str, str]:
    """For each input of `second` that is connected, the output that feeds it."""
    outputs, inputs = output_names(first), input_names(second)
    if connections is None:
        connections = {name: name for name in outputs if name in second.inputs}
        if not connections:
            raise EditError(
                f"none of the first model's outputs ({names_text(outputs)}) has the name of an "
                f"input of the second ({names_text(inputs)}); say which to connect"
            )
    sources: dict[str, str] = {}
    for output, names in connections.items():
        if output not in first.outputs:
            raise MissingNameError(output, "output of the first model", outputs.copy)
        for name in [names] if isinstance(names, str) else names:
            if name not in second.inputs:
                raise MissingNameError(name, "input of the second model", inputs.copy)
            if sources.setdefault(name, output) != output:
                both = f"{quoted(sources[name])} and {quoted(output)}"
                raise EditError(f"input {quoted(name)} cannot be fed by both {both}")
            _require_fit(first.outputs[output], second.inputs[name])
    return sources


def _require_fit(output: ValueInfo, input: ValueInfo) -> None:
    given, taken = (from_type(value.type, symbol) for value in (output, input))
    if mismatch(given, taken, frozenset()) > Mismatch.NARROWER:
        raise EditError(
            f"output {quoted(output.name)} is {type_text(output.type)}, "
            f"but input {quoted(input.name)} takes {type_text(input.type)}"
        )


def _find_fixed_inputs(first: Model, second: Graph, sources: Mapping[str, str]) -> Iterator[str]:
    """A message for each connected input that fixes a dim which follows the inputs of `first`."""
    types = {name: second.inputs[name].type for name in sources}
    unlike = [name for name in sources if types[name] != first.graph.outputs[sources[name]].type]
    if not unlike:
        return
    found = infer(first)
    for name in unlike:
        given, taken = found.graph.named(sources[name]), from_type(types[name], lambda _: None)
        if mismatch(given, taken, found.input_symbols):
            yield (
                f"output {quoted(sources[name])} is {given}, but input {quoted(name)} takes only "
                f"{type_text(types[name])}; set the first model's dims to match"
            )


def _shared_inputs(first: Graph, second: Graph, sources: Mapping[str, str]) -> list[str]:
    def required_inputs(graph: Graph) -> dict[str, Type | None]:
        index = index_of(graph)
        pairs = zip(graph.inputs, index.inputs, strict=True)
        return {each.name: each.type for each, value in pairs if not index.is_initializer(value)}

    mine, theirs = required_inputs(first), required_inputs(second)
    return [n for n in theirs if n in mine and n not in sources and mine[n] == theirs[n]]


def _hide_outputs(graph: Graph, names: set[str]) -> Graph:
    """`graph` in which these outputs are inner values, with the types that they had."""
    index = index_of(graph)
    made = {name for name in names if index.producer(index.find(name)) >= 0}
    inner = {each.name: each for each in graph.outputs if each.name in made and each.type}
    graph = drop_named(graph, index, inner, "value_info")
    graph = graph.replace(value_info=graph.value_info + [*inner.values()])  # noqa: RUF005
    return map_children(graph, outputs=lambda each: None if each.name in names else each)


def _join_graphs(
    first: Graph, second: Graph, sources: Mapping[str, str], fresh: FreshNames
) -> Graph:
    """Both graphs as one, in which each input of `second` in `sources` is a value of `first`."""
    # An input that is also an output must keep its name, so it becomes a copy of its source.
    copied = [name for name in output_names(second) if sources.get(name, name) != name]
    fed = {name: source for name, source in sources.items() if name not in copied}
    second = drop_named(second, index_of(second), sources, "value_info", *DEFINING)

    front, back = Scope(first), Scope(second)
    front.index.add_declared_names()
    public = {*input_names(second), *output_names(second)}
    public.difference_update(input_names(first), output_names(first))
    clashing = sorted({*names_among(back.index, front.index.names)} - {"", *fed})
    early = {name: fresh.like(FIRST + name) for name in clashing if name in public}
    late = {name: fresh.like(SECOND + name) for name in clashing if name not in public}
    late |= {name: early.get(source, source) for name, source in fed.items()}
    copies = [
        Node("Identity", [early.get(sources[name], sources[name])], [late.get(name, name)])
        for name in dict.fromkeys(copied)
    ]
    head = rename_within(front, early, fresh)
    tail = rename_within(back, {old: new for old, new in late.items() if old != new}, fresh)
    assert isinstance(head, Graph) and isinstance(tail, Graph)

    tail = _separate_node_names(tail, head)
    tail = map_children(tail, outputs=lambda each: None if each.name in head.outputs else each)
    tail = tail.replace(nodes=join_lists(copies, tail.nodes))
    head = drop_named(head, index_of(head), output_names(tail), "value_info")
    lists = {f.name: join_lists(f.children(head), f.children(tail)) for f in message_fields(head)}
    return head.replace(**lists, metadata={**tail.metadata, **head.metadata})


def _separate_symbols(
    second: Model, first: Model, links: Iterable[tuple[Type | None, Type | None]]
) -> Model:
    """`second` with a symbol of `first` only where it is the same size. Runtimes rely on that.

    `links` are the two types of each value that the models have in common.
    """
    names: dict[str, str] = {}
    for given, taken in links:
        for mine, theirs in zip(_dims(given), _dims(taken), strict=False):
            if not isinstance(mine, str) or not isinstance(theirs, str):
                continue
            if mine == theirs:
                names.update({name: name for name in _SYMBOL.findall(mine)})
            elif _SYMBOL.fullmatch(mine) and _SYMBOL.fullmatch(theirs):
                names.setdefault(theirs, mine)
    dims = _symbolic_dims(second)
    used, own = ({*_SYMBOL.findall(" ".join(each))} for each in (_symbolic_dims(first), dims))
    fresh = FreshNames(others=[used, own])
    names |= {name: fresh.like(SECOND + name) for name in sorted(used & own - names.keys())}
    spelled = {dim: _SYMBOL.sub(lambda found: names.get(found[0], found[0]), dim) for dim in dims}
    changes = {old: new for old, new in spelled.items() if new != old}
    return set_dims(second, changes) if changes else second


def _symbolic_dims(model: Model) -> set[str]:
    found: set[str] = set()

    def note(value: ValueInfo) -> ValueInfo:
        found.update(dim for dim in _dims(value.type) if isinstance(dim, str))
        return value

    for scope in walk(model):
        map_declarations(scope.body, note)
    return found


def _dims(kind: Type | None) -> Iterator[Dim]:
    while isinstance(kind, _ContainerType):
        kind = kind.elem_type
    return iter(kind.shape or () if isinstance(kind, _ShapedType) else ())


def _separate_functions(second: Model, first: Model) -> Model:
    """`second` with other names for the functions that `first` has too, unless all are equal.

    One that is equal may call one that is not, so they are shared all or none.
    """
    theirs = {function_key(each): each for each in first.functions}
    both = {key: each for each in second.functions if (key := function_key(each)) in theirs}
    if all(theirs[key] == each for key, each in both.items()):
        return second
    fresh = FreshNames()
    fresh.taken.update(each.name for each in (*first.functions, *second.functions))
    names = {key: fresh.like(SECOND + each.name) for key, each in both.items()}

    def call(node: Node) -> Node:
        return node.replace(op_type=names[key]) if (key := call_key(node)) in names else node

    def definition(each: Function) -> Function:
        return each.replace(name=names[key]) if (key := function_key(each)) in names else each

    def change(_: Scope, body: Body) -> Body:
        return map_children_at(body, "nodes", nodes_of(body.nodes, {key[1] for key in names}), call)

    return map_children(rewrite_bodies(second, change), functions=definition)


def _separate_node_names(second: Graph, first: Graph) -> Graph:
    """`second` with other names for the nodes whose names `first` has too."""
    names, ids = node_name_ids(join_lists(first.nodes, second.nodes))
    taken = ints.marks(ids[: len(first.nodes)], len(names))
    own = ids[len(first.nodes) :]
    clashing = ints.where(lambda name, flag: (name != 0) & (flag != 0), own, ints.take(taken, own))
    fresh = FreshNames(others=[names])
    return map_children_at(
        second, "nodes", clashing, lambda node: node.replace(name=fresh.like(SECOND + node.name))
    )
