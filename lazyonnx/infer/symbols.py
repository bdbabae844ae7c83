"""The symbols of one model: those of its inputs, and those made for dims that depend on values."""

from __future__ import annotations

from typing import Any

from .dims import Dim, Expr, symbol, symbols_of
from .parsing import parse_dim
from .values import UNNAMED, Value, map_dims

_PLACEHOLDERS = ("None", "-1", "*")
"""What some exporters call every dim that they do not know. So is any name that starts with "?"."""


def is_name(text: str) -> bool:
    return text not in _PLACEHOLDERS and not text.startswith(UNNAMED)


class Symbols:
    def __init__(self) -> None:
        self.given: set[str] = set()
        """The symbols of the model's inputs."""
        self.made: dict[str, int] = {}
        """Each other symbol, and how many were made before it."""
        self._borrowed: set[str] = set()
        self._next = 0

    def of_input(self, value: Value) -> Value:
        """A declared input, with a symbol of its own for each dim that has no name."""

        def named(dim: Any) -> Any:
            if isinstance(dim, Expr) and not is_name(str(dim)):
                return None
            self.given |= symbols_of(dim)
            return dim

        value = map_dims(value, named)
        if value.element:  # one name may stand for another size in each item
            return map_dims(value, lambda dim: dim if isinstance(dim, int) else None)
        if value.shape is None:
            return value
        return value._replace(shape=tuple(self._unnamed() if d is None else d for d in value.shape))

    def _unnamed(self) -> Expr:
        self.given.add(name := f"{UNNAMED}{len(self.given)}")
        return symbol(name)

    def new(self, wanted: Dim | None = None) -> Expr:
        """A symbol that nothing else has. It is `wanted` if that is a name which is still free."""
        name = (wanted.name if isinstance(wanted, Expr) else None) or ""
        if name.isidentifier() and is_name(name) and not self._taken(name):
            self._borrowed.add(name)
        else:
            while self._taken(name := f"n{self._next}"):
                self._next += 1
        self.made[name] = len(self.made)
        return symbol(name)

    def _taken(self, name: str) -> bool:
        return name in self.given or name in self.made

    def completed(self, value: Value, declared: Value | None = None) -> Value:
        """`value` with a new symbol for each unknown dim, named as `declared` names it."""
        if value.shape is None or None not in value.shape:
            return value
        names = declared and declared.shape
        if names is None or len(names) != len(value.shape):
            names = (None,) * len(value.shape)
        dims = zip(value.shape, names, strict=True)
        return value._replace(shape=tuple(self.new(n) if dim is None else dim for dim, n in dims))

    def trusted(self, declared: Value, *, shared: bool) -> Value:
        """A declaration that is taken at its word.

        Unless names are `shared`, as they are in the main graph, one that is not an input's may
        mean another size in each iteration or call, and is dropped.
        """

        def meaning(dim: Any) -> Any:
            if not isinstance(dim, Expr) or (name := str(dim)) in self.given:
                return dim
            if not is_name(name):
                return None
            if symbols_of(parsed := parse_dim(name)) <= self.given:
                return parsed if isinstance(parsed, Expr) else None
            if not shared:
                return None
            return dim if name in self._borrowed else self._borrow(dim)

        return map_dims(declared, meaning)

    def _borrow(self, dim: Expr) -> Expr | None:
        if (name := str(dim)) in self.made:  # we gave that name to something else
            return None
        self._borrowed.add(name)
        self.made[name] = len(self.made)
        return dim

    def without_newer(self, value: Value, count: int) -> Value:
        """`value` with None for whatever depends on a symbol after the first `count`."""

        def kept(dim: Any) -> Any:
            return (
                None if any(self.made.get(name, -1) >= count for name in symbols_of(dim)) else dim
            )

        return value if len(self.made) == count else map_dims(value, kept)

    def simplest(self, a: Dim, b: Dim) -> Dim:
        """Which of two equal dims tells more: a size, or else one in the inputs' named symbols."""
        return a if a == b else min(a, b, key=self._obscurity)

    def _obscurity(self, dim: Dim) -> tuple[int, int]:
        if isinstance(dim, int):
            return 0, 0
        plain = dim.symbols <= self.given and all(map(is_name, dim.symbols))
        return 1 if plain else 2, len(dim.text)
