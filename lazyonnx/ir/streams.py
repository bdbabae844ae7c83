"""Lists that are given as generators, which can be drawn only once."""

from __future__ import annotations

from collections.abc import Iterator
from types import GeneratorType
from typing import Any, ClassVar
from weakref import WeakSet

from .message import Holder, M
from .sequences import Lazy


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
