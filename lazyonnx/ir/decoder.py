"""Flat loops that decode nodes, declarations and tensors, which graphs hold by the thousand.

Exporters write a message's fields in the order of their numbers. A node is usually

    0a 01 x   12 01 y   22 07 Softmax   2a 0b (0a 04 axis  18 01  a0 01 02)
    input     output    op_type         attribute: name, value and type

Each loop takes only such a plain form, and reports no error. It leaves any other message to the
fields' own readers, which `tests/test_fuzz.py` holds it against. Keys are written as numbers and
lengths are read in line, since a call would cost as much as the field that it reads.

A graph repeats a few hundred attributes, types and shapes. Each is decoded once, and is then found
by its bytes. A shared message is a view of its first occurrence, so only one that cannot raise an
error is shared, and every error keeps its place.
"""

from __future__ import annotations

import struct
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..wire.scalars import LENGTH, signed
from ..wire.scan import SMALL_RECORD
from .attribute import Attribute, AttributeType
from .datatype import LAYOUTS, DataType, data_type
from .node import BARE, Node, UnlockedNode
from .proto.lists import Distinct, Span
from .proto.message import MAX_DEPTH, NOTHING, M
from .proto.source import Source
from .tensor import Tensor, element_count
from .types import Dim, TensorType, ValueInfo

T = TypeVar("T")
_Header = tuple[tuple[int, ...], DataType]

MOST_SHARED = 2048
"""How many entries a cache takes before it starts again."""
DEEPEST = MAX_DEPTH - 8
"""Past this depth, a part of a message may be too deep to read."""
_LONGEST_SHARED = 512
# The header of a larger tensor may be alone on its page, which is not mapped until it is read.
_OWN_PAGE = 1 << 12

# The keys of the fields that a loop passes over.
_NODE_OPERATOR = frozenset(Node._field_map[name].key for name in ("attributes", "domain"))
_NODE_NOTES = frozenset(
    Node._field_map[name].key for name in ("doc_string", "overload", "metadata")
)
_VALUE_NOTES = frozenset([ValueInfo.doc_string.key, ValueInfo.metadata.key])
_TENSOR_DATA = frozenset(number << 3 | LENGTH for number in (4, 5, 6, 7, 9, 10, 11, 12, 13))
_DATA_LOCATIONS = (b"", b"\x70\x00", b"\x70\x01")

_ATTRIBUTE_TYPES = {kind.value: kind for kind in AttributeType}
_NOT_PLAIN = (IndexError, ValueError)
"""What reading past a message's end raises, and what any other surprise does."""


def decoder_of(source: Source) -> Decoder:
    """The decoder that all lists of a source share, for as long as one of them lives."""
    decoder = None if source.decoder is None else source.decoder()
    if decoder is None:
        decoder = Decoder(source)
        source.decoder = weakref.ref(decoder)  # a cycle would keep the file mapped
    return decoder


