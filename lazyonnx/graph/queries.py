"""Questions about a body: how many nodes of each operator, and which tensor a name holds."""

from __future__ import annotations

from collections import Counter

from .. import ints
from ..ir import contents
from ..ir.columns import Column, TextColumn, names_for, read_columns
from ..ir.constants import constant_value
from ..ir.graph import Graph
from ..ir.internals import fields_of
from ..ir.node import Node
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from .bodies import Body
from .scopes import Scope


def op_counts(body: Body, nested: bool) -> Counter[str]:
    """How many nodes have each `op_type`, in order of first appearance."""
    counts: Counter[str] = Counter()
    for scope in Scope(body).walk() if nested else [Scope(body)]:
        nodes = scope.body.nodes
        names, flags = names_for(nodes), contents.ContentsColumn(Node)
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
