"""Decides which nodes and values of one graph are which of another, in linear time.

Names decide most. Where they do not, as when an exporter has numbered everything anew, a pair of
nodes pairs its neighbours, and so on along the edges.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from .. import ints
from ..graph.bodies import Body, input_names, output_names
from ..graph.index import Index
from ..graph.scopes import Scope
from ..ints import Ints
from ..ir.bulk.columns import names_for
from ..ir.graph import Graph
from ..ir.node import Node
from .narrowing import differing, same_nodes

T = TypeVar("T")

# Bounds what is remembered of each value that a long chain of new nodes makes.
_MOST_ORIGINS = 8


def pair_by(
    a: Sequence[T], b: Sequence[T], *keys: tuple[Callable[[T], Hashable], Callable[[T], Hashable]]
) -> tuple[dict[int, int], list[int], list[int]]:
    """Pair positions whose keys agree, trying each kind of key in turn; and those left over."""
    pairs: dict[int, int] = {}
    left, right = list(range(len(a))), list(range(len(b)))
    for key_a, key_b in keys:
        found = dict(_agreeing(((i, key_a(a[i])) for i in left), ((j, key_b(b[j])) for j in right)))
        taken = set(found.values())
        left, right = [i for i in left if i not in found], [j for j in right if j not in taken]
        pairs |= found
    return dict(sorted(pairs.items())), left, right


def _agreeing(
    a: Iterable[tuple[int, Hashable]], b: Iterable[tuple[int, Hashable]]
) -> Iterator[tuple[int, int]]:
    """The n-th position with a key on one side, and the n-th on the other. None is no key."""
    # Equal keys are chained by position. A list for each key would keep the collector busy.
    first: dict[Hashable, int | None] = {}
    following: dict[int, int | None] = {}
    for j, key in reversed(list(b)):
        following[j], first[key] = first.get(key), j
    for i, key in a:
        if key is not None and (found := first.get(key)) is not None:
            first[key] = following[found]
            yield i, found


def _header(node: Node) -> Hashable:
    return node.op_type, node.name, node.inputs, node.outputs


def _initializers(body: Body) -> Sequence[Any]:
    return Graph.initializers.children(body) if isinstance(body, Graph) else ()


def _aligned(a: Body, b: Body) -> Ints | None:
    """If two bodies have the same names in the same places: the nodes that may still differ."""
    lists = [(_initializers(a), _initializers(b))]
    if isinstance(a, Graph) and isinstance(b, Graph):
        lists.append((a.sparse_initializers, b.sparse_initializers))
    if len(a.nodes) != len(b.nodes) or input_names(a) != input_names(b):
        return None
    for old, new in lists:
        if len(old) != len(new) or any(old[at].name != new[at].name for at in differing(old, new)):
            return None
    unlike = ints.vector()
    for at in differing(a.nodes, b.nodes):
        if _header(a.nodes[at]) != _header(b.nodes[at]):
            return None
        unlike.append(at)
    return unlike


class Side(Scope):
    """One of the two graphs, and what has been paired in it."""

    def __init__(self, body: Body, outer: Side | None) -> None:
        super().__init__(body, outer)
        self.nodes: dict[int, Node] = {}
        """The nodes that need a close look, by position. The others are paired already."""
        self.weights: set[str] = set()
        """The weights that such nodes read in either graph, and those that one graph lacks."""
        self.partner: dict[int, int] = {}
        self.twin: dict[str, str] = {}
        self.unpaired: list[int] = []
        self.origins: dict[str, tuple[str, ...]] = {}
        """For each output of an unpaired node, the paired values that it is computed from."""

    def focus(self, same: Ints) -> Ints:
        """Set `nodes` to all but those `same`, and return the values that matter to them."""
        index = self.index
        rest = ints.others(same, len(index.nodes))
        self.nodes, self.unpaired = dict(zip(rest, index.nodes.at(rest), strict=True)), [*rest]
        return index.reads.take(rest).items + index.inputs + index.outputs

    def find_weights(self, other: Index, read: Ints) -> None:
        wanted = ints.filled(1, len(other.names), "b")
        ints.put(wanted, other.initializers + other.sparse_initializers, 0)
        ints.put(wanted, read, 1)
        weights = self.index.initializers + self.index.sparse_initializers
        chosen = ints.nonzero(ints.take(wanted, weights))
        self.weights = {*map(other.names.text, ints.take(weights, chosen))}

    def reads(self, position: int) -> list[str]:
        return [self.index.names.text(value) for value in self.index.reads[position] if value]

    def unpaired_producer(self, name: str) -> int | None:
        position = self.index.producer(self.index.names.find(name) or 0)
        return position if position in self.nodes and position not in self.partner else None

    def consumers(self, name: str) -> Iterator[Node]:
        positions = self.index.consumers(self.index.names.add(name))
        return map(self.index.nodes.item, positions)

    @cached_property
    def unpaired_consumers(self) -> dict[str, list[tuple[int, int]]]:
        """The unpaired nodes that read each value, and as which of their inputs."""
        consumers: dict[str, list[tuple[int, int]]] = {}
        for at in self.unpaired:
            for slot, name in enumerate(self.reads(at)):
                consumers.setdefault(name, []).append((at, slot))
        return consumers

    def free(self) -> list[int]:
        self.unpaired = [at for at in self.unpaired if at not in self.partner]
        return self.unpaired

    def scope_of(self, name: str) -> Side:
        owner = self.outer and self.owner(name)
        return owner if isinstance(owner, Side) else self

    def other_name(self, name: str) -> str:
        """What the other graph calls a value."""
        return self.scope_of(name).twin.get(name, name)

    def sources(self, name: str) -> tuple[str, ...]:
        """The value itself or, if only this graph has the node that makes it, its origins."""
        return self.scope_of(name).origins.get(name, (name,))

    def trace_origins(self) -> None:
        for at in self.free():
            node = self.nodes[at]
            origins = dict.fromkeys(o for name in node.inputs if name for o in self.sources(name))
            own = (name for name in node.outputs if name)
            self.origins.update(dict.fromkeys(own, tuple(origins)[:_MOST_ORIGINS]))


class Matching:
    """The pairing of two graphs or functions. `outer` is that of the graphs around them."""

    def __init__(self, a: Body, b: Body, outer: Matching | None) -> None:
        self.a: Side = Side(a, outer.a if outer else None)
        self.b: Side = Side(b, outer.b if outer else None)
        self._unfollowed: deque[tuple[int, int]] = deque()
        self._same = ints.vector(), ints.vector()
        # Graphs that agree node for node, as most do, are compared without an index.
        self._unlike = _aligned(a, b)
        self.aligned = self._unlike is not None
        if not self.aligned:
            self._match()

    def pairs(self) -> Iterable[tuple[Node, Node]]:
        """The paired nodes, less some that cannot differ."""
        a, b = self.a, self.b
        if self._unlike is None:
            return ((a.nodes[i], b.nodes[a.partner[i]]) for i in sorted(a.partner))
        if a.outer is not None:  # the same name may mean another value of the outer graph
            return zip(a.body.nodes, b.body.nodes, strict=True)
        return zip(a.body.nodes.at(self._unlike), b.body.nodes.at(self._unlike), strict=True)

    def reordered(self) -> bool:
        if self.aligned:
            return False
        partners = ints.filled(-1, len(self.a.body.nodes))
        ints.put(partners, *self._same)
        ints.put(partners, ints.vector(self.a.partner), ints.vector(self.a.partner.values()))
        order = ints.take(partners, ints.where(lambda j: j >= 0, partners))
        return bool(ints.where(lambda earlier, later: earlier > later, order[:-1], order[1:]))

    def same_value(self, x: str, y: str) -> bool:
        """Whether `x` is `y`, but for added and removed nodes on the way, which have own lines."""
        if self.a.other_name(x) == y and self.b.other_name(y) == x:
            return True
        if x == y and x not in self.a.twin and y not in self.b.twin:
            return True
        return not set(map(self.a.other_name, self.a.sources(x))).isdisjoint(self.b.sources(y))

    def _match(self) -> None:
        a, b = self.a, self.b
        names = names_for(a.body.nodes, b.body.nodes, _initializers(a.body), _initializers(b.body))
        a.index, b.index = Index(a.body, names=names), Index(b.body, names=names)
        self._same = same_nodes(a.index, b.index)
        read = a.focus(self._same[0]) + b.focus(self._same[1])
        a.find_weights(b.index, read)
        b.find_weights(a.index, read)
        for name in {*input_names(a.body), *a.weights} & {*input_names(b.body), *b.weights}:
            a.twin[name] = b.twin[name] = name
        shared = a.weights & b.weights

        def weights_read(node: Node) -> Hashable:
            names = tuple([name for name in node.inputs if name in shared])
            return (node.op_type, names) if names else None

        # Most changes leave long runs alike at both ends, which need no table of keys.
        for step in (1, -1):
            for i, j in zip(a.free()[::step], b.free()[::step], strict=False):
                if _header(a.nodes[i]) != _header(b.nodes[j]):
                    break
                self._pair(i, j)
        self._pair_all(_header)
        self._pair_all(weights_read, unique=True)
        self._pair_all(lambda node: (node.op_type, node.name, node.outputs))
        fed = ([n for n in input_names(s.body) if n not in s.weights] for s in (a, b))
        for x, y in zip(*fed, strict=False):
            self._twin(x, y)
        ends = [(name, a.twin[name]) for name in input_names(a.body) if name in a.twin]
        self._spread([*ends, *zip(output_names(a.body), output_names(b.body), strict=False)])
        self._pair_all(lambda node: (node.op_type, node.name) if node.name else None)
        self._pair_all(lambda node: node.outputs or None)
        self._spread([])
        for side in (a, b):
            side.trace_origins()

    def _pair_all(self, key: Callable[[Node], Hashable], *, unique: bool = False) -> None:
        keyed: list[Any] = [[(at, key(s.nodes[at])) for at in s.free()] for s in (self.a, self.b)]
        if unique:
            keyed = list(map(_without_repeats, keyed))
        for i, j in _agreeing(*keyed):
            self._pair(i, j)

    def _pair(self, i: int, j: int) -> None:
        self.a.partner[i], self.b.partner[j] = j, i
        one, other = self.a.nodes[i], self.b.nodes[j]
        for x, y in zip(one.outputs, other.outputs, strict=False):
            self._twin(x, y)
        self._unfollowed.append((i, j))

    def _twin(self, x: str, y: str) -> None:
        if x and y and x not in self.a.twin and y not in self.b.twin:
            self.a.twin[x], self.b.twin[y] = y, x

    def _spread(self, ends: list[tuple[str, str]]) -> None:
        """From values that play the same part, pair the nodes that make them and that read them."""
        a, b, followed = self.a, self.b, set()
        nodes_left = [a.free(), b.free()]
        weights_left = (side.weights - side.twin.keys() for side in (a, b))
        if not all(nodes_left) and not all(weights_left):
            return
        for x, y in chain(self._new_edges(), ends, self._new_edges()):
            if x in a.weights and y in b.weights:
                self._twin(x, y)
            i, j = a.unpaired_producer(x), b.unpaired_producer(y)
            if i is not None and j is not None:
                if a.nodes[i].op_type == b.nodes[j].op_type:
                    self._pair(i, j)
            elif x and x not in followed and a.twin.get(x) == y:
                followed.add(x)
                for i, j in _agreeing(_free_consumers(a, x), _free_consumers(b, y)):
                    if i not in a.partner and j not in b.partner:
                        self._pair(i, j)

    def _new_edges(self) -> Iterator[tuple[str, str]]:
        """The values on either side of each new pair of nodes, those paired meanwhile included."""
        while self._unfollowed:
            i, j = self._unfollowed.popleft()
            one, other = self.a.nodes[i], self.b.nodes[j]
            yield from zip(self.a.reads(i), self.b.reads(j), strict=False)
            yield from zip(one.outputs, other.outputs, strict=False)


def _free_consumers(side: Side, name: str) -> list[tuple[int, Hashable]]:
    found = side.unpaired_consumers.get(name, ())
    return [(at, (side.nodes[at].op_type, slot)) for at, slot in found if at not in side.partner]


def _without_repeats(keyed: list[tuple[int, Hashable]]) -> list[tuple[int, Hashable]]:
    first = {key: at for at, key in reversed(keyed)}
    last = {key: at for at, key in keyed}
    return [(at, key) for at, key in keyed if first[key] == last[key]]
