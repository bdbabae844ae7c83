"""Copies tensors to a file whose extension names the format."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..errors import SaveError
from ..ir.tensor import Tensor
from ..progress import Progress, Tally
from ..storage.maps import StrPath
from ..storage.output.journal import lone_output
from ..write.save import save_tensor
from .npy import write_npy, write_npz
from .safetensors import write_safetensors

_MANY = {".npz": write_npz, ".safetensors": write_safetensors}


def extract(
    tensors: Mapping[str, Tensor], path: StrPath, progress: Progress | None = None
) -> dict[str, str]:
    """Write the tensors, and return the new key of each one whose name the format cannot take."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in (".npy", ".pb", *_MANY):
        raise SaveError(f"{os.fspath(path)} must end in .npy, .npz, .safetensors or .pb")
    tally = Tally(progress, sum(tensor.nbytes for tensor in tensors.values()))
    if extension in _MANY:
        with lone_output(path, tally) as file:
            keys = _MANY[extension](file, tensors)
        return {name: key for name, key in zip(tensors, keys, strict=True) if name != key}
    if len(tensors) != 1:
        reason = f"{extension} holds one tensor, and {len(tensors)} were chosen"
        raise SaveError(f"{reason}; write .npz or .safetensors")
    ((name, tensor),) = tensors.items()
    if extension == ".pb":
        save_tensor(tensor.replace(name=name), path, progress=progress)
    else:
        with lone_output(path, tally) as file:
            write_npy(file, tensor)
    return {}
