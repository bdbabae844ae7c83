"""The kinds of field that hold numbers, text or bytes."""

from __future__ import annotations

import operator
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain, islice, starmap, zip_longest
from typing import TYPE_CHECKING, Any, TypeVar

from ...storage.maps import Region, same_pieces
from ...wire import lists
from ...wire.scalars import (
    FIXED32,
    LENGTH,
    VARINT,
    decode_text,
    encode_text,
    signed,
    text_record,
    varint,
)
from ..datatype import DataType, as_data_type, data_type
from .message import Field, Message
from .source import Source

if TYPE_CHECKING:
    from ...wire.bulk import Array

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)

_LONG = 1 << 12
_BATCH = 1 << 14


def is_array(value: object) -> bool:
    """Whether `value` is a numpy array or scalar, told without importing numpy."""
    return hasattr(value, "__array_interface__")


class Text(Field[str]):
    default = ""

    def __init__(self, number: int, proto: str = "") -> None:
        super().__init__(number, LENGTH, proto)

    def read(self, message: Message, source: Source) -> str:
        entry = message._fields_found().get(self.key)
        return "" if entry is None else decode_text(source.buffer[entry[2] : entry[3]])

    def accept(self, value: Any) -> str:
        return as_text(self, value)

    def encode(self, kept: str) -> bytes:
        return text_record(self.tag, kept)


def as_text(field: Field[Any], value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # a plain str, even of a subclass such as numpy's or an enum
    if isinstance(value, bytes):
        return decode_text(value)
    raise field.wrong(value, "str")


class Repeated(Field[tuple[T, ...]]):
    """A list of numbers or strings. No method here holds a long one whole as Python objects."""

    default = ()
    cached = True

    def is_long(self, message: Message) -> bool:
        """Whether the list may have thousands of values, and is better read in pieces."""
        # `==` asks this of every list, so the plain cases are answered without a call.
        if self.name in message._given:
            return len(message._given[self.name] or ()) >= _LONG
        spans = message._spans
        if not spans or spans[-1] - spans[0] < _LONG:
            return False
        spans = self.extent(message)
        return bool(spans) and spans[-1] - spans[0] >= _LONG

    def count(self, message: Message) -> int:
        """The number of values."""
        raise NotImplementedError

    def batches(self, message: Message) -> Iterator[Sequence[T]]:
        """The values, in lists of bounded size."""
        raise NotImplementedError

    def head(self, message: Message, count: int) -> tuple[T, ...]:
        """The first `count` values."""
        return tuple(islice(chain.from_iterable(self.batches(message)), count))

    def _source_for(self, message: Message) -> Source | None:
        """The source that holds the list, unless the list was given by hand."""
        return None if self.name in message._given else message._source

    def _same_records(self, one: Message, other: Message) -> bool:
        mine, theirs = self._source_for(one), self._source_for(other)
        if mine is None or theirs is None:
            return False
        return lists.same_bytes(mine, self.extent(one), theirs, self.extent(other))


class Texts(Repeated[str]):
    def __init__(self, number: int, proto: str = "") -> None:
        super().__init__(number, LENGTH, proto)

    def read(self, message: Message, source: Source) -> tuple[str, ...]:
        entry = message._fields_found().get(self.key)
        if entry is None:
            return ()
        if entry[0] == entry[1]:  # the index already holds a list of one
            return (decode_text(source.buffer[entry[2] : entry[3]]),)
        return lists.read_texts(source, self.extent(message), self.key)

    def accept(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, (str, bytes)):
            raise self.wrong(value, "a list of str")
        return tuple([text if type(text) is str else as_text(self, text) for text in value])

    def encode(self, kept: tuple[str, ...]) -> bytes:
        return b"".join([text_record(self.tag, text) for text in kept])

    def count(self, message: Message) -> int:
        if (source := self._source_for(message)) is None:
            return len(self.__get__(message))
        return lists.measure_texts(source, self.extent(message), self.key)[0]

    def nbytes(self, message: Message) -> int:
        """The bytes of all the strings together."""
        if (source := self._source_for(message)) is None:
            return sum(len(encode_text(text)) for text in self.__get__(message))
        return lists.measure_texts(source, self.extent(message), self.key)[1]

    def batches(self, message: Message) -> Iterator[Sequence[str]]:
        if (source := self._source_for(message)) is not None:
            return lists.text_batches(source, self.extent(message), self.key)
        texts = self.__get__(message)
        return (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))

    def count_differences(self, one: Message, other: Message) -> int:
        """At how many positions of the longer list the two differ."""
        return 0 if self._same_records(one, other) else sum(self._differences(one, other))

    def _differences(self, one: Message, other: Message) -> Iterator[bool]:
        mine, theirs = (chain.from_iterable(self.batches(each)) for each in (one, other))
        return starmap(operator.ne, zip_longest(mine, theirs))

    def same(self, one: Message, other: Message) -> bool:
        if not (self.is_long(one) or self.is_long(other)):
            return bool(getattr(one, self.name) == getattr(other, self.name))
        return self._same_records(one, other) or not any(self._differences(one, other))


