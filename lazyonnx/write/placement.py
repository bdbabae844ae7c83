"""Decides, tensor by tensor, what stays as it is, what is laid out inline and what goes outside."""

from __future__ import annotations

from collections.abc import Container, Mapping
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import FormatError
from ..ir.datatype import LAYOUTS
from ..ir.internals import as_stored, given_fields, source_of, stored_size
from ..ir.tensor import DataLocation, Tensor
from ..ir.values import payload
from ..ir.values.skeleton_marks import expected_state, remove_mark
from ..storage.external_data import DataFolder
from ..storage.paths import identity_at
from . import sink
from .datafiles import DataFiles
from .inline import SMALL, inference_may_read
from .options import Weights


class Action(IntEnum):
    """Whether a tensor is copied as it is, laid out inline, or written to a data file."""

    KEEP = 0
    INLINE = 1
    EXTERNAL = 2


class Placement:
    """Keeps every tensor as it is. Subclasses move some."""

    alignment = 1
    moves_inline = False
    """Whether a tensor of a file may move although it is inline there."""
    moves_external = False

    def place(self, tensor: Tensor, position: int, inline_only: bool) -> Action:
        """What to do with a tensor that would start at `position`."""
        return Action.KEEP

    def externalise(self, tensor: Tensor) -> Tensor:
        """Carry out the action EXTERNAL, and return what to write in the tensor's place."""
        raise NotImplementedError

    def alignment_of(self, tensor: Tensor) -> int:
        size = _known_size(tensor) if tensor.dtype in LAYOUTS else 0
        return self.alignment if size is None or size >= SMALL else 1


class Renaming(Placement):
    """Points tensors at other names for the same data files."""

    moves_external = True

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def place(self, tensor: Tensor, position: int, inline_only: bool) -> Action:
        where = payload.reference(tensor)
        return Action.EXTERNAL if where and where.location in self._names else Action.KEEP

    def externalise(self, tensor: Tensor) -> Tensor:
        location = self._names[tensor.external_data["location"]]
        return tensor.replace(external_data={**tensor.external_data, "location": location})


class Inlining(Placement):
    """Brings external data in: that of the given references, or else all."""

    moves_external = True

    def __init__(self, references: Container[payload.Reference] | None = None) -> None:
        self._references = references

    def place(self, tensor: Tensor, position: int, inline_only: bool) -> Action:
        where = payload.reference(tensor)
        chosen = where is not None and (self._references is None or where in self._references)
        return Action.INLINE if chosen else Action.KEEP


