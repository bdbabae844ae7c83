"""Lists of messages: in a file, given by hand, or spliced from those."""

from __future__ import annotations

import operator
import sys
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import chain, groupby, zip_longest
from types import GeneratorType
from typing import Any, ClassVar, overload
from weakref import WeakSet

from ... import ints
from ...errors import LazyOnnxError, MissingNameError
from ...ints import Ints
from ...wire.lists import read_last_text
from ...wire.outline import FEWEST_IN_BULK, SLAB, Outline, Records
from ...wire.scan import Spans, scan
from .message import Holder, M, represent
from .source import STOP_BITS, Source

_SINGLES_IN_A_BATCH = 256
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
        return joined(self, other) if isinstance(other, (Messages, tuple, list)) else NotImplemented

    def __radd__(self, other: tuple[M, ...]) -> Messages[M]:
        # Python would call this for `a_list += messages` too, and the list would not grow.
        return joined(other, self) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return represent(self)

    def _ipython_key_completions_(self) -> list[str]:
        try:
            return [name for name in self._names(keep_offsets=False) if name]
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

    def _names(self, keep_offsets: bool) -> Iterator[str]:
        """The `name` of every message. With `keep_offsets`, a lookup by position comes next."""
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
        self, source: Source, spans: Spans, key: int, kind: type[M], depth: int, outline: Outline
    ) -> None:
        self.source, self.key, self.kind, self.depth = source, key, kind, depth
        self._spans, self._outline = spans, outline
        self._records: Records | None = None
        self.contents: Ints | None = None
        """The flags that `contents.contents_at` has found so far."""
        self._kept: dict[int, M] = {}

    def __iter__(self) -> Iterator[M]:
        if self._outline.is_scanned:
            count = len(self)
            slabs = (ints.counting(at, min(count, at + SLAB)) for at in range(0, count, SLAB))
            return chain.from_iterable(map(self.at, slabs))
        return chain.from_iterable(self._batches())

    def __len__(self) -> int:
        return len(self.records.ends)

    def __bool__(self) -> bool:
        return len(self) > 0 if self._outline.is_scanned else any(True for _ in self._scanned())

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
        return self.kind._view(source, (start, records.ends[position]), self.depth)

    def kept(self, position: int) -> M:
        message = self.item(position)
        return self._kept.setdefault(position, message) if len(self._kept) < _MOST_KEPT else message

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def at(self, positions: Ints) -> Iterator[M]:
        if len(positions) < FEWEST_IN_BULK or "numpy" not in sys.modules:
            return super().at(positions)
        return chain.from_iterable(
            map(self.item, batch)
            if bounds is None
            else self.kind._views(self.source, bounds, self.depth)
            for batch, bounds in self.records.batches(self.source, positions)
        )

    def _names(self, keep_offsets: bool) -> Iterator[str]:
        if "name" not in self.kind._field_map:
            return super()._names(keep_offsets)
        return chain.from_iterable(self._name_batches(keep_offsets))

    def _name_batches(self, keep_offsets: bool) -> Iterator[list[str]]:
        """Names are read from the bytes, without making the messages."""
        source, key = self.source, self.kind._field_map["name"].key
        records = Records(source) if keep_offsets and not self._outline.is_scanned else None
        singles: list[str] = []
        for found, at, value, end in scan(source, self._spans):
            if found != self.key:
                continue
            if records is not None:
                records.add(at, value, end)
            if type(value) is int:
                singles.append(read_last_text(source, value, end, key))
                if len(singles) == _SINGLES_IN_A_BATCH:
                    yield singles
                    singles = []
                continue
            from ...wire.table import Table

            table = Table(source.buffer, value)
            texts = table.last_texts(key)
            for row in table.irregular.nonzero()[0].tolist():
                start, stop = value[:, row].tolist()
                texts[row] = read_last_text(source, start, stop, key)
            yield singles + texts
            singles = []
        yield singles
        if records is not None:
            self._records = records

    def _scanned(self) -> Iterator[tuple[Any, int]]:
        wanted = self.key
        return ((v, end) for key, _, v, end in scan(self.source, self._spans) if key == wanted)

    def _batches(self) -> Iterator[Iterable[M]]:
        kind, source, depth = self.kind, self.source, self.depth
        for value, end in self._scanned():
            if type(value) is int:
                yield (kind._view(source, (value, end), depth),)
            else:
                yield kind._views(source, value, depth)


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
        return iter(selected(self, positions))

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


def selected(messages: Sequence[M], positions: Ints) -> Messages[M]:
    """The messages at these positions, in this order."""
    if isinstance(messages, Views):
        return Spliced([messages], ints.filled(0, len(positions)), positions)
    if isinstance(messages, Spliced):
        which, places = (
            ints.take(each, positions) for each in (messages.which, messages.positions)
        )
        return Spliced(messages.parts, which, places)
    return Listed(map(tuple(messages).__getitem__, positions))


def joined(*lists: Sequence[M]) -> Messages[M]:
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


def spliced(messages: Sequence[M], changes: Mapping[int, Sequence[M]]) -> Messages[M]:
    """`messages` with the one at each position of `changes` replaced by any number of others."""
    count, done = len(messages), 0
    order, added = ints.vector(), list[M]()
    for position in sorted(changes):
        order += ints.counting(done, position)
        order.extend(range(count + len(added), count + len(added) + len(changes[position])))
        added += changes[position]
        done = position + 1
    order += ints.counting(done, count)
    return selected(joined(messages, added), order)


# A list of messages, seen as a mapping from their names.


class ByName(Mapping[str, M]):
    """Messages by their names, in file order. A name that repeats is listed each time, and
    looking it up gives the last, as it does in `onnx`."""

    def __init__(self, messages: Messages[M], noun: str) -> None:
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
        return self.messages._names(keep_offsets=False)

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

    def _all_positions(self) -> dict[str, int]:
        if self._positions is None:
            names = self.messages._names(keep_offsets=True)
            self._positions = {name: at for at, name in enumerate(names)}
        return self._positions


class _Values(ValuesView[Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping.messages)


class _Items(ItemsView[str, Any]):
    _mapping: ByName[Any]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((message.name, message) for message in self._mapping.messages)


# Lists that are given as generators, which can be drawn only once.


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
