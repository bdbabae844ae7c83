"""Writes a small model whose weights are references into the files of a large one."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

from ..errors import SaveError
from ..graph.replace import map_children_at, map_toward_tensors
from ..ir.bulk import flags
from ..ir.bulk.find_tensors import may_have_external_data, tensor_holders
from ..ir.datatype import LAYOUTS, DataType
from ..ir.internals import given_fields, source_of, stored_size
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..ir.values import payload, skeleton_marks
from ..storage.maps import Identity, Region, StrPath
from ..storage.output.atomic_file import entry_path
from .inline import SMALL, Nesting, inference_may_read, onehot_indices
from .placement import without_payload
from .save import save


def skeleton(model: Model, path: StrPath) -> None:
    """Write a copy of `model` whose tensors of 1 KiB and more point into the original's bytes.

    `path` must be in the original's folder or one above it. The skeleton is right only while the
    original is unchanged, so `save` refuses to replace that. If another program does, lazyonnx
    refuses the skeleton's weights.
    Raises SaveError for any other `path`, and for a model that is not from a local file.

    >>> edit.skeleton(lx.open("model.onnx"), "small.onnx")
    >>> lx.open("small.onnx").graph.initializers["head.weight"].external_data["location"]
    'model.onnx'
    """
    source = source_of(model)
    if source is None or source.path is None:
        raise SaveError("a skeleton points into a file, and this model was not opened from one")
    builder = _SkeletonBuilder(entry_path(path), model)
    builder.refuse_overwriting(source.path)
    save(builder.visit(model, Nesting.MAIN), path)


def with_own_weights(message: Any) -> Any:
    """`message`, with the bytes in place of each of a skeleton's references. None is read yet."""
    if isinstance(message, Tensor):
        if skeleton_marks.expected_state(message) is None:
            return message
        return without_payload(message).replace(raw_data=payload.stored(message))
    for field in tensor_holders(message):
        external = flags.holding(field.children(message), flags.EXTERNAL)
        message = map_children_at(message, field.name, external, with_own_weights)
    return message


class _SkeletonBuilder:
    def __init__(self, destination: str, model: Model) -> None:
        self._destination, self._ir_version = destination, model.ir_version
        self._onehot_indices = {_place_of(tensor) for tensor in onehot_indices(model)}
        self._locations: dict[str, str] = {}

    def refuse_overwriting(self, original: str) -> None:
        if os.path.exists(self._destination) and os.path.samefile(self._destination, original):
            raise SaveError(
                f"a skeleton cannot replace {original}, whose bytes it needs; choose another name"
            )

    def visit(self, message: Any, outer: Nesting) -> Any:
        nesting = outer.enter(message)
        if isinstance(message, Tensor):
            return self._point_at_original(message, nesting is Nesting.INLINE_ONLY)
        small_view = not given_fields(message) and stored_size(message) < SMALL
        if small_view and not may_have_external_data(message):
            return message
        return map_toward_tensors(message, lambda child: self.visit(child, nesting))

    def _point_at_original(self, tensor: Tensor, inline: bool) -> Tensor:
        external = bool(tensor.data_location)
        if not external and (inline or stored_size(tensor) < SMALL):
            return tensor
        region = payload.stored(tensor)
        if region is None or region.path is None or region.identity is None:
            return tensor  # varints and strings are not laid out as external data is
        read_by_onehot = self._onehot_indices and _place_of(tensor) in self._onehot_indices
        if inline or read_by_onehot or inference_may_read(tensor, region.size):
            if not external:
                return tensor
            self.refuse_overwriting(region.path)
            return without_payload(tensor).replace(raw_data=region)
        if tensor.dtype == DataType.STRING or not _is_whole(tensor, region):
            return tensor
        location = self._location(region.path, region.identity)
        header = without_payload(tensor)
        return skeleton_marks.point_at(header, location, region, region.identity, self._ir_version)

    def _location(self, path: str, identity: Identity) -> str:
        if path not in self._locations:
            self.refuse_overwriting(path)
            if Identity.of(os.stat(path)) != identity:
                raise SaveError(f"{path} has changed since it was opened; open it again")
            # Runtimes refuse a location that is a link, so the file behind it is named.
            real, folder = PurePath(os.path.realpath(path)), os.path.dirname(self._destination)
            if not real.is_relative_to(folder):
                raise SaveError(
                    f"a skeleton in {folder} cannot point to {real}, because external data must "
                    f"lie under a model's folder; write it in {real.parent} or a folder above that"
                )
            self._locations[path] = real.relative_to(folder).as_posix()
        return self._locations[path]


def _place_of(tensor: Tensor) -> tuple[str | None, int] | None:
    region = payload.stored(tensor)
    return region and (region.path, region.start)


def _is_whole(tensor: Tensor, region: Region) -> bool:
    """A tensor whose bytes disagree with its shape is left exactly as it is."""
    return tensor.dtype not in LAYOUTS or region.size == tensor.nbytes
