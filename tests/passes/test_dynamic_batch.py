"""`make_batch_dynamic`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import branch, call, constant, function, graph, matrix, model, reread, value

STATE, ONE = matrix(2, (1, 1, 2)), np.ones((1, 1), "f4")


def chain(shape, *steps):
    """A model of `x` with all shapes declared. A step is an operator, weights and attributes."""
    nodes, weights, source = [], {}, "x"
    for at, (op_type, *others) in enumerate(steps):
        attributes = others.pop() if others and isinstance(others[-1], dict) else {}
        inputs = [each if isinstance(each, str) else f"w{at}.{n}" for n, each in enumerate(others)]
        weights |= {n: np.asarray(w) for n, w in zip(inputs, others, strict=True) if n is not w}
        output = "y" if at == len(steps) - 1 else f"h{at}"
        nodes.append(
            Node(op_type, [source, *inputs], [output], name=f"n{at}", attributes=attributes)
        )
        source = output
    return reread(edit.infer_shapes(model(nodes, [value("x", shape)], [value("y", None)], weights)))


def attention(batch):
    """As PyTorch's MultiheadAttention reshapes: the batch is second, and is merged both ways."""
    return chain(
        (batch, 5, 6),
        ("Transpose", {"perm": [1, 0, 2]}),
        ("Reshape", [5, batch * 2, 3]),
        ("Softmax",),
        ("Reshape", [5 * batch, 6]),
        ("MatMul", matrix(0, (6, 6))),
        ("Reshape", [5, batch, 6]),
        ("Transpose", {"perm": [1, 0, 2]}),
    )


def class_token(batch):
    nodes = [
        Node("Expand", ["token", "shape"], ["tokens"]),
        Node("Concat", ["tokens", "x"], ["y"], attributes={"axis": 1}),
    ]
    weights = {"token": matrix(0, (1, 1, 4)), "shape": np.array([batch, 1, 4])}
    return model(nodes, [value("x", (batch, 3, 4))], [value("y", (batch, 4, 4))], weights)


def nested(batch):
    def flattening(source, result):
        return [constant("s", [batch, 6]), Node("Reshape", [source, "s"], [result])]

    flat = value("t", (batch, 6))
    sides = (
        graph(flattening("x", "t"), outputs=[flat]),
        graph([call("F", "x", "t")], outputs=[flat]),
    )
    nodes = [branch("c", "a", *sides), branch("d", "b", *sides), Node("Add", ["a", "b"], ["y"])]
    return model(
        nodes,
        [value("x", (batch, 2, 3))],
        [flat.replace(name="y")],
        {"c": np.array(True), "d": np.array(False)},
        [function("F", flattening("in", "out"), value_info=[flat.replace(name="out")])],
    )


