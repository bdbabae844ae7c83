"""`inline_functions`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import X, branch, branching, call, function, graph, model, reread, value

KIND = lx.AttributeType


def reference(name, to, kind=KIND.FLOAT):
    return lx.Attribute(name, None, kind, ref_attr_name=to)


@pytest.fixture
def inlined(run_model):
    def run(start, **feed):
        result = reread(edit.inline_functions(start))
        assert not result.functions and lx.validate(result) == []
        assert all(node.domain != "local" for node in result.graph.walk())
        return run_model(lx.encode_model(result), {"x": X, **feed})

    return run


def test_a_reference_takes_the_calls_value_or_the_nearest_default(inlined):
    leaky = Node("LeakyRelu", ["in"], ["out"], attributes=[reference("alpha", "slope")])
    passing = call("Leaf", "in", "out", attributes=[reference("slope", "outer")])
    functions = [
        function("Leaf", [leaky], attribute_defaults={"slope": 0.5}),
        function("Outer", [passing], attribute_names=["outer"]),
        function("Bare", [leaky], attribute_names=["slope"]),
    ]
    nodes = [
        call("Outer", "x", "a", attributes={"outer": 0.25}),
        call("Outer", "x", "b"),
        call("Bare", "x", "c"),
    ]
    found = inlined(model(nodes, outputs="abc", functions=functions))
    np.testing.assert_allclose([each[0, 0] for each in found], [-1, -2, -0.04])


def test_overloads_are_told_apart_and_nodes_are_named_after_their_call(inlined):
    functions = [
        function("F", [Node(op_type, ["in"], ["out"], name="n")], overload=op_type)
        for op_type in ("Neg", "Abs")
    ]
    nodes = [
        call("F", "x", "a", overload="Abs").replace(name="one"),
        call("F", "a", "b", overload="Neg"),
    ]
    start = model([*nodes, call("F", "b", "y", overload="Neg")], outputs="by", functions=functions)
    assert np.array_equal(inlined(start), [-abs(X), abs(X)])
    assert [node.name for node in edit.inline_functions(start).graph.nodes] == [
        "one/n",
        "F/n",
        "F/n_0",
    ]


def test_omitted_inputs_and_outputs_and_an_output_that_is_an_input(inlined):
    nodes = [Node("Clip", ["in", "low", "high"], ["out"]), Node("Neg", ["in"], ["minus"])]
    clip = function("F", nodes).replace(
        inputs=["in", "low", "high"], outputs=["minus", "out", "in"]
    )
    calls = [Node("F", ["x", "", "one"], ["", "y", "z"], domain="local"), call("F", "x", "w")]
    start = model(calls, outputs="yzw", weights={"one": np.float32(1)}, functions=[clip])
    assert np.array_equal(inlined(start), [X.clip(None, 1), X, -X])


def test_graphs_as_arguments_and_as_defaults_see_their_own_values(inlined):
    sides = [reference(f"{side}_branch", side, KIND.GRAPH) for side in ("then", "else")]
    nodes = [Node("Abs", ["in"], ["h"]), Node("If", ["c"], ["out"], attributes=sides)]
    reading_h = graph([Node("Identity", ["h"], ["y"])], outputs=["y"])
    either = function("F", nodes, attribute_names=["then"], attribute_defaults={"else": reading_h})
    calling = Node("F", ["x", "c"], ["y"], domain="local", attributes={"then": reading_h})
    start = model(
        [Node("Neg", ["x"], ["h"]), calling],
        ["x", value("c", (), lx.DataType.BOOL)],
        functions=[either.replace(inputs=["in", "c"])],
    )
    with pytest.raises(edit.EditError, match="reads 'h', which both have"):
        edit.inline_functions(start)
    start = edit.rename(start, {"h": "own"})
    assert np.array_equal(inlined(start, c=np.array(True)), [-X])
    assert np.array_equal(inlined(start, c=np.array(False)), [abs(X)])


def test_calls_inside_subgraphs_are_inlined(inlined):
    side = graph([call("Twice", "x", "t")], outputs=["t"])
    start = branching()
    start = start.replace(graph=start.graph.replace(nodes=[branch("c", "y", side, side)]))
    assert np.array_equal(inlined(start, c=np.array(True)), [2 * X])


def test_the_model_imports_what_its_functions_did():
    gelu = function("F", [Node("Gelu", ["in"], ["out"], domain="com.microsoft")])
    start = model(
        [call("F", "x", "y")], functions=[gelu.replace(opsets={"com.microsoft": 1, "": 13})]
    )
    assert edit.inline_functions(start).opsets == {"": 21, "local": 1, "com.microsoft": 1}


def test_a_function_of_an_older_opset_is_converted(run_model):
    softmax = Node("Softmax", ["in"], ["out"], attributes={"axis": 0})
    old = function("F", [softmax]).replace(opsets={"": 11})
    with pytest.warns(UserWarning, match="meet in 21, for which 1 node is rewritten"):
        flat = edit.inline_functions(model([call("F", "x", "y")], functions=[old]))
    (found,) = run_model(lx.encode_model(flat), {"x": X})
    np.testing.assert_allclose(found, np.exp(X) / np.exp(X).sum(), rtol=1e-5)


def test_the_model_is_raised_for_a_function_that_needs_a_newer_opset():
    new = function("F", [Node("Swish", ["in"], ["out"])]).replace(opsets={"": 24})
    flat = edit.inline_functions(model([call("F", "x", "y")], functions=[new]))
    assert (flat.opsets[""], flat.ir_version) == (24, 12)


def test_cycles_and_billions_of_nodes_are_refused():
    looping = [function(a, [call(b, "in", "out")]) for a, b in ("FG", "GF")]
    with pytest.raises(edit.EditError, match="call in a cycle: '[FG]' -> '[FG]' -> "):  # noqa: RUF043
        edit.inline_functions(model([call("F", "x", "y")], functions=looping))
    doubling = [
        function(f"F{n}", [call(f"F{n + 1}", "in", "h"), call(f"F{n + 1}", "h", "out")])
        for n in range(40)
    ]
    with pytest.raises(edit.EditError, match="more than 2,000,000 nodes"):
        edit.inline_functions(model([call("F0", "x", "y")], functions=doubling))
