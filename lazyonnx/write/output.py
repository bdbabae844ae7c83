"""Models on their way to disk: hidden graph files and data files, which `commit.py` then names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from ..errors import SaveError
from ..ir.internals import source_of
from ..ir.model import Model
from ..ir.open import open_plain
from ..ir.values import payload
from ..progress import Tally
from ..storage.external_data import DataFolder
from ..storage.maps import StrPath
from ..storage.output.atomic_file import AtomicFile, entry_path, remove
from ..storage.output.journal import Journal, dead_saves
from ..storage.output.locks import folder_lock
from ..storage.paths import identity_at
from . import sink
from .datafiles import DataFiles
from .encoder import Encoder
from .inline import onehot_indices
from .needs import Input, Needs
from .options import SaveOptions
from .placement import Inlining, Placement, Policy, Renaming, Spilling
from .sidefiles import SideFiles

_INLINE_ADVICE = 'use weights="auto" or "external" to put weights in a data file'
_ADVICE = "what cannot go to a data file (nodes, strings, small tensors) is too large alone"


class PendingSave:
    """Models in one folder, which share their data files. Most often there is one.

    Write and finish each of `graphs`, then commit. Leaving the context drops what is uncommitted.

    `inputs` has, for each path, what that model is made from. Their files are left alone, except
    for a model that is replaced in place. `gathering` says that tensors come from anywhere, so
    that all are laid out anew. With `deduplicate`, equal tensors are stored once.
    """

    def __init__(
        self,
        inputs: Mapping[StrPath, Sequence[Input]],
        options: SaveOptions,
        *,
        gathering: bool = False,
        deduplicate: bool = False,
        tally: Tally | None = None,
    ) -> None:
        for path in inputs:
            options = options.resolve(path)
        paths = [entry_path(path) for path in inputs]
        self.folder, self.tally = os.path.dirname(paths[0]), tally or Tally(None, None)
        self.needs = Needs(paths, (read for reads in inputs.values() for read in reads))
        afresh = gathering or options.afresh
        self.data = DataFiles(
            self.needs,
            self.create_data_file,
            options,
            spare_old=bool(self.needs.replaced) and not afresh,
            deduplicate=deduplicate,
        )
        self._destinations = {path: identity_at(path) for path in self.needs.replaced}
        self.needs.check_destinations()
        self._remove_leftovers()
        self.journal = Journal(paths[0])
        self._files: list[AtomicFile] = []
        policy = Policy(
            self.data, options.weights, options.alignment, afresh=afresh, gathering=gathering
        )
        try:
            self.graphs = [GraphFile(self, path, policy, inputs[path]) for path in inputs]
        except BaseException:
            self.discard()
            raise

    def create_file(
        self, path: StrPath, tally: Tally | None = None, permissions_of: str | None = None
    ) -> AtomicFile:
        """Start a hidden file that `discard` removes."""
        temporary = self.journal.temporary_name()
        self._files.append(AtomicFile(path, tally, permissions_of, temporary=temporary))
        return self._files[-1]

    def create_data_file(self, path: str) -> AtomicFile:
        """Start a data file. It is as private as its model."""
        return self.create_file(path, self.tally, self.needs.paths[0])

    def require_current_inputs(self) -> None:
        """Refuse to replace a model in place if another writer has, since it was opened."""
        for path, sources in self.needs.replaced.items():
            if any(source.whole.identity != self._destinations[path] for source in sources):
                raise _changed_meanwhile(path)

    def recheck(self) -> None:
        """Check again, under the folder's lock, what was decided without it."""
        for path, identity in self._destinations.items():
            if identity_at(path) not in (identity, None):
                raise _changed_meanwhile(path)
        new_names = self.data.recheck()
        for graph in self.graphs:
            if new_names:
                graph.rewrite(Renaming(new_names))
            graph.side.check_names()

    def discard(self) -> None:
        with contextlib.ExitStack() as steps:  # an interrupt in one does not stop the others
            steps.callback(self.journal.close)
            for file in self._files:
                steps.callback(file.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def _remove_leftovers(self) -> None:
        for path in self.needs.paths:
            for stranded in filter(None, dead_saves(path)):
                with folder_lock(self.folder):
                    self.needs.refresh()
                    unneeded = (file for file in stranded if file not in self.needs.old)
                    remove(file for file in unneeded if not self.needs.by_others(file))


class GraphFile:
    """The `.onnx` file of one model of a `PendingSave`. Write to `encoder`, then `finish`."""

    def __init__(
        self, save: PendingSave, path: StrPath, policy: Policy, inputs: Iterable[Input]
    ) -> None:
        self._save = save
        self._models = [read for read in inputs if isinstance(read, Model)]
        self.file = save.create_file(path, save.tally)
        self.side = SideFiles(self.file.path, self._models)
        ceiling = sink.LARGEST_PINNED if policy.weights == "auto" else sink.SIZE_LIMIT
        advice = _INLINE_ADVICE if policy.weights == "inline" else _ADVICE
        self.encoder = Encoder(sink.Sink(self.file, ceiling, advice), policy)

    def finish(self) -> None:
        """End the file, and mend what shows only once all of it is written."""
        save = self._save
        self.encoder.sink.drain()
        for source in filter(None, map(source_of, self._models)):
            source.verify_checksums()
        if self.file.size > sink.SIZE_LIMIT:
            self.rewrite(Spilling(save.data))
        if new_files := {os.path.basename(file.path) for file in save.data.files}:
            # A tensor may be written before the node that reads it.
            with self.reopen() as model:
                indices = map(payload.reference, onehot_indices(model))
                moved = {where for where in indices if where and where.location in new_files}
            if moved:
                self.rewrite(Inlining(moved))
        if self.side.may_be_needed:
            with self.reopen() as model:
                self.side.bring(model, save.data.keep, save.create_data_file)

    def reopen(self) -> Model:
        """The model with its data, before it is committed. Close it before the commit."""
        self.file.flush()
        model = open_plain(self.file.temporary)
        source = source_of(model)
        assert source and isinstance(source.data, DataFolder)
        for file in self._save.data.files:
            file.flush()
            source.data.stand_in(os.path.basename(file.path), file.temporary)
        return model

    def rewrite(self, placement: Placement) -> None:
        """Write the file again, with the tensors that `placement` moves."""
        superseded, self.file = self.file, self.write_copy(placement)
        superseded.discard()

    def write_copy(self, placement: Placement) -> AtomicFile:
        """Write another hidden file for the same path, with the tensors that `placement` moves."""
        file = self._save.create_file(self.file.path)
        encoder = Encoder(sink.Sink(file, sink.SIZE_LIMIT, _ADVICE), placement)
        with self.reopen() as model:
            encoder.root(model)
        encoder.sink.drain()
        return file


def _changed_meanwhile(path: str) -> SaveError:
    return SaveError(
        f"{path} was changed by another writer meanwhile, and is left as that wrote it; "
        "open it again and repeat the change"
    )
