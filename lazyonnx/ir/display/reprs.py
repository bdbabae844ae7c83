"""The reprs of messages and of lists of them.

A debugger shows these unasked. So each is short whatever the model's size, spends no generator,
fetches and computes no weight, and says so in place of raising if the model is closed or damaged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ...errors import FormatError, LazyOnnxError
from ...storage.external_data import DataFolder
from ...storage.maps import PartialMap
from ..attribute import VALUE_FIELDS, Attribute, AttributeType
from ..datatype import DataType
from ..graph import Function, Graph
from ..internals import (
    attribute_list,
    given_fields,
    needs_ir_version,
    shown_fields,
    source_of,
    spans_of,
    stored_size,
)
from ..model import Model
from ..node import Node
from ..proto.lists import ByName, Messages, Stream
from ..proto.message import Message
from ..proto.scalar_fields import Repeated
from ..tensor import Tensor
from ..values import payload
from .text import clipped, listing, printable, size_text, value_text

UNREADABLE = (LazyOnnxError, ValueError, OSError)
"""What reading raises when a model is damaged, closed, or on a server that is gone."""

SMALL = 1 << 16
"""A message of at most this many bytes is cheap to decode whole."""

_MOST_ITEMS = 6
_MOST_NAMED = 8
_MOST_VALUES = 8
_MOST_LEVELS = 6
_NAME_WIDTH = 80
_LINE = 100
_LONGEST = 1500


def represent(value: object) -> str:
    """The repr of a message, a list of messages, or a mapping of them by name."""
    return clipped(_text(value, 0), _LONGEST)


def fault_text(error: Exception) -> str:
    """Why something is unreadable. A FormatError's place is left out: finding it takes a pass."""
    reason = f"damaged: {error.args[0]}" if isinstance(error, FormatError) else str(error)
    return printable(clipped(reason, 200))


def members(messages: Any) -> Sequence[Any] | None:
    """The messages of a list or a mapping, or None if they have yet to come from a generator."""
    listed = messages.messages if isinstance(messages, ByName) else messages
    return None if isinstance(listed, Stream) else listed


def first_few(messages: Sequence[Any], count: int) -> list[Any]:
    """The first messages. Iterating would decode thousands of them at once."""
    return [messages[at] for at in range(min(count, len(messages)))]


def count_text(messages: Any, noun: str) -> str:
    if (listed := members(messages)) is None:
        return f"{noun}s from a generator"
    return f"{len(listed):,} {noun}{'' if len(listed) == 1 else 's'}"


def is_at_hand(tensor: Tensor) -> bool:
    """Whether any few values can be read with no generator, computation, fetch or long pass."""
    source = source_of(tensor)
    if payload.chunks_of(tensor) is not None:
        return False
    if tensor.data_location and not (source and isinstance(source.data, DataFolder)):
        return False
    if tensor.dtype != DataType.STRING and (region := payload.stored(tensor)) is not None:
        buffer = region.buffer
        return not isinstance(buffer, PartialMap) or buffer.has(region.start, region.end)
    # Varints and strings can be reached only from their start.
    if tensor.size > SMALL or stored_size(tensor) > SMALL:
        return False
    return source is None or source.has(spans_of(tensor)[0], spans_of(tensor)[-1])


def attributes_text(node: Node, level: int = 0) -> str:
    """A node's attributes as a dict of their values, or "" if it has none."""

    def spell() -> str:
        attributes = attribute_list(node)
        pairs = (f"{_quote(a.name)}: {_attribute_value(a, level + 1)}" for a in attributes)
        return f"{{{_join_first(pairs, _MOST_NAMED)}}}" if attributes else ""

    return _guard("", spell)


def _guard(label: str, spell: Callable[[], str]) -> str:
    try:
        return spell()
    except UNREADABLE as error:
        return f"<{label}{fault_text(error)}>"


def _text(value: object, level: int) -> str:
    if isinstance(value, str):
        return _quote(value)
    if isinstance(value, float):
        return repr(float(value_text(value)))
    if level > _MOST_LEVELS:
        return "..."
    if isinstance(value, Message):
        kind = type(value).__name__
        return _guard(f"{kind}: ", lambda: f"{kind}({', '.join(_parts(value, level + 1))})")
    if isinstance(value, (Messages, ByName)):
        return _guard("", lambda: _collection(value, level + 1))
    if isinstance(value, Mapping):
        pairs = (f"{_text(key, level)}: {_text(item, level)}" for key, item in value.items())
        return f"{{{_join_first(pairs, _MOST_ITEMS)}}}"
    if isinstance(value, tuple):
        return _tuple(_join_first((_text(item, level) for item in value), _MOST_ITEMS), len(value))
    return repr(value)


