import random

import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import branch, branching, function, graph, model, outputs_of, reread


def step(output, *inputs):
    return Node("Sum", inputs, [output])


def test_a_model_in_order_is_left_as_it_is():
    start = branching()
    assert edit.sort(start) is start


def test_a_node_waits_for_what_it_reads_and_the_others_keep_their_order():
    nodes = [
        step("d", "b"),
        step("a", "x", ""),
        step("b", "a", "a"),
        step("c", "x"),
        step("y", "d"),
    ]
    assert outputs_of(edit.sort(model(nodes)).graph) == ["a", "b", "d", "c", "y"]


def test_captures_count_at_any_depth_but_shadowed_names_do_not():
    inner = graph([step("t", "late")], outputs=["t"])
    outer = graph([branch("x", "u", inner, inner)], outputs=["u"])
    shadowing = graph([step("late", "x")], outputs=["late"])
    passing = graph([], outputs=["late"])
    nodes = [
        branch("x", "deep", outer, outer),
        branch("x", "own", shadowing, shadowing),
        branch("x", "direct", passing, passing),
        step("late", "x"),
    ]
    assert outputs_of(edit.sort(model(nodes)).graph) == ["own", "late", "deep", "direct"]


def test_subgraphs_and_functions_are_sorted():
    side = graph([step("t", "s"), step("s", "x")], outputs=["t"])
    backward = function("F", [step("out", "mid"), step("mid", "in")])
    ordered = reread(edit.sort(model([branch("x", "y", side, side)], functions=[backward])))
    assert [outputs_of(g) for g in ordered.graph.nodes[0].subgraphs()] == [["s", "t"]] * 2
    assert outputs_of(ordered.functions[0]) == ["mid", "out"]


def test_a_cycle_is_spelled_out():
    nodes = [step("y", "a"), step("a", "b"), step("b", "a")]
    with pytest.raises(
        edit.EditError, match=r"Sum node of 'a' -> Sum node of 'b' -> Sum node of 'a'$"
    ):
        edit.sort(model(nodes))


@pytest.mark.parametrize("seed", range(10))
def test_each_place_goes_to_the_earliest_node_that_is_ready(seed):
    chance, names, nodes = random.Random(seed), ["x"], []
    for number in range(60):
        nodes.append(step(f"v{number}", *chance.choices(names, k=2)))
        names.append(f"v{number}")
    chance.shuffle(nodes)
    made = ["x"]
    while len(made) < len(names):
        ready = (n for n in nodes if n.outputs[0] not in made and set(n.inputs) <= set(made))
        made.append(next(ready).outputs[0])
    assert outputs_of(edit.sort(model(nodes)).graph) == made[1:]


@pytest.mark.parametrize(
    "name", ["non_topological_order", "conv_bn_relu_maxpool_unordered_nonvalue_optional_ios_test"]
)
def test_real_unsorted_models_pass_the_checker_once_sorted(corpus, onnx, name):
    start = lx.open(next(corpus.rglob(name + ".onnx")))
    with pytest.raises(onnx.checker.ValidationError, match="topologically"):
        onnx.checker.check_model(lx.encode_model(start))
    onnx.checker.check_model(lx.encode_model(edit.sort(start)))
