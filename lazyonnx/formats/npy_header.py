"""The header of numpy's `.npy` format, which tensors and token files share."""

from __future__ import annotations

import io
import warnings
from typing import Any, NamedTuple

import numpy as np

from ..errors import FormatError
from ..wire.scalars import Buffer

_LONGEST = 1 << 16


class Header(NamedTuple):
    """What a file says of its array, whose bytes begin at `start`."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    start: int


def encode_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """The header of an array in C order. Its length does not depend on the first dim."""
    header = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def read_header(buffer: Buffer, path: str) -> Header:
    head = io.BytesIO(buffer[:_LONGEST])
    try:
        version = np.lib.format.read_magic(head)
        read: Any = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = read(head)
    except Exception as error:  # the header is Python source, and its parser raises all sorts
        raise FormatError(f"not a .npy file: {error}"[:200], path) from None
    return Header(dtype, shape, fortran_order, head.tell())
