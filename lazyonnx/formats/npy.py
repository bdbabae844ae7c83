"""Reads numpy's `.npy` and `.npz`, and writes them in pieces. Types that it lacks are widened."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from ..errors import FormatError, SaveError
from ..graph.select import UniqueNames
from ..ir.datatype import DataType
from ..ir.internals import source_of
from ..ir.tensor import Tensor, element_count
from ..ir.values import payload
from ..storage import magic_bytes
from ..storage.maps import PIECE, Region, StrPath, map_file
from ..storage.output.atomic_file import AtomicFile
from ..wire.scalars import Buffer, encode_text

if TYPE_CHECKING:
    from ..wire.bulk import Array

# What an unzip program, on any system, might take for a way out of its folder.
_UNSAFE_IN_A_PATH = r"(?<![^/])(/|\.+(?=/|\Z))|(?<=^.):|\\"
_LONGEST_MEMBER = 1000


def open_npy(path: StrPath) -> Tensor:
    """The array in the `.npy` file at `path`, as a tensor for `set_tensors`. Nothing is unpickled.

    Raises FormatError if the file is damaged, or if ONNX has no such element type.

    >>> np.save("bias.npy", np.zeros(32, np.float32))
    >>> edit.open_npy("bias.npy").shape
    (32,)
    """
    buffer, path = map_file(path), os.fspath(path)
    magic_bytes.refuse_pointer(buffer, path)
    return _read_tensor(buffer, path)


def read_npz(path: str) -> dict[str, Array]:
    """The arrays of a `.npz` file, in memory. Unlike numpy, this checks every checksum."""
    import zipfile

    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
        except Exception as error:  # each of zipfile's decompressors raises its own
            reason = (
                f"is no .npz file of arrays ({error}); write it with np.savez(path, NAME=array)"
            )
            raise FormatError(reason, path) from None
    return {
        name.removesuffix(".npy"): _read_tensor(data, f"{path}::{name}").numpy()
        for name, data in members.items()
    }


def _read_tensor(buffer: Buffer, path: str) -> Tensor:
    import numpy as np

    from ..ir.values.codec import type_of
    from ..ir.values.computed import converted, transposed
    from .npy_header import read_header

    dtype, shape, fortran_order, start = read_header(buffer, path)
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise FormatError(f"ONNX has no element type for {dtype}"[:200], path)
    count, present = element_count(shape), len(buffer) - start
    if count is None or count * dtype.itemsize > present:
        raise FormatError(f"holds {present:,} bytes, which is no {dtype} array of {shape}", path)
    try:
        array = np.frombuffer(buffer, dtype, count, start)
        array = array.reshape(shape, order="F" if fortran_order else "C")
        kind = type_of(array)
        if kind == DataType.STRING:
            return Tensor.from_array(array)
    except (TypeError, ValueError, SystemError) as error:
        raise FormatError(str(error)[:200], path) from None
    tensor = Tensor(None, kind, shape if array.flags.c_contiguous else shape[::-1])
    tensor = tensor.replace(raw_data=Region(buffer, start, start + array.nbytes))
    if not array.flags.c_contiguous:
        tensor = transposed(tensor)
    if dtype != dtype.newbyteorder("<"):
        tensor = converted(tensor, kind, methodcaller("byteswap"))
    return tensor


def write_npy(file: Any, tensor: Tensor) -> None:
    """Write to anything that has `write`."""
    import numpy as np

    from .npy_header import encode_header

    chunks: Iterator[Array]
    if tensor.dtype == DataType.STRING:
        from ..ir.values.computed import value_pieces

        dtype = np.dtype(f"<U{_longest_string(tensor)}")
        chunks = value_pieces(tensor, count=max(1, PIECE // dtype.itemsize))
    else:
        dtype = np.dtype(payload.layout_of(tensor).values).newbyteorder("<")
        chunks = tensor.chunks()
    if tensor.shape:
        tensor[:0]  # refuses a shape that numpy could not load
    file.write(encode_header(dtype, tensor.shape))
    for chunk in chunks:
        file.write(chunk.astype(dtype, copy=False).view(np.uint8).data)
    if source := source_of(tensor):
        source.verify_checksums()


def write_npz(file: AtomicFile, tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the key of each tensor: its name, with what is unsafe in a path percent-encoded."""
    import zipfile

    keys = _keys(tensors)
    with zipfile.ZipFile(file, "w") as archive:  # type: ignore[call-overload]
        for key, tensor in zip(keys, tensors.values(), strict=True):
            with archive.open(zipfile.ZipInfo(key + ".npy"), "w", force_zip64=True) as member:
                write_npy(member, tensor)
    return keys


def _longest_string(tensor: Tensor) -> int:
    longest = 1
    for texts in payload.string_batches(tensor):
        if any(text.endswith("\0") for text in texts):
            raise SaveError(f"numpy would drop NULs that end strings of {tensor.name!r}; use .pb")
        longest = max(longest, *map(len, texts), 0)
    return longest


def _keys(names: Iterable[str]) -> list[str]:
    unique = UniqueNames()
    keys = [unique(_member_name(name)) for name in names]
    # Asked for `a.npy`, numpy gives the member of that name, which holds the tensor `a`.
    members = {key + ".npy" for key in keys}
    return [unique(key) if key in members else key for key in keys]


def _member_name(name: str) -> str:
    def escaped(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in encode_text(text))

    name = "".join(c if c.isprintable() else escaped(c) for c in name[:_LONGEST_MEMBER])
    return re.sub(_UNSAFE_IN_A_PATH, lambda found: escaped(found[0]), name)
