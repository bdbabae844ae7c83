"""Shape inference: how much it knows, that onnxruntime agrees, and its speed beside its peers.

Three models are downloaded. LAZYONNX_MODELS may name a folder of more.
"""

import contextlib
import os
import re
import shutil
from functools import cache, partial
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
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
SPEECH = ("kokoro", "piper")
"""Models in which many sizes depend on values."""

ONNX_INFER = "import sys, onnx; onnx.shape_inference.infer_shapes_path(*sys.argv[1:])"


@pytest.fixture(params=[*DOWNLOADS, *MODELS], ids=lambda model: Path(model).stem)
def path(request, made):
    if request.param not in DOWNLOADS:
        return request.param
    source = pytest.importorskip("huggingface_hub").hf_hub_download(*DOWNLOADS[request.param])
    return made(f"{request.param}.onnx", partial(shutil.copyfile, source))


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
    if path.stem in SPEECH:
        target, met = "more than both", ranked >= 99 and whole > max(onnx_whole, peer_whole)
    else:
        target, met = "100%", whole == 100
    peers = f"onnx: {onnx_whole:.0f}%, onnx-shape-inference: {peer_whole:.0f}%"
    report(f"Values with every dim inferred, {path.stem}", f"{whole:.0f}%", target, met, peer=peers)


def test_onnxruntime_agrees_on_every_value_at_two_sizes(path):
    model = lx.open(path)
    found, runner = infer(model), runtime.session(path)
    for batch, length in ((1, 3), (1 if path.stem in SPEECH else 2, 7)):
        sizes = {"batch": batch, "batch_size": batch, "src": length + 2}
        sizes |= {"num_channels": 3, "height": 224, "width": 224}
        sizes["past_sequence_length + sequence_length"] = 2 * length
        feeds = runtime.make_feeds(model, sizes, length)
        if "input_lengths" in feeds:
            feeds["input_lengths"] = np.full(batch, length)
        assert runtime.faults(found.graph, runtime.computed(runner, feeds)) == []
    assert found.contradictions == []


def test_the_time_with_loading(path, out, monkeypatch, race):
    monkeypatch.chdir(out)  # where onnxruntime's tool saves a copy of a model that it gives up on
    peers = {}
    for work in (by_onnxruntime, by_onnx_shape_inference):
        peer = measure.Contender(partial(work, path))
        with contextlib.suppress(Exception):  # onnxruntime's gives up on some models
            peer.take_turn()
            peers[work.__name__.removeprefix("by_").replace("_", "-")] = peer
    name = min(peers, key=lambda name: peers[name].seconds)

    def same(ours, theirs):
        theirs = (
            theirs if name == "onnxruntime" else pytest.importorskip("onnx_ir").to_proto(theirs)
        )
        ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in theirs.graph.value_info}
        both = [value for value in ours.graph.value_info if ranks.get(value.name)]
        return both and all(len(value.type.shape) == ranks[value.name] for value in both)

    work = f"Open and infer {path.stem}; {name}"
    race(work, lambda: edit.infer_shapes(lx.open(path)), peers[name], faster=3, same=same)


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
    report(
        work,
        f"{ours:,} of {len(backend_cases):,}",
        "as many",
        ours >= theirs,
        peer=f"onnx: {theirs:,}",
    )


def test_infer_and_save_nodes(nodes, out, race):
    race(
        "Infer and save NODES; onnx",
        measure.command("edit", nodes, "-o", out / "ours.onnx", "--infer-shapes"),
        measure.Process("-c", ONNX_INFER, nodes, out / "peer.onnx"),
        at_most=1,
        mib=150,
    )
    ours, theirs = (lx.open(out / name).graph.value_info for name in ("ours.onnx", "peer.onnx"))
    assert len(ours) == len(theirs) == 199_999
    assert all(ours[at] == theirs[at] for at in range(0, len(ours), 997))
