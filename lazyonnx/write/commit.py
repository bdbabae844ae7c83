"""Gives the hidden files of pending saves their names, so that old and new are never mixed.

One model with no old data file in the way takes two steps: rename the data, rename the graph.

A data file that takes an old one's name cannot change together with its graph. So it goes in
under an interim name, with a graph that says so:

    m.onnx (old) -> m.onnx.data (old)
    m.onnx (new) -> m.onnx.1a2b3c4d.data       the model is new from here on
    m.onnx (new) -> m.onnx.data (new)          the same file, by a hard link

A kill in the last step can leave both links, which `onnx.load` refuses until the next save. Only a
copy of the weights would avoid that step.

Several graphs cannot be renamed in one step either. So all the old ones are set aside before the
first new one goes in. An error puts them back. After a kill a file is missing, and the old models
are whole under their `.old.onnx` names.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import SaveError
from ..storage.external_data import DataFolder
from ..storage.output.atomic_file import AtomicFile, remove, replace_file, sync_folder
from ..storage.output.locks import folder_lock
from ..storage.paths import fold_name, identity_at
from .output import PendingSave
from .placement import Renaming


class DataReport(NamedTuple):
    """What a user should know of the data files after a save."""

    shared: list[str]
    """Those that the output and an input both use."""
    unused: list[str]
    """Those of the replaced models that are still there, and that no model was seen to need."""


def commit(saves: Sequence[PendingSave], *, report: bool = False) -> list[DataReport]:
    """Name every file of `saves`. With `report`, which reads the old models, return one each."""
    for file in _files_of(saves):
        file.finish()
    with contextlib.ExitStack() as locks:
        for folder in _folders_in_lock_order(saves):
            locks.enter_context(folder_lock(folder))
        for save in saves:
            save.recheck()
        _require_distinct_names(_files_of(saves))
        plans = [_Plan(save) for save in saves]
        reports = [plan.report() for plan in plans if report]
        try:
            for plan in plans:
                plan.place_data()
            _replace_graphs([graph for plan in plans for graph in plan.first_graphs])
            for plan in plans:
                plan.leave_interim_names()
        finally:
            for plan in plans:
                plan.remove_unneeded()
    return reports


class _Plan:
    """The renames of one pending save."""

    def __init__(self, save: PendingSave) -> None:
        self._save, data = save, save.data
        self._files = [*data.files, *(file for graph in save.graphs for file in graph.side.files)]
        self._stale = data.find_stale()
        self._interim = {
            file: f"{data.stem}.{os.urandom(4).hex()}.data"
            for file in data.files
            if file.path in save.needs.old
        }
        self._leaving = [*self._stale, *(file.path for file in self._interim)]
        self._final_graphs = [graph.file for graph in save.graphs]
        self.first_graphs = self._final_graphs
        if self._interim:
            name = os.path.basename
            renaming = Renaming({name(f.path): name(path) for f, path in self._interim.items()})
            self.first_graphs = [graph.write_copy(renaming) for graph in save.graphs]
        for graph in (*self.first_graphs, *self._final_graphs):
            graph.finish()

    def report(self) -> DataReport:
        data = self._save.data
        return DataReport(
            data.find_shared(), [p for p in data.find_unused() if p not in self._stale]
        )

    def place_data(self) -> None:
        """Put the new data files under names that no old model uses."""
        journal = self._save.journal
        journal.record((path, identity_at(path)) for path in self._leaving)
        for file in self._save.data.files:
            file.stamp()
            new = identity_at(file.temporary)
            journal.record((path, new) for path in {file.path, self._interim.get(file, file.path)})
        self._release_replaced_models()
        for file in self._files:
            file.rename(self._interim.get(file, file.path))
        for folder in {os.path.dirname(file.path) for file in self._files}:
            sync_folder(folder)

    def leave_interim_names(self) -> None:
        """Give the data files their real names. Without hard links the interim names stay."""
        if not self._interim:
            return
        # Freeing a large file is slow, so it comes before the step with two links.
        remove(file.path for file in self._interim)
        for file, interim in self._interim.items():
            try:
                os.link(interim, file.path)
            except OSError:
                if self._save.data.name is None:
                    return
                # A name that the caller chose is worth a copy.
                copy = self._save.create_file(file.path, permissions_of=interim)
                with copy, open(interim, "rb") as data:
                    shutil.copyfileobj(data, copy)
        sync_folder(self._save.folder)
        for graph in self._final_graphs:
            graph.commit()

    def remove_unneeded(self) -> None:
        """Remove the data files that the graphs on disk do not use, however far the commit came."""
        interim = self._interim.values()
        if all(graph.renamed for graph in self._final_graphs):
            remove([*self._stale, *interim])
        elif any(graph.renamed for graph in self._final_graphs):
            remove(self._stale)  # some graphs use each of the two names
        elif all(graph.renamed for graph in self.first_graphs):
            remove(self._leaving)
        else:
            remove(self._interim.get(file, file.path) for file in self._files if file.renamed)

    def _release_replaced_models(self) -> None:
        """Keep a model that is replaced in place readable, where the system allows that."""
        for sources in self._save.needs.replaced.values():
            for source in sources:
                if sys.platform == "win32":
                    source.close()  # Windows cannot replace a file that is mapped
                elif isinstance(source.data, DataFolder):
                    for path in self._leaving:
                        source.data.hold(path)


def _replace_graphs(graphs: Sequence[AtomicFile]) -> None:
    """Rename all of `graphs` or, after an error, none."""
    if len(graphs) == 1:
        graphs[0].commit()
        return
    folders = {os.path.dirname(graph.path) for graph in graphs}
    suffix = f".{os.urandom(4).hex()}.old.onnx"
    old = [graph.path for graph in graphs if os.path.lexists(graph.path)]
    try:
        for path in old:
            replace_file(path, path + suffix)
        for folder in folders:
            sync_folder(folder)
        for graph in graphs:
            graph.rename(graph.path)
        for folder in folders:
            sync_folder(folder)
    finally:
        if all(graph.renamed for graph in graphs):
            remove(path + suffix for path in old)
        else:
            remove(graph.path for graph in graphs if graph.renamed)
            for graph in graphs:
                graph.renamed = False
            for path in old:
                if os.path.lexists(path + suffix):
                    os.replace(path + suffix, path)


def _files_of(saves: Sequence[PendingSave]) -> list[AtomicFile]:
    files = [file for save in saves for file in save.data.files]
    for save in saves:
        files += (file for graph in save.graphs for file in (*graph.side.files, graph.file))
    return files


def _folders_in_lock_order(saves: Sequence[PendingSave]) -> list[str]:
    """Each folder once, in an order that all writers agree on."""
    by_identity = {}
    for save in saves:
        status = os.stat(save.folder)
        by_identity[status.st_dev, status.st_ino] = save.folder
    return [by_identity[key] for key in sorted(by_identity)]


def _require_distinct_names(files: Sequence[AtomicFile]) -> None:
    """Refuse two different files for one name. Case is ignored, as some disks do."""
    first: dict[tuple[str, str], AtomicFile] = {}
    for file in files:
        other = first.setdefault((os.path.dirname(file.path), fold_name(file.path)), file)
        if other is not file and not filecmp.cmp(file.temporary, other.temporary, shallow=False):
            raise SaveError(f"two different files would be named {file.path}; choose other names")
