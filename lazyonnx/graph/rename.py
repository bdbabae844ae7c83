"""Gives values new names, wherever they are defined, used or declared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from .. import ints
from ..ir.graph import Function, Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.message import M, Path
from .bodies import B, Body
from .fresh_names import FreshNames
from .index import Index
from .replace import map_children, map_children_at, update_fields
from .scopes import MAIN, Scope, rewrite_bodies, rewrite_scope, walk
from .uses import rename_annotations, rename_uses


def names_among(index: Index, names: Collection[str]) -> list[str]:
    """Those of `names` that occur in a body, sorted. It costs the shorter of the two lists."""
    index.add_declared_names()
    few, many = (names, index.names) if len(names) < len(index.names) else (index.names, names)
    return sorted(name for name in few if name in many)


def rename_in_body(body: B, index: Index, names: Mapping[str, str]) -> B:
    """One body with these names changed. Its inner graphs are left as they are."""
    if not names:
        return body
    values = {value for name in names if (value := index.names.find(name))}

    def new(name: str) -> str:
        return names.get(name, name)

    def node(old: Node) -> Node:
        return update_fields(rename_uses(old, new), outputs=(*map(new, old.outputs),))

    def rename(message: M) -> M:
        return update_fields(message, name=new(message.name))  # type: ignore[attr-defined]

    body = map_children_at(body, "nodes", index.nodes_naming(values), node)
    body = map_children_at(body, "value_info", ints.among(index.value_info, values), rename)
    if isinstance(body, Function):
        return update_fields(
            body, inputs=(*map(new, body.inputs),), outputs=(*map(new, body.outputs),)
        )
    for field in ("inputs", "outputs", "initializers"):
        body = map_children_at(body, field, ints.among(getattr(index, field), values), rename)
    body = map_children(
        body, sparse_initializers=lambda sparse: map_children(sparse, values=rename)
    )
    assert isinstance(body, Graph)
    return rename_annotations(body, new)  # type: ignore[return-value]


def rename_within(
    root: Scope,
    names: Mapping[str, str],
    fresh: FreshNames,
    own: Callable[[Body, Index, Mapping[str, str]], Body] = rename_in_body,
) -> Body:
    """A body with these names changed, in it and in the inner graphs that capture them.

    An inner value that would hide one of the new names gets a fresh one. `own` changes the body
    itself, once its inner graphs are done.
    """
    wanted = {*names.values()}
    concerned, hiding = {*names, *wanted}, dict[tuple[Scope, str], str]()

    def new_name(scope: Scope, name: str) -> str:
        if (owner := scope.owner(name)) is None or owner is root:
            return names.get(name, name)
        if name in wanted and (owner, name) not in hiding:
            hiding[owner, name] = fresh.like(name)
        return hiding.get((owner, name), name)

    def change(scope: Scope, body: Body) -> Body:
        if scope is root:
            return own(body, scope.index, names)
        present = names_among(scope.index, concerned)
        changes = {old: new for old in present if (new := new_name(scope, old)) != old}
        return rename_in_body(body, scope.index, changes)

    return rewrite_scope(root, change) if names else root.body


def rename_values(
    model: Model, concerned: Collection[str], new_name: Callable[[Scope, str], str]
) -> Model:
    """The model with each name in `concerned` made `new_name(scope, name)` where it occurs.

    The scope is that of the occurrence: `scope.owner(name)` is that of the value.
    """
    top: dict[Path, Scope] = {}

    def change(scope: Scope, body: Body) -> Body:
        if scope.path[0][0] in (Model.graph, Model.training_info):
            top[scope.path] = scope
        present = names_among(scope.index, concerned)
        names = {old: new for old in present if (new := new_name(scope, old)) != old}
        return rename_in_body(body, scope.index, names)

    model = rewrite_bodies(model, change)
    main, infos = top[MAIN], list(model.training_info)

    def rename_binding(binding: Mapping[str, str], keys: Scope, values: Scope) -> dict[str, str]:
        def new(scope: Scope, name: str) -> str:
            return new_name(scope, name) if name in concerned else name

        return {new(keys, key): new(values, value) for key, value in binding.items()}

    for at, info in enumerate(infos):
        # A binding's key is a weight of the main graph or the algorithm. Its value is an output.
        start, step = (
            top.get(((Model.training_info, at), (field, 0)), main)
            for field in (type(info).initialization, type(info).algorithm)
        )
        infos[at] = update_fields(
            info,
            initialization_binding=rename_binding(info.initialization_binding, step, start),
            update_binding=rename_binding(info.update_binding, step, step),
        )
    same = all(new is old for new, old in zip(infos, model.training_info, strict=True))
    return model if same else model.replace(training_info=infos)


def rename_shadowing(model: Model) -> Model:
    """The model with a fresh name for each inner value that may break single assignment.

    A subgraph's node may make a name that the outer graph defines only later. onnxruntime orders
    nodes its own way, so whether that loads can change with any edge. An edit that moves, drops or
    rewires nodes ends with this.
    """
    clashing = {name for scope in walk(model) for name in _clashes(scope)}
    if not clashing:
        return model
    fresh = FreshNames(walk(model))
    chosen: dict[Scope, dict[str, str]] = {}

    def new_name(scope: Scope, name: str) -> str:
        if (owner := scope.owner(name)) is None:
            return name
        if owner not in chosen:
            chosen[owner] = {old: fresh.like(old) for old in _clashes(owner)}
        return chosen[owner].get(name, name)

    return rename_values(model, clashing, new_name)


def _clashes(scope: Scope) -> list[str]:
    if scope.position is None:
        return []
    made = map(scope.index.names.text, dict.fromkeys(scope.index.node_outputs.items))
    return [name for name in made if _may_come_first(scope, name)]


def _may_come_first(scope: Scope, name: str) -> bool:
    """Whether an outer body defines `name`, other than by the very node that holds this one."""
    if (outer := scope.outer) is None:
        return False
    index = outer.index
    if index.defines(name) and index.producer(index.names.add(name)) != scope.position:
        return True
    return _may_come_first(outer, name)
