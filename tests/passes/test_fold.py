import contextlib
import warnings

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, edit
from lazyonnx.graph.scopes import walk
from tests.edit.models import (
    X,
    branch,
    call,
    constant,
    function,
    graph,
    matrix,
    model,
    reread,
    saved,
    value,
)
from tests.infer.runtime import make_feeds
from tests.infer.sketch import Sketch


def operators(built):
    """Those of every body, but for Constant."""
    nodes = (node for scope in walk(built) for node in scope.body.nodes)
    return [node.op_type for node in nodes if node.op_type != "Constant"]


@pytest.fixture(scope="module")
def outputs():
    """Run a model as it is written: onnxruntime's own folding could hide a fault of ours."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def run(built, feed):
        return onnxruntime.InferenceSession(lx.encode_model(built), options).run(None, feed)

    return run


@pytest.fixture
def folded(outputs):
    """Fold, and check that the result is valid, computes the same, and folds no further."""

    def fold(start, *feeds):
        result = reread(edit.fold(start))
        assert lx.validate(result) == [] or lx.validate(start)
        assert not list(edit.diff(result, reread(edit.fold(result))))
        for feed in feeds:
            np.testing.assert_equal(outputs(result, feed), outputs(start, feed))
        return result

    return fold


def heads(opset=21):
    sketch = Sketch(opset)
    x = sketch.input("N,4", "x")
    rows = sketch.Gather(sketch.Shape(x), [0])
    width = sketch.Div(sketch.Gather(sketch.Shape(x), [1]), [2])
    sketch.Reshape(x, sketch.Concat(rows, [2], width, axis=0))
    return sketch.model()


def test_with_fixed_dims_a_computed_target_becomes_an_initializer(folded):
    result = folded(edit.set_dims(heads(), {"N": 2}), {"x": X}).graph
    (target,) = result.initializers.values()
    assert ([node.op_type for node in result.nodes], target.numpy().tolist()) == (
        ["Reshape"],
        [2, 2, 2],
    )


def test_with_a_symbol_only_what_is_free_of_it_is_folded(folded):
    result = folded(heads(), {"x": X}, {"x": matrix(0, (5, 4))})
    assert operators(result) == ["Shape", "Gather", "Concat", "Reshape"]


def test_a_weight_that_only_a_shape_reads_is_dropped_without_being_read(tmp_path):
    nodes = [Node("Shape", ["table"], ["s"]), Node("Expand", ["x", "s"], ["y"])]
    start = model(nodes, outputs=[value("y", None)], weights={"table": matrix(0, (500, 4))})
    start = saved(start, tmp_path / "m.onnx", weights="external")
    (tmp_path / "m.onnx.data").unlink()
    result = edit.fold(start).graph
    assert {name: t.numpy().tolist() for name, t in result.initializers.items()} == {"s": [500, 4]}


def test_identity_and_idle_casts_go_and_outputs_keep_their_names(folded):
    nodes = [
        Node("Identity", ["x"], ["a"]),
        Node("Cast", ["a"], ["b"], attributes={"to": 1}),
        Node("Cast", ["b"], ["c"], attributes={"to": 6}),
        Node("CastLike", ["c", "x"], ["d"]),
        Node("CastLike", ["d", "x"], ["e"]),
        Node("Identity", ["e"], ["y"]),
        Node("Identity", ["a"], ["same"]),
    ]
    result = folded(model(nodes, outputs=["y", "same"]), {"x": X / 3})
    assert operators(result) == ["Cast", "CastLike", "Identity"]
    assert [each.name for each in result.graph.outputs] == ["y", "same"]


@pytest.mark.parametrize("op_type", ["RandomUniformLike", "RandomNormalLike", "Bernoulli"])
def test_nothing_random_is_folded(op_type):
    nodes = [constant("k", np.float32([0.5])), Node(op_type, ["k"], ["r"])]
    start = model([*nodes, Node("Neg", ["r"], ["y"])], [], [value("y", [1])])
    assert operators(edit.fold(start)) == [op_type, "Neg"]


@pytest.mark.parametrize(("size", "left"), [(1024, []), (1025, ["ConstantOfShape"])])
def test_no_constant_grows_past_the_limit(folded, size, left):
    nodes = [constant("k", [size]), Node("ConstantOfShape", ["k"], ["y"])]
    assert operators(folded(model(nodes, [], [value("y", [size])]), {})) == left


def test_an_initializer_that_is_an_input_is_no_constant(folded):
    for size in (2, 100):
        listed, ones = [value("w", [size])], np.ones(size, "f4")
        start = model([Node("Neg", ["w"], ["y"])], listed, [value("y", [size])], {"w": ones})
        assert operators(folded(start, {}, {"w": ones * 5})) == ["Neg"]


def test_a_new_initializer_raises_ir_version_3_and_is_no_input(folded, onnx):
    nodes = [Node("Shape", ["x"], ["s"]), Node("Reshape", ["x", "s"], ["y"])]
    body = graph(nodes, [value("x", [2, 4])], [value("y", [2, 4]), value("s", [2], DataType.INT64)])
    for results, left in ((body.outputs[:1], ["Reshape"]), (body.outputs, ["Shape", "Reshape"])):
        start = lx.Model(body.replace(outputs=results), opsets={"": 8}, ir_version=3)
        result = folded(start, {"x": X})
        assert (operators(result), result.ir_version) == (left, 3 if "Shape" in left else 4)
        assert [each.name for each in result.graph.inputs] == ["x"]
        onnx.checker.check_model(lx.encode_model(result), full_check=True)


def test_a_weight_that_training_updates_is_no_constant():
    start = model([Node("Neg", ["w"], ["y"])], [], [value("y", [1])], {"w": np.float32([1])})
    step = graph([Node("Abs", ["w"], ["next"])], outputs=[value("next", [1])])
    training = lx.TrainingInfo(algorithm=step, update_binding={"w": "next"})
    assert "Neg" in operators(edit.fold(start.replace(training_info=[training])))


def test_a_declaration_is_not_believed():
    nodes = [call("Unknown", "x", "h"), Node("Shape", ["h"], ["y"])]
    start = model(nodes, outputs=[value("y", [2], DataType.INT64)], value_info=[value("h", [1, 4])])
    assert operators(edit.fold(start)) == ["Unknown", "Shape"]


@pytest.mark.parametrize(("rows", "left"), [(2, ["MatMul"]), (3, ["Neg"]), ("N", None)])
def test_an_if_that_shapes_decide_becomes_its_branch(folded, rows, left):
    then = graph([Node("MatMul", ["x", "w"], ["t"])], outputs=["t"], weights={"w": matrix(1)})
    otherwise = graph([Node("Neg", ["x"], ["t"])], outputs=["t"])
    nodes = [Node("Size", ["x"], ["n"]), constant("k", 8), Node("Equal", ["n", "k"], ["c"])]
    start = model([*nodes, branch("c", "y", then, otherwise)], [value("x", [rows, 4])])
    result = folded(start, {"x": matrix(0, (3 if rows == 3 else 2, 4))})
    assert operators(result) == (left or operators(start))


@pytest.mark.parametrize(("other", "left"), [(2, []), (3, ["Size", "Cast"])])
def test_a_function_is_folded_as_far_as_all_its_calls_agree(folded, other, left):
    count = [Node("Size", ["in"], ["n"]), Node("Cast", ["n"], ["f"], attributes={"to": 1})]
    scale = function("Scale", [*count, Node("Mul", ["in", "f"], ["out"])])
    inputs = [value("x", [2, 4]), value("z", [other, 4])]
    calls = [call("Scale", "x", "a"), call("Scale", "z", "b")]
    start = model(calls, inputs, [value("a", None), value("b", None)], functions=[scale])
    result = folded(start, {"x": X, "z": matrix(0, (other, 4))})
    assert operators(result) == ["Scale", "Scale", *left, "Mul"]


def test_what_runtimes_may_round_differently_is_left(folded):
    sketch = Sketch()
    fractions = matrix(0, (8, 8))
    names = [sketch.Exp(fractions), sketch.MatMul(fractions, fractions)]
    names += [sketch.Transpose(sketch.Mul(fractions, fractions))]
    names += [sketch.MatMul(np.round(fractions), np.round(fractions)), sketch.Div([1.0], [0.0])]
    assert operators(folded(sketch.model(*names), {})) == ["Exp", "MatMul", "Div"]


def test_a_computed_constant_lets_inference_go_on(folded):
    sketch = Sketch()
    target = sketch.ReduceMax(np.arange(600).reshape(2, 300) % [[3], [5]], [1], keepdims=0)
    sketch.Shape(sketch.Reshape(sketch.input("8", "x"), target))
    assert operators(folded(sketch.model(), {"x": X.ravel()})) == []


def test_the_command_folds_after_it_has_set_dims(cli, tmp_path):
    lx.save(heads(), path := tmp_path / "m.onnx")
    assert cli("edit", path, "-o", path, "--fold", "--set-dim", "N=2") == (0, "", "")
    assert operators(lx.open(path)) == ["Reshape"]


def test_the_backend_cases_fold_to_their_expected_outputs(backend_cases):
    count = 0
    for case in backend_cases:
        given, expected = case.data_sets[0]
        plain = all(isinstance(each, (np.ndarray, np.generic)) for each in (*given, *expected))
        if not plain or len(case.model.graph.node) > 3:
            continue
        start = lx.decode_model(case.model.SerializeToString())
        weights = {v.name: np.asarray(a) for v, a in zip(start.graph.inputs, given, strict=True)}
        if any(array.dtype.kind not in "fiub" for array in weights.values()):
            continue
        frozen = start.graph.replace(inputs=[], initializers=weights)
        result = edit.fold(start.replace(graph=frozen, ir_version=max(4, start.ir_version))).graph
        for output, wanted in zip(result.outputs, expected, strict=True):
            if (node := result.producer(output.name)).op_type == "Constant" and given:
                found = node.attributes["value"].value.numpy()
                assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), case.name
                np.testing.assert_array_equal(found, wanted, case.name)
                count += 1
    assert count > 300


def test_the_corpus_computes_the_same_after_folding(corpus, outputs):
    compared = 0
    for path in sorted(corpus.rglob("*.onnx")):
        try:
            start = lx.open(path)
        except lx.LazyOnnxError:
            continue
        if lx.validate(start):
            continue
        shapes = (getattr(each.type, "shape", None) or () for each in start.graph.inputs)
        sizes = {dim: 2 for shape in shapes for dim in shape if isinstance(dim, str)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = []
            with contextlib.suppress(edit.EditError):  # some cannot run, or not at these sizes
                results.append(edit.fold(start))
                if sizes:
                    results.append(edit.fold(edit.set_dims(start, sizes)))
        assert not any(map(lx.validate, results)), path
        results = [result for result in results if operators(result) != operators(start)]
        # With inputs of ones, a loop may never end.
        if not results or "Loop" in operators(start):
            continue
        try:
            expected = outputs(start, feed := make_feeds(start, sizes))
            np.testing.assert_equal(outputs(start, feed), expected)
        except Exception:  # onnxruntime cannot judge it, or it is random
            continue
        for result in results:
            np.testing.assert_equal(outputs(result, feed), expected, str(path))
            compared += 1
    assert compared > 10


@pytest.mark.parametrize(("op_type", "count"), [("Relu", 1), ("Max", 2), ("Min", 2)])
def test_a_zero_keeps_the_sign_that_the_runtime_gives_it(folded, op_type, count):
    zeros = np.array([0.0, -0.0, 0.0, -0.0], "f4")
    nodes = [Node(op_type, ["a", "b"][:count], ["zero"]), Node("Div", ["x", "zero"], ["y"])]
    folded(model(nodes, weights={"a": zeros, "b": -zeros}), {"x": X + 10})


def test_dims_of_one_name_are_not_taken_to_be_equal(run_model):
    nodes = [Node("Shape", [name], [f"{name}_size"]) for name in "ab"]
    nodes.append(Node("Sub", ["b_size", "a_size"], ["y"]))
    start = model(nodes, [value("a", ["n"]), value("b", ["n"])], [value("y", [1], DataType.INT64)])
    feed = {"a": np.ones(1, "f4"), "b": np.ones(5, "f4")}
    assert run_model(lx.encode_model(edit.fold(start)), feed) == [[4]]
