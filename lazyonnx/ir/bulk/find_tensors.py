"""Finds every tensor under a message, and gives each a name to go by."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...wire.excerpts import contains
from ..attribute import Attribute
from ..constant_node import PLAIN_VALUES, attribute_value, is_constant
from ..node import Node
from ..proto.lists import Messages
from ..proto.message import Holder, Message, Path
from ..sparse import SparseTensor
from ..tensor import Tensor
from .flags import TENSOR, holding

# A larger view is mostly weights, which a visit hops over and a search would read.
_LARGEST_SEARCH = 64 << 20


class Found(NamedTuple):
    """A tensor, the name that the graph knows it by, and the kind of place that holds it."""

    name: str
    tensor: Tensor
    role: str


def may_have_external_data(view: Message) -> bool:
    """False if the bytes of a view certainly name no data file. Far quicker than visiting."""
    return may_contain(view, b"location")


def may_contain(view: Message, text: bytes) -> bool:
    """False if `text` is certainly nowhere in the stored bytes of a view."""
    source = view._source
    if source is None or view._stored_size > _LARGEST_SEARCH:
        return True
    if source.partial and not source.has(view._spans[0], view._spans[-1]):
        return True  # a search would fetch the weights
    return contains(source, view._spans, text)


def tensor_holders(message: Message) -> list[Holder[Any]]:
    """The fields of `message` under which there may be a tensor."""
    fields: list[Any] = [message._field_map[name] for name in message._tensor_fields]
    if isinstance(message, Attribute) and not message._given:
        found = message._fields_found()
        return [field for field in fields if field.key in found]
    return fields


def toward_tensors(message: Message, field: Holder[Any]) -> Iterator[tuple[int, Any]]:
    """The children in a field under which there may be a tensor, with their positions."""
    children = field.children(message)
    if field.kind is not Node:
        return enumerate(children)
    assert isinstance(children, Messages)
    positions = holding(children, TENSOR)
    return zip(positions, children.at(positions), strict=True)


def find_tensors(message: Message) -> Iterator[Found]:
    """Every TensorProto under `message`. That of a Constant node goes by the node's output."""
    return (found for _, found in _locate(message, False, ()))


def locate_tensors(message: Message) -> Iterator[tuple[Path, Found]]:
    """`find_tensors` and the Constants that hold a number, a string or a list, with their paths.

    The path to one of those ends at its attribute.
    """
    return _locate(message, True, ())


def _locate(
    message: Message, lists: bool, path: Path, label: str = "", role: str = "initializer"
) -> Iterator[tuple[Path, Found]]:
    """`label` and `role` come from what holds `message`."""
    if isinstance(message, Tensor):
        yield path, Found(label or message.name, message, role)
        return
    message._check_depth(len(path))
    for field in tensor_holders(message):
        for position, child in toward_tensors(message, field):
            inner = (*path, (field, position))
            if isinstance(message, Node):
                if lists and (value := _plain_value(message, child)) is not None:
                    name, kind = _attribute_label(message, child)
                    yield inner, Found(name, value.replace(name=name), kind)
                elif tensor_holders(child):
                    yield from _locate(child, lists, inner, *_attribute_label(message, child))
            elif isinstance(message, SparseTensor):
                yield inner, Found(f"{label or message.name}.{field.name}", child, "sparse")
            elif isinstance(message, Attribute) and isinstance(child, (Tensor, SparseTensor)):
                name = (label or message.name) + (f".{position}" if field.repeated else "")
                yield from _locate(child, lists, inner, name, role if label else "attribute")
            elif isinstance(child, Tensor):  # an initializer, of which there may be very many
                yield inner, Found(child.name, child, "initializer")
            else:
                yield from _locate(child, lists, inner)


def _plain_value(node: Node, attribute: Attribute) -> Tensor | None:
    plain = is_constant(node) and attribute.name in PLAIN_VALUES
    return attribute_value(attribute) if plain else None


def _attribute_label(node: Node, attribute: Attribute) -> tuple[str, str]:
    owner = next(iter(node.outputs), "") or node.name or node.op_type
    if node.op_type == "Constant":
        return owner, "constant"
    return f"{owner}.{attribute.name}", "attribute"
