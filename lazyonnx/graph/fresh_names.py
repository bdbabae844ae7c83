"""Makes names that nothing else has, in any scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from ..ints import Ints
from ..ir.bulk.columns import names_for, text_ids
from ..ir.internals import fields_of
from ..ir.node import Node
from ..wire.names import Names
from .scopes import Scope

_COPIED = 1 << 12
_MANY = 256


class FreshNames:
    """Gives names that are in none of the scopes, in none of `others`, and not yet `taken`."""

    def __init__(self, scopes: Iterable[Scope] = (), others: Iterable[Container[str]] = ()) -> None:
        self.taken: set[str] = set()
        self.others = [*others]
        self._counts: Counter[str] = Counter()
        self._tables: list[Names] = []
        """The names of the scopes that have too many to copy."""
        self._tables_for: dict[str, list[Names]] = {}
        """For a stem that is much in demand, those of `_tables` in which it may occur."""
        self.avoid(scopes)

    def __contains__(self, name: str) -> bool:
        return self._is_in(name, self._tables)

    def avoid(self, scopes: Iterable[Scope]) -> None:
        """Keep clear of every name in these scopes. `walk` gives a model's, or a scope's."""
        for scope in scopes:
            index = scope.index
            index.add_declared_names()
            if len(index.names) < _COPIED:
                self.taken.update(index.names)
            else:
                self._tables.append(index.names)
                self._tables_for.clear()

    def numbered(self, stem: str) -> str:
        """`stem_0`, then `stem_1`, and so on, leaving out those that are in use."""
        # Stems cannot collide, since the number is what follows the last underscore.
        while True:
            count = self._counts[stem]
            self._counts[stem] = count + 1
            if self._tables and count >= _MANY and stem not in self._tables_for:
                self._tables_for[stem] = [t for t in self._tables if t.may_start_with(f"{stem}_")]
            if not self._is_in(name := f"{stem}_{count}", self._tables_for.get(stem, self._tables)):
                return name

    def like(self, name: str) -> str:
        """`name` itself if it is free, and else with a number. It is taken from now on."""
        name = self.numbered(name) if not name or name in self or self._was_given(name) else name
        self.taken.add(name)
        return name

    def _is_in(self, name: str, tables: list[Names]) -> bool:
        if name in self.taken:
            return True
        return bool(tables or self.others) and any(name in each for each in tables + self.others)

    def _was_given(self, name: str) -> bool:
        """`numbered` keeps only counts, so that a streamed graph's names cost no memory here."""
        stem, _, number = name.rpartition("_")
        return number.isdecimal() and len(number) < 20 and int(number) < self._counts[stem]


def node_name_ids(nodes: Sequence[Node]) -> tuple[Names, Ints]:
    """The names of nodes, which are apart from those of values, and the id of each node's."""
    names = names_for(nodes)
    return names, text_ids(nodes, fields_of(Node)["name"], names)