def _tuple(items: str, count: int) -> str:
    return f"({items}{',' if count == 1 else ''})"


def _quote(name: str) -> str:
    return repr(clipped(name, _NAME_WIDTH))


def _join_first(texts: Iterable[str], most: int) -> str:
    shown = list(islice(texts, most + 1))
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def _parts(message: Message, level: int) -> list[str]:
    """What stands between the brackets of a message's repr."""
    if isinstance(message, Attribute):
        return [_quote(message.name), _attribute_value(message, level)]
    names = shown_fields(message)
    if isinstance(message, Model) and needs_ir_version(message):  # working it out takes a pass
        names = [name for name in names if name != "ir_version"]
    parts = [f"{name}={_text(getattr(message, name), level)}" for name in names]
    if isinstance(message, Node):
        parts += _node_parts(message, level)
    elif isinstance(message, Tensor):
        parts += _small_value(message)
    elif isinstance(message, Graph):
        parts += [f"{side}={_names(getattr(message, side))}" for side in ("inputs", "outputs")]
        parts += [count_text(message.nodes, "node")]
        parts += [count_text(message.initializers, "initializer")]
    elif isinstance(message, Function):
        parts += [count_text(message.nodes, "node")]
    return parts


def _node_parts(node: Node, level: int) -> list[str]:
    domain = _guard("", lambda: node.domain and _quote(node.domain))
    if domain.startswith("<"):  # the four fields before it were decoded with the node
        return [domain]
    parts = {"domain": domain, "attributes": attributes_text(node, level)}
    return [f"{name}={text}" for name, text in parts.items() if text]


def _names(messages: Any) -> str:
    if (listed := members(messages)) is None:
        return "<from a generator>"
    return f"[{listing([_quote(each.name) for each in first_few(listed, 3)], 3, len(listed))}]"


def _small_value(tensor: Tensor) -> list[str]:
    try:
        if tensor.size > _MOST_VALUES or 0 in tensor.shape or not is_at_hand(tensor):
            return []
        return [f"value={_values_text(tensor.numpy())}"]
    except UNREADABLE:  # the header is still worth showing
        return []


def _values_text(values: Any) -> str:
    if isinstance(values, str):
        return _quote(values)
    if values.ndim:
        return f"[{', '.join(map(_values_text, values))}]"
    return _values_text(values.item()) if values.dtype == object else str(values)


def _attribute_value(attribute: Attribute, level: int) -> str:
    if attribute.ref_attr_name:
        return f"@{printable(clipped(attribute.ref_attr_name, _NAME_WIDTH))}"
    kind = attribute.type
    field = VALUE_FIELDS.get(kind)
    if isinstance(field, Repeated) and field.is_long(attribute):
        return _text(field.head(attribute, _MOST_ITEMS + 1), level)
    stored = field is not None and field.name not in given_fields(attribute)
    if kind == AttributeType.STRING and stored and stored_size(attribute) > SMALL:
        return f"<a string of {size_text(stored_size(attribute))}>"  # such as a compiled engine
    return _text(attribute.value, level)


def _collection(messages: Any, level: int) -> str:
    """A short list in full; of any other, the count and the first names."""
    if (listed := members(messages)) is None:
        return repr(messages.messages if isinstance(messages, ByName) else messages)
    first = first_few(listed, _MOST_NAMED)
    if len(listed) <= _MOST_NAMED:
        items = [_text(message, level) for message in first]
        if isinstance(messages, ByName):
            items = [f"{_quote(m.name)}: {item}" for m, item in zip(first, items, strict=True)]
        if (width := sum(map(len, items))) < _LONGEST - 4 * _MOST_NAMED:
            text = (",\n " if width > _LINE and level == 1 else ", ").join(items)
            return f"{{{text}}}" if isinstance(messages, ByName) else _tuple(text, len(items))
    labels = listing([_label(message) for message in first], _MOST_NAMED, len(listed))
    return f"<{count_text(listed, type(first[0]).__name__)}: {labels}>"


def _label(message: Message) -> str:
    if isinstance(message, Node):
        op_type = printable(clipped(message.op_type, _NAME_WIDTH))
        return f"{op_type} {_quote(message.name)}" if message.name else op_type
    return _quote(message.name) if hasattr(message, "name") else "..."