MODELS = {
    "flatten": lambda b: chain((b, 2, 3), ("Reshape", [b, -1]), ("Gemm", matrix(0, (6, 2)))),
    "allowzero": lambda b: chain((b, 2, 3), ("Reshape", [b, 3, 2], {"allowzero": 1})),
    "copied": lambda b: chain((b, 2, 3), ("Reshape", [0, 6]), ("Reshape", [-1, 1, 6])),
    "expand": lambda b: chain((b, 1, 3), ("Expand", [b, 4, 3])),
    "resize": lambda b: chain((b, 1, 2, 2), ("Resize", "", "", [b, 1, 4, 4])),
    "other symbols": lambda b: chain((b, "T", 6), ("Reshape", [b, -1, 2, 3]), ("Softmax",)),
    "flip": lambda b: chain((b, 4), ("Slice", [-1], [-9], [1], [-1])),
    "pad": lambda b: chain((b, 4), ("Pad", [1, -1], "", [-1]), ("Pad", [0, 1, 0, 2])),
    "einsum": lambda b: chain((b, 2, 4), ("Einsum", "x", {"equation": "...ik, ...jk -> ...ij"})),
    "size as a shape": lambda b: chain((b, 4), ("Shape",), ("ConstantOfShape",), ("Add", "x")),
    "attention": attention,
    "class token": class_token,
    "nested": nested,
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_gives_the_results_of_its_parts(run_model, name, batch):
    static = MODELS[name](batch)
    dynamic = edit.make_batch_dynamic(static, "B")
    assert lx.validate(dynamic) == [] and dynamic.graph.outputs[0].type.shape[0] == "B"
    assert edit.prune(dynamic) is dynamic
    rest = [7 if dim == "T" else dim for dim in static.graph.inputs[0].type.shape[1:]]
    x = matrix(1, (3 * batch, *rest))
    parts = [run_model(lx.encode_model(static), {"x": part})[0] for part in np.split(x, 3)]
    (found,) = run_model(lx.encode_model(dynamic), {"x": x})
    np.testing.assert_allclose(found, np.concatenate(parts), atol=1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [("Concat", matrix(0, (1, 1, 4)), {"axis": 1})],
        [
            ("Transpose", {"perm": [1, 0, 2]}),
            ("RNN", *(matrix(0, (1, 2, n)) for n in (4, 2)), "", "", STATE, {"hidden_size": 2}),
            ("Transpose", {"perm": [2, 0, 1, 3]}),
        ],
    ],
)
def test_a_constant_for_one_sample_is_repeated_for_each(run_model, steps):
    static, x = chain((1, 3, 4), *steps), matrix(1, (3, 3, 4))
    parts = [run_model(lx.encode_model(static), {"x": part})[0] for part in np.split(x, 3)]
    (found,) = run_model(lx.encode_model(edit.make_batch_dynamic(static, "B")), {"x": x})
    np.testing.assert_allclose(found, np.concatenate(parts), atol=1e-5)


def test_a_classifier_gives_a_map_for_each_sample(run_model):
    labels = {"classlabels_int64s": [1, 2, 3, 4]}
    node = Node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", attributes=labels)
    maps = lx.SequenceType(lx.MapType(lx.DataType.INT64, lx.TensorType(lx.DataType.FLOAT, ())))
    static = lx.Model(graph([node], [value("x", (1, 4))], [lx.ValueInfo("y", maps)]))
    dynamic = edit.make_batch_dynamic(static.replace(opsets={"ai.onnx.ml": 1}), "B")
    assert len(run_model(lx.encode_model(dynamic), {"x": matrix(0, (3, 4))})[0]) == 3


def test_a_constant_that_two_nodes_share_changes_only_for_the_batch():
    nodes = [Node("Reshape", [a, "s"], [b]) for a, b in ("xa", "wb")] + [
        Node("Add", ["a", "b"], ["y"])
    ]
    weights = {"s": np.array([1, 4]), "w": matrix(0, (2, 2))}
    static = model(nodes, [value("x", (1, 2, 2))], [value("y", (1, 4))], weights)
    result = edit.make_batch_dynamic(static, "B").graph
    shapes = [result.initializers[node.inputs[1]].numpy().tolist() for node in result.nodes[:2]]
    assert shapes == [[-1, 4], [1, 4]]


