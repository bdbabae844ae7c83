"""One model on its way to disk: a graph file and its data files, committed as a whole."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ..errors import SaveError
from ..ir.internals import source_of
from ..ir.model import Model
from ..ir.open import open_plain
from ..progress import Tally
from ..storage.external_data import DataFolder
from ..storage.maps import StrPath
from ..storage.output.atomic_file import AtomicFile, entry_path, remove, sync_folder
from ..storage.output.journal import Journal, dead_saves
from ..storage.output.locks import folder_lock
from ..storage.paths import identity_at
from . import sink
from .datafiles import DataFiles
from .encoder import Encoder
from .needs import Input, Needs
from .options import Options
from .placement import Placement, Policy, Renaming, Spilling
from .sidefiles import SideFiles

_INLINE_ADVICE = 'use weights="auto" or "external" to put weights in a data file'
_ADVICE = "what cannot go to a data file (nodes, strings, small tensors) is too large alone"


class Saved(NamedTuple):
    """What a user should know of the data files after a save."""

    shared: list[str]
    """Those that the output and an input both use."""
    unused: list[str]
    """Those of the replaced model that are still there, and that no model was seen to need."""


class Output:
    """Write to `encoder`, then `finish` and `commit`. Leaving the context drops what is left.

    `inputs` are what the model is made from: their files are left alone, but for a model that is
    replaced in place. If tensors are `gathering` from anywhere, all are laid out anew.
    """

    def __init__(
        self,
        path: StrPath,
        options: Options,
        inputs: Sequence[Input] = (),
        *,
        gathering: bool = False,
        tally: Tally | None = None,
    ) -> None:
        options = options.checked(path)
        self._path, self._tally = entry_path(path), tally or Tally(None, None)
        self._folder = os.path.dirname(self._path)
        self._needs = Needs(self._path, inputs)
        self._replaced = self._needs.replaced
        self._destination = identity_at(self._path)
        afresh = gathering or options.afresh
        self._data = DataFiles(
            self._needs,
            self._create,
            options.shard_size,
            options.data_name,
            spare_old=bool(self._replaced) and not afresh,
        )
        self._side = SideFiles(self._path, [read for read in inputs if isinstance(read, Model)])
        self._needs.check_destination()
        self._remove_leftovers()
        self._journal = Journal(self._path)
        self._files: list[AtomicFile] = []
        try:
            self._graph = AtomicFile(path, self._tally, temporary=self._journal.temporary_name())
        except BaseException:
            self.discard()
            raise
        self._files.append(self._graph)
        weights = options.weights
        policy = Policy(self._data, weights, options.alignment, afresh=afresh, gathering=gathering)
        ceiling = sink.LARGEST_PINNED if weights == "auto" else sink.SIZE_LIMIT
        advice = _INLINE_ADVICE if weights == "inline" else _ADVICE
        self.encoder = Encoder(sink.Sink(self._graph, ceiling, advice), policy)

    def require_current_inputs(self) -> None:
        """Refuse to replace a model in place if another writer has, since it was opened."""
        if any(source.whole.identity != self._destination for source in self._replaced):
            raise self._overtaken()

    def finish(self) -> None:
        """End the graph file. If it came out too large, move its weights out."""
        self.encoder.sink.drain()
        if self._graph.size > sink.SIZE_LIMIT:
            self._rewrite(Spilling(self._data))
        if self._side.may_be_needed:
            with self._read_back() as model:
                self._side.bring(model, self._data.keep, self._create)

    def reopen(self) -> Model:
        """The finished model, before it is committed. Close it before `commit`."""
        model = self._read_back()
        source = source_of(model)
        assert source and isinstance(source.data, DataFolder)
        for file in self._data.files:
            file.finish()
            source.data.stand_in(os.path.basename(file.path), file.temporary)
        return model

    def commit(self, *, report: bool = False) -> Saved:
        """Give every file its name. At each step the destination is one whole model.

        The result is empty without `report`, which takes a pass over the old model.
        """
        for file in (*self._data.files, *self._side.files, self._graph):
            file.finish()
        with folder_lock(self._folder):
            if self._replaced and identity_at(self._path) not in (self._destination, None):
                raise self._overtaken()
            if renamed := self._data.recheck():
                self._rewrite(Renaming(renamed))
            self._side.check_names()
            stale, saved = self._data.stale(), Saved([], [])
            if report:
                unused = [path for path in self._data.unused() if path not in stale]
                saved = Saved(self._data.shared(), unused)
            self._rename(stale)
        return saved

    def discard(self) -> None:
        for file in self._files:
            file.discard()
        self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def _rename(self, stale: list[str]) -> None:
        # A data file that takes the name of an old one cannot change together with the graph. It
        # goes in under an interim name, with a graph that says so, and then takes the real one.
        taken = [file for file in self._data.files if file.path in self._needs.old]
        interim = {file: f"{self._path}.{os.urandom(4).hex()}.data" for file in taken}
        names = {os.path.basename(f.path): os.path.basename(name) for f, name in interim.items()}
        first = self._rewritten(Renaming(names)) if interim else self._graph
        first.finish()
        self._graph.finish()
        leaving = [*stale, *(file.path for file in interim)]
        self._journal.record((path, identity_at(path)) for path in leaving)
        for file in self._data.files:
            file.stamp()
            new = identity_at(file.temporary)
            self._journal.record((path, new) for path in {file.path, interim.get(file, file.path)})
        self._let_go(leaving)
        files = [*self._data.files, *self._side.files]
        try:
            for file in files:
                os.replace(file.temporary, interim.get(file, file.path))
            for folder in {os.path.dirname(file.path) for file in files}:
                sync_folder(folder)
            first.commit()
            if interim and self._doubled(interim):
                for file in interim:
                    file.commit()
                self._graph.commit()
        finally:
            if self._graph.is_in_place():
                remove([*stale, *interim.values()])
            elif first.is_in_place():
                remove(leaving)
            else:
                remove([*interim.values(), *(file.path for file in files if file.is_in_place())])

    def _doubled(self, interim: dict[AtomicFile, str]) -> bool:
        """Give each file its temporary name again, by a hard link.

        Without those the interim names stay. A name that the caller chose is worth a copy.
        """
        for file, name in interim.items():
            try:
                os.link(name, file.temporary)
            except OSError:
                if self._data.name is None:
                    return False
                with (
                    AtomicFile(file.temporary, permissions_of=name) as copy,
                    open(name, "rb") as data,
                ):
                    shutil.copyfileobj(data, copy)
        return True

    def _let_go(self, leaving: Iterable[str]) -> None:
        """Keep a model that is replaced in place readable, where the system allows that."""
        for source in self._replaced:
            if sys.platform == "win32":
                source.close()  # Windows cannot replace a file that is mapped
            elif isinstance(source.data, DataFolder):
                for path in leaving:
                    source.data.hold(path)

    def _remove_leftovers(self) -> None:
        for stranded in dead_saves(self._path):
            if stranded:
                with folder_lock(self._folder):
                    self._needs.refresh()
                    unneeded = (path for path in stranded if path not in self._needs.old)
                    remove(path for path in unneeded if not self._needs.by_others(path))

    def _overtaken(self) -> SaveError:
        return SaveError(
            f"{self._path} was changed by another writer meanwhile, and is left as that wrote it; "
            "open it again and repeat the change"
        )

    def _create(self, path: str) -> AtomicFile:
        temporary = self._journal.temporary_name()
        self._files.append(AtomicFile(path, self._tally, self._path, temporary=temporary))
        return self._files[-1]

    def _read_back(self) -> Model:
        self._graph.flush()
        return open_plain(self._graph.temporary)

    def _rewrite(self, placement: Placement) -> None:
        superseded, self._graph = self._graph, self._rewritten(placement)
        superseded.discard()

    def _rewritten(self, placement: Placement) -> AtomicFile:
        file = AtomicFile(self._path, temporary=self._journal.temporary_name())
        self._files.append(file)
        encoder = Encoder(sink.Sink(file, sink.SIZE_LIMIT, _ADVICE), placement)
        with self._read_back() as model:
            encoder.root(model)
        encoder.sink.drain()
        return file
