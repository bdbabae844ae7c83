import json

import numpy as np
import pytest

import lazyonnx as lx
from tests.edit.models import matrix, model


@pytest.fixture
def tensors(cli, tmp_path):
    def run(weights, *flags):
        lx.save(model([], weights=weights), tmp_path / "m.onnx")
        status, out, err = cli("tensors", tmp_path / "m.onnx", *flags)
        assert (status, err) == (0, "")
        return [json.loads(line) if "--json" in flags else line for line in out.splitlines()]

    return run


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (5000,), (40, 50), (2, 30, 30)])
@pytest.mark.parametrize("typed", [False, True])
def test_values_are_printed_as_numpy_prints_them(tensors, shape, typed):
    values = np.arange(np.prod(shape), dtype="i8").reshape(shape)
    fields = {"int64_data": values.ravel()} if typed else {"raw_data": values.tobytes()}
    lines = tensors([lx.Tensor("w", lx.DataType.INT64, shape, **fields)], "--values")
    assert [line[2:] for line in lines[1:]] == np.array2string(values, separator=", ").splitlines()


def test_strings_cannot_drive_the_terminal(tensors):
    assert tensors({"s": np.array(["a\x1b[2J"])}, "--values")[1] == r"  ['a\x1b[2J']"


def test_json_has_every_value(tensors):
    weights = {
        "long": np.arange(40_000).reshape(2, -1),
        "odd": np.array([0.5, np.nan, -np.inf], "f2"),
        "complex": np.array([1 + 2j]),
        "empty": np.zeros(0),
    }
    values = [row["values"] for row in tensors(weights, "--values", "--json")]
    assert values == [list(range(40_000)), [0.5, "nan", "-inf"], [[1, 2]], []]


def test_duplicates_are_listed_in_groups(tensors):
    w, one = matrix(0, (16, 32)), np.ones(1)
    weights = {"a": w, "other": w + 1, "b": w.T, "c": w, "one": one, "uno": one}
    lines = tensors(weights, "--duplicates")
    assert [line.split("kB  ")[-1] for line in lines] == [
        "a",
        "b  (transpose of a)",
        "c  (copy of a)",
        "2 copies take 4.1 kB",
    ]
    rows = tensors(weights, "--duplicates", "--json", "--name", "uno")
    assert [(row["name"], row["copy_of"], row["transposed"]) for row in rows] == [
        ("one", None, False),
        ("uno", "one", False),
    ]
    assert tensors(weights, "--duplicates", "--name", "other") == ["no duplicates"]
