"""`merge`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import (
    X,
    branch,
    branching,
    call,
    function,
    graph,
    layers,
    model,
    reread,
    value,
)


def interface(built):
    return [[each.name for each in values] for values in (built.graph.inputs, built.graph.outputs)]


def single(op_type, opset=21, dtype=lx.DataType.FLOAT, inputs=("x",), domain="", **attributes):
    node = Node(op_type, inputs, ["y"], domain=domain, attributes=attributes)
    body = graph([node], [value("x", dtype=dtype)], [value("y", dtype=dtype)])
    return reread(lx.Model(body, opsets={domain: opset}))


@pytest.fixture
def run(run_model):
    def run(built, **feed):
        assert lx.validate(built) == []
        return run_model(lx.encode_model(built), feed)

    return run


def test_a_model_merged_with_itself_keeps_its_interface(run):
    merged = edit.merge(layers(), layers(), {"y": "x"})
    assert interface(merged) == [["x"], ["y"]]
    assert list(merged.graph.initializers) == ["w1", "w2", "second_w1", "second_w2"]
    assert merged.graph.nodes["second_first"].inputs == ("first_y", "second_w1")
    assert np.array_equal(run(merged, x=X), run(layers(), x=run(layers(), x=X)[0]))


def test_a_connected_output_stays_if_asked():
    merged = edit.merge(layers(), layers(), {"y": "x"}, keep_outputs=["y"])
    assert interface(merged) == [["x"], ["y", "second_y"]]


def test_equal_inputs_and_functions_are_shared(run):
    merged, c = edit.merge(branching(), branching(), {"y": "x"}), np.array(False)
    assert interface(merged) == [["x", "c"], ["y"]] and len(merged.functions) == 1
    (once,) = run(branching(), x=X, c=c)
    assert np.array_equal(run(merged, x=X, c=c), run(branching(), x=once, c=c))


def test_functions_that_differ_only_in_what_they_call_are_kept_apart(run):
    def using(op_type):
        inner = function("Inner", [Node(op_type, ["in"], ["out"])])
        outer = function("Outer", [call("Inner", "in", "out")])
        return model([call("Outer", "x", "y")], functions=[inner, outer])

    merged = edit.merge(using("Abs"), using("Neg"), {"y": "x"})
    assert [f.name for f in merged.functions] == ["Inner", "Outer", "second_Inner", "second_Outer"]
    assert np.array_equal(run(merged, x=X), [-abs(X)])


def test_inputs_and_symbols_that_only_look_alike_are_kept_apart(run):
    encoder = model([Node("Neg", ["x"], ["y"])])
    nodes = [Node("Concat", ["x", "memory"], ["y"], attributes={"axis": 0})]
    inputs = [value("x", ("N", "wide")), value("memory", ("M", 4))]
    merged = edit.merge(encoder, model(nodes, inputs, [value("y", ("M + N", 4))]), {"y": "memory"})
    assert merged.graph.inputs == [value("x"), value("second_x", ("second_N", "wide"))]
    assert merged.graph.outputs == [value("y", ("N + second_N", 4))]
    assert np.array_equal(run(merged, x=X, second_x=X[:1])[0], [X[0], *-X])


def test_one_output_feeds_several_inputs_and_replaces_their_defaults(run):
    second = model([Node("Sub", ["a", "b"], ["d"])], "ab", "da", {"b": X})
    merged = edit.merge(single("Neg"), second, {"y": ["a", "b"]})
    assert interface(merged) == [["x"], ["d", "a"]] and not merged.graph.initializers
    assert np.array_equal(run(merged, x=X), [0 * X, -X])


def test_an_input_that_fixes_a_free_dim_is_refused(run):
    nodes = [Node("Shape", ["x"], ["s"]), Node("ConstantOfShape", ["s"], ["y"])]
    fixed = edit.infer_shapes(model(nodes, [value("x", (1, 4))], [value("y", (1, 4))]))
    with pytest.raises(edit.EditError, match=r"\[N, 4\], but input 'x' takes only FLOAT \[1, 4\]"):
        edit.merge(layers(), fixed, {"y": "x"})
    merged = edit.merge(edit.set_dims(layers(), {"N": 1}), fixed, {"y": "x"})
    assert run(merged, x=X[:1])[0].shape == (1, 4)
    with pytest.warns(UserWarning, match="takes only"):
        forced = edit.merge(layers(), fixed, {"y": "x"}, force=True)
    assert run(forced, x=X)[0].shape == (2, 4)


def test_a_size_that_only_inference_knows_must_fit_the_second_model():
    nodes = [Node("Concat", ["x", "x"], ["y"], attributes={"axis": 1})]
    first = model(nodes, outputs=[value("y", ("N", "wide"))])
    second = edit.set_input_shapes(layers(), {"x": ["N", "wide"]})
    with pytest.raises(edit.EditError, match=r"cannot multiply \[N, 8\] and \[4, 4\]"):
        edit.merge(first, second, {"y": "x"})


def test_a_branch_that_cannot_take_the_first_models_output_goes(run):
    nodes = [Node("Squeeze", ["x", "one"], ["t"]), Node("Identity", ["x"], ["t"])]
    sides = [graph([node], outputs=[value("t", None)]) for node in nodes]
    nodes = [
        Node("Shape", ["x"], ["s"], attributes={"start": 1}),
        Node("Equal", ["s", "one"], ["c"]),
        branch("c", "y", *sides),
    ]
    second = model(
        nodes, [value("x", ("N", "T"))], [value("y", ("N", "T"))], {"one": np.array([1])}
    )
    merged = edit.merge(single("Neg"), second, {"y": "x"})
    assert np.array_equal(run(merged, x=X), [-X])


def test_the_weights_of_an_old_model_do_not_become_inputs(run):
    body = graph([Node("Add", ["x", "w"], ["y"])], ["x", value("w", X.shape)], ["y"], {"w": X})
    merged = edit.merge(reread(lx.Model(body, opsets={"": 7})), single("Neg"), {"y": "x"})
    assert interface(merged) == [["x"], ["y"]] and merged.ir_version == 10
    assert np.array_equal(run(merged, x=X), [-2 * X])


def test_external_weights_come_from_both_folders(run_model, tmp_path):
    for name, factor in (("a", 2), ("b", 3)):
        (tmp_path / name).mkdir()
        weights = {"w": np.full((200, 2, 4), factor, "f4")}
        nodes = [Node("Mul", ["x", "w"], ["h"]), Node("Gather", ["h", "i"], ["y"])]
        built = model(nodes, weights=weights | {"i": np.array(0)})
        lx.save(built, tmp_path / name / "m.onnx", weights="external")
    merged = edit.merge(*(lx.open(tmp_path / name / "m.onnx") for name in "ab"), {"y": "x"})
    lx.save(merged, tmp_path / "m.onnx")
    assert np.array_equal(run_model(tmp_path / "m.onnx", {"x": X}), [6 * X])


@pytest.mark.parametrize(
    ("first", "second", "opset"),
    [
        (single("Relu", 9), single("Softmax"), 21),
        (single("Softmax", 11, axis=-1), single("Softmax"), 21),
    ],
)
def test_the_older_model_is_raised(run, first, second, opset):
    merged = edit.merge(first, second, {"y": "x"})
    assert merged.opsets == {"": opset}
    assert np.array_equal(run(merged, x=X), run(second, x=run(first, x=X)[0]))


def test_a_warning_tells_of_nodes_that_are_rewritten(run):
    first, second = single("Softmax", 11, axis=0), single("Gelu")
    with pytest.warns(UserWarning, match="11 and 21 of ai.onnx meet in 21, for which 1 node is"):
        merged = edit.merge(first, second, {"y": "x"})
    assert np.array_equal(run(merged, x=X), run(second, x=run(first, x=X)[0]))


def masked(opset):
    nodes = [Node("Dropout", ["x"], ["a", "mask"]), Node("Mul", ["a", "mask"], ["y"])]
    return lx.Model(graph(nodes, "x", "y"), opsets={"": opset})


def test_the_newer_model_is_lowered_if_the_older_cannot_be_raised(run):
    merged = edit.merge(masked(7), single("Neg", 13), {"y": "x"})
    assert merged.opsets == {"": 9}
    assert np.array_equal(run(merged, x=X)[0], -run(masked(7), x=X)[0])


INT8 = lx.DataType.INT8


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (masked(7), single("Gelu"), r"21, Dropout .* another type .* 7, Gelu .* does not exist"),
        (single("A", 1, domain="d"), single("B", 2, domain="d"), "A .* no such operator"),
        (
            single("Neg"),
            single("Neg", dtype=INT8),
            r"'y' is FLOAT \[N, 4\], but input 'x' takes INT8",
        ),
    ],
)
def test_models_that_do_not_fit_are_refused_with_the_cause(first, second, message):
    with pytest.raises(edit.EditError, match=message):
        edit.merge(first, second, {"y": "x"})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"connections": {"yy": "x"}}, KeyError, "no output of the first .* did you mean 'y'"),
        ({"connections": {"y": "xx"}}, KeyError, "no input of the second .* did you mean 'x'"),
        ({"connections": {"y": "x"}, "keep_outputs": ["a"]}, KeyError, "no output of the first"),
        ({}, edit.EditError, "say which to connect"),
    ],
)
def test_wrong_connections_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        edit.merge(layers(), layers(), **arguments)
