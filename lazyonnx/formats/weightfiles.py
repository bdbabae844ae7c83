"""Opens `.npy` and `.safetensors` files as tensors over a map, without reading their values."""

from __future__ import annotations

import io
import json
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..errors import FormatError
from ..ir.datatype import LAYOUTS, DataType
from ..ir.tensor import Tensor, element_count
from ..report.wording import quoted
from ..storage.atomic import StrPath
from ..storage.mapped import Region, map_file, release
from ..wire.scalars import Buffer

if TYPE_CHECKING:
    from ..wire.bulk import Array

# The limit that the safetensors format sets for itself.
_LONGEST_HEADER = 100_000_000
_BLOCK = 32 << 20


def open_npy(path: StrPath) -> Tensor:
    """The array in a `.npy` file, as a tensor for `set_tensors`. Nothing is unpickled."""
    import numpy as np

    from ..ir.elements import type_of

    buffer, path = map_file(path), os.fspath(path)
    head = io.BytesIO(buffer[: 1 << 16])
    try:
        version = np.lib.format.read_magic(head)
        read: Any = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = read(head)
    except Exception as error:  # the header is Python source, and its parser raises all sorts
        raise FormatError(f"not a .npy file: {error}"[:200], path) from None
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise FormatError(f"ONNX has no element type for {dtype}"[:200], path)
    count, present = element_count(shape), len(buffer) - head.tell()
    if count is None or count * dtype.itemsize > present:
        raise FormatError(f"holds {present:,} bytes, which is no {dtype} array of {shape}", path)
    try:
        array = np.frombuffer(buffer, dtype, count, head.tell())
        array = array.reshape(shape, order="F" if fortran else "C")
        kind = type_of(array)
        if kind == DataType.STRING:
            return Tensor.from_array(array)
    except (TypeError, ValueError, SystemError) as error:
        raise FormatError(str(error)[:200], path) from None
    if array.flags.c_contiguous and dtype == dtype.newbyteorder("<"):
        return Tensor(None, kind, array.shape, array.reshape(-1).view(np.uint8).data)
    return Tensor.from_chunks(_InRowOrder(array, buffer), dtype=kind, shape=array.shape)


class _InRowOrder:
    """A mapped array of any order as blocks in C order, of which one at a time is resident."""

    def __init__(self, array: Array, buffer: Buffer) -> None:
        self._array, self._buffer = array, buffer

    def __iter__(self) -> Iterator[Array]:
        import numpy as np

        array = self._array
        if array.flags.c_contiguous:
            array = array.reshape(-1)
        rows = max(1, _BLOCK * len(array) // max(1, array.nbytes))
        # Each row of a transposed array is spread over the whole file, so a block of rows is
        # gathered from one stretch of the file after another.
        columns = max(1, _BLOCK // 2 // array.strides[-1])
        for first in range(0, len(array), rows):
            source = array[first : first + rows]
            block = np.empty(source.shape, source.dtype)
            for at in range(0, source.shape[-1], columns):
                block[..., at : at + columns] = source[..., at : at + columns]
                release(self._buffer, 0, len(self._buffer))
            yield block


def open_safetensors(path: StrPath) -> dict[str, Tensor]:
    """The tensors of a `.safetensors` file by name, for `set_tensors`."""
    from .safetensors import TYPE_NAMES

    buffer, path = map_file(path), os.fspath(path)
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
    types = {name: dtype for dtype, name in TYPE_NAMES.items()}
    tensors = {}
    for name, entry in header.items():
        try:
            tensors[name] = _entry(name, entry, data, types)
        except ValueError as error:
            raise FormatError(f"tensor {quoted(name)} {error}", path) from None
    return tensors


def _entry(name: str, entry: Any, data: Region, types: dict[str, DataType]) -> Tensor:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            pass
        case _:
            raise ValueError("needs a dtype, a shape and two data_offsets")
    if kind not in types:
        raise ValueError(f"has the type {quoted(kind)}, which cannot be read")
    count = element_count(shape) if all(type(dim) is int for dim in shape) else None
    if count is None or start < 0 or end - start != LAYOUTS[types[kind]].nbytes(count):
        raise ValueError("has a shape that its data_offsets do not fit")
    if end > data.size:
        raise ValueError(f"ends at byte {end:,} of {data.size:,}: the file is cut short")
    region = data.part(data.start + start, data.start + end)
    return Tensor(name, types[kind], shape).replace(raw_data=region)
