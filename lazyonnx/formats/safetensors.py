"""The safetensors format: an 8-byte length, a JSON header, then each tensor's bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ..errors import SaveError
from ..ir import payload
from ..ir.datatype import LAYOUTS, DataType
from ..ir.tensor import Tensor
from ..report.selection import UniqueNames
from ..storage.atomic import AtomicFile
from ..storage.copying import write_region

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

_WIDENED = {"int8": DataType.INT8, "uint8": DataType.UINT8, "float32": DataType.FLOAT}


def write_safetensors(file: AtomicFile, tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the key of each tensor. Types narrower than a byte are widened."""
    unique = UniqueNames("__metadata__")
    keys = [unique(name.encode(errors="backslashreplace").decode()) for name in tensors]
    entries = list(zip(keys, map(_storable, tensors.values()), strict=True))
    # The format allows no padding, so only the widest going first keeps every tensor aligned.
    entries.sort(key=lambda entry: -LAYOUTS[entry[1].dtype].bits)
    header, end = {}, 0
    for key, tensor in entries:
        offsets = end, (end := end + tensor.nbytes)
        header[key] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in entries:
        payload.checked(tensor)
        for region in payload.raw_regions(tensor):
            write_region(file, region)
    return keys


def _storable(tensor: Tensor) -> Tensor:
    if tensor.dtype in TYPE_NAMES:
        return tensor
    if tensor.dtype in (DataType.STRING, DataType.COMPLEX128):
        name, dtype = tensor.name, tensor.dtype.name
        raise SaveError(
            f"safetensors cannot hold {dtype} tensor {name!r}; use .npz or leave it out"
        )
    wider = _WIDENED[payload.layout_of(tensor).values]
    tensor.size  # noqa: B018  (refuses an impossible shape)
    return Tensor.from_chunks(tensor.chunks(), tensor.name, dtype=wider, shape=tensor.shape)