@pytest.mark.parametrize(
    ("shape", "step", "message"),
    [
        ((1, 4), ("Squeeze", [0]), "Squeeze node 'n1' loses the batch"),
        ((1, 4), ("ReduceMean",), "ReduceMean node 'n1' loses the batch"),
        ((1, 4), ("Softmax", {"axis": 0}), "Softmax node 'n1' works along the batch"),
        ((1, 4), ("CumSum", 0), "CumSum node 'n1' works along the batch"),
        ((1, 4), ("Gather", [0]), "Gather node 'n1' works along the batch"),
        ((1, 4), ("GatherND", [[0]]), "GatherND node 'n1' works along the batch"),
        ((1, 4), ("Slice", [0], [1]), "Slice node 'n1' changes the number of samples"),
        ((1, 4), ("Gemm", "x", {"transB": 1}), "Gemm node 'n1' pairs samples"),
        ((2, 3), ("Reshape", [3, 2]), "Reshape node 'n1' mixes the samples"),
        ((2, 4), ("Add", matrix(0, (2, 4))), "Add node 'n1'"),
        ((1, 4), ("Slice", [-1], [-(2**62)], [0], [-1]), "Slice node 'n1' works along the batch"),
        ((1, 4), ("Pad", [1, 0, -1, 0]), "Pad node 'n1' works along the batch"),
        ((1, 4), ("Einsum", "x", {"equation": "ab,cb->a"}), "Einsum node 'n1' works along"),
        ((1, 4), ("ScatterElements", [[0]], ONE, {"axis": 1}), "ScatterElements node 'n1' works"),
        ((1, 4), ("EyeLike",), "EyeLike node 'n1' is not known to keep the samples apart"),
        ((1, 4, 1), ("DFT", "", 0), "DFT node 'n1' is not known"),
        ((1, 1, 2, 2), ("GridSample", matrix(0, (1, 1, 1, 2))), "GridSample node 'n1'"),
        ((1, 4), ("Expand", [2, 4]), "Expand node 'n1'"),
        ((1, 1, 2), ("Resize", "", "", [2, 1, 4]), "Resize node 'n1'"),
        ((2, 4), ("PRelu", matrix(0, (2, 4))), "PRelu node 'n1' takes a constant"),
        ((2, 4), ("LayerNormalization", matrix(0, (2, 4))), "LayerNormalization node 'n1' takes"),
        ((1, 4), ("Unheard",), "Unheard node 'n1' gives a shape that cannot be inferred"),
    ],
)
def test_a_node_that_would_be_wrong_for_a_batch_is_named(shape, step, message):
    with pytest.raises(edit.EditError, match=f"the batch cannot be traced: {message}"):
        edit.make_batch_dynamic(chain(shape, ("Relu",), step), "B")


def test_a_result_that_depends_on_the_batch_size_is_refused():
    static = chain((1, 4), ("Size",), ("Cast", {"to": 1}), ("Mul", "x"))
    with pytest.raises(edit.EditError, match="computes with the batch size"):
        edit.make_batch_dynamic(static, "B")


def test_one_scale_for_the_whole_batch_is_refused():
    quantize = Node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])
    static = model([quantize], [value("x", (1, 4))], [value("y", (1, 4), lx.DataType.UINT8)])
    with pytest.raises(edit.EditError, match="not known to keep the samples apart"):
        edit.make_batch_dynamic(static, "B")


def test_indices_that_count_through_the_batch_are_refused():
    pool = Node("MaxPool", ["x"], ["p", "y"], attributes={"kernel_shape": [2]})
    static = model([pool], [value("x", (1, 1, 4))], [value("y", None, lx.DataType.INT64)])
    with pytest.raises(edit.EditError, match="works along the batch"):
        edit.make_batch_dynamic(static, "B")


def test_a_function_that_is_called_with_two_ranks_is_not_taken_on_trust():
    softmax = function("F", [Node("Softmax", ["in"], ["out"], attributes={"axis": 0})])
    inputs, outputs = [value("x", (1, 4)), value("z", (1, 2, 2))], [value(n, None) for n in "ab"]
    static = model([call("F", "x", "a"), call("F", "z", "b")], inputs, outputs, (), [softmax])
    with pytest.raises(edit.EditError, match="Softmax"):
        edit.make_batch_dynamic(static, "B")


@pytest.mark.parametrize(
    ("shape", "message"), [(("N", 4), "no fixed batch"), ((1, "B"), "a dim 'B'")]
)
def test_inputs_without_room_for_the_symbol_are_refused(shape, message):
    with pytest.raises(edit.EditError, match=message):
        edit.make_batch_dynamic(chain(shape, ("Relu",)), "B")


@pytest.mark.parametrize("symbol", ["", "None", "?"])
def test_a_word_for_an_unknown_dim_is_no_symbol(symbol):
    with pytest.raises(edit.EditError, match="needs a symbol"):
        edit.make_batch_dynamic(chain((1, 4), ("Softmax", {"axis": 0})), symbol)
