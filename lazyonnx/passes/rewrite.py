"""Replaces nodes by what a function builds, and values by other values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from .. import ints
from ..editor.builder import Replacement
from ..editor.editor import Splice, Surgery
from ..editor.sort import sort_after_edit
from ..editor.warnings import warn_of_obstacles
from ..errors import EditError, MissingNameError
from ..graph.bodies import Body, output_names
from ..graph.fresh_names import FreshNames
from ..graph.index import Index
from ..graph.rename import names_among, rename_shadowing, rename_within
from ..graph.replace import map_children_at, materialize_generators
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..graph.uses import rename_uses
from ..infer import infer
from ..ints import Ints
from ..ir.bulk.columns import names_for, text_ids
from ..ir.display.text import node_text, quoted
from ..ir.internals import fields_of
from ..ir.model import Model
from ..ir.node import Node
from ..schema import NEWEST, operator_names
from .infer_shapes import with_types

Rule = Callable[[Node, Replacement], Sequence[str] | str | None]


def rewrite(model: Model, fn: Rule, *, op_type: str | Iterable[str] | None = None) -> Model:
    """The model with nodes replaced by what `fn` builds, in subgraphs and functions too.

    `fn(node, builder)` is called for each node whose operator is `op_type`, or one of several, or
    for every node. It returns the names of the values that replace the node's outputs, or None to
    keep the node. Declarations follow if their types differ. The builder has `node`, `emit`,
    `initializer` and `subgraph`, as `GraphBuilder` does. If what is built reads the node's outputs,
    the node stays. New nodes are not rewritten again, and weights that are no longer used stay
    until `prune`.

    Raises KeyError for an operator that neither ONNX nor the model has, and for a value that does
    not exist. Raises EditError for a cycle, and for an output that is used and not replaced.

    >>> def leaky(node, builder):
    ...     return builder.node("LeakyRelu", node.inputs, attributes={"alpha": 0.1})
    >>> edit.rewrite(lx.open("model.onnx"), leaky, op_type="Relu").graph.nodes[1].op_type
    'LeakyRelu'
    """
    wanted = None if op_type is None else [op_type] if isinstance(op_type, str) else [*op_type]
    surgery = Surgery(model)
    builder = Replacement(surgery)

    def edit(splice: Splice) -> None:
        nodes = splice.body.nodes
        positions = ints.counting(0, len(nodes)) if wanted is None else nodes_of(nodes, wanted)
        for position, node in zip(positions, nodes.at(positions), strict=True):
            builder.start(node)
            if (values := fn(node, builder)) is not None:
                splice.replace(position, node, *builder.finish(_check_result(node, values)))

    _require_operators(model, wanted or ())
    if (result := surgery.apply(edit)) is model:
        return model
    builder.warn_of_misfits(result)
    return _declared_truly(result, model)


def _declared_truly(model: Model, before: Model) -> Model:
    """Nothing says that the new values have the old ones' types, so inference is asked."""
    found = infer(model)
    if any(not (each.declared or each.conditional) for each in found.contradictions):
        warn_of_obstacles(found)
        return model
    outdated = found.stale
    if not outdated and model.graph.value_info:
        # A declared symbol contradicts nothing, so only a comparison shows that it is out of date.
        old, index = infer(before).graph, found.graph.plan.index
        pairs = ((old.named(index.names.text(v)), found.graph.by_id(v)) for v in index.value_info)
        outdated = any(was.shape != now.shape for was, now in pairs)
    return with_types(model, found, add=False) if outdated else model


def nodes_of(nodes: Sequence[Node], op_types: Iterable[str]) -> Ints:
    """The positions of the nodes that have one of these operators."""
    names = names_for(nodes)
    found = text_ids(nodes, fields_of(Node)["op_type"], names)
    return ints.among(found, {*map(names.add, op_types)})


def _require_operators(model: Model, op_types: Iterable[str]) -> None:
    known = {name for domain in NEWEST for name in operator_names(domain)}
    for op_type in op_types:
        if op_type not in known:
            known.update(name for scope in walk(model) for name in scope.body.op_counts())
        if op_type not in known:
            raise MissingNameError(op_type, "operator", sorted(known).copy)


def _check_result(node: Node, values: Sequence[str] | str) -> Sequence[str]:
    if isinstance(values, str):
        values = (values,)
    if not isinstance(values, (tuple, list)) or not all(isinstance(v, str) for v in values):
        raise TypeError(f"for {node_text(node)}, fn must return names or None, not {values!r:.200}")
    if len(values) > len(node.outputs):
        raise EditError(
            f"fn returned {len(values)} values for {node_text(node)}, which has {len(node.outputs)}"
        )
    return values


def replace_uses(model: Model, values: Mapping[str, str]) -> Model:
    """The model in which whatever read a key of `values` reads its value instead.

    All change at once, and nodes move where they must. An output keeps its name and gives the new
    value. What made the old value stays until `prune`. A name means what it does for `rename`.

    Raises KeyError for a value that does not exist, or cannot be seen from where the old one is
    defined, and EditError if the new value is computed from the old, which would make a cycle.

    >>> linear = edit.replace_uses(lx.open("model.onnx"), {"activated": "hidden"})
    >>> linear.graph.nodes["head"].inputs
    ('hidden', 'head.weight')
    """
    materialize_generators(model)
    main, fresh, found = Scope(model.graph).index, FreshNames(walk(model)), set[str]()

    def change(scope: Scope, body: Body) -> Body:
        own = [name for name in names_among(scope.index, values) if scope.index.defines(name)]
        own = [name for name in own if scope.is_main or not main.defines(name)]
        found.update(own)
        for name in own:
            if not values[name] or scope.owner(values[name]) is None:
                raise MissingNameError(values[name], "value", scope.index.defined_names)
        names = {name: values[name] for name in own if values[name] != name}
        return _rewired(body, names, fresh) if names else body

    rewired = rewrite_bodies(model, change)
    for name in values:
        if name not in found:
            known = sorted({each for scope in walk(model) for each in scope.index.defined_names()})
            raise MissingNameError(name, "value", known.copy)
    return (
        model
        if rewired is model
        else _declared_truly(rename_shadowing(sort_after_edit(rewired)), model)
    )


def _rewired(body: Body, names: Mapping[str, str], fresh: FreshNames) -> Body:
    """`body` with its uses changed. An output's old value makes way for a copy of the new one."""
    moved = {name: fresh.like(name) for name in dict.fromkeys(output_names(body)) if name in names}
    uses = {old: moved.get(new, new) for old, new in names.items()}

    def own(body: Body, index: Index, _: Mapping[str, str]) -> Body:
        for name in moved:
            if index.producer(index.find(name)) < 0:
                raise EditError(f"the output {quoted(name)} is an input or a weight too")
        positions = index.nodes_naming({*map(index.names.add, names)})
        return map_children_at(body, "nodes", positions, node)

    def node(old: Node) -> Node:
        new = rename_uses(old, lambda name: uses.get(name, name))
        if moved.keys().isdisjoint(old.outputs):
            return new
        return new.replace(outputs=[moved.get(name, name) for name in old.outputs])

    body = rename_within(Scope(body), uses, fresh, own)
    copies = [Node("Identity", [uses[name]], [name]) for name in moved]
    return body.replace(nodes=body.nodes + copies) if copies else body
