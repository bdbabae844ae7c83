"""The short cut for small bodies gives what an index would, or declines."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.graph.small_bodies import plain_body

SOUND = [Node("Add", ["x", "x"], ["a"], name="n"), Node("Relu", ["a"], ["b"], name="m")]
FAULTY = {
    "defined-later": SOUND[::-1],
    "assigned-twice": [*SOUND, SOUND[1].replace(name="")],
    "undefined-input": [SOUND[0], SOUND[1].replace(inputs=["nowhere"])],
    "undefined-output": SOUND[:1],
    "schema": [SOUND[0].replace(inputs=["x"]), SOUND[1]],
    "missing-opset": [SOUND[0].replace(domain="other"), SOUND[1]],
}


def around(*nodes, **fields):
    graph = lx.Graph("g", nodes, [lx.ValueInfo("x", "bool[]")], [lx.ValueInfo("y", "bool[]")])
    built = lx.Model(graph, **({"opsets": {"": 21, "d": 1}} | fields))
    return lx.decode_model(lx.encode_model(built))


def branches(nodes, weights=(), **fields):
    """An If whose second branch has `nodes`, and comes after one that is sound."""
    sound = lx.Graph("branch", SOUND, [], [lx.ValueInfo("b", "bool[]")])
    both = {"else_branch": sound, "then_branch": sound.replace(nodes=nodes, initializers=weights)}
    return around(Node("If", ["x"], ["y"], attributes=both), **fields)


def functions(nodes, opset=21):
    first = lx.Function("f", SOUND, ["x"], ["b"], domain="d", opsets={"": 21})
    second = first.replace(name="g", nodes=nodes, opsets={"": opset})
    return around(Node("f", ["x"], ["y"], domain="d"), functions=[first, second])


def codes(model):
    return [problem.code for problem in lx.validate(model)]


def test_a_plain_body_says_what_it_defines_and_captures():
    (branch, _) = branches(SOUND).graph.nodes[0].subgraphs()
    assert plain_body(branch) == ({"a", "b"}, ["x"], ["b"])
    assert codes(branches(SOUND)) == codes(functions(SOUND)) == []


@pytest.mark.parametrize("holding", [branches, functions])
@pytest.mark.parametrize("code", FAULTY)
def test_a_problem_is_found_after_a_sound_body_like_it(holding, code):
    assert codes(holding(FAULTY[code])) == [code]


def test_the_rules_that_depend_on_a_bodys_place_are_kept():
    assert codes(functions(SOUND, opset=13)) == ["function-opset"] * 2
    assert codes(branches([SOUND[0], SOUND[1].replace(name="n")])) == ["duplicate-node-name"]
    assert codes(
        branches([Node("Constant", [], [name], attributes={"value_int": 1}) for name in "bx"])
    ) == ["assigned-twice"]
    assert codes(branches(SOUND, [lx.Tensor("w", "int8", [2], b"a")])) == ["tensor-data"]
    assert codes(branches(SOUND, {"w": np.ones(1)}, ir_version=3)) == ["ir-version"]


@pytest.mark.parametrize("holding", [branches, functions])
def test_a_small_body_is_sorted_only_if_it_needs_it(holding):
    assert edit.sort(ordered := holding(SOUND)) is ordered
    assert edit.sort(holding(SOUND[::-1])) == ordered