class Decoder:
    """Makes the views of one source, and remembers what they repeat."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._operators: dict[bytes, Operator] = {}
        self._types: dict[bytes, TensorType] = {}
        self._headers: dict[bytes, _Header] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return decoder_of, (self.source,)

    def views(self, kind: type[M], spans: Iterable[Span], depth: int) -> Iterator[M]:
        """A view of the message at each span."""
        if kind in _LOOPS and depth <= DEEPEST:
            return _LOOPS[kind](self, spans, depth)  # type: ignore[no-any-return]
        return (kind._view(self.source, span, depth) for span in spans)

    def _nodes(self, spans: Iterable[Span], depth: int) -> Iterator[Node]:
        source, operators, new = self.source, self._operators, UnlockedNode
        buffer = source.sliceable()
        inputs: tuple[str, ...]
        outputs: tuple[str, ...]
        for span in spans:
            start, end = span
            size = end - start
            try:
                data = buffer[start:end] if size < SMALL_RECORD else b""
                text = data.decode("latin-1")
                # One input or two, and one output, are taken with no loop.
                if data[0] != 0x0A:
                    inputs, at = (), 0
                elif data[at := 2 + data[1]] != 0x0A:
                    inputs = (text[2:at],)
                else:
                    inputs = (text[2:at], text[at + 2 : (at := at + 2 + data[at + 1])])
                    while data[at] == 0x0A:
                        inputs += (text[at + 2 : (at := at + 2 + data[at + 1])],)
                if data[at] != 0x12:
                    raise ValueError
                outputs = (text[at + 2 : (at := at + 2 + data[at + 1])],)
                while (key := data[at]) == 0x12:
                    outputs += (text[at + 2 : (at := at + 2 + data[at + 1])],)
                name = text[at + 2 : (at := at + 2 + data[at + 1])] if key == 0x1A else ""
                # One test shows that all names were ASCII, and that each length had one byte.
                if not (text.isascii() or text[:at].isascii()):
                    raise ValueError
                notes = 0
                operator = operators.get(data[at:]) if size - at <= _LONGEST_SHARED else None
                if operator is None:
                    operator, notes = self._operator(data, at)
            except _NOT_PLAIN:
                yield Node._view(source, span, depth)
                continue
            node: Any = new()
            node._source = source
            node._spans = span
            node._depth = depth
            node._given = NOTHING
            node._index = None if notes else operator.index
            node._cache = None
            node._inputs = inputs
            node._outputs = outputs
            node._name = name
            node._op_type = operator.op_type
            node._domain = operator.domain
            node._operator = operator
            node._notes_size = notes
            node.__class__ = Node
            yield node

    def _values(self, spans: Iterable[Span], depth: int) -> Iterator[ValueInfo]:
        source, types, new = self.source, self._types, object.__new__
        buffer = source.sliceable()
        for span in spans:
            start, end = span
            size = end - start
            try:
                data = buffer[start:end] if size < SMALL_RECORD else b""
                at = 2 + data[1]
                stop = at + 2 + data[at + 1]
                if data[0] != 0x0A or data[at] != 0x12 or at > 0x81:
                    raise ValueError
                if data[at + 1] > 0x7F:
                    stop = _long_record_end(data, at)
                if stop != size and _skip(data, stop, _VALUE_NOTES) != size:
                    raise ValueError
                kind = types.get(record := data[at:stop])
                if kind is None:
                    kind = _share(types, record, self._tensor_type(record, start + at, depth))
                known = {"name": data[2:at].decode(), "type": kind, "_type": kind}
            except _NOT_PLAIN:
                yield ValueInfo._view(source, span, depth)
                continue
            value = new(ValueInfo)
            value._source = source
            value._spans = span
            value._depth = depth
            value._given = NOTHING
            value._index = None
            value._cache = known
            yield value

    def _tensors(self, spans: Iterable[Span], depth: int) -> Iterator[Tensor]:
        source, headers, new = self.source, self._headers, object.__new__
        buffer = source.sliceable()
        for span in spans:
            start, end = span
            size = end - start
            try:
                data = buffer[start:end] if size < _OWN_PAGE else b""
                # The header usually ends at the first byte that could be the key of the name.
                header = headers.get(data[: (at := data.index(0x42))])
                if header is None:
                    header, at = _header(data)
                    _share(headers, data[:at], header)
                stop = at + 2 + data[at + 1]
                if data[at] != 0x42 or data[at + 1] > 0x7F:
                    raise ValueError
                last = _skip(data, stop, _TENSOR_DATA)
                if last != size and (last > size or data[last:] not in _DATA_LOCATIONS):
                    raise ValueError
                known = {
                    "name": data[at + 2 : stop].decode(),
                    "shape": header[0],
                    "dtype": header[1],
                }
            except _NOT_PLAIN:
                yield Tensor._view(source, span, depth)
                continue
            tensor = new(Tensor)
            tensor._source = source
            tensor._spans = span
            tensor._depth = depth
            tensor._given = NOTHING
            tensor._index = None
            tensor._cache = known
            yield tensor

    def _operator(self, data: bytes, first: int) -> tuple[Operator, int]:
        """The part of a node that begins at `first`, and how many bytes of notes follow it."""
        at = _skip(data, first + 2 + data[first + 1], _NODE_OPERATOR)
        size = len(data)
        if at != size and _skip(data, at, _NODE_NOTES) != size:
            raise ValueError
        operator = self._operators.get(records := data[first:at])
        if operator is None:
            operator = _share(self._operators, records, Operator(records))
        return operator, size - at

    def _tensor_type(self, data: bytes, start: int, depth: int) -> TensorType:
        """The type in a declaration's record, which lies at `start`."""
        first, end = _payload(data, 0)
        at, body_end = _payload(data, first)
        if data[first] != 0x0A or body_end != end or data[at] != 0x08 or data[at + 1] > 0x7F:
            raise ValueError
        dtype, shape = data_type(data[at + 1]), None
        if at + 2 < end:
            dims, shape_end = _payload(data, at + 2)
            if data[at + 2] != 0x12 or shape_end != end:
                raise ValueError
            shape = _dims(data, dims)
        known = {"dtype": dtype, "shape": shape, "sound": True}  # which spares `read_through`
        return _view(TensorType, self.source, start + first, end - first, depth + 1, known)


