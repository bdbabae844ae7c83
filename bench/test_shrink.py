"""Shrinking, beside onnxruntime's tools.

MiniLM is downloaded. LAZYONNX_MODELS may name a folder that has distilgpt2_legacy.onnx.
"""

import logging
import os
import time
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.passes.shrink.shrink import TARGETS

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
every_way = pytest.mark.parametrize("to", TARGETS)

NEGATE = """
import sys, lazyonnx as lx
from lazyonnx import edit
def negated(t):
    return lx.Tensor.from_chunks((-c for c in t.chunks()), dtype=t.dtype, shape=t.shape)
lx.save(edit.map_tensors(lx.open(sys.argv[1]), negated), sys.argv[2])
"""


def by_peer(source, target, to):
    from onnxruntime.quantization import matmul_nbits_quantizer, onnx_model, quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16

    logging.disable(logging.WARNING)
    if to == "int8":
        quantize_dynamic(source, target, per_channel=True)
    elif to == "float16":
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    else:
        # The peer passes over Gemm, so it is given the same products as MatMul.
        loaded = onnx_model.ONNXModel(onnx.load(source))
        loaded.replace_gemm_with_matmul()
        quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(loaded.model)
        quantizer.process()
        onnx.save(quantizer.model.model, target)
    logging.disable(logging.NOTSET)
    return target


def by_us(source, target, to):
    lx.save(edit.shrink(lx.open(source), to), target)
    return target


@every_way
def test_speed(race, weights, out, to):
    race(
        f"shrink WEIGHTS to {to}",
        lambda: by_us(weights, out / "ours.onnx", to).stat().st_size,
        lambda: by_peer(weights, out / "peer.onnx", to).stat().st_size,
        faster=3,
        rounds=1,
        same=lambda ours, peer: ours == pytest.approx(peer, rel=0.05),
    )


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def feed_for(session):
    """Two rows of 64 common tokens. The second ends in padding."""
    ids = np.random.default_rng(0).integers(1000, 10_000, (2, 64))
    mask = (np.arange(64) < [[64], [50]]).astype(np.int64)
    given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    return {each.name: given[each.name] for each in session.get_inputs()}


@pytest.fixture(scope="module", params=["MiniLM", "distilgpt2"])
def real(request):
    """A model's name and path, an input, and its first output for that."""
    if request.param == "MiniLM":
        path = request.getfixturevalue("minilm")
    else:
        path = Path(os.environ.get("LAZYONNX_MODELS", ""), "distilgpt2_legacy.onnx")
        if not path.exists():
            pytest.skip("LAZYONNX_MODELS has no distilgpt2_legacy.onnx")
    feed = feed_for(session := session_of(path))
    return request.param, path, feed, session.run(None, feed)[0]


@every_way
def test_size_error_and_inference_time(report, real, out, to):
    name, source, feed, expected = real
    paths = by_us(source, out / "ours.onnx", to), by_peer(source, out / "peer.onnx", to)
    sessions, times = [session_of(path) for path in paths], [[], []]
    outputs = [session.run(None, feed)[0] for session in sessions]
    assert np.isfinite(outputs).all()
    for _ in range(5):
        for session, taken in zip(sessions, times, strict=True):
            start = time.process_time()
            session.run(None, feed)
            taken.append(time.process_time() - start)
    errors = [100 * np.linalg.norm(each - expected) / np.linalg.norm(expected) for each in outputs]
    for what, (ours, peer), unit, most in (
        ("size", [path.stat().st_size / 1e6 for path in paths], " MB", 1.05),
        ("error", errors, "%", 1.1),
        ("inference time", [1000 * min(taken) for taken in times], " ms", 1.1),
    ):
        measured = f"{ours / peer:.3g}x: {ours:.3g}{unit} against {peer:.3g}{unit}"
        report(f"{name} in {to}, {what}", measured, f"<= {most}x", bool(ours <= most * peer))


@pytest.mark.parametrize("job", [*TARGETS, "dedupe", "map_tensors"])
@pytest.mark.parametrize("model", ["weights", "external"])
def test_memory(resident, request, out, model, job):
    source, target = request.getfixturevalue(model), out / "out.onnx"
    words = ["edit", "--dedupe"] if job == "dedupe" else ["shrink", "--to", job]
    arguments = ["-m", "lazyonnx", *words, source, "-o", target]
    label = f"{job} of {'WEIGHTS' if model == 'weights' else 'the 6 GiB model'}"
    resident(label, ["-c", NEGATE, source, target] if job == "map_tensors" else arguments, 150)
    assert lx.validate(lx.open(target)) == []
