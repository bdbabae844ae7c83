"""One model on its way to disk: a graph file and its data files, committed as a whole."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import Self, get_args

from ..errors import SaveError
from ..ir import reading
from ..ir.internals import source_of
from ..ir.model import Model
from ..ir.source import Source
from ..progress import Tally
from ..storage.atomic import AtomicFile, StrPath, entry_path, sync_folder
from ..storage.external import DataFolder
from . import sink
from .datafiles import DataFiles
from .encoder import Encoder
from .placement import Placement, Policy, Renaming, Spilling, Weights

INLINE_ADVICE = 'use weights="auto" or "external" (--weights) to put weights in a data file'
_ADVICE = "what cannot go to a data file (nodes, strings, small tensors) is too large alone"


class Output:
    """Write to `encoder`, then `finish` and `commit`. Leaving the context drops what is left.

    `source` is that of the model being saved. Without one, tensors are gathered from anywhere.
    """

    def __init__(
        self,
        path: StrPath,
        weights: Weights,
        shard_size: int | None,
        align: bool | int | None,
        *,
        gathering: bool = False,
        source: Source | None = None,
        tally: Tally | None = None,
    ) -> None:
        weights = _checked_weights(weights, shard_size)
        alignment = _checked_alignment(align)
        self._path, self._tally = entry_path(path), tally or Tally(None, None)
        in_place = source and source.path and entry_path(source.path) == self._path
        self._source = source if in_place else None
        if source and source.container and entry_path(source.container) == self._path:
            raise SaveError(f"{self._path} is what the model is packed in; choose another name")
        afresh = gathering or bool(align) or shard_size is not None
        self._data = DataFiles(
            self._path, shard_size, self._tally, spare_old=bool(in_place) and not afresh
        )
        self._data.check_destination()
        self._graph = AtomicFile(path, self._tally)
        self._graphs = [self._graph]
        policy = Policy(self._data, weights, alignment, afresh=afresh, gathering=gathering)
        ceiling = sink.LARGEST_PINNED if weights == "auto" else sink.SIZE_LIMIT
        advice = INLINE_ADVICE if weights == "inline" else _ADVICE
        self.encoder = Encoder(sink.Sink(self._graph, ceiling, advice), policy)

    def finish(self) -> None:
        """End the graph file. If it came out too large, move its weights out."""
        self.encoder.sink.drain()
        if self._graph.size > sink.SIZE_LIMIT:
            oversized = self._graph
            self._graph = self._rewritten(Spilling(self._data))
            oversized.discard()

    def reopen(self) -> Model:
        """The finished model, before it is committed. Close it before `commit`."""
        self._graph.flush()
        model = reading.open(self._graph.temporary)
        source = source_of(model)
        assert source and isinstance(source.data, DataFolder)
        for file in self._data.files:
            file.finish()
            source.data.stand_in(os.path.basename(file.path), file.temporary)
        return model

    def commit(self) -> None:
        """Give every file its name. At each step the destination is one whole model."""
        files, old = self._data.files, self._data.old or set()
        stale = self._data.stale()
        # A data file that takes the name of an old one cannot change together with the graph. It
        # goes in under an interim name, with a graph that says so, and then takes the real one.
        interim = {f: f"{self._path}.{os.urandom(4).hex()}.data" for f in files if f.path in old}
        names = {os.path.basename(f.path): os.path.basename(name) for f, name in interim.items()}
        first = self._rewritten(Renaming(names)) if interim else self._graph
        for file in (*files, first, self._graph):
            file.finish()
        if sys.platform == "win32" and self._source is not None:
            self._source.close()  # Windows cannot replace a file that is mapped
        elif self._source is not None and isinstance(self._source.data, DataFolder):
            for path in (*stale, *(file.path for file in interim)):
                self._source.data.hold(path)
        try:
            for file in files:
                os.replace(file.temporary, interim.get(file, file.path))
            if files:
                sync_folder(os.path.dirname(self._path))
            first.commit()
            if interim and _linked(interim):
                for file in interim:
                    file.commit()
                self._graph.commit()
        finally:
            if self._graph.is_in_place():
                _remove([*stale, *interim.values()])
            elif first.is_in_place():
                _remove([*stale, *(file.path for file in interim)])
            else:
                _remove([*interim.values(), *(file.path for file in files if file.is_in_place())])

    def discard(self) -> None:
        for file in (*self._graphs, *self._data.files):
            file.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def _rewritten(self, placement: Placement) -> AtomicFile:
        file = AtomicFile(self._path)
        self._graphs.append(file)
        self._graph.flush()
        encoder = Encoder(sink.Sink(file, sink.SIZE_LIMIT, _ADVICE), placement)
        with reading.open(self._graph.temporary) as model:
            encoder.root(model)
        encoder.sink.drain()
        return file


def _linked(interim: dict[AtomicFile, str]) -> bool:
    """Give each file its temporary name again. Without hard links, the interim names stay."""
    try:
        for file, name in interim.items():
            os.link(name, file.temporary)
    except OSError:
        return False
    return True


def _remove(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _checked_weights(weights: Weights, shard_size: int | None) -> Weights:
    if weights not in get_args(Weights):
        raise ValueError(f'weights is "auto", "inline" or "external", not {weights!r}')
    if shard_size is None:
        return weights
    if weights == "inline" or shard_size < 1:
        raise ValueError(
            "a shard size is a positive number of bytes, for weights that are external"
        )
    return "external"


def _checked_alignment(align: bool | int | None) -> int:
    if align is None or align is True:
        return 64
    if align and (align & (align - 1) or not 0 < align <= 4096):
        raise ValueError(f"align is True, False or a power of two up to 4096, not {align}")
    return align or 1
