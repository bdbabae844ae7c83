"""Repeated messages: lazy ones in a file, streamed ones from a generator, and both by name."""

from __future__ import annotations

import operator
from array import array
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from itertools import chain, zip_longest
from types import GeneratorType
from typing import Any, ClassVar, overload
from weakref import WeakSet

from ..errors import MissingNameError
from ..wire.lists import read_last_text
from ..wire.scan import Spans, scan
from .message import Holder, M, Message
from .source import Source

_SINGLES_IN_A_BATCH = 256


class _Lazy(Sequence[M]):
    """Compares like the tuple that a hand-built message would hold."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (_Lazy, tuple, list)):
            return NotImplemented
        return self is other or all(a == b for a, b in zip_longest(self, other))


class Views(_Lazy[M]):
    """The messages of one field of a view. Iterating keeps nothing; indexing keeps offsets."""

    def __init__(self, source: Source, spans: Spans, key: int, kind: type[M], depth: int) -> None:
        self._source, self._spans, self._key = source, spans, key
        self.kind, self._depth = kind, depth
        self._bounds: array[int] | None = None

    def __iter__(self) -> Iterator[M]:
        return chain.from_iterable(self._batches())

    def __len__(self) -> int:
        return len(self._all_bounds()) // 2

    def __bool__(self) -> bool:
        return any(True for _ in self._records())

    @overload
    def __getitem__(self, position: int) -> M: ...
    @overload
    def __getitem__(self, position: slice) -> tuple[M, ...]: ...
    def __getitem__(self, position: int | slice) -> M | tuple[M, ...]:
        count = len(self)
        if isinstance(position, slice):
            return tuple(self[at] for at in range(count)[position])
        if not -count <= operator.index(position) < count:
            raise IndexError(f"index {position} is out of range for {count} items")
        bounds, at = self._all_bounds(), 2 * (position % count)
        self._source.visit(bounds[at])
        return self.kind._view(self._source, (bounds[at], bounds[at + 1]), self._depth)

    def __repr__(self) -> str:
        return f"<{len(self)} of {self.kind.__name__}>"

    def texts(self, name: str, *, keep_offsets: bool = False) -> Iterator[list[str]]:
        """One string field of every message, in batches, without making the messages."""
        source, key = self._source, self.kind._fields[name].key
        bounds = array("q")
        singles: list[str] = []
        for found, _, value, end in scan(source, self._spans):
            if found != self._key:
                continue
            if type(value) is int:
                if keep_offsets:
                    bounds.append(value)
                    bounds.append(end)
                singles.append(read_last_text(source, value, end, key))
                if len(singles) == _SINGLES_IN_A_BATCH:
                    yield singles
                    singles = []
                continue
            from ..wire.table import Table

            if keep_offsets:
                _extend(bounds, value, end)
            table = Table(source.buffer, value)
            texts = table.last_texts(key)
            for row in table.irregular.nonzero()[0].tolist():
                start, stop = value[:, row].tolist()
                texts[row] = read_last_text(source, start, stop, key)
            yield singles + texts
            singles = []
        yield singles
        if keep_offsets:
            self._bounds = bounds

    def _records(self) -> Iterator[tuple[Any, int]]:
        wanted = self._key
        return ((v, end) for key, _, v, end in scan(self._source, self._spans) if key == wanted)

    def _batches(self) -> Iterator[Iterable[M]]:
        kind, source, depth = self.kind, self._source, self._depth
        for value, end in self._records():
            if type(value) is int:
                yield (kind._view(source, (value, end), depth),)
            else:
                yield kind._views(source, value, depth)

    def _all_bounds(self) -> array[int]:
        if self._bounds is None:
            bounds = array("q")
            for value, end in self._records():
                _extend(bounds, value, end)
            self._bounds = bounds
        return self._bounds


def _extend(bounds: array[int], value: Any, end: int) -> None:
    if type(value) is int:
        bounds.extend((value, end))
    else:
        bounds.frombytes(value.T.astype("q").tobytes())


class Stream(_Lazy[M]):
    """Messages from a generator. Reading keeps them; only `spend` lets them go."""

    def __init__(self, items: Iterator[Any], field: Holder[Any]) -> None:
        self.kind = field.kind
        self._items = Once(items)
        self._field = field
        self._kept: list[M] = []
        self._rest: Iterator[M] | None = None

    def __iter__(self) -> Iterator[M]:
        at = 0
        while at < len(self._kept) or self._draw():
            yield self._kept[at]
            at += 1

    def __len__(self) -> int:
        while self._draw():
            pass
        return len(self._kept)

    def __getitem__(self, position: Any) -> Any:
        len(self)
        found = self._kept[position]
        return tuple(found) if isinstance(position, slice) else found

    def __repr__(self) -> str:
        return f"<{self._field.name} from a generator>"

    def spend(self) -> Iterator[M]:
        """The messages for a writer. Unless some were read before, none is kept."""
        return self._take() if self._rest is None else iter(self)

    def _draw(self) -> bool:
        """Keep one more message, if there is one."""
        rest, self._rest = self._rest or self._take(), None
        # If the generator raises, it stays spent: what came before must not pass for all of it.
        message = next(rest, None)
        self._rest = rest
        if message is not None:
            self._kept.append(message)
        return message is not None

    def _take(self) -> Iterator[M]:
        return self._field.checked(self._items.take(self._field.name))


class Once:
    """An iterator that may be drawn once, so that a second use cannot pass for an empty list."""

    _drawn: ClassVar[WeakSet[Any]] = WeakSet()

    def __init__(self, items: Iterator[Any]) -> None:
        self._unspent = [items]

    def take(self, what: str) -> Iterator[Any]:
        items = self._unspent.pop() if self._unspent else None
        if isinstance(items, GeneratorType):  # the same one may have been given twice
            if items.gi_frame is None or items in self._drawn:
                items = None
            else:
                self._drawn.add(items)
        if items is None:
            raise ValueError(
                f"the generator given for {what} is spent; give a list to use it twice"
            )
        return items


class ByName(Mapping[str, M]):
    """Messages by their names, in file order. A name that repeats is listed each time, and
    looking it up gives the last, as it does in `onnx`."""

    def __init__(self, messages: Sequence[M], noun: str) -> None:
        self.messages = messages
        self._noun = noun
        self._positions: dict[str, int] | None = None

    def __getitem__(self, name: str) -> M:
        positions = self._all_positions()
        if name not in positions:
            raise MissingNameError(name, self._noun, positions.keys)
        return self.messages[positions[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._all_positions()

    def __iter__(self) -> Iterator[str]:
        return self._names(keep_offsets=False)

    def __len__(self) -> int:
        return len(self.messages)

    def __bool__(self) -> bool:
        return bool(self.messages)

    def __repr__(self) -> str:
        return repr(dict(self.items()) if isinstance(self.messages, tuple) else self.messages)

    def values(self) -> ValuesView[M]:
        return _Values(self)

    def items(self) -> ItemsView[str, M]:
        return _Items(self)

    def _names(self, keep_offsets: bool) -> Iterator[str]:
        if isinstance(self.messages, Views):
            return chain.from_iterable(self.messages.texts("name", keep_offsets=keep_offsets))
        return map(_name, self.messages)

    def _all_positions(self) -> dict[str, int]:
        if self._positions is None:
            self._positions = {name: at for at, name in enumerate(self._names(keep_offsets=True))}
        return self._positions


_name: Any = operator.attrgetter("name")


class _Values(ValuesView[Any]):
    _mapping: ByName[Message]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping.messages)


class _Items(ItemsView[str, Any]):
    _mapping: ByName[Message]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((_name(message), message) for message in self._mapping.messages)
