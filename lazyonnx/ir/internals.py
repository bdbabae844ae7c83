"""What other packages may know of a message beyond its public fields.

These are functions, so that they do not show among a message's members. No package but `ir` may
touch a private member of a message, and a test checks that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import FormatError
from ..wire.scan import Spans
from .message import Field, M, Message
from .source import Source

if TYPE_CHECKING:
    from .attribute import Attribute, AttributeType
    from .graph import Graph
    from .model import Model
    from .node import Node


def source_of(message: Message) -> Source | None:
    """The bytes that a message was read from. None for one that was built by hand."""
    return message._source


def spans_of(message: Message) -> Spans:
    """Where in its source a message lies."""
    return message._spans


def stored_size(message: Message) -> int:
    """How many bytes a message takes in its source."""
    return message._stored_size


def given_fields(message: Message) -> Mapping[str, Any]:
    """The values that were given by hand or to `replace`. None is a field that was cleared."""
    return message._given


def is_untouched(message: Message) -> bool:
    """Whether a message is exactly its bytes in a source."""
    return message._source is not None and not message._given


def untouched_view(message: Message) -> tuple[Source, Spans] | None:
    """The source and place of a message that is exactly its bytes there."""
    source = message._source
    return None if source is None or message._given else (source, message._spans)


def as_stored(message: M) -> M:
    """A view as it is in its source, without what was given to `replace`."""
    source = message._source
    if source is None or not message._given:
        return message
    return type(message)._view(source, message._spans, message._depth)


def fields_of(kind: Message | type[Message]) -> Mapping[str, Field[Any]]:
    """The declared fields by name, in order of their numbers."""
    return kind._fields


def error_at(message: Message, reason: str) -> FormatError:
    """An error at a message's place in its file."""
    return message._error(reason)


def needs_ir_version(model: Model) -> bool:
    """Whether a model was built without an IR version, and takes the lowest that it needs."""
    return model._needs_ir_version


def attribute_list(node: Node) -> Sequence[Attribute]:
    """A node's attributes in order, at no cost for the many nodes that have none."""
    return node._attribute_list()


def graphs_in(attribute: Attribute) -> Sequence[Graph]:
    """The graphs that an attribute holds."""
    return attribute._graph_list()


def declared_type(attribute: Attribute) -> AttributeType:
    """The type that an attribute states: UNDEFINED in files that state none."""
    return attribute._type


def held_types(attribute: Attribute) -> list[AttributeType]:
    """The type of each value field that is present. A valid attribute has at most one."""
    return attribute._held_types()
