"""What the builders do about the problems of a model that they built: raise, or warn."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from ..errors import ValidationError
from .problems import Code, Problem

REFUSED = frozenset(
    (
        Code.ASSIGNED_TWICE,
        Code.ATTRIBUTE_REFERENCE,
        Code.ATTRIBUTE_TYPE,
        Code.CYCLE,
        Code.DEFINED_LATER,
        Code.DUPLICATE_ATTRIBUTE,
        Code.DUPLICATE_FUNCTION,
        Code.DUPLICATE_INITIALIZER,
        Code.DUPLICATE_INPUT,
        Code.DUPLICATE_OUTPUT,
        Code.EMPTY_NODE,
        Code.EXTERNAL_DATA,
        Code.IR_VERSION,
        Code.MISSING_NAME,
        Code.MISSING_OPSET,
        Code.MISSING_RANK,
        Code.MISSING_TYPE,
        Code.OPERATOR,
        Code.RECURSIVE_FUNCTION,
        Code.TENSOR_DATA,
        Code.TENSOR_SHAPE,
        Code.UNDEFINED_INPUT,
        Code.UNDEFINED_OUTPUT,
        Code.UNKNOWN_TYPE,
        Code.UNREADABLE,
    )
)
"""The codes of release 0.1. A program that built its model then must still be able to, so this
set never grows: a new rule gets a new code, and the builders warn for it."""


def enforce(problems: Sequence[Problem]) -> None:
    """Raise ValidationError for the `REFUSED` problems. If there are none, warn for the others."""
    if refused := [problem for problem in problems if problem.code in REFUSED]:
        raise ValidationError(refused)
    if problems:
        warn(f"the model may not load: {ValidationError(problems)}")


def warn(message: str) -> None:
    """Issue a UserWarning at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lazyonnx":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
