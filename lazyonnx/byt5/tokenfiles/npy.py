"""Token files for numpy: flat ids in `NAME.npy`, and document bounds in `NAME.offsets.npy`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import FormatError
from ...formats.npy_header import encode_header, read_header
from ...storage.output.atomic_file import AtomicFile
from ...wire.scalars import Buffer
from ..codec import IdArray

INDEX_SUFFIX = ".offsets.npy"
DTYPES = ("uint8", "uint16", "uint32", "uint64", "int16", "int32", "int64")

_OFFSET = np.dtype("<i8")


class Writer:
    """Writes all but the ids themselves."""

    def __init__(self, tokens: AtomicFile, index: AtomicFile, dtype: np.dtype[Any]) -> None:
        self._tokens, self._index, self._dtype = tokens, index, dtype
        tokens.write(encode_header(dtype, (0,)))
        index.write(encode_header(_OFFSET, (0,)) + bytes(_OFFSET.itemsize))

    def add(self, ends: IdArray, ids: int) -> None:
        """Note where more documents end, now that there are `ids` ids in all."""
        self._index.write(ends.astype(_OFFSET, copy=False).data)

    def finish(self, documents: int, ids: int) -> None:
        self._tokens.patch(0, encode_header(self._dtype, (ids,)))
        self._index.patch(0, encode_header(_OFFSET, (documents + 1,)))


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
    dtype, shape, _, start = read_header(buffer, path)
    if dtype.kind not in "iu" or len(shape) != 1 or shape[0] < 0:
        raise FormatError("not a .npy file of integers in one dimension", path)
    size = start + shape[0] * dtype.itemsize
    if size != len(buffer):
        raise FormatError(f"has {len(buffer)} bytes, but its header describes {size}", path)
    return np.frombuffer(buffer, dtype, shape[0], start)
