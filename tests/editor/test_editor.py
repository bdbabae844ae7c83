import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.editor.editor import Editor
from tests.edit.models import (
    X,
    branch,
    branching,
    call,
    constant,
    function,
    graph,
    layers,
    matrix,
    model,
    reread,
    value,
)

FLAG = value("c", (), lx.DataType.BOOL)


def operators(body):
    return [node.op_type for node in body.nodes]


def test_a_builder_answers_in_the_scope_of_its_node():
    seen = {}

    def ask(node, b):
        left, right = node.inputs
        source, tensor = b.producer(left), b.constant(right)
        readers = [each.op_type for each in b.consumers(left)]
        answer = (
            source and source.op_type,
            readers,
            b.type(left),
            tensor and tensor.numpy().tolist(),
        )
        seen[node.outputs[0]] = (*answer, b.is_output(node.outputs[0]))

    edit.rewrite(branching(), ask, op_type=["MatMul", "Add"])
    kind = lx.TensorType("float[N,4]")
    assert seen == {
        "t": ("Twice", ["MatMul", "MatMul"], kind, matrix(3).tolist(), True),
        "e": ("Twice", ["MatMul", "MatMul"], kind, matrix(4).tolist(), True),
        "out": (None, ["Add"], kind, None, True),
    }


def test_a_default_is_no_constant_and_a_copy_of_a_weight_is():
    nodes = [Node("Identity", ["w"], ["copy"]), Node("Sum", ["x", "copy", "d"], ["y"])]
    start = model(nodes, ["x", value("d", [2, 4])], weights={"w": X, "d": X})
    editor = Editor(start)
    found = [editor.constant(editor.main, name) for name in ("x", "copy", "d", "absent")]
    assert found == [None, start.graph.initializers["w"], None, None]
    old = Editor(start.replace(ir_version=3))
    assert old.constant(old.main, "d") == start.graph.initializers["d"]


def test_a_producer_whose_input_is_hidden_here_is_not_given():
    inner = graph([Node("Add", ["h", "x"], ["t"])], outputs=["t"], weights={"x": X})
    start = model([Node("Neg", ["x"], ["h"]), branch("c", "y", inner, inner)], ["x", FLAG])
    seen = []
    edit.rewrite(start, lambda node, b: seen.append(b.producer("h")), op_type="Add")
    assert seen == [None, None]


@pytest.mark.parametrize("opset", [11, 21])
def test_an_attribute_is_read_and_written_in_the_form_of_the_opset(opset, run_model):
    def widen(node, b):
        return b.op("Squeeze", b.op("Unsqueeze", node.inputs[0], axes=[0]), axes=[0])

    start = model([Node("Identity", ["x"], ["y"])]).replace(opsets={"": opset})
    edited, seen = edit.rewrite(start, widen), []
    assert np.array_equal(run_model(lx.encode_model(edited), {"x": X})[0], X)
    edit.rewrite(edited, lambda node, b: seen.append(b.attribute(node, "axes")))
    assert seen == [(0,), (0,)]


def test_updates_of_one_node_add_up_and_new_nodes_find_their_place():
    editor = Editor(layers())
    (relu,), (first, second) = editor.nodes("Relu"), editor.nodes("MatMul")
    editor.set_input(second, 0, "negative")  # before anything defines it
    editor.set_input(second, 1, "w1")
    editor.insert(relu.scope, Node("Neg", ["a"], ["negative"]))
    editor.update(first, name="renamed")
    edited = editor.finish(drop_unused=True)
    assert operators(edited.graph) == ["MatMul", "Relu", "Neg", "MatMul", "Softmax"]
    assert edited.graph.nodes["second"].inputs == ("negative", "w1")
    assert (edited.graph.nodes[0].name, [*edited.graph.initializers]) == ("renamed", ["w1"])


def test_what_was_unused_before_an_edit_stays():
    nodes = [Node("Neg", ["x"], ["a"]), Node("Abs", ["a"], ["y"]), Node("Tanh", ["x"], ["idle"])]
    editor = Editor(model(nodes, weights={"spare": X}))
    editor.rewrite(lambda node, b: b.op("Abs", "x"), "Abs")
    edited = editor.finish(drop_unused=True)
    assert (operators(edited.graph), [*edited.graph.initializers]) == (["Abs", "Tanh"], ["spare"])


def test_a_value_that_is_gone_and_used_is_refused():
    editor = Editor(layers())
    editor.remove(*editor.nodes("Relu"))
    with pytest.raises(edit.EditError, match="output 'a' of Relu node 'relu', which is used"):
        editor.finish()
    editor = Editor(branching())
    editor.drop_weight(next(editor.weights()))
    with pytest.raises(edit.EditError, match="'w', which is used"):
        editor.finish()


