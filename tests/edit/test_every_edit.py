"""What holds for all edits: on real models, on damaged ones, and on generators."""

import contextlib
import random
import shutil

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.errors import MissingNameError
from lazyonnx.graph.index import index_of
from tests.edit.models import branching, graph, matrix, model, reread

EDITS = {
    "rename": lambda m: edit.rename(m, {"h": "hidden"}),
    "dims": lambda m: edit.set_dims(m, {"N": 1}),
    "shapes": lambda m: edit.set_input_shapes(m, {"x": [1, 4]}),
    "tensors": lambda m: edit.set_tensors(m, {"w": matrix(7, (2, 2))}, force=True),
    "sort": edit.sort,
    "prune": edit.prune,
    "cut": lambda m: edit.cut(m, ["h", "c"]),
}


def inner_names(start):
    graphs = (graph for node in start.graph.walk() for graph in node.subgraphs())
    return {name for graph in graphs for name in {*index_of(graph).defined_names()}}


@pytest.mark.parametrize("name", EDITS)
def test_a_model_with_generators_is_edited_into_one_that_saves_repeatedly(name):
    start = branching()
    streams = {"nodes": iter(start.graph.nodes), "inputs": iter(start.graph.inputs)}
    edited = EDITS[name](start.replace(graph=start.graph.replace(**streams)))
    expected = lx.encode_model(EDITS[name](start))
    assert lx.encode_model(edited) == lx.encode_model(edited) == expected


def test_edits_of_the_graph_leave_data_files_unopened(tmp_path):
    heavy = edit.set_tensors(branching(), {"w": matrix(0, (32, 32))}, force=True)
    lx.save(heavy, tmp_path / "m.onnx", weights="external")
    (tmp_path / "m.onnx.data").rename(tmp_path / "away")
    edited = edit.set_metadata(edit.rename(lx.open(tmp_path / "m.onnx"), {"w": "v"}), {"k": "v"})
    lx.save(edit.prune(edit.sort(edit.set_dims(edited, {"N": 1}))), tmp_path / "m.onnx")
    (tmp_path / "away").rename(tmp_path / "m.onnx.data")
    assert np.array_equal(lx.open(tmp_path / "m.onnx").graph.initializers["v"], matrix(0, (32, 32)))


def test_subgraphs_nested_to_the_limit_are_edited_compared_and_drawn():
    body = graph([Node("Relu", ["x"], ["y"])], outputs=["y"])
    for _ in range(39):
        body = graph([Node("Loop", [], ["y"], attributes={"body": body})], outputs=["y"])
    deep = model(body.nodes)
    edited = reread(edit.set_dims(edit.rename(edit.prune(edit.sort(deep)), {"x": "z"}), {"N": 1}))
    assert list(edited.graph.walk())[-1].inputs == ("z",)
    assert len(list(edit.diff(deep, edited))) == 42  # the input's name and shape, and 40 outputs
    assert edit.draw(edited).count("cluster") == 39


def test_damaged_models_raise_only_our_errors(tmp_path):
    whole, chance = branching(), random.Random(0)
    data, finished = lx.encode_model(whole), 0
    works = [lambda m, change=change: lx.encode_model(change(m)) for change in EDITS.values()]
    works += [lambda m: list(edit.diff(m, whole)), lambda m: list(edit.diff(whole, m)), edit.draw]
    for _ in range(150):
        damaged = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        for work in works:
            with contextlib.suppress(lx.LazyOnnxError, MissingNameError):
                work(lx.decode_model(damaged))
                finished += 1
    assert 250 < finished < 1450


def test_real_models_keep_their_meaning(corpus_model):
    start = lx.open(corpus_model)
    names = {
        name: f"new/{name}"
        for name in {*index_of(start.graph).defined_names()} - inner_names(start)
    }
    back = edit.rename(edit.rename(start, names), {new: old for old, new in names.items()})
    assert list(edit.diff(start, reread(back), values=False)) == []
    ordered = edit.sort(start)
    assert all(found.place.endswith("nodes") for found in edit.diff(start, ordered, values=False))
    pruned = edit.prune(ordered)
    assert all(found.kind == "removed" for found in edit.diff(ordered, pruned, values=False))
    assert edit.prune(pruned) is edit.sort(pruned) is pruned


@pytest.mark.parametrize("rate", [8000, 16000])
def test_silero_gives_identical_outputs(corpus, run_model, tmp_path, rate):
    path = shutil.copy(corpus / "snakers4+silero-vad/silero_vad.onnx", tmp_path)
    start = lx.open(path)
    feed = {
        "input": matrix(0, (1, rate // 1000 * 36)),
        "state": matrix(1, (2, 1, 128)),
        "sr": np.array(rate),
    }
    names = ({*index_of(start.graph).defined_names()} | inner_names(start)) - {*feed}
    backward = start.replace(graph=start.graph.replace(nodes=start.graph.nodes[::-1]))
    edit.skeleton(start, tmp_path / "skeleton.onnx")
    edited = [
        edit.rename(start, {n: f"new/{n}" for n in names}),
        edit.sort(backward),
        edit.prune(start),
    ]
    expected = run_model(path, feed)
    for result in (*map(lx.encode_model, edited), tmp_path / "skeleton.onnx"):
        assert all(map(np.array_equal, run_model(result, feed), expected))