class Integer(Field[T]):
    """A signed varint, seen as `convert` makes it."""

    def __init__(
        self, number: int, convert: Callable[[int], T], bits: int = 64, proto: str = ""
    ) -> None:
        super().__init__(number, VARINT, proto)
        self._convert, self._bits = convert, bits
        self.default = convert(0)

    def read(self, message: Message, source: Source) -> T:
        entry = message._fields_found().get(self.key)
        value = 0 if entry is None else entry[2]
        return self._convert(value if value < 0x80 else signed(value, self._bits))

    def accept(self, value: Any) -> T:
        if not hasattr(value, "__index__"):
            raise self.wrong(value, "int")
        number = int(operator.index(value))
        if number != signed(number, self._bits):
            raise ValueError(f"{self.proto} holds {self._bits} bits, which {number} exceeds")
        return self._convert(number)

    def encode(self, kept: int) -> bytes:
        return self.tag + varint(kept)


class ElementType(Integer[DataType]):
    """A `DataType`, which may be given by its name."""

    def __init__(self, number: int, proto: str = "") -> None:
        super().__init__(number, data_type, 32, proto)

    def accept(self, value: Any) -> DataType:
        return as_data_type(value) if isinstance(value, str) else super().accept(value)


class Choice(Integer[E]):
    """A closed enum. Protobuf treats a number that it does not list as an unknown field."""

    def __init__(self, number: int, enum: type[E]) -> None:
        super().__init__(number, enum, 32)
        self._members = {member.value: member for member in enum}

    def read(self, message: Message, source: Source) -> Any:
        entry = message._fields_found().get(self.key)
        if entry is not None and entry[2] in self._members:
            return self._members[entry[2]]
        if entry is None:
            return self.default
        stored = lists.read_numbers(source, self.extent(message), self.number, "i", packed=False)
        return next((self._members[n] for n in stored[::-1] if n in self._members), self.default)


class Float(Field[float]):
    default = 0.0

    def __init__(self, number: int) -> None:
        super().__init__(number, FIXED32)

    def read(self, message: Message, source: Source) -> float:
        entry = message._fields_found().get(self.key)
        return 0.0 if entry is None else float(struct.unpack_from("<f", source.buffer, entry[2])[0])

    def accept(self, value: Any) -> float:
        return float(array("f", [value])[0])

    def encode(self, kept: float) -> bytes:
        return self.tag + struct.pack("<f", kept)

    def same(self, one: Message, other: Message) -> bool:
        return self.encode(self.__get__(one)) == self.encode(self.__get__(other))


