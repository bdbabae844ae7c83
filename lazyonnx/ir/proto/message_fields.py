"""The kinds of field that hold messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

from ...wire.lists import text_pairs
from ...wire.outline import Outline
from ...wire.scalars import varint
from ...wire.scan import SMALL_RECORD, clip, payloads
from .lists import ByName, Listed, Messages, Spliced, Stream, Views
from .message import Holder, M, Message
from .scalar_fields import Integer, Text
from .source import Source

T = TypeVar("T")

NO_MESSAGES: Messages[Any] = Listed()


class One(Holder[T]):
    """A singular message, or None. `oneof` has the numbers of the fields that exclude it."""

    repeated = False

    def __init__(self, number: int, kind: str, proto: str = "", oneof: Iterable[int] = ()) -> None:
        super().__init__(number, kind, proto)
        self._others = [other << 3 | self.key & 7 for other in oneof if other != number]

    def read(self, message: Message, source: Source) -> Any:
        found = message._fields_found()
        if self.key not in found:
            return None
        first, last, start, end = found[self.key]
        # Setting one field of a oneof clears what the others held.
        first = max([first, *(found[other][3] for other in self._others if other in found)])
        if first > last:
            return None
        spans: Sequence[int] = (start, end)
        if first < last:
            parts = payloads(source, clip(message._spans, first, end), self.key)
            spans = tuple(chain.from_iterable(parts))
        return self.kind._view(source, spans, message._inner_depth())

    def accept(self, value: Any) -> Any:
        return next(self.checked([value]))

    def children(self, message: Message) -> Sequence[Any]:
        child = self.__get__(message)
        return () if child is None else (child,)


class _Repeated(Holder[T]):
    """A list of messages. A `long` one is read lazily, and streamed if given as a generator."""

    def __init__(self, number: int, kind: str, proto: str = "", *, long: bool = False) -> None:
        super().__init__(number, kind, proto)
        self.long = long

    def read_all(self, message: Message, source: Source) -> Messages[Any]:
        # Looking for the field's extent first would put a whole pass before the first item.
        outline = message._outline() if self.long and not message._is_small else None
        spans = message._spans if outline and not outline.is_scanned else self.extent(message)
        if not spans:
            return NO_MESSAGES
        kind, depth = self.kind, message._inner_depth()
        if self.long:
            from ..decoder import decoder_of  # which imports the messages that use this module

            outline = outline or Outline(source, spans, self.keys)
            return Views(decoder_of(source), spans, self.key, kind, depth, outline)
        return Listed(
            [kind._view(source, span, depth) for span in payloads(source, spans, self.key)]
        )

    def accept_all(self, value: Any) -> Messages[Any]:
        if isinstance(value, (Views, Stream)) and self.long and value.kind is self.kind:
            return value
        if isinstance(value, Spliced) and self.long:
            return Spliced([*map(self.accept_all, value.parts)], value.which, value.positions)
        if isinstance(value, Iterator) and self.long:
            return Stream(value, self)
        if isinstance(value, Message) or not isinstance(value, Iterable):
            raise self.wrong(value, f"a list of {self.kind.__name__}")
        return Listed(self.checked(value))


class Many(_Repeated[Messages[M]]):
    default = NO_MESSAGES

    def read(self, message: Message, source: Source) -> Messages[M]:
        return self.read_all(message, source)

    def accept(self, value: Any) -> Messages[M]:
        return self.accept_all(value)

    def children(self, message: Message) -> Messages[M]:
        return self.__get__(message)


class Named(_Repeated[Mapping[str, M]]):
    """Messages by name. Of a dict that is given, `from_items` makes the messages."""

    def __init__(
        self,
        number: int,
        kind: str,
        proto: str,
        from_items: Callable[[Mapping[str, Any]], Iterable[M]],
        *,
        long: bool = False,
    ) -> None:
        super().__init__(number, kind, proto, long=long)
        self._from_items = from_items
        self.default = ByName(NO_MESSAGES, proto)

    def read(self, message: Message, source: Source) -> Mapping[str, M]:
        messages = self.read_all(message, source)
        return self.default if messages is NO_MESSAGES else ByName(messages, self.proto)

    def accept(self, value: Any) -> Mapping[str, M]:
        if isinstance(value, ByName):
            value = value.messages
        elif isinstance(value, Mapping):
            value = self._from_items(value)
        return ByName(self.accept_all(value), self.proto)

    def children(self, message: Message) -> Messages[M]:
        return getattr(message, self.name).messages  # type: ignore[no-any-return]

    def same(self, one: Message, other: Message) -> bool:
        return self.children(one) == self.children(other)


class _Frozen(dict[str, T]):
    """A dict that cannot be changed. Unlike a mapping proxy, it pickles and goes into JSON."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("messages are immutable; give a new mapping to replace()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Entry(Message):
    __slots__ = ()
    key = Text(1)
    value = Text(2)


class _Opset(Message):
    __slots__ = ()
    key = Text(1, "domain")
    value = Integer(2, int, proto="version")


class Pairs(_Repeated[Mapping[str, T]]):
    """A list of key and value messages, seen as a mapping. The last of a repeated key wins."""

    default: Any = _Frozen()

    def __init__(self, number: int, proto: str = "", kind: str = "_Entry") -> None:
        super().__init__(number, kind, proto)

    def read(self, message: Message, source: Source) -> Mapping[str, T]:
        spans = self.extent(message)
        if not spans:
            return self.default  # type: ignore[no-any-return]
        message._inner_depth()
        if len(spans) == 2 and (plain := self.read_plain(source, *spans)) is not None:
            return plain
        pairs = {self.spell(e.key): e.value for e in self.read_all(message, source)}
        return _Frozen(pairs)

    def read_plain(self, source: Source, start: int, end: int) -> Mapping[str, T] | None:
        """The pairs of text in a range, if it is short and holds nothing else."""
        if self._kind != "_Entry" or end - start >= SMALL_RECORD:
            return None
        pairs: Any = _Frozen(text_pairs(source.sliceable()[start:end], self.key))
        return pairs or None

    def accept(self, value: Any) -> dict[str, T]:
        if not isinstance(value, Mapping):
            raise self.wrong(value, "a mapping")
        key, item = self.kind.key, self.kind.value
        return {key.accept(name): item.accept(value[name]) for name in value}

    def present(self, kept: dict[str, T]) -> Mapping[str, T]:
        return _Frozen({self.spell(key): value for key, value in kept.items()})

    def encode(self, kept: dict[str, T]) -> bytes:
        entries = (self.kind.key.encode(k) + self.kind.value.encode(v) for k, v in kept.items())
        return b"".join(self.tag + varint(len(entry)) + entry for entry in entries)

    def spell(self, key: str) -> str:
        return key


def message_fields(message: Message) -> list[Holder[Any]]:
    """The fields whose values are messages. A mapping's entries are messages only on the wire."""
    return [
        f for f in message._field_map.values() if isinstance(f, Holder) and not isinstance(f, Pairs)
    ]


class Metadata(Pairs[str]):
    def __init__(self, number: int) -> None:
        super().__init__(number, "metadata_props")


class Opsets(Pairs[int]):
    """Versions by domain. "ai.onnx" is another spelling of ""."""

    def __init__(self, number: int) -> None:
        super().__init__(number, "opset_import", "_Opset")

    def spell(self, key: str) -> str:
        return "" if key == "ai.onnx" else key
