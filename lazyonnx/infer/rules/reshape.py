"""Reshape, whose target may be computed, and in which 0 and -1 have meanings of their own."""

from __future__ import annotations

import math

from ..call import Call, ContradictionError, Outputs, rule
from ..dims import Dim, Expr, exact_quotient, product, symbols_of
from ..ordering import at_most, equal, minimum
from ..values import Shape, dims_text
from .layout import rearranged


@rule("Reshape")
def reshape(call: Call) -> Outputs:
    source = call.input(0).shape
    given = tuple(call.attribute("shape") if call.opset < 5 else call.vector(1))
    shape = _resolved(source, given, copies=not call.attribute("allowzero", 0))
    if shape is None:
        raise ContradictionError(f"cannot reshape {dims_text(source)} to {dims_text(given)}")
    return rearranged(call, shape)


def _resolved(source: Shape | None, given: Shape, *, copies: bool) -> Shape | None:
    """The output's shape, or None if there can be none. With `copies`, 0 keeps a dim."""
    if given.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in given):
        return None
    if copies and source is not None and 0 in given[len(source) :]:
        return None
    target = [_meaning(source, given, axis, copies) for axis in range(len(given))]
    if source is None or target.count(None) > 1:
        return tuple(target)
    total, rest = product(source), product(dim for dim in target if dim is not None)
    if None not in target:
        return None if equal(total, rest) is False else tuple(target)
    # Beside a 0, a -1 is an error, but an entry that we do not know may be any size.
    if rest == 0 and -1 in given:
        return None
    if -1 in given or at_most(1, rest):
        if isinstance(left := total % rest, int) and left:
            return None
        target[target.index(None)] = total // rest
    return tuple(target)


def _meaning(source: Shape | None, given: Shape, axis: int, copies: bool) -> Dim | None:
    """The dim that one entry gives. None if it is not known, or follows from the others."""
    dim: Dim | None = given[axis]
    if dim is None or dim == -1 or not (-1 in given or at_most(0, dim)):
        return None
    if not copies or at_most(1, dim):
        return dim
    if source is None:
        return None
    if axis >= len(source) or (isinstance(dim, Expr) and _copies_no_size(source, given, axis)):
        return dim
    copied: Dim = source[axis]
    return dim + copied * (1 - minimum(1, dim))


def _copies_no_size(source: Shape, given: Shape, axis: int) -> bool:
    """Whether a symbolic entry means itself, unless it is 0 and so is one with other symbols."""
    dim = given[axis] // math.gcd(*given[axis].terms.values())  # which is 0 for the same sizes
    if exact_quotient(source[axis], dim) is not None:
        return True  # a 0 copies a 0
    # A 0 comes with an empty input. If it copies a size, nothing else leaves the output empty.
    others = [source[at] if each == 0 else each for at, each in enumerate(given) if at != axis]
    return exact_quotient(product(source), dim) is not None and all(
        each is not None and at_most(0, each) and symbols_of(each).isdisjoint(symbols_of(dim))
        for each in others
    )
