"""`split`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import X, branching, layers, matrix, model, value


def names(values):
    return [each.name for each in values]


def blocks():
    """Two blocks, named as PyTorch names them, that share a mask, a shape and a tied weight."""
    nodes = [Node("Shape", ["x"], ["shape"]), Node("Sign", ["x"], ["mask"])]
    nodes.append(Node("Transpose", ["tied"], ["turned"]))
    for at, (source, result) in enumerate([("x", "h"), ("h", "y")]):
        steps = [("MatMul", f"blocks.{at}.weight"), ("Mul", "mask"), ("MatMul", "turned")]
        for number, (op_type, other) in enumerate([*steps, ("Reshape", "shape")]):
            output = result if op_type == "Reshape" else f"v{at}{number}"
            name = f"/blocks.{at}/{op_type}_{number}"
            nodes.append(Node(op_type, [source, other], [source := output], name=name))
    weights = {"blocks.0.weight": matrix(0), "blocks.1.weight": matrix(1), "tied": matrix(2)}
    return model(nodes, weights=weights)


@pytest.fixture
def in_turn(run_model):
    def run(stages, **values):
        for stage in stages:
            assert lx.validate(stage) == []
            feed = {name: values[name] for name in names(stage.graph.inputs)}
            outputs = run_model(lx.encode_model(stage), feed)
            values |= zip(names(stage.graph.outputs), outputs, strict=True)
        return values

    return run


@pytest.mark.parametrize("after", ["blocks.0", "/blocks.0/Reshape_3", "h"])
def test_masks_and_shapes_cross_and_weights_do_not(in_turn, after):
    first, second = stages = edit.split(blocks(), after)
    crossing = [(each.name, each.type.shape) for each in second.graph.inputs]
    assert crossing == [("shape", (2,)), ("mask", ("N", 4)), ("h", ("N", 4))]
    assert first.graph.outputs == second.graph.inputs
    assert list(first.graph.initializers) == ["blocks.0.weight", "tied"]
    assert list(second.graph.initializers) == ["blocks.1.weight", "tied"]
    assert np.array_equal(in_turn(stages, x=X)["y"], in_turn([blocks()], x=X)["y"])


def test_what_a_subgraph_captures_crosses_and_a_function_stays_with_its_call(in_turn):
    first, second = stages = edit.split(branching(), "h")
    assert names(second.graph.inputs) == ["c", "h"] and names(first.graph.inputs) == ["x"]
    assert (len(first.functions), len(second.functions)) == (1, 0)
    feed = {"x": X, "c": np.array(True)}
    assert np.array_equal(in_turn(stages, **feed)["y"], in_turn([branching()], **feed)["y"])


def test_early_outputs_come_from_the_first_stage_and_survive_a_merge():
    nodes = [Node("Abs", ["x"], ["early"]), Node("Neg", ["x"], ["h"]), Node("Exp", ["h"], ["y"])]
    first, second = edit.split(model(nodes, outputs=["early", "h", "y"]), "h")
    assert names(first.graph.outputs) == ["early", "h"]
    assert names(edit.merge(first, second).graph.outputs) == ["early", "h", "y"]


def test_random_numbers_are_drawn_once():
    noise = Node("RandomNormal", [], ["noise"], attributes={"shape": [4]})
    nodes = [noise, Node("Add", ["x", "noise"], ["h"]), Node("Sub", ["h", "noise"], ["y"])]
    assert names(edit.split(model(nodes), "h")[1].graph.inputs) == ["noise", "h"]


def test_a_type_that_cannot_be_inferred_can_be_given():
    start = model([Node("Custom", ["x"], ["h"], domain="local"), Node("Neg", ["h"], ["y"])])
    with pytest.raises(edit.EditError, match="type for 'h'"):
        edit.split(start, "h")
    assert edit.split(start, "h", types={"h": value("h").type})[1].graph.inputs == (value("h"),)


@pytest.mark.parametrize(
    ("start", "after", "error", "message"),
    [
        (blocks, "block.0", KeyError, "no module, node or value .* did you mean 'blocks.0'"),
        (blocks, "turned", edit.EditError, "no output depends on an input through 'turned'"),
        (layers, "softmax", edit.EditError, "nothing is left"),
        (layers, "x", edit.EditError, "is an input or a weight"),
        (branching, "t", edit.EditError, "inside a subgraph of If"),
    ],
)
def test_a_split_that_makes_no_two_stages_is_refused(start, after, error, message):
    with pytest.raises(error, match=message):
        edit.split(start(), after)
