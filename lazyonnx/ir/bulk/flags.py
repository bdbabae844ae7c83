"""Which messages of a list hold a tensor, a graph and so on, so that a pass can skip the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from ... import ints
from ...ints import Ints
from ..attribute import Attribute
from ..node import BARE, Node
from ..proto.lists import Views, as_spliced, is_stored, select_at
from ..proto.message import Field, Holder, Message
from ..tensor import Tensor
from .columns import Column, read_columns

if TYPE_CHECKING:
    from ...wire.bulk import Array
    from ...wire.table import Table

# Flags. One that is clear is certain. One that is set may prove wrong on a closer look.
TENSOR = 1
"""A tensor, at any depth. The value of a Constant is one, even if it is stored as a list."""
EXTERNAL = 2
"""A tensor with external data, at any depth."""
GRAPH = 4
TYPE = 8
"""An attribute whose value is a type."""
REFERENCE = 16
"""An attribute with a `ref_attr_name`."""
DEVICES = 32
GRADIENT = 64
"""The one operator that names values in its attributes."""

_UNKNOWN = -1
_ANY_TENSOR = TENSOR | EXTERNAL
_FLAGS: dict[Field[Any], int] = {
    Node.device_configurations: DEVICES,
    Attribute._t: TENSOR,
    Attribute._g: GRAPH | _ANY_TENSOR,
    Attribute._graphs: GRAPH | _ANY_TENSOR,
    Attribute._tp: TYPE,
    Attribute._type_protos: TYPE,
    Attribute.ref_attr_name: REFERENCE,
    Tensor.data_location: EXTERNAL,
}
_FLAGS_BY_OP_TYPE = {"Constant": TENSOR, "Gradient": GRADIENT}
_ENTERED: dict[type, Holder[Any]] = {Node: Node.attributes, Attribute: Attribute._t}


def _flags_by_key(kind: Any) -> dict[int, int]:
    # What may hold a tensor, and is not entered, is taken to hold any.
    held = (kind._field_map[name] for name in kind._tensor_fields)
    flags = {field.key: _ANY_TENSOR for field in held if field is not _ENTERED.get(kind)}
    return flags | {
        field.key: _FLAGS[field] for field in kind._field_map.values() if field in _FLAGS
    }


_FLAGS_BY_KEY: Callable[[Any], dict[int, int]] = cache(_flags_by_key)


def flags_of(message: Message) -> int:
    """The flags of one message."""
    kind, flags = type(message), 0
    if isinstance(message, Node):
        kind, flags = Node, _FLAGS_BY_OP_TYPE.get(message.op_type, 0)
        if message._index is BARE and not message._given:
            return flags
        if (operator := message._shared_operator()) is not None:
            return flags | TENSOR if operator.holds_tensor else flags
    elif isinstance(message, Tensor):
        return TENSOR | EXTERNAL * Tensor.data_location.is_set(message)
    by_key = _FLAGS_BY_KEY(kind)
    for key in message._fields_found():
        flags |= by_key.get(key, 0)
    for name, value in message._given.items():
        flags |= 0 if value is None else by_key.get(kind._field_map[name].key, 0)
    if kind is Node or (kind is Attribute and flags & TENSOR):
        for child in _ENTERED[kind].children(message):
            flags |= flags_of(child)
    return flags


def _of_table(table: Table, kind: type[Message]) -> Array:
    import numpy as np

    flags = table.flags(_FLAGS_BY_KEY(kind))
    if kind is Node:
        for op_type, flag in _FLAGS_BY_OP_TYPE.items():
            flags[table.text_is(Node._field_map["op_type"].key, op_type.encode())] |= flag
    elif kind is Tensor:
        flags |= TENSOR
    if kind in _ENTERED:
        inner, owners = table.inner(_ENTERED[kind].key)
        if inner.count:
            found = _of_table(inner, _ENTERED[kind].kind)
            np.bitwise_or.at(flags, owners[found != 0], found[found != 0])
            table.irregular[owners[inner.irregular]] = True
    return flags


class ContentsColumn(Column):
    """The flags of messages of one kind."""

    def __init__(self, kind: type[Message]) -> None:
        self.values = ints.filled(0, 0, "b")
        self._kind = kind

    def add(self, message: Message) -> None:
        self.values.append(flags_of(message))

    def add_table(self, table: Table) -> None:
        ints.extend(self.values, _of_table(table, self._kind))

    def remember(self, messages: Sequence[Any]) -> None:
        """Spare later passes over the list that was read, and over others with its records."""
        whole = as_spliced(messages)
        for number, part in enumerate(whole.parts):
            if isinstance(part, Views):
                places = whole.places_of(number)
                positions = ints.take(whole.positions, places)
                ints.put(_known(part), positions, ints.take(self.values, places))


def _known(views: Views[Any]) -> Ints:
    if views.contents is None:
        views.contents = ints.filled(_UNKNOWN, len(views), "b")
    return views.contents


def contents_at(views: Views[Any], positions: Ints) -> Ints:
    """The flags of some messages in a file. Each is read once, when it is first asked about."""
    known = _known(views)
    unknown = ints.where(lambda flags: flags == _UNKNOWN, ints.take(known, positions))
    if unknown:
        missing, column = ints.take(positions, unknown), ContentsColumn(views.kind)
        read_columns(select_at(views, missing), column)
        ints.put(known, missing, column.values)
    return ints.take(known, positions)


def holding(messages: Sequence[Any], wanted: int) -> Ints:
    """The positions of the messages that may hold any of what the flags `wanted` stand for."""
    if not is_stored(messages):
        return ints.vector(at for at, each in enumerate(messages) if flags_of(each) & wanted)
    if isinstance(messages, Views):
        every = ints.counting(0, len(messages))
        return ints.where(lambda flags: flags & wanted, contents_at(messages, every))
    whole = as_spliced(messages)
    found = ints.filled(0, len(whole), "b")
    for number, part in enumerate(whole.parts):
        places = whole.places_of(number)
        positions = ints.take(whole.positions, places)
        if isinstance(part, Views):
            ints.put(found, places, contents_at(part, positions))
        else:
            ints.put(found, places, ints.vector(map(flags_of, part.at(positions))))
    return ints.where(lambda flags: flags & wanted, found)


def heavy(views: Views[Any], positions: Ints, least: int | None) -> Ints:
    """Of some positions in a file's list, the indices of those that may hold weights.

    Those are external tensors, and any tensor in a message of `least` bytes or more.
    """
    if not views.kind._tensor_fields and views.kind is not Tensor:
        return ints.vector()
    if least is None:
        return ints.where(lambda found: found & EXTERNAL, contents_at(views, positions))
    records = views.records
    starts, ends = ints.take(records.starts, positions), ints.take(records.ends, positions)
    large = ints.apply(lambda start, end: (end - start >= least) * TENSOR, starts, ends)
    if views.kind is not Tensor:
        flags = contents_at(views, positions)
    else:  # a large one needs no look at its header, which lies on a page of its own
        flags, small = large[:], ints.zero(large)
        ints.put(flags, small, contents_at(views, ints.take(positions, small)))
    return ints.where(lambda found, wanted: found & (wanted | EXTERNAL), flags, large)