class Operator:
    """The `op_type`, attributes and domain of a node, for all nodes that have the same bytes."""

    __slots__ = ("_records", "attributes", "domain", "holds_tensor", "index", "op_type")

    def __init__(self, records: bytes) -> None:
        at = 2 + records[1]
        if records[0] != 0x22 or at > 0x81:
            raise ValueError
        self.op_type, self.domain = records[2:at].decode(), ""
        self.index = BARE if at == len(records) else None
        self.holds_tensor = False
        self.attributes: Distinct[Attribute] | None = None
        self._records = records if len(records) <= _LONGEST_SHARED else None
        while at < len(records):
            first, end = _payload(records, at)
            if records[at] == 0x3A:
                self.domain = records[first:end].decode()
            at = end

    def read_attributes(self, source: Source, end: int, depth: int) -> None:
        """Decode the attributes of a node whose operator ends at `end`, if they can be shared."""
        if (records := self._records) is None:
            return
        found: dict[str, Attribute] = {}
        at, start = 0, end - len(records)
        try:
            while at < len(records):
                key, (first, at) = records[at], _payload(records, at)
                if key == 0x2A:
                    name, attribute = _attribute(records[first:at], source, start + first, depth)
                    if found.setdefault(name, attribute) is not attribute:
                        raise ValueError
        except _NOT_PLAIN:
            self._records = None
            return
        self.holds_tensor = any(type(each.value) is Tensor for each in found.values())
        self.attributes = Distinct(found, "attribute")


_LOOPS: dict[type, Any] = {
    Node: Decoder._nodes,
    ValueInfo: Decoder._values,
    Tensor: Decoder._tensors,
}


def _view(
    kind: type[M], source: Source, start: int, size: int, depth: int, known: dict[str, Any]
) -> M:
    """A view of which the fields in `known` are decoded."""
    message = object.__new__(kind)
    message._start(source, (start, start + size), depth, NOTHING)
    message._cache = known
    return message


def _attribute(data: bytes, source: Source, start: int, depth: int) -> tuple[str, Attribute]:
    """An attribute that is a name, a value of one of the five usual types, and that type."""
    at, number = 2 + data[1], data[-1]
    name, body = data[2:at].decode(), data[at:-3]
    if data[0] != 0x0A or at > 0x81 or data[-3:-1] != b"\xa0\x01":
        raise ValueError
    key = body[0]
    known: dict[str, Any] = {"name": name, "_type": _ATTRIBUTE_TYPES.get(number)}
    if key == 0x18 and number == 2:
        (known["value"],), end = _integers(body, key)
    elif key == 0x40 and number == 7:
        known["value"], end = _integers(body, key)
    elif key == 0x15 and number == 1 and len(body) == 5:
        known["value"], end = struct.unpack_from("<f", body, 1)[0], 5
    elif key == 0x22 and number == 3:
        first, end = _payload(body, 0)
        known["value"] = body[first:].decode()
    elif key == 0x2A and number == 4:
        first, end = _payload(body, 0)
        known["value"] = known["_t"] = _constant(
            body[first:], source, start + at + first, depth + 1
        )
    else:
        raise ValueError
    if end != len(body):
        raise ValueError
    return name, _view(Attribute, source, start, len(data), depth, known)


