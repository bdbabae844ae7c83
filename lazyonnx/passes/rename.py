"""Renames values, scope by scope, and nodes whose names repeat."""

from __future__ import annotations

from collections.abc import Mapping

from .. import ints
from ..errors import EditError
from ..graph.bodies import B
from ..graph.fresh_names import FreshNames, node_name_ids
from ..graph.rename import rename_values
from ..graph.replace import map_children_at
from ..graph.scopes import Scope, missing_value, rewrite_bodies
from ..ir.display.text import quoted
from ..ir.model import Model
from ..wire.names import EMPTY


def rename(model: Model, names: Mapping[str, str]) -> Model:
    """The model with each value in `names` given its new name, wherever it is used or declared.

    All change at once, so two can swap. A name means the main graph's value, and an inner value
    that shadows it keeps its name. If the main graph has none, it means the value of that name in
    each subgraph and function that defines one. A new name that is taken is refused. Raises
    EditError for that, and KeyError for an unknown name.

    >>> edit.rename(lx.open("model.onnx"), {"x": "features"}).graph.inputs[0].name
    'features'
    """
    renaming = _Renaming(model, names)
    renamed = rename_values(model, {*renaming.new, *renaming.old}, renaming.new_name)
    for name in names:
        if name not in renaming.found:
            raise missing_value(model, name)
    return renamed


class _Renaming:
    def __init__(self, model: Model, names: Mapping[str, str]) -> None:
        self.new = dict(names)
        self.old: dict[str, str] = {}
        for old, new in names.items():
            if not new:
                raise EditError(f"cannot rename {quoted(old)} to an empty name")
            if self.old.setdefault(new, old) != old:
                first = quoted(self.old[new])
                raise EditError(f"cannot rename both {first} and {quoted(old)} to {quoted(new)}")
        self.found: set[str] = set()
        self._main = Scope(model.graph)

    def new_name(self, scope: Scope, name: str) -> str:
        """What a mention of `name` in `scope` becomes."""
        if self._changes(scope, name):
            self.found.add(name)
            new = self.new[name]
            if scope.owner(new) and not self._changes(scope, new):
                raise self._collision(new)
            return new
        if name in self.old and self._changes(scope, self.old[name]):
            raise self._collision(name)
        return name

    def _changes(self, scope: Scope, name: str) -> bool:
        """Whether the value that `name` refers to in `scope` is one that is renamed."""
        if name not in self.new or (owner := scope.owner(name)) is None:
            return False
        shadows = owner.outer is not None and owner.outer.owner(name) is not None
        return owner.is_main or not (shadows or self._main.index.defines(name))

    def _collision(self, new: str) -> EditError:
        old = quoted(self.old[new])
        return EditError(f"cannot rename {old} to {quoted(new)}: the model already has that name")


def unique_node_names(model: Model) -> Model:
    """The model with a number after each node's name that an earlier node of its body has.

    onnxruntime refuses a model in which two are the same.

    >>> model = lx.open("model.onnx")
    >>> alike = model.graph.replace(nodes=[node.replace(name="n") for node in model.graph.nodes])
    >>> [node.name for node in edit.unique_node_names(model.replace(graph=alike)).graph.nodes]
    ['n', 'n_0', 'n_1', 'n_2']
    """
    return rewrite_bodies(model, lambda _, body: _number_repeats(body))


def _number_repeats(body: B) -> B:
    names, ids = node_name_ids(body.nodes)
    firsts = ints.take(ints.first_positions(ids, len(names)), ids)
    repeats = ints.where(
        lambda name, first, own: (name != EMPTY) & (first != own),
        *(ids, firsts, ints.counting(0, len(ids))),
    )
    fresh = FreshNames(others=[names])
    return map_children_at(
        body, "nodes", repeats, lambda node: node.replace(name=fresh.like(node.name))
    )
