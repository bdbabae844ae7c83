"""Symbolic integers: polynomials in symbols, floor divisions, remainders, minima and maxima.

A symbol is a size, so it may be 0 but not negative. Every simplification here holds for all such
values. An expression has one spelling, which is also its identity, and one that comes out constant
is a plain int.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from .bounds import Bounds, product_bounds, quotient_bounds

LONGEST = 160
"""The longest spelling that is kept. A dim that needs more is of no use to a reader."""


class Atom(str):
    """A factor that is no sum or product. The string is its spelling."""

    operator: str
    """ "symbol", "//", "%", "min", "max" or "broadcast"."""
    operands: tuple[Dim, ...]
    bounds: Bounds
    symbols: frozenset[str]


Terms = dict[tuple[Atom, ...], int]
"""The coefficient of each sorted product of atoms. The empty product is the constant term."""


class Expr:
    """An integer that depends on symbols. It takes `+ - * // %` with ints and other expressions."""

    def __init__(self, terms: Terms, bounds: Bounds | None = None) -> None:
        self.terms, self.bounds = terms, bounds or _bounds(terms)

    # Most expressions are steps of a proof, which asks for none of these.

    @cached_property
    def text(self) -> str:
        return _spelling(self.terms)

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset[str]().union(*(atom.symbols for atoms in self.terms for atom in atoms))

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that is the whole expression, if one is."""
        (atoms, coefficient), *others = self.terms.items()
        return atoms[0] if not others and coefficient == 1 and len(atoms) == 1 else None

    @cached_property
    def name(self) -> str | None:
        """The name, if the expression is a lone symbol."""
        atom = self.atom
        return min(atom.symbols) if atom and atom.operator == "symbol" else None

    def __str__(self) -> str:
        return self.name or self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.text == other.text

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        terms = dict(self.terms)
        for atoms, coefficient in terms_of(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return at_least(self.bounds[0] + bounds_of(other)[0], from_terms(terms))

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        low, _ = product_bounds([self.bounds, bounds_of(other)])
        return at_least(low, _multiply(self, other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return at_least(quotient_bounds(self.bounds, bounds_of(other))[0], _divide(self, other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _remainder(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _remainder(other, self)


Dim = int | Expr


@lru_cache(4096)
def symbol(name: str) -> Expr:
    """The size called `name`. The name is never parsed, whatever it looks like."""
    atom = Atom(name if name.isidentifier() else f"({name})")
    atom.operator, atom.operands = "symbol", ()
    atom.bounds, atom.symbols = (0, math.inf), frozenset([name])
    return Expr({(atom,): 1})


def compound(text: str, operator: str, operands: Iterable[Dim], bounds: Bounds) -> Dim:
    """An expression of one new atom, or the only integer within its bounds."""
    if bounds[0] == bounds[1]:
        return int(bounds[0])
    atom = Atom(text)
    atom.operator, atom.operands, atom.bounds = operator, tuple(operands), bounds
    atom.symbols = frozenset[str]().union(*map(symbols_of, atom.operands))
    return Expr({(atom,): 1})


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def from_terms(terms: Mapping[tuple[Atom, ...], int]) -> Dim:
    kept = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return Expr(kept) if any(kept) else kept.get((), 0)


def bounds_of(dim: Dim) -> Bounds:
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def symbols_of(dim: object) -> frozenset[str]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def text_of(dim: Dim) -> str:
    """The spelling of `dim` inside a larger expression."""
    return dim.text if isinstance(dim, Expr) else str(dim)


def short(dim: Dim | None) -> Dim | None:
    """`dim`, unless it is too long to keep."""
    return None if isinstance(dim, Expr) and len(dim.text) > LONGEST else dim


def combined(operation: Callable[[Any, Any], Any], dims: Iterable[Any]) -> Any:
    """As `reduce`, but None once an operand is None or the result is too long to keep."""
    total, *others = dims
    for dim in others:
        if total is None or dim is None:
            return None
        total = short(operation(total, dim))
    return total


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def ceil_divide(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def at_least(low: float, dim: Dim) -> Dim:
    """`dim`, remembering a bound that its terms do not show, such as 0 because a tensor has it.

    The bound is a fact about one model and no part of the identity, so no cache may outlive that.
    """
    if isinstance(dim, int) or dim.bounds[0] >= low:
        return dim
    return Expr(dim.terms, (low, dim.bounds[1]))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if `b` divides `a` as a polynomial."""
    if b == 0:
        return None
    rest, divisor, quotient = dict(terms_of(a)), terms_of(b), {}
    leading = max(divisor, key=_degree)
    while rest := {atoms: c for atoms, c in rest.items() if c}:
        top = max(rest, key=_degree)
        factors = _without(top, leading)
        if factors is None or rest[top] % divisor[leading]:
            return None
        quotient[factors] = times = rest[top] // divisor[leading]
        for atoms, coefficient in divisor.items():
            key = tuple(sorted(atoms + factors))
            rest[key] = rest.get(key, 0) - times * coefficient
    return from_terms(quotient)


def _degree(atoms: tuple[Atom, ...]) -> tuple[int, tuple[Atom, ...]]:
    return len(atoms), atoms[::-1]


def _without(atoms: tuple[Atom, ...], removed: Iterable[Atom]) -> tuple[Atom, ...] | None:
    left = list(atoms)
    for atom in removed:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _multiply(a: Expr, b: Dim) -> Dim:
    terms: Terms = {}
    if len(a.terms) * len(terms_of(b)) > 1024:
        raise OverflowError("the product has too many terms")
    for left, x in a.terms.items():
        for right, y in terms_of(b).items():
            atoms = tuple(sorted(left + right))
            terms[atoms] = terms.get(atoms, 0) + x * y
    return from_terms(terms)


def _divide(a: Dim, b: Dim) -> Dim:
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, int):
        return _divide_by_int(-a, -b) if b < 0 else _divide_by_int(a, b)
    for atom in next(iter(b.terms)):
        factor = Expr({(atom,): 1})
        top, bottom = exact_quotient(a, factor), exact_quotient(b, factor)
        if top is not None and bottom is not None:
            return top // bottom
    return _quotient(a, b)


def _divide_by_int(a: Dim, b: int) -> Dim:
    terms = dict(terms_of(a))
    carry, constant = divmod(terms.pop((), 0), b)
    whole = from_terms({atoms: c // b for atoms, c in terms.items() if c % b == 0}) + carry
    terms = {atoms: c for atoms, c in terms.items() if c % b}
    if not terms:
        return whole
    if all(c < 0 for c in terms.values()):  # -x//n is -((x + n - 1)//n)
        return whole - (b - 1 - constant - from_terms(terms)) // b
    if (shared := math.gcd(b, *terms.values())) > 1:
        reduced = from_terms({atoms: c // shared for atoms, c in terms.items()})
        return whole + (reduced + constant // shared) // (b // shared)
    rest = from_terms(terms) + constant
    for atoms, coefficient in terms.items():
        if coefficient == 1 and len(atoms) == 1 and atoms[0].operator == "//":
            top, bottom = atoms[0].operands
            if isinstance(bottom, int):  # (x//m + k)//n is (x + m*k)//(m*n)
                return whole + (top + (rest - Expr({atoms: 1})) * bottom) // (bottom * b)
    return whole + _quotient(rest, b)


def _quotient(a: Dim, b: Dim) -> Dim:
    bounds = quotient_bounds(bounds_of(a), bounds_of(b))
    return compound(f"{_operand(a)}//{_operand(b)}", "//", (a, b), bounds)


def _remainder(a: Dim, b: Dim) -> Dim:
    # In these forms, `x + x%2` and `x + -x%n`, which pad to a multiple, come out as that multiple.
    if b == 2:
        return at_least(0, 2 * ((a + 1) // 2) - a)
    if isinstance(b, int):
        return at_least(min(0, b + 1), a - b * (a // b))
    if exact_quotient(a, b) is not None:
        return 0
    low, high = bounds_of(b)
    bounds = min(0, low + 1) if low < 0 else 0, max(0, high - 1)
    return compound(f"{_operand(a)}%{_operand(b)}", "%", (a, b), bounds)


def _operand(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim) if dim >= 0 else f"({dim})"
    atom = dim.atom
    return dim.text if atom and atom.operator in ("symbol", "min", "max") else f"({dim.text})"


def _bounds(terms: Terms) -> Bounds:
    low: float = 0
    high: float = 0
    for atoms, coefficient in terms.items():
        term = product_bounds([(coefficient, coefficient), *[atom.bounds for atom in atoms]])
        low, high = low + term[0], high + term[1]
    return low, high


def _spelling(terms: Terms) -> str:
    text = ""
    for atoms in sorted(terms, key=lambda atoms: (terms[atoms] < 0, -len(atoms), atoms)):
        coefficient = terms[atoms]
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not atoms else []
        # A leading minus binds tighter than a division does.
        alone = len(atoms) + len(factors) == 1 and (coefficient > 0 or bool(text))
        factors += [a if alone or a.operator not in ("//", "%") else f"({a})" for a in atoms]
        sign = (" - " if coefficient < 0 else " + ") if text else "-" if coefficient < 0 else ""
        text += sign + "*".join(factors)
    return text