def test_a_node_is_replaced_once():
    editor = Editor(layers())
    (relu,) = editor.nodes("Relu")
    editor.replace(relu, [], relu.node.inputs)
    with pytest.raises(ValueError, match="Relu node 'relu' is replaced"):
        editor.update(relu, name="other")


def test_a_function_imports_only_the_domains_of_its_own_new_nodes():
    functions = [function(op, [Node(op, ["in"], ["out"])], overload="f") for op in ("Neg", "Abs")]
    calls = [call("Neg", "x", "h", overload="f"), call("Abs", "h", "y", overload="f")]

    def foreign(node, b):
        return None if node.domain else b.op("Other", *node.inputs, domain="custom")

    edited = edit.rewrite(model(calls, functions=functions), foreign, op_type="Neg")
    assert ["custom" in each.opsets for each in (edited, *edited.functions)] == [True, True, False]


def test_a_symbol_that_a_rewrite_makes_a_size_leaves_the_outputs(run_model):
    def first_row(node, b):
        return b.op("Gather", node.inputs[0], [0])

    edited = edit.rewrite(model([Node("Relu", ["x"], ["y"])]), first_row)
    assert edited.graph.outputs["y"].type.shape == (1, 4)
    assert run_model(lx.encode_model(edited), {"x": X})[0].shape == (1, 4)


def test_a_warning_points_at_the_callers_line():
    start = model(
        [Node("MatMul", ["x", "w"], ["y"])], [value("x", ["N", "K"])], weights={"w": matrix(0)}
    )
    with pytest.warns(UserWarning, match="cannot run: MatMul") as caught:
        edit.set_dims(start, {"K": 5}, force=True)
    assert [each.filename for each in caught] == [__file__]


def test_a_large_graph_is_checked_too():
    nodes = [Node("Relu", [f"v{at}"], [f"v{at + 1}"]) for at in range(10_001)]
    nodes.append(Node("MatMul", ["v10001", "w"], ["y"]))
    with pytest.raises(edit.EditError, match=r"cannot multiply \[N, 5\] and \[4, 4\]; force=True"):
        edit.set_dims(model(nodes, [value("v0", ["N", "K"])], weights={"w": matrix(0)}), {"K": 5})


@pytest.mark.parametrize(
    ("target", "shape", "refused"),
    [
        ([-1, 64], ["N", 8, 8], False),
        ([-1, 8], [1, "H", 8], False),
        ([1, -1], [1, "H", "W"], False),
        ([0, -1], ["N", 8, 8], False),
        ([-1, 64], [1, "H", 8], True),
        ([-1, 2, 4, 8], [1, 16, 16], True),
        ([1, -1], ["N", 8, 8], True),
        ([1, 64], ["N", 8, 8], True),
    ],
)
def test_a_reshape_must_take_a_new_size_where_the_old_one_lay(target, shape, refused):
    node = Node("Reshape", ["x", "k"], ["y"], name="flat")
    start = model([node], [value("x", [1, 8, 8])], [value("y", None)], {"k": np.array(target)})
    if refused:
        with pytest.warns(UserWarning, match="Reshape node 'flat' has a fixed target"):
            edit.set_input_shapes(start, {"x": shape}, force=True)
        with pytest.raises(edit.EditError):
            edit.set_input_shapes(start, {"x": shape})
    else:
        edited = edit.set_input_shapes(start, {"x": shape})
        assert len(edited.graph.outputs["y"].type.shape) == len(target)


def squeezing(condition):
    """x without its second axis if `c` holds, and then its sum."""
    then = graph([Node("Squeeze", ["x", "one"], ["t"])], outputs=[value("t", None)])
    otherwise = graph([Node("Identity", ["x"], ["e"])], outputs=[value("e", None)])
    total = Node("ReduceSum", ["r"], ["y"], attributes={"keepdims": 0})
    nodes = [constant("one", [1]), *condition, branch("c", "r", then, otherwise), total]
    return model(nodes, [value("x", ["N", "S"]), *[FLAG] * (not condition)], [value("y", ())])


IS_ONE = [
    Node("Shape", ["x"], ["s"], attributes={"start": 1}),
    Node("Equal", ["s", "one"], ["c"]),
]


