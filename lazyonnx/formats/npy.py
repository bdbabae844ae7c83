"""Writes tensors as numpy's `.npy` and `.npz`, in pieces. Types that numpy lacks are widened."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import SaveError
from ..ir import payload
from ..ir.datatype import DataType
from ..ir.tensor import Tensor
from ..report.selection import UniqueNames
from ..storage.atomic import AtomicFile
from ..storage.mapped import PIECE
from ..wire.scalars import encode_text

# What an unzip program, on any system, might take for a way out of its folder.
_UNSAFE_IN_A_PATH = re.compile(r"(?<![^/])(/|\.+(?=/|\Z))|(?<=^.):|\\")
_LONGEST_MEMBER = 1000


def write_npy(file: Any, tensor: Tensor) -> None:
    """Write to anything that has `write`."""
    if tensor.dtype == DataType.STRING:
        texts = tensor.numpy().reshape(-1)
        if any(text.endswith("\0") for text in texts):
            raise SaveError(f"numpy would drop NULs that end strings of {tensor.name!r}; use .pb")
        dtype = np.dtype(f"<U{max(1, max(map(len, texts), default=0))}")
        step = max(1, PIECE // dtype.itemsize)
        chunks: Any = (texts[at : at + step] for at in range(0, len(texts), step))
    else:
        dtype = np.dtype(payload.layout_of(tensor).values).newbyteorder("<")
        chunks = tensor.chunks()
    if tensor.shape:
        tensor[:0]  # refuses a shape that numpy could not load
    header = {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for chunk in chunks:
        file.write(chunk.astype(dtype, copy=False).view(np.uint8).data)


def write_npz(file: AtomicFile, tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the key of each tensor: its name, with what is unsafe in a path percent-encoded."""
    unique = UniqueNames()
    keys = [unique(_member_name(name)) for name in tensors]
    with zipfile.ZipFile(file, "w") as archive:  # type: ignore[call-overload]
        for key, tensor in zip(keys, tensors.values(), strict=True):
            with archive.open(zipfile.ZipInfo(key + ".npy"), "w", force_zip64=True) as member:
                write_npy(member, tensor)
    return keys


def _member_name(name: str) -> str:
    def escaped(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in encode_text(text))

    name = "".join(c if c.isprintable() else escaped(c) for c in name[:_LONGEST_MEMBER])
    return _UNSAFE_IN_A_PATH.sub(lambda found: escaped(found[0]), name)
