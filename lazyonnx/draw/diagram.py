"""A model's nodes as boxes and arrows: all of them, or those around one node or value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from .. import ints
from ..errors import LazyOnnxError, MissingNameError
from ..graph.constants import stored_value
from ..graph.index import GIVEN
from ..graph.scopes import Scope, walk
from ..ir.attribute import VALUE_FIELDS, Attribute, AttributeType
from ..ir.bulk.columns import names_for, text_ids
from ..ir.datatype import DataType
from ..ir.display.text import (
    attribute_text,
    clipped,
    shape_text,
    tensor_text,
    type_text,
    value_text,
)
from ..ir.graph import Function, Graph
from ..ir.internals import attribute_list, fields_of
from ..ir.model import Model
from ..ir.node import Node
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import Dim, TensorType, Type
from .picture import Arrow, Card, Group, Picture

if TYPE_CHECKING:
    from ..infer import Inference
    from ..infer import Value as Inferred
    from ..infer.values import Element

_MOST_DETAILS = 8
_SHORT = range(1, 9)
_KINDS = ("input", "node", "output")


class Frame:
    """One body of the model, and the frames that lie around it and in it."""

    def __init__(
        self, number: int, scope: Scope, outer: Frame | None, inference: Callable[[], Inference]
    ) -> None:
        self.number, self.scope, self.outer, self.inference = number, scope, outer, inference
        self.inner: dict[int | None, list[Frame]] = {}
        """By the position of their node."""
        around = () if outer is None else outer.groups
        self.groups: tuple[Group, ...] = (
            (*around, Group(number, (_title(scope),))) if number else ()
        )
        if outer is not None:
            outer.inner.setdefault(scope.position, []).append(self)

    def value(self, name: str) -> Value:
        """What a name refers to here."""
        frame, owner = self, self.scope.owner(name) or self.scope
        while frame.outer is not None and frame.scope is not owner:
            frame = frame.outer
        return Value(frame, name)

    def boxes(self) -> Iterator[Box]:
        index = self.scope.index
        for value in dict.fromkeys(index.inputs):
            if index.weight_positions[value] < 0:
                yield Box(self, "input", self.inputs[value])
        yield from (Box(self, "node", at) for at, n in enumerate(index.nodes) if not _is_folded(n))
        yield from (Box(self, "output", at) for at in range(len(index.outputs)))

    def consumers(self, name: str) -> Iterator[Box]:
        """The boxes, here and in inner frames, that read what `name` refers to here."""
        index = self.scope.index
        value = index.names.find(name) or 0
        yield from (Box(self, "output", at) for at in ints.among(index.outputs, [value]) if value)
        for position in (*index.consumers(value), None) if value else [None]:
            if position is not None and value in index.node_inputs[position]:
                yield Box(self, "node", position)
            for frame in self.inner.get(position, ()):
                if not frame.scope.index.defines(name):
                    yield from frame.consumers(name)

    @cached_property
    def inputs(self) -> dict[int, int]:
        return {value: at for at, value in enumerate(self.scope.index.inputs)}


class Value(NamedTuple):
    """A value: a box makes it, or else it is a weight that is listed in its consumers."""

    frame: Frame
    name: str

    def producer(self) -> Box | None:
        frame, index = self.frame, self.frame.scope.index
        value = index.names.find(self.name) or 0
        if (at := index.producer(value)) >= 0:
            return None if _is_folded(index.nodes[at]) else Box(frame, "node", at)
        fed = at == GIVEN and value in frame.inputs and index.weight_positions[value] < 0
        return Box(frame, "input", frame.inputs[value]) if fed else None

    def weight(self) -> Tensor | SparseTensor | Attribute | None:
        index = self.frame.scope.index
        if (at := index.producer(index.names.find(self.name) or 0)) < 0:
            return stored_value(self.frame.scope, self.name)
        node = index.nodes[at]
        return attribute_list(node)[0] if _is_folded(node) else None

    def inferred(self) -> Inferred | None:
        types = self.frame.inference().of(self.frame.scope)
        return None if types is None else types.named(self.name)

    def type(self, *, is_interface: bool = False) -> Type | None:
        """The inferred type, since exporters declare placeholders such as `unk__7` for dims.

        The inputs and outputs of a graph keep the shapes that they declare.
        """
        declared = self._declared_type()
        if is_interface and _has_shape(declared):
            return declared
        found = self.inferred()
        inferred = None if found is None else found.to_type()
        return inferred if _has_shape(inferred) else declared or inferred

    def text(self, *, is_interface: bool = False) -> str:
        """The type, and the values too of a small constant or a computed shape."""
        weight = self.weight()
        if isinstance(weight, Attribute):
            return _attribute_text(weight)
        if weight is not None:
            return _tensor_text(weight)
        kind = self.type(is_interface=is_interface)
        text = "" if kind is None else type_text(kind)
        found = None if is_interface else self.inferred()
        if found is not None and found.contents and _is_short(found.shape):
            sizes = shape_text(map(_element_text, found.contents))
            return f"{text} = {sizes if found.shape else sizes[1:-1]}"
        return text

    def _declared_type(self) -> Type | None:
        body, index = self.frame.scope.body, self.frame.scope.index
        value = index.names.find(self.name) or 0
        for field in ("inputs", "outputs", "value_info")[0 if isinstance(body, Graph) else 2 :]:
            for at in reversed(ints.among(getattr(index, field), [value])):
                if (kind := getattr(body, field)[at].type) is not None:
                    return kind  # type: ignore[no-any-return]
        return None


class Box(NamedTuple):
    """A node, or an input or output of a graph."""

    frame: Frame
    kind: Literal["input", "node", "output"]
    position: int

    def order(self) -> tuple[int, int, int]:
        return self.frame.number, _KINDS.index(self.kind), self.position

    def values(self) -> list[Value]:
        """What a node reads, or the one value that an input or output stands for."""
        index = self.frame.scope.index
        if self.kind == "node":
            values = [value for value in dict.fromkeys(index.node_inputs[self.position]) if value]
        else:
            values = [(index.inputs if self.kind == "input" else index.outputs)[self.position]]
        return [self.frame.value(index.names.text(value)) for value in values]

    def sources(self) -> Iterator[tuple[Box, Value | None]]:
        """The boxes from which an arrow leads here, and the value that each arrow carries."""
        for value in self.values() if self.kind != "input" else ():
            if (producer := value.producer()) is not None:
                yield producer, value
        for frame in self.frame.inner.get(self.position, ()) if self.kind == "node" else ():
            for at in range(len(frame.scope.index.outputs)):
                yield Box(frame, "output", at), None

    def neighbours(self) -> Iterator[Box]:
        frame, index = self.frame, self.frame.scope.index
        yield from (source for source, _ in self.sources())
        if self.kind != "output":
            made = index.node_outputs[self.position] if self.kind == "node" else None
            for value in [index.inputs[self.position]] if made is None else made:
                yield from frame.consumers(index.names.text(value))
        elif frame.outer is not None and frame.scope.position is not None:
            yield Box(frame.outer, "node", frame.scope.position)

    def card(self) -> Card:
        return Card(self._lines(), "node" if self.kind == "node" else "value", self.frame.groups)

    def _lines(self) -> list[str]:
        values = self.values()
        if self.kind != "node":
            return [line for line in (values[0].name, values[0].text(is_interface=True)) if line]
        node = self.frame.scope.index.nodes[self.position]
        weights = [value for value in values if value.weight() is not None][: _MOST_DETAILS + 1]
        details = [f"{clipped(value.name, 36)}: {value.text()}" for value in weights]
        attributes = [a for a in attribute_list(node) if not a.type.name.startswith("GRAPH")]
        details += (f"{a.name} = {_attribute_text(a)}" for a in attributes[: _MOST_DETAILS + 1])
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS:] = ["..."]
        return [node.op_type, *([node.name] if node.name else []), *details]


class Diagram:
    """The boxes of a model. Only those that are asked for are made."""

    def __init__(self, model: Model) -> None:
        frames: dict[Scope | None, Frame] = {}

        @cache
        def inference() -> Inference:
            """It is imported and run only once a type is needed."""
            from ..infer import infer

            return infer(model)

        for scope in walk(model):
            frames[scope] = Frame(len(frames), scope, frames.get(scope.outer), inference)
        self.frames = list(frames.values())

    def boxes(self) -> Iterator[Box]:
        for frame in self.frames:
            yield from frame.boxes()

    def around(self, name: str, depth: int, most: int) -> tuple[list[Box], set[Box], set[Box]]:
        """The boxes at most `depth` arrows from `name`, the named ones, and those that lead on.

        It stops early once there are more than `most`.
        """
        rim = centre = self._named(name)
        shown = set(centre)
        while rim and depth and len(shown) <= most:
            rim = {other for box in rim for other in box.neighbours()} - shown
            shown |= rim
            depth -= 1
        leading_on = {b for b in rim if len(shown) <= most and not shown.issuperset(b.neighbours())}
        return sorted(shown, key=Box.order), centre, leading_on

    def _named(self, name: str) -> set[Box]:
        boxes, known = set[Box](), list[Iterable[str]]()
        for frame in self.frames:
            nodes = frame.scope.index.nodes
            known += (names := names_for(nodes)), frame.scope.index.names
            ids = text_ids(nodes, fields_of(Node)["name"], names)
            named = ints.among(ids, [found] if (found := names.find(name)) else [])
            boxes.update(Box(frame, "node", at) for at in named if not _is_folded(nodes[at]))
        if boxes:
            return boxes
        values = {f.value(name) for f in self.frames if name and name in f.scope.index.names}
        if not values:
            raise MissingNameError(name, "node or value", lambda: (n for k in known for n in k))
        for value in values:
            producer = value.producer()
            boxes.update(value.frame.consumers(name) if producer is None else [producer])
        return boxes


def picture_of(boxes: list[Box]) -> Picture:
    """A card for each box, and the arrows between them."""
    picture = Picture({box: box.card() for box in boxes}, [])
    for box in boxes:
        for source, value in box.sources():
            if source in picture.cards:
                # The card of an input or an output already shows the type.
                is_labelled = source.kind == box.kind == "node"
                label = [value.text()] if value and is_labelled else []
                picture.arrows.append(Arrow(source, box, label, is_dashed=value is None))
    return picture


def _has_shape(kind: Type | None) -> bool:
    return kind is not None and not (isinstance(kind, TensorType) and kind.shape is None)


def _attribute_text(attribute: Attribute) -> str:
    tensor = (
        None if attribute.ref_attr_name else VALUE_FIELDS[AttributeType.TENSOR].__get__(attribute)
    )
    return attribute_text(attribute) if tensor is None else _tensor_text(tensor)


def _tensor_text(tensor: Tensor | SparseTensor) -> str:
    """As in `FLOAT [4, 4]`, or with the values of a short one: `INT64 [2] = [1, -1]`."""
    text = tensor_text(tensor)
    if isinstance(tensor, SparseTensor) or tensor.dtype == DataType.STRING:
        return text
    if tensor.data_location or not _is_short(tensor.shape):  # a data file may be far away
        return text
    try:
        values = tensor.numpy().tolist()
    except LazyOnnxError:  # a faulty model can be drawn too
        return text
    return f"{text} = {value_text(values)}"


def _is_short(shape: tuple[object, ...] | None) -> bool:
    """Whether a tensor is a scalar or a short list."""
    return shape is not None and len(shape) <= 1 and all(dim in _SHORT for dim in shape)


def _element_text(element: Element) -> Dim:
    from ..infer.values import declared_dim

    return value_text(element) if isinstance(element, float) else declared_dim(element)


def _is_folded(node: Node) -> bool:
    """Whether a node is a constant, which is drawn inside the nodes that read it."""
    if node.op_type != "Constant" or node.inputs or len(node.outputs) != 1 or not node.outputs[0]:
        return False
    return bool(attribute_list(node))


def _title(scope: Scope) -> str:
    if isinstance(scope.body, Function):
        return f"function {scope.body.name}"
    if scope.attribute is None:
        return f"training {scope.path[-1][0].name}"
    holder = "the defaults" if scope.node is None else scope.node.name or scope.node.op_type
    return f"{scope.attribute.name} of {holder}"
