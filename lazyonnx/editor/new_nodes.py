"""The nodes that an edit adds to a body. Ordinary ones are encoded without becoming messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import ints
from ..graph.bodies import B, Body
from ..graph.fresh_names import FreshNames
from ..graph.index import index_of
from ..graph.rename import rename_within
from ..graph.replace import map_children_at, update_fields
from ..graph.scopes import Scope
from ..graph.uses import implicit_uses, rename_uses
from ..ir.bulk import flags
from ..ir.graph import Graph
from ..ir.node import Node
from ..ir.proto.lists import join_lists, overwrite_at, select_at
from ..write.batches import Batches
from ..write.encoder import encode_fields
from ..write.sink import SIZE_LIMIT, Sink
from .compact import Records


class Draft(NamedTuple):
    """The arguments for a `Node` that holds no graph. They are cheaper to make and change."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    name: str | None = None
    domain: str | None = None
    attributes: Mapping[str, Any] | None = None

    def replace(self, *, name: str | None = None, outputs: Sequence[str] = ()) -> Draft:
        return Draft(*self[:2], outputs or self.outputs, name or self.name, *self[4:])

    def node(self) -> Node:
        return Node(*self[:3], name=self.name, domain=self.domain, attributes=self.attributes)


NewNode = Node | Draft


def reads_of(node: NewNode) -> Sequence[str]:
    """A node's inputs, and what its subgraphs capture."""
    if isinstance(node, Draft):
        return node.inputs
    return [*node.inputs, *implicit_uses(node, lambda graph: index_of(graph).captures(), {}).reads]


def rename_in_node(node: NewNode, names: Mapping[str, str], fresh: FreshNames) -> NewNode:
    """`node` with these values renamed, whether it makes, reads or captures them."""
    if isinstance(node, Draft) and names.keys().isdisjoint((*node.inputs, *node.outputs)):
        return node
    new = names.get
    outputs = (*map(new, node.outputs, node.outputs),)
    if isinstance(node, Draft):
        return Draft(node.op_type, (*map(new, node.inputs, node.inputs),), outputs, *node[3:])
    if node.subgraphs():
        return rename_within(Scope(Graph(nodes=[node])), names, fresh).nodes[0]
    return update_fields(rename_uses(node, lambda name: new(name, name)), outputs=outputs)


_MANY = 4096
"""From this many on, changed nodes are kept as bytes, which take a tenth of the memory."""
_HOLDS_MORE = flags.TENSOR | flags.GRAPH | flags.TYPE | flags.DEVICES
"""The nodes that stay messages all the same."""


def map_nodes_at(body: B, positions: Sequence[int], change: Callable[[Node], Node]) -> B:
    """`map_children_at` for nodes, in little memory."""
    if len(positions) < _MANY:
        return map_children_at(body, "nodes", positions, change)
    holders = {*flags.holding(body.nodes, _HOLDS_MORE)}
    body = map_children_at(body, "nodes", filter(holders.__contains__, positions), change)
    plain = ints.vector(at for at in positions if at not in holders)
    nodes, records = body.nodes, Records(type(body), type(body).nodes)
    for node in nodes.at(plain):
        records.add(encode_fields(change(node)))
    return body.replace(nodes=overwrite_at(nodes, plain, *records.lists()))  # type: ignore[return-value]


FRONT = -1
"""The position before the first node of a body."""


class NewNodes:
    """The nodes that are added to one graph or function, and the positions of those that go."""

    def __init__(self, kind: type[Body]) -> None:
        self.removed: set[int] = set()
        self._encode = Batches(Sink(None, SIZE_LIMIT, "")).node
        self._records = Records(kind, kind.nodes)
        self._messages: list[Node] = []
        self._slots, self._numbers = ints.vector(), ints.vector()
        """For each new node: twice the old position, plus 1 if it comes after what is there; and
        the number of its record, or the complement of that of its message."""

    def add(self, position: int, nodes: Sequence[NewNode], *, after: bool) -> list[Node]:
        """Add nodes at an old node's position. Returns those that are not plainly ordinary."""
        unusual = []
        for node in nodes:
            self._slots.append(2 * position + after)
            if isinstance(node, Draft):
                if (encoded := self._encode(*node)) is not None:
                    self._numbers.append(self._records.add(encoded))
                    continue
                node = node.node()
            unusual.append(node)
            if len(self._messages) >= _MANY and not flags.flags_of(node) & _HOLDS_MORE:
                self._numbers.append(self._records.add(encode_fields(node)))
            else:
                self._numbers.append(~len(self._messages))
                self._messages.append(node)
        return unusual

    def splice_into(self, body: B, more: Sequence[tuple[int, Node]] = ()) -> B:
        """`body` with the changes, and with `more` nodes, each after the position beside it."""
        if not (self.removed or self._slots or more):
            return body
        count, messages = len(body.nodes), [*self._messages, *(node for _, node in more)]
        first_message = count + self._records.count
        kept = ints.others(ints.vector(self.removed), count)
        places = kept + ints.vector(
            count + n if n >= 0 else first_message + ~n for n in self._numbers
        )
        places += ints.counting(first_message + len(self._messages), first_message + len(messages))
        slots = ints.apply(lambda position: 2 * position, kept) + self._slots
        slots.extend(2 * position for position, _ in more)
        # Grouping is a stable sort, so nodes of one slot stay in the order in which they came.
        order = ints.grouped(ints.apply(lambda slot: slot + 2, slots), places, 2 * count + 4).items
        nodes = select_at(join_lists(body.nodes, *self._records.lists(), messages), order)
        return body.replace(nodes=nodes)  # type: ignore[return-value]
