"""The data files of one output: their names, their layout, and whose they are."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from functools import cached_property

from ..errors import ExternalDataError, LazyOnnxError, SaveError
from ..ir import payload, reading
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.traversal import may_have_external_data
from ..progress import Tally
from ..storage.atomic import AtomicFile, entry_path
from ..storage.copying import write_region
from ..storage.external import DataFolder, check_location

# Windows maps files at multiples of 64 KiB, so runtimes can map large tensors on every system.
_LARGE, _LARGE_ALIGNMENT, _ALIGNMENT = 1 << 20, 1 << 16, 64


class DataFiles:
    """Writes the data files of the model at `path`: NAME.onnx.data, NAME.onnx.2.data and so on.

    A name that is taken is reused only if the model being replaced, and no other, needs it.
    `spare_old` leaves even those alone, for a model that may go on using them.
    """

    def __init__(self, path: str, shard_size: int | None, tally: Tally, *, spare_old: bool) -> None:
        self.files: list[AtomicFile] = []
        self._path, self._shard_size, self._tally = path, shard_size, tally
        self._spare_old = spare_old
        self._folder = DataFolder(os.path.dirname(path))
        self._names = (f"{path}.{n}.data" if n > 1 else f"{path}.data" for n in itertools.count(1))
        self._claimed: set[str] = set()
        self._kept: set[str] = set()
        self._given: set[str] = set()
        self._moved: dict[tuple[object, ...], tuple[str, int, int]] = {}

    def add(self, tensor: Tensor, size: int | None) -> tuple[str, int, int]:
        """Write a tensor's bytes, and return their location, offset and length."""
        region = payload.stored(tensor)
        # Tied weights are several tensors over the same external bytes, and stay so.
        key: tuple[object, ...] = ()
        if region and tensor.data_location:
            # A data file that is fetched or unpacked has no path, and is known by its map.
            key = (region.path, region.identity or region.buffer, region.start, region.end)
        if key in self._moved:
            return self._moved[key]
        file = self._file_with_room(size)
        offset = file.size
        for part in payload.raw_regions(tensor):
            write_region(file, part)
        placed = os.path.basename(file.path), offset, file.size - offset
        if tensor.data_location:
            self._moved[key] = placed
        return placed

    def protect(self, path: str, tensor: str) -> None:
        """Refuse to put the model where one of its own data files is."""
        if path == self._path:
            raise SaveError(f"{path} holds the data of tensor {tensor!r}; choose another name")

    def keep(self, location: str, path: str, tensor: str) -> bool:
        """Keep a reference, if from the output it still leads to the file at `path`."""
        try:
            reached = self._folder.resolve(location, tensor) == path
        except ExternalDataError:
            return False
        entries = _entries(self._folder.folder, location)
        if not reached or entries & self._claimed:
            return False
        self._kept |= entries
        return True

    def keep_as_given(self, location: str, tensor: str) -> None:
        """Keep a reference that the caller made."""
        if location in self._given:
            return
        self._given.add(location)
        path = self._folder.resolve(location, tensor)
        self.protect(path, tensor)
        if not self.keep(location, path, tensor):
            raise SaveError(f"tensor {tensor!r} refers to {path}, which this save would replace")

    def check_destination(self) -> None:
        """Refuse to put the model where another model's data file is."""
        if self.old is None and os.path.lexists(self._path) and self._path in self._others_need:
            raise SaveError(f"{self._path} holds the data of another model; choose another name")

    @cached_property
    def old(self) -> set[str] | None:
        """The data files of the model being replaced, or None if there is no such model."""
        return _data_files_of(self._path)

    def stale(self) -> list[str]:
        """Data files named after the old model that nothing will need once it is replaced."""
        own = re.compile(re.escape(self._path) + r"(\.\w+)?\.data")
        unused = (self.old or set()) - self._kept - self._claimed
        return [path for path in unused if own.fullmatch(path) and path not in self._others_need]

    @cached_property
    def _others_need(self) -> set[str]:
        needed: set[str] = set()
        for entry in os.scandir(self._folder.folder):
            if _may_be_model(entry) and self._path not in (
                entry.path,
                os.path.realpath(entry.path),
            ):
                needed |= _data_files_of(entry.path) or set()
        return needed

    def _file_with_room(self, size: int | None) -> AtomicFile:
        if self.files:
            file = self.files[-1]
            padding = -file.size % (_ALIGNMENT if size and size < _LARGE else _LARGE_ALIGNMENT)
            limit = self._shard_size
            if limit is None or (size is not None and file.size + padding + size <= limit):
                file.write(bytes(padding))
                return file
            file.finish()
        path = next(filter(self._is_free, self._names))
        try:
            check_location(os.path.basename(path), "")
        except ExternalDataError as error:
            raise SaveError(f"a data file named {error.location!r} {error.reason}") from None
        self._claimed.add(path)
        self.files.append(AtomicFile(path, self._tally, permissions_of=self._path))
        return self.files[-1]

    def _is_free(self, path: str) -> bool:
        if path in self._kept:
            return False
        if path not in (self.old or ()):
            return not os.path.lexists(path)
        return not self._spare_old and path not in self._others_need


def _entries(folder: str, location: str) -> set[str]:
    """The name that a location gives, and the file that it leads to."""
    path = os.path.join(folder, location)
    return set() if "\0" in path else {entry_path(path), os.path.realpath(path)}


def _may_be_model(entry: os.DirEntry[str]) -> bool:
    """Whether a file is named like a model, or begins as one does, with its IR version."""
    if not entry.is_file() or (entry.name.startswith(".") and entry.name.endswith(".tmp")):
        return False
    with contextlib.suppress(OSError), open(entry.path, "rb", buffering=0) as file:
        return file.read(1) == Model.ir_version.tag or entry.name.lower().endswith(".onnx")
    return False


def _data_files_of(path: str) -> set[str] | None:
    """None if `path` holds no model. Of a damaged one, the files named before the fault."""
    try:
        model = reading.open_plain(path)
    except (OSError, LazyOnnxError):
        return None
    locations = set()
    with model, contextlib.suppress(LazyOnnxError):
        for tensor in model.tensors() if may_have_external_data(model) else ():
            if tensor.data_location:
                locations.add(tensor.external_data.get("location", ""))
    folder = os.path.dirname(path)
    return {entry for location in locations for entry in _entries(folder, location)}
