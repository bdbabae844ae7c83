"""The safetensors format: an 8-byte length, a JSON header, then each tensor's bytes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..errors import FormatError, SaveError
from ..graph.select import UniqueNames
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import quoted
from ..ir.tensor import Tensor, element_count
from ..ir.values import payload
from ..storage import magic_bytes
from ..storage.maps import Region, StrPath, map_file
from ..storage.output.atomic_file import AtomicFile
from ..storage.output.copy_range import write_region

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
    DataType.FLOAT6E2M3: "F6_E2M3",
    DataType.FLOAT6E3M2: "F6_E3M2",
    DataType.FLOAT4E2M1: "F4",
}
"""The types that both formats have, with the same bytes.

A shape counts elements, also of F4 and F6, and those must fill whole bytes.
"""

_TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
# The limit that the format sets for itself.
_LONGEST_HEADER = 100_000_000
_WIDENED = {"int8": DataType.INT8, "uint8": DataType.UINT8, "float32": DataType.FLOAT}


def open_safetensors(path: StrPath) -> dict[str, Tensor]:
    """The tensors of the `.safetensors` file at `path` by name, for `set_tensors`.

    No values are read until a tensor is. Raises FormatError if the file is damaged.

    >>> _ = lx.extract(lx.open("model.onnx"), "weights.safetensors")
    >>> edit.open_safetensors("weights.safetensors")["head.weight"].shape
    (32, 10)
    """
    import json

    buffer, path = map_file(path), os.fspath(path)
    magic_bytes.refuse_pointer(buffer, path)
    length = int.from_bytes(buffer[:8], "little")
    if length > min(len(buffer) - 8, _LONGEST_HEADER):
        raise FormatError("not a safetensors file, or one that is cut short", path)
    try:
        header = json.loads(bytes(buffer[8 : 8 + length]))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise FormatError("not a safetensors file: its header is no JSON object", path, 8)
    header.pop("__metadata__", None)
    data = Region(buffer, 8 + length, len(buffer))
    tensors = {}
    for name, entry in header.items():
        try:
            tensors[name] = _entry(name, entry, data)
        except ValueError as error:
            raise FormatError(f"tensor {quoted(name)} {error}", path) from None
    return tensors


def _entry(name: str, entry: Any, data: Region) -> Tensor:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            pass
        case _:
            raise ValueError("needs a dtype, a shape and two data_offsets")
    if kind not in _TYPES:
        raise ValueError(f"has the type {quoted(kind)}, which cannot be read")
    count = element_count(shape) if all(type(dim) is int for dim in shape) else None
    if count is None or start < 0 or 8 * (end - start) != LAYOUTS[_TYPES[kind]].bits * count:
        raise ValueError("has a shape that its data_offsets do not fit")
    if end > data.size:
        raise ValueError(f"ends at byte {end:,} of {data.size:,}: the file is cut short")
    region = data.part(data.start + start, data.start + end)
    return Tensor(name, _TYPES[kind], shape).replace(raw_data=region)


def write_safetensors(file: AtomicFile, tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the key of each tensor. A narrow type that the format cannot hold is widened."""
    import json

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
    if tensor.dtype in TYPE_NAMES and tensor.size * LAYOUTS[tensor.dtype].bits % 8 == 0:
        return tensor
    if tensor.dtype in (DataType.STRING, DataType.COMPLEX128):
        name, dtype = tensor.name, tensor.dtype.name
        raise SaveError(
            f"safetensors cannot hold {dtype} tensor {name!r}; use .npz or leave it out"
        )
    from ..ir.values.computed import converted

    return converted(tensor, _WIDENED[payload.layout_of(tensor).values])
