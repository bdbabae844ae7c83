"""Reshape, whose target may be computed, and in which 0 and -1 have meanings of their own."""

from __future__ import annotations

from typing import Any

from ..call import Call, ContradictionError, Outputs, rule
from ..dims import Dim, Expr, exact_quotient, product, symbol
from ..ordering import at_most, equal, minimum, substitute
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
    total = None if source is None else product(source)
    # An entry that is not plainly a size follows from the others, just as a -1 does.
    open_axes = [axis for axis, dim in enumerate(given) if not _is_size(dim, total, copies)]
    target: list[Any] = list(given)
    for axis, dim in enumerate(given):
        wild = dim in (None, -1) or not (-1 in given or at_most(0, dim))
        if axis in open_axes and (wild or len(open_axes) == 1):
            target[axis] = None
        elif copies and (dim == 0 or axis in open_axes):
            if source is None:
                target[axis] = None
            elif axis < len(source) and dim != source[axis]:
                target[axis] = dim + source[axis] * (1 - minimum(1, dim))
    if total is None or target.count(None) > 1:
        return tuple(target)
    rest = product(dim for dim in target if dim is not None)
    if None not in target:
        return None if equal(total, rest) is False else tuple(target)
    if rest != 0:
        if isinstance(left := total % rest, int) and left:
            return None
        target[target.index(None)] = total // rest
    return tuple(target)


def _is_size(dim: Dim | None, total: Dim | None, copies: bool) -> bool:
    """Whether an entry means itself, unless the input or one of the model's is empty."""
    if not isinstance(dim, Expr):
        return dim is not None and dim >= 0
    if at_most(int(copies), dim):
        return True
    if isinstance(total, Expr) and at_most(0, dim) and exact_quotient(total, dim) is not None:
        return True
    return at_most(0, dim) and at_most(1, substitute(dim, {n: symbol(n) + 1 for n in dim.symbols}))
