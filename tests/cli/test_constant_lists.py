"""Weights that a Constant holds in a list are tensors like any other."""

import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.report.summary import Total, summarize

WEIGHTS = np.arange(5000, dtype=np.float32)


def constant(name, **attributes):
    return lx.Node("Constant", [], [name], attributes=attributes)


@pytest.fixture
def path(tmp_path):
    nodes = [
        constant("w", value_floats=WEIGHTS),
        constant("at", value_ints=[1, 4999]),
        lx.Node("Gather", ["w", "at"], ["y"]),
    ]
    declared = [lx.ValueInfo("w", lx.TensorType(lx.DataType.FLOAT, [5000]))]
    outputs = [lx.ValueInfo("y", lx.TensorType(lx.DataType.FLOAT, [2]))]
    graph = lx.Graph("g", nodes, [], outputs, value_info=declared)
    lx.save(lx.Model(graph, opsets={"": 21}), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_they_are_listed_and_counted(cli, path):
    rows = map(json.loads, cli("tensors", path, "--json", "--stats").out.splitlines())
    found = [(row["name"], row["shape"], row["role"], row["max"]) for row in rows]
    assert found == [("w", [5000], "constant", 4999), ("at", [2], "constant", 4999)]
    assert summarize(lx.open(path)).by_type[lx.DataType.FLOAT] == Total(1, 5000, 20_000)


def test_they_are_extracted(cli, path):
    for suffix, read in [(".npy", np.load), (".pb", lx.open_tensor)]:
        assert cli("extract", path, "w", "-o", path.with_suffix(suffix)).status == 0
        assert np.array_equal(read(path.with_suffix(suffix)), WEIGHTS)


def test_they_are_replaced(cli, path, run_model):
    np.save(values := path.with_suffix(".npy"), -WEIGHTS)
    assert cli("edit", path, "--set-tensor", f"w={values}", "-o", path).status == 0
    assert run_model(path.read_bytes(), {})[0].tolist() == [-1, -4999]


def test_one_that_is_forced_is_declared_anew(path, run_model):
    new = {"w": np.float32([7, 8, 9]), "at": np.array([2, 0])}
    forced = edit.set_tensors(lx.open(path), new, force=True)
    assert [value.type.shape for value in forced.graph.value_info] == [(3,)]
    assert run_model(lx.encode_model(forced), {})[0].tolist() == [9, 7]


def test_one_in_a_model_that_was_built_by_hand_is_replaced():
    model = lx.Model(lx.Graph("g", [constant("k", value_strings=["a"])]), opsets={"": 21})
    (tensor,) = edit.set_tensors(model, {"k": ["b"]}).tensors()
    assert tensor.numpy().tolist() == ["b"]


def test_many_are_counted_exactly():
    nodes = [constant(f"i{at}", value_ints=[1] * (1 + at % 3)) for at in range(3000)]
    nodes += [constant(f"f{at}", value_floats=[at / 2] * 2) for at in range(100)]
    nodes += [constant(f"t{at}", value=np.int8([at % 9])) for at in range(3000)]
    model = lx.decode_model(lx.encode_model(lx.Model(lx.Graph("g", nodes), opsets={"": 21})))
    totals = {dtype.name: total[:2] for dtype, total in summarize(model).by_type.items()}
    assert totals == {"INT64": (3000, 6000), "FLOAT": (100, 200), "INT8": (3000, 3000)}
