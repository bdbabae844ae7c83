"""Lists of messages: in a file, given by hand, spliced from those, or drawn from a generator."""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import chain, groupby, starmap, zip_longest
from types import GeneratorType
from typing import TYPE_CHECKING, Any, ClassVar, overload
from weakref import WeakSet

from ... import ints
from ...errors import LazyOnnxError, MissingNameError
from ...ints import Ints
from ...wire.lists import read_last_text
from ...wire.outline import Outline, Records, one_run, runs
from ...wire.scalars import encode_text, varint
from ...wire.scan import SMALL_RECORD, Spans
from .message import Holder, M, represent
from .source import STOP_BITS

if TYPE_CHECKING:
    from ..decoder import Decoder

Span = tuple[int, int]

# A search for one name takes a twentieth of the time that a table of all names does, or more.
_MOST_SEARCHES = 3
# A node with the indexes of two small subgraphs takes about 20 kB.
_MOST_KEPT = 1024


class Messages(Sequence[M]):
    """A repeated field. It takes a name as well as a position, and `+` joins it with any list."""

    @overload
    def __getitem__(self, position: int | str) -> M: ...
    @overload
    def __getitem__(self, position: slice) -> Messages[M]: ...
    def __getitem__(self, position: int | str | slice) -> M | Messages[M]:
        if isinstance(position, str):
            return self._by_name[position]
        count = len(self)
        if isinstance(position, slice):
            return Listed(self.at(ints.vector(range(count)[position])))
        if not -count <= operator.index(position) < count:
            raise IndexError(f"index {position} is out of range for {count} items")
        return self.item(position % count)

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            return item in self._by_name
        return any(message == item for message in self)

    def __add__(self, other: Sequence[M]) -> Messages[M]:
        is_list = isinstance(other, (Messages, tuple, list))
        return join_lists(self, other) if is_list else NotImplemented

    def __radd__(self, other: tuple[M, ...]) -> Messages[M]:
        # Python would call this for `a_list += messages` too, and the list would not grow.
        return join_lists(other, self) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return represent(self)

    def _ipython_key_completions_(self) -> list[str]:
        try:
            return [name for name in self._names() if name]
        except (LazyOnnxError, ValueError, AttributeError):  # damaged, closed, or without names
            return []

    def item(self, position: int) -> M:
        """The message at a position that is known to be in range."""
        raise NotImplementedError

    def kept(self, position: int) -> M:
        """`item`, as the same object each time, so that what is learned of it is not lost."""
        return self.item(position)

    def at(self, positions: Ints) -> Iterator[M]:
        """The messages at positions that are known to be in range."""
        return map(self.item, positions)

    def _names(self) -> Iterator[str]:
        """The `name` of every message."""
        return map(operator.attrgetter("name"), self)

    @cached_property
    def _by_name(self) -> ByName[M]:
        return ByName(self, "item")


class Listed(Messages[M], tuple[M, ...]):  # type: ignore[misc]
    """Messages that are held in memory. It is a tuple, and compares and hashes as one."""

    __len__, __iter__ = tuple.__len__, tuple.__iter__
    item = tuple.__getitem__  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return Listed, (tuple(self),)


