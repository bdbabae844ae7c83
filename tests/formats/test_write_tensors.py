import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType
from lazyonnx.formats import write_tensors
from lazyonnx.formats.safetensors import TYPE_NAMES
from tests import needs, samples


@pytest.fixture
def extract(cli, tmp_path):
    """Run the command on a model of `tensors`, or on the shared one; return outcome and output."""

    def run(*arguments, to, tensors=None):
        model = lx.Model(lx.Graph(initializers=tensors)) if tensors else samples.runnable()
        lx.save(model, tmp_path / "m.onnx", weights="external")
        return cli("extract", tmp_path / "m.onnx", *arguments, "-o", tmp_path / to), tmp_path / to

    return run


def test_one_tensor_goes_to_npy_or_pb_and_a_constant_goes_by_its_output(extract):
    expected = samples.runnable().graph.nodes[2].attributes["value"].numpy()
    np.testing.assert_array_equal(np.load(extract("fixed", to="t.npy")[1]), expected)
    tensor = lx.open_tensor(extract("fix*", to="t.pb")[1])
    assert tensor == lx.Tensor.from_array(expected, "fixed")


def test_all_tensors_go_to_npz(extract):
    archive = np.load(extract("--all", to="t.npz")[1])
    assert list(archive) == ["plain", "typed", "flag", "shape", "fixed", "no", "yes", "k"]
    for key, tensor in zip(archive, samples.runnable().tensors(), strict=True):
        np.testing.assert_array_equal(archive[key], tensor.numpy(), strict=True)


def test_npz_holds_true_values_strings_and_repeated_names(extract):
    tensors = [
        lx.Tensor.from_array([1.5, -2], "w[0]", DataType.BFLOAT16),
        lx.Tensor.from_array([["a", "bé"]], "w[0]"),
        lx.Tensor.from_array(np.ones((0, 2)), "w0"),
    ]
    expected = {"w[0]": [1.5, -2], "w[0]#2": [["a", "bé"]], "w0": []}
    with np.load(extract("--all", to="t.npz", tensors=tensors)[1]) as archive:
        assert {key: archive[key].tolist() for key in archive} == expected
    assert list(np.load(extract("w[0]", to="t.npz", tensors=tensors)[1])) == ["w[0]"]


def test_no_key_of_an_npz_is_the_member_of_another(extract):
    tensors = {name: np.array(at) for at, name in enumerate(["a.npy", "a", "a.npy.npy", "b.npy"])}
    outcome, path = extract("--all", to="t.npz", tensors=tensors)
    read = {key: int(array) for key, array in np.load(path).items()}
    assert read == {"a.npy#2": 0, "a": 1, "a.npy.npy#2": 2, "b.npy": 3}
    assert "a.npy is stored as a.npy#2" in outcome.out


def test_a_name_never_steers_where_bytes_land(extract):
    names = ["../x", "/a/b", "a/../../c", "..\\d", "C:e", "f\0g", "..", "dense/kernel"]
    tensors = {name: np.array(at) for at, name in enumerate(names)}
    outcome, path = extract("--all", to="t.npz", tensors=tensors)
    members = zipfile.ZipFile(path).namelist()
    safe = "%2E%2E/x %2Fa/b a/%2E%2E/%2E%2E/c ..%5Cd C%3Ae f%00g %2E%2E dense/kernel"
    assert members == [key + ".npy" for key in safe.split()]
    assert [int(array) for array in np.load(path).values()] == list(range(8))
    assert "/a/b is stored as %2Fa/b" in outcome.out


def test_safetensors_keeps_the_types_that_it_has_and_widens_the_rest(extract):
    safetensors = pytest.importorskip("safetensors")
    kept = {t.name: lx.Tensor.from_array([1, 1, 1, 1], dtype=t) for t in TYPE_NAMES}
    nibbles = {"__metadata__": lx.Tensor.from_array([-8, 7, 1], dtype=DataType.INT4)}
    nibbles["odd"] = lx.Tensor.from_array([1.5], dtype=DataType.FLOAT4E2M1)
    path = extract("--all", to="t.safetensors", tensors=kept | nibbles)[1]
    read = {
        k: (v["dtype"], bytes(v["data"])) for k, v in safetensors.deserialize(path.read_bytes())
    }
    assert read.pop("__metadata__#2") == ("I8", b"\xf8\x07\x01")
    assert read.pop("odd") == ("F32", np.float32(1.5).tobytes())
    assert read == {name: (TYPE_NAMES[t.dtype], bytes(t.raw())) for name, t in kept.items()}


@pytest.mark.parametrize(
    ("arguments", "to", "reason"),
    [
        (["plian"], "t.npy", "did you mean 'plain'"),
        (["plain", "typed"], "t.npy", "holds one tensor"),
        (["plain"], "t.txt", "must end in .npy"),
        ([], "t.npz", "either the names of tensors or --all"),
    ],
)
def test_a_wrong_request_is_one_line_and_writes_nothing(extract, arguments, to, reason):
    outcome, path = extract(*arguments, to=to)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1) and reason in outcome.err
    assert sorted(os.listdir(path.parent)) == ["m.onnx", "m.onnx.data"]


def test_the_model_is_not_overwritten(cli, tmp_path):
    lx.save(samples.runnable(), tmp_path / "m.pb")
    assert cli("extract", tmp_path / "m.pb", "plain", "-o", tmp_path / "m.pb").status == 2
    assert lx.open(tmp_path / "m.pb").graph.name == "g"


@needs.locks
@pytest.mark.parametrize("to", ["w.npy", "w.pb", "w.safetensors"])
def test_what_a_killed_extraction_leaves_goes_at_the_next(tmp_path, to):
    script = """
import os, sys, lazyonnx as lx
from lazyonnx.formats.write_tensors import extract
os.replace = lambda *paths: os._exit(9)
extract({"w": lx.Tensor("w", lx.DataType.UINT8, [1], b"a")}, sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / to]).returncode == 9
    assert os.listdir(tmp_path)
    write_tensors.extract({"w": lx.Tensor.from_array([1])}, tmp_path / to)
    assert os.listdir(tmp_path) == [to]