class Numbers(Repeated[T]):
    """A list of numbers, whose type `code` is one of `wire.lists`."""

    def __init__(self, number: int, code: str, *, packed: bool = False, proto: str = "") -> None:
        super().__init__(number, lists.WIRE_TYPE[code], proto)
        self.packed_key = number << 3 | LENGTH
        self.keys = (self.key, self.packed_key)
        self.code, self._packed = code, packed

    def read(self, message: Message, source: Source) -> tuple[T, ...]:
        found = message._fields_found()
        if self.packed_key not in found and self.code == "q":
            # Most shapes and lists of ints are one small number, which the index already holds.
            entry = found.get(self.key)
            if entry is not None and entry[0] == entry[1] and entry[2] < 1 << 63:
                return (entry[2],)  # type: ignore[return-value]
        return lists.read_numbers(source, self.extent(message), self.number, self.code)

    def arrays(self, message: Message) -> Iterator[Array]:
        """The values in pieces, without making a Python object of each."""
        import numpy as np

        if (source := self._source_for(message)) is not None:
            yield from lists.read_arrays(source, self.extent(message), self.number, self.code)
        elif (kept := message._given.get(self.name)) is not None:
            for at in range(0, len(kept), _BATCH):
                yield np.array(kept[at : at + _BATCH], lists.NUMPY_TYPE[self.code])

    def count(self, message: Message) -> int:
        if (source := self._source_for(message)) is None:
            return len(message._given.get(self.name) or ())
        return lists.count_numbers(source, self.extent(message), self.number, self.code)

    def batches(self, message: Message) -> Iterator[Sequence[T]]:
        if not self.is_long(message):
            return iter([self.__get__(message)])
        return (part.tolist() for part in self.arrays(message))

    def region(self, message: Message) -> Region | None:
        """The bytes of floats that are stored as one packed record: a little-endian array."""
        source = self._source_for(message)
        if source is None or self.code not in "fd":
            return None
        found = message._fields_found()
        if self.packed_key not in found or self.key in found:
            return None
        first, last, start, end = found[self.packed_key]
        whole_floats = (end - start) % struct.calcsize(self.code) == 0
        return source.whole.part(start, end) if first == last and whole_floats else None

    def array(self, message: Message) -> Array:
        import numpy as np

        return np.concatenate([np.empty(0, lists.NUMPY_TYPE[self.code]), *self.arrays(message)])

    def accept(self, value: Iterable[Any]) -> Any:
        if isinstance(value, (str, bytes)):
            raise self.wrong(value, "a list of numbers")
        try:
            if is_array(value):
                return array(self.code, self._array_bytes(value))
            return array(self.code, list(value))
        except OverflowError:
            raise ValueError(f"a value is out of range for {self.proto}") from None

    def _array_bytes(self, value: Any) -> bytes:
        import numpy as np

        if value.ndim != 1:
            raise ValueError(f"{self.proto} takes one dimension, not shape {value.shape}")
        integers = lists.WIRE_TYPE[self.code] == VARINT
        if value.size and value.dtype.kind not in ("biu" if integers else "biufV"):
            raise TypeError(f"{self.proto} cannot hold an array of {value.dtype}")
        if integers and value.size:
            array(self.code, [int(value.min()), int(value.max())])  # overflows if they do not fit
        with np.errstate(over="ignore"):
            return bytes(value.astype(self.code).tobytes())

    def present(self, kept: Any) -> tuple[T, ...]:
        return tuple(kept)

    def encode(self, kept: Any) -> bytes:
        if not self._packed or not kept:
            return lists.encode_numbers(kept, self.tag)
        data = lists.encode_numbers(kept, b"")
        return varint(self.packed_key) + varint(len(data)) + data

    def same(self, one: Message, other: Message) -> bool:
        # Floats are compared as bytes, so that NaN equals itself.
        if not (self.is_long(one) or self.is_long(other)):
            first, second = getattr(one, self.name), getattr(other, self.name)
            if not first or self.code not in "fd":
                return bool(first == second)
            return array(self.code, first).tobytes() == array(self.code, second).tobytes()
        mine, theirs = ((part.tobytes() for part in self.arrays(m)) for m in (one, other))
        return self._same_records(one, other) or same_pieces(mine, theirs)
