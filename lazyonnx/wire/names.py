"""Gives each distinct string a number, so that graphs can be vectors of ints."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from .. import ints
from ..ints import Ints
from .scalars import Buffer, encode_text

if TYPE_CHECKING:
    from .bulk import Array

EMPTY = 0
"""The id of the empty string."""


class Names:
    """Strings by id, kept in a dict. `hashing.HashedNames` is the form for many."""

    def __init__(self) -> None:
        self._ids = {"": EMPTY}
        self._texts = [""]
        self._lock = RLock()  # a graph's table is shared by all threads that use the graph

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[str]:
        return map(self.text, range(len(self)))

    def __contains__(self, text: object) -> bool:
        return isinstance(text, str) and self.find(text) is not None

    def find(self, text: str) -> int | None:
        """The id of a string, if it has one."""
        return self._ids.get(text)

    def may_start_with(self, prefix: str) -> bool:
        """False only if no string starts with `prefix`. It takes a pass over all of them."""
        return any(text.startswith(prefix) for text in self._texts)

    def add(self, text: str) -> int:
        """The id of a string, which is a new one if it had none."""
        if (number := self._ids.get(text)) is not None:
            return number
        with self._lock:
            if text not in self._ids:
                self._texts.append(text)
                self._ids[text] = len(self._texts) - 1
        return self._ids[text]

    def add_all(self, texts: Sequence[str]) -> Ints:
        """`add` for each string."""
        return ints.vector(map(self.add, texts))

    def add_spans(self, buffer: Buffer, starts: Array, ends: Array) -> Array:
        """`add` for the strings at these ranges of a buffer."""
        import numpy as np

        from .table import cut_texts

        return np.array([*map(self.add, cut_texts(buffer, starts, ends))], np.int32)

    def text(self, number: int) -> str:
        return self._texts[number]

    def encoded(self, numbers: Iterable[int]) -> Iterator[bytes | bytearray]:
        """The bytes of the strings with these ids."""
        return map(encode_text, map(self.text, numbers))
