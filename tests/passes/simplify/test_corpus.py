"""Real models keep their outputs when they are simplified, and when their opset is raised."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.infer import infer
from tests.infer.runtime import make_feeds
from tests.infer.test_real_models import too_large


def run(path, feed):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options).run(None, feed)


def assert_close(found, expected):
    """A batch norm may be folded, and a newer kernel may round float16 in other places."""
    if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        share = 1e-2 if expected.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(found, expected, share, share * largest, strict=True)
    else:
        np.testing.assert_equal(found, expected)


def test_a_real_model_keeps_its_outputs(corpus_model, tmp_path):
    model = lx.open(corpus_model)
    if too_large(infer(model)):
        pytest.skip("running it would take gigabytes")
    try:
        feed = make_feeds(model, {}, 1)
        expected = run(corpus_model, feed)
    except Exception:
        pytest.skip("onnxruntime cannot load it, or cannot run it on made-up inputs")
    edited = [edit.simplify(model)]
    if "ImageScaler" not in model.graph.op_counts():  # it never became standard
        newer = (version for version in (13, 18, 21) if version > model.opsets.get("", 21))
        edited += (edit.set_opset(model, version) for version in newer)
    for each in edited:
        lx.save(each, tmp_path / "edited.onnx", weights="inline")
        for pair in zip(run(tmp_path / "edited.onnx", feed), expected, strict=True):
            assert_close(*pair)
