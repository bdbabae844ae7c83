"""The safetensors format: an 8-byte length, a JSON header, then each tensor's bytes."""

from __future__ import annotations

from ..ir.datatype import DataType

TYPE_NAMES = {
    DataType.BOOL: "BOOL",
    DataType.UINT8: "U8",
    DataType.INT8: "I8",
    DataType.UINT16: "U16",
    DataType.INT16: "I16",
    DataType.UINT32: "U32",
    DataType.INT32: "I32",
    DataType.UINT64: "U64",
    DataType.INT64: "I64",
    DataType.FLOAT16: "F16",
    DataType.BFLOAT16: "BF16",
    DataType.FLOAT: "F32",
    DataType.DOUBLE: "F64",
    DataType.COMPLEX64: "C64",
    DataType.FLOAT8E4M3FN: "F8_E4M3",
    DataType.FLOAT8E4M3FNUZ: "F8_E4M3FNUZ",
    DataType.FLOAT8E5M2: "F8_E5M2",
    DataType.FLOAT8E5M2FNUZ: "F8_E5M2FNUZ",
    DataType.FLOAT8E8M0: "F8_E8M0",
}
"""The types that both formats have, with the same bytes."""
