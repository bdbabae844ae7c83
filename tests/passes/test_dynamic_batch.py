"""`make_batch_dynamic`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import (
    FLOAT,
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

STATE, ONE = matrix(2, (1, 1, 2)), np.ones((1, 1), "f4")
TIME_FIRST = "Transpose", {"perm": [1, 0, 2]}
RNN_WEIGHTS = matrix(0, (1, 2, 4)), matrix(0, (1, 2, 2))


def chain(shape, *steps, more=()):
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
    return reread(
        edit.infer_shapes(model(nodes, [value("x", shape), *more], [value("y", None)], weights))
    )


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
    "size as a number": lambda b: chain((b, 4), ("Size",), ("Cast", {"to": 1}), ("Mul", "x")),
    "squeeze all": lambda b: chain((b, 1, 4), ("Squeeze",), ("Reshape", [b, 4])),
    "attention": attention,
    "class token": class_token,
    "nested": nested,
}


def check_batches(run_model, static, batch=1, shared=()):
    """The dynamic model, after checking it on three old batches and on one sample."""
    dynamic = edit.make_batch_dynamic(static, "B")
    assert lx.validate(dynamic) == [] and edit.prune(dynamic) is dynamic
    axes = {
        each.name: next((at for at, dim in enumerate(each.type.shape) if "B" in str(dim)), None)
        for each in (*dynamic.graph.inputs, *dynamic.graph.outputs)
    }
    assert [name for name, axis in axes.items() if axis is None] == [*shared]
    chance, feeds = np.random.default_rng(0), [{}, {}, {}]
    for each in static.graph.inputs:
        shape = [7 if dim == "T" else dim for dim in each.type.shape]
        for feed in feeds:
            is_float = each.type.dtype == FLOAT
            drawn = (
                chance.normal(size=shape).astype("f4")
                if is_float
                else chance.integers(-2, 2, shape)
            )
            feed[each.name] = feeds[0].get(each.name, drawn) if each.name in shared else drawn
    names = [each.name for each in static.graph.outputs]
    runs = [f | dict(zip(names, run_model(lx.encode_model(static), f), strict=True)) for f in feeds]

    def take(name, count):
        if name in shared:
            return runs[0][name]
        samples = [part for run in runs for part in np.split(run[name], batch, axes[name])]
        return np.concatenate(samples[:count], axes[name])

    for count in {3 * batch, 1}:
        found = run_model(lx.encode_model(dynamic), {name: take(name, count) for name in feeds[0]})
        for name, array in zip(names, found, strict=True):
            np.testing.assert_allclose(array, take(name, count), atol=1e-5, strict=True)
    return dynamic


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_gives_the_results_of_its_parts(run_model, name, batch):
    dynamic = check_batches(run_model, MODELS[name](batch), batch)
    assert dynamic.graph.outputs[0].type.shape[0] == "B"


@pytest.mark.parametrize(
    ("shape", "steps"),
    [
        ((1, 3, 4), [("Concat", matrix(0, (1, 1, 4)), {"axis": 1})]),
        ((1, 1, 2, 2), [("GridSample", matrix(0, (1, 1, 1, 2)))]),
        ((1, 4), [("ScatterElements", [[0]], ONE, {"axis": 1})]),
        ((1, 3, 4), [TIME_FIRST, ("RNN", *RNN_WEIGHTS, "", "", STATE, {"hidden_size": 2})]),
    ],
)
def test_a_constant_for_one_sample_is_repeated_for_each(run_model, shape, steps):
    check_batches(run_model, chain(shape, *steps))


def test_an_old_opset_repeats_a_constant_with_the_operators_that_it_has(run_model):
    static = chain((1, 2), ("Concat", ONE, {"axis": 1}))
    assert check_batches(run_model, static.replace(opsets={"": 7})).opsets == {"": 7}


def test_constant_positions_serve_each_sample(run_model):
    step = "RotaryEmbedding", matrix(0, (9, 2)), matrix(1, (9, 2)), [[2, 0, 1]]
    check_batches(run_model, chain((1, 2, 3, 4), step).replace(opsets={"": 23}, ir_version=11))


@pytest.mark.parametrize(
    "step",
    [
        ("Squeeze", [0]),
        ("Softmax", {"axis": 0}),
        ("CumSum", 0),
        ("Gather", 0),
        ("Slice", [0], [1]),
        ("Slice", [-1], [-(2**62)], [0], [-1]),
        ("Pad", [1, 0, 2, 0]),
        ("Expand", [2, 4]),
        ("Tile", [2, 1]),
        ("Einsum", "x", {"equation": "ab,cb->b"}),
    ],
)
def test_a_node_that_works_along_the_batch_axis_still_sees_one_sample(run_model, step):
    check_batches(run_model, chain((1, 4), ("Relu",), step))


@pytest.mark.parametrize(
    "step",
    [
        ("Gather", [0, -1]),
        ("GatherND", [[[0, 2], [0, -1]]]),
        ("ScatterND", [[[0, 1], [-1, 2]]], matrix(0, (1, 2, 4))),
        ("ScatterND", [[0]], "x"),
    ],
)
@pytest.mark.parametrize("length", [3, "T"])
def test_a_constant_index_of_the_first_sample_reaches_each(run_model, step, length):
    check_batches(run_model, chain((1, length, 4), ("Relu",), step))


@pytest.mark.parametrize(
    "steps",
    [
        [("Reshape", [-1, 6])],
        [("Reshape", [-1, 6]), ("Softmax", {"axis": 0}), ("Reshape", [1, -1, 6])],
        [("Squeeze", [1]), ("Softmax", {"axis": 0}), ("Softmax", {"axis": 1})],
    ],
)
def test_samples_are_rearranged_around_an_open_dim(run_model, steps):
    check_batches(run_model, chain((1, "T", 6), TIME_FIRST, *steps))


def test_an_output_keeps_its_names_and_shows_where_the_batch_is(run_model):
    nodes = [Node("Squeeze", ["x", "zero"], ["y"]), Node("Neg", ["y"], ["z"])]
    outputs = [value("y", ("rows", 4)), value("z", (None, 4))]
    static = model(nodes, [value("x", (1, "T", 4))], outputs, {"zero": np.array([0])})
    shapes = [each.type.shape for each in check_batches(run_model, static).graph.outputs]
    assert shapes == [("B*rows", 4), ("B*z_size", 4)]


def test_attention_needs_no_further_nodes():
    static = chain(
        (1, 5, 2, 3),
        ("Transpose", {"perm": [1, 0, 2, 3]}),
        ("Reshape", [5, 6]),
        ("Gemm", matrix(0, (6, 6))),
        ("Reshape", [5, 1, 6]),
        TIME_FIRST,
    )
    assert edit.make_batch_dynamic(static, "B").graph.op_counts() == static.graph.op_counts()


def test_each_sample_picks_from_its_own_rows(run_model):
    nodes = [Node("Reshape", ["x", "rows"], ["r"]), Node("Gather", ["r", "at"], ["y"])]
    inputs = [value("x", (1, 3, 4)), value("at", (1, 2), lx.DataType.INT64)]
    check_batches(
        run_model, model(nodes, inputs, [value("y", (1, 2, 4))], {"rows": np.array([3, 4])})
    )


def test_the_rows_of_an_output_are_sorted_by_sample(run_model):
    steps = ("Transpose", {"perm": [2, 3, 0, 1]}), ("Reshape", [-1, 1])
    dynamic = check_batches(run_model, chain((1, 2, 3, 3), *steps))
    assert dynamic.graph.outputs[0].type.shape == ("18*B", 1)
    with pytest.raises(edit.EditError, match="interleaves the samples in the output 'y'"):
        edit.make_batch_dynamic(chain((2, 2, 3, 3), *steps), "B")


@pytest.mark.parametrize("batch", [1, 2])
def test_a_fed_state_has_the_batch_after_its_layers(run_model, batch):
    static = chain(
        (batch, 3, 4),
        TIME_FIRST,
        ("RNN", *RNN_WEIGHTS, "", "", "s", {"hidden_size": 2}),
        more=[value("s", (1, batch, 2))],
    )
    assert check_batches(run_model, static, batch).graph.inputs["s"].type.shape == (1, "B", 2)


def test_an_input_of_another_first_dim_is_shared(run_model):
    check_batches(
        run_model, chain((1, 4), ("MatMul", "w"), more=[value("w", (4, 3))]), shared=["w"]
    )


def test_a_shape_may_be_sliced_to_nothing(run_model):
    """PyTorch's `unflatten` of the last axis keeps the dims after it, of which there are none."""
    nodes = [
        Node("Shape", ["x"], ["s"]),
        Node("Slice", ["s", "zero", "one"], ["head"]),
        Node("Slice", ["s", "two", "end"], ["tail"]),
        Node("Concat", ["head", "parts", "tail"], ["target"], attributes={"axis": 0}),
        Node("Reshape", ["x", "target"], ["y"]),
    ]
    lists = {"zero": [0], "one": [1], "two": [2], "end": [2**63 - 1], "parts": [3, 2]}
    weights = {name: np.array(entries) for name, entries in lists.items()}
    check_batches(run_model, model(nodes, [value("x", (1, 6))], [value("y", (1, 3, 2))], weights))


