"""Writes a small model whose weights are references into the files of a large one."""

from __future__ import annotations

import os
from pathlib import PurePath
from typing import Any

from ..errors import SaveError
from ..graph.changes import map_toward_tensors
from ..ir import payload
from ..ir.datatype import LAYOUTS, DataType
from ..ir.internals import given_fields, may_hold_tensors, source_of, stored_size
from ..ir.model import Model
from ..ir.tensor import DataLocation, Tensor
from ..ir.traversal import may_have_external_data
from ..storage.atomic import StrPath, entry_path
from ..storage.mapped import Identity, Region
from ..write.placement import SMALL, wants_tensors_inline, without_payload
from ..write.save import save


def skeleton(model: Model, path: StrPath) -> None:
    """Write a copy of `model` whose tensors of 1 KiB and more point into the original's bytes.

    `path` must be in the original's folder or one above it. The skeleton is right only while the
    original is unchanged: after that lazyonnx refuses its weights, but other programs cannot tell.
    """
    source = source_of(model)
    if source is None or source.path is None:
        raise SaveError("a skeleton points into a file, and this model was not opened from one")
    pointing = _Pointing(entry_path(path))
    pointing.refuse_overwriting(source.path)
    save(pointing.visit(model, False), path)


class _Pointing:
    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._locations: dict[str, str] = {}

    def refuse_overwriting(self, original: str) -> None:
        if os.path.exists(self._destination) and os.path.samefile(self._destination, original):
            raise SaveError(
                f"a skeleton cannot replace {original}, whose bytes it needs; choose another name"
            )

    def visit(self, message: Any, inline: bool) -> Any:
        if isinstance(message, Tensor):
            return self._tensor(message, inline)
        small_view = not given_fields(message) and stored_size(message) < SMALL
        if not may_hold_tensors(type(message)) or (
            small_view and not may_have_external_data(message)
        ):
            return message
        inline = inline or wants_tensors_inline(message)
        return map_toward_tensors(message, lambda child: self.visit(child, inline))

    def _tensor(self, tensor: Tensor, inline: bool) -> Tensor:
        external = bool(tensor.data_location)
        if not external and (inline or stored_size(tensor) < SMALL):
            return tensor
        region = payload.stored(tensor)
        if region is None or region.path is None or region.identity is None:
            return tensor  # varints and strings are not laid out as external data is
        if inline or region.size < SMALL:
            if not external:
                return tensor
            self.refuse_overwriting(region.path)
            # Shape inference must be able to read shapes and axes.
            return without_payload(tensor).replace(raw_data=region.view())
        if tensor.dtype == DataType.STRING or not _is_whole(tensor, region):
            return tensor
        location = self._location(region.path, region.identity)
        return without_payload(tensor).replace(
            external_data={
                "location": location,
                "offset": str(region.start),
                "length": str(region.size),
            },
            data_location=DataLocation.EXTERNAL,
            metadata={**tensor.metadata, payload.FINGERPRINT: payload.fingerprint(region.identity)},
        )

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


def _is_whole(tensor: Tensor, region: Region) -> bool:
    """A tensor whose bytes disagree with its shape is left exactly as it is."""
    return tensor.dtype not in LAYOUTS or region.size == tensor.nbytes
