"""The files that a model needs, and the models whose files an output must leave alone."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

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
from ..storage.paths import LONGEST_LISTING, Entries, entries_behind, first_names, identity_at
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
    return _entries_for(source.data.folder, _locations(as_stored(read)))


def refuse_overwriting(path: StrPath, inputs: Iterable[Input]) -> None:
    """Refuse an output that would take the place of an input, or of one of its data files."""
    if os.path.lexists(path):
        for read in inputs:
            if entry_path(path) in Entries([*own_file(read), *data_files(read)]):
                raise SaveError(
                    f"{os.fspath(path)} is a file of the model itself; choose another name"
                )


class Needs:
    """Who needs which files, around the models that are about to be written at `paths`.

    The paths are in one folder, and the models that are there now are *old*. The `inputs` count
    wherever they lie. Other models are sought in the folder and in those above it, since a
    location only leads down. Answers are kept until `refresh`.
    """

    def __init__(self, paths: Sequence[str], inputs: Iterable[Input]) -> None:
        self.paths, self.destinations = paths, Entries(paths)
        self._folder = os.path.dirname(paths[0])
        self.replaced: dict[str, list[Source]] = {}
        """For each of `paths` that inputs were opened from, their sources."""
        self._inputs: list[Input] = []
        for read in inputs:
            source = source_of(read) if isinstance(read, Model) else None
            own = Entries(own_file(read))
            opened_from = [path for path in paths if path in own]
            if source and source.path and opened_from:
                self.replaced.setdefault(opened_from[0], []).append(source)
            else:
                self._inputs.append(read)
        self._read_files = Entries()
        self._scanned: dict[tuple[str, Identity | None], list[str]] = {}

    def refresh(self) -> None:
        """Look at the folder again: another writer may have committed."""
        for name in ("old", "_borrowed", "_of_neighbours"):
            vars(self).pop(name, None)

    def add_read_file(self, data_file: str, model_file: str | None) -> None:
        """Count a data file that tensors are read from, unless they are an old model's."""
        if model_file is None or not self._is_old(model_file):
            self._read_files.update([data_file])

    def check_destinations(self) -> None:
        """Refuse to put a model where a file is that another one needs."""
        for path in self.paths:
            archive, is_member, _ = path.partition("::")
            if is_member and any(archive in Entries(own_file(read)) for read in self._inputs):
                raise SaveError(f"a model cannot be written into {archive}; choose a plain file")
            if os.path.lexists(path) and (reason := self._reason_to_keep(path)):
                raise SaveError(f"{path} {reason}; choose another name")

    @cached_property
    def old(self) -> Entries:
        """The data files of the old models."""
        return Entries(file for path in self.paths for file in self._data_files_at(path))

    def by_inputs(self, path: str) -> bool:
        """Whether an input other than an old model needs a file."""
        return path in self._read_files or path in self._of_inputs

    def by_others(self, path: str) -> bool:
        """Whether any model other than the old ones needs a file."""
        return self.by_inputs(path) or path in self._of_neighbours or path in self._borrowed

    def _reason_to_keep(self, path: str) -> str | None:
        if any(path in Entries(own_file(read)) for read in self._inputs):
            return "is an input, or what the model is packed in"
        if self.by_inputs(path):
            return "holds the data of a model that is being read"
        if not _is_model(path):
            return "holds the data of another model" if path in self._of_neighbours else None
        if skeleton := self._find_skeleton_of(path):
            return f"holds the weights of the skeleton {skeleton} (delete that to replace it)"
        return None

    def _find_skeleton_of(self, path: str) -> str | None:
        """A skeleton that points into the model at `path`."""
        original = os.stat(path)
        # A skeleton is made after its original. Most neighbours need not be opened.
        made_after = min(original.st_mtime_ns, original.st_ctime_ns)
        beside = (os.path.join(self._folder, name) for name in first_names(self._folder, None))
        for other in (*beside, *_models_above(self._folder)):
            identity = identity_at(other)
            if identity is None or identity.modified_ns < made_after:
                continue
            if _is_hidden(other) or self._is_old(other):
                continue
            locations = _skeleton_locations(other, identity)
            if path in Entries(_entries_for(os.path.dirname(other), locations)):
                return other
        return None

    def _is_old(self, model_file: str) -> bool:
        return any(entry in self.destinations for entry in entries_behind(model_file))

    @cached_property
    def _borrowed(self) -> Entries:
        """If an old model is a skeleton, the files of its original, wherever that lies."""
        found = (_skeleton_locations(path, identity_at(path)) for path in self.paths)
        return Entries(_entries_for(self._folder, itertools.chain.from_iterable(found)))

    @cached_property
    def _of_inputs(self) -> Entries:
        return Entries(p for read in self._inputs for p in (*own_file(read), *data_files(read)))

    @cached_property
    def _of_neighbours(self) -> Entries:
        with os.scandir(self._folder) as entries:
            others = [entry.path for entry in entries if not _is_hidden(entry.path)]
        others += _models_above(self._folder)
        needed = Entries()
        for path in others:
            files = self._data_files_at(path)
            if files and not self._is_old(path):
                needed.update(files)
        return needed

    def _data_files_at(self, path: str) -> list[str]:
        key = path, identity_at(path)
        if key not in self._scanned:
            locations = _locations_at(path) if path in self.paths or _may_be_model(path) else []
            self._scanned[key] = _entries_for(os.path.dirname(path), locations)
        return self._scanned[key]


def _entries_for(folder: str, locations: Iterable[str]) -> list[str]:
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


@lru_cache(maxsize=2 * LONGEST_LISTING)  # or saving over each model of a folder would be quadratic
def _skeleton_locations(path: str, identity: Identity | None) -> frozenset[str]:
    """The files that a skeleton points into; none for any other file. `identity` keys the cache."""
    if _may_be_model(path):
        with contextlib.suppress(OSError, LazyOnnxError), open_plain(path) as model:
            if may_contain(model, skeleton_marks.KEY.encode()):
                return frozenset(
                    tensor.external_data.get("location", "")
                    for _, tensor, _ in find_tensors(model)
                    if tensor.data_location and skeleton_marks.expected_state(tensor) is not None
                )
    return frozenset()


def _models_above(folder: str) -> Iterator[str]:
    """The `.onnx` files in each folder above `folder`."""
    while (parent := os.path.dirname(folder)) != folder:
        folder = parent
        names = (name for name in first_names(folder, None) if name.lower().endswith(".onnx"))
        yield from (os.path.join(folder, name) for name in names)


def _is_hidden(path: str) -> bool:
    """Whether a file is one that a save is still writing."""
    name = os.path.basename(path)
    return name.startswith(".") and name.endswith(".tmp")


def _is_model(path: str) -> bool:
    with contextlib.suppress(OSError, LazyOnnxError), open_plain(path):
        return True
    return False
