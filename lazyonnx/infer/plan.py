"""What inference reads from a body. It is read once, however often the body is visited."""

from __future__ import annotations

from functools import cached_property

from .. import ints
from ..graph.index import UNDEFINED
from ..graph.order import topological_order
from ..graph.scopes import Scope
from ..ir.bulk.grouping import first_alike
from ..ir.graph import Function, Graph
from ..ir.internals import fields_of
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from .contents import is_small, tensor_type
from .dims import symbol
from .values import UNKNOWN, Value, from_type

_NOT_A_TENSORS_TYPE = [f for name, f in fields_of(Tensor).items() if name not in ("shape", "dtype")]
_NOT_A_VALUES_TYPE = [fields_of(ValueInfo)[name] for name in ("name", "doc_string", "metadata")]


class Plan:
    """A body's index and order, with the types of its initializers and its declarations."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.body, self.index = scope, scope.body, scope.index
        self.signatures = self.index.signatures
        self.order = topological_order(self.index)
        self._nested = set(self.index.with_implicit_uses)
        self._inner: dict[int, dict[tuple[str, int], Plan]] = {}

    def node(self, position: int) -> Node:
        return self.index.nodes[position]

    def subgraphs(self, position: int) -> dict[tuple[str, int], Plan]:
        """The graphs of one node, by the attribute's name and their place in it."""
        if position in self._nested and position not in self._inner:
            scopes = self.scope.inside(position, self.node(position))
            self._inner[position] = {subgraph_key(scope): Plan(scope) for scope in scopes}
        return self._inner.get(position, {})

    def find(self, name: str) -> int | None:
        """The id of a value that this body defines."""
        id = self.index.names.find(name)
        return id if id and self.index.producer(id) != UNDEFINED else None

    @cached_property
    def captured(self) -> list[tuple[int, str]]:
        outer = ints.where(lambda producer: producer == UNDEFINED, self.index.producers)
        return [(id, self.index.names.text(id)) for id in outer]

    @cached_property
    def weights(self) -> list[tuple[Value, ints.Ints]]:
        """Each type that initializers have, with their ids."""
        if isinstance(self.body, Function):
            return []
        tensors = Graph.initializers.children(self.body)
        groups: dict[int, ints.Ints] = {}
        firsts = first_alike(tensors, _NOT_A_TENSORS_TYPE)
        for first, id in zip(firsts, self.index.initializers, strict=True):
            if first not in groups:
                groups[first] = ints.vector()
            groups[first].append(id)
        found = []
        for first, ids in groups.items():
            value = tensor_type(tensors[first])
            found.append((value._replace(stored=is_small(value.shape, value.dtype)), ids))
        sparse = zip(self.body.sparse_initializers, self.index.sparse_initializers, strict=True)
        return found + [(tensor_type(each), ints.vector([id])) for each, id in sparse]

    def initializer(self, id: int) -> Tensor | None:
        if (position := self._initializer_positions.get(id)) is None:
            return None
        assert isinstance(self.body, Graph)
        return Graph.initializers.children(self.body)[position]

    @cached_property
    def _initializer_positions(self) -> dict[int, int]:
        return {id: position for position, id in enumerate(self.index.initializers)}

    @cached_property
    def declared_inputs(self) -> list[Value]:
        if isinstance(self.body, Function):
            return []
        return [from_type(value.type, symbol) for value in self.body.inputs]

    @cached_property
    def value_info(self) -> list[Value]:
        """What each entry of the body's `value_info` declares. Equal ones are one object."""
        entries = self.body.value_info
        firsts = first_alike(entries, _NOT_A_VALUES_TYPE)
        read = {first: from_type(entries[first].type, symbol) for first in dict.fromkeys(firsts)}
        return [read[first] for first in firsts]

    @cached_property
    def declared_outputs(self) -> list[Value]:
        if isinstance(self.body, Function):
            return [UNKNOWN] * len(self.index.outputs)
        return [from_type(value.type, symbol) for value in self.body.outputs]

    def declarations(self) -> zip[tuple[int, Value]]:
        """Each declaration but those of the inputs, with the id of its value."""
        ids = self.index.value_info + self.index.outputs
        return zip(ids, self.value_info + self.declared_outputs, strict=True)

    @cached_property
    def declared(self) -> dict[int, Value]:
        """The declaration of each value that has one. Of two, one with a shape wins."""
        found: dict[int, Value] = {}
        for id, value in self.declarations():
            if value != UNKNOWN and (value.shape is not None or id not in found):
                found[id] = value
        return found


def subgraph_key(scope: Scope) -> tuple[str, int]:
    assert scope.attribute is not None
    return scope.attribute.name, scope.path[-1][1]
