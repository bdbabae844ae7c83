"""Edit, cut, diff, skeleton and draw: their memory, their speed, and their answers on MiniLM."""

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
import sys, onnx
source, target, start, end = sys.argv[1:]
model = onnx.load(source, load_external_data=False)
onnx.save(onnx.utils.Extractor(model).extract_model([start], [end]), target)
"""
ONNX_EXTRACT_MODEL = """
import sys, onnx
source, target, start, end = sys.argv[1:]
onnx.utils.extract_model(source, target, [start], [end], check_model=False, infer_shapes=False)
"""
# `onnx` cannot tell where a tensor's bytes were, so its skeleton is only stripped of them.
ONNX_SKELETON = """
import sys, onnx
model = onnx.load(sys.argv[1], load_external_data=False)
for tensor in model.graph.initializer:
    tensor.ClearField("raw_data")
onnx.save(model, sys.argv[2])
"""


def command(*arguments):
    return measure.python("-m", "lazyonnx", *arguments)


@pytest.fixture(params=LAYERS)
def kind(request):
    return request.param


@pytest.fixture
def source(request, kind, out):
    """A copy of a large model in the output folder, and the original."""
    original = request.getfixturevalue(kind)
    shutil.copytree(original.parent, out, dirs_exist_ok=True)
    for file in out.iterdir():  # or the first output's fsync would wait for these
        with open(file, "r+b") as copy:
            os.fsync(copy.fileno())
    return out / original.name, original


def test_every_command_runs_in_flat_memory(kind, source, out, resident):
    (path, original), (start, end, weight) = source, LAYERS[kind]
    result, values = out / "result.onnx", np.ones((1024, 1024), "f4")
    np.save(out / "w.npy", values)

    def run(work, *arguments):
        return resident(f"{work}, {kind}", ["-m", "lazyonnx", *arguments], 150)

    flags = f"--set-metadata k=v --rename {weight}=w --set-dim N=1 --sort --prune".split()
    run(
        "Six edits at once",
        "edit",
        path,
        "-o",
        result,
        *flags,
        f"--set-tensor={weight}={out}/w.npy",
    )
    assert np.array_equal(lx.open(result).graph.initializers["w"], values)
    run("Cut out one layer", "cut", path, "-o", result, "--inputs", start, "--outputs", end)
    assert weight in lx.open(result).graph.initializers
    run("Skeleton", "skeleton", path, "-o", result)
    assert run("Diff", "diff", original, result) == ""
    assert weight in run("Draw", "draw", path, "--around", weight)


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_replacing_3_gib_runs_in_flat_memory(external, out, resident, suffix):
    values, result = out / f"new.{suffix}", out / "result.onnx"
    command("extract", external, "embedding", "-o", values)
    flag = f"--set-tensor=embedding={values}" if suffix == "npy" else f"--set-tensors={values}"
    arguments = ["-m", "lazyonnx", "edit", external, "-o", result, flag]
    resident(f"Replace a 3 GiB weight from .{suffix}", arguments, 150)
    assert not list(edit.diff(lx.open(external), lx.open(result)))


def test_replacing_many_small_weights_runs_in_flat_memory(out, resident):
    path, values = out / "many.onnx", out / "many.safetensors"
    weights = {f"w{number}": np.full(25_000, number, "f4") for number in range(4000)}
    lx.save(lx.Model(lx.Graph("many", initializers=weights), opsets={"": 21}), path)
    command("extract", path, "--all", "-o", values)
    arguments = ["-m", "lazyonnx", "edit", path, "-o", out / "new.onnx", "--set-tensors", values]
    resident("Replace 4,000 weights of 100 kB from .safetensors", arguments, 150)
    assert not list(edit.diff(lx.open(path), lx.open(out / "new.onnx")))


def test_edits_of_the_graph_touch_no_data_file(external, out, report):
    path = shutil.copy(external, out)  # without its data, so any read or write would fail
    flags = ["--rename", "embedding=table", "--set-metadata", "k=v", "--set-dim", "N=1"]
    command("edit", path, "-o", path, *flags)
    old, new = lx.open(external).graph.initializers, lx.open(path).graph.initializers
    untouched = os.listdir(out) == [external.name]
    assert old["embedding"].external_data == new["table"].external_data
    report("Rename, metadata and dims, external", "no data file opened", "no byte", untouched)


@pytest.mark.parametrize("peer", ["Extractor", "extract_model"])
def test_cut_out_one_layer(kind, source, out, race, peer):
    path, (start, end, _) = source[0], LAYERS[kind]
    ours, theirs = out / "ours.onnx", out / "theirs.onnx"
    script = ONNX_CUT if peer == "Extractor" else ONNX_EXTRACT_MODEL
    race(
        f"Cut out one layer, {kind}, against onnx.utils.{peer}",
        lambda: command("cut", path, "-o", ours, "--inputs", start, "--outputs", end),
        lambda: measure.python("-c", script, path, theirs, start, end),
        faster=20,
        before=lambda: ours.unlink(missing_ok=True),
        rounds=2,
    )
    places = [found.place for found in edit.diff(lx.open(ours), lx.open(theirs))]
    assert all(place.startswith(("model", "graph name", "value_info")) for place in places)


def test_skeleton(kind, source, out, race):
    path, ours, theirs = source[0], out / "ours.onnx", out / "theirs.onnx"
    race(
        f"Skeleton, {kind}",
        lambda: command("skeleton", path, "-o", ours),
        lambda: measure.python("-c", ONNX_SKELETON, path, theirs),
        faster=20,
        before=lambda: ours.unlink(missing_ok=True),
        rounds=3,
        same=lambda *_: not list(edit.diff(lx.open(ours), lx.open(theirs), values=False)),
    )


def test_diff_of_equal_models(kind, source, race):
    path, original = source
    names = [file.name for file in original.parent.glob(original.name + "*")]

    def compare_files():
        for name in names:
            subprocess.run(["cmp", path.with_name(name), original.with_name(name)], check=True)
        return ""

    work = f"Diff of equal models, {kind}, against cmp"
    race(work, lambda: command("diff", path, original), compare_files, at_most=1.5, rounds=3)


def _renamed(model):
    return edit.rename(model, {"x": "input"})


def _backward(model):
    return model.replace(graph=model.graph.replace(nodes=model.graph.nodes[::-1]))


def _first_half_wanted(model):
    middle = model.graph.nodes[len(model.graph.nodes) // 2].outputs[0]
    return model.replace(graph=model.graph.replace(outputs=[lx.ValueInfo(middle)]))


def _one_node_more(model):
    first, *others = model.graph.nodes
    nodes = [lx.Node("Neg", ["x"], ["n"]), first.replace(inputs=["n", first.inputs[1]]), *others]
    return model.replace(graph=model.graph.replace(nodes=nodes))


# How to prepare a model, the work on it, and the share of nodes that comes out.
GROWTH = {
    "Rename": (lambda model: model, _renamed, 1),
    "Sort": (_backward, edit.sort, 1),
    "Prune": (_first_half_wanted, edit.prune, 0.5),
}


@pytest.fixture
def sizes(made, models, nodes):
    return nodes, made("fewer_nodes.onnx", lambda path: models.write_nodes(path, 20_000))


@pytest.mark.parametrize("work", GROWTH)
def test_edits_grow_with_the_nodes(sizes, out, race, work):
    prepare, change, share = GROWTH[work]

    def job(original):
        path, result = out / original.name, out / f"result_{original.name}"
        lx.save(prepare(lx.open(original)), path)
        return lambda: lx.save(change(lx.open(path)), result) or result

    def right(many, few):
        counts = (len(lx.open(path).graph.nodes) for path in (many, few))
        return [round(count / share, -1) for count in counts] == [200_000, 20_000]

    label = f"{work} 200,000 nodes, against 20,000"
    race(label, *map(job, sizes), at_most=12, rounds=2, same=right)


@pytest.mark.parametrize("lines", [0, 1])
def test_diff_grows_with_the_nodes(sizes, out, race, lines):
    def job(original):
        path, model = out / original.name, lx.open(original)
        lx.save(_one_node_more(model) if lines else model, path)
        return lambda: len(list(edit.diff(lx.open(original), lx.open(path))))

    label = f"Diff 200,000 nodes, {'one inserted' if lines else 'equal'}, against 20,000"
    assert race(label, *map(job, sizes), at_most=12, rounds=2) == lines


def test_minilm_gives_identical_outputs(out):
    hub, onnxruntime = pytest.importorskip("huggingface_hub"), pytest.importorskip("onnxruntime")
    path = shutil.copy(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), out)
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
