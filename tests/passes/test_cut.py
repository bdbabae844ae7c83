import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import (
    FLOAT,
    X,
    branch,
    branching,
    call,
    constant,
    graph,
    layers,
    matrix,
    model,
    outputs_of,
    reread,
    saved,
    value,
)

ROWS = lx.TensorType(FLOAT, ["N", 4])


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("condition", [True, False])
def test_two_halves_run_in_turn_equal_the_whole(run_model, onnx, condition):
    whole, feed = branching(), {"x": X, "c": np.array(condition)}
    head = lx.encode_model(edit.cut(whole, outputs=["h"]))
    tail = lx.encode_model(edit.cut(whole, inputs=["h", "c"]))
    for half in (head, tail):
        onnx.checker.check_model(half, full_check=True)
    (h,) = run_model(head, {"x": X})
    (y,) = run_model(tail, {"h": h, "c": feed["c"]})
    assert np.array_equal(y, run_model(lx.encode_model(whole), feed)[0])


def test_each_half_has_just_the_weights_and_functions_that_it_needs():
    head, tail = edit.cut(branching(), None, ["h"]), edit.cut(branching(), ["h", "c"])
    assert (names(head.graph.inputs), list(head.graph.initializers)) == (["x"], [])
    assert (names(head.functions), names(tail.functions)) == (["Twice"], [])
    assert (outputs_of(tail.graph), list(tail.graph.initializers)) == (["y"], ["w"])
    assert (tail.graph.inputs[0].type, len(tail.graph.value_info)) == (ROWS, 0)


@pytest.mark.parametrize(("inputs", "outputs"), [(["x"], ["a"]), (["a"], ["y"])])
def test_a_cut_agrees_with_onnx(onnx, tmp_path, inputs, outputs):
    ours = reread(edit.cut(saved(layers(), tmp_path / "m.onnx"), inputs, outputs)).graph
    onnx.utils.extract_model(tmp_path / "m.onnx", tmp_path / "cut.onnx", inputs, outputs)
    theirs = lx.open(tmp_path / "cut.onnx").graph
    for field in ("nodes", "inputs", "outputs", "initializers"):
        assert getattr(ours, field) == getattr(theirs, field)


def test_a_dangling_input_is_named_even_if_only_a_branch_reads_it():
    with pytest.raises(edit.EditError, match="leaves 'x' dangling"):
        edit.cut(branching(), ["c"])


def test_a_type_that_cannot_be_inferred_comes_from_the_caller():
    nodes = [call("Unknown", "x", "h"), Node("Shape", ["h"], ["s"]), Node("Neg", ["h"], ["y"])]
    with pytest.raises(edit.EditError, match=r"no type for 'h'.*types=, in the form TYPE\[DIMS\]"):
        edit.cut(model(nodes), ["h"], ["s"])
    part = edit.cut(model(nodes), ["h"], ["s"], types={"h": ROWS}).graph
    assert list(part.outputs) == [value("s", [2], lx.DataType.INT64)]


def test_a_boundary_whose_rank_is_not_known_is_cut_with_a_hint_of_its_own_type():
    nodes = [call("Unknown", "x", "h"), Node("Cast", ["h"], ["i"], attributes={"to": 7})]
    with pytest.warns(UserWarning, match=r"'i'.*types=, in the form int64\[DIMS\]"):
        part = edit.cut(model(nodes, outputs=[]), outputs=["i"]).graph
    assert list(part.outputs) == [value("i", None, lx.DataType.INT64)]


@pytest.mark.parametrize("types", [None, {"h1": ROWS, "h2": ROWS}])
def test_a_type_that_the_file_lacks_is_inferred_or_given(types):
    part = reread(edit.cut(layers(), ["h1"], ["h2"], types=types)).graph
    assert (part.inputs, part.outputs) == ([value("h1")], [value("h2")])
    assert names(part.value_info) == ["a"]


def test_a_weight_or_constant_becomes_an_input_of_its_own_type():
    nodes = [constant("k", np.zeros(3, "i8")), Node("Gather", ["w", "k"], ["y"])]
    part = edit.cut(model(nodes, weights={"w": matrix(0)}), ["w", "k"]).graph
    assert list(part.inputs) == [value("w", (4, 4)), value("k", (3,), lx.DataType.INT64)]
    assert (outputs_of(part), list(part.initializers)) == (["y"], [])


def test_a_weight_that_was_listed_as_an_input_stays_listed():
    start = layers()
    listed = [*start.graph.inputs, value("w1", (4, 4)), value("w2", (4, 4))]
    part = edit.cut(start.replace(graph=start.graph.replace(inputs=listed)), ["a"]).graph
    assert (names(part.inputs), list(part.initializers)) == (["a", "w2"], ["w2"])