class Lazy(Messages[M]):
    """Compares like the tuple that a hand-built message would hold."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (Lazy, tuple, list)):
            return NotImplemented
        return self is other or all(a == b for a, b in zip_longest(self, other))


class Views(Lazy[M]):
    """The messages of one field of a view. Iterating keeps nothing; indexing keeps offsets."""

    def __init__(
        self, decoder: Decoder, spans: Spans, key: int, kind: type[M], depth: int, outline: Outline
    ) -> None:
        self.source, self.key, self.kind, self.depth = decoder.source, key, kind, depth
        self._decoder, self._spans, self._outline = decoder, spans, outline
        self._records: Records | None = None
        self.contents: Ints | None = None
        """The flags that `flags.contents_at` has found so far."""
        self._kept: dict[int, M] = {}

    def __iter__(self) -> Iterator[M]:
        spans: Iterable[Span]
        if self._kept:
            return self.at(range(len(self)))
        if self._outline.is_scanned:
            spans = self._visiting(zip(self.records.starts, self.records.ends, strict=True))
        elif run := one_run(self.source, self._spans, self.key):
            spans = zip(*run, strict=True)
        else:
            spans = chain.from_iterable(self._span_batches())
        return self._decoder.views(self.kind, spans, self.depth)

    def __len__(self) -> int:
        return len(self.records.ends)

    def __bool__(self) -> bool:
        return len(self) > 0 if self._outline.is_scanned else any(True for _ in self._runs())

    @property
    def records(self) -> Records:
        if self._records is None:
            self._records = self._outline.records(self.key)
        return self._records

    def item(self, position: int) -> M:
        if position in self._kept:
            return self._kept[position]
        records, source = self.records, self.source
        if (start := records.starts[position]) >> STOP_BITS != source.last_stop:
            source.visit(start)
        (message,) = self._decoder.views(self.kind, [(start, records.ends[position])], self.depth)
        return message

    def kept(self, position: int) -> M:
        message = self.item(position)
        return self._kept.setdefault(position, message) if len(self._kept) < _MOST_KEPT else message

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def at(self, positions: Iterable[int]) -> Iterator[M]:
        if self._kept:
            return map(self.item, positions)
        return self._decoder.views(self.kind, self._spans_at(positions), self.depth)

    def last_named(self, name: str) -> int | None:
        """The position of the last message with this name. Only those that spell it are read."""
        source, starts, ends = self.source, self.records.starts, self.records.ends
        key, text, stop = self.kind._field_map["name"].key, encode_text(name), len(starts)
        # A short name is part of many others, so look for it after the last byte of its length.
        # That is 0 if the length is padded. An empty name may have no record at all.
        spellings = [varint(len(text))[-1:] + text, b"\0" + text] if text else [b""]
        while stop:
            first = bisect_left(starts, ends[stop - 1] - SMALL_RECORD, 0, stop - 1)
            alone = first == stop - 1  # and so perhaps a weight, which must not be searched
            data = b""
            if not alone:
                source.visit(starts[first])
                data = source.sliceable()[starts[first] : ends[stop - 1]]
            if alone or (text in data and any(each in data for each in spellings)):
                for at in reversed(range(first, stop)):
                    if read_last_text(source, starts[at], ends[at], key) == name:
                        return at
            stop = first
        return None

    def _names(self) -> Iterator[str]:
        if "name" not in self.kind._field_map:
            return super()._names()
        return chain.from_iterable(starmap(self._names_in, self._runs()))

    def _names_in(self, starts: Any, ends: Any) -> list[str]:
        """Names are read from the bytes, without making the messages."""
        source, key = self.source, self.kind._field_map["name"].key
        if type(starts) is list:
            if len(starts) > 1 and _are_near(starts, ends):
                views = self._decoder.views(self.kind, zip(starts, ends, strict=True), self.depth)
                return [message.name for message in views]  # type: ignore[attr-defined]
            return [read_last_text(source, *span, key) for span in zip(starts, ends, strict=True)]
        from ...wire.table import Table

        table = Table(source.buffer, (starts, ends))
        texts = table.last_texts(key)
        for row in table.irregular.nonzero()[0].tolist():
            texts[row] = read_last_text(source, int(starts[row]), int(ends[row]), key)
        return texts

    def _runs(self) -> Iterator[tuple[Any, Any]]:
        found = runs(self.source, self._spans)
        return ((starts, ends) for key, _, starts, ends in found if key == self.key)

    def _span_batches(self) -> Iterator[Iterable[Span]]:
        for starts, ends in self._runs():
            if type(starts) is not list:
                starts, ends = starts.tolist(), ends.tolist()
            spans = zip(starts, ends, strict=True)
            self.source.visit(starts[0])
            yield spans if _are_near(starts, ends) else self._visiting(spans)

    def _spans_at(self, positions: Iterable[int]) -> Iterator[Span]:
        starts, ends = self.records.starts, self.records.ends
        return self._visiting((starts[at], ends[at]) for at in positions)

    def _visiting(self, spans: Iterable[Span]) -> Iterator[Span]:
        source = self.source
        for span in spans:
            if span[0] >> STOP_BITS != source.last_stop:
                source.visit(span[0])
            yield span


def _are_near(starts: Sequence[int], ends: Sequence[int]) -> bool:
    """Whether a run lies on so few pages that it counts as one visit."""
    return ends[-1] - starts[0] < 1 << STOP_BITS - 1


class Spliced(Lazy[M]):
    """A changed list: item `n` is `parts[which[n]][positions[n]]`.

    A message that is unchanged costs two ints, and the writer copies such messages in runs.
    """

    def __init__(self, parts: Sequence[Messages[M]], which: Ints, positions: Ints) -> None:
        self.parts, self.which, self.positions = tuple(parts), which, positions

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[M]:
        done = 0
        for number, group in groupby(self.which):
            count = sum(1 for _ in group)
            yield from self.parts[number].at(self.positions[done : done + count])
            done += count

    def item(self, position: int) -> M:
        return self.parts[self.which[position]].item(self.positions[position])

    def kept(self, position: int) -> M:
        return self.parts[self.which[position]].kept(self.positions[position])

    def at(self, positions: Ints) -> Iterator[M]:
        return iter(select_at(self, positions))

    def places_of(self, part: int) -> Ints:
        """Where in this list the items of one part are."""
        return ints.where(lambda number: number == part, self.which)


def as_spliced(messages: Sequence[M]) -> Spliced[M]:
    if isinstance(messages, Spliced):
        return messages
    part = messages if isinstance(messages, (Views, Listed)) else Listed(messages)
    return Spliced([part], ints.filled(0, len(part)), ints.counting(0, len(part)))


def is_stored(messages: Iterable[Any]) -> bool:
    """Whether a list is records of a source, with or without changes."""
    return isinstance(messages, (Views, Spliced))


def select_at(messages: Sequence[M], positions: Ints) -> Messages[M]:
    """The messages at these positions, in this order."""
    if isinstance(messages, Views):
        return Spliced([messages], ints.filled(0, len(positions)), positions)
    if isinstance(messages, Spliced):
        which, places = (
            ints.take(each, positions) for each in (messages.which, messages.positions)
        )
        return Spliced(messages.parts, which, places)
    return Listed(map(tuple(messages).__getitem__, positions))


def join_lists(*lists: Sequence[M]) -> Messages[M]:
    """Several lists as one."""
    if not any(map(is_stored, lists)):
        return Listed(chain(*lists))
    held: list[M] = []
    stored: dict[int, tuple[int, Messages[M]]] = {}
    which, positions = ints.vector(), ints.vector()
    for each in map(as_spliced, lists):
        # All that is held in memory becomes part 0, so that parts do not pile up edit by edit.
        numbers, shifts = ints.vector(), ints.vector()
        for part in each.parts:
            if isinstance(part, Views):
                numbers.append(stored.setdefault(id(part), (len(stored) + 1, part))[0])
                shifts.append(0)
            else:
                numbers.append(0)
                shifts.append(len(held))
                held += part
        which += ints.take(numbers, each.which)
        positions += ints.apply(operator.add, each.positions, ints.take(shifts, each.which))
    return Spliced([Listed(held), *(part for _, part in stored.values())], which, positions)


def splice_at(messages: Sequence[M], changes: Mapping[int, Sequence[M]]) -> Messages[M]:
    """`messages` with the one at each position of `changes` replaced by any number of others."""
    count, done = len(messages), 0
    order, added = ints.vector(), list[M]()
    for position in sorted(changes):
        order += ints.counting(done, position)
        order.extend(range(count + len(added), count + len(added) + len(changes[position])))
        added += changes[position]
        done = position + 1
    order += ints.counting(done, count)
    return select_at(join_lists(messages, added), order)


def overwrite_at(messages: Sequence[M], positions: Ints, *new: Sequence[M]) -> Messages[M]:
    """`messages` with those of the lists `new`, one after another, at these positions."""
    count = len(messages)
    order = ints.counting(0, count)
    ints.put(order, positions, ints.counting(count, count + len(positions)))
    return select_at(join_lists(messages, *new), order)


class ByName(Mapping[str, M]):
    """Messages by their names, in file order. A name that repeats is listed each time, and
    looking it up gives the last, as it does in `onnx`."""

    def __init__(self, messages: Messages[M], noun: str) -> None:
        self.messages = messages
        self._noun = noun
        self._positions: dict[str, int] | None = None
        self._searches = 0

    def __getitem__(self, name: str) -> M:
        position = self._position(name)
        if position is None:
            raise MissingNameError(name, self._noun, self._all_positions().keys)
        return self.messages.item(position)

    def __contains__(self, name: object) -> bool:
        return self._position(name) is not None

    def __iter__(self) -> Iterator[str]:
        return self.messages._names()

    def __len__(self) -> int:
        return len(self.messages)

    def __bool__(self) -> bool:
        return bool(self.messages)

    def __repr__(self) -> str:
        return represent(self)

    def _ipython_key_completions_(self) -> list[str]:
        return self.messages._ipython_key_completions_()

    def values(self) -> ValuesView[M]:
        return _Values(self)

    def items(self) -> ItemsView[str, M]:
        return _Items(self)

    def _position(self, name: Any) -> int | None:
        if self._positions is not None:
            return self._positions.get(name)
        messages = self.messages
        if isinstance(messages, Views) and self._searches < _MOST_SEARCHES and _is_plain(name):
            self._searches += 1
            if "name" in messages.kind._field_map:
                return messages.last_named(name)
        return self._all_positions().get(name)

    def _all_positions(self) -> dict[str, int]:
        if self._positions is None:
            self._positions = {name: at for at, name in enumerate(self.messages._names())}
        return self._positions


def _is_plain(name: object) -> bool:
    return isinstance(name, str) and name.isascii()


class Distinct(ByName[M]):
    """A few messages with distinct names. A dict lists them, ten times sooner than `ByName`."""

    def __init__(self, messages: dict[str, M], noun: str) -> None:
        self.messages, self._noun = Listed(messages.values()), noun
        self._positions, self._searches = None, 0
        self.values, self.items = messages.values, messages.items  # type: ignore[method-assign]


class _Values(ValuesView[Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping.messages)


class _Items(ItemsView[str, Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((message.name, message) for message in self._mapping.messages)


class Stream(Lazy[M]):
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

    def __repr__(self) -> str:
        return f"<{self._field.name} from a generator>"

    def _ipython_key_completions_(self) -> list[str]:
        return []

    def item(self, position: int) -> M:
        len(self)
        return self._kept[position]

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
