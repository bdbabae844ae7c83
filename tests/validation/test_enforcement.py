import pytest

import lazyonnx as lx
from lazyonnx.validation.enforcement import enforce


def build(*nodes):
    builder = lx.GraphBuilder()
    builder.input("x", "float[2]")
    for node in nodes:
        builder.node(node)
    builder.output("y", "float[2]")
    return builder.build()


def test_what_a_schema_forbids_raises():
    with pytest.raises(lx.ValidationError) as caught:
        build(lx.Node("Odd", ["x"], ["a"]), lx.Node("Relu", ["a", "a"], ["y"]))
    assert [problem.code for problem in caught.value.problems] == ["schema"]


def test_unknown_operators_give_one_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match=r"odd \[unknown-operator\]; and 2 more") as caught:
        enforce([lx.Problem("unknown-operator", "graph", "odd")] * 12)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("op_type", ["SimplifiedLayerNormalization", "SkipLayerNormalization"])
def test_an_operator_that_computes_something_else_is_not_suggested(op_type):
    with pytest.warns(UserWarning, match="no such operator") as caught:
        build(lx.Node(op_type, ["x"], ["y"]))
    assert "did you mean" not in str(caught[0].message)


def test_a_constant_may_share_its_name_as_in_onnxruntime():
    onnxruntime = pytest.importorskip("onnxruntime")
    a, b = (lx.Node("Constant", [], [v], name="n", attributes={"value_float": 1.0}) for v in "ab")
    total = lx.Node("Sum", ["x", "a", "b"], ["y"], name="n")
    session = onnxruntime.InferenceSession(lx.encode_model(build(a, b, total)))
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [3, 4]
    with pytest.raises(lx.ValidationError, match=r"has the name of graph.node\[2\]"):
        build(a, b, total, lx.Node("Neg", ["y"], ["z"], name="n"))
