"""What can be proved about the order of dims, and the operations that rest on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from .dims import (
    Atom,
    Dim,
    Expr,
    bounds_of,
    compound,
    from_terms,
    product,
    symbol,
    terms_of,
    text_of,
)

_PROOF_DEPTH = 4
_FREE = ("symbol", "broadcast")


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is proved for all sizes. False may only mean that no proof was found."""
    return bounds_of(a)[1] <= bounds_of(b)[0] or _not_negative(b - a, _PROOF_DEPTH)


def equal(a: Dim, b: Dim) -> bool | None:
    """Whether `a == b`, or None if that depends on the sizes."""
    if a == b:
        return True
    if bounds_of(a)[1] < bounds_of(b)[0] or bounds_of(b)[1] < bounds_of(a)[0]:
        return False
    if _is_free(a) and _is_free(b):
        return None
    terms = dict(terms_of(a - b))
    if terms.pop((), 0) % (math.gcd(*terms.values()) or 1):  # such as 2*n and 1
        return False
    return False if at_most(a + 1, b) or at_most(b + 1, a) else None


def _is_free(dim: Dim) -> bool:
    """Whether its bounds are all that a proof could use of a dim."""
    return isinstance(dim, int) or (dim.atom is not None and dim.atom.operator in _FREE)


def _not_negative(dim: Dim, depth: int) -> bool:
    low, high = bounds_of(dim)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    for atoms, times in terms_of(dim).items():
        if len(atoms) != 1 or atoms[0].operator in ("symbol", "%"):
            continue
        atom = atoms[0]
        rest = dim - from_terms({atoms: times})
        if atom.operator != "//":
            # The atom equals one of its operands, and a minimum or maximum is bounded by each.
            enough = any if atom.operator == ("max" if times > 0 else "min") else all
            if enough(_not_negative(rest + times * each, depth - 1) for each in atom.operands):
                return True
        elif isinstance(divisor := atom.operands[1], int):
            top = atom.operands[0] - (divisor - 1 if times > 0 else 0)
            if _not_negative(rest * divisor + times * top + divisor - 1, depth - 1):
                return True
    return False


def collapsed(total: Dim) -> Dim:
    """A sum of the parts of a dim, such as `min(1, n) + max(0, n - 1)`, as that dim."""
    atoms = [each[0] for each in terms_of(total) if len(each) == 1]
    if any(atom.operator == "max" for atom in atoms):
        for whole in (each for atom in atoms if atom.operator == "min" for each in atom.operands):
            if at_most(whole, total) and at_most(total, whole):
                return whole
    return total


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", min, a, b, at_most)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", max, a, b, lambda x, y: at_most(y, x))


def _extreme(
    name: str,
    pick: Callable[[Iterable[float]], float],
    a: Dim,
    b: Dim,
    beats: Callable[[Dim, Dim], bool],
) -> Dim:
    if beats(a, b):
        return a
    if beats(b, a):
        return b
    kept: list[Dim] = []
    for dim in operands(name, a, b):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(bounds_of, kept), strict=True)
    text = f"{name}({', '.join(map(text_of, kept))})"
    return compound(text, name, kept, (pick(lows), pick(highs)))


def operands(name: str, *dims: Dim) -> list[Dim]:
    """`dims` in order, with each that is itself the operation `name` replaced by its operands."""
    found: set[Dim] = set()
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        found.update(atom.operands if atom and atom.operator == name else [dim])
    return sorted(found, key=text_of)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, given that they do.

    Either of two symbols may be 1, so neither is the answer. Nor is their maximum, since 0 and 1
    give 0: hence the spelling `max(a, b)*min(1, a, b)`.
    """
    if _decides(a, b):
        return a
    if _decides(b, a):
        return b
    kept: list[Dim] = []
    for dim in operands("broadcast", a, b):
        if not any(_decides(other, dim) for other in kept):
            kept = [other for other in kept if not _decides(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    if all(at_most(1, dim) for dim in kept):
        return reduce(maximum, kept)
    listed = ", ".join(map(text_of, kept))
    return compound(f"max({listed})*min(1, {listed})", "broadcast", kept, (0, math.inf))


def _decides(a: Dim, b: Dim) -> bool:
    """Whether `b` is 1 whenever `a` is, so that they broadcast to `a`."""
    if a == b or b == 1:
        return True
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and a != 1
    if equal(a, 1) is False:
        return True
    (atoms, times), *others = a.terms.items()
    if others or times != 1 or any(atom.operator != "symbol" for atom in atoms):
        return False
    try:
        return substitute(b, dict.fromkeys(a.symbols, 1)) == 1
    except ZeroDivisionError:
        return False


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """`dim` with the symbols in `sizes` replaced. Raises ZeroDivisionError if a divisor gets 0."""
    if isinstance(dim, int) or dim.symbols.isdisjoint(sizes):
        return dim
    total: Dim = 0
    for atoms, times in dim.terms.items():
        total = total + times * product(_substitute_atom(atom, sizes) for atom in atoms)
    return total


def unbounded(dim: object) -> object:
    """`dim` without the bounds that `at_least` gave to it or to its parts."""
    if not isinstance(dim, Expr):
        return dim
    return substitute(dim, {name: symbol(name) for name in dim.symbols})


def _substitute_atom(atom: Atom, sizes: Mapping[str, Dim]) -> Dim:
    if atom.symbols.isdisjoint(sizes):
        return Expr({(atom,): 1})
    if atom.operator == "symbol":
        return sizes[min(atom.symbols)]
    return reduce(OPERATIONS[atom.operator], [substitute(each, sizes) for each in atom.operands])


OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
