"""Edit, cut, diff, skeleton and draw: their memory and speed, and their answers on MiniLM."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit
from lazyonnx.graph.index import index_of

# For each large model: the input and output of one layer, and its weight.
LAYERS = {
    "weights": ("/layers.199/Sub_output_0", "/layers.200/Sub_output_0", "layers.200.weight"),
    "external": ("layers.199.output", "layers.200.output", "layers.200.weight"),
}

ONNX_CUT = """
import os, sys, onnx
source, target, start, end = sys.argv[1:]
model = onnx.load(source, load_external_data=False)
model = onnx.utils.Extractor(model).extract_model([start], [end])
onnx.load_external_data_for_model(model, os.path.dirname(source))
with open(target, "wb") as file:
    onnx.save(model, file)
    file.flush()
    os.fsync(file.fileno())
"""


def command(*arguments):
    return measure.python("-m", "lazyonnx", *arguments)


@pytest.fixture(params=LAYERS)
def kind(request):
    return request.param


@pytest.fixture
def source(request, kind):
    return request.getfixturevalue(kind)


def test_every_command_runs_in_flat_memory(kind, source, out, resident):
    weight, values = LAYERS[kind][2], np.ones((1024, 1024), "f4")
    np.save(out / "w.npy", values)

    def run(*arguments):
        work = "`edit` with six flags, `skeleton`, `diff` and `draw` of WEIGHTS and EXTERNAL"
        return resident(work, ["-m", "lazyonnx", *arguments], 150)

    flags = f"--set-metadata k=v --rename {weight}=w --set-dim N=1 --sort --prune".split()
    run("edit", source, "-o", out / "m.onnx", *flags, f"--set-tensor={weight}={out}/w.npy")
    assert np.array_equal(lx.open(out / "m.onnx").graph.initializers["w"], values)
    skeleton = source.with_name("skeleton.onnx")  # it can point only to files under its folder
    run("skeleton", source, "-o", skeleton)
    assert run("diff", source, skeleton) == ""
    skeleton.unlink()
    assert weight in run("draw", source, "--around", weight)


def test_replacing_3_gib_runs_in_flat_memory(external, out, resident):
    values, result = out / "new.npy", out / "result.onnx"
    command("extract", external, "embedding", "-o", values)
    flag = f"--set-tensor=embedding={values}"
    arguments = ["-m", "lazyonnx", "edit", external, "-o", result, flag]
    resident("Replace a weight of 3 GiB, or 4,000 of 100 kB", arguments, 150)
    old, new = (lx.open(path).graph.initializers["embedding"] for path in (external, result))
    assert np.array_equal(old[-1], new[-1])


def test_replacing_many_small_weights_runs_in_flat_memory(out, resident):
    path, values = out / "many.onnx", out / "many.safetensors"
    weights = {f"w{number}": np.full(25_000, number, "f4") for number in range(4000)}
    lx.save(lx.Model(lx.Graph("many", initializers=weights), opsets={"": 21}), path)
    command("extract", path, "--all", "-o", values)
    arguments = ["-m", "lazyonnx", "edit", path, "-o", out / "new.onnx", "--set-tensors", values]
    resident("Replace a weight of 3 GiB, or 4,000 of 100 kB", arguments, 150)
    assert not list(edit.diff(lx.open(path), lx.open(out / "new.onnx")))


def test_edits_of_the_graph_touch_no_data_file(external, out):
    path = shutil.copy(external, out)  # without its data, so any read or write would fail
    flags = ["--rename", "embedding=table", "--set-metadata", "k=v", "--set-dim", "N=1"]
    command("edit", path, "-o", path, *flags)
    old, new = lx.open(external).graph.initializers, lx.open(path).graph.initializers
    assert old["embedding"].external_data == new["table"].external_data
    assert os.listdir(out) == [external.name]


def test_cut_out_one_layer(kind, source, out, race):
    (start, end, _), ours, theirs = LAYERS[kind], out / "ours.onnx", out / "theirs.onnx"
    race(
        f"Cut one layer from {kind.upper()}; onnx's Extractor",
        measure.command("cut", source, "-o", ours, "--inputs", start, "--outputs", end),
        measure.Process("-c", ONNX_CUT, source, theirs, start, end),
        faster=20,
        mib=150,
        before=lambda: ours.unlink(missing_ok=True),
    )
    places = [found.place for found in edit.diff(lx.open(ours), lx.open(theirs))]
    assert all(place.startswith(("model", "graph name", "value_info")) for place in places)


def test_diff_of_equal_models(weights, out, race):
    measure.copy_and_fsync(weights, copy := out / "copy.onnx")
    race(
        "Diff WEIGHTS with a copy; cmp",
        measure.command("diff", weights, copy),
        lambda: subprocess.check_output(["cmp", weights, copy], text=True),
        at_most=1.5,
        mib=150,
    )


def _backward(model):
    return model.replace(graph=model.graph.replace(nodes=model.graph.nodes[::-1]))


def test_minilm_gives_identical_outputs(minilm, out):
    onnxruntime, path = pytest.importorskip("onnxruntime"), shutil.copy(minilm, out)
    model, ids = lx.open(path), np.array([[101, 7592, 2088, 102]])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    # Fusions round differently, and a cut changes which of them apply.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def run(result, feed):
        source = lx.encode_model(result) if isinstance(result, lx.Model) else str(result)
        session = onnxruntime.InferenceSession(source, options)
        return session.run(None, {given.name: feed[given.name] for given in session.get_inputs()})[
            0
        ]

    expected = run(path, feed)
    edit.skeleton(model, out / "skeleton.onnx")
    renamed = edit.rename(
        model, {n: f"new/{n}" for n in {*index_of(model.graph).defined_names()} - {*feed}}
    )
    for result in (renamed, edit.sort(_backward(model)), edit.prune(model), out / "skeleton.onnx"):
        assert np.array_equal(run(result, feed), expected)

    middle = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"
    types = {middle: lx.TensorType(lx.DataType.FLOAT, ["batch_size", "sequence_length", 384])}
    hidden = run(edit.cut(model, outputs=[middle], types=types), feed)
    tail = edit.cut(model, [middle, "attention_mask"], types=types)
    assert np.array_equal(run(tail, {**feed, middle: hidden}), expected)
