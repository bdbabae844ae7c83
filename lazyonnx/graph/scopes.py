"""The one walk over every body of a model, and what a name refers to in each.

A name refers to the value of the innermost body that defines it. A subgraph lies inside the body
of its node, a function's default graph inside the function, and a training graph inside the main
graph. A function lies inside nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import MissingNameError
from ..ir.attribute import Attribute
from ..ir.bulk import flags
from ..ir.graph import Function
from ..ir.internals import check_nesting
from ..ir.model import Model, TrainingInfo
from ..ir.node import Node
from ..ir.proto.message import NOTHING, Path
from .bodies import Body, held_graphs
from .index import Index, default_captures, index_of
from .replace import materialize_generators, replace_at
from .small_bodies import plain_body
from .uses import Defaults

MAIN: Path = ((Model.graph, 0),)
"""The path from a model to its main graph."""


class Scope:
    """A body, and where it lies."""

    def __init__(
        self,
        body: Body,
        outer: Scope | None = None,
        position: int | None = None,
        *,
        path: Path = (),
        node: Node | None = None,
        attribute: Attribute | None = None,
    ) -> None:
        self.body, self.outer = body, outer
        self.position, self.node, self.attribute = position, node, attribute
        """For a subgraph: its node's position in `outer`, that node, and the attribute."""
        self.path = path
        """The way here from `outer`'s body or, for one of `top_scopes`, from the model."""
        self.nesting: int = 0 if outer is None else outer.nesting + 1
        check_nesting(body, self.nesting)

    @property
    def is_main(self) -> bool:
        return self.outer is None and not isinstance(self.body, Function)

    @property
    def root(self) -> Scope:
        """The main graph or the function that this body is, or lies in."""
        return self if self.outer is None else self.outer.root

    @cached_property
    def model_path(self) -> Path:
        """The way here from the model. Unlike a `Scope`, it is the same in every walk."""
        if self.outer is None or self.path[0][0] is Model.training_info:
            return self.path
        return (*self.outer.model_path, *self.path)

    @cached_property
    def index(self) -> Index:
        return index_of(self.body, self.defaults)

    @cached_property
    def defaults(self) -> Defaults:
        """What the default graphs of the function around this body capture."""
        if isinstance(self.body, Function):
            return default_captures(self.body)
        return NOTHING if self.outer is None or self.position is None else self.outer.defaults

    def owner(self, name: str) -> Scope | None:
        """The scope whose value `name` refers to here."""
        scope: Scope | None = self
        while scope is not None and not scope.index.defines(name):
            scope = scope.outer
        return scope

    def sees_outer(self, name: str) -> bool:
        """Whether an outer body has defined `name` by the time that this one runs."""
        outer = self.outer
        return outer is not None and (
            outer.index.defines(name, self.position) or outer.sees_outer(name)
        )

    def inside(self, position: int, node: Node) -> Iterator[Scope]:
        """The subgraphs of one node of this body."""
        for path, attribute, graph in held_graphs(node):
            path = ((type(self.body).nodes, position), *path)
            yield Scope(graph, self, position, path=path, node=node, attribute=attribute)

    def default_graphs(self) -> Iterator[Scope]:
        for path, attribute, graph in (
            held_graphs(self.body) if isinstance(self.body, Function) else ()
        ):
            yield Scope(graph, self, path=path, attribute=attribute)

    def holders(self) -> Sequence[int]:
        """The positions of the nodes that have subgraphs."""
        return flags.holding(self.body.nodes, flags.GRAPH)

    def inner(self) -> Iterator[Scope]:
        """The graphs that this body holds: its nodes' subgraphs, then its default graphs."""
        if plain_body(self.body) is not None:
            return
        for position in self.holders():
            yield from self.inside(position, self.body.nodes.kept(position))
        yield from self.default_graphs()

    def walk(self) -> Iterator[Scope]:
        """This scope and all inside it, each before those that it holds."""
        yield self
        for inner in self.inner():
            yield from inner.walk()

    def walk_inside_out(self) -> Iterator[Scope]:
        """This scope and all inside it, each after those that it holds."""
        for inner in self.inner():
            yield from inner.walk_inside_out()
        yield self


def top_scopes(model: Model) -> Iterator[Scope]:
    """The bodies that a model holds itself: the main graph, functions and training graphs."""
    yield (main := Scope(model.graph, path=MAIN))
    for position, function in enumerate(model.functions):
        yield Scope(function, path=((Model.functions, position),))
    for position, info in enumerate(model.training_info):
        for field in (TrainingInfo.initialization, TrainingInfo.algorithm):
            for graph in field.children(info):
                yield Scope(graph, main, path=((Model.training_info, position), (field, 0)))


def walk(model: Model) -> Iterator[Scope]:
    """Every body of a model, each before those that it holds. The main graph is the first."""
    for scope in top_scopes(model):
        yield from scope.walk()


def missing_value(model: Model, name: str) -> MissingNameError:
    """The error for a name that no body defines."""
    # The model may be closed by the time that the message is shown, so the names are read now.
    known = sorted({each for scope in walk(model) for each in scope.index.defined_names()})
    return MissingNameError(name, "value", known.copy)


BodyChange = Callable[[Scope, Any], Body]
"""Takes a body's scope as it was, and the body with its inner graphs already changed."""


def rewrite_bodies(model: Model, change: BodyChange) -> Model:
    """The model with every body passed through `change`, the innermost first."""
    materialize_generators(model)
    return replace_at(model, _changes(top_scopes(model), change))


def rewrite_scope(scope: Scope, change: BodyChange) -> Any:
    """`rewrite_bodies` for one body and those inside it."""
    return change(scope, replace_at(scope.body, _changes(scope.inner(), change)))


def _changes(scopes: Iterator[Scope], change: BodyChange) -> dict[Path, Body]:
    return {s.path: new for s in scopes if (new := rewrite_scope(s, change)) is not s.body}


class NodeRef(NamedTuple):
    """A node, and where it is."""

    scope: Scope
    position: int
    node: Node


def consumers(scope: Scope, name: str) -> Iterator[NodeRef]:
    """The nodes that have a value of `scope` among their inputs, those of subgraphs included."""
    index = scope.index
    for at in index.consumers(value) if (value := index.names.find(name)) else ():
        if name in (node := index.nodes[at]).inputs:
            yield NodeRef(scope, at, node)
        for inner in scope.inside(at, node):
            if not inner.index.defines(name):
                yield from consumers(inner, name)


def is_exposed(scope: Scope, name: str) -> bool:
    """Whether a value is named by more than the inputs of nodes: by a graph's outputs, say."""
    for inner in _scopes_seeing(scope, name):
        index = inner.index
        if index.names.find(name) in index.exposed:
            return True
        if any(name in uses.reads or name in uses.mentions for uses in inner.defaults.values()):
            return True
        if any(index.nodes[at].op_type == "Gradient" for at in index.with_implicit_uses):
            return True
    return False


def _scopes_seeing(scope: Scope, name: str) -> Iterator[Scope]:
    """`scope`, and the subgraphs in which `name` occurs and means the same value."""
    index = scope.index
    if not (value := index.names.find(name)):
        return
    yield scope
    for at in index.with_implicit_uses:
        if value in index.reads[at] or value in index.mentions.get(at, ()):
            for inner in scope.inside(at, index.nodes[at]):
                if not inner.index.defines(name):
                    yield from _scopes_seeing(inner, name)
