"""`rewrite` and `replace_uses`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit, ops
from tests.edit.models import (
    X,
    branch,
    branching,
    call,
    function,
    graph,
    layers,
    matrix,
    model,
    reread,
    value,
)

BOOL, INT64 = lx.DataType.BOOL, lx.DataType.INT64
CONDITION = value("c", (), BOOL)


def wiring(body):
    return [(node.op_type, *node.inputs, "->", *node.outputs) for node in body.nodes]


def rewritten(start, fn, op_type=None):
    result = reread(edit.rewrite(start, fn, op_type=op_type))
    assert lx.validate(result) == []
    return result


def without_identities(start):
    return rewritten(start, lambda node, _: node.inputs, "Identity")


@pytest.fixture
def run(run_model):
    return lambda built, **feed: run_model(lx.encode_model(built), {"x": X, **feed})


def test_three_lines_replace_a_gelu(run):
    def sigmoid_gelu(node, b):
        (scaled,) = b.node("Mul", [node.inputs[0], b.initializer("k", np.float32(1.702))])
        return b.node("Mul", [node.inputs[0], *b.node("Sigmoid", [scaled])])

    start = model([Node("Gelu", ["x"], ["h"], name="one"), Node("Gelu", ["h"], ["y"], name="two")])
    result = rewritten(start, sigmoid_gelu, "Gelu")
    assert [node.name for node in result.graph.nodes] == ["", "", "one", "", "", "two"]
    assert result.graph.producer("h").name == "one" and list(result.graph.initializers) == ["k"]
    np.testing.assert_allclose(run(result), run(start), atol=0.05)


def test_a_chain_of_identities_goes_with_its_declarations():
    nodes = [Node("Identity", [a], [b]) for a, b in ("xa", "ab")] + [Node("Add", ["a", "b"], ["y"])]
    result = without_identities(model(nodes, value_info=[value("a"), value("b")]))
    assert wiring(result.graph) == [("Add", "x", "x", "->", "y")]
    assert not result.graph.value_info


def test_outputs_keep_their_names_when_their_identities_go():
    nodes = [Node("Relu", ["x"], ["h"]), Node("Neg", ["h"], ["n"])]
    nodes += [Node("Identity", [a], [b], name=b) for a, b in ("hy", "hz", "xw", "nv")]
    result = without_identities(model(nodes, outputs="yzwvn", value_info=[value("h")]))
    assert [each.name for each in result.graph.outputs] == list("yzwvn")
    assert wiring(result.graph) == [
        ("Relu", "x", "->", "y"),
        ("Neg", "y", "->", "n"),
        ("Identity", "y", "->", "z"),
        ("Identity", "x", "->", "w"),
        ("Identity", "n", "->", "v"),
    ]


def looping(*before):
    """A Loop whose body has an input `x` of its own, and captures `a`."""
    inputs = [value("i", (), INT64), value("on", (), BOOL), "x"]
    steps = [Node("Sub", ["x", "a"], ["next"]), Node("And", ["on", "on"], ["still"])]
    body = graph(steps, inputs, [value("still", (), BOOL), "next"])
    loop = Node("Loop", ["trips", "", "a"], ["y"], attributes={"body": body})
    return model([*before, loop], weights={"trips": np.array(3)})


def test_an_inner_value_does_not_hide_the_one_that_a_subgraph_now_captures(run):
    start = looping(Node("Identity", ["x"], ["a"]))
    assert np.array_equal(run(without_identities(start)), [-2 * X])
    negated = looping(Node("Neg", ["x"], ["a"]))
    assert np.array_equal(run(edit.replace_uses(negated, {"a": "x"})), [-2 * X])


def test_weights_reach_subgraphs_and_functions(run):
    def halved(node, b):
        return b.node("Mul", [node.outputs[0], b.initializer("half", np.float32(0.5))])

    result = rewritten(branching(), halved, ["Add", "MatMul"])
    assert [node.op_type for node in result.functions[0].nodes] == ["Constant", "Add", "Mul"]
    for c in map(np.array, (True, False)):
        np.testing.assert_allclose(run(result, c=c)[0], run(branching(), c=c)[0] / 4, atol=1e-6)


def test_a_name_that_is_taken_still_means_the_new_value(run):
    factors = iter([2, 3])

    def scaled(node, b):
        b.initializer("x", np.float32(next(factors)))
        b.node("Neg", node.inputs, ["t"], name="same")
        b.node("Mul", ["t", "x"], node.outputs, name="same")
        return node.outputs

    nodes = [Node("Abs", ["x"], ["u"]), Node("Relu", ["u"], ["a"], name="one")]
    result = rewritten(model([*nodes, Node("Relu", ["a"], ["y"], name="same")]), scaled, "Relu")
    assert np.array_equal(run(result), [6 * abs(X)])


def test_a_changed_copy_of_the_node_may_be_added(run):
    def across(node, b):
        return b.node(node.replace(attributes={"axis": 0}))

    result = rewritten(layers(), across, "Softmax")
    assert result.graph.nodes[-1].name == "softmax"
    np.testing.assert_allclose(run(result)[0].sum(0), 1, rtol=1e-6)


def test_typed_operators_subgraphs_and_new_domains(run):
    def either(node, b):
        sides = []
        for op_type, domain in (("Gelu", "com.microsoft"), ("Neg", None)):
            side = b.subgraph(op_type)
            side.output(*side.node(op_type, node.inputs, ["x2"], domain=domain), 1)
            sides.append(side.build())
        return b.emit(ops.If(then_branch=sides[0], else_branch=sides[1]), ["c"])

    start = model([Node("Relu", ["x"], ["y"]), Node("Abs", ["x"], ["x2"])], ["x", CONDITION])
    result = rewritten(start, either, "Relu")
    assert result.opsets["com.microsoft"] == 1
    assert np.array_equal(run(result, c=np.array(False)), [-X])


def test_a_value_from_further_on_moves_forward(run):
    nodes = [Node("Relu", ["x"], ["a"]), Node("Abs", ["a"], ["y"]), Node("Neg", ["x"], ["z"])]
    result = rewritten(model(nodes, outputs="yz"), lambda node, b: b.node("Exp", ["z"]), "Relu")
    assert [node.op_type for node in result.graph.nodes] == ["Neg", "Exp", "Abs"]


def test_an_unused_output_needs_no_replacement():
    nodes = [Node("Dropout", ["x"], ["a", "mask"]), Node("Neg", ["a"], ["y"])]
    result = rewritten(model(nodes), lambda node, _: node.inputs[0], "Dropout")
    assert wiring(result.graph) == [("Neg", "x", "->", "y")]
    used = model(nodes, outputs=["y", value("mask", dtype=BOOL)])
    with pytest.raises(edit.EditError, match="nothing replaces the output 'mask'"):
        edit.rewrite(used, lambda node, _: node.inputs[0], op_type="Dropout")


def test_what_is_built_and_not_returned_leaves_no_trace():
    def undecided(node, b):
        b.node("Neg", [b.initializer("k", X)])

    start = layers()
    assert edit.rewrite(start, undecided) is edit.rewrite(start, undecided, op_type="Gelu") is start


def test_a_new_weight_raises_the_ir_version():
    start = reread(lx.Model(graph([Node("Neg", ["x"], ["y"])], ["x"], ["y"]), opsets={"": 8}))
    result = rewritten(start, lambda node, b: b.node("Mul", ["x", b.initializer("k", X)]))
    assert (start.ir_version, result.ir_version) == (3, 4)


def test_declarations_follow_a_value_of_another_shape_or_type(run):
    start = edit.infer_shapes(layers())
    labels = rewritten(start, lambda node, b: b.node("ArgMax", node.inputs), "Softmax")
    assert labels.graph.outputs == [value("y", (1, 4), INT64)]
    assert run(labels)[0].shape == (1, 4)
    square = edit.replace_uses(start, {"h1": "w1"})
    assert square.graph.value_info["a"] == value("a", (4, 4)) and run(square)[0].shape == (4, 4)


def test_a_node_that_cannot_take_the_new_value_is_refused():
    with pytest.raises(edit.EditError, match="cannot run: MatMul node 'second'"):
        edit.rewrite(layers(), lambda node, b: b.initializer("k", X.T), op_type="Relu")


def test_a_domain_is_imported_as_the_functions_have_it():
    scaler = Node("Binarizer", ["in"], ["out"], domain="ai.onnx.ml")
    inner = function("F", [scaler]).replace(opsets={"ai.onnx.ml": 1})
    result = rewritten(model([call("F", "x", "y")], functions=[inner]), lambda n, b: b.node(n))
    assert result.opsets["ai.onnx.ml"] == 1


def test_a_node_that_the_opset_lacks_gets_a_warning():
    with pytest.raises(edit.EditError, match="needs opset 24, but 21"):
        edit.rewrite(layers(), lambda node, b: b.node("Swish", node.inputs), op_type="Relu")


@pytest.mark.parametrize(
    ("fn", "op_type", "error", "message"),
    [
        (lambda n, b: n.inputs, "Rellu", KeyError, "did you mean 'Relu'"),
        (lambda n, b: ["h11"], "Relu", KeyError, "did you mean 'h1'"),
        (lambda n, b: ["h2"], "Relu", edit.EditError, "would make a cycle"),
        (lambda n, b: b.node("Neg", ["y"]), "Relu", edit.EditError, "would make a cycle"),
        (lambda n, b: ["h2" if n.name == "first" else "h1"], "MatMul", edit.EditError, "cycle"),
        (lambda n, b: n.inputs, "MatMul", edit.EditError, "returned 2 values"),
        (lambda n, b: b.node("Add", [b.initializer("h1", X), "h1"]), "Relu", edit.EditError, "may"),
        (lambda n, b: n, "Relu", TypeError, "names or None"),
        (lambda n, b: b.input("z", 1), "Relu", edit.EditError, "not inputs"),
    ],
)
def test_a_faulty_rewrite_is_refused(fn, op_type, error, message):
    with pytest.raises(error, match=message):
        edit.rewrite(layers(), fn, op_type=op_type)


def test_long_graphs_and_long_names_are_rewritten_alike(run):
    names = ["x", *(f"{'é' * (at % 90)}{at}" for at in range(599)), "y"]
    kinds = ["Neg", "Identity", "Neg"] * 200
    start = model([Node(k, [a], [b]) for k, a, b in zip(kinds, names, names[1:], strict=False)])

    def doubled(node, b):
        return b.node("Neg", b.node("Identity", node.inputs))

    result = without_identities(edit.rewrite(start, doubled, op_type="Neg"))
    assert result.graph.op_counts() == {"Neg": 400} and np.array_equal(run(result), [X])


def test_replace_uses_rewires_and_leaves_the_producer(run):
    result = edit.replace_uses(layers(), {"a": "h1", "w1": "w2", "w2": "w1"})
    assert [node.inputs for node in result.graph.nodes][:3] == [("x", "w2"), ("h1",), ("h1", "w1")]


def test_a_replaced_output_keeps_its_name(run):
    (result,) = run(reread(edit.replace_uses(layers(), {"y": "h1"})))
    np.testing.assert_allclose(result, X @ matrix(1), atol=1e-5)
    both = model([Node("Neg", ["x"], ["y"]), Node("Abs", ["x"], ["z"])], outputs="yz")
    assert np.array_equal(run(edit.replace_uses(both, {"y": "z", "z": "y"})), [abs(X), -X])


def test_replace_uses_reaches_inner_values_and_sorts(run):
    then = graph([Node("Neg", ["x"], ["t"]), Node("Relu", ["t"], ["u"])], outputs=["u"])
    inner = function("F", [Node("Neg", ["in"], ["k"]), Node("Relu", ["k"], ["out"])])
    nodes = [branch("c", "y", then, then), Node("Abs", ["x"], ["late"]), call("F", "x", "z")]
    start = model(nodes, ["x", CONDITION], "yz", functions=[inner])
    result = edit.replace_uses(start, {"t": "late", "k": "in"})
    assert lx.validate(result) == []
    assert np.array_equal(run(result, c=np.array(True)), [abs(X), X.clip(0)])


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"h1": "h2"}, edit.EditError, "would make a cycle.*'relu' -> MatMul node 'second'"),
        ({"h11": "x"}, KeyError, "did you mean 'h1'"),
        ({"a": "h11"}, KeyError, "did you mean 'h1'"),
    ],
)
def test_replace_uses_refuses_cycles_and_unknown_names(values, error, message):
    with pytest.raises(error, match=message):
        edit.replace_uses(layers(), values)
