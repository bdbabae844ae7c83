"""What other packages may know of a message beyond its public fields.

These are functions, so that they do not show among a message's members. No package but `ir` may
touch a private member of a message, and a test checks that.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..wire.scan import Spans, scan
from .proto.message import Field, Holder, M, Message
from .proto.message_fields import Pairs
from .proto.scalar_fields import Numbers
from .proto.source import Source
from .tensor import Tensor

if TYPE_CHECKING:
    from .attribute import Attribute, AttributeType
    from .graph import Graph
    from .model import Model
    from .node import Node

T = TypeVar("T")


def source_of(message: Message) -> Source | None:
    """The bytes that a message was read from. None for one that was built by hand."""
    return message._source


def spans_of(message: Message) -> Spans:
    """Where in its source a message lies."""
    return message._spans


def stored_size(message: Message) -> int:
    """How many bytes a message takes in its source."""
    return message._stored_size


def is_small(message: Message) -> bool:
    """Whether a message takes so few bytes that passing over all of them costs little."""
    return message._is_small


def present_fields(view: Message) -> list[str]:
    """The known fields of which a view has a record."""
    return [view._by_key[key].name for key in view._fields_found() if key in view._by_key]


def operator_key(node: Node) -> object:
    """A key that two nodes share only if all but their names and values' names is the same.

    None for a node that is not known to be like any other.
    """
    return None if node._notes_size else node._shared_operator()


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


def root_of(kind: type[M], source: Source) -> M:
    """A view of the message that is the whole of a source."""
    return kind._view(source, (source.whole.start, source.whole.end), 0)


def stretches_of(message: Message) -> Iterable[tuple[int, int, int]]:
    """The key, start and end of each record of a view, or of each stretch of them with one key."""
    assert message._source is not None
    if message._long_keys:
        return message._outline().stretches()
    return ((key, at, end) for key, at, _, end in scan(message._source, message._spans))


def without_fields(message: M, *names: str) -> M:
    """A message with these fields cleared, even ones that its kind must have."""
    cleared = object.__new__(type(message))
    given = {**message._given, **dict.fromkeys(names)}
    cleared._start(message._source, message._spans, message._depth, given, message)
    return cleared


def view_of(kind: type[M], data: bytes) -> M:
    """A view of bytes that we have encoded ourselves."""
    return kind._view(Source.from_buffer(data, None, _nowhere), (0, len(data)), 0)


def _nowhere(*place: object) -> str:
    return ""


def remember(message: Message, name: str, make: Callable[[], T]) -> T:
    """What `make` returns, made once for this message. `replace` does not pass it on."""
    return message._remember(name, make)


def may_hold_tensors(kind: type[Message]) -> bool:
    """Whether a message of this kind is a tensor, or can have one at some depth."""
    return bool(kind._tensor_fields) or issubclass(kind, Tensor)


def tensor_fields(kind: Message | type[Message]) -> tuple[str, ...]:
    """The names of the fields under which there can be a tensor."""
    return kind._tensor_fields


def check_depth(message: Message, depth: int) -> None:
    """Refuse a message that lies deeper than a file may hold one."""
    message._check_depth(depth)


def check_nesting(body: Message, nesting: int) -> None:
    """Refuse a graph that lies inside more graphs than a file may hold."""
    body._check_nesting(nesting)


def read_through(message: Message, skipping: Container[str] = ()) -> None:
    """Raise FormatError if any field of a view is damaged. Weights are skipped."""
    if message._source is None:
        return
    if message._cache is not None and "sound" in message._cache:
        return
    found = message._fields_found()
    for field in {message._by_key.get(key): None for key in found}:
        if field is None or field.name in skipping or field.name in message._given:
            continue
        if isinstance(field, Pairs):
            field.__get__(message)
        elif isinstance(field, Holder):
            for child in field.children(message):
                read_through(child)
        elif isinstance(field, Numbers) and field.packed_key in found:
            is_payload = isinstance(message, Tensor) and field is not Tensor.shape
            if not is_payload:
                field.__get__(message)


def fields_of(kind: Message | type[Message]) -> Mapping[str, Field[Any]]:
    """The declared fields by name, in order of their numbers."""
    return kind._field_map


def shown_fields(message: Message) -> Sequence[str]:
    """The names of the fields that a message's repr shows."""
    return message._shown or [name for name in message._field_map if name[0] != "_"]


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
