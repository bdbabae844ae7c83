"""Token files for nanoGPT and Megatron: bare ids in `NAME.bin`, and their index in `NAME.idx`.

After its header the index has an int32 length for each sequence, then an int64 byte offset for
each, then the int64 number of each document's first sequence and the count of all. Here every
document is one sequence.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from ...errors import FormatError, SaveError
from ...storage.output.atomic_file import AtomicFile
from ...wire.scalars import Buffer
from ..codec import PIECE, IdArray

INDEX_SUFFIX = ".idx"
_CODES = {"uint8": 1, "uint16": 8, "int16": 3, "int32": 4, "int64": 5}
DTYPES = tuple(_CODES)

LENGTH_LIMIT = 2**31 - 1
"""The most ids in a document."""

_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, document indices


class Writer:
    """Writes all but the ids themselves."""

    def __init__(self, tokens: AtomicFile, index: AtomicFile, dtype: np.dtype[Any]) -> None:
        self._path, self._index, self._dtype = tokens.path, index, dtype
        self._documents = self._last_end = 0
        index.write(bytes(_HEADER.size))

    def add(self, ends: IdArray, ids: int) -> None:
        """Note where more documents end, now that there are `ids` ids in all."""
        # The last length is that of the open document, which is refused before it ends.
        lengths = np.diff(ends, prepend=self._last_end, append=ids)
        if lengths.max() > LENGTH_LIMIT:
            raise SaveError(
                f"{self._path}: document {self._documents + int(lengths.argmax())} has more than "
                f"{LENGTH_LIMIT:,} ids, which an .idx file cannot hold; write .npy instead"
            )
        self._index.write(lengths[:-1].astype("<i4").data)
        self._documents += len(ends)
        self._last_end = ids - int(lengths[-1])

    def finish(self, documents: int, ids: int) -> None:
        index = self._index
        index.flush()
        offset = 0
        with open(index.temporary, "rb") as written:
            written.seek(_HEADER.size)
            for first in range(0, documents, PIECE):
                lengths = np.frombuffer(written.read(4 * min(PIECE, documents - first)), "<i4")
                sizes = lengths.astype(np.int64) * self._dtype.itemsize
                index.write((offset + sizes.cumsum() - sizes).astype("<i8").data)
                offset += int(sizes.sum())
        for first in range(0, documents + 1, PIECE):
            index.write(np.arange(first, min(first + PIECE, documents + 1), dtype="<i8").data)
        code = _CODES[self._dtype.name]
        index.patch(0, _HEADER.pack(_MAGIC, _VERSION, code, documents, documents + 1))


class Index:
    """The ids of a mapped token file, and where its documents lie."""

    def __init__(self, tokens: Buffer, path: str, index: Buffer, index_path: str) -> None:
        self._path = index_path
        if len(index) < _HEADER.size or index[: len(_MAGIC)] != _MAGIC:
            raise FormatError("not a Megatron index", index_path)
        _, version, code, count, indices = _HEADER.unpack_from(index)
        name = next((name for name in _CODES if _CODES[name] == code), None)
        if version != _VERSION or name is None:
            raise FormatError(f"version {version} with type code {code} is not read", index_path)
        size = _HEADER.size + 12 * count + 8 * indices
        if size != len(index):
            reason = f"has {len(index)} bytes, but its header describes {size}"
            raise FormatError(reason, index_path)
        if indices != count + 1:
            raise FormatError("its documents are not one sequence each", index_path)
        dtype = np.dtype(name).newbyteorder("<")
        if len(tokens) % dtype.itemsize:
            raise FormatError(f"{len(tokens)} bytes are not a whole number of {name} ids", path)
        self.ids: IdArray = np.frombuffer(tokens, dtype)
        self.count: int = count
        lengths, offsets, sequences = (_HEADER.size + before * count for before in (0, 4, 12))
        self.columns = [(lengths, 4), (offsets, 8), (sequences, 8)]
        """Where each array of the index starts, and the size of its items."""
        self._lengths = np.frombuffer(index, "<i4", count, lengths)
        self._offsets = np.frombuffer(index, "<i8", count, offsets)
        self._sequences = np.frombuffer(index, "<i8", indices, sequences)

    def bounds(self, first: int, stop: int) -> IdArray:
        """The starts of the documents from `first` to before `stop`, and the end of the last."""
        offsets = self._offsets[first : stop + 1]
        if stop == self.count:
            offsets = np.append(offsets, self.ids.nbytes)
        size = np.int64(self.ids.itemsize)
        bounds: IdArray = offsets // size
        if (
            (offsets % size).any()
            or (bounds[1:] - bounds[:-1] != self._lengths[first:stop]).any()
            or (self._sequences[first : stop + 1] != np.arange(first, stop + 1)).any()
        ):
            raise FormatError(
                f"its lengths and offsets from document {first} on do not fit each other or the "
                "token file; tokenize the corpus again",
                self._path,
            )
        return bounds
