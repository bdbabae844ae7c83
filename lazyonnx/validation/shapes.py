"""The contradictions that inference finds, as problems."""

from __future__ import annotations

from ..errors import FormatError
from ..infer import infer
from ..ir.model import Model
from .problems import Code, Problem


def shape_problems(model: Model) -> list[Problem]:
    """The nodes that cannot run on their inputs, and the declarations that the nodes contradict."""
    try:
        found = infer(model).contradictions
    except FormatError as error:
        return [Problem(Code.UNREADABLE.value, "model", f"shapes are not checked: {error.reason}")]
    return [
        Problem(
            (Code.DECLARED_TYPE if each.declared else Code.SHAPE).value, each.where, each.message
        )
        for each in found
    ]