def test_a_loop_repeats_a_start_that_the_samples_share(run_model):
    flag, state = value("go", (), lx.DataType.BOOL), value("s", (1, 4))
    nodes = [
        Node("Identity", ["go"], ["on"]),
        Node("Add", ["s", "x"], ["t"]),
        Node("Neg", ["t"], ["u"]),
    ]
    results = [flag.replace(name="on"), state.replace(name="t"), state.replace(name="u")]
    body = graph(nodes, [value("i", (), lx.DataType.INT64), flag, state], results)
    loop = Node("Loop", ["count", "", "start"], ["y", "steps"], attributes={"body": body})
    outputs = [state.replace(name="y"), value("steps", (3, 1, 4))]
    weights = {"count": np.array(3), "start": np.ones((1, 4), "f4")}
    check_batches(run_model, model([loop], [value("x", (1, 4))], outputs, weights))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_goes_through_each_sample(run_model, axis):
    state = value("s", (2,) if axis == 0 else (1,))
    nodes = [Node("Add", ["s", "e"], ["t"]), Node("Neg", ["t"], ["u"])]
    body = graph(nodes, [state, state.replace(name="e")], [state.replace(name=n) for n in "tu"])
    attributes = {"body": body, "num_scan_inputs": 1, "scan_input_axes": [axis]}
    scan = Node("Scan", ["start", "x"], ["y", "steps"], attributes=attributes)
    outputs, weights = (
        [value("y", None), value("steps", None)],
        {"start": matrix(0, state.type.shape)},
    )
    check_batches(run_model, model([scan], [value("x", (1, 2))], outputs, weights))


