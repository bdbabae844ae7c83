"""No declaration outlives its truth, whichever edit changes a value."""

import warnings

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, edit
from lazyonnx.graph.scopes import walk
from tests.edit.models import FLOAT, branch, call, constant, function, graph, model, reread, value

pytestmark = pytest.mark.filterwarnings("error")
ONES = np.ones((3, 2), "f4")


def shapes(built):
    """The declared shape of every value but the inputs, in every body."""
    return {
        each.name: each.type.shape
        for scope in walk(reread(built))
        for each in (*scope.body.value_info, *getattr(scope.body, "outputs", ()))
        if not isinstance(each, str)
    }


def mean_of_rows(source, result):
    return [
        Node("Relu", [source], ["a"]),
        Node("Shape", ["a"], ["s"], attributes={"end": 1}),
        Node("Cast", ["s"], ["n"], attributes={"to": 1}),
        constant("axis", [0]),
        Node("ReduceSum", ["a", "axis"], ["t"], attributes={"keepdims": 0}),
        Node("Div", ["t", "n"], [result]),
    ]


def static_mean(place):
    inputs, outputs, stale = [value("x", [1, 2])], [value("y", [2])], [value("a", [1, 2])]
    if place == "graph":
        return model(mean_of_rows("x", "y"), inputs, outputs, value_info=stale)
    if place == "function":
        mean = function("Mean", mean_of_rows("in", "out"), value_info=stale)
        return model([call("Mean", "x", "y")], inputs, outputs, functions=[mean])
    side = graph(mean_of_rows("x", "m"), outputs=[value("m", [2])], value_info=stale)
    return model([constant("c", True), branch("c", "y", side, side)], inputs, outputs)


WIDENINGS = {
    "set_input_shapes": lambda m: edit.set_input_shapes(m, {"x": ["N", 2]}),
    "cut": lambda m: edit.cut(m, ["x"], types={"x": lx.TensorType(FLOAT, ["N", 2])}),
}


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
@pytest.mark.parametrize("change", WIDENINGS)
def test_a_fixed_dim_that_becomes_a_symbol_does_so_everywhere(run_model, place, change):
    dynamic = WIDENINGS[change](static_mean(place))
    assert shapes(dynamic)["a"] == ("N", 2)
    assert run_model(lx.encode_model(dynamic), {"x": ONES})[0].tolist() == [1, 1]


def past_an_unknown_operator(rows):
    nodes = [call("Unknown", "x", "h"), Node("Neg", ["h"], ["y"]), call("Unknown", "z", "other")]
    inputs = [value("x", [rows, 4]), value("z", [5])]
    declared = [value("h", [rows, 4]), value("other", [5])]
    return model(nodes, inputs, [value("y", [rows, 4])], value_info=declared)


def test_what_cannot_be_inferred_is_loosened_and_what_is_independent_stays():
    wider = edit.set_input_shapes(past_an_unknown_operator(1), {"x": ["N", 4]})
    assert shapes(wider) == {"h": None, "other": (5,), "y": (None, None)}
    with pytest.warns(UserWarning, match="rank of output 'y' is no longer known"):
        flat = edit.set_input_shapes(past_an_unknown_operator(1), {"x": [4]}, force=True)
    assert shapes(flat)["y"] is None


def test_a_symbol_that_gets_a_size_loosens_nothing():
    start = past_an_unknown_operator("N")
    assert shapes(edit.set_input_shapes(start, {"x": [2, 4]})) == shapes(start)
    assert shapes(edit.set_dims(start, {"N": 2})) == {"h": (2, 4), "other": (5,), "y": (2, 4)}


def test_an_element_type_that_cannot_be_inferred_is_dropped():
    half = {"x": lx.TensorType(DataType.FLOAT16, [1, 4])}
    with pytest.warns(UserWarning, match="rank of output 'y' is no longer known"):
        part = edit.cut(past_an_unknown_operator(1), ["x", "z"], ["y", "other"], types=half).graph
    assert [each.type for each in part.outputs] == [None, lx.TensorType(FLOAT, [5])]
    assert len(part.value_info) == 0


def test_inputs_that_shared_a_symbol_can_part():
    nodes = [Node("Neg", ["x"], ["a"]), Node("Neg", ["z"], ["b"])]
    parted = edit.set_input_shapes(model(nodes, ["x", "z"], ["a", "b"]), {"x": ["M", 4]})
    assert shapes(parted) == {"a": ("M", 4), "b": ("N", 4)}


def test_shapes_inside_a_sequence_follow():
    listed = lx.ValueInfo("y", lx.SequenceType(lx.TensorType(FLOAT, [1, 4])))
    start = model([Node("SequenceConstruct", ["x"], ["y"])], [value("x", [1, 4])], [listed])
    wider = edit.set_input_shapes(start, {"x": ["N", 4]})
    assert wider.graph.outputs[0].type.elem_type.shape == ("N", 4)


