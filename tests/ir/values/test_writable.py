"""`numpy(writable=True)` and `raw(writable=True)`."""

import os
import sys
import zipfile

import numpy as np
import pytest

import lazyonnx as lx
from tests import needs

VALUES = np.arange(1 << 16, dtype=np.float32).reshape(256, 256)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def saved(path, weights="inline", values=VALUES):
    model = lx.Model(lx.Graph("g", initializers={"b": values[0, :3], "w": values}), opsets={"": 21})
    lx.save(model, path, weights=weights)
    return path


def weight_of(path):
    return lx.open(path).graph.initializers["w"]


def assert_is_private(tensor):
    before = tensor.numpy().copy()
    own = tensor.numpy(writable=True)
    assert own.dtype == before.dtype and np.array_equal(own, before)
    own[...] = 0
    assert not own.any()
    assert np.array_equal(tensor.numpy(), before) and before.any()
    assert np.array_equal(tensor.numpy(writable=True), before)


@pytest.mark.parametrize("weights", ["inline", "external"])
def test_a_write_reaches_neither_the_file_nor_another_reader(tmp_path, weights):
    tensor = weight_of(saved(tmp_path / "m.onnx", weights))
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_is_private(tensor)
    raw = tensor.raw(writable=True)
    assert raw == VALUES.tobytes()
    raw[-4:] = b"mine"
    assert tensor.raw() == VALUES.tobytes() and raw[-4:] == b"mine"
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_weight_in_an_archive_is_private(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "m.zip", "w", compression) as archive:
        archive.write(saved(tmp_path / "m.onnx"), "m.onnx")
    assert_is_private(weight_of(tmp_path / "m.zip"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8e5m2", "uint4", "int4", "bool"])
def test_a_tensor_in_memory_is_private(dtype):
    assert_is_private(lx.Tensor.from_array([1, 0, 1], dtype=dtype))


def test_typed_fields_chunks_and_strings_are_private():
    assert_is_private(lx.Tensor("t", "int64", [2], int64_data=[3, 4]))
    assert_is_private(lx.Tensor.from_chunks([np.ones(3)], dtype="float32", shape=[3]))
    assert_is_private(lx.Tensor("t", "string", [1], string_data=["a"]))


@needs.to_replace_mapped_files
def test_a_replaced_or_removed_file_gives_the_values_that_were_opened(tmp_path):
    tensor = weight_of(saved(tmp_path / "m.onnx"))
    saved(tmp_path / "m.onnx", values=VALUES + 1)
    assert np.array_equal(tensor.numpy(writable=True), VALUES)
    (tmp_path / "m.onnx").unlink()
    assert np.array_equal(tensor.numpy(writable=True), VALUES)


def test_changes_survive_a_save_of_them_and_the_models_close(tmp_path):
    with lx.open(saved(tmp_path / "m.onnx", values=np.ones((2048, 1024), "f4"))) as model:
        own = model.graph.initializers["w"].numpy(writable=True)
    own += 1
    own.flags.writeable = False  # so that the save takes the map itself, and releases its pages
    lx.save_tensor(lx.Tensor("w", "float32", own.shape, own.data), tmp_path / "w.pb")
    assert (own == 2).all() and (lx.open_tensor(tmp_path / "w.pb").numpy() == 2).all()


@linux
def test_it_is_a_map_of_the_file_that_holds_no_descriptor(tmp_path):
    tensor = weight_of(path := saved(tmp_path / "m.onnx"))
    descriptors = len(os.listdir("/proc/self/fd"))
    arrays = [tensor.numpy(writable=True) for _ in range(3)]
    with open("/proc/self/maps") as maps:
        private = [line for line in maps if str(path) in line and " rw-p " in line]
    assert len(private) == len(arrays) and len(os.listdir("/proc/self/fd")) <= descriptors
