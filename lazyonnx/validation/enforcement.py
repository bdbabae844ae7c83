"""What the builders do about the problems of a model that they built: raise, or warn."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from ..errors import ValidationError
from .problems import Code, Problem


def enforce(problems: Sequence[Problem]) -> None:
    """Raise ValidationError. An unknown operator is only a warning: a runtime may have it."""
    if refused := [problem for problem in problems if problem.code != Code.UNKNOWN_OPERATOR]:
        raise ValidationError(refused)
    if problems:
        warn(f"the model may not load: {ValidationError(problems)}")


def warn(message: str) -> None:
    """Issue a UserWarning at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lazyonnx":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
