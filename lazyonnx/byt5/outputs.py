"""Writing a stream of documents as a token file and its index, or as a TensorProto."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..ir.datatype import DataType
from ..ir.tensor import Tensor
from ..storage.atomic import AtomicFile, StrPath, sync_folder, temporary_name
from ..write.save import save_tensor
from . import megatron, npy
from .table import EOS_ID, PIECE, IdArray, byte_ids

LAYOUTS = {".npy": npy, ".bin": megatron}


class Output:
    """The files that a corpus goes to, and the count of what went there."""

    def __init__(self, path: StrPath, dtype: DTypeLike | None) -> None:
        self.path = os.fsdecode(path)
        stem, suffix = os.path.splitext(self.path)
        self._layout = LAYOUTS.get(suffix.lower())
        if self._layout is None and suffix.lower() != ".pb":
            raise ValueError(f"{self.path}: the output must end in .npy, .bin or .pb")
        if self.path.lower().endswith(npy.INDEX_SUFFIX):
            raise ValueError(f"{self.path}: names that end in {npy.INDEX_SUFFIX} are for indexes")
        self.index_path = stem + self._layout.INDEX_SUFFIX if self._layout else None
        allowed, default = (self._layout.DTYPES, "uint16") if self._layout else (["int64"], "int64")
        name = np.dtype(default if dtype is None else dtype).name
        if name not in allowed:
            raise ValueError(f"ids in a {suffix} file can be {', '.join(allowed)}, not {name}")
        self._dtype: np.dtype[Any] = np.dtype(name).newbyteorder("<")
        self.documents = self.ids = 0

    def write(self, documents: Iterable[bytes]) -> None:
        """Write UTF-8 that has an `END` after each document, and commit it."""
        if self._layout is None or self.index_path is None:
            chunks = (ids for ids, _ in self._counted(documents))
            tensor = Tensor.from_chunks(chunks, "input_ids", dtype=DataType.INT64, shape=(None,))
            save_tensor(tensor, self.path)
            return
        with contextlib.ExitStack() as stack:
            tokens = AtomicFile(self.path)
            stack.callback(tokens.discard)
            index = AtomicFile(self.index_path)
            stack.callback(index.discard)
            writer = self._layout.Writer(tokens, index, self._dtype)
            for ids, ends in self._counted(documents):
                writer.add(ends, self.ids)
                tokens.write(ids.data)
            writer.finish(self.documents, self.ids)
            _commit_both(tokens, index)

    def _counted(self, documents: Iterable[bytes]) -> Iterator[tuple[IdArray, IdArray]]:
        """Arrays of ids, each with the places in the whole file where its documents end."""
        for piece in documents:
            # A piece is often a few bytes over PIECE, and only a long record is far over it.
            for at in range(0, len(piece), 2 * PIECE):
                ids = byte_ids(piece[at : at + 2 * PIECE])
                ends = np.flatnonzero(ids == EOS_ID) + (self.ids + 1)
                self.ids += len(ids)
                self.documents += len(ends)
                yield ids.astype(self._dtype, copy=False), ends


def _commit_both(tokens: AtomicFile, index: AtomicFile) -> None:
    """Commit so that an index, if there is one, belongs to the tokens beside it at every moment.

    Two renames cannot be one, so the old index leaves first and the new one comes last. A kill in
    between leaves tokens without an index, which every reader of indexes notices.
    """
    tokens.finish()
    index.finish()
    aside = temporary_name(index.path)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.replace(index.path, aside)
        sync_folder(os.path.dirname(index.path))
        os.replace(tokens.temporary, tokens.path)
    finally:
        # Ctrl-C can come at any point, so the files themselves say how far the commit got.
        if os.path.exists(tokens.temporary):
            with contextlib.suppress(FileNotFoundError):
                os.replace(aside, index.path)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(aside)
            sync_folder(os.path.dirname(index.path))
            index.commit()
