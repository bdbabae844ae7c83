"""Decides which nodes and values of one graph are which of another, in linear time.

Names settle most. Where they do not, as when an exporter has numbered everything anew, a pair of
nodes pairs its neighbours, and so on along the edges.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, TypeVar

from ..graph.bodies import Body, defined_names, input_names, output_names, weight_names
from ..graph.scopes import dependencies
from ..ir.node import Node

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


class Side:
    """One of the two graphs, and what has been paired in it."""

    def __init__(self, body: Body, outer: Side | None) -> None:
        self.body, self.outer = body, outer
        self.partner: dict[int, int] = {}
        self.twin: dict[str, str] = {}
        self.unpaired: list[int] = []
        self.origins: dict[str, tuple[str, ...]] = {}
        """For each output of an unpaired node, the paired values that it is computed from."""

    @cached_property
    def nodes(self) -> list[Node]:
        return list(self.body.nodes)

    @cached_property
    def defined(self) -> set[str]:
        return defined_names(self.body)

    @cached_property
    def weights(self) -> set[str]:
        return set(weight_names(self.body))

    @property
    def given(self) -> set[str]:
        return {*input_names(self.body), *self.weights}

    @cached_property
    def makers(self) -> dict[str, int]:
        return {name: at for at in self.unpaired for name in self.nodes[at].outputs if name}

    @cached_property
    def unpaired_readers(self) -> dict[str, list[tuple[int, int]]]:
        """The unpaired nodes that read each value, and as which of their inputs."""
        readers: dict[str, list[tuple[int, int]]] = {}
        for at in self.unpaired:
            for slot, name in enumerate(dependencies(self.nodes[at])):
                readers.setdefault(name, []).append((at, slot))
        return readers

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """The nodes that read each output of an unpaired node."""
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in self.origins.keys() & dependencies(node):
                readers.setdefault(name, []).append(node)
        return readers

    def free(self) -> list[int]:
        self.unpaired = [at for at in self.unpaired if at not in self.partner]
        return self.unpaired

    def scope_of(self, name: str) -> Side:
        side = self
        while side.outer is not None and name not in side.defined:
            side = side.outer
        return side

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
        # Graphs that agree node for node, as most do, are compared without keeping any node.
        self.aligned = self.a.given == self.b.given and all(
            x is not None and y is not None and _header(x) == _header(y)
            for x, y in zip_longest(a.nodes, b.nodes)
        )
        if not self.aligned:
            self._match()

    def pairs(self) -> Iterable[tuple[Node, Node]]:
        a, b = self.a, self.b
        if self.aligned:
            return zip(a.body.nodes, b.body.nodes, strict=True)
        return ((a.nodes[i], b.nodes[a.partner[i]]) for i in sorted(a.partner))

    def reordered(self) -> bool:
        order = [self.a.partner[i] for i in sorted(self.a.partner)]
        return order != sorted(order)

    def same_value(self, x: str, y: str) -> bool:
        """Whether `x` is `y`, but for added and removed nodes on the way, which have own lines."""
        if self.a.other_name(x) == y and self.b.other_name(y) == x:
            return True
        if x == y and x not in self.a.twin and y not in self.b.twin:
            return True
        return not set(map(self.a.other_name, self.a.sources(x))).isdisjoint(self.b.sources(y))

    def _match(self) -> None:
        a, b = self.a, self.b
        for side in (a, b):
            side.unpaired = list(range(len(side.nodes)))
        for name in a.given & b.given:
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
            i, j = a.makers.get(x), b.makers.get(y)
            if i is not None and j is not None and i not in a.partner and j not in b.partner:
                if a.nodes[i].op_type == b.nodes[j].op_type:
                    self._pair(i, j)
            elif x and x not in followed and a.twin.get(x) == y:
                followed.add(x)
                for i, j in _agreeing(_free_readers(a, x), _free_readers(b, y)):
                    if i not in a.partner and j not in b.partner:
                        self._pair(i, j)

    def _new_edges(self) -> Iterator[tuple[str, str]]:
        """The values on either side of each new pair of nodes, those paired meanwhile included."""
        while self._unfollowed:
            i, j = self._unfollowed.popleft()
            one, other = self.a.nodes[i], self.b.nodes[j]
            yield from zip(dependencies(one), dependencies(other), strict=False)
            yield from zip(one.outputs, other.outputs, strict=False)


def _free_readers(side: Side, name: str) -> list[tuple[int, Hashable]]:
    readers = side.unpaired_readers.get(name, ())
    return [(at, (side.nodes[at].op_type, slot)) for at, slot in readers if at not in side.partner]


def _without_repeats(keyed: list[tuple[int, Hashable]]) -> list[tuple[int, Hashable]]:
    first = {key: at for at, key in reversed(keyed)}
    last = {key: at for at, key in keyed}
    return [(at, key) for at, key in keyed if first[key] == last[key]]
