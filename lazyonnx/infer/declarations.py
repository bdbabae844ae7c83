"""Compares what a file declares of a value with what was inferred."""

from __future__ import annotations

from collections.abc import Set
from enum import IntEnum

from .dims import Expr
from .ordering import equal
from .values import UNKNOWN, Value, declared_dim


class Mismatch(IntEnum):
    """How far a declaration is from the truth."""

    NONE = 0
    NARROWER = 1
    """It fixes a dim that follows the inputs, or has one input's symbol for another's."""
    SHAPE = 2
    TYPE = 3


def mismatch(inferred: Value, declared: Value, input_symbols: Set[str]) -> Mismatch:
    if UNKNOWN in (inferred, declared):
        return Mismatch.NONE
    if inferred.kind != declared.kind:
        # Runtimes take a value for an optional one, and a sparse initializer for a dense one.
        loose = {"optional", "sparse"} & {inferred.kind, declared.kind}
        return Mismatch.NONE if loose else Mismatch.TYPE
    if inferred.dtype and declared.dtype and inferred.dtype != declared.dtype:
        return Mismatch.TYPE
    if inferred.element and declared.element:
        return mismatch(inferred.element, declared.element, input_symbols)
    if inferred.shape is None or declared.shape is None:
        return Mismatch.NONE
    if len(inferred.shape) != len(declared.shape):
        return Mismatch.SHAPE
    found = Mismatch.NONE
    for dim, claimed in zip(inferred.shape, declared.shape, strict=True):
        if isinstance(claimed, int) and dim is not None:
            if equal(dim, claimed) is False:
                return Mismatch.SHAPE
            if isinstance(dim, Expr) and dim.symbols <= input_symbols:
                found = Mismatch.NARROWER
        elif dim != claimed and all(_is_named_input(d, input_symbols) for d in (dim, claimed)):
            found = Mismatch.NARROWER
    return found


def _is_named_input(dim: object, input_symbols: Set[str]) -> bool:
    return isinstance(dim, Expr) and dim.name in input_symbols and declared_dim(dim) is not None


def without_shapes(value: Value) -> Value:
    return Value(
        value.dtype, kind=value.kind, element=value.element and without_shapes(value.element)
    )
