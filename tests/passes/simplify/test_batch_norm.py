import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.graph.scopes import walk
from tests.edit.models import branch, call, constant, function, graph, matrix, model, value

SHAPE = (2, 3, 4, 4)
FEED = {"x": matrix(0, SHAPE), "c": np.array(True)}
WEIGHTS = {name: matrix(seed, [3]) for seed, name in enumerate(["b", "scale", "bias", "mean"])}
WEIGHTS |= {"variance": matrix(5, [3]) ** 2, "w": matrix(6, (3, 3, 1, 1))}
INPUTS, OUTPUTS = [value("x", SHAPE), value("c", (), lx.DataType.BOOL)], [value("y", SHAPE)]


def pair(source="x", result="y", bias=("b",), **attributes):
    statistics = ["scale", "bias", "mean", "variance"]
    return [
        Node("Conv", [source, "w", *bias], ["h"], name="layer"),
        Node("BatchNormalization", ["h", *statistics], [result], attributes=attributes),
    ]


def after_a_gemm(bias, **attributes):
    gemm = Node("Gemm", ["rows", "w", *bias], ["h"], name="layer", attributes=attributes)
    nodes = [Node("Flatten", ["x"], ["rows"]), gemm, pair()[1]]
    weight = matrix(7, (3, 48) if attributes.get("transB") else (48, 3))
    return model(nodes, INPUTS, [value("y", (2, 3))], WEIGHTS | {"w": weight})


def in_a_branch():
    inner = graph(pair(result="t"), outputs=[value("t", SHAPE)])
    return model([branch("c", "y", inner, inner)], INPUTS, OUTPUTS, WEIGHTS)


def in_a_function():
    nodes = [*(constant(name, array) for name, array in WEIGHTS.items()), *pair("in", "out")]
    return model([call("F", "x", "y")], INPUTS, OUTPUTS, functions=[function("F", nodes)])


@pytest.mark.parametrize(
    "start",
    [
        model(pair(epsilon=0.5), INPUTS, OUTPUTS, WEIGHTS),
        model(pair(bias=()), INPUTS, OUTPUTS, {k: v for k, v in WEIGHTS.items() if k != "b"}),
        after_a_gemm(["b"], alpha=0.5, beta=2.0),
        after_a_gemm([], transB=1),
        in_a_branch(),
        in_a_function(),
    ],
)
def test_one_layer_computes_the_same_with_two_weights(start, run_model):
    folded = edit.simplify(start)
    assert lx.validate(folded) == []
    nodes = [node for scope in walk(folded) for node in scope.body.nodes]
    layers = [node for node in nodes if node.op_type in ("Conv", "Gemm", "BatchNormalization")]
    assert {node.name for node in layers} == {"layer"}
    assert len([*folded.tensors()]) <= 2 * len(layers)
    found, expected = (run_model(lx.encode_model(each), FEED) for each in (folded, start))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "start",
    [
        model(pair(training_mode=1), INPUTS, OUTPUTS, WEIGHTS),
        model(pair(), INPUTS, [*OUTPUTS, value("h", SHAPE)], WEIGHTS),
        model([*pair(result="n"), Node("Add", ["h", "n"], ["y"])], INPUTS, OUTPUTS, WEIGHTS),
        model(pair(), [*INPUTS, value("mean", [3])], OUTPUTS, WEIGHTS),
    ],
)
def test_training_a_shared_conv_and_a_default_are_left_alone(start):
    assert edit.simplify(start) is start


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "double"])
def test_the_new_weights_have_the_type_of_the_old(dtype):
    weights = [lx.Tensor.from_array(each, name, dtype=dtype) for name, each in WEIGHTS.items()]
    ends = ([value(name, SHAPE, weights[0].dtype)] for name in "xy")
    folded = edit.simplify(model(pair(), *ends, weights).replace(opsets={"": 22}))
    (conv,) = folded.graph.nodes
    weight, bias = (folded.graph.initializers[name] for name in conv.inputs[1:])
    assert weight.dtype == bias.dtype == weights[0].dtype
    factor = WEIGHTS["scale"] / np.sqrt(WEIGHTS["variance"] + 1e-5)
    expected = WEIGHTS["w"] * factor[:, None, None, None]
    np.testing.assert_allclose(weight.numpy().astype("f4"), expected, rtol=0.02)


def test_a_float16_weight_that_would_overflow_stays():
    weights = WEIGHTS | {"w": np.full((3, 3, 1, 1), 60_000), "scale": np.full(3, 100)}
    ends = ([value(name, SHAPE, lx.DataType.FLOAT16)] for name in "xy")
    start = model(pair(), *ends, {name: each.astype("f2") for name, each in weights.items()})
    assert edit.simplify(start) is start


def test_a_weight_whose_data_file_is_absent_stays(tmp_path):
    weights = WEIGHTS | {"w": matrix(0, (3, 3, 9, 9)), "twin": matrix(0, (3, 3, 9, 9))}
    nodes = [*pair(result="n"), Node("Conv", ["x", "twin"], ["t"]), Node("Add", ["n", "t"], ["y"])]
    start = model(nodes, [value("x", (2, 3, 12, 12))], OUTPUTS, weights)
    lx.save(start, tmp_path / "m.onnx", data_name="weights")
    (tmp_path / "weights").unlink()
    with lx.open(tmp_path / "m.onnx") as absent:
        assert edit.simplify(absent) is absent
