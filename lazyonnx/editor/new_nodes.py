"""The nodes that an edit adds to a body. Ordinary ones are encoded without becoming messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .. import ints
from ..graph.bodies import B, Body
from ..graph.fresh_names import FreshNames
from ..graph.index import index_of
from ..graph.rename import rename_within
from ..graph.replace import update_fields
from ..graph.scopes import Scope
from ..graph.uses import implicit_uses, rename_uses
from ..ir.graph import Graph
from ..ir.internals import view_of
from ..ir.node import Node
from ..ir.proto.lists import joined, selected
from ..wire.plain import RecordQueues
from ..write.batches import Batches
from ..write.sink import SIZE_LIMIT, Sink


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
    new = names.get
    outputs = (*map(new, node.outputs, node.outputs),)
    if isinstance(node, Draft):
        return Draft(node.op_type, (*map(new, node.inputs, node.inputs),), outputs, *node[3:])
    if node.subgraphs():
        return rename_within(Scope(Graph(nodes=[node])), names, fresh).nodes[0]
    return update_fields(rename_uses(node, lambda name: new(name, name)), outputs=outputs)


class NewNodes:
    """The nodes that take the place of some nodes of one graph or function."""

    def __init__(self, kind: type[Body]) -> None:
        self._kind, self._field = kind, kind.nodes
        self._encode = Batches(Sink(None, SIZE_LIMIT, "")).node
        self._records = RecordQueues([self._field], SIZE_LIMIT)
        self._record_count = 0
        self._messages: list[Node] = []
        self._places: dict[int, list[int]] = {}
        """For each old position: numbers of records, and complements of numbers of messages."""

    def add(self, position: int, nodes: Sequence[NewNode]) -> list[Node]:
        """Add nodes at an old node's position. Returns those that are not plainly ordinary."""
        places, before = self._places.setdefault(position, []), len(self._messages)
        for node in nodes:
            if isinstance(node, Draft):
                if (encoded := self._encode(*node)) is not None:
                    self._records.add(self._field, encoded)
                    places.append(self._record_count)
                    self._record_count += 1
                    continue
                node = node.node()
            places.append(~len(self._messages))
            self._messages.append(node)
        return self._messages[before:]

    def spliced_into(self, body: B) -> B:
        if not self._places:
            return body
        encoded = view_of(self._kind, bytes(self._records.waiting[self._field])).nodes
        nodes = joined(body.nodes, encoded, self._messages)
        order = ints.vector(self._order(len(body.nodes)))
        return body.replace(nodes=selected(nodes, order))  # type: ignore[return-value]

    def _order(self, count: int) -> Iterator[int]:
        done, first_message = 0, count + self._record_count
        for position in sorted(self._places):
            yield from range(done, position)
            for number in self._places[position]:
                yield count + number if number >= 0 else first_message + ~number
            done = position + 1
        yield from range(done, count)
