"""Pieces of the `input_types` that the built-in operators declare."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir.datatype import DataType
from ..ir.types import Dim, TensorType, Type

_BY_SUFFIX = {
    "float": DataType.FLOAT,
    "int": DataType.INT64,
    "int64": DataType.INT64,
    "string": DataType.STRING,
}


def matrix(dtype: DataType = DataType.FLOAT) -> TensorType:
    """A tensor of two unknown dims."""
    return TensorType(dtype, (None, None))


def number_inputs(types: Iterable[Type]) -> dict[str, Type]:
    """Inputs called X, X1, X2 and so on."""
    return {f"X{at or ''}": type for at, type in enumerate(types)}


def dtype_named(attribute: str) -> DataType:
    """The element type that ends an attribute's name, as in `keys_int64s`."""
    return _BY_SUFFIX[attribute.rpartition("_")[2].removesuffix("s")]


def parts(type: Type | None) -> tuple[DataType, tuple[Dim, ...]]:
    """The element type and shape of a tensor type."""
    if not isinstance(type, TensorType) or type.shape is None:
        raise ValueError(f"a scanned value must be a tensor of known rank, not {type}")
    return type.dtype, type.shape


def position(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dims")
    return axis % rank