def _constant(data: bytes, source: Source, start: int, depth: int) -> Tensor:
    """A tensor whose `raw_data` has the right size."""
    (shape, dtype), at = _header(data)
    name = ""
    if data[at] == 0x42:
        first, at = _payload(data, at)
        name = data[first:at].decode()
    first, end = _payload(data, at)
    count = element_count(shape)
    if data[at] != 0x4A or end != len(data) or not count or dtype not in LAYOUTS:
        raise ValueError
    if LAYOUTS[dtype].nbytes(count) != end - first or len(shape) > 8:
        raise ValueError
    known = {"name": name, "shape": shape, "dtype": dtype}
    return _view(Tensor, source, start, len(data), depth, known)


def _header(data: bytes) -> tuple[_Header, int]:
    """The shape and element type that a tensor begins with, and where they end."""
    shape, at = _integers(data, 0x08)
    if data[at] != 0x10 or data[at + 1] > 0x7F:
        raise ValueError
    return (shape, data_type(data[at + 1])), at + 2


def _share(cache: dict[bytes, T], key: bytes, value: T) -> T:
    if len(cache) >= MOST_SHARED:
        cache.clear()
    if len(key) <= _LONGEST_SHARED:
        cache[key] = value
    return value


def _payload(data: bytes, at: int) -> Span:
    """Where the payload of the record at `at` starts and ends."""
    length = data[at + 1]
    return (at + 2, at + 2 + length) if length < 0x80 else (at + 3, _long_record_end(data, at))


def _long_record_end(data: bytes, at: int) -> int:
    """The end of a record whose length has two bytes. With more, that lies past a small message."""
    return at + data[at + 1] + (data[at + 2] << 7) - 125


def _skip(data: bytes, at: int, keys: frozenset[int]) -> int:
    """The end of the length-delimited records with `keys` that follow each other from `at`."""
    size = len(data)
    while at < size and data[at] in keys:
        length = data[at + 1]
        at += length + 2 if length < 0x80 else length + (data[at + 2] << 7) - 125
    return at


def _integers(data: bytes, key: int) -> tuple[tuple[int, ...], int]:
    """The int64 records with `key` that `data` begins with, and their end."""
    values = []
    at, size = 0, len(data)
    while at < size and data[at] == key:
        value = byte = data[at + 1]
        at += 2
        if byte > 0x7F:
            value, shift = byte & 0x7F, 7
            while byte > 0x7F:
                byte = data[at]
                value |= (byte & 0x7F) << shift
                at, shift = at + 1, shift + 7
            if value >> 63 or shift > 70:
                if value >> 64 or shift > 70:
                    raise ValueError
                value = signed(value)
        values.append(value)
    return tuple(values), at


def _dims(data: bytes, at: int) -> tuple[Dim, ...]:
    """The dims from `at` to the end of `data`, none of which has a denotation."""
    dims: list[Dim] = []
    size = len(data)
    while at < size:
        length = data[at + 1]
        first, end = at + 2, at + 2 + length
        if data[at] != 0x0A or length > 0x7F or end > size:
            raise ValueError
        if not length:
            dims.append(None)
        elif data[first] == 0x12 and data[first + 1] == length - 2:
            dims.append(data[first + 2 : end].decode() or None)
        elif length == 2 and data[first] == 0x08 and data[first + 1] < 0x80:
            dims.append(data[first + 1])
        else:
            (value,), stop = _integers(data[first:end], 0x08)
            if stop != length:
                raise ValueError
            dims.append(value)
        at = end
    return tuple(dims)
