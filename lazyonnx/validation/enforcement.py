"""What the builders do about the problems of a model that they built: raise, or warn."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import ValidationError, warn
from .problems import Code, Problem


def enforce(problems: Sequence[Problem]) -> None:
    """Raise ValidationError. An unknown operator is only a warning: a runtime may have it."""
    if refused := [problem for problem in problems if problem.code != Code.UNKNOWN_OPERATOR]:
        raise ValidationError(refused)
    if problems:
        warn(f"the model may not load: {ValidationError(problems)}")
