"""What holds for all edits: on real models, on damaged ones, and on generators."""

import contextlib
import inspect
import random
import shutil

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.cli.passes import PASSES
from lazyonnx.errors import MissingNameError
from lazyonnx.graph.index import index_of
from tests.edit.models import X, branching, graph, matrix, model, reread, value


def halves(start):
    return edit.split(start, "h")


def tanh_for_sum(node, b):
    return b.node("Tanh", node.inputs[:1])


def batched(start):
    return edit.make_batch_dynamic(edit.set_dims(start, {"N": 1}), "B")


def shrunk(start):
    weights = [start.graph.initializers["w"], lx.Tensor.from_array(matrix(0, (32, 32)), "large")]
    return edit.shrink(start.replace(graph=start.graph.replace(initializers=weights)), "float16")


BASE = {"w": matrix(3), "k": matrix(4)}
# Each takes `branching()`. A pass of the `edit` command that takes no value needs no line here.
EDITS = {each.name: each.load() for each in PASSES if each.values is None} | {
    "add_outputs": lambda m: edit.add_outputs(m, ["h"]),
    "cut": lambda m: edit.cut(m, ["h", "c"]),
    "freeze_inputs": lambda m: edit.freeze_inputs(m, {"c": True}),
    "load_checkpoint": lambda m: edit.load_checkpoint(m, {"w": matrix(7)}, BASE),
    "make_batch_dynamic": batched,
    "map_tensors": lambda m: edit.map_tensors(m, lambda tensor: tensor),
    "merge": lambda m: edit.merge(m, branching(), {"y": "x"}),
    "remove_outputs": lambda m: edit.remove_outputs(edit.add_outputs(m, ["h"]), ["y"]),
    "rename": lambda m: edit.rename(m, {"h": "hidden"}),
    "replace_uses": lambda m: edit.replace_uses(m, {"h": "x"}),
    "rewrite": lambda m: edit.rewrite(m, tanh_for_sum, op_type="Add"),
    "set_dims": lambda m: edit.set_dims(m, {"N": 1}),
    "set_input_shapes": lambda m: edit.set_input_shapes(m, {"x": [1, 4]}),
    "set_ir_version": lambda m: edit.set_ir_version(m, 11),
    "set_metadata": lambda m: edit.set_metadata(m, {"k": "v"}),
    "set_opset": lambda m: edit.set_opset(m, 23),
    "set_tensors": lambda m: edit.set_tensors(m, {"w": matrix(7)}),
    "shrink": shrunk,
    "split": lambda m: halves(m)[1],
}


def test_the_table_has_every_edit():
    def returns_a_model(function):
        return inspect.isfunction(function) and "Model" in function.__annotations__["return"]

    public = {name for name in edit.__all__ if returns_a_model(getattr(edit, name))}
    assert public | {each.name for each in PASSES} == EDITS.keys()


@pytest.mark.parametrize("name", EDITS)
def test_the_result_is_valid_and_runs_and_the_source_is_as_it_was(name, run_model):
    start = branching()
    edited = EDITS[name](start)
    assert lx.validate(edited) == []
    assert start == branching()
    fed = [each for each in edited.graph.inputs if each.name not in edited.graph.initializers]
    feed = {each.name: X[:1] if each.type.shape else np.array(True) for each in fed}
    assert all(np.isfinite(each).all() for each in run_model(lx.encode_model(edited), feed))


@pytest.mark.parametrize("name", sorted(EDITS.keys() - {"shrink"}))
def test_the_weights_of_an_old_model_stay_constants(name):
    start = edit.inline_functions(branching())
    listed = start.graph.replace(inputs=[*start.graph.inputs, value("w", [4, 4])])
    edited = EDITS[name](reread(start.replace(graph=listed, ir_version=3)))
    inputs = {each.name for each in edited.graph.inputs}
    weights = {*edited.graph.initializers}
    assert weights <= inputs if edited.ir_version == 3 else not weights & inputs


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
    ends = [value("x", ["N", 32])], [value("y", ["N", 32])]
    heavy = model([Node("MatMul", ["x", "w"], ["y"])], *ends, {"w": matrix(0, (32, 32))})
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


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_models_raise_only_our_errors():
    whole, chance = branching(), random.Random(0)
    data, finished = lx.encode_model(whole), 0
    works = [lambda m, change=change: lx.encode_model(change(m)) for change in EDITS.values()]
    works += [lambda m: list(edit.diff(m, whole)), lambda m: list(edit.diff(whole, m)), edit.draw]
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        for work in works:
            with contextlib.suppress(lx.LazyOnnxError, MissingNameError):
                work(lx.decode_model(damaged))
                finished += 1
    assert 0.1 < finished / (60 * len(works)) < 0.95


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
