"""The `ai.onnx.ml` operators that prepare numeric features."""

from __future__ import annotations

from typing import Literal

from ..ir.datatype import DataType
from ..ir.types import TensorType, Type
from ..schema import ML
from .checks import length, non_defaults, one_of, same_length
from .declaration import Count, alternative, attr, operator
from .lists import Floats, Ints
from .signatures import dtype_named, matrix


@operator(domain=ML, inputs=1, outputs=1)
class Scaler:
    """`(X - offset) * scale`, with one entry for each feature or one for all."""

    offset: Floats | None = attr(default=None)
    scale: Floats | None = attr(default=None)

    def __post_init__(self) -> None:
        same_length(self, optional=("offset", "scale"))


@operator(domain=ML, inputs=1, outputs=1)
class Imputer:
    """Puts imputed values (one for each feature, or one for all) where the replaced value is.

    Give the float pair or the int64 pair, as the input's type is.
    """

    imputed_value_floats: Floats | None = attr(default=None)
    imputed_value_int64s: Ints | None = attr(default=None)
    replaced_value_float: float = alternative(0.0)
    replaced_value_int64: int = alternative(0)

    def __post_init__(self) -> None:
        imputed = self._imputed()
        for replaced in non_defaults(self, "replaced_value_float", "replaced_value_int64"):
            if dtype_named(replaced) != dtype_named(imputed):
                raise ValueError(f"{replaced} does not go with {imputed}")

    def input_types(self) -> dict[str, Type]:
        return {"X": matrix(dtype_named(self._imputed()))}

    def _imputed(self) -> str:
        return one_of(self, "imputed_value_floats", "imputed_value_int64s")


@operator(domain=ML, inputs=1, outputs=1)
class Normalizer:
    """Divides each row by its largest value, or by its L1 or L2 norm."""

    norm: Literal["MAX", "L1", "L2"] = attr(default="MAX")


@operator(domain=ML, inputs=1, outputs=1)
class Binarizer:
    """1 where a value is above `threshold`, and 0 elsewhere."""

    threshold: float = attr(default=0.0)


@operator(domain=ML, inputs=(1, None), outputs=1)
class FeatureVectorizer:
    """Puts its inputs side by side as floats. `inputdimensions` has the width of each."""

    inputdimensions: Ints | None = attr(default=None)

    def __post_init__(self) -> None:
        if self.inputdimensions is not None and min(self.inputdimensions, default=0) < 0:
            raise ValueError("inputdimensions has a negative width")

    def _counts(self) -> tuple[Count, Count]:
        return length(self.inputdimensions) or (1, None), 1


@operator(domain=ML, inputs=2, outputs=1)
class ArrayFeatureExtractor:
    """Takes from the last axis of its first input the entries that its second lists."""

    def input_types(self) -> dict[str, Type]:
        return {"X": matrix(), "indices": TensorType(DataType.INT64, [None])}
