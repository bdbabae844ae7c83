"""Rules for the inputs, outputs and other typed values of a graph."""

from __future__ import annotations

from ..ir.display.text import quoted
from ..ir.internals import read_through
from ..ir.proto.message import MAX_DEPTH
from ..ir.types import (
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    ValueInfo,
)
from .context import Context
from .problems import Code


def check_interface(context: Context, value: ValueInfo, place: str, *, main: bool) -> None:
    """An input or an output. Only those of the main graph must say what they are."""
    if not value.name:
        context.report.add(Code.MISSING_NAME, place, "the value has no name")
    read_through(value)
    if main:
        _check_type(context, value.type, place, quoted(value.name))


def _check_type(context: Context, type: Type | None, place: str, subject: str) -> None:
    if isinstance(type, (TensorType, SparseTensorType)) and type.dims is None:
        advice = "give it a shape, with None for each unknown dim"
        context.report.add(Code.MISSING_RANK, place, f"{subject} has no rank; {advice}")
    for _ in range(MAX_DEPTH):
        if isinstance(type, (SequenceType, OptionalType)):
            type = type.elem_type
        elif isinstance(type, MapType):
            context.check_dtype(type.key_type, place, f"the key of {subject}")
            type = type.value_type
        else:
            break
    if type is None:
        context.report.add(Code.MISSING_TYPE, place, f"{subject} has no type, or only part of one")
    elif isinstance(type, (TensorType, SparseTensorType)):
        context.check_dtype(type.dtype, place, subject)
