"""Lays a model out as boxes and arrows: all of it, or the part around one node or value."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..errors import MissingNameError
from ..graph.bodies import Body, input_names, output_names
from ..graph.rewriting import constant_tensor
from ..ir.attribute import Attribute
from ..ir.graph import Function, Graph
from ..ir.internals import attribute_list, graphs_in
from ..ir.model import Model
from ..ir.node import Node
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import ValueInfo
from ..report.wording import attribute_text, clipped, tensor_text, type_text

_MOST_DETAILS = 8


class Group(NamedTuple):
    """A subgraph or function, drawn as a frame."""

    number: int
    title: str


class Value:
    """A value: the box that makes it, or else the weight that is folded into its readers."""

    __slots__ = ("declared", "maker", "name", "weight")

    def __init__(self, name: str) -> None:
        self.name = name
        self.maker: Box | None = None
        self.weight: Tensor | SparseTensor | Attribute | None = None
        self.declared: ValueInfo | None = None

    def type_text(self) -> str:
        if isinstance(self.weight, Attribute):
            return attribute_text(self.weight)
        if self.weight is not None:
            return tensor_text(self.weight)
        kind = self.declared.type if self.declared else None
        return "" if kind is None else type_text(kind)


class Box:
    """A node, or an input or output of a graph."""

    __slots__ = ("groups", "kind", "node", "number", "results", "values")

    def __init__(
        self, number: int, kind: Literal["node", "input", "output"], groups: tuple[Group, ...]
    ) -> None:
        self.number, self.kind, self.groups = number, kind, groups
        self.node: Node | None = None
        self.values: list[Value] = []
        """What a node reads, or the one value that an input or output stands for."""
        self.results: list[Box] = []
        """The outputs of a node's subgraphs."""

    def sources(self) -> Iterator[tuple[Box, Value | None]]:
        """The boxes from which an arrow leads here, and the value that each arrow carries."""
        if self.kind != "input":
            yield from ((v.maker, v) for v in self.values if v.maker is not None)
        yield from ((result, None) for result in self.results)

    def lines(self) -> list[str]:
        node = self.node
        if node is None:
            return [line for line in (self.values[0].name, self.values[0].type_text()) if line]
        weights = (value for value in self.values if value.weight is not None)
        details = [f"{clipped(value.name, 36)}: {value.type_text()}" for value in weights]
        attributes = [a for a in attribute_list(node) if not a.type.name.startswith("GRAPH")]
        details += (f"{a.name} = {attribute_text(a)}" for a in attributes[: _MOST_DETAILS + 1])
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS:] = ["..."]
        return [node.op_type, *([node.name] if node.name else []), *details]


class Diagram:
    """Every box of a model, those of subgraphs and functions included."""

    def __init__(self, model: Model) -> None:
        self.boxes: list[Box] = []
        self._values: list[Value] = []
        self._groups = 0
        self._add_body(model.graph, ChainMap(), ())
        for function in model.functions:
            self._add_body(function, ChainMap(), (self._group(f"function {function.name}"),))

    def around(self, name: str, depth: int) -> tuple[list[Box], set[Box], set[Box]]:
        """The boxes at most `depth` arrows from `name`, the named ones, and those that lead on."""
        centre = {box for box in self.boxes if box.node is not None and box.node.name == name}
        if not centre:
            named = {value for value in self._values if value.name == name}
            centre = {value.maker for value in named if value.maker is not None}
            weights = {value for value in named if value.maker is None}
            centre.update(box for box in self.boxes if not weights.isdisjoint(box.values))
        if (not centre and not any(value.name == name for value in self._values)) or not name:
            raise MissingNameError(name, "node or value", self._names)
        neighbours: dict[Box, list[Box]] = {box: [] for box in self.boxes}
        for box in self.boxes:
            for source, _ in box.sources():
                neighbours[box].append(source)
                neighbours[source].append(box)
        shown, rim = set(centre), centre
        while rim and depth:
            rim = {other for box in rim for other in neighbours[box]} - shown
            shown |= rim
            depth -= 1
        leading_on = {box for box in rim if not shown.issuperset(neighbours[box])}
        return [box for box in self.boxes if box in shown], centre, leading_on

    def _names(self) -> Iterator[str]:
        yield from (box.node.name for box in self.boxes if box.node is not None and box.node.name)
        yield from (value.name for value in self._values)

    def _group(self, title: str) -> Group:
        self._groups += 1
        return Group(self._groups, title)

    def _box(self, kind: Literal["node", "input", "output"], groups: tuple[Group, ...]) -> Box:
        self.boxes.append(Box(len(self.boxes), kind, groups))
        return self.boxes[-1]

    def _define(self, scope: ChainMap[str, Value], name: str) -> Value:
        value = scope[name] = Value(name)
        self._values.append(value)
        return value

    def _add_body(
        self, body: Body, outer: ChainMap[str, Value], groups: tuple[Group, ...]
    ) -> list[Box]:
        """Add the boxes of a graph or function, and return those of its outputs."""
        scope = outer.new_child()
        own = scope.maps[0]

        def find(name: str) -> Value:
            return own.get(name) or scope.get(name) or self._define(scope, name)

        declarations = [*body.value_info]
        if not isinstance(body, Function):
            declarations += [*body.outputs, *body.inputs]
            weights: list[Tensor | SparseTensor] = [*body.initializers.values()]
            for weight in (*weights, *body.sparse_initializers):
                self._define(scope, weight.name).weight = weight
        for name in input_names(body):
            if name not in own:
                value = self._define(scope, name)
                value.maker = self._box("input", groups)
                value.maker.values.append(value)
        drawn = [(node, box) for node in body.nodes if (box := self._add_node(node, scope, groups))]
        for declared in declarations:
            if declared.name in own and declared.type is not None:
                own[declared.name].declared = declared
        for node, box in drawn:
            box.values = [find(name) for name in dict.fromkeys(node.inputs) if name]
            for title, graph in _titled_subgraphs(node):
                box.results += self._add_body(graph, scope, (*groups, self._group(title)))
        outputs = []
        for name in output_names(body):
            outputs.append(self._box("output", groups))
            outputs[-1].values.append(find(name))
        return outputs

    def _add_node(
        self, node: Node, scope: ChainMap[str, Value], groups: tuple[Group, ...]
    ) -> Box | None:
        values = [self._define(scope, name) for name in node.outputs if name]
        if is_folded(node):
            values[0].weight = constant_tensor(node) or next(iter(attribute_list(node)))
            return None
        box = self._box("node", groups)
        box.node = node
        for value in values:
            value.maker = box
        return box


def is_folded(node: Node) -> bool:
    """Whether a node is a constant, which is drawn inside the nodes that read it."""
    if node.op_type != "Constant" or node.inputs or len(node.outputs) != 1 or not node.outputs[0]:
        return False
    return bool(attribute_list(node))


def _titled_subgraphs(node: Node) -> Iterator[tuple[str, Graph]]:
    for attribute in attribute_list(node):
        for graph in graphs_in(attribute):
            yield f"{attribute.name} of {node.name or node.op_type}", graph
