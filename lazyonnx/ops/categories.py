"""The `ai.onnx.ml` operators that convert between categories, maps and numbers."""

from __future__ import annotations

from typing import Literal

from ..ir.datatype import DataType
from ..ir.tensor import Tensor
from ..ir.types import MapType, TensorType, Type
from ..schema import ML
from .checks import length, non_defaults, one_of, same_length
from .declaration import alternative, attr, operator
from .lists import Floats, Ints, Strings, TensorLike
from .signatures import dtype_named, matrix

_KEYS = ("keys_floats", "keys_int64s", "keys_strings", "keys_tensor")
_VALUES = ("values_floats", "values_int64s", "values_strings", "values_tensor")
_DEFAULTS = ("default_float", "default_int64", "default_string", "default_tensor")


def _floats_by(key: DataType) -> MapType:
    return MapType(key, TensorType(DataType.FLOAT))


def _two_way_input(op: object) -> dict[str, Type]:
    """For an operator that maps either way, a default string says that it maps from ints."""
    return {"X": matrix(DataType.INT64 if non_defaults(op, "default_string") else DataType.STRING)}


@operator(domain=ML, inputs=1, outputs=1)
class LabelEncoder:
    """Maps each element from one list of keys to one list of values, or else to the default.

    `classes_strings` is the form of opset 1: it maps between strings and their positions.
    """

    keys_floats: Floats | None = attr(default=None, since=2)
    keys_int64s: Ints | None = attr(default=None, since=2)
    keys_strings: Strings | None = attr(default=None, since=2)
    keys_tensor: TensorLike | None = attr(default=None, since=4)
    values_floats: Floats | None = attr(default=None, since=2)
    values_int64s: Ints | None = attr(default=None, since=2)
    values_strings: Strings | None = attr(default=None, since=2)
    values_tensor: TensorLike | None = attr(default=None, since=4)
    default_float: float = attr(default=-0.0, since=2)
    default_int64: int = alternative(-1)
    default_string: str = alternative("_Unused")
    default_tensor: TensorLike | None = attr(default=None, since=4)
    classes_strings: Strings | None = attr(default=None, until=2)

    def __post_init__(self) -> None:
        if self.classes_strings is not None:
            if newer := non_defaults(self, *_KEYS, *_VALUES, "default_float", "default_tensor"):
                raise ValueError(f"classes_strings is of opset 1, which has no {newer[0]}")
            return
        values = one_of(self, *_VALUES)
        same_length(self, one_of(self, *_KEYS), values)
        defaults = non_defaults(self, *_DEFAULTS)
        for default in defaults:
            if self._dtype(default) != self._dtype(values):
                raise ValueError(f"{default} is not of the type of {values}")
        if len(defaults) > 1:
            raise ValueError(f"{' and '.join(defaults)} are alternatives; give only one")
        if self.default_tensor is not None and length(self.default_tensor) != 1:
            raise ValueError("default_tensor must have one element")

    def input_types(self) -> dict[str, Type]:
        if self.classes_strings is not None:
            return _two_way_input(self)
        return {"X": matrix(self._dtype(one_of(self, *_KEYS)))}

    def _dtype(self, name: str) -> DataType:
        value = getattr(self, name)
        return value.dtype if isinstance(value, Tensor) else dtype_named(name)


@operator(domain=ML, inputs=1, outputs=1)
class CategoryMapper:
    """Maps strings to ints or ints to strings, by two parallel lists, or else to the default."""

    cats_int64s: Ints | None = attr(default=None)
    cats_strings: Strings | None = attr(default=None)
    default_int64: int = alternative(-1)
    default_string: str = alternative("_Unused")

    def __post_init__(self) -> None:
        same_length(self, "cats_int64s", "cats_strings")
        if len(non_defaults(self, "default_int64", "default_string")) > 1:
            raise ValueError("default_int64 and default_string are alternatives; give only one")

    def input_types(self) -> dict[str, Type]:
        return _two_way_input(self)


@operator(domain=ML, inputs=1, outputs=1)
class OneHotEncoder:
    """Adds an axis with a 1 at each element's category. With `zeros=0`, an unknown one fails."""

    cats_int64s: Ints | None = attr(default=None)
    cats_strings: Strings | None = attr(default=None)
    zeros: int = attr(default=1)

    def __post_init__(self) -> None:
        self._categories()

    def input_types(self) -> dict[str, Type]:
        strings = self._categories() == "cats_strings"
        return {"X": matrix(DataType.STRING if strings else DataType.FLOAT)}

    def _categories(self) -> str:
        return one_of(self, "cats_int64s", "cats_strings")


@operator(domain=ML, inputs=1, outputs=1)
class CastMap:
    """Turns a map with int keys into a row: in key order, or with each value at its key."""

    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = attr(default="TO_FLOAT")
    map_form: Literal["DENSE", "SPARSE"] = attr(default="DENSE")
    max_map: int = attr(default=1)

    def __post_init__(self) -> None:
        if self.map_form == "SPARSE" and self.max_map < 1:
            raise ValueError("max_map is the length of a SPARSE row, so it must be at least 1")

    def input_types(self) -> dict[str, Type]:
        return {"X": _floats_by(DataType.INT64)}


@operator(domain=ML, inputs=1, outputs=1)
class DictVectorizer:
    """Turns a map into a row, with each value at its key's place in the vocabulary."""

    int64_vocabulary: Ints | None = attr(default=None)
    string_vocabulary: Strings | None = attr(default=None)

    def __post_init__(self) -> None:
        self._vocabulary()

    def input_types(self) -> dict[str, Type]:
        return {"X": _floats_by(dtype_named(self._vocabulary().removesuffix("_vocabulary")))}

    def _vocabulary(self) -> str:
        return one_of(self, "int64_vocabulary", "string_vocabulary")


@operator(domain=ML, inputs=1, outputs=1)
class ZipMap:
    """Turns each row of scores into a map from class label to score."""

    classlabels_int64s: Ints | None = attr(default=None)
    classlabels_strings: Strings | None = attr(default=None)

    def __post_init__(self) -> None:
        one_of(self, "classlabels_int64s", "classlabels_strings")
