"""Damaged indexes and shards. LAZYONNX_FUZZ_INPUTS and LAZYONNX_FUZZ_SEED make a longer run."""

import copy
import json
import os
import random

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.formats.checkpoints import open_checkpoint
from lazyonnx.formats.write_tensors import extract
from tests.exports import checkpoint, export
from tests.mutations import EXTREMES, blind

INPUTS = int(os.environ.get("LAZYONNX_FUZZ_INPUTS", 2000)) // 4
SEED = int(os.environ.get("LAZYONNX_FUZZ_SEED", 0))
INDEX, SHARDS = "model.safetensors.index.json", ["a.safetensors", "b.safetensors"]
PATHS = ["../outside.safetensors", "..", ".", "", "a\0", "\ud800", "x" * 300, INDEX, *SHARDS]
TYPES = ["I32", "U32", "F16", "F64", "C64", "BOOL", "F4"]
VALUES = [None, True, -1, 1.5, [], [0], [36], [1, 6], [[]], {}, *EXTREMES, *PATHS, *TYPES]


def changed(rng, value):
    """JSON with one entry removed, renamed, replaced or swapped with another."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = copy.copy(value)
    at, other = rng.choices([*value] if isinstance(value, dict) else range(len(value)), k=2)
    match rng.randrange(10):
        case 0:
            del value[at]
        case 1:
            value[at] = value[other]
        case 2 if isinstance(value, dict):
            value[rng.choice([*PATHS, f"module.{at}"])] = value.pop(at)
        case _:
            value[at] = changed(rng, value[at])
    return value


def damaged(rng, name, data):
    if rng.random() < 0.25:
        return blind(rng, data)
    if name == INDEX:
        return json.dumps(changed(rng, json.loads(data))).encode()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(changed(rng, json.loads(data[8:end]))).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


def test_a_damaged_checkpoint_loads_from_its_own_folder_or_gives_our_error(tmp_path):
    rng, model = random.Random(SEED), export(checkpoint(0), "legacy")
    tensors = {key: lx.Tensor.from_array(array) for key, array in checkpoint(1).items()}
    places = {key: SHARDS[at % 2] for at, key in enumerate(tensors)}
    extract(tensors, tmp_path / "outside.safetensors")
    files = {INDEX: json.dumps({"weight_map": places}).encode()}
    for shard in SHARDS:
        extract(
            {key: tensors[key] for key in places if places[key] == shard},
            tmp_path / "whole.safetensors",
        )
        files[shard] = (tmp_path / "whole.safetensors").read_bytes()
    loaded = 0
    for count in range(INPUTS):
        (folder := tmp_path / str(count)).mkdir()
        chosen = rng.choice([*files])
        for name, data in files.items():
            (folder / name).write_bytes(damaged(rng, name, data) if name == chosen else data)
        try:
            assert {file.resolve().parent for file in open_checkpoint(folder / INDEX).files} == {
                folder.resolve()
            }
            base = checkpoint(0) if count % 2 else None
            lx.encode_model(edit.load_checkpoint(model, folder / INDEX, base, report=id))
            loaded += 1
        except (lx.LazyOnnxError, OSError):
            pass
    assert 0 < loaded < INPUTS / 2