class Policy(Placement):
    """The placement that `save` and `ModelWriter` document.

    `afresh` lays out untouched tensors too. With "auto", a tensor that was external stays so,
    unless tensors are `gathering` from anywhere: then it goes inline if the file has room.
    """

    moves_external = True

    def __init__(
        self, data: DataFiles, weights: Weights, alignment: int, *, afresh: bool, gathering: bool
    ) -> None:
        self.weights, self.alignment = weights, alignment
        self.moves_inline = afresh or weights == "external"
        self._data, self._afresh, self._gathering = data, afresh, gathering
        self._kept: WeakKeyDictionary[DataFolder, dict[str, bool]] = WeakKeyDictionary()

    def place(self, tensor: Tensor, position: int, inline_only: bool) -> Action:
        where = payload.reference(tensor)
        if where is not None and self._try_to_keep(tensor, where.location):
            return Action.KEEP
        return self._choose(tensor, where is not None, position, inline_only)

    def _choose(self, tensor: Tensor, external: bool, position: int, inline_only: bool) -> Action:
        """The action for a tensor that is inline, or whose reference cannot be kept."""
        given = given_fields(tensor)
        hand_built = any(given.get(name) is not None for name in payload.STORAGE_FIELDS)
        if not (external or hand_built or self.moves_inline):
            fits = position + stored_size(tensor) <= sink.SIZE_LIMIT
            if fits or self.weights == "inline":
                return Action.KEEP
        if not external and not _worth_moving(tensor):
            return Action.KEEP
        if not inline_only and self._goes_outside(tensor, external, position):
            return Action.EXTERNAL
        laid_out = external or self._afresh or (hand_built and self.alignment > 1)
        return Action.INLINE if laid_out else Action.KEEP

    def _goes_outside(self, tensor: Tensor, external: bool, position: int) -> bool:
        size = _known_size(tensor)
        if self.weights == "inline" or (size is not None and inference_may_read(tensor, size)):
            return False
        if self.weights == "external":
            return True
        if not self._gathering and (external or _replaces_external(tensor)):
            return True
        # Room is left for the rest of the graph. If it is too little, a second pass mends that.
        return (size or 0) > sink.SIZE_LIMIT - sink.SIZE_LIMIT // 32 - position

    def externalise(self, tensor: Tensor) -> Tensor:
        location, offset, length = self._data.add(tensor, _known_size(tensor))
        header = without_payload(tensor)
        if (chunks := payload.chunks_of(tensor)) is not None:
            header = header.replace(shape=chunks.shape)
        entries = {"location": location, "offset": str(offset), "length": str(length)}
        return header.replace(external_data=entries, data_location=DataLocation.EXTERNAL)

    def _try_to_keep(self, tensor: Tensor, location: str) -> bool:
        """Reserve a tensor's data file for the output. False if its bytes must be moved."""
        moving = self._afresh or self.weights == "inline"
        source = source_of(tensor)
        folder = source.data if source else None
        if folder is None or "external_data" in given_fields(tensor):
            if self.weights != "inline" and (folder is None or not moving):
                # The file of a reference that was given by hand may be written later.
                decoded = source is not None and "external_data" not in given_fields(tensor)
                self._data.keep_as_given(location, tensor.name, must_exist=decoded)
                return True
            return False
        if not isinstance(folder, DataFolder):
            return False  # no location leads from the output to a server or into an archive
        kept = self._kept.setdefault(folder, {})
        if location not in kept:
            path = folder.resolve(location, tensor.name)
            self._data.refuse_replacing(path, tensor.name)
            self._data.needs.add_read_file(path, source.path if source else None)
            seen = identity_at(path)
            if seen is not None and expected_state(tensor) is not None:
                payload.stored(tensor)  # refuses a stale skeleton, which other programs misread
            # An earlier save may have replaced the file. Then only the map has the weights.
            intact = not moving and folder.is_unchanged(location, path)
            kept[location] = intact and self._data.keep(location, path, tensor.name, seen)
        return kept[location]


class Spilling(Policy):
    """The second pass over a file that came out too large: every inline weight goes outside."""

    def __init__(self, data: DataFiles) -> None:
        super().__init__(data, "external", 1, afresh=False, gathering=False)

    def _try_to_keep(self, tensor: Tensor, location: str) -> bool:
        return True


def without_payload(tensor: Tensor) -> Tensor:
    """A tensor's header. Giving `dtype` again drops the padding that repeats it."""
    changes: dict[str, Any] = dict.fromkeys(payload.STORAGE_FIELDS)
    return remove_mark(tensor).replace(dtype=tensor.dtype, **changes)


def _replaces_external(tensor: Tensor) -> bool:
    """Whether a tensor is the header of an external one, from `without_payload`, refilled."""
    refilled = given_fields(tensor).keys() >= set(payload.STORAGE_FIELDS)
    return refilled and source_of(tensor) is not None and bool(as_stored(tensor).data_location)


def _known_size(tensor: Tensor) -> int | None:
    """The bytes of a tensor that can move, or None for chunks that have yet to be counted."""
    if (chunks := payload.chunks_of(tensor)) is not None:
        return None if chunks.open_ended else tensor.nbytes
    region = payload.stored(tensor)
    return tensor.nbytes if region is None else region.size


def _worth_moving(tensor: Tensor) -> bool:
    """Whether an inline tensor is large and whole. A faulty one is left exactly as it is."""
    try:
        size = _known_size(tensor)
        if size is None or payload.chunks_of(tensor) is not None:
            return size is None or size >= SMALL
        if size < SMALL:
            return False
        if tensor.dtype not in LAYOUTS:
            return Tensor.raw_data.is_set(tensor) and not Tensor.string_data.is_set(tensor)
        if payload.checked(tensor) is not None:
            return True
        # Only reading a typed field to its end shows whether it has the right count.
        return sum(map(len, payload.raw_pieces(tensor))) > 0
    except FormatError:
        return False
