"""Shape inference: how much it knows, that onnxruntime agrees, and its speed beside its peers.

MiniLM is downloaded. LAZYONNX_MODELS may name a folder of more real models.
"""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit
from lazyonnx.infer import infer
from tests.infer import runtime
from tests.infer.test_real_models import whole_counts

onnx = pytest.importorskip("onnx")

FOLDER = os.environ.get("LAZYONNX_MODELS")
MODELS = sorted(Path(FOLDER).resolve().glob("*.onnx")) if FOLDER else []
SPEECH = ("kokoro", "piper")
"""Models in which many sizes depend on values."""

ONNX_INFER = "import sys, onnx; onnx.shape_inference.infer_shapes_path(*sys.argv[1:])"


@pytest.fixture(params=MODELS or [None], ids=lambda path: path.stem if path else "minilm")
def path(request):
    return request.param or Path(request.getfixturevalue("minilm"))


def by_onnx(path):
    model = onnx.load(path, load_external_data=False)
    del model.graph.value_info[:]
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def by_onnxruntime(path):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    model = onnx.load(path, load_external_data=False)
    return SymbolicShapeInference.infer_shapes(model, auto_merge=True)


def by_onnx_shape_inference(path, declarations=True):
    ir = pytest.importorskip("onnx_ir")
    peer = pytest.importorskip("onnx_shape_inference")
    model = ir.load(path)
    for value in () if declarations else (v for node in model.graph for v in node.outputs):
        value.shape = None
    return peer.infer_symbolic_shapes(model)


def shares(shapes, symbols, count):
    """The percentages of values with a rank, and with every dim in the inputs' symbols."""

    def known(dim):
        if not isinstance(dim, str):
            return dim is not None
        return set(re.findall(r"[A-Za-z_]\w*\b(?!\()", dim)) <= symbols  # but for functions' names

    ranked = [shape for shape in shapes if shape is not None]
    return 100 * len(ranked) / count, 100 * sum(all(map(known, s)) for s in ranked) / count


def test_the_share_of_values_that_is_known(path, report):
    model = lx.open(path)
    names = [name for node in model.graph.nodes for name in node.outputs if name]
    found = infer(model, declarations=False)
    graph = lx.decode_model(by_onnx(path).SerializeToString()).graph
    declared = {value.name: value.type for value in [*graph.value_info, *graph.outputs]}
    peer = by_onnx_shape_inference(path, declarations=False).graph
    (ranked, whole), (_, onnx_whole), (_, peer_whole) = (
        shares(shapes, found.input_symbols, len(names))
        for shapes in (
            [found.graph.named(name).declared_shape for name in names],
            [declared[name].shape for name in names if declared.get(name)],
            [
                [getattr(dim, "value", dim) for dim in value.shape]
                for node in peer
                for value in node.outputs
                if value.name and value.shape is not None
            ],
        )
    )
    measured = (
        f"a rank for {ranked:.1f}%, every dim for {whole:.1f}%; "
        f"onnx {onnx_whole:.1f}%, onnx-shape-inference {peer_whole:.1f}%"
    )
    if path.stem in SPEECH:
        target, met = "99%; more than both", ranked >= 99 and whole > max(onnx_whole, peer_whole)
    else:
        target, met = "100%", whole == 100
    report(f"Values inferred, {path.stem}", measured, target, met)


def test_onnxruntime_agrees_on_every_value_at_two_sizes(path):
    model = lx.open(path)
    found, runner = infer(model), runtime.session(path)
    for batch, length in ((1, 3), (1 if path.stem in SPEECH else 2, 7)):
        sizes = {"batch": batch, "batch_size": batch, "src": length + 2}
        feeds = runtime.make_feeds(model, sizes, length)
        if "input_lengths" in feeds:
            feeds["input_lengths"] = np.full(batch, length)
        assert runtime.faults(found.graph, runtime.computed(runner, feeds)) == []
    assert found.contradictions == []


def test_the_time_with_loading(path, out, monkeypatch, report):
    monkeypatch.chdir(out)  # where onnxruntime's tool saves a copy of a model that it gives up on

    def best(work, rounds):
        contender = measure.Contender(lambda: work(path), None)
        for _ in range(rounds):
            contender.prepare()
            contender.run()
        return contender

    ours = best(lambda path: edit.infer_shapes(lx.open(path)), 3)
    peers = []
    for work in (by_onnxruntime, by_onnx_shape_inference):
        try:
            peers.append((best(work, 2), work.__name__.removeprefix("by_")))
        except Exception:  # onnxruntime's gives up on some models
            continue
    peer, name = min(peers, key=lambda each: each[0].seconds)
    speedup = peer.seconds / ours.seconds
    measured = f"{speedup:.3g}x the speed: {ours} against {peer} for {name}"
    report(f"Open and infer, {path.stem}", measured, ">= 3x", speedup >= 3)


@cache
def collected_cases():
    from onnx.backend.test.case.node import collect_testcases

    return collect_testcases(None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("constant", [False, True])
def test_backend_cases_wholly_inferred(constant, report):
    backend_cases = collected_cases()
    ours, theirs = whole_counts(onnx, backend_cases, constant=constant)
    work = "Backend cases wholly inferred" + (", small inputs constant" if constant else "")
    report(work, f"{ours:,} of {len(backend_cases):,}", f">= {theirs:,} (onnx)", ours >= theirs)


def test_infer_and_save_nodes(nodes, out, race, resident):
    command = ["-m", "lazyonnx", "edit", nodes, "-o", out / "ours.onnx", "--infer-shapes"]
    race(
        "Infer and save NODES",
        lambda: measure.python(*command),
        lambda: measure.python("-c", ONNX_INFER, nodes, out / "peer.onnx"),
        at_most=1,
        rounds=3,
    )
    resident("Infer and save NODES", command, 150)
    ours, theirs = (lx.open(out / name).graph.value_info for name in ("ours.onnx", "peer.onnx"))
    assert len(ours) == len(theirs) == 199_999
    assert all(ours[at] == theirs[at] for at in range(0, len(ours), 997))
