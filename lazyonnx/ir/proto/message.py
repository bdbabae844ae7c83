"""What all messages share: fields declared once, lazy reading, and `replace`.

A message is a range of a source, or values that were given by hand, or both: `replace` lays given
values over a range, and the writer copies whatever they do not cover.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

from ...errors import FormatError, near_names
from ...storage.maps import Region
from ...wire.outline import Outline
from ...wire.scalars import LENGTH, varint
from ...wire.scan import SMALL_RECORD, Index, Spans, clip, index
from .source import STOP_BITS, Source

T = TypeVar("T")

MAX_DEPTH = 128
"""How deep messages may nest. Protobuf's own parsers stop at 100."""

MAX_NESTING = MAX_DEPTH // 3
"""How deep subgraphs may nest: each level is a node, an attribute and a graph."""

NOTHING: Mapping[Any, Any] = MappingProxyType({})
KINDS: dict[str, type[Message]] = {}
_TOO_DEEP = f"messages are nested more than {MAX_DEPTH} deep"


if TYPE_CHECKING:  # a type checker would take a property's setter as leave to assign
    _Property = object
else:
    _Property = property


class Field(_Property, Generic[T]):
    """One field of a message: its number and kind, and how it is read, checked and encoded."""

    default: Any = None
    cached = False
    long = False
    """Whether a real model may have very many records of this field."""

    def __init__(self, number: int, wire_type: int, proto: str = "") -> None:
        self.number = number
        self.key = number << 3 | wire_type
        self.keys: tuple[int, ...] = (self.key,)
        self.tag = varint(self.key)
        self.proto = proto

    def doc(self, text: str) -> Self:
        """This field, with the text that `help` shows for it."""
        self.__doc__ = text
        return self

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.proto = self.proto or name.lstrip("_")
        # Python calls a property's getter in half the time that it takes for a `__get__` method.
        property.__init__(self, self.make_getter(), self._refuse, doc=self.__doc__)  # type: ignore[arg-type]

    if TYPE_CHECKING:

        @overload
        def __get__(self, message: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self, message: Message, owner: type | None = None) -> T: ...
        def __get__(self, message: Message | None, owner: type | None = None) -> Any: ...

    def _refuse(self, message: Message, value: object) -> None:
        raise AttributeError(f"{type(message).__name__} is immutable; use replace({self.name}=...)")

    def make_getter(self) -> Callable[[Any], Any]:
        """The function that gives a message's value of this field."""
        name, find = self.name, self.find

        def get(message: Message) -> Any:
            known = message._cache
            return known[name] if known is not None and name in known else find(message)

        return get

    def find(self, message: Message) -> Any:
        """The value that was given, or else the one in the source."""
        if self.name in message._given:
            given = message._given[self.name]
            return self.default if given is None else self.present(given)
        source = message._source
        if source is None:
            return self.default
        if (offset := message._spans[0]) >> STOP_BITS != source.last_stop:
            source.visit(offset)
        if not self.cached:
            return self.read(message, source)
        if message._cache is None:
            message._cache = {}
        return message._cache.setdefault(self.name, self.read(message, source))

    def is_set(self, message: Message) -> bool:
        """Whether the message has this field at all, even as a default value."""
        if self.name in message._given:
            return message._given[self.name] is not None
        return any(key in message._fields_found() for key in self.keys)

    def extent(self, message: Message) -> Spans:
        """The part of a view from this field's first record to its last."""
        found = message._fields_found()
        if len(self.keys) == 1:
            entry = found.get(self.key)
            return () if entry is None else clip(message._spans, entry[0], entry[3])
        entries = [found[key] for key in self.keys if key in found]
        if len(entries) == 1:
            return clip(message._spans, entries[0][0], entries[0][3])
        if not entries:
            return ()
        return clip(message._spans, min(e[0] for e in entries), max(e[3] for e in entries))

    def read(self, message: Message, source: Source) -> T:
        """Decode the field from a view."""
        raise NotImplementedError

    def accept(self, value: Any) -> Any:
        """Check a value that is given by hand, and return the form to keep."""
        raise NotImplementedError

    def present(self, kept: Any) -> Any:
        """What a caller sees of a kept value: the same as a view would give."""
        return kept

    def encode(self, kept: Any) -> bytes:
        """A kept value as whole records. Fields that hold messages leave this to the writer."""
        raise NotImplementedError

    def same(self, one: Message, other: Message) -> bool:
        return bool(getattr(one, self.name) == getattr(other, self.name))

    def wrong(self, value: Any, wanted: str) -> TypeError:
        return TypeError(f"{self.name.lstrip('_')} takes {wanted}, not {type(value).__name__}")


