"""Finds the messages of a list that are alike but for some fields, such as their names.

Large graphs repeat a few operators, attributes and types, so work on one stands for all its like.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ... import ints
from ...errors import FormatError
from ...ints import Ints
from ...wire.excerpts import without_fields
from ...wire.scalars import decode_text
from ..node import BARE, Node
from ..proto.message import Field, Holder, Message
from ..proto.scalar_fields import Text, Texts
from .columns import Column, names_for, read_columns

if TYPE_CHECKING:
    from ...wire.bulk import Array
    from ...wire.table import Table

_LONGEST_SIGNATURE = 256
_LARGEST_MESSAGE = 1 << 12


class SignatureColumn(Column):
    """A number that two messages share only if all but the `ignored` fields are the same bytes.

    Ignored fields that hold messages are checked to be well formed. Of the ignored field `sized`,
    the length counts. With `inside`, a path of fields, it is the message there that is compared.
    Long messages, and those with none or several at `inside`, are each unlike any other.
    """

    def __init__(
        self,
        messages: Sequence[Any],
        ignored: Sequence[Field[Any]],
        sized: Field[Any] | None = None,
        inside: Sequence[Holder[Any]] = (),
    ) -> None:
        super().__init__()
        self._sizes = ints.vector()
        self._signatures = names_for(messages)
        self._keys = frozenset(key for field in ignored for key in field.keys)
        self._nested = frozenset(field.key for field in ignored if isinstance(field, Holder))
        self._texts = {field.name for field in ignored if isinstance(field, (Text, Texts))}
        self._given: dict[str, int] = {}
        self._sized, self._inside = sized, inside

    def firsts(self, *more: Ints) -> Ints:
        """For each message, the position of the first like it, in the vectors `more` as well."""
        return ints.first_alike(self.values, *([self._sizes] if self._sized else []), *more)

    def add(self, message: Message) -> None:
        try:
            signature, size = self._of_message(message)
        except FormatError:
            signature = None
        if signature is None or len(signature) > _LONGEST_SIGNATURE:
            self.add_unreadable()
        else:
            self.values.append(self._signatures.add(decode_text(signature)))
            self._sizes.append(size)

    def add_as(self, signature: str) -> None:
        """Add a row that is like those, and only those, that are given the same text."""
        if signature not in self._given:
            self._given[signature] = self._signatures.add(f"\0{signature}")  # no key is 0
        self.values.append(self._given[signature])
        self._sizes.append(0)

    def add_unreadable(self) -> None:
        self.values.append(~len(self.values))
        self._sizes.append(0)

    def add_table(self, table: Table) -> None:
        import numpy as np

        ids, sizes = self._of_table(table, self._inside)
        ints.extend(self._sizes, sizes)
        ints.extend(self.values, np.where(ids < 0, ~len(self.values) - np.arange(len(ids)), ids))

    def keep(self, rows: Ints) -> None:
        super().keep(rows)
        self._sizes = ints.take(self._sizes, rows)

    def _of_message(self, message: Message) -> tuple[bytes | None, int]:
        for field in self._inside:
            if len(children := field.children(message)) != 1:
                return None, 0
            message = children[0]
        source = message._source
        given = [message._field_map[name] for name in message._given if name not in self._texts]
        if source is None:
            if not all(isinstance(field, Text) for field in given):
                return None, 0
            return b"".join(field.encode(getattr(message, field.name)) for field in given), 0
        if given or message._stored_size >= _LARGEST_MESSAGE:
            return None, 0
        if message._index is BARE and isinstance(message, Node):
            return Node._field_map["op_type"].encode(message.op_type), 0
        entry = self._sized and message._fields_found().get(self._sized.key)
        size = entry[3] - entry[2] + 1 if entry else 0
        return without_fields(source, message._spans, self._keys, self._nested), size

    def _of_table(self, table: Table, inside: Sequence[Holder[Any]]) -> tuple[Array, Array]:
        """The id of each signature, or -1 for a message like no other; and the sizes."""
        import numpy as np

        ids, sizes = np.full(table.count, -1), np.zeros(table.count, np.intp)
        if inside:
            inner, owners = table.inner(inside[0].key)
            ids[owners], sizes[owners] = self._of_table(inner, inside[1:])
            ids[np.bincount(owners, minlength=table.count) != 1] = -1
            table.irregular[owners[inner.irregular]] = True
            return ids, sizes
        for key in self._nested:
            inner, owners = table.inner(key)
            table.irregular[owners[inner.irregular]] = True
        short, buffer, starts, ends = table.without(self._keys, _LONGEST_SIGNATURE)
        ids[short] = self._signatures.add_spans(buffer, starts, ends)
        if self._sized:
            starts, ends = table.last_spans(self._sized.key)
            sizes = ends - starts + table.flags({self._sized.key: 1})
        return ids, sizes


def first_alike(
    messages: Sequence[Any],
    ignored: Sequence[Field[Any]],
    sized: Field[Any] | None = None,
    inside: Sequence[Holder[Any]] = (),
) -> Ints:
    """For each message, the position of the first that is like it. See `SignatureColumn`."""
    column = SignatureColumn(messages, ignored, sized, inside)
    read_columns(messages, column, unreadable=[])
    return column.firsts()


def representatives(firsts: Ints) -> Ints:
    """The positions that are the first of their kind."""
    return ints.where(lambda first, own: first == own, firsts, ints.counting(0, len(firsts)))
