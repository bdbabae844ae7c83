"""Reads one fact about every message of a list into vectors, without keeping the messages.

A long list in a file goes through `wire.table`, and makes no message and no string. Whatever a
table does not find plainly well formed, and every short list, is read message by message.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from ... import ints
from ...errors import FormatError
from ...ints import Ints, Rows
from ...wire.lists import read_last_text
from ...wire.names import Names
from ...wire.outline import SLAB
from ..node import Node
from ..proto.lists import Messages, Spliced, Views, as_spliced, is_stored
from ..proto.message import Field, Message

if TYPE_CHECKING:
    from ...wire.table import Table

IN_BULK_FROM = 128
# Importing numpy takes as long as reading this many nodes singly.
_IN_BULK_IF_UNIMPORTED = 20_000


def in_bulk(*lists: Sequence[Any]) -> bool:
    """Whether these lists are worth reading with numpy."""
    stored = sum(len(each) for each in lists if isinstance(each, (Views, Spliced)))
    return stored >= (IN_BULK_FROM if "numpy" in sys.modules else _IN_BULK_IF_UNIMPORTED)


def names_for(*lists: Sequence[Any]) -> Names:
    """An empty table of names, of the form that suits these lists."""
    if not in_bulk(*lists):
        return Names()
    from ...wire.hashing import HashedNames

    return HashedNames()


class Column:
    """One int for each message. `read_columns` fills it."""

    def __init__(self) -> None:
        self.values = ints.vector()

    def add(self, message: Any) -> None:
        """Add one row. If that raises FormatError, nothing was added."""
        raise NotImplementedError

    def add_unreadable(self) -> None:
        self.values.append(0)

    def add_table(self, table: Table) -> None:
        """Add a row for each message. Those of irregular ones are replaced later."""
        raise NotImplementedError

    def flush(self) -> None:
        """Finish the rows that were added singly."""

    def keep(self, rows: Ints) -> None:
        """Keep these rows, in this order."""
        self.values = ints.take(self.values, rows)


class _NamesColumn(Column):
    """Strings that are read singly wait, since `names` numbers many together far faster."""

    def __init__(self, field: Field[Any], names: Names) -> None:
        super().__init__()
        self._field, self._names = field, names
        self._ids = ints.vector()
        self._waiting: list[str] = []

    def flush(self) -> None:
        if self._waiting:
            self._ids += self._names.add_all(self._waiting)
            self._waiting.clear()


class TextColumn(_NamesColumn):
    """The id in `names` of a string field."""

    def __init__(self, field: Field[Any], names: Names) -> None:
        super().__init__(field, names)
        self.values = self._ids

    def add(self, message: Message) -> None:
        field, source, spans = self._field, message._source, message._spans
        undecoded = message._index is None and message._cache is None and type(message) is not Node
        if source and undecoded and len(spans) == 2 and not message._given:
            self.add_text(read_last_text(source, spans[0], spans[1], field.key))
        else:
            self.add_text(getattr(message, field.name))

    def add_text(self, text: str) -> None:
        self._waiting.append(text)

    def add_unreadable(self) -> None:
        self.add_text("")

    def add_table(self, table: Table) -> None:
        ids = self._names.add_spans(table.buffer, *table.last_spans(self._field.key))
        ints.extend(self._ids, ids)


class TextsColumn(_NamesColumn):
    """The ids in `names` of a repeated string field. `values` counts them."""

    def rows(self) -> Rows:
        return Rows(self.values, self._ids)

    def add(self, message: Message) -> None:
        self._waiting += (texts := getattr(message, self._field.name))
        self.values.append(len(texts))

    def add_table(self, table: Table) -> None:
        counts, starts, ends = table.all_spans(self._field.key)
        ints.extend(self._ids, self._names.add_spans(table.buffer, starts, ends))
        ints.extend(self.values, counts)

    def keep(self, rows: Ints) -> None:
        self._ids = self.rows().take(rows).items
        super().keep(rows)


def read_columns(
    messages: Sequence[Any], *columns: Column, unreadable: list[int] | None = None
) -> None:
    """Fill empty columns in one pass, so that row `n` of each is about `messages[n]`.

    Bad bytes raise FormatError, unless there is a list `unreadable` to take their positions.
    """

    def add_each(positions: Iterable[int], each: Iterable[Message | None]) -> None:
        for done, (position, message) in enumerate(zip(positions, each, strict=False), 1):
            for column in columns:
                try:
                    if message is not None:
                        column.add(message)
                        continue
                except FormatError:
                    if unreadable is None:
                        raise
                column.add_unreadable()
                if unreadable is not None:
                    unreadable.append(position)
            if not done % SLAB:
                flush()
        flush()

    def flush() -> None:
        for column in columns:
            column.flush()

    tolerant = unreadable is not None
    if not is_stored(messages):
        add_each(count(), messages)
        return
    assert isinstance(messages, Messages)
    item = partial(_or_none, messages) if tolerant else messages.item
    if not in_bulk(messages):
        add_each(count(), _each_or_none(messages) if tolerant else messages)
        return
    # Rows are added in whatever order is quickest, and put in the list's order at the end.
    rows, added = ints.filled(0, len(messages)), 0
    for places, table in _batches(messages):
        singles = places
        if table is not None:
            for column in columns:
                column.add_table(table)
            ints.put(rows, places, ints.counting(added, added := added + len(places)))
            singles = ints.take(places, ints.extend(ints.vector(), table.irregular.nonzero()[0]))
        add_each(singles, map(item, singles))
        ints.put(rows, singles, ints.counting(added, added := added + len(singles)))
    if added > len(rows) or ints.where(lambda a, b: a != b, rows, ints.counting(0, added)):
        for column in columns:
            column.keep(rows)


def text_ids(messages: Sequence[Any], field: Field[Any], names: Names) -> Ints:
    """The id in `names` of each message's string field."""
    read_columns(messages, column := TextColumn(field, names))
    return column.values


def _batches(messages: Sequence[Any]) -> Iterator[tuple[Ints, Table | None]]:
    """Positions in the list, each batch with its table if it has one, in the order of the file."""
    import numpy as np

    from ...wire.table import Table

    whole = as_spliced(messages)
    for number, part in enumerate(whole.parts):
        places = whole.places_of(number)
        if not isinstance(part, Views):
            yield places, None
            continue
        positions = ints.take(whole.positions, places)
        if ints.where(lambda a, b: a > b, positions[:-1], positions[1:]):
            order = ints.extend(ints.vector(), np.argsort(ints.view(positions), kind="stable"))
            places, positions = ints.take(places, order), ints.take(positions, order)
        done = 0
        for batch, bounds in part.records.batches(part.source, positions):
            table = None if bounds is None else Table(part.source.buffer, bounds)
            yield places[done : (done := done + len(batch))], table


def _each_or_none(messages: Messages[Any]) -> Iterator[Message | None]:
    done, total = 0, len(messages)
    while done < total:
        try:
            for message in messages.at(ints.counting(done, total)):
                done += 1
                yield message
        except FormatError:
            done += 1
            yield None


def _or_none(messages: Any, position: int) -> Message | None:
    try:
        return messages.item(position)  # type: ignore[no-any-return]
    except FormatError:
        return None
