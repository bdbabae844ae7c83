"""The data files of one save: their names, their layout, and whose they are."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..errors import ExternalDataError, SaveError
from ..ir.internals import as_stored
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..storage.external_data import DataFolder, check_location
from ..storage.maps import Identity
from ..storage.output.atomic_file import AtomicFile
from ..storage.output.copy_range import write_region
from ..storage.paths import (
    LONGEST_LISTING,
    Entries,
    entries_behind,
    first_names,
    identity_at,
    same_entry,
)
from .needs import Needs
from .options import SaveOptions, shard_names

if TYPE_CHECKING:
    from ..ir.values.equal_tensors import TensorTable

Extent = tuple[str, int, int]
"""The location, offset and length of a tensor's bytes."""

# Windows maps files at multiples of 64 KiB, so runtimes can map large tensors on every system.
_LARGE, _LARGE_ALIGNMENT, _ALIGNMENT = 1 << 20, 1 << 16, 64


class DataFiles:
    """Writes the data files of a save: STEM.data, STEM.2.data and so on.

    The stem is the model's path, or `weights` for several models. With a `data_name` the files are
    NAME, NAME_1 and so on. A name that is taken is reused only if the models being replaced, and
    no others, need it. `spare_old` leaves even those alone, for a model that may go on using them.
    `create` starts a file at a path.
    """

    def __init__(
        self,
        needs: Needs,
        create: Callable[[str], AtomicFile],
        options: SaveOptions,
        *,
        spare_old: bool,
        deduplicate: bool,
    ) -> None:
        self.files: list[AtomicFile] = []
        self.needs, self.name = needs, options.data_name
        self._create, self._shard_size, self._spare_old = create, options.shard_size, spare_old
        self._folder = DataFolder(os.path.dirname(needs.paths[0]))
        self.stem = os.path.join(self._folder.folder, "weights") if deduplicate else needs.paths[0]
        self._written: TensorTable[Extent] | None = None
        if deduplicate:
            from ..ir.values import equal_tensors  # it imports numpy

            self._written = equal_tensors.TensorTable()
        self._names = self._candidate_names()
        self._claimed, self._kept = Entries(), Entries()
        self._relied_on: dict[str, Identity] = {}
        self._given: set[str] = set()
        self._moved: dict[tuple[object, ...], Extent] = {}

    def add(self, tensor: Tensor, size: int | None) -> Extent:
        """Write a tensor's bytes, unless they are there already. `size` is None if unknown."""
        region = payload.stored(tensor)
        # Tied weights are several tensors over the same external bytes, and stay so.
        key: tuple[object, ...] = ()
        if region and (
            tensor.data_location or (region.identity and as_stored(tensor).data_location)
        ):
            # A data file that is fetched or unpacked has no path, and is known by its map.
            key = (region.path, region.identity or region.buffer, region.start, region.end)
        if key in self._moved:
            return self._moved[key]
        if self._written is None or size is None:
            extent = self._write(tensor, size)
        else:
            extent = self._written.get_or_add(tensor, lambda: self._write(tensor, size))
        if key:
            self._moved[key] = extent
        return extent

    def refuse_replacing(self, path: str, tensor: str) -> None:
        """Refuse to put the model where one of its own data files is."""
        if path in self.needs.destinations:
            raise SaveError(f"{path} holds the data of tensor {tensor!r}; choose another name")

    def keep(self, location: str, path: str, tensor: str, seen: Identity | None = None) -> bool:
        """Keep a reference, if from the output it still leads to the file at `path`.

        If the file was `seen`, the commit requires that it is still the same.
        """
        try:
            reached = same_entry(self._folder.resolve(location, tensor), path)
        except ExternalDataError:
            return False
        entries = entries_behind(os.path.join(self._folder.folder, location))
        if not reached or any(entry in self._claimed for entry in entries):
            return False
        self._kept.update(entries)
        if seen is not None:
            self._relied_on[entries[0]] = seen
        return True

    def keep_as_given(self, location: str, tensor: str, *, must_exist: bool) -> None:
        """Keep a reference whose bytes cannot be read from the model itself."""
        if location in self._given:
            return
        self._given.add(location)
        path = self._folder.resolve(location, tensor)
        self.refuse_replacing(path, tensor)
        if must_exist and not os.path.exists(path):
            raise SaveError(
                f"tensor {tensor!r} would be saved without its data file {location!r}, which is "
                f"not in {self._folder.folder}; to bring it along, pass data_dir="
            )
        if not self.keep(location, path, tensor):
            raise SaveError(f"tensor {tensor!r} refers to {path}, which this save would replace")

    def recheck(self) -> dict[str, str]:
        """Check, under the folder's lock, what was decided before it, and mend what can be.

        Returns the new name of each file whose first name another writer has taken since.
        """
        self.needs.refresh()
        self.needs.check_destinations()
        for path, seen in self._relied_on.items():
            if identity_at(path) != seen:
                raise SaveError(
                    f"{path}, which the output would use, was replaced or removed meanwhile; "
                    "open the model again and repeat the change"
                )
        renamed = {}
        for file in self.files:
            if not self._is_free(file.path):
                first, file.path = file.path, self._claim_name(file.path)
                renamed[os.path.basename(first)] = os.path.basename(file.path)
        return renamed

    def find_shared(self) -> list[str]:
        """The data files that the output goes on using, and that an input uses too."""
        return [path for path in self._relied_on if self.needs.by_inputs(path)]

    def find_unused(self) -> list[str]:
        """The data files of the old model that nothing will need once it is replaced."""
        return [
            path
            for path in self.needs.old
            if self._is_left_out(path)
            and path.startswith(os.path.join(self._folder.folder, ""))
            and path not in self.needs.destinations
            and os.path.isfile(path)
            and not self.needs.by_others(path)
        ]

    def find_stale(self) -> list[str]:
        """Those of the unused files that are named as this save names its own. They can go."""
        stems = (re.escape(os.path.basename(path)) for path in (self.stem, *self.needs.paths))
        own = rf"({'|'.join(stems)})(\.\w+)?\.data"
        if self.name is not None:
            own += "|" + shard_names(self.name)
        is_own, folder = re.compile(own).fullmatch, self._folder.folder
        # Most often the folder has no such file, and the old model need not be read.
        names = first_names(folder)
        paths = (os.path.join(folder, name) for name in filter(is_own, names))
        if len(names) < LONGEST_LISTING and not any(map(self._is_left_out, paths)):
            return []
        return [path for path in self.find_unused() if is_own(os.path.relpath(path, folder))]

    def _write(self, tensor: Tensor, size: int | None) -> Extent:
        file = self._find_room(size)
        offset = file.size
        for part in payload.raw_regions(tensor):
            write_region(file, part)
        return os.path.basename(file.path), offset, file.size - offset

    def _is_left_out(self, path: str) -> bool:
        return path not in self._kept and path not in self._claimed

    def _candidate_names(self) -> Iterator[str]:
        if self.name is None:
            yield f"{self.stem}.data"
            yield from (f"{self.stem}.{number}.data" for number in itertools.count(2))
        else:
            yield (first := os.path.join(self._folder.folder, self.name))
            yield from (f"{first}_{number}" for number in itertools.count(1))

    def _find_room(self, size: int | None) -> AtomicFile:
        if self.files:
            file = self.files[-1]
            padding = -file.size % (_ALIGNMENT if size and size < _LARGE else _LARGE_ALIGNMENT)
            limit = self._shard_size
            if limit is None or (size is not None and file.size + padding + size <= limit):
                file.write(bytes(padding))
                return file
            file.finish()
        self.files.append(self._create(self._claim_name(next(self._names))))
        return self.files[-1]

    def _claim_name(self, path: str) -> str:
        """`path` if it is free. Otherwise the next name that is, unless the caller chose it."""
        while not self._is_free(path):
            if self.name is not None:
                needed = path in self._kept or self.needs.by_others(path)
                reason = "another model needs it" if needed else "it is not this model's"
                raise SaveError(f"{path} cannot be replaced: {reason}; choose another data_name=")
            path = next(self._names)
        try:
            check_location(os.path.basename(path), "")
        except ExternalDataError as error:
            raise SaveError(f"a data file named {error.location!r} {error.reason}") from None
        self._claimed.update([path])
        return path

    def _is_free(self, path: str) -> bool:
        if path in self._kept or path in self.needs.destinations:
            return False
        if not os.path.lexists(path):
            return not (self._spare_old and path in self.needs.old)
        return path in self.needs.old and not self._spare_old and not self.needs.by_others(path)
