import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node
from lazyonnx.graph.scopes import walk
from lazyonnx.passes.fold_batch_norm import fold_batch_norm
from tests.edit.models import branch, call, constant, function, graph, matrix, model, value

SHAPE = (2, 3, 4, 4)
FEED = {"x": matrix(0, SHAPE), "c": np.array(True)}
WEIGHTS = {name: matrix(seed, [3]) for seed, name in enumerate(["b", "scale", "bias", "mean"])}
WEIGHTS |= {"variance": matrix(5, [3]) ** 2, "w": matrix(6, (3, 3, 1, 1))}
INPUTS, OUTPUTS = [value("x", SHAPE), value("c", (), lx.DataType.BOOL)], [value("y", SHAPE)]


def pair(source="x", result="y", bias=("b",), **attributes):
    statistics = ["scale", "bias", "mean", "variance"]
    return [
        Node("Conv", [source, "w", *bias], ["h"], name="conv"),
        Node("BatchNormalization", ["h", *statistics], [result], attributes=attributes),
    ]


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
        in_a_branch(),
        in_a_function(),
    ],
)
def test_one_conv_computes_the_same_with_two_weights(start, run_model):
    folded = fold_batch_norm(start)
    assert lx.validate(folded) == []
    nodes = [node for scope in walk(folded) for node in scope.body.nodes]
    convs = [node for node in nodes if node.op_type in ("Conv", "BatchNormalization")]
    assert {(node.op_type, node.name) for node in convs} == {("Conv", "conv")}
    assert len([*folded.tensors()]) <= 2 * len(convs)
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
    assert fold_batch_norm(start) is start
