"""Walks two models side by side, and says what differs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from operator import attrgetter
from typing import Any

from ..graph.bodies import PARTS, Body, input_names, output_names
from ..ir.attribute import VALUE_FIELDS, Attribute, AttributeType
from ..ir.display.text import (
    attribute_text,
    listing,
    names_text,
    node_text,
    quoted,
    tensor_text,
    type_text,
    value_text,
)
from ..ir.graph import Function, Graph
from ..ir.internals import attribute_list, declared_type
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of, function_key
from ..ir.proto.message import Holder
from ..ir.proto.scalar_fields import Repeated
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from .differences import (
    Difference,
    Tolerance,
    changed,
    in_fields,
    in_list_attributes,
    same_encoding,
)
from .matching import Matching, Side, pair_by
from .narrowing import unlike_by_name

Differences = Iterator[Difference]

_name = attrgetter("name")
_NODE_PARTS = ("inputs", "outputs", "name", "attributes", "domain")
_ATTRIBUTE_PARTS = ("_type", "ref_attr_name", *(field.name for field in VALUE_FIELDS.values()))


def diff(
    a: Model, b: Model, *, atol: float = 0.0, rtol: float = 0.0, values: bool = True
) -> Iterator[Difference]:
    """What differs from `a` to `b`, found as it is asked for. Equal models yield nothing.

    How tensors are stored is no difference, and NaN equals NaN. Their values agree where
    `|a - b| <= atol + rtol * |b|`. With `values=False` they are not read. Raises ValueError if
    `atol` or `rtol` is negative.

    >>> model = lx.open("model.onnx")
    >>> zeroed = edit.set_tensors(model, {"hidden.bias": np.zeros(32, np.float32)})
    >>> [difference.kind for difference in edit.diff(model, zeroed)]
    ['changed']
    """
    if not (atol >= 0 and rtol >= 0):
        raise ValueError(f"a tolerance is zero or more, not {rtol if atol >= 0 else atol}")
    return _in_models(a, b, Tolerance(atol, rtol, values))


def _in_models(a: Model, b: Model, tolerance: Tolerance) -> Differences:
    yield from in_fields("model", a, b, ("graph", "functions", "training_info"))
    main = _Bodies("", a.graph, b.graph, None, tolerance)
    yield from main.differences()
    yield from _in_lists(
        a.functions,
        b.functions,
        [(function_key, function_key)],
        lambda f: f"function {quoted(':'.join(filter(None, function_key(f))))}",
        lambda f: f"{len(f.nodes):,} nodes",
        lambda place, x, y: _Bodies(f"{place} > ", x, y, None, tolerance).differences(),
    )
    for at, (x, y) in enumerate(zip_longest(a.training_info, b.training_info)):
        place = f"training_info[{at}]"
        if x is None or y is None:
            yield Difference("added" if x is None else "removed", place, "a training step")
            continue
        yield from in_fields(place, x, y, ("initialization", "algorithm"))
        for part in ("initialization", "algorithm"):
            yield from main.in_subgraphs(f"{place} {part}", getattr(x, part), getattr(y, part))


def _in_lists(
    a: Iterable[Any],
    b: Iterable[Any],
    keys: list[Any],
    place: Callable[[Any], str],
    text: Callable[[Any], str],
    compare: Callable[[str, Any, Any], Differences],
) -> Differences:
    """The differences of two lists whose order means nothing."""
    old, new = list(a), list(b)
    pairs, removed, added = pair_by(old, new, *keys)
    for i, j in pairs.items():
        if not same_encoding(old[i], new[j]):
            yield from compare(place(old[i]), old[i], new[j])
    yield from (Difference("removed", place(old[i]), text(old[i])) for i in removed)
    yield from (Difference("added", place(new[j]), text(new[j])) for j in added)


class _Bodies:
    """Two graphs or functions. `prefix` says where in the model they are."""

    def __init__(
        self, prefix: str, a: Body, b: Body, outer: Matching | None, tolerance: Tolerance
    ) -> None:
        self.prefix, self.a, self.b, self.tolerance = prefix, a, b, tolerance
        self.matching = Matching(a, b, outer)
        self.told: set[tuple[str, str]] = set()
        """The new names that have had a line of their own."""
        twin = self.matching.a.twin
        self.by_value_name: list[Any] = [
            (lambda x: twin.get(x.name, x.name), _name),
            (_name, _name),
        ]

    def differences(self) -> Differences:
        a, b, prefix = self.a, self.b, self.prefix
        yield from in_fields(prefix + type(a).__name__.lower(), a, b, PARTS)
        yield from self.in_interface("input")
        yield from self.in_interface("output")
        yield from self.in_nodes()
        yield from self.in_names()
        yield from self.in_value_info()
        if isinstance(a, Function) and isinstance(b, Function):
            defaults = a.attribute_defaults.values(), b.attribute_defaults.values()
            yield from self.in_attribute_lists(prefix + "default", *defaults)
        elif isinstance(a, Graph) and isinstance(b, Graph):
            dense = unlike_by_name(
                Graph.initializers.children(a), Graph.initializers.children(b), Tensor.name
            )
            yield from _in_lists(
                [*dense[0], *a.sparse_initializers],
                [*dense[1], *b.sparse_initializers],
                self.by_value_name,
                lambda tensor: f"{prefix}tensor {quoted(tensor.name)}",
                tensor_text,
                lambda place, x, y: self.tolerance.in_tensors(place, x, y, named=False),
            )

    def in_interface(self, role: str) -> Differences:
        old, new = (
            [ValueInfo(v) if isinstance(v, str) else v for v in getattr(body, role + "s")]
            for body in (self.a, self.b)
        )
        keys = self.by_value_name[::-1]
        order = list(pair_by(old, new, *keys)[0].values())
        if order != sorted(order):
            names = input_names if role == "input" else output_names
            orders = (names_text(names(body)) for body in (self.a, self.b))
            yield changed(f"{self.prefix}order of {role}s", *orders)

        def compare(place: str, x: ValueInfo, y: ValueInfo) -> Differences:
            if x.name != y.name:
                self.told.add((x.name, y.name))
                yield changed(f"{place} name", quoted(x.name), quoted(y.name))
            yield from _in_declarations(place, x, y)

        yield from self.in_declaration_lists(role, old, new, keys, compare)

    def moved(self) -> Iterator[str]:
        """The names that do not mean the same value in both graphs."""
        for side in (self.matching.a, self.matching.b):
            yield from (name for name, other in side.twin.items() if name != other)
            yield from side.origins

    def in_value_info(self) -> Differences:
        # The type of a value that only one graph has goes with the line of the node that makes it.
        sides = self.matching.a, self.matching.b
        lists = unlike_by_name(self.a.value_info, self.b.value_info, ValueInfo.name, self.moved())
        old, new = (
            [value for value in values if value.name not in side.origins]
            for side, values in zip(sides, lists, strict=True)
        )
        keys = self.by_value_name
        return self.in_declaration_lists("value_info", old, new, keys, _in_declarations)

    def in_declaration_lists(
        self, role: str, a: list[ValueInfo], b: list[ValueInfo], keys: list[Any], compare: Any
    ) -> Differences:
        def place(value: ValueInfo) -> str:
            return f"{self.prefix}{role} {quoted(value.name)}"

        return _in_lists(a, b, keys, place, lambda value: type_text(value.type), compare)

    def in_nodes(self) -> Differences:
        matching = self.matching
        for x, y in matching.pairs():
            if not matching.aligned or self.prefix:
                yield from self.in_edges(x, y)
            if not same_encoding(x, y):
                place = self.prefix + node_text(x)
                yield from in_fields(place, x, y, _NODE_PARTS)
                if domain_of(x) != domain_of(y):
                    yield changed(f"{place} domain", quoted(x.domain), quoted(y.domain))
                yield from self.in_attribute_lists(place, attribute_list(x), attribute_list(y))
        for at in matching.a.unpaired:
            yield Difference("removed", *self.lone_node(matching.a, at))
        for at in matching.b.unpaired:
            yield Difference("added", *self.lone_node(matching.b, at))
        if matching.reordered():
            yield Difference("changed", f"{self.prefix}nodes", "they come in another order")

    def in_edges(self, x: Node, y: Node) -> Differences:
        inputs = len(x.inputs) == len(y.inputs) and all(
            map(self.matching.same_value, x.inputs, y.inputs)
        )
        if not inputs:
            place = f"{self.prefix}{node_text(x)} inputs"
            yield changed(place, value_text(x.inputs), value_text(y.inputs))
        if x.outputs != y.outputs and list(map(bool, x.outputs)) != list(map(bool, y.outputs)):
            place = f"{self.prefix}{node_text(x)} outputs"
            yield changed(place, value_text(x.outputs), value_text(y.outputs))

    def lone_node(self, side: Side, at: int) -> tuple[str, str]:
        node = side.nodes[at]
        detail = f"{value_text(node.outputs)} from {value_text(node.inputs)}"
        reads = (read for name in node.outputs if name for read in side.consumers(name))
        consumers = list(dict.fromkeys(map(node_text, islice(reads, 16))))
        if consumers:
            first = ", ".join(consumers[:3])
            detail += f", read by {first}" + " and others" * (len(consumers) > 3)
        return self.prefix + node_text(node), detail

    def in_names(self) -> Differences:
        """One line for all new names, since an exporter that counts changes thousands at once."""
        a, b = self.matching.a, self.matching.b
        if self.matching.aligned:
            return
        renamed = [
            (x, y)
            for x, y in a.twin.items()
            # A node that is put at the end of a value often takes over that value's name.
            if x != y and y not in b.origins.get(x, ()) and x not in a.origins.get(y, ())
        ]
        renamed = [pair for pair in renamed if pair not in self.told]
        renamed += ((x.name, y.name) for x, y in self.matching.pairs() if x.name != y.name)
        if renamed:
            first = [f"{quoted(x)} -> {quoted(y)}" for x, y in renamed[:3]]
            detail = listing(first, 3, len(renamed))
            yield Difference("changed", f"{self.prefix}names", detail, renamed=tuple(renamed))

    def in_attribute_lists(
        self, place: str, a: Iterable[Attribute], b: Iterable[Attribute]
    ) -> Differences:
        def inside(attribute: Attribute) -> str:
            return f"{place} attribute {quoted(attribute.name)}"

        return _in_lists(a, b, [(_name, _name)], inside, attribute_text, self.in_attributes)

    def in_attributes(self, place: str, a: Attribute, b: Attribute) -> Differences:
        yield from in_fields(place, a, b, _ATTRIBUTE_PARTS)
        kind = a.type
        field = VALUE_FIELDS.get(kind)
        if kind == b.type and declared_type(a) != declared_type(b):  # runtimes need one
            yield Difference("added" if declared_type(b) else "removed", f"{place} type", kind.name)
        if kind != b.type:
            yield changed(place, *(f"{side.type.name} {attribute_text(side)}" for side in (a, b)))
        elif a.ref_attr_name != b.ref_attr_name:
            yield changed(place, attribute_text(a), attribute_text(b))
        elif isinstance(field, Holder) and field.kind.__name__ != "Type":
            graphs = kind in (AttributeType.GRAPH, AttributeType.GRAPHS)
            for at, (x, y) in enumerate(zip_longest(field.children(a), field.children(b))):
                here = f"{place}[{at}]" if field.repeated else place
                if graphs:
                    yield from self.in_subgraphs(here, x, y)
                else:
                    yield from self.tolerance.in_tensors(here, x, y, named=True)
        elif isinstance(field, Repeated):
            yield from in_list_attributes(place, field, a, b)
        elif field is not None and not field.same(a, b) and not _both_nan(a, b):
            yield changed(place, attribute_text(a), attribute_text(b))

    def in_subgraphs(self, place: str, a: Graph | None, b: Graph | None) -> Differences:
        if a is not None and b is not None:
            yield from _Bodies(f"{place} > ", a, b, self.matching, self.tolerance).differences()
        elif a is not b:
            yield Difference("added" if a is None else "removed", place, value_text(a or b))


def _in_declarations(place: str, a: ValueInfo, b: ValueInfo) -> Differences:
    old, new = type_text(a.type), type_text(b.type)
    if old != new:
        yield changed(place, old, new)
    elif a.type != b.type:
        yield Difference("changed", place, f"{old}, with other denotations")
    yield from in_fields(place, a, b, ("name", "_type"))


def _both_nan(a: Attribute, b: Attribute) -> bool:
    return all(isinstance(each.value, float) and math.isnan(each.value) for each in (a, b))
