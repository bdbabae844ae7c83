"""Folding the real models of test_infer.py."""

import numpy as np
import pytest

import lazyonnx as lx
from bench.test_infer import SPEECH, path  # noqa: F401
from lazyonnx import edit
from tests.infer.runtime import make_feeds

onnxruntime = pytest.importorskip("onnxruntime")

SIZES = {"num_channels": 3, "height": 224, "width": 224}
SIZES |= {"past_sequence_length": 8, "past_sequence_length + sequence_length": 24}


def run(file, feed):
    # Fusions round differently, and folding changes which of them apply.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(file), options).run(None, feed)


def choose_sizes(model):
    symbols = {d for value in model.graph.inputs for d in value.type.shape if isinstance(d, str)}
    return {symbol: 1 if "batch" in symbol else SIZES.get(symbol, 16) for symbol in symbols}


def make_feed(model):
    feed = {name: array.copy() for name, array in make_feeds(model, choose_sizes(model)).items()}
    for array in feed.values():
        if array.ndim > 1:
            array.flat[1::2] = 0 if array.dtype.kind == "i" else 0.25
    if "scales" in feed:  # Piper's noise
        feed["scales"][::2], feed["input_lengths"][:] = 0, 16
    return feed


def test_folding_keeps_the_outputs(path, out, report):  # noqa: F811
    model = lx.open(path)
    sizes, feed = choose_sizes(model), make_feed(model)
    expected = run(path, feed)
    for label, start in (("symbolic", model), ("fixed", edit.set_dims(model, sizes))):
        lx.save(folded := edit.fold(start), out / f"{label}.onnx")
        np.testing.assert_equal(run(out / f"{label}.onnx", feed), expected)
    graph = folded.graph
    declared = (*graph.inputs, *graph.outputs, *graph.value_info)
    left = {dim for v in declared for dim in v.type.shape or () if not isinstance(dim, int)}
    shapes = graph.op_counts()["Shape"]
    verdict = () if path.stem in SPEECH else ("no Shape, no symbol", not (shapes or left))
    nodes = f"{len(graph.nodes):,} of {len(model.graph.nodes):,} nodes"
    report(
        f"Fold {path.stem}, fixed dims", f"{nodes}, {shapes} Shape, {len(left)} symbols", *verdict
    )