class Message:
    """An immutable protobuf message. Two are equal when all their known fields are."""

    __slots__ = ("_cache", "_depth", "_given", "_index", "_source", "_spans")

    _field_map: ClassVar[dict[str, Field[Any]]] = {}
    """By name. Were it called `_fields`, `help` would list private members, as for a namedtuple."""
    _by_key: ClassVar[dict[int, Field[Any]]] = {}
    _shown: ClassVar[tuple[str, ...]] = ()
    _tensor_fields: ClassVar[tuple[str, ...]] = ()
    """The fields under which there can be a tensor, at any depth."""
    _long_keys: ClassVar[tuple[int, ...]] = ()

    _source: Source | None
    _spans: Spans
    _depth: int
    _given: Mapping[str, Any]
    _index: Index | None
    _cache: dict[str, Any] | None
    """The fields that are decoded already, and what else `_remember` has kept."""

    def __init_subclass__(cls) -> None:
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}
        cls._field_map = dict(
            sorted({**cls._field_map, **own}.items(), key=lambda item: item[1].number)
        )
        cls._by_key = {key: field for field in cls._field_map.values() for key in field.keys}
        cls._long_keys = tuple(field.key for field in cls._field_map.values() if field.long)
        KINDS.setdefault(cls.__name__, cls)

    def __init__(self, **fields: Any) -> None:
        self._start(None, (), 0, self._accept({k: v for k, v in fields.items() if v is not None}))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` set. None clears one.

        All else is kept, byte for byte. Raises TypeError for a field that the message lacks, or a
        value of the wrong type.

        >>> lx.Node("Relu", ["x"], ["y"]).replace(name="first").name
        'first'
        """
        given = {**self._given, **self._accept(changes)}
        changed = object.__new__(type(self))
        changed._start(self._source, self._spans, self._depth, given, self)
        if self._long_keys and self._source is not None:
            # Finding the records again would take a pass over the graph.
            known = self._cache or {}
            kept = (name for name in self._field_map if name in known and name not in given)
            changed._cache = {name: known[name] for name in kept}
            changed._cache["outline"] = self._outline()
        return changed

    def _start(
        self,
        source: Source | None,
        spans: Spans,
        depth: int,
        given: Mapping[str, Any],
        base: Self | None = None,
    ) -> None:
        """Fill the slots. `base` is a message over the same bytes, whose decoding is reused."""
        self._source = source
        self._spans = spans
        self._depth = depth
        self._given = given
        self._index = None if base is None else base._index
        self._cache = None

    @classmethod
    def _view(cls, source: Source, spans: Spans, depth: int) -> Self:
        message = cls.__new__(cls)
        message._start(source, spans, depth, NOTHING)
        return message

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        """Check values given by hand. A subclass may first turn its own keywords into fields."""
        accepted = {}
        for name, value in values.items():
            if name not in self._field_map:
                near = near_names(name, (known for known in self._field_map if known[0] != "_"))
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise TypeError(f"{type(self).__name__} has no field {name!r}{hint}")
            accepted[name] = None if value is None else self._field_map[name].accept(value)
        return accepted

    @property
    def _exists(self) -> bool:
        """Whether `_accept` is serving `replace`, rather than the constructor."""
        return hasattr(self, "_given")

    @property
    def _stored_size(self) -> int:
        spans = self._spans
        return spans[1] - spans[0] if len(spans) == 2 else sum(spans[1::2]) - sum(spans[::2])

    @property
    def _is_small(self) -> bool:
        spans = self._spans
        return len(spans) == 2 and spans[1] - spans[0] < SMALL_RECORD

    def _fields_found(self) -> Index:
        if self._index is None:
            if self._source is None:
                self._index = {}
            elif self._long_keys and not self._is_small:
                self._index = self._outline().index()
            else:
                self._index = index(self._source, self._spans)
        return self._index

    def _outline(self) -> Outline:
        source = self._source
        assert source is not None
        return self._remember("outline", lambda: Outline(source, self._spans, self._long_keys))

    def _remember(self, name: str, make: Callable[[], T]) -> T:
        if self._cache is None:
            self._cache = {}
        if name not in self._cache:
            self._cache[name] = make()
        found: T = self._cache[name]
        return found

    def _inner_depth(self) -> int:
        if self._depth >= MAX_DEPTH:
            raise self._error(_TOO_DEEP)
        return self._depth + 1

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(_TOO_DEEP)

    def _check_nesting(self, nesting: int) -> None:
        if nesting > MAX_NESTING:
            raise self._error(f"subgraphs are nested more than {MAX_NESTING} deep")

    def _error(self, reason: str) -> FormatError:
        """An error at this message's place in its file."""
        if self._source is None:
            return FormatError(reason)
        return self._source.error(reason, self._spans[0])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message) or type(other) is not type(self):
            return NotImplemented
        untouched = not self._given and not other._given
        if untouched and self._source is other._source and self._spans == other._spans:
            return True
        try:
            return all(field.same(self, other) for field in self._field_map.values())
        except RecursionError:  # only messages that were built by hand can be so deep
            raise self._error(_TOO_DEEP) from None

    def __hash__(self) -> int:
        return hash((type(self), getattr(self, "name", None)))

    def __repr__(self) -> str:
        return represent(self)

    def _repr_html_(self) -> str | None:
        from ..display.notebook import html_of

        return html_of(self)

    def __reduce__(self) -> tuple[Any, ...]:
        given = {
            name: bytes(getattr(self, name)) if isinstance(value, (memoryview, Region)) else value
            for name, value in self._given.items()
        }
        return _restore, (type(self), self._source, self._spans, self._depth, given)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


M = TypeVar("M", bound=Message)


def represent(value: object) -> str:
    """The repr of a message or a list of them. Few programs need that code, so it loads late."""
    from ..display import reprs

    return reprs.represent(value)


def _restore(
    kind: type[M], source: Source | None, spans: Spans, depth: int, given: Mapping[str, Any]
) -> M:
    message = kind.__new__(kind)
    message._start(source, spans, depth, given)
    return message


class Holder(Field[T]):
    """A field that holds messages. Their kind goes by name, because the format is recursive."""

    cached = True
    repeated = True

    def __init__(self, number: int, kind: str, proto: str = "") -> None:
        super().__init__(number, LENGTH, proto)
        self._kind = kind

    @property
    def kind(self) -> type[Any]:
        return KINDS[self._kind]

    def children(self, message: Message) -> Sequence[Any]:
        """The messages that `message` has in this field."""
        raise NotImplementedError

    def checked(self, children: Iterable[Any]) -> Iterator[Any]:
        kind = self.kind
        for child in children:
            if not isinstance(child, kind):
                raise self.wrong(child, kind.__name__)
            yield child


Path = tuple[tuple[Holder[Any], int], ...]
"""The way from a message down to one inside it: at each step a field, and a position in it."""
