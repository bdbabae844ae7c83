"""Writing a stream of documents as token files and their indexes, or as a TensorProto."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...errors import SaveError
from ...ir.datatype import DataType
from ...ir.tensor import Tensor
from ...storage.maps import StrPath
from ...storage.output.atomic_file import AtomicFile, entry_path
from ...storage.output.journal import Journal, dead_saves
from ...storage.output.locks import folder_lock
from ...write.save import save_tensor
from ..codec import END, IdArray, byte_ids, slices
from ..corpus.sources import CorpusSource
from . import names, npy
from .commit import RunFileList, commit
from .shards import Router, Series


class TokenOutput:
    """The files that a corpus goes to, and the count of what went there."""

    def __init__(
        self,
        path: StrPath,
        dtype: DTypeLike | None,
        shard_size: int | None,
        holdout: float | None,
        paired: bool = False,
    ) -> None:
        self.path = os.fsdecode(path)
        self.folder = os.path.dirname(os.path.abspath(self.path))
        self._shard_size, self._holdout, self._paired = shard_size, holdout, paired
        self._is_one_file = shard_size is None and holdout is None and not paired
        suffix = os.path.splitext(self.path)[1]
        self._layout = names.LAYOUTS.get(suffix.lower())
        if self._layout is None and suffix.lower() != ".pb":
            raise ValueError(f"{self.path}: the output must end in .npy, .bin or .pb")
        if self._layout is None and not self._is_one_file:
            raise ValueError(f"{self.path}: shards, targets and a holdout must be .npy or .bin")
        if self.path.lower().endswith(npy.INDEX_SUFFIX):
            raise ValueError(f"{self.path}: names that end in {npy.INDEX_SUFFIX} are for indexes")
        if shard_size is not None and shard_size < 1:
            raise ValueError(f"the shard size must be at least 1 byte, not {shard_size}")
        if holdout is not None and not 0 < holdout < 1:
            raise ValueError(f"the holdout must be a fraction between 0 and 1, not {holdout}")
        allowed, default = (self._layout.DTYPES, "uint16") if self._layout else (["int64"], "int64")
        name = np.dtype(default if dtype is None else dtype).name
        if name not in allowed:
            raise ValueError(f"ids in a {suffix} file can be {', '.join(allowed)}, not {name}")
        self._dtype: np.dtype[Any] = np.dtype(name).newbyteorder("<")
        self.documents = self.ids = self.held_out = 0
        self.written: list[str] = []
        self.strangers: list[str] = []
        """Files that are named as this output's shards, targets or holdout, but are not."""

    def refuse_overwriting(self, sources: list[CorpusSource]) -> None:
        paths = [self.path]
        if self._layout is not None:
            old = self._find_earlier_files()[0]
            indexes = [names.index_of(path) for path in self._own_paths()]
            for path in self._own_paths() if self._shard_size else ():
                indexes += names.existing_shards(path, self._layout.INDEX_SUFFIX)
            paths = [*old, *map(names.index_of, old), *indexes]
        statuses = {path: os.stat(path) for path in paths if os.path.exists(path)}
        files = {(status.st_dev, status.st_ino): path for path, status in statuses.items()}
        for source in sources if files else ():
            if (status := source.status()) and (same := files.get((status.st_dev, status.st_ino))):
                raise SaveError(
                    f"{same} would replace the source {source.name}; choose another output"
                )

    def replaces_files(self) -> bool:
        """Whether an earlier output is there."""
        return bool(self._find_earlier_files()[0])

    def write(self, documents: Iterable[bytes]) -> None:
        """Write UTF-8 that has an `END` after each document, and commit it."""
        if self._layout is None:
            chunks = self._count_ids(documents)
            tensor = Tensor.from_chunks(chunks, "input_ids", dtype=DataType.INT64, shape=(None,))
            save_tensor(tensor, self.path)
            self.written = [self.path]
            return

        def create(path: str) -> AtomicFile:
            file = AtomicFile(path, temporary=journal.temporary_name())
            cleanup.callback(file.discard)
            return file

        with contextlib.ExitStack() as cleanup:
            journal = cleanup.enter_context(contextlib.closing(Journal(entry_path(self.path))))
            series = [
                Series(paths, self._dtype, self._shard_size, create)
                for paths in self._paths(self._holdout is not None, self._paired)
            ]
            if self._is_one_file:
                series[0].shards[0][0].write(documents)
            else:
                Router(series, self._paired, self._holdout).write(documents, self.folder)
            for each in series:
                each.finish()
            # By name, so that the first shard of each name has its index last.
            by_name = (zip(*each.shards, strict=True) for each in series)
            writers = [writer for sides in by_name for shards in sides for writer in shards]
            self.written = [writer.path for writer in writers]
            with folder_lock(self.folder):
                old, self.strangers = self._find_earlier_files()
                commit(writers, old, journal)
                RunFileList(self.path).write(self.written)
                list(dead_saves(entry_path(self.path)))  # removes what killed runs left
        self.documents = sum(each.documents for each in series)
        self.held_out = self.documents - series[0].documents
        self.ids = sum(writer.ids for writer in writers)

    def _paths(self, holdout: bool, paired: bool) -> list[list[str]]:
        """For the kept documents and any holdout, the path of each side, before shard numbers."""
        sides = ["", names.TARGET][: 1 + paired]
        parts = ["", names.HOLDOUT][: 1 + holdout]
        return [[names.with_role(self.path, part + side) for side in sides] for part in parts]

    def _own_paths(self) -> list[str]:
        own = self._paths(self._holdout is not None, self._paired)
        return [path for paths in own for path in paths]

    def _find_earlier_files(self) -> tuple[list[str], list[str]]:
        """The related token files that this run replaces or removes, and those that it leaves."""
        own = self._own_paths()
        replaced: list[str] = []
        others: list[str] = []
        for path in (path for paths in self._paths(True, True) for path in paths):
            is_own = path in own
            if os.path.isfile(path):
                (replaced if is_own else others).append(path)
            shards = filter(os.path.isfile, names.existing_shards(path))
            (replaced if is_own and self._shard_size else others).extend(shards)
        listed = set(RunFileList(self.path).listed(others))
        return replaced + sorted(listed), [path for path in others if path not in listed]

    def _count_ids(self, documents: Iterable[bytes]) -> Iterator[IdArray]:
        for piece in slices(documents):
            self.ids += len(piece)
            self.documents += piece.count(END)
            yield byte_ids(piece).astype(self._dtype)
