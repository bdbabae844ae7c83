"""Simplifying real models beside onnxslim, and the memory that simplifying takes.

MiniLM is downloaded. LAZYONNX_MODELS may name a folder of more real models.
"""

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from bench.test_fold import make_feed, run
from bench.test_infer import path  # noqa: F401
from lazyonnx import edit


def count_nodes(file):
    with lx.open(file) as model:
        return model.graph.op_counts(nested=True).total()


@pytest.mark.parametrize("dims", ["symbolic", "fixed"])
def test_a_real_model(path, dims, out, race, report):  # noqa: F811
    onnxslim = pytest.importorskip("onnxslim")
    source, ours, theirs = path, out / "ours.onnx", out / "theirs.onnx"
    feed = make_feed(lx.open(path))
    if dims == "fixed":
        shapes = {name: array.shape for name, array in feed.items()}
        lx.save(edit.set_input_shapes(lx.open(path), shapes), source := out / "fixed.onnx")

    def simplify():
        with lx.open(source) as model:
            lx.save(edit.simplify(model), ours, weights="inline")

    def slim():
        onnxslim.slim(str(source), str(theirs))
        measure.fsync(theirs)

    work = f"{path.stem}, {dims} dims"
    race(f"Simplify {work}; onnxslim", simplify, slim, faster=10)
    for found, expected in zip(run(ours, feed), run(path, feed), strict=True):
        if "BatchNormalization" in lx.open(path).graph.op_counts():
            np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
        else:
            np.testing.assert_equal(found, expected)
    left, peers = count_nodes(ours), count_nodes(theirs)
    report(
        f"Nodes left in {work}",
        f"{left:,} of {count_nodes(source):,}",
        "1.05×",
        left <= 1.05 * peers,
        peer=f"onnxslim: {peers:,}",
        ratio=f"{left / peers:.2f}×",
    )


@pytest.mark.parametrize("name", ["external", "nodes"])
def test_memory(request, resident, out, name):
    source, result = request.getfixturevalue(name), out / "result.onnx"
    arguments = ["-m", "lazyonnx", "edit", source, "-o", result, "--simplify"]
    resident("Simplify EXTERNAL and NODES", arguments, 150)
    assert not lx.validate(lx.open(result))