def test_a_forced_tensor_changes_what_follows_it_and_the_ir_version(run_model):
    nodes = [Node("Transpose", ["w"], ["h"]), Node("Identity", ["h"], ["y"])]
    start = model(nodes, [], [value("y", [4, 1])], {"w": np.ones((1, 4), "f4")})
    start = start.replace(graph=start.graph.replace(value_info=[value("h", [4, 1])]), ir_version=8)
    forced = edit.set_tensors(start, {"w": ONES.astype("f8")}, force=True)
    assert (shapes(forced), forced.ir_version) == ({"h": (2, 3), "y": (2, 3)}, 8)
    assert run_model(lx.encode_model(forced), {})[0].dtype == np.float64
    narrow = lx.Tensor.from_array(np.ones((1, 4), "i1"), dtype=DataType.INT4)
    assert edit.set_tensors(start, {"w": narrow}, force=True).ir_version == 10


@pytest.mark.parametrize("place", ["subgraph", "function"])
def test_a_forced_tensor_inside_changes_what_follows_outside(place):
    nodes = [constant("k", np.ones((1, 4), "f4")), Node("Neg", ["k"], ["out"])]
    inner = graph(nodes, outputs=[value("out", [1, 4])])
    if place == "function":
        holder, functions = [call("F", "x", "y")], [function("F", nodes)]
    else:
        holder, functions = [constant("c", True), branch("c", "y", inner, inner)], []
    start = model(holder, outputs=[value("y", [1, 4])], functions=functions)
    names = ["k"] if place == "function" else ["k", "k#2"]
    forced = edit.set_tensors(start, dict.fromkeys(names, ONES), force=True)
    assert set(shapes(forced).values()) == {(3, 2)}


@pytest.mark.parametrize(
    ("op_type", "inputs", "old", "new"),
    [("Tile", ["x", "k"], [1, 1], [2, 1]), ("Resize", ["x", "", "k"], [1.0, 1], [2.0, 1])],
)
def test_new_values_that_shapes_follow_from_count_as_a_change(op_type, inputs, old, new):
    old, new = (np.array(each, "i8" if op_type == "Tile" else "f4") for each in (old, new))
    start = model([Node(op_type, inputs, ["y"])], weights={"k": old})
    assert shapes(edit.set_tensors(start, {"k": new})) == {"y": ("2*N", 4)}


def test_new_values_of_a_small_weight_loosen_nothing():
    nodes = [Node("Add", ["x", "k"], ["h"]), call("Unknown", "h", "y")]
    start = model(nodes, weights={"k": np.ones(4, "f4")})
    assert shapes(edit.set_tensors(start, {"k": np.zeros(4, "f4")})) == {"y": ("N", 4)}


def with_a_cache(mask, present):
    nodes = [Node("Concat", ["old", "x"], ["y"], attributes={"axis": 0}), call("Unknown", "x", "u")]
    inputs = [value("old", ["past", 4]), value("x", ["seq", 4]), value("mask", [mask])]
    return model(nodes, inputs, [value("y", [present, 4]), value("u", ["2*past"])])


def test_dims_that_are_expressions_are_worked_out():
    start = with_a_cache("past + seq", "total")
    fixed = edit.set_dims(start, {"past": 3, "seq": 2})
    assert (fixed.graph.inputs[2].type.shape, shapes(fixed)) == ((5,), {"y": (5, 4), "u": (6,)})
    partly = edit.set_dims(start, {"past": 3})
    assert (partly.graph.inputs[2].type.shape, shapes(partly)["y"]) == (("seq + 3",), ("total", 4))
    swapped = edit.set_dims(start, {"past": "seq", "seq": "past"})
    assert shapes(swapped)["u"] == ("2*seq",)


def test_an_expression_that_holds_only_for_one_token_fixes_nothing():
    fixed = edit.set_dims(with_a_cache("past + 1", "1 + past"), {"past": 3})
    assert (fixed.graph.inputs[2].type.shape, shapes(fixed)["y"]) == (("past + 1",), ("seq + 3", 4))


def reshaping(rows, target):
    node = Node("Reshape", ["x", "k"], ["y"], name="flat")
    return model([node], [value("x", [rows, 4])], [value("y", None)], {"k": np.array(target)})


def test_a_reshape_that_cannot_take_a_size_or_a_symbol_is_named():
    with pytest.raises(
        edit.EditError, match=r"Reshape node 'flat' cannot reshape \[3, 4\] to \[2, 2"
    ):
        edit.set_dims(reshaping("N", [2, 2]), {"N": 3})
    with pytest.raises(edit.EditError, match=r"Reshape node 'flat' has a fixed target"):
        edit.set_input_shapes(reshaping(1, [2, 2]), {"x": ["N", 4]})
    assert shapes(edit.set_input_shapes(reshaping(1, [-1, 2]), {"x": ["N", 4]}))["y"] == ("2*N", 2)


