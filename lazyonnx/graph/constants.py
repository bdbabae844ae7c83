"""Which values a model stores, which of those are constants, and which nodes use them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import ints
from ..ir.constant_node import constant_value
from ..ir.datatype import DataType, data_type
from ..ir.graph import Graph
from ..ir.ir_version import WEIGHTS_APART
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from .scopes import NodeRef, Scope, consumers


class Weight(NamedTuple):
    """A dense initializer, or the value of a Constant node."""

    scope: Scope
    name: str
    tensor: Tensor
    field: str
    """ "initializers" or "nodes": the body's list that holds it."""
    position: int
    overridable: bool = False
    """Whether the model's caller may give another value. If not, it is a constant."""


def overridable_values(scope: Scope, ir_version: int) -> frozenset[int]:
    """The values for which an initializer is only a default.

    Those are the inputs, except before IR version 4, where every weight had to be listed there.
    """
    return frozenset() if scope.is_main and ir_version < WEIGHTS_APART else scope.index.input_set


def stored_value(scope: Scope, name: str) -> Tensor | SparseTensor | None:
    """The initializer, or the value of the Constant node, that `name` refers to. Else None."""
    if (owner := scope.owner(name)) is None:
        return None
    body, index = owner.body, owner.index
    value = index.names.add(name)
    if index.producer(value) >= 0:
        return constant_value(index.nodes[index.producer(value)])
    if not isinstance(body, Graph) or not index.is_initializer(value):
        return None
    dense, position = Graph.initializers.children(body), index.weight_positions[value]
    sparse = position - len(dense)
    return dense[position] if sparse < 0 else body.sparse_initializers[sparse]


def stored_weight(scope: Scope, name: str, ir_version: int) -> Weight | None:
    """The weight that `name` refers to, in `scope` or around it."""
    owner, tensor = scope.owner(name), stored_value(scope, name)
    if owner is None or not isinstance(tensor, Tensor):
        return None
    index = owner.index
    value = index.names.add(name)
    if index.producer(value) >= 0:
        return Weight(owner, name, tensor, "nodes", index.producer(value))
    overridable = value in overridable_values(owner, ir_version)
    return Weight(owner, name, tensor, "initializers", index.weight_positions[value], overridable)


def stored_weights(scope: Scope, ir_version: int) -> Iterator[Weight]:
    """The weights of one body."""
    body, index = scope.body, scope.index
    if isinstance(body, Graph):
        defaults = overridable_values(scope, ir_version)
        for at, tensor in enumerate(Graph.initializers.children(body)):
            overridable = index.initializers[at] in defaults
            yield Weight(scope, tensor.name, tensor, "initializers", at, overridable)
    for at in ints.zero(index.node_inputs.lengths()):
        node = index.nodes[at]
        value = constant_value(node)
        if value is not None and node.outputs and "sparse_value" not in node.attributes:
            yield Weight(scope, node.outputs[0], value, "nodes", at)


class WeightUse(NamedTuple):
    """A node that computes with a weight, which it takes as its input number `slot`."""

    consumer: NodeRef
    slot: int
    via: tuple[NodeRef, ...]
    """The nodes that pass the weight on to it, in order."""


def transposes(via: Sequence[NodeRef]) -> bool:
    """Whether a matrix comes out of these nodes transposed."""
    return sum(step.node.op_type == "Transpose" for step in via) % 2 == 1


def cast_type(via: Sequence[NodeRef]) -> DataType | None:
    """The element type that the last Cast among these nodes gives."""
    casts = [step.node for step in via if step.node.op_type == "Cast"]
    return data_type(casts[-1].attributes["to"].value) if casts else None


_LONGEST_WAY = 16


def weight_uses(weight: Weight) -> Iterator[WeightUse]:
    """The nodes that use a weight, directly or after nodes that only pass it on."""

    def follow(scope: Scope, name: str, via: tuple[NodeRef, ...]) -> Iterator[WeightUse]:
        for consumer in consumers(scope, name):
            node = consumer.node
            if len(via) < _LONGEST_WAY and passes_weight_on(node, len(weight.tensor.shape)):
                yield from follow(consumer.scope, node.outputs[0], (*via, consumer))
            else:
                slots = (slot for slot, each in enumerate(node.inputs) if each == name)
                yield from (WeightUse(consumer, slot, via) for slot in slots)

    return follow(weight.scope, weight.name, ())


def passes_weight_on(node: Node, rank: int) -> bool:
    """Whether a node is an Identity, the Transpose of a matrix, or a Cast to a float type."""
    if domain_of(node) or len(node.outputs) != 1:
        return False
    if node.op_type == "Identity":
        return True
    if node.op_type == "Transpose":
        order = node.attributes.get("perm")
        return rank == 2 and (order is None or (not order.ref_attr_name and order.value == (1, 0)))
    to = node.attributes.get("to") if node.op_type == "Cast" else None
    return to is not None and isinstance(to.value, int) and data_type(to.value).is_float
