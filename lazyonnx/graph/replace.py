"""Changes messages deep in a model, and leaves every other one the view that it was.

Each function returns its argument itself when nothing under it changed. A long list that did change
becomes the old one plus the changes. Both let the writer copy the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .. import ints
from ..ints import Ints
from ..ir.bulk.find_tensors import tensor_holders, toward_tensors
from ..ir.graph import Graph
from ..ir.internals import check_depth, fields_of, given_fields
from ..ir.node import Node
from ..ir.proto.lists import Spliced, Views, select_at, splice_at
from ..ir.proto.message import Holder, M, Message, Path
from ..ir.proto.message_fields import message_fields
from .bodies import held_graphs

Change = Callable[[Any], Any]
"""Takes a message, and returns it, another, a list of any number to take its place, or None."""


def update_fields(message: M, **values: Any) -> M:
    """`replace`, with only those of `values` that differ from what the message has."""
    changes = {name: value for name, value in values.items() if getattr(message, name) != value}
    return message.replace(**changes) if changes else message


def map_children(message: M, **changes: Change) -> M:
    """`message` with every child in the named fields passed through a function."""
    for name, change in changes.items():
        field = _holder(message, name)
        message = _map_pairs(message, field, enumerate(field.children(message)), change)
    return message


def map_children_at(message: M, name: str, positions: Iterable[int], change: Change) -> M:
    """`map_children` for the children at some positions. The others are not even decoded."""
    field, places = _holder(message, name), ints.vector(positions)
    chosen = select_at(field.children(message), places) if places else ()
    return _map_pairs(message, field, zip(places, chosen, strict=True), change)


def keep_children_at(message: M, name: str, positions: Ints) -> M:
    """`message` with only the children at these positions, which ascend, in the named field."""
    children = _holder(message, name).children(message)
    if len(positions) == len(children):
        return message
    return message.replace(**{name: select_at(children, positions)})


def map_toward_tensors(message: M, change: Change) -> M:
    """Change each child under which there may be a tensor."""
    for field in tensor_holders(message):
        message = _map_pairs(message, field, toward_tensors(message, field), change)
    return message


def map_attributes(holder: M, change: Change) -> M:
    """Change the attributes of a node, or the default attributes of a function."""
    return map_children(
        holder, **{"attributes" if isinstance(holder, Node) else "attribute_defaults": change}
    )


def map_subgraphs(node: Node, change: Callable[[Graph], Graph]) -> Node:
    """Change the graphs of a lone node. `scopes.rewrite_bodies` does it for a whole model."""
    changes = {path: new for path, _, old in held_graphs(node) if (new := change(old)) is not old}
    return replace_at(node, changes)


def message_at(message: Message, path: Path) -> Any:
    """The message at the end of a path."""
    for field, position in path:
        message = field.children(message)[position]
    return message


def replace_at(message: M, changes: Mapping[Path, Message]) -> M:
    """`message` with another message at the end of each path."""
    if () in changes:
        return changes[()]  # type: ignore[return-value]
    below: dict[Holder[Any], dict[int, dict[Path, Message]]] = {}
    for path, new in changes.items():
        field, position = path[0]
        below.setdefault(field, {}).setdefault(position, {})[path[1:]] = new
    for field, inner in below.items():
        children = field.children(message)
        message = _splice_children(
            message, field, {at: [replace_at(children[at], inner[at])] for at in inner}
        )
    return message


def materialize_generators(message: Message, depth: int = 0) -> None:
    """Draw every generator that was given to `replace`, so that an edit can be saved twice."""
    check_depth(message, depth)
    for field in message_fields(message) if given_fields(message) else ():
        if field.name in given_fields(message):
            children = field.children(message)
            for part in children.parts if isinstance(children, Spliced) else [children]:
                for child in () if isinstance(part, Views) else part:
                    materialize_generators(child, depth + 1)


def _holder(message: Message, name: str) -> Holder[Any]:
    field = fields_of(message)[name]
    assert isinstance(field, Holder)
    return field


def _map_pairs(
    message: M, field: Holder[Any], children: Iterable[tuple[int, Any]], change: Change
) -> M:
    changes = {
        position: new if isinstance(new, list) else [] if new is None else [new]
        for position, old in children
        if (new := change(old)) is not old
    }
    return _splice_children(message, field, changes) if changes else message


def _splice_children(message: M, field: Holder[Any], changes: Mapping[int, Sequence[Any]]) -> M:
    if field.repeated:
        return message.replace(**{field.name: splice_at(field.children(message), changes)})
    return message.replace(**{field.name: next(iter(changes[0]), None)})
