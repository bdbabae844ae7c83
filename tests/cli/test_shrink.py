import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node
from tests.edit.models import matrix, model


def write(path, w, **options):
    nodes = [Node("MatMul", ["x", "w"], ["h"]), Node("MatMul", ["h", "head.weight"], ["y"])]
    lx.save(model(nodes, weights={"w": w, "head.weight": matrix(1, (64, 64))}), path, **options)
    return path


def test_it_reports_sizes_errors_and_what_was_left(cli, tmp_path):
    path = write(tmp_path / "m.onnx", matrix(0, (64, 64)), weights="external")
    words = ["shrink", path, "--to", "int8", "--exclude", "head", "-o"]
    report = json.loads(cli(*words, tmp_path / "j.onnx", "--json", "--data-name", "j.data").out)
    (shrunk,) = report.pop("shrunk")
    assert report == {
        "bytes_before": 32768,
        "bytes_after": 20736,
        "left": {"are excluded": 16384},
        "activations": {"float": 1},
    }
    assert 0.003 < shrunk["error"] < 0.01
    assert cli(*words, path).out.splitlines() == [
        "weights      32.8 kB -> 20.7 kB (63%), 1 shrunk to int8",
        "left          16.4 kB  that are excluded",
        "activations  float in 1 layer",
        f"rounding     {shrunk['error']:>8.3%}  w [64, 64]",
        "             of single weights; compare the outputs to judge the model",
    ]
    assert lx.open(path).graph.initializers["w_int8"].numpy().max() == 127


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_named_and_nothing_is_written(cli, tmp_path, to, bad):
    w = matrix(0, (64, 64))
    w[9, 9] = bad
    path = write(tmp_path / "m.onnx", w)
    status, _, err = cli("shrink", path, "-o", tmp_path / "s.onnx", "--to", to)
    assert status == 2 and "'w' holds NaN" in err and "--exclude" in err
    assert list(tmp_path.iterdir()) == [path]


def test_the_flags_reach_the_model(cli, tmp_path):
    path, flags = write(tmp_path / "m.onnx", matrix(0, (64, 64))), "--block-size 16 --jobs 2"
    done = cli("shrink", path, "-o", path, "--to", "int8", "--weights-only", *flags.split())
    assert "8 bits with a scale for each block in 2 layers" in done.out
    assert lx.open(path).graph.initializers["w_int8"].shape == (64, 4, 16)


def test_a_flag_that_does_not_apply_is_named(cli, tmp_path):
    path = write(tmp_path / "m.onnx", matrix(0, (64, 64)))
    status, _, err = cli("shrink", path, "-o", path, "--to", "int8", "--block-size", "64")
    assert status == 2 and "--block-size is for int4, and for int8 with --weights-only" in err
