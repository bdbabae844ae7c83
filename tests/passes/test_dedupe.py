import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import (
    branch,
    call,
    constant,
    function,
    graph,
    matrix,
    model,
    reread,
    value,
)

W = matrix(0, (16, 16))
X = matrix(1, (2, 16))
ENDS = {"inputs": [value("x", X.shape)], "outputs": [value("y", X.shape)]}
FLAG = value("c", (), lx.DataType.BOOL)


def product(x, w, y):
    return Node("MatMul", [x, w], [y])


@pytest.fixture
def deduped(run_model):
    def check(before, tensors):
        after = reread(edit.dedupe(before))
        assert len(list(after.tensors())) == tensors and list(lx.validate(after)) == []
        has_flag = any(each.name == "c" for each in before.graph.inputs)
        for flag in (True, False):
            feed = {"x": X} | ({"c": np.array(flag)} if has_flag else {})
            old, new = (run_model(lx.encode_model(each), feed) for each in (before, after))
            np.testing.assert_equal(new, old)
        return after

    return check


def test_copies_in_initializers_and_constants_become_one(deduped):
    nodes = [product("x", "a", "h"), constant("k", W), product("h", "k", "i")]
    nodes += [product("i", "t", "j"), product("j", "b", "y")]
    weights, declared = {"a": W, "b": W, "t": W.T}, [value("b", W.shape)]
    after = deduped(model(nodes, **ENDS, weights=weights, value_info=declared), 1)
    assert after.graph.op_counts() == {"Transpose": 1, "MatMul": 4}
    assert list(after.graph.initializers) == ["a"] and not after.graph.value_info


@pytest.mark.parametrize("shadowed", [False, True])
def test_a_weight_of_both_branches_moves_to_the_outer_graph(deduped, shadowed):
    def side(name, weights):
        nodes = [product("x", name, "h"), product("h", "w", "out")]
        return graph(nodes, outputs=[value("out", X.shape)], weights=weights)

    other = side("v", {"v": W, "w": W + 1}) if shadowed else side("w", {"w": W})
    nodes = [branch("c", "y", other, side("w", {"w": W}))]
    nodes.append(branch("c", "z", side("v", {"v": W + 2, "w": W}), other))
    outputs = [value(name, X.shape) for name in "yz"]
    after = deduped(model(nodes, [*ENDS["inputs"], FLAG], outputs), 3 if shadowed else 2)
    assert len(after.graph.initializers) == 1 + shadowed


def test_an_output_keeps_its_name_and_a_default_stays(deduped):
    nodes = [product("x", "a", "h"), product("h", "d", "y")]
    inputs, outputs = (
        [*ENDS["inputs"], value("d", W.shape)],
        [*ENDS["outputs"], value("b", W.shape)],
    )
    after = deduped(model(nodes, inputs, outputs, {"d": W, "a": W, "b": W}), 2)
    assert list(after.graph.initializers) == ["d", "a"]


def test_constants_of_a_function_are_merged_inside_it(deduped):
    body = [constant("a", W), product("in", "a", "h"), constant("b", W), product("h", "b", "out")]
    deduped(model([call("F", "x", "y")], **ENDS, functions=[function("F", body)]), 1)


def test_before_ir_version_4_the_inputs_follow_the_initializers(deduped):
    inputs = [*ENDS["inputs"], value("a", W.shape), value("b", W.shape)]
    nodes = [product("x", "a", "h"), product("h", "b", "y")]
    old = model(nodes, inputs, ENDS["outputs"], {"a": W, "b": W})
    after = deduped(old.replace(ir_version=3, opsets={"": 8}), 1)
    assert [each.name for each in after.graph.inputs] == ["x", "a"]


def test_a_model_without_copies_is_returned_as_it_is():
    before = model([product("x", "a", "y")], **ENDS, weights={"a": W, "b": W + 1})
    assert edit.dedupe(before) is before


def test_a_model_in_training_is_refused():
    trained = model([], weights={"a": W}).replace(training_info=[lx.TrainingInfo()])
    with pytest.raises(edit.EditError, match="training"):
        edit.dedupe(trained)
