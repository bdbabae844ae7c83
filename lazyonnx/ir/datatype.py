"""The element types, and the facts about each that need no numpy."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class DataType(IntEnum):
    """An element type, with ONNX's name and number. A newer number reads as `UNKNOWN_<n>`.

    Whatever takes one also takes its name in ONNX or numpy, in any case. "float" has 32 bits.

    >>> lx.DataType("float32"), lx.DataType(10)
    (DataType.FLOAT, DataType.FLOAT16)
    """

    UNDEFINED = 0
    FLOAT = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8E4M3FN = 17
    FLOAT8E4M3FNUZ = 18
    FLOAT8E5M2 = 19
    FLOAT8E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4E2M1 = 23
    FLOAT8E8M0 = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28

    @classmethod
    def _missing_(cls, value: object) -> DataType | None:
        if isinstance(value, str):
            from .type_strings import parse_dtype

            return parse_dtype(value)
        if not isinstance(value, int):
            return None
        unknown = int.__new__(cls, value)
        unknown._name_, unknown._value_ = f"UNKNOWN_{value}", value
        return unknown

    @property
    def is_float(self) -> bool:
        """Whether it is a real floating-point type, of any width."""
        return self in LAYOUTS and LAYOUTS[self].values.startswith("float")

    @property
    def is_integer(self) -> bool:
        """Whether it is a signed or unsigned integer type. BOOL is not."""
        return self in LAYOUTS and "int" in LAYOUTS[self].values

    @property
    def is_complex(self) -> bool:
        """Whether it is COMPLEX64 or COMPLEX128."""
        return self in (DataType.COMPLEX64, DataType.COMPLEX128)

    def __repr__(self) -> str:
        return f"DataType.{self.name}"

    def __reduce_ex__(self, protocol: object) -> tuple[type[DataType], tuple[int]]:
        return DataType, (int(self),)


DataTypeLike = DataType | int | str
"""An element type, its number, or its name, such as "float16"."""


def as_data_type(dtype: DataTypeLike) -> DataType:
    return DataType(dtype)  # type: ignore[arg-type]


class Layout(NamedTuple):
    bits: int
    """The width of an element in `raw_data`; narrower than a byte, they pack from the low bit."""
    name: str
    """What numpy or ml_dtypes calls the type."""
    values: str
    """The numpy type that holds its true values."""
    field: str
    """The typed field that stores it when `raw_data` does not."""
    ir_version: int = 3
    """The IR version that introduced it."""

    @property
    def native(self) -> bool:
        """Whether numpy has this very type."""
        return self.name == self.values

    def nbytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8


LAYOUTS = {
    DataType.FLOAT: Layout(32, "float32", "float32", "float_data"),
    DataType.UINT8: Layout(8, "uint8", "uint8", "int32_data"),
    DataType.INT8: Layout(8, "int8", "int8", "int32_data"),
    DataType.UINT16: Layout(16, "uint16", "uint16", "int32_data"),
    DataType.INT16: Layout(16, "int16", "int16", "int32_data"),
    DataType.INT32: Layout(32, "int32", "int32", "int32_data"),
    DataType.INT64: Layout(64, "int64", "int64", "int64_data"),
    DataType.BOOL: Layout(8, "bool", "bool", "int32_data"),
    DataType.FLOAT16: Layout(16, "float16", "float16", "int32_data"),
    DataType.DOUBLE: Layout(64, "float64", "float64", "double_data"),
    DataType.UINT32: Layout(32, "uint32", "uint32", "uint64_data"),
    DataType.UINT64: Layout(64, "uint64", "uint64", "uint64_data"),
    DataType.COMPLEX64: Layout(64, "complex64", "complex64", "float_data"),
    DataType.COMPLEX128: Layout(128, "complex128", "complex128", "double_data"),
    DataType.BFLOAT16: Layout(16, "bfloat16", "float32", "int32_data", 4),
    DataType.FLOAT8E4M3FN: Layout(8, "float8_e4m3fn", "float32", "int32_data", 9),
    DataType.FLOAT8E4M3FNUZ: Layout(8, "float8_e4m3fnuz", "float32", "int32_data", 9),
    DataType.FLOAT8E5M2: Layout(8, "float8_e5m2", "float32", "int32_data", 9),
    DataType.FLOAT8E5M2FNUZ: Layout(8, "float8_e5m2fnuz", "float32", "int32_data", 9),
    DataType.UINT4: Layout(4, "uint4", "uint8", "int32_data", 10),
    DataType.INT4: Layout(4, "int4", "int8", "int32_data", 10),
    DataType.FLOAT4E2M1: Layout(4, "float4_e2m1fn", "float32", "int32_data", 11),
    DataType.FLOAT8E8M0: Layout(8, "float8_e8m0fnu", "float32", "int32_data", 12),
    DataType.UINT2: Layout(2, "uint2", "uint8", "int32_data", 13),
    DataType.INT2: Layout(2, "int2", "int8", "int32_data", 13),
    DataType.FLOAT6E2M3: Layout(6, "float6_e2m3fn", "float32", "int32_data", 14),
    DataType.FLOAT6E3M2: Layout(6, "float6_e3m2fn", "float32", "int32_data", 14),
}
"""Every type but STRING, whose elements have no fixed width."""

_BY_NUMBER = {member.value: member for member in DataType}


def data_type(number: int) -> DataType:
    """`DataType(number)`, several times faster."""
    return _BY_NUMBER[number] if number in _BY_NUMBER else DataType(number)