@pytest.mark.parametrize(
    "change",
    [
        lambda start: edit.set_dims(start, {"S": 4}),
        lambda start: edit.set_input_shapes(start, {"x": [2, 4]}),
        lambda start: edit.cut(start, ["x"], types={"x": "float[2,4]"}),
        lambda start: edit.infer_shapes(
            start.replace(graph=start.graph.replace(inputs=[value("x")]))
        ),
    ],
)
def test_a_branch_that_is_never_taken_and_cannot_run_goes(change, run_model):
    edited = change(squeezing(IS_ONE))
    assert "If" not in edited.graph.op_counts()
    assert run_model(lx.encode_model(edited), {"x": X}) == [X.sum()]


def test_a_branch_that_can_run_stays():
    assert "If" in edit.set_dims(squeezing(IS_ONE), {"S": 1}).graph.op_counts()


def test_choosing_a_branch_that_cannot_run_fails_as_it_did(run_model):
    edited = lx.encode_model(edit.set_dims(squeezing([]), {"S": 4}))
    assert run_model(edited, {"x": X, "c": np.array(False)}) == [X.sum()]
    with pytest.raises(Exception, match="then_branch_cannot_run_at_these_sizes"):
        run_model(edited, {"x": X, "c": np.array(True)})


def test_an_edit_that_breaks_a_branch_is_refused():
    def narrow(node, b):
        return b.op("MatMul", node.inputs[0], matrix(0, (3, 4))) if "w" in node.inputs else None

    with pytest.raises(edit.EditError, match="a subgraph cannot run: MatMul"):
        edit.rewrite(branching(), narrow, op_type="MatMul")


def test_silero_takes_fixed_shapes(corpus, run_model):
    path = corpus / "snakers4+silero-vad/silero_vad.onnx"
    feed = {"input": matrix(0, (1, 576)), "state": matrix(1, (2, 1, 128)), "sr": np.array(16000)}
    fixed = edit.set_input_shapes(lx.open(path), {"input": [1, 576], "state": [2, 1, 128]})
    for edited in (fixed, edit.fold(reread(fixed))):
        found = run_model(lx.encode_model(edited), feed)
        assert all(map(np.allclose, found, run_model(path, feed)))


def test_a_node_that_stays_gives_up_an_output_that_a_new_node_makes(run_model):
    halves = Node("Split", ["x"], ["p", "q"], attributes={"num_outputs": 2, "axis": 1})
    start = model([halves], outputs=[value("p", ["N", 2]), value("q", ["N", 2])])
    edited = edit.rewrite(start, lambda node, b: [*b.node("Neg", ["q"], ["p"]), "q"])
    p, q = run_model(lx.encode_model(edited), {"x": X})
    assert np.array_equal(q, X[:, 2:]) and np.array_equal(p, -q)


def test_a_new_node_follows_a_value_that_is_defined_again_later():
    editor = Editor(layers())
    (relu,) = editor.nodes("Relu")
    editor.insert(editor.main, Node("Neg", ["a"], ["seen"]))
    editor.set_output(relu, 0, "before")
    editor.insert(editor.main, Node("Abs", ["before"], ["a"]))
    assert operators(editor.finish().graph)[:4] == ["MatMul", "Relu", "Abs", "Neg"]


def test_a_list_of_floats_is_not_taken_for_ints():
    with pytest.raises(TypeError, match=r"give an array for \[0.5\]"):
        edit.rewrite(layers(), lambda node, b: b.op("Mul", node.inputs[0], [0.5]))


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_onnxruntimes_own_operators_may_be_built_and_give_the_type_of_their_scale(
    op_type, run_model
):
    half = lx.DataType.FLOAT16
    start = model([Node("Relu", ["x"], ["y"])], [value("x", dtype=half)], [value("y", dtype=half)])
    gain = np.ones(4, "f4")
    edited = edit.rewrite(start.replace(opsets={"": 13}), lambda n, b: b.op(op_type, "x", gain))
    assert edited.graph.outputs["y"].type.dtype == lx.DataType.FLOAT
    assert run_model(lx.encode_model(edited), {"x": X.astype("f2")})[0].dtype == "f4"


def test_an_element_type_that_an_operator_lacks_is_refused():
    with pytest.raises(edit.EditError, match=r"Sigmoid node .*cannot take INT64 \[N, 4\] as X"):
        edit.cut(model([Node("Sigmoid", ["x"], ["y"])]), ["x"], types={"x": "int64[N,4]"})


