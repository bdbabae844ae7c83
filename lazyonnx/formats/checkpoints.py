"""Opens a checkpoint: one safetensors file, the shards that an index lists, or a PEFT adapter."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import FormatError
from ..ir.display.text import names_text, quoted
from ..ir.tensor import Tensor
from ..storage.maps import StrPath
from .safetensors import open_safetensors

_INDEX = ".safetensors.index.json"
_SHARD = re.compile(r"-\d+-of-\d+\.safetensors$")
_FILE_NAME = re.compile(r"[^/\\:\0\ud800-\udfff]+(?<!\.)")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".bin.index.json")
_CONVERT = "PyTorch's own files are pickles; save the state dict with safetensors.torch.save_file"


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    files: list[Path]
    adapter_config: dict[str, Any] | None = None


def open_checkpoint(path: StrPath) -> Checkpoint:
    """The tensors of a safetensors file, of an index, or of a folder that holds one of those."""
    file = _find_only_checkpoint(Path(path)) if os.path.isdir(path) else Path(path)
    if file.name.endswith(_PICKLES) and file.exists():
        raise FormatError(f"not a safetensors file: {_CONVERT}", os.fspath(file))
    config = file.with_name("adapter_config.json")
    if file.name == "adapter_model.safetensors" and config.exists():
        return Checkpoint(open_safetensors(file), [file, config], _read_adapter_config(config))
    if not file.name.endswith(".json"):
        return Checkpoint(open_safetensors(file), [file])
    places = _read_weight_map(file)
    shards = {name: open_safetensors(file.parent / name) for name in dict.fromkeys(places.values())}
    tensors = {key: tensor for shard in shards.values() for key, tensor in shard.items()}
    for key, name in places.items():
        if key not in shards[name]:
            raise FormatError(f"the shard {quoted(name)} has no tensor {quoted(key)}", str(file))
        tensors[key] = shards[name][key]
    return Checkpoint(tensors, [file, *(file.parent / name for name in shards)])


def _find_only_checkpoint(folder: Path) -> Path:
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    indexes = [name for name in names if name.endswith(_INDEX)]
    shards = [name for name in names if _SHARD.search(name)]
    listed = {shard for index in indexes for shard in _read_weight_map(folder / index).values()}
    singles = [n for n in names if n.endswith(".safetensors") and n not in {*shards, *listed}]
    found = indexes + singles
    if len(found) == 1:
        return folder / found[0]
    if found:
        reason = f"holds several checkpoints, {names_text(found)}; give the path of one"
    elif shards:
        reason = f"holds shards, but not their index, such as model{_INDEX}"
    else:
        pickled = any(name.endswith(_PICKLES) for name in names)
        reason = "holds no .safetensors file" + (f": {_CONVERT}" if pickled else "")
    raise FormatError(f"the folder {reason}", os.fspath(folder))


def _read_weight_map(index: Path) -> dict[str, str]:
    """The name of the shard that holds each tensor."""
    try:
        places = json.loads(index.read_bytes())["weight_map"]
        names = list(places.values())
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        reason = "not an index of shards: that is a JSON object with a weight_map"
        raise FormatError(reason, os.fspath(index)) from None
    for name in names:
        if not isinstance(name, str) or not _FILE_NAME.fullmatch(name):
            reason = f"the shard {quoted(str(name))} is not a file name in the index's folder"
            raise FormatError(reason, os.fspath(index))
    return dict(places)


def _read_adapter_config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise FormatError("not an adapter's configuration: that is a JSON object", os.fspath(file))
    return config
