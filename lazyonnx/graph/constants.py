"""Questions about a body: how many nodes of each operator, and which tensor a name holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .. import ints
from ..ir.bulk.columns import Column, TextColumn, names_for, read_columns
from ..ir.bulk.flags import ContentsColumn
from ..ir.constant_node import constant_value
from ..ir.graph import Graph
from ..ir.internals import fields_of
from ..ir.ir_version import WEIGHTS_APART
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from .bodies import Body
from .scopes import Scope


def op_counts(body: Body, nested: bool) -> Counter[str]:
    """How many nodes have each `op_type`, in order of first appearance."""
    counts: Counter[str] = Counter()
    for scope in Scope(body).walk() if nested else [Scope(body)]:
        nodes = scope.body.nodes
        names, flags = names_for(nodes), ContentsColumn(Node)
        columns: list[Column] = [TextColumn(fields_of(Node)["op_type"], names)]
        # The walk asks next which nodes hold graphs. One pass can tell both.
        read_columns(nodes, *columns, *[flags] * nested)
        if nested:
            flags.remember(nodes)
        ids = columns[0].values
        tally, firsts = ints.tally(ids, len(names)), ints.first_positions(ids, len(names))
        for number in sorted(ints.nonzero(tally), key=firsts.__getitem__):
            counts[names.text(number)] += tally[number]
    return counts


def stored_value(scope: Scope, name: str) -> Tensor | SparseTensor | None:
    """The initializer, or the value of the Constant node, that `name` refers to. Else None.

    An initializer that is also an input is only that input's default.
    """
    if (owner := scope.owner(name)) is None:
        return None
    body, index = owner.body, owner.index
    value = index.names.add(name)
    if (position := index.producer(value)) >= 0:
        return constant_value(index.nodes[position])
    if not isinstance(body, Graph) or (position := index.weight_positions[value]) < 0:
        return None
    dense = Graph.initializers.children(body)
    sparse = position - len(dense)
    return dense[position] if sparse < 0 else body.sparse_initializers[sparse]


# The values that a model stores, as initializers or in Constant nodes.


class Weight(NamedTuple):
    """A dense initializer, or the value of a Constant node."""

    scope: Scope
    name: str
    tensor: Tensor
    field: str
    """ "initializers" or "nodes": the body's list that holds it."""
    position: int
    overridable: bool = False
    """Whether the model's caller may give another value."""


def stored_weights(scope: Scope, ir_version: int) -> Iterator[Weight]:
    """The weights of one body."""
    body, index = scope.body, scope.index
    if isinstance(body, Graph):
        fixed = scope.is_main and ir_version < WEIGHTS_APART
        inputs = set() if fixed else set(index.inputs)
        for at, tensor in enumerate(Graph.initializers.children(body)):
            overridable = index.initializers[at] in inputs
            yield Weight(scope, tensor.name, tensor, "initializers", at, overridable)
    for at in ints.where(lambda count: count == 0, index.node_inputs.lengths()):
        node = index.nodes[at]
        value = constant_value(node)
        if value is not None and node.outputs and "sparse_value" not in node.attributes:
            yield Weight(scope, node.outputs[0], value, "nodes", at)


def is_exposed(scope: Scope, name: str) -> bool:
    """Whether a value is named by more than the inputs of nodes: by a graph's outputs, say."""
    for inner in _seeing(scope, name):
        index = inner.index
        value = index.names.find(name)
        lists = [index.outputs, *index.mentions.values(), *index.parameters.values()]
        if value in index.parameters or any(value in values for values in lists):
            return True
        if any(name in uses.reads or name in uses.mentions for uses in inner.defaults.values()):
            return True
        if any(index.nodes[at].op_type == "Gradient" for at in index.with_implicit_uses):
            return True
    return False


def attribute_of(node: Node, name: str, default: object) -> object:
    return node.attributes[name].value if name in node.attributes else default


def relay_turns(node: Node) -> bool | None:
    """For a node that only passes a matrix on: whether it transposes it. None for any other."""
    if domain_of(node) or node.op_type not in ("Identity", "Transpose") or not node.outputs:
        return None
    order = node.attributes.get("perm")
    return node.op_type == "Transpose" and (order is None or order.value == (1, 0))


def _seeing(scope: Scope, name: str) -> Iterator[Scope]:
    """`scope`, and the subgraphs in which `name` occurs and means the same value."""
    index = scope.index
    if not (value := index.names.find(name)):
        return
    yield scope
    for at in index.with_implicit_uses:
        if value in index.reads[at] or value in index.mentions.get(at, ()):
            for inner in scope.inside(at, index.nodes[at]):
                if not inner.index.defines(name):
                    yield from _seeing(inner, name)