@pytest.mark.parametrize(
    "change",
    [
        lambda start: edit.replace_uses(start, {"a": "wide"}),
        lambda start: edit.rewrite(start, lambda node, b: "wide", op_type="Relu"),
    ],
)
def test_an_unknown_operator_that_gets_a_wider_input_loses_its_declared_sizes(change):
    nodes = [Node("Relu", ["x"], ["a"]), call("Unknown", "a", "y")]
    edited = change(model(nodes, ["x", value("wide", ["N", 8])]))
    assert edited.graph.outputs["y"].type.shape == (None, None)


def test_a_change_is_seen_where_both_branches_use_one_name():
    doubled = Node("Concat", ["x", "x"], ["t"], attributes={"axis": 1})
    branches = [
        graph([Node("Relu", ["x"], ["t"])], outputs=["t"]),
        graph([doubled], outputs=[value("t", ["N", 8])]),
    ]
    nodes = [branch("c", "r", *branches), Node("Shape", ["r"], ["y"])]
    start = model(nodes, ["x", FLAG], [value("y", [2], lx.DataType.INT64)])
    edited = edit.rewrite(start, lambda n, b: b.op("Concat", "x", "x", axis=1), op_type="Relu")
    shapes = [each.outputs[0].type.shape for each in edited.graph.nodes[0].subgraphs()]
    assert shapes == [("N", 8), ("N", 8)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_function_keeps_a_branch_that_one_call_needs_and_another_cannot_run(order, run_model):
    body = squeezing(IS_ONE).graph.nodes
    total = lx.Function("Total", body, ["x"], ["y"], domain="local", opsets={"": 21})
    calls = [call("Total", "a", "p"), call("Total", "b", "q")][::order]
    inputs = [value("a", ["N", "S"]), value("b", ["N", "T"])]
    start = model(calls, inputs, [value("p", ()), value("q", ())], functions=[total])
    with pytest.raises(edit.EditError, match="inline_functions"):
        edit.set_dims(start, {"S": 4, "T": 1})
    edited = edit.set_dims(edit.inline_functions(start), {"S": 4, "T": 1})
    found = run_model(lx.encode_model(edited), {"a": X, "b": X[:, :1].copy()})
    assert found == [X.sum(), X[:, 0].sum()]


def test_a_symbol_of_an_output_takes_no_size_that_the_inputs_deny():
    start = model([Node("Relu", ["x"], ["y"])], outputs=[value("y", ["N", "M"])])
    assert edit.set_dims(start, {"M": 4}).graph.outputs["y"].type.shape == ("N", 4)
    with pytest.raises(edit.EditError, match="the inputs do not give 'M' that size"):
        edit.set_dims(start, {"M": 7})


def test_a_default_that_becomes_a_constant_may_rule_out_a_branch(run_model):
    start = squeezing([])
    start = start.replace(graph=start.graph.replace(initializers={"x": X}))
    edited = lx.encode_model(edit.hide_weight_inputs(start))
    assert run_model(edited, {"c": np.array(False)}) == [X.sum()]


def test_a_function_is_not_made_to_call_itself():
    def fuse(node, b):
        return b.op("Twice", node.inputs[0], domain="local")

    assert "MatMul" not in edit.rewrite(branching(), fuse, op_type="MatMul").graph.op_counts()
    with pytest.raises(edit.EditError, match="will not load"):
        edit.rewrite(branching(), fuse, op_type="Add")


def test_each_type_of_a_new_attribute_is_checked():
    def soften(node, b):
        return b.op("Softmax", node.inputs[0], axis=1 if node.name == "first" else "last")

    with pytest.raises(edit.EditError, match=r"will not load: .*axis"):
        edit.rewrite(layers(), soften, op_type="MatMul")


def test_a_subgraph_keeps_the_element_type_that_its_node_needs():
    def to_ints(node, b):
        return b.op("Cast", node.inputs[0], to=lx.DataType.INT64)

    sides = [graph([Node(op, ["x"], ["r"])], outputs=["r"]) for op in ("Neg", "Abs")]
    with pytest.raises(edit.EditError, match=r"gives INT64 \[N, 4\] in one branch, and FLOAT"):
        edit.rewrite(model([branch("c", "y", *sides)], ["x", FLAG]), to_ints, op_type="Neg")
    count = value("i", (), lx.DataType.INT64)
    body = graph([Node("Neg", ["s"], ["r"])], [count, FLAG, "s"], [FLAG, "r"])
    loop = Node("Loop", ["i", "", "x"], ["y"], attributes={"body": body})
    with pytest.raises(edit.EditError, match=r"carries FLOAT \[N, 4\], for which its body"):
        edit.rewrite(model([loop], ["x", count]), to_ints, op_type="Neg")
