"""Finds every tensor under a message, and gives each a name to go by."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..storage.mapped import PIECE
from ..wire.scan import ranges
from .attribute import Attribute
from .message import Holder, Message
from .node import Node
from .sparse import SparseTensor
from .tensor import Tensor

_LOCATION = re.compile(b"location")
# A larger view is mostly weights, which a visit hops over and a search would read.
_LARGEST_SEARCH = 64 << 20


class Found(NamedTuple):
    """A tensor, the name that the graph knows it by, and the kind of place that holds it."""

    name: str
    tensor: Tensor
    role: str


def may_have_external_data(view: Message) -> bool:
    """False if the bytes of a view certainly name no data file. Far quicker than visiting."""
    source = view._source
    if source is None or view._stored_size > _LARGEST_SEARCH:
        return True
    for start, end in ranges(view._spans):
        for at in range(start, end, PIECE):
            stop = min(end, at + PIECE + 16)
            if end - start > PIECE // 16:
                source.visit(at)
                source.need(at, stop)
            if _LOCATION.search(source.buffer, at, stop):
                return True
    return False


def tensor_holders(message: Message) -> list[Holder[Any]]:
    """The fields of `message` under which there may be a tensor."""
    fields: list[Any] = [message._fields[name] for name in message._tensor_fields]
    if isinstance(message, Attribute) and not message._given:
        found = message._fields_found()
        return [field for field in fields if field.key in found]
    return fields


def find_tensors(message: Message, label: str = "", role: str = "initializer") -> Iterator[Found]:
    """Every tensor under `message`. That of a Constant node goes by the node's output."""
    if isinstance(message, Tensor):
        yield Found(label or message.name, message, role)
    elif isinstance(message, Node):
        yield from _in_node(message)
    elif isinstance(message, SparseTensor):
        for part in ("values", "indices"):
            if (tensor := getattr(message, part)) is not None:
                yield Found(f"{label or message.name}.{part}", tensor, "sparse")
    else:
        for field in tensor_holders(message):
            for position, child in enumerate(field.children(message)):
                if isinstance(child, Node):
                    if child._attribute_list():
                        yield from _in_node(child)
                elif isinstance(message, Attribute) and isinstance(child, (Tensor, SparseTensor)):
                    name = label or message.name
                    name = f"{name}.{position}" if field.repeated else name
                    yield from find_tensors(child, name, role if label else "attribute")
                else:
                    yield from find_tensors(child)


def _in_node(node: Node) -> Iterator[Found]:
    for attribute in node._attribute_list():
        if tensor_holders(attribute):
            owner = next(iter(node.outputs), "") or node.name or node.op_type
            if node.op_type == "Constant":
                yield from find_tensors(attribute, owner, "constant")
            else:
                yield from find_tensors(attribute, f"{owner}.{attribute.name}", "attribute")
