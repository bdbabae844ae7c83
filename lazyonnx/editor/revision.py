"""Collects changes to the weights and nodes of many bodies, and makes them in one pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .. import ints
from ..graph.bodies import Body
from ..graph.constants import Weight
from ..graph.replace import map_children_at
from ..graph.scopes import Scope, rewrite_bodies
from ..ir.constant_node import with_constant_value
from ..ir.datatype import DataType
from ..ir.graph import Graph
from ..ir.ir_version import WEIGHTS_APART
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.lists import joined, spliced
from ..ir.proto.message import Path
from ..ir.tensor import Tensor
from ..ir.types import TensorType, ValueInfo

NodeChange = Callable[[Node], Sequence[Node]]


def with_input(slot: int, name: str, node: Node) -> list[Node]:
    """The `NodeChange` that makes a node read `name`, once `slot` and `name` are bound."""
    return [node.replace(inputs=[*node.inputs[:slot], name, *node.inputs[slot + 1 :]])]


@dataclass
class _Changes:
    added: list[Tensor] = field(default_factory=list)
    leading: list[Node] = field(default_factory=list)
    nodes: dict[int, list[NodeChange]] = field(default_factory=dict)
    initializers: dict[int, list[Tensor]] = field(default_factory=dict)
    declared: dict[str, DataType | None] = field(default_factory=dict)
    """The new element type of a value, or None for one that is gone."""


class Revision:
    """Changes to a model, by the positions that things have in it now."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lists_weights = model.ir_version < WEIGHTS_APART
        self._changes: dict[Path, _Changes] = {}

    def add(self, scope: Scope, tensor: Tensor) -> None:
        """Store a tensor under its name: as an initializer where one can be, or in a Constant."""
        if isinstance(scope.body, Graph) and (scope.is_main or not self._lists_weights):
            self._of(scope).added.append(tensor)
        else:
            constant = Node("Constant", [], [tensor.name], attributes={"value": tensor})
            self._of(scope).leading.insert(0, constant)

    def drop(self, weight: Weight) -> None:
        self._of(weight.scope).declared[weight.name] = None
        if weight.field == "nodes":
            self.change(weight.scope, weight.position, lambda _: [])
        else:
            self._of(weight.scope).initializers[weight.position] = []

    def refill(self, weight: Weight, tensor: Tensor) -> None:
        """Put a tensor of the same name and shape in a weight's place."""
        self.retype(weight.scope, weight.name, tensor.dtype)
        if weight.field == "nodes":
            self.change(weight.scope, weight.position, lambda n: [with_constant_value(n, tensor)])
        else:
            self._of(weight.scope).initializers[weight.position] = [tensor]

    def lead(self, scope: Scope, node: Node) -> None:
        """Put a node before all that the body has now, and after the tensors that are added."""
        self._of(scope).leading.append(node)

    def change(self, scope: Scope, position: int, change: NodeChange) -> None:
        """Replace a node with any number. A second change gets the first that the earlier gave."""
        self._of(scope).nodes.setdefault(position, []).append(change)

    def remove(self, scope: Scope, position: int) -> None:
        """Take out a node, and the declarations of its outputs."""
        self.change(scope, position, lambda _: [])
        self._of(scope).declared |= dict.fromkeys(scope.index.nodes[position].outputs)

    def retype(self, scope: Scope, name: str, dtype: DataType) -> None:
        """Correct the declarations of a value that `scope` defines."""
        self._of(scope).declared[name] = dtype

    def applied(self) -> Model:
        return rewrite_bodies(self._model, self._revised)

    def _of(self, scope: Scope) -> _Changes:
        place = scope.model_path
        if place not in self._changes:
            self._changes[place] = _Changes()
        return self._changes[place]

    def _revised(self, scope: Scope, body: Body) -> Body:
        changes = self._of(scope)
        body = self._redeclared(scope, body)
        if changes.nodes or changes.leading:
            nodes = {at: _changed(body.nodes[at], steps) for at, steps in changes.nodes.items()}
            body = body.replace(nodes=joined(changes.leading, spliced(body.nodes, nodes)))
        if isinstance(body, Graph) and (changes.initializers or changes.added):
            kept = spliced(Graph.initializers.children(body), changes.initializers)
            body = body.replace(initializers=joined(kept, changes.added))
            if self._lists_weights and scope.is_main:
                listed = [ValueInfo(t.name, TensorType(t.dtype, t.shape)) for t in changes.added]
                body = body.replace(inputs=joined(body.inputs, listed))
        return body

    def _redeclared(self, scope: Scope, body: Body) -> Body:
        index, new = scope.index, dict[str, DataType | None]()
        fields = {"value_info": index.value_info}
        if self._lists_weights and scope.is_main:
            fields["inputs"] = index.inputs
        owner: Scope | None = scope
        while owner is not None and any(fields.values()):
            for name, dtype in self._of(owner).declared.items():
                if name in index.names and scope.owner(name) is owner:
                    new[name] = dtype
            owner = owner.outer

        def redeclared(info: ValueInfo) -> ValueInfo | None:
            if (dtype := new[info.name]) is None:
                return None
            if not isinstance(info.type, TensorType):
                return info
            return info.replace(type=info.type.replace(dtype=dtype))

        values = set(map(index.names.add, new))
        for name, declared in fields.items():
            body = map_children_at(body, name, ints.among(declared, values), redeclared)
        return body


def _changed(node: Node, steps: list[NodeChange]) -> list[Node]:
    nodes = [node]
    for step in steps:
        nodes[:1] = step(nodes[0]) if nodes else []
    return nodes


def reading(old: str, new: str) -> NodeChange:
    """The change that makes a node read `new` in place of `old`."""
    return lambda node: [
        node.replace(inputs=[new if each == old else each for each in node.inputs])
    ]
