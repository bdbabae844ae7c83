"""Containers for an edit that adds very many nodes or weights, in a tenth of the usual memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .. import ints
from ..ir.graph import Graph
from ..ir.internals import given_fields, view_of
from ..ir.proto.lists import join_lists, select_at
from ..ir.proto.message import Holder, Message
from ..ir.tensor import Tensor
from ..wire.plain import bytes_record
from ..write.encoder import encode_fields
from ..write.inline import SMALL

_MANY = 256
"""Up to this count, plain objects are quicker, and their memory does not matter."""
_NOWHERE = -2


class Records:
    """Encoded messages for one field of a `kind` of message."""

    def __init__(self, kind: type[Message], field: Holder[Any]) -> None:
        self.count, self._kind, self._field = 0, kind, field
        self._waiting = bytearray()
        self._lists: list[Sequence[Any]] = []

    def add(self, encoded: bytes) -> int:
        """Add a message, and return its number."""
        self._waiting += bytes_record(self._field.tag, encoded)
        self.count += 1
        if len(self._waiting) > 1 << 20:  # a view needs a copy, which should stay small
            self.lists()
        return self.count - 1

    def lists(self) -> list[Sequence[Any]]:
        """Views of all the messages, in order."""
        if self._waiting:
            self._lists.append(self._field.children(view_of(self._kind, bytes(self._waiting))))
            self._waiting.clear()
        return self._lists


class NewWeights:
    """A list of tensors that only grows. Small ones are kept as records."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._records = Records(Graph, Graph.initializers)
        self._numbers = ints.vector()
        """For each weight: the number of its record, or the complement of that of its tensor."""

    def __len__(self) -> int:
        return len(self._numbers)

    def append(self, tensor: Tensor) -> None:
        raw = given_fields(tensor).get("raw_data")
        if len(self) >= _MANY and isinstance(raw, bytes | memoryview) and len(raw) < SMALL:
            self._numbers.append(self._records.add(encode_fields(tensor)))
        else:
            self._numbers.append(~len(self._tensors))
            self._tensors.append(tensor)

    def tensors(self) -> Sequence[Tensor]:
        order = ints.vector(n if n >= 0 else self._records.count + ~n for n in self._numbers)
        return select_at(join_lists(*self._records.lists(), self._tensors), order)


class Positions:
    """A position, of -1 or more, for each of some names.

    Most new values have made-up names. That of `Mul_7` is item 7 of a vector for all `Mul_`.
    """

    def __init__(self) -> None:
        self._named: dict[str, int] = {}
        self._numbered: dict[str, ints.Ints] = {}

    def __setitem__(self, name: str, position: int) -> None:
        stem, number = _split_number(name)
        if number >= _MANY and stem.isalnum() and name not in self._named:
            known = self._numbered.setdefault(stem, ints.vector())
            if number < 2 * (len(known) + _MANY):
                known.extend([_NOWHERE] * (number + 1 - len(known)))
                known[number] = position
                return
        self._named[name] = position

    def get(self, name: str) -> int | None:
        if name in self._named or not self._numbered:
            return self._named.get(name)
        stem, number = _split_number(name)
        known = self._numbered.get(stem, ())
        return known[number] if number < len(known) and known[number] != _NOWHERE else None

    def lacking(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that have no position."""
        return {name for name in names if self.get(name) is None}


def _split_number(name: str) -> tuple[str, int]:
    """`Mul_7` gives `("Mul", 7)`. A name without such an end gets the number 0."""
    stem, _, end = name.rpartition("_")
    is_number = end.isascii() and end.isdecimal() and len(end) < 10 and end[0] != "0"
    return stem, int(end) if is_number else 0