def test_an_output_takes_a_shape_that_inference_does_not_contradict():
    def negation(rows, declared):
        return model([Node("Neg", ["x"], ["y"])], [value("x", [rows, 4])], [value("y", declared)])

    assert shapes(edit.set_input_shapes(negation(2, [1, 4]), {"y": [2, 4]})) == {"y": (2, 4)}
    assert shapes(edit.set_input_shapes(negation("N", [-1, 4]), {"y": ["N", 4]})) == {"y": ("N", 4)}
    with pytest.raises(edit.EditError, match=r"output 'y' is FLOAT \[2, 4\].*force"):
        edit.set_input_shapes(negation(2, [-1, 4]), {"y": [3, 4]})
    with pytest.raises(edit.EditError, match=r"the inputs make it FLOAT \[N, 4\]"):
        edit.set_input_shapes(negation("N", [-1, 4]), {"y": [1, 4]})


def test_a_frozen_input_fixes_the_shapes_after_it():
    frozen = edit.freeze_inputs(model([Node("Neg", ["x"], ["y"])]), {"x": np.ones((2, 4), "f4")})
    assert shapes(frozen) == {"y": (2, 4)}


def test_a_command_warns_of_its_result_and_not_of_the_steps_to_it(cli, tmp_path):
    product = model([Node("MatMul", ["x", "w"], ["y"])], weights={"w": np.ones((4, 4), "f4")})
    lx.save(product, path := tmp_path / "m.onnx")
    np.save(tmp_path / "w.npy", ONES)
    flags = [path, "-o", tmp_path / "o.onnx", "--force", f"--set-tensor=w={tmp_path}/w.npy"]
    with warnings.catch_warnings():
        assert cli("edit", *flags, "--set-shape", "x=N,3") == (0, "", "")
        assert shapes(lx.open(tmp_path / "o.onnx")) == {"y": ("N", 2)}
        status, _, said = cli("edit", *flags, "--set-shape", "x=N,5")
    assert status == 0 and said.count("cannot multiply [N, 5] and [3, 2]") == said.count("\n") == 1


def declaring(nodes, shape, weight):
    """`nodes` make `y`, which is declared with `shape`, from `x` and the weight `k`."""
    return model(nodes, [value("x", [3, 2])], [value("y", shape)], {"k": np.array(weight)})


def test_a_new_condition_or_matrix_of_sizes_changes_the_shapes_after_it():
    then, otherwise = (
        graph([Node(op_type, ["x"], ["r"])], outputs=[value("r", None)])
        for op_type in ("Neg", "Transpose")
    )
    choice = declaring([branch("k", "y", then, otherwise)], [3, 2], True)
    assert shapes(edit.set_tensors(choice, {"k": np.array(False)}))["y"] == (2, 3)
    compress = Node("Compress", ["x", "k"], ["y"], attributes={"axis": 0})
    rows = edit.set_tensors(declaring([compress], [2, 2], [True, False, True]), {"k": [True] * 3})
    assert shapes(rows)["y"] in ((3, 2), (None, 2))
    nodes = [Node("Squeeze", ["k"], ["s"]), Node("Reshape", ["x", "s"], ["y"])]
    column = edit.set_tensors(declaring(nodes, [2, 3], [[2, 3]]), {"k": np.array([[6, 1]])})
    assert shapes(column)["y"] == (6, 1)


def test_a_target_that_a_cut_makes_an_input_fixes_no_shape():
    nodes = [Node("Reshape", ["x", "k"], ["a"]), Node("Neg", ["a"], ["y"])]
    part = edit.cut(declaring(nodes, [2, 3], [2, 3]), ["x", "k"], ["a", "y"])
    assert shapes(part)["y"] == (None, None)
    assert not any(isinstance(dim, int) for dim in shapes(part)["a"])


@pytest.mark.parametrize("source", ["rows", "ids"])
def test_a_new_element_type_is_doubted_only_as_far_as_it_reaches(source):
    nodes = [Node("Gather", ["table", "ids"], ["rows"]), call("Unknown", source, "y")]
    inputs, outputs = [value("ids", [2], DataType.INT64)], [value("y", [2, 2])]
    start = model(nodes, inputs, outputs, {"table": ONES})
    stored = model(nodes, [], outputs, {"table": ONES, "ids": np.arange(2, dtype="i8")})
    for change in (
        lambda: edit.cut(start, ["ids"], types={"ids": "int32[2]"}),
        lambda: edit.set_tensors(stored, {"ids": np.arange(2, dtype="i4")}, force=True),
    ):
        if source == "rows":
            assert change().graph.outputs[0].type == lx.TensorType(FLOAT, [None, None])
        else:
            with pytest.warns(UserWarning, match="rank of output 'y' is no longer known"):
                assert change().graph.outputs[0].type is None


def test_an_inputs_dim_with_a_hyphen_is_a_name():
    dims = ["input-1", "input-2", "input"]
    start = model([Node("Neg", ["x"], ["y"])], [value("x", dims)], [value("y", dims)])
    assert shapes(edit.set_dims(start, {"input": 1})) == {"y": ("input-1", "input-2", 1)}