def test_branches_agree_on_where_the_samples_lie(run_model):
    sides = [Node("Softmax", ["x"], ["t"], attributes={"axis": 0}), Node("Identity", ["k"], ["t"])]
    then, otherwise = (graph([node], outputs=[value("t", (1, 4))]) for node in sides)
    nodes = [
        Node("ReduceSum", ["z"], ["sum"]),
        Node("Less", ["sum", "zero"], ["c"]),
        branch("c", "a", then, otherwise),
        branch("c", "b", otherwise, then),
        Node("Sub", ["a", "b"], ["y"]),
    ]
    inputs, weights = (
        [value("x", (1, 4)), value("z", (2,))],
        {"k": matrix(0, (1, 4)), "zero": np.float32(0)},
    )
    check_batches(run_model, model(nodes, inputs, [value("y", (1, 4))], weights), shared=["z"])
    with pytest.raises(edit.EditError, match="may differ from sample to sample"):
        unequal = [nodes[0].replace(inputs=["x", "second"]), *nodes[1:]]
        edit.make_batch_dynamic(
            model(unequal, inputs, [value("y", (1, 4))], weights | {"second": np.array([1])}), "B"
        )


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
        ((1, 4), ("ReduceMean",), "ReduceMean node 'n1' has no axis"),
        ((1, 4), ("Gemm", "x", {"transB": 1}), "Gemm node 'n1' has no axis"),
        ((1, 4), ("EyeLike",), "EyeLike node 'n1' is not known to keep the samples apart"),
        ((1, 4, 1), ("DFT", "", 0), "DFT node 'n1' is not known"),
        ((1, 4), ("Unheard",), "Unheard node 'n1' is not known"),
        ((2, 4), ("Softmax", {"axis": 0}), "Softmax node 'n1' has no axis.*a batch of 1 may work"),
        ((2, 4), ("Gather", [1, 0]), "Gather node 'n1' has no axis"),
        ((2, 4), ("Pad", [1, 0, -1, 0]), "Pad node 'n1' has no axis"),
        ((2, 4), ("Slice", [-1], [-9], [0], [-1]), "Slice node 'n1' has no axis"),
        ((2, 3), ("Reshape", [3, 2]), "Reshape node 'n1' mixes the samples"),
        ((2, 4), ("Add", matrix(0, (2, 4))), "Add node 'n1' takes a constant"),
        ((2, 4), ("PRelu", matrix(0, (2, 4))), "PRelu node 'n1' takes a constant"),
        ((2, 4), ("LayerNormalization", matrix(0, (2, 4))), "LayerNormalization node 'n1' takes"),
    ],
)
def test_a_node_that_would_be_wrong_for_a_batch_is_named(shape, step, message):
    with pytest.raises(edit.EditError, match=f"the batch cannot be traced: {message}"):
        edit.make_batch_dynamic(chain(shape, ("Relu",), step), "B")


