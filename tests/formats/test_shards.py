import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.formats.checkpoints import open_checkpoint
from lazyonnx.formats.write_tensors import extract

INDEX = "model.safetensors.index.json"
SHARDS = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


def write(path, name):
    extract({name: lx.Tensor.from_array(np.float32([ord(name)]))}, path)


@pytest.fixture
def folder(tmp_path):
    for name, shard in SHARDS.items():
        write(tmp_path / shard, name)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": SHARDS}), "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize("name", ["", INDEX])
def test_shards_open_by_their_folder_or_their_index(folder, name):
    tensors, files, _ = open_checkpoint(folder / name)
    assert {key: tensor.numpy().tolist() for key, tensor in tensors.items()} == {
        "a": [97],
        "b": [98],
    }
    assert [file.name for file in files] == [INDEX, *SHARDS.values()]


def test_a_folder_with_one_file_opens_it(tmp_path):
    write(tmp_path / "model.safetensors", "a")
    (tmp_path / "training_args.bin").touch()
    assert [*open_checkpoint(tmp_path).tensors] == ["a"]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([], "not an index"),
        ({"weight_map": 3}, "not an index"),
        ({"weight_map": {"a": "../x.safetensors"}}, "not a file name"),
        ({"weight_map": {"a": 1}}, "not a file name"),
        ({"weight_map": {"c": SHARDS["a"]}}, "has no tensor 'c'"),
    ],
)
def test_a_faulty_index_is_refused(folder, index, message):
    (folder / INDEX).write_text(json.dumps(index))
    with pytest.raises(lx.FormatError, match=message):
        open_checkpoint(folder)


def test_a_missing_shard_or_index_is_named(folder):
    (folder / SHARDS["b"]).unlink()
    with pytest.raises(FileNotFoundError, match=SHARDS["b"]):
        open_checkpoint(folder)
    (folder / INDEX).unlink()
    with pytest.raises(lx.FormatError, match="not their index"):
        open_checkpoint(folder)


def test_a_folder_with_two_checkpoints_is_refused(folder):
    write(folder / "ema.safetensors", "a")
    with pytest.raises(lx.FormatError, match="several checkpoints"):
        open_checkpoint(folder)


@pytest.mark.parametrize("name", ["", "pytorch_model.bin"])
def test_a_pickle_is_refused_with_advice(tmp_path, name):
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK")
    with pytest.raises(lx.FormatError, match="save_file"):
        open_checkpoint(tmp_path / name)