def test_a_node_kept_for_one_output_does_not_also_make_an_input(run_model):
    split = Node("Split", ["x"], ["left", "right"], attributes={"num_outputs": 2})
    start = model(
        [split, Node("Sub", ["left", "right"], ["y"])], value_info=[value("left", (1, 4))]
    )
    part = lx.encode_model(edit.cut(start, ["x", "left"]))
    assert np.array_equal(run_model(part, {"x": X, "left": 5 * X[:1]})[0], 5 * X[:1] - X[1:])


def test_a_cut_to_another_folder_brings_only_its_own_external_weights(tmp_path):
    nodes = [Node("MatMul", ["x", "w1"], ["a"]), Node("MatMul", ["a", "w2"], ["y"])]
    weights = {f"w{n}": matrix(n, (32, 32)) for n in (1, 2)}
    wide = model(nodes, [value("x", (2, 32))], [value("y", (2, 32))], weights)
    start = saved(wide, tmp_path / "m.onnx", weights="external")
    (tmp_path / "out").mkdir()
    part = saved(edit.cut(start, ["a"]), tmp_path / "out" / "m.onnx")
    assert np.array_equal(part.graph.initializers["w2"], matrix(2, (32, 32)))
    assert (tmp_path / "out" / "m.onnx.data").stat().st_size == 4096


def test_names_that_cannot_be_a_boundary_say_why():
    with pytest.raises(KeyError, match="did you mean 'h1'"):
        edit.cut(layers(), outputs=["h11"])
    with pytest.raises(KeyError, match="no input or output of the cut named 'h1'"):
        edit.cut(layers(), types={"h1": ROWS})
    with pytest.raises(edit.EditError, match="'t' is inside a subgraph of If node"):
        edit.cut(branching(), outputs=["t"])
    with pytest.raises(edit.EditError, match="at least one output"):
        edit.cut(layers(), outputs=[])
    with pytest.raises(TypeError, match="list of names"):
        edit.cut(layers(), outputs="a")


def test_a_cut_at_a_computed_target_takes_any_target_and_a_stage_keeps_its_sizes(run_model):
    nodes = [
        Node("Shape", ["like"], ["target"]),
        Node("Reshape", ["x", "target"], ["r"]),
        Node("Shape", ["r"], ["y"]),
    ]
    inputs = [value("x", [12]), value("like", [3, 4])]
    whole = edit.infer_shapes(model(nodes, inputs, [value("y", [2], lx.DataType.INT64)]))
    feed = {"x": np.ones(12, "f4"), "target": np.array([2, 6])}
    assert run_model(lx.encode_model(edit.cut(whole, feed)), feed)[0].tolist() == [2, 6]
    assert edit.cut(whole, feed, ["r"]).graph.outputs["r"].type.shape == (None, None)
    assert edit.split(whole, "target")[1].graph.value_info["r"].type.shape == (3, 4)


def test_a_weight_of_ir_version_3_can_be_fed_once_it_is_named(run_model):
    inputs = ["x", value("w", [2, 4]), value("k", [2, 4])]
    old = model([Node("Sum", ["x", "w", "k"], ["y"])], inputs, weights={"w": X, "k": X})
    part = edit.cut(old.replace(ir_version=3, opsets={"": 8}), ["x", "w"])
    assert [each.name for each in part.graph.inputs] == ["x", "w"]
    assert np.array_equal(run_model(lx.encode_model(part), {"x": X, "w": 0 * X})[0], 2 * X)


@pytest.mark.parametrize("change", ["input", "output", "add_outputs"])
def test_a_branch_that_a_new_declaration_shows_to_be_unrunnable_goes(run_model, change):
    """onnxruntime does not know the shape of `h`, until the edit declares it."""
    nodes = [Node("Squeeze", ["h", "one"], ["t"]), Node("Identity", ["h"], ["t"])]
    nodes = [
        Node("Shape", ["x"], ["s"]),
        Node("Abs", ["s"], ["target"]),
        Node("Reshape", ["x", "target"], ["h"]),
        Node("Shape", ["h"], ["width"], attributes={"start": 1}),
        Node("Equal", ["width", "one"], ["c"]),
        branch("c", "y", *(graph([node], outputs=[value("t", None)]) for node in nodes)),
    ]
    whole = model(nodes, [value("x", (2, 4))], [value("y", (2, 4))], {"one": np.array([1])})
    assert np.array_equal(run_model(lx.encode_model(whole), {"x": X})[0], X)
    if change == "add_outputs":
        result = edit.add_outputs(whole, ["h"])
    else:
        result = edit.cut(whole, ["h"]) if change == "input" else edit.cut(whole, None, ["y", "h"])
    feed = {result.graph.inputs[0].name: X}
    assert np.array_equal(run_model(lx.encode_model(result), feed)[0], X)
