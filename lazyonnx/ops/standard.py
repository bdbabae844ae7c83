"""The `ai.onnx` operators that join the steps of a pipeline."""

from __future__ import annotations

from typing import Literal

from ..ir.datatype import LAYOUTS, DataType
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.types import TensorType, Type
from ..schema.fit import first_opset_giving
from .checks import non_defaults
from .declaration import attr, operator
from .lists import Floats, Ints, Strings, TensorLike
from .signatures import matrix


@operator(since=6, inputs=1, outputs=1)
class Cast:
    """Converts a tensor to the element type `to`: a `DataType`, or its name."""

    to: int = attr()
    saturate: int = attr(default=1, since=19)
    round_mode: Literal["up", "down", "nearest"] = attr(default="up", since=24)

    def __post_init__(self) -> None:
        if self.to not in LAYOUTS and self.to != DataType.STRING:
            raise ValueError(f"to is a DataType, and {self.to} is none")
        object.__setattr__(self, "to", DataType(self.to))

    def _first_opset(self) -> int:
        return first_opset_giving("", "Cast", DataType(self.to)) or 1


@operator(since=5, inputs=2, outputs=1)
class Reshape:
    """Gives its first input the shape in its second. There -1 is inferred, and 0 copies a dim."""

    allowzero: int = attr(default=0, since=14)

    def input_types(self) -> dict[str, Type]:
        return {"X": matrix(), "shape": TensorType(DataType.INT64, [2])}


@operator(since=4, inputs=(1, None), outputs=1)
class Concat:
    """Joins its inputs along `axis`."""

    axis: int = attr()


@operator(inputs=2, outputs=1)
class Gather:
    """Takes from its first input, along `axis`, the entries that its second lists."""

    axis: int = attr(default=0)

    def input_types(self) -> dict[str, Type]:
        return {"X": matrix(), "indices": TensorType(DataType.INT64, [None])}


@operator(inputs=1, outputs=1)
class Identity:
    """Passes a value on under a new name."""


@operator(inputs=0, outputs=1)
class Constant:
    """A tensor, given by exactly one of the attributes."""

    value: TensorLike | None = attr(default=None)
    sparse_value: SparseTensor | None = attr(default=None, since=11)
    value_float: float | None = attr(default=None, since=12)
    value_floats: Floats | None = attr(default=None, since=12)
    value_int: int | None = attr(default=None, since=12)
    value_ints: Ints | None = attr(default=None, since=12)
    value_string: str | None = attr(default=None, since=12)
    value_strings: Strings | None = attr(default=None, since=12)

    def __post_init__(self) -> None:
        if len(given := non_defaults(self, *vars(self))) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"exactly one value attribute is needed, but it has {found}")

    def _wanted_opset(self) -> int:
        tensor = self.sparse_value if self.value is None else self.value
        if not isinstance(tensor, (Tensor, SparseTensor)):
            return 1
        return first_opset_giving("", "Constant", tensor.dtype) or 1
