"""Which values an edit has changed, and how much of what is declared after them may be false."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from ..graph.scopes import MAIN, Scope
from ..ir.proto.message import Path
from ..ir.types import Type, _ShapedType


class Change(IntEnum):
    """What may have become false about the values that follow a change."""

    NARROWED = 0
    """Nothing. The value is one of those that it could be before, as when a symbol gets a size."""
    SIZES = 1
    RANK = 2
    TYPE = 3


def change_between(old: Type | None, new: Type) -> Change:
    """How far `new` departs from `old`. What `old` leaves open may be settled in any way."""
    if old is None or old == new:
        return Change.NARROWED
    if not isinstance(old, _ShapedType) or not isinstance(new, type(old)):
        return Change.TYPE
    if old.dtype and old.dtype != new.dtype:
        return Change.TYPE
    if old.shape is None:
        return Change.NARROWED
    if new.shape is None or len(old.shape) != len(new.shape):
        return Change.RANK
    for was, dim in zip(old.shape, new.shape, strict=True):
        # One symbol may stand for a dim of several values, so fixing it here parts them.
        if was != dim and was is not None and not (isinstance(was, int) and was < 0):
            return Change.SIZES
    return Change.NARROWED


class Doubts:
    """The changed values of one edit. It is false while there are none."""

    def __init__(self) -> None:
        self.change: Change | None = None
        """The greatest of the changes."""
        self.names: set[str] = set()
        """The changed values of the main graph."""
        self.bodies: set[Path] = set()
        """The other bodies in which a value changed."""
        self.anything = False
        """Whether only a comparison with the original can tell what changed."""
        self.substitutes: list[tuple[Scope, str, str]] = []
        """For that comparison: each value whose consumers now read another, and that other."""

    def __bool__(self) -> bool:
        return self.change is not None or self.anything

    def add(self, change: Change, names: Iterable[str], body: Path | None = None) -> None:
        self.change = max(change, self.change or change)
        if body is None or body == MAIN:
            self.names.update(names)
        else:
            self.bodies.add(body)