def test_weights_among_the_inputs_are_named_as_the_cause(run_model):
    static = chain((1, 2, 2), ("Reshape", [1, -1]), more=[value("w0.0", (2,), lx.DataType.INT64)])
    with pytest.raises(edit.EditError, match="hide_weight_inputs first"):
        edit.make_batch_dynamic(static, "B")
    check_batches(run_model, edit.hide_weight_inputs(static))


def test_one_scale_for_the_whole_batch_is_refused():
    quantize = Node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])
    static = model([quantize], [value("x", (1, 4))], [value("y", (1, 4), lx.DataType.UINT8)])
    with pytest.raises(edit.EditError, match="not known to keep the samples apart"):
        edit.make_batch_dynamic(static, "B")


@pytest.mark.parametrize(
    "last",
    [
        Node("MatMul", ["vector", "z"], ["y"]),
        Node("MatMul", ["z", "vector"], ["y"]),
        Node("SkipLayerNormalization", ["z", "z", "vector"], ["y"], domain="com.microsoft"),
    ],
)
def test_a_samples_vector_that_cannot_take_more_axes_is_refused(last):
    nodes = [Node("Reshape", ["x", "flat"], ["vector"]), last]
    inputs = [value("x", (1, 4)), value("z", (1, 4, 4))]
    static = model(nodes, inputs, [value("y", None)], {"flat": np.array([4])})
    with pytest.raises(edit.EditError, match="node of 'y' has no axis"):
        edit.make_batch_dynamic(static.replace(opsets={"": 21, "com.microsoft": 1}), "B")


def test_a_symbol_that_a_shared_input_has_as_its_first_dim_is_refused():
    nodes = [Node("Concat", ["z", "z"], ["y"], attributes={"axis": 0}), Node("Neg", ["x"], ["n"])]
    inputs = [value("x", (1, 4)), value("z", ("B", 4))]
    with pytest.raises(edit.EditError, match="already has a dim 'B'"):
        edit.make_batch_dynamic(model(nodes, inputs, [value(n, None) for n in "yn"]), "B")


def test_indices_that_count_through_the_batch_are_refused():
    pool = Node("MaxPool", ["x"], ["p", "y"], attributes={"kernel_shape": [2]})
    static = model([pool], [value("x", (1, 1, 4))], [value("y", None, lx.DataType.INT64)])
    with pytest.raises(edit.EditError, match="MaxPool node of 'p' has no axis"):
        edit.make_batch_dynamic(static, "B")


def test_each_call_of_a_function_is_mended_for_its_own_rank(run_model):
    softmax = function("F", [Node("Softmax", ["in"], ["out"], attributes={"axis": 0})])
    inputs, outputs = [value("x", (1, 4)), value("z", (1, 2, 2))], [value(n, None) for n in "ab"]
    calls = [call("F", "x", "a"), call("F", "z", "b")]
    check_batches(run_model, model(calls, inputs, outputs, (), [softmax]))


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
