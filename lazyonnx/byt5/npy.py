"""Token files for numpy: flat ids in `NAME.npy`, and document bounds in `NAME.offsets.npy`."""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np

from ..errors import FormatError
from ..storage.atomic import AtomicFile
from ..wire.scalars import Buffer
from .table import IdArray

INDEX_SUFFIX = ".offsets.npy"
DTYPES = ("uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64")

_OFFSET = np.dtype("<i8")
# The header that numpy writes for a flat integer array. numpy's own reader evaluates the header
# as Python, and a damaged one makes it raise half a dozen kinds of error.
_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00(..)\{'descr': '([<>|][iu][1248])', 'fortran_order': False, "
    rb"'shape': \((\d{1,19}),\), \} *\n",
    re.DOTALL,
)


def _header(dtype: np.dtype[Any], count: int) -> bytes:
    """numpy pads a header so that its length does not depend on `count`."""
    header = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class Writer:
    """Writes all but the ids themselves."""

    def __init__(self, tokens: AtomicFile, index: AtomicFile, dtype: np.dtype[Any]) -> None:
        self._tokens, self._index, self._dtype = tokens, index, dtype
        tokens.write(_header(dtype, 0))
        index.write(_header(_OFFSET, 0) + bytes(_OFFSET.itemsize))

    def add(self, ends: IdArray, ids: int) -> None:
        """Note where more documents end, now that there are `ids` ids in all."""
        self._index.write(ends.astype(_OFFSET, copy=False).data)

    def finish(self, documents: int, ids: int) -> None:
        self._tokens.patch(0, _header(self._dtype, ids))
        self._index.patch(0, _header(_OFFSET, documents + 1))


class Index:
    """The ids of a mapped token file, and where its documents lie."""

    def __init__(self, tokens: Buffer, path: str, index: Buffer, index_path: str) -> None:
        self.ids = _array(tokens, path)
        self._offsets = _array(index, index_path)
        if not len(self._offsets):
            raise FormatError("holds no offsets, not even the first 0", index_path)
        self.count = len(self._offsets) - 1
        self.columns = [(len(index) - self._offsets.nbytes, self._offsets.itemsize)]
        """Where each array of the index starts, and the size of its items."""

    def bounds(self, first: int, stop: int) -> IdArray:
        """The starts of the documents from `first` to before `stop`, and the end of the last."""
        return self._offsets[first : stop + 1]


def _array(buffer: Buffer, path: str) -> IdArray:
    header = _HEADER.match(buffer[:1024])
    if not header or header.end(1) + int.from_bytes(header[1], "little") != header.end():
        raise FormatError("not a .npy file of integers in one dimension", path)
    dtype, count = np.dtype(header[2].decode()), int(header[3])
    size = header.end() + count * dtype.itemsize
    if size != len(buffer):
        raise FormatError(f"has {len(buffer)} bytes, but its header describes {size}", path)
    return np.frombuffer(buffer, dtype, count, header.end())
