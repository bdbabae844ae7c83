"""Which node makes and which read each value of one body, as vectors of ints.

A value is the id of its name. A node is its position.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

from .. import ints
from ..errors import FormatError, MissingNameError
from ..ints import Ints, Rows
from ..ir.bulk.columns import Column, TextColumn, TextsColumn, names_for, read_columns, text_ids
from ..ir.bulk.flags import ContentsColumn
from ..ir.bulk.grouping import SignatureColumn, first_alike
from ..ir.graph import Function, Graph
from ..ir.internals import check_nesting, fields_of, remember
from ..ir.node import Node
from ..ir.proto.message import NOTHING, Field
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from ..wire.names import EMPTY, Names
from .bodies import Body, held_graphs
from .small_bodies import IMPLICIT, plain_body
from .uses import Defaults, Uses, implicit_uses, quantization_parameters

GIVEN = -1
"""In place of a producer: the value is an input or an initializer."""
UNDEFINED = -2
"""In place of a producer: this body does not define the value. An outer one may."""

_NODE = fields_of(Node)
_NOT_IN_A_SIGNATURE = [_NODE[f] for f in ("inputs", "outputs", "name", "doc_string", "metadata")]


def index_of(body: Body, defaults: Defaults = NOTHING, nesting: int = 0) -> Index:
    """The index of a body, which is built once. `defaults` are those of a function around it."""
    if defaults and isinstance(body, Graph):
        return Index(body, defaults, nesting=nesting)
    return remember(body, "index", lambda: Index(body, nesting=nesting))


def default_captures(function: Function, nesting: int = 0) -> Defaults:
    """What each default graph of a function captures."""
    found: dict[str, Uses] = {}
    for _, attribute, graph in held_graphs(function):
        uses = found.setdefault(attribute.name, Uses([], []))
        for names, more in zip(uses, Index(graph, nesting=nesting + 1).captures(), strict=True):
            names += more
    return found


class Index:
    """The values and nodes of one graph or function.

    Two indexes that are given the same `names` have the same ids. `also` are more columns to fill
    in the pass over the nodes, and `initializers` makes the column for the initializers' names.
    With `tolerant`, a part with bad bytes defines and uses nothing.
    """

    def __init__(
        self,
        body: Body,
        defaults: Defaults = NOTHING,
        *,
        names: Names | None = None,
        nesting: int = 0,
        also: Sequence[Column] = (),
        tolerant: bool = False,
        initializers: Callable[[Field[str], Names], TextColumn] = TextColumn,
    ) -> None:
        check_nesting(body, nesting)
        self.nodes, self._value_info = body.nodes, body.value_info
        self.unreadable: list[int] = []
        """With `tolerant`, the nodes that have bad bytes."""
        self._tolerant = tolerant
        self.names = self._read_interface(body, names, initializers)
        inputs = TextsColumn(_NODE["inputs"], self.names)
        outputs = TextsColumn(_NODE["outputs"], self.names)
        flags = ContentsColumn(Node)
        failures = self.unreadable if tolerant else None
        read_columns(self.nodes, inputs, outputs, flags, *also, unreadable=failures)
        if not self.unreadable:
            flags.remember(self.nodes)
        self.node_inputs, self.node_outputs = inputs.rows(), outputs.rows()
        """The values of each node, with EMPTY for an omitted one."""
        self.reads = self.node_inputs
        """Each node's inputs, then what else it reads: see `uses`."""
        self.mentions: dict[int, Ints] = {}
        """What a node mentions, for the few that do."""
        self.parameters: dict[int, Ints] = {}
        """The quantization parameters of a value, for those that have some."""
        self.with_implicit_uses = ints.where(lambda flags: flags & IMPLICIT, flags.values)
        """The nodes that may use more than their inputs. Those with subgraphs are among them."""
        self._read_implicit_uses(body, defaults, nesting)
        self.producers = ints.filled(UNDEFINED, len(self.names))
        """For each value: its node, GIVEN or UNDEFINED. `producer` also takes newer ids."""
        self.redefined: dict[int, list[int]] = {}
        """Every producer, in order, of each value that a faulty model defines more than once."""
        self._find_producers()

    def find(self, name: str) -> int:
        """The value of this name that the body defines or uses. KeyError if there is none."""
        value = self.names.find(name)
        if not value or not (self.producer(value) != UNDEFINED or self.consumers(value)):
            raise MissingNameError(name, "value", self.defined_names)
        return value

    def producer(self, value: int) -> int:
        """The position of the node that makes a value, or GIVEN, or UNDEFINED."""
        return self.producers[value] if value < len(self.producers) else UNDEFINED

    def consumers(self, value: int) -> list[int]:
        """The positions of the nodes that read a value, in order and once each."""
        return [*dict.fromkeys(self._consumers[value])] if value < len(self.producers) else []

    def defines(self, name: str, before: int | None = None) -> bool:
        """Whether this body defines a name: at all, or by the time that node `before` runs."""
        if not (value := self.names.find(name)):
            return False
        first = self.redefined[value][0] if value in self.redefined else self.producer(value)
        return first != UNDEFINED and (before is None or first < before)

    def is_initializer(self, value: int) -> bool:
        return self.producer(value) == GIVEN and self.weight_positions[value] >= 0

    def add_declared_names(self) -> None:
        """Put in `names` those that only the body's `value_info` has."""
        self.value_info  # noqa: B018

    def defined_names(self) -> list[str]:
        defined = ints.where(lambda producer: producer != UNDEFINED, self.producers)
        return sorted(map(self.names.text, defined[1:]))

    def captures(self) -> Uses:
        """What this body uses and does not define."""
        outer = ints.where(lambda source: source == UNDEFINED, self.sources)
        reads = ints.take(self.reads.items, outer) + self.outputs
        mentions = [*self.parameters]
        for values in (*self.mentions.values(), *self.parameters.values()):
            mentions += values
        return Uses(self._outer_names(reads), self._outer_names(mentions))

    def nodes_naming(self, values: Collection[int]) -> list[int]:
        """The nodes that make, read or mention any of these values, in order."""
        found = {*self.reads.holding(values), *self.node_outputs.holding(values)}
        found.update(at for at, named in self.mentions.items() if any(v in values for v in named))
        return sorted(found)

    @cached_property
    def sources(self) -> Ints:
        """For each item of `reads`, the producer that it means."""
        items = self.reads.items
        sources = ints.take(self.producers, items)
        for at in ints.among(items, self.redefined):
            # The last definition before the read; if there is none, the last of all.
            producers = self.redefined[items[at]]
            sources[at] = producers[bisect_left(producers, self.reads.owners[at]) - 1]
        return sources

    @cached_property
    def input_set(self) -> frozenset[int]:
        return frozenset(self.inputs)

    @cached_property
    def exposed(self) -> frozenset[int]:
        """The values that this body names in other places than its nodes' inputs and outputs."""
        lists = [self.outputs, self.parameters, *self.mentions.values(), *self.parameters.values()]
        return frozenset(value for values in lists for value in values)

    @cached_property
    def weight_positions(self) -> Ints:
        """For each value, its place among the initializers and then the sparse ones, or -1."""
        weights = self.initializers + self.sparse_initializers
        positions = ints.filled(-1, len(self.producers))
        ints.put(positions, weights, ints.counting(0, len(weights)))
        return positions

    @cached_property
    def value_info(self) -> Ints:
        """The value that each entry of the body's `value_info` is about."""
        return text_ids(self._value_info, ValueInfo.name, self.names)

    @cached_property
    def signatures(self) -> Ints:
        """For each node, the first with the same operator, attributes and pattern of omissions."""
        read_columns(self.nodes, column := signature_column(self.nodes))
        return self.signatures_from(column)

    def signatures_from(self, column: SignatureColumn) -> Ints:
        """`signatures`, from a `signature_column` that was given as `also`."""
        omissions, seen = ints.filled(0, len(self.nodes)), dict[tuple[bool, ...], int]()
        for at in {*self.node_inputs.holding([EMPTY]), *self.node_outputs.holding([EMPTY])}:
            pattern = (*map(bool, self.node_inputs[at] + self.node_outputs[at]),)
            omissions[at] = seen.setdefault(pattern, len(seen) + 1)
        return column.firsts(self.node_inputs.lengths(), self.node_outputs.lengths(), omissions)

    @cached_property
    def _consumers(self) -> Rows:
        return ints.grouped(self.reads.items, self.reads.owners, len(self.producers))

    def _outer_names(self, values: Sequence[int]) -> list[str]:
        return [self.names.text(v) for v in dict.fromkeys(values) if self.producers[v] == UNDEFINED]

    def _read_interface(
        self,
        body: Body,
        names: Names | None,
        initializers: Callable[[Field[str], Names], TextColumn],
    ) -> Names:
        """Set `inputs`, `outputs`, `initializers` and `sparse_initializers`: a value for each."""
        if isinstance(body, Function):
            names = names_for(body.nodes) if names is None else names
            self.inputs = ints.vector(map(names.add, body.inputs))
            self.outputs = ints.vector(map(names.add, body.outputs))
            self.initializers, self.sparse_initializers = ints.vector(), ints.vector()
            return names
        weights = Graph.initializers.children(body)
        names = names_for(body.nodes, weights) if names is None else names
        self.inputs = self._ids(body.inputs, TextColumn(ValueInfo.name, names))
        self.outputs = self._ids(body.outputs, TextColumn(ValueInfo.name, names))
        self.initializers = self._ids(weights, initializers(Tensor.name, names))
        self.sparse_initializers = ints.vector()
        for sparse in body.sparse_initializers:
            self.sparse_initializers.append(names.add(self._or(lambda: sparse.name, "")))  # noqa: B023
        return names

    def _ids(self, messages: Sequence[Any], column: TextColumn) -> Ints:
        if messages:
            read_columns(messages, column, unreadable=[] if self._tolerant else None)
        return column.values

    def _or(self, read: Any, otherwise: Any) -> Any:
        try:
            return read()
        except FormatError:
            if not self._tolerant:
                raise
            return otherwise

    def _read_implicit_uses(self, body: Body, defaults: Defaults, nesting: int) -> None:
        if isinstance(body, Function):
            defaults = self._or(lambda: default_captures(body, nesting), NOTHING)
        else:
            for name, parameters in self._or(lambda: [*quantization_parameters(body)], ()):
                known = self.parameters.setdefault(self.names.add(name), ints.vector())
                known.extend(map(self.names.add, parameters))

        def captures(graph: Graph) -> Uses:
            check_nesting(graph, nesting + 1)
            if (plain := plain_body(graph)) is not None:
                return Uses(plain.captured, [])
            return index_of(graph, defaults, nesting + 1).captures()

        def uses_of(position: int) -> Uses:
            return implicit_uses(self.nodes.kept(position), captures, defaults)

        more: dict[int, Sequence[int]] = {}
        for at in self.with_implicit_uses:
            uses = self._or(partial(uses_of, at), Uses([], []))
            if uses.reads:
                more[at] = ints.vector(map(self.names.add, uses.reads))
            if uses.mentions:
                self.mentions[at] = ints.vector(map(self.names.add, uses.mentions))
        if more:
            self.reads = self.reads.extended(more)

    def _find_producers(self) -> None:
        producers, made, owners = self.producers, self.node_outputs.items, self.node_outputs.owners
        ints.put(producers, self.inputs + self.initializers + self.sparse_initializers, GIVEN)
        before = ints.take(producers, made)
        # Each value takes the number of one of its definitions, which shows up any others.
        numbers = ints.counting(0, len(made))
        ints.put(producers, made, numbers)
        clashes = ints.where(
            lambda value, was, kept, own: (value != EMPTY) & ((was == GIVEN) | (kept != own)),
            *(made, before, ints.take(producers, made), numbers),
        )
        for at in ints.among(made, {*ints.take(made, clashes)}):
            given = [GIVEN] if before[at] == GIVEN else []
            self.redefined.setdefault(made[at], given).append(owners[at])
        ints.put(producers, made, owners)
        producers[EMPTY] = GIVEN


def signature_column(nodes: Sequence[Node]) -> SignatureColumn:
    return SignatureColumn(nodes, _NOT_IN_A_SIGNATURE)


def node_kinds(nodes: Sequence[Node]) -> Ints:
    """For each node, the first with the same operator and attributes. It needs no index."""
    return first_alike(nodes, _NOT_IN_A_SIGNATURE)
