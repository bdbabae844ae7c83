"""The files that a model needs, and the models whose files an output must leave alone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from ..errors import LazyOnnxError, SaveError
from ..ir.bulk.find_tensors import find_tensors, may_contain, may_have_external_data
from ..ir.internals import as_stored, source_of
from ..ir.model import Model
from ..ir.open import open_plain
from ..ir.proto.message import Message
from ..ir.proto.source import Source
from ..ir.values import skeleton_marks
from ..storage.external_data import DataFolder
from ..storage.maps import Identity, StrPath
from ..storage.output.atomic_file import entry_path
from ..storage.paths import Entries, entries_behind, identity_at
from .sidefiles import side_files

Input = Message | StrPath
"""What a job reads: a model or a lone tensor that was opened, or any other file."""


def own_file(read: Input) -> list[str]:
    """The entries that lead to an input's own file."""
    if not isinstance(read, Message):
        return entries_behind(os.fspath(read))
    source = source_of(read)
    path = source and (source.path or source.container)
    return entries_behind(path) if path else []


def data_files(read: Input) -> list[str]:
    """The entries that lead to the data files of an input, as it is stored."""
    source = source_of(read) if isinstance(read, Message) else None
    if not isinstance(read, Message) or source is None or not isinstance(source.data, DataFolder):
        return []
    return _behind(source.data.folder, _locations(as_stored(read)))


def refuse_overwriting(path: StrPath, inputs: Iterable[Input]) -> None:
    """Refuse an output that would take the place of an input, or of one of its data files."""
    if os.path.lexists(path):
        for read in inputs:
            if entry_path(path) in Entries([*own_file(read), *data_files(read)]):
                raise SaveError(
                    f"{os.fspath(path)} is a file of the model itself; choose another name"
                )


class Needs:
    """Who needs which files, around a model that is about to be written at `path`.

    The model that is there now is *old*. The `inputs` count wherever they lie; other models are
    seen only in the same folder. Answers are kept until `refresh`.
    """

    def __init__(self, path: str, inputs: Iterable[Input]) -> None:
        self.path = path
        self.replaced: list[Source] = []
        """The sources of the inputs that were opened from `path`."""
        self._inputs: list[Input] = []
        for read in inputs:
            source = source_of(read) if isinstance(read, Model) else None
            if source and source.path and path in Entries(own_file(read)):
                self.replaced.append(source)
            else:
                self._inputs.append(read)
        self._gathered = Entries()
        self._scanned: dict[tuple[str, Identity | None], list[str]] = {}

    def refresh(self) -> None:
        """Look at the folder again: another writer may have committed."""
        for name in ("old", "_borrowed", "_of_neighbours"):
            vars(self).pop(name, None)

    def gather(self, data_file: str, model_file: str | None) -> None:
        """Count a data file that tensors are read from, unless they are the old model's."""
        if model_file is None or self.path not in Entries(entries_behind(model_file)):
            self._gathered.update([data_file])

    def check_destination(self) -> None:
        """Refuse to put the model where a file is that another one needs."""
        archive, is_member, _ = self.path.partition("::")
        if is_member and any(archive in Entries(own_file(read)) for read in self._inputs):
            raise SaveError(f"a model cannot be written into {archive}; choose a plain file")
        if not os.path.lexists(self.path):
            return
        if any(self.path in Entries(own_file(read)) for read in self._inputs):
            reason = "is an input, or what the model is packed in"
        elif self.by_inputs(self.path):
            reason = "holds the data of a model that is being read"
        elif not _is_model(self.path) and self.path in self._of_neighbours:
            reason = "holds the data of another model"
        else:
            return
        raise SaveError(f"{self.path} {reason}; choose another name")

    @cached_property
    def old(self) -> Entries:
        """The data files of the old model."""
        return Entries(self._data_files_at(self.path))

    def by_inputs(self, path: str) -> bool:
        """Whether an input other than the old model needs a file."""
        return path in self._gathered or path in self._of_inputs

    def by_others(self, path: str) -> bool:
        """Whether any model other than the old one needs a file."""
        return self.by_inputs(path) or path in self._of_neighbours or path in self._borrowed

    @cached_property
    def _borrowed(self) -> Entries:
        """If the old model is a skeleton, the files of its original, wherever that lies."""
        return Entries(_behind(os.path.dirname(self.path), _marked_locations_at(self.path)))

    @cached_property
    def _of_inputs(self) -> Entries:
        return Entries(p for read in self._inputs for p in (*own_file(read), *data_files(read)))

    @cached_property
    def _of_neighbours(self) -> Entries:
        needed, destination = Entries(), Entries([self.path])
        with os.scandir(os.path.dirname(self.path)) as entries:
            for entry in entries:
                hidden = entry.name.startswith(".") and entry.name.endswith(".tmp")
                names = entries_behind(entry.path) if entry.is_symlink() else [entry.path]
                if not hidden and not any(name in destination for name in names):
                    needed.update(self._data_files_at(entry.path))
        return needed

    def _data_files_at(self, path: str) -> list[str]:
        key = path, identity_at(path)
        if key not in self._scanned:
            locations = _locations_at(path) if path == self.path or _may_be_model(path) else []
            self._scanned[key] = _behind(os.path.dirname(path), locations)
        return self._scanned[key]


def _behind(folder: str, locations: Iterable[str]) -> list[str]:
    unique = dict.fromkeys(locations)
    return [entry for name in unique for entry in entries_behind(os.path.join(folder, name))]


def _locations(message: Message) -> Iterator[str]:
    """The files that a model or a tensor names. Of a damaged one, those before the fault."""
    with contextlib.suppress(LazyOnnxError):
        for _, tensor, _ in find_tensors(message) if may_have_external_data(message) else ():
            if tensor.data_location:
                yield tensor.external_data.get("location", "")
        if isinstance(message, Model):
            yield from side_files(message)


def _may_be_model(path: str) -> bool:
    """Whether a file is named like a model, or begins as one does, with its IR version."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return file.read(1) == Model.ir_version.tag or path.lower().endswith(".onnx")
    return False


def _locations_at(path: str) -> list[str]:
    with contextlib.suppress(OSError, LazyOnnxError), open_plain(path) as model:
        return list(_locations(model))
    return []


def _marked_locations_at(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError, LazyOnnxError), open_plain(path) as model:
        if may_contain(model, skeleton_marks.KEY.encode()):
            for _, tensor, _ in find_tensors(model):
                if skeleton_marks.expected_state(tensor) is not None:
                    yield tensor.external_data.get("location", "")


def _is_model(path: str) -> bool:
    with contextlib.suppress(OSError, LazyOnnxError), open_plain(path):
        return True
    return False
