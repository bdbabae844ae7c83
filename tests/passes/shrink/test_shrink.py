"""What holds for every way of shrinking, and the graphs of int8 and int4."""

import pickle

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.passes.shrink import conversions, quantize
from tests.edit.models import branch, constant, function, graph, matrix, model, reread, value
from tests.memory import peak_mib
from tests.random_models import feed, random_model

TOLERANCE = {"float16": 0.002, "int8": 0.03, "int4": 0.2}
TARGETS = [*TOLERANCE]
W, X = matrix(0, (64, 48)), matrix(1, (3, 64))
ENDS = {"inputs": [value("x", X.shape)], "outputs": [value("y", (3, 48))]}
FEED = {"x": X, "ids": np.array([[5, -1, 0]]), "c": np.array(True)}
every_way = pytest.mark.parametrize("to", TARGETS)
every_form = pytest.mark.parametrize(
    "to, options", [*((to, {}) for to in TARGETS), ("int8", {"weights_only": True})]
)
BOUND = Node("Tanh", ["x"], ["t"])


def product(x, w, y, **fields):
    return Node("MatMul", [x, w], [y], **fields)


def plain():
    return model([product("x", "w", "y")], **ENDS, weights={"w": W})


def hidden(*nodes, weights, shape=(3, 48), inputs=None):
    """`nodes` read a bounded `t` and give `h`, which is no output layer's result."""
    nodes = [BOUND, *nodes, Node("Neg", ["h"], ["y"])]
    return model(nodes, inputs or ENDS["inputs"], [value("y", shape)], weights)


def bits_by_weight(shrunk):
    products = (node for node in shrunk.graph.nodes if node.op_type == "MatMulNBits")
    return [(node.inputs[1].split("_")[0], node.attributes["bits"].value) for node in products]


def in_float32(shrunk):
    return [t.name for t in shrunk.tensors() if t.size > 1000 and t.dtype == lx.DataType.FLOAT]


@pytest.fixture
def shrunk(run_model, onnx):
    """Shrink a model, and check the result's validity, interface and outputs."""

    def check(before, to, given=FEED, left=(), **options):
        after = reread(edit.shrink(before, to, **options))
        assert lx.validate(after) == [] and after.graph.outputs == before.graph.outputs
        assert in_float32(after) == list(left)
        onnx.checker.check_model(lx.encode_model(after), full_check=True)
        given = {v.name: given[v.name] for v in before.graph.inputs if v.name in given}
        old, new = (run_model(lx.encode_model(each), given) for each in (before, after))
        for expected, found in zip(old, new, strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            difference = np.linalg.norm(found.astype("f8") - expected)
            assert difference <= TOLERANCE[to] * np.linalg.norm(expected.astype("f8"))
        return after

    return check


@every_form
@pytest.mark.parametrize("shape", [(64,), (0, 64), (2, 3, 64)])
@pytest.mark.parametrize("last", ["Neg", "Identity"])
def test_a_product_takes_an_input_of_any_rank(shrunk, to, options, shape, last):
    nodes = [BOUND, product("t", "w", "h"), Node(last, ["h"], ["y"])]
    ends = [value("x", shape)], [value("y", (*shape[:-1], 48))]
    before = model(nodes, *ends, {"w": W}, value_info=[value("w", W.shape)])
    shrunk(before, to, {"x": matrix(1, shape)}, **options)


@every_way
@pytest.mark.parametrize("turn_a, turn_b, alpha, beta", [(0, 1, 1, 1), (1, 0, 2, 3), (0, 0, 1, 0)])
def test_gemm_keeps_its_attributes(shrunk, to, turn_a, turn_b, alpha, beta):
    attributes = {"transA": turn_a, "transB": turn_b, "alpha": float(alpha), "beta": float(beta)}
    x, weights = X.T if turn_a else X, {"w": W.T if turn_b else W, "b": 9 * matrix(2, 48)}
    gemm = Node("Gemm", ["t", "w", "b"], ["h"], attributes=attributes)
    shrunk(hidden(gemm, weights=weights, inputs=[value("x", x.shape)]), to, {"x": x})


@pytest.mark.parametrize("is_output_layer", [False, True])
def test_int8_products_cannot_saturate_a_16_bit_sum(shrunk, onnx, is_output_layer):
    """Processors without VNNI add the products of two neighbouring inputs in 16 bits."""
    from onnx.reference import ReferenceEvaluator

    before = hidden(product("t", "w", "h"), weights={"w": 1 + W / 100})
    if is_output_layer:
        before = edit.cut(before, outputs=["h"])
    after = shrunk(before, "int8", feed := {"x": 1 + X / 100})
    (node,) = (each for each in after.graph.nodes if each.op_type == "MatMulInteger")
    left, right = ReferenceEvaluator(lx.encode_model(after)).run(node.inputs[:2], feed)
    terms = left.reshape(-1, 32, 2, 1).astype(int) * right.reshape(32, 2, 48)
    assert 30_000 < abs(terms.sum(axis=2)).max() < 2**15


def test_in_int8_no_row_depends_on_another(run_model):
    nodes = [
        Node("Gather", ["table", "ids"], ["e"]),
        product("e", "w", "h"),
        Node("Neg", ["h"], ["y"]),
    ]
    table = X * np.array([[1], [1000], [0]], "f4")
    ends = [value("ids", ["N"], lx.DataType.INT64)], [value("y", ["N", 48])]
    after = edit.shrink(model(nodes, *ends, {"table": table, "w": W}), "int8")
    assert "MatMulInteger" in after.graph.op_counts()
    alone, together = (
        run_model(lx.encode_model(after), {"ids": np.array(ids)})[0] for ids in ([0], [0, 1, 2])
    )
    assert (alone[0] == together[0]).all() and not together[2].any()
    assert np.linalg.norm(alone + X[0] @ W) < 0.02 * np.linalg.norm(alone)


@pytest.mark.parametrize("weights_only", [False, True])
def test_an_output_layer_sees_small_channels_beside_a_huge_one(shrunk, weights_only):
    gain, w = np.ones(64, "f4"), W.copy()
    gain[0], w[0] = 200, 0
    nodes = [BOUND, Node("Mul", ["t", "gain"], ["s"]), product("s", "w", "y")]
    shrunk(model(nodes, **ENDS, weights={"gain": gain, "w": w}), "int8", weights_only=weights_only)


@pytest.mark.parametrize(
    "source, rounded",
    [
        ([Node("Relu", ["x"], ["s"])], False),
        ([Node("LpNormalization", ["x"], ["n"]), Node("Mul", ["n", "n"], ["s"])], False),
        ([Node("Add", ["t", "x"], ["s"])], False),
        ([Node("LpNormalization", ["x"], ["n"]), Node("Mul", ["n", "t"], ["s"])], True),
        ([Node("ReduceL2", ["x"], ["n"]), Node("Div", ["x", "n"], ["s"])], True),
    ],
)
def test_int8_rounds_only_an_input_that_is_bounded(shrunk, source, rounded):
    after = shrunk(hidden(*source, product("s", "w", "h"), weights={"w": W}), "int8")
    assert ("MatMulInteger" in after.graph.op_counts()) == rounded


@every_way
def test_raw_features_of_very_different_sizes_all_count(shrunk, to):
    sizes = np.logspace(-4, 8, 64, dtype="f4")
    weights = {"w": W / sizes[:, None], "v": matrix(2, (48, 48))}
    before = model([product("x", "w", "h"), product("h", "v", "y")], **ENDS, weights=weights)
    shrunk(before, to, {"x": X * sizes}, left=["w"] if to == "float16" else [])


@pytest.mark.parametrize("to, weights_only", [("int8", True), ("int4", False)])
def test_a_huge_feature_without_weight_does_not_drown_the_others(shrunk, to, weights_only):
    w, x = W.copy(), X.copy()
    w[0], x[:, 0] = 0, 1e4
    before = model([product("x", "w", "y")], **ENDS, weights={"w": w})
    shrunk(before, to, {"x": x}, weights_only=weights_only)


@every_way
def test_a_table_of_angles_stays_exact(shrunk, to):
    nodes = [Node("Gather", ["angles", "ids"], ["a"]), Node("Sin", ["a"], ["s"])]
    weights = {"angles": np.outer(np.arange(2000), np.logspace(0, -4, 64)).astype("f4"), "w": W}
    ends = [value("ids", (1, 3), lx.DataType.INT64)], [value("y", (1, 3, 48))]
    shrunk(model([*nodes, product("s", "w", "y")], *ends, weights), to, left=["angles"])


@every_way
def test_each_channel_of_a_depthwise_transposed_convolution_has_its_scale(shrunk, to):
    gains, x = np.logspace(-3, 0, 32, dtype="f4")[:, None], matrix(1, (1, 32, 5))
    nodes = [Node("ConvTranspose", ["x", "w"], ["h"], attributes={"group": 32})]
    nodes.append(Node("Div", ["h", "gains"], ["y"]))
    weights = {"w": matrix(0, (32, 1, 16)) * gains[:, None], "gains": gains}
    shrunk(model(nodes, [value("x", x.shape)], [value("y", (1, 32, 20))], weights), to, {"x": x})


@every_way
def test_the_basis_of_a_power_spectrum_stays_exact(shrunk, to):
    nodes = [product("x", "w", "h"), Node("Mul", ["h", "h"], ["p"]), product("p", "v", "y")]
    before = model(nodes, **ENDS, weights={"w": W, "v": abs(matrix(2, (48, 48)))})
    after = shrunk(before, to, left=["w"])
    assert after.graph.consumers("p")[0].op_type == "MatMul"


@every_form
@pytest.mark.parametrize("tie", ["table turned", "matrix turned", "copy", "turned copy"])
def test_a_tied_table_is_stored_once(shrunk, to, options, tie):
    table = matrix(0, (300, 72))
    turn = Node("Transpose", ["a"], ["b"], attributes={"perm": [1, 0]})
    weights, nodes, rows, columns = {
        "table turned": ({"a": table}, [turn], "a", "b"),
        "matrix turned": ({"a": table.T}, [turn], "b", "a"),
        "copy": ({"a": table, "c": table}, [turn], "c", "b"),
        "turned copy": ({"a": table.T, "c": table}, [], "c", "a"),
    }[tie]
    nodes += [Node("Gather", [rows, "ids"], ["h"]), product("h", columns, "y")]
    ends = [value("ids", (1, 3), lx.DataType.INT64)], [value("y", (1, 3, 300))]
    after = shrunk(model(nodes, *ends, weights), to, **options)
    assert sum(t.size > 1000 for t in after.tensors()) == 1


def test_int4_keeps_8_bits_for_narrow_matrices_and_the_output_layer(shrunk):
    nodes = [BOUND, product("t", "q", "Q"), product("t", "k", "K")]
    nodes += [Node("Concat", ["Q", "K"], ["c"], attributes={"axis": 1}), Node("Tanh", ["c"], ["h"])]
    weights = {"q": W / 8, "k": matrix(2, (64, 16)) / 8, "head": matrix(3, (64, 48))}
    after = shrunk(model([*nodes, product("h", "head", "y")], **ENDS, weights=weights), "int4")
    assert bits_by_weight(after) == [("q", 4), ("k", 8)]
    assert after.graph.initializers["head_int8"].dtype == lx.DataType.INT8


def test_int4_keeps_8_bits_for_the_last_layer_that_adds_to_the_residual(shrunk):
    nodes, weights = [Node("Tanh", ["x"], ["t0"])], {"head": W}
    for n in range(2):
        nodes += [product(f"t{n}", f"w{n}", f"p{n}"), Node("Add", [f"t{n}", f"p{n}"], [f"s{n}"])]
        nodes.append(Node("LpNormalization", [f"s{n}"], [f"t{n + 1}"]))
        weights[f"w{n}"] = matrix(n, (64, 64)) / 8
    after = shrunk(model([*nodes, product("t2", "head", "y")], **ENDS, weights=weights), "int4")
    assert bits_by_weight(after) == [("w0", 4), ("w1", 8)]


def test_onnxruntime_scales_an_int8_product_inside_its_kernel(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    after = edit.shrink(hidden(product("t", "w", "h"), weights={"w": W}), "int8")
    onnxruntime.InferenceSession(lx.encode_model(after), options)
    assert "MatMulIntegerToFloat" in lx.open(tmp_path / "fused.onnx").graph.op_counts()


def test_int4_keeps_8_bits_for_the_keys_and_values_of_a_fused_matrix(run_model):
    attention = Node(
        "GroupQueryAttention",
        ["h", "", "", "", "", "last", "length"],
        ["y", "keys", "values"],
        domain="com.microsoft",
        attributes={"num_heads": 4, "kv_num_heads": 1},
    )
    weights = {"w": matrix(0, (64, 96)) / 8, "last": np.int32([2]), "length": np.array(3, "i4")}
    ends = [value("x", (1, 3, 64))], [value("y", (1, 3, 64))]
    before = model([BOUND, product("t", "w", "h"), attention], *ends, weights)
    before = before.replace(opsets={"": 21, "com.microsoft": 1})
    after = edit.shrink(before, "int4")
    assert bits_by_weight(after) == [("w", 4), ("w", 8)]
    old, new = (run_model(lx.encode_model(each), {"x": X[None]})[0] for each in (before, after))
    assert np.linalg.norm(new - old) < 0.05 * np.linalg.norm(old)


@pytest.mark.parametrize(
    "options, size, level",
    [({}, 32, 4), ({"block_size": 16}, 16, 4), ({"block_size": 256, "weights_only": True}, 64, 0)],
)
def test_int4_takes_a_block_size_and_the_fast_kernel(shrunk, options, size, level):
    (node,) = shrunk(plain(), "int4", **options).graph.nodes
    assert [node.attributes[name].value for name in ("block_size", "accuracy_level")] == [
        size,
        level,
    ]


@every_way
@pytest.mark.parametrize(
    "op_type, inputs, shape, given, attributes",
    [
        ("Conv", "x w b", (24, 8, 3, 3), (2, 8, 5, 5), {"pads": [1, 1, 1, 1]}),
        ("ConvTranspose", "x w b", (16, 12, 8), (2, 16, 5), {"group": 2}),
        ("LSTM", "x w r", (1, 64, 20), (3, 2, 20), {"hidden_size": 16}),
        ("GRU", "x w r", (1, 48, 24), (3, 2, 24), {"hidden_size": 16}),
        ("MatMul", "x w", (3, 32, 24), (3, 2, 32), {}),
        ("MatMul", "w x", (48, 32), (32, 2), {}),
    ],
)
def test_every_layer_shrinks(shrunk, to, op_type, inputs, shape, given, attributes):
    weights = {"w": matrix(0, shape) / 4, "r": matrix(2, (1, shape[1], 16)) / 4, "b": matrix(3, 24)}
    weights = {name: weights[name] for name in inputs.split() if name != "x"}
    layer = Node(op_type, inputs.split(), ["h"], attributes=attributes)
    nodes = [layer, Node("Flatten", ["h"], ["f"]), Node("LpNormalization", ["f"], ["y"])]
    before = model(nodes, [value("x", given)], [value("y", [None, None])], weights)
    shrunk(before, to, {"x": matrix(1, given)})


@every_way
def test_a_recurrent_weight_whose_gates_are_reordered_shrinks(shrunk, to):
    nodes = [Node("Slice", ["w", *ends], [ends]) for ends in ("bc", "ab", "cd")]
    nodes.append(Node("Concat", ["bc", "ab", "cd"], ["gates"], attributes={"axis": 0}))
    nodes.append(Node("Unsqueeze", ["gates", "a"], ["u"]))
    nodes.append(Node("GRU", ["x", "u", "u"], ["", "y"], attributes={"hidden_size": 32}))
    weights = {name: np.array([32 * at]) for at, name in enumerate("abcd")}
    ends = [value("x", (3, 2, 32))], [value("y", (1, 2, 32))]
    before = model(nodes, *ends, weights | {"w": matrix(0, (96, 32)) / 8})
    shrunk(before, to, {"x": matrix(1, (3, 2, 32))})


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("dtype", [lx.DataType.FLOAT16, lx.DataType.BFLOAT16])
@pytest.mark.parametrize("source", ["t", "x"])
def test_a_weight_behind_a_cast_shrinks(shrunk, to, dtype, source):
    nodes = [Node("Cast", ["w"], ["wide"], attributes={"to": 1}), product(source, "wide", "h")]
    before = hidden(*nodes, weights={"w": lx.Tensor.from_array(W, "w", dtype=dtype)})
    assert max(t.nbytes for t in shrunk(before, to).tensors()) <= W.size


@every_way
@pytest.mark.parametrize("condition", [True, False])
def test_subgraphs_functions_and_constants_are_covered(shrunk, to, condition):
    ends = {"outputs": [value("out", (3, 48))]}
    then = graph([product("x", "w", "out")], **ends)
    otherwise = graph([product("x", "u", "out")], weights={"u": -W}, **ends)
    body = [constant("k", matrix(3, (48, 48))), product("in", "k", "h"), product("h", "v", "out")]
    nodes = [branch("c", "h", then, otherwise), Node("F", ["h", "v"], ["y"], domain="local")]
    inputs = [*ENDS["inputs"], value("c", (), lx.DataType.BOOL)]
    weights, layer = {"w": W, "v": matrix(4, (48, 48))}, function("F", body)
    before = model(nodes, inputs, ENDS["outputs"], weights, [layer.replace(inputs=["in", "v"])])
    shrunk(before, to, FEED | {"c": np.array(condition)})


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("weights_only", [False, True])
def test_a_float16_model_can_be_quantized(shrunk, to, weights_only):
    shrunk(reread(edit.shrink(plain(), "float16")), to, weights_only=weights_only)


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_weight_that_another_operator_needs_stays(shrunk, to):
    nodes = [product("x", "w", "y"), Node("Neg", ["w"], ["n"]), product("x", "v", "z")]
    outputs = [*ENDS["outputs"], value("n", W.shape), value("z", (3, 48))]
    shrunk(model(nodes, ENDS["inputs"], outputs, {"w": W, "v": -W}), to, left=["w"])


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_table_of_ids_stays_exact(shrunk, to):
    nodes = [product("x", "w", "y"), Node("Gather", ["table", "ids"], ["z"])]
    inputs = [*ENDS["inputs"], value("ids", (1, 3), lx.DataType.INT64)]
    weights = {"w": W, "table": np.arange(2048, dtype="f4").reshape(64, 32)}
    before = model(nodes, inputs, [*ENDS["outputs"], value("z", (1, 3, 32))], weights)
    shrunk(before, to, left=["table"])


@every_way
@pytest.mark.parametrize("pattern", ["onnx::MatMul_1", "/lm_head/*", "lm_head*", "decoder.head"])
def test_exclude_takes_tensors_nodes_and_modules(shrunk, to, pattern):
    scopes = {"pkg.torch.onnx.name_scopes": "['', 'decoder.head', 'decoder.head.fc', 'linear']"}
    fields = {"metadata": scopes} if "decoder" in pattern else {"name": "/lm_head/MatMul"}
    nodes = [
        product("x", "w", "h", name="/body/MatMul"),
        Node("Identity", ["onnx::MatMul_1"], ["v"]),
    ]
    nodes.append(product("h", "v", "y", **fields))
    before = model(nodes, **ENDS, weights={"w": W, "onnx::MatMul_1": matrix(2, (48, 48))})
    shrunk(before, to, exclude=pattern, left=["onnx::MatMul_1"])


@every_way
def test_excluding_a_constant_node_keeps_its_side_of_a_tied_table(shrunk, to):
    nodes = [constant("copy", W.T).replace(name="head"), Node("Gather", ["table", "ids"], ["h"])]
    ends = [value("ids", (1, 3), lx.DataType.INT64)], [value("y", (1, 3, 64))]
    before = model([*nodes, product("h", "copy", "y")], *ends, {"table": W})
    shrunk(before, to, exclude="head", left=[""])


def test_a_pattern_that_matches_nothing_is_refused():
    named = edit.rename(plain(), {"w": "lm_head.weight"})
    with pytest.raises(KeyError, match="did you mean 'lm_head'"):
        edit.shrink(named, "int8", exclude=["lm_haed"])


@every_way
def test_a_weight_among_the_inputs_is_constant_only_before_ir_version_4(shrunk, to):
    listed = model(
        plain().graph.nodes, [*ENDS["inputs"], value("w", W.shape)], ENDS["outputs"], {"w": W}
    )
    with pytest.raises(edit.EditError, match="defaults of inputs"):
        edit.shrink(listed, to)
    shrunk(listed.replace(ir_version=3, opsets={"": 11}), to)


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_an_old_opset_is_raised_with_a_warning(shrunk, to):
    clip = Node("Clip", ["p"], ["h"], attributes={"min": -1.0, "max": 30.0})
    before = hidden(product("t", "w", "p"), clip, weights={"w": W}).replace(opsets={"": 8})
    with pytest.warns(
        UserWarning, match=f"{to} needs opset 11, so the model is raised from opset 8"
    ):
        assert shrunk(before, to).opsets[""] == 11


def test_convolutions_alone_keep_an_old_opset(shrunk):
    conv, x = Node("Conv", ["t", "w"], ["h"]), X[..., None]
    ends = {"inputs": [value("x", x.shape)], "shape": (3, 48, 1)}
    before = hidden(conv, weights={"w": W.T[..., None]}, **ends).replace(opsets={"": 7})
    assert shrunk(before, "int8", {"x": x}).opsets[""] == 7


def test_what_cannot_be_done_is_refused_with_the_reason():
    unraisable = hidden(Node("Affine", ["t"], ["a"]), product("a", "w", "h"), weights={"w": W})
    for before, to, reason in [
        (plain(), "float32", "no float16 or bfloat16"),
        (
            unraisable.replace(opsets={"": 7}),
            "int4",
            "needs opset 11, to which these cannot be raised",
        ),
        (edit.shrink(plain(), "int4"), "int8", "already quantized"),
        (edit.shrink(plain(), "int4"), "float16", "already quantized"),
        (edit.shrink(plain(), "float16"), "float16", "float16 already"),
        (model([Node("Add", ["x", "w"], ["y"])], weights={"w": W}), "int8", "read by Add"),
        (model([Node("Add", ["x", "w"], ["y"])], weights={"w": W[:4, :4]}), "float16", "no layer"),
        (plain().replace(training_info=[lx.TrainingInfo()]), "int8", "training"),
        (plain(), "int3", "choose float16, int8, int4"),
    ]:
        with pytest.raises(ValueError, match=reason):
            edit.shrink(before, to)


@pytest.mark.parametrize(
    "to, options",
    [
        ("float16", {"weights_only": True}),
        ("int8", {"block_size": 32}),
        ("int4", {"block_size": 48}),
        ("int8", {"jobs": 0}),
        ("float32", {"exclude": "w"}),
    ],
)
def test_an_option_that_does_not_apply_is_refused(to, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}="):
        edit.shrink(plain(), to, **options)


@every_form
def test_threads_and_slabs_do_not_change_the_bytes(monkeypatch, to, options):
    nodes = [product("t", "w", "a"), product("a", "v", "b"), product("b", "u", "h")]
    before = hidden(*nodes, weights={"w": W, "v": W.T, "u": -W})
    expected = lx.encode_model(edit.shrink(before, to, **options))
    for name, limit in {"SLAB": 512, "TILE": 256, "_MOST_KEPT_SLABS": 2}.items():
        monkeypatch.setattr(conversions, name, limit)
    assert lx.encode_model(edit.shrink(before, to, jobs=3, **options)) == expected


@every_way
def test_the_result_can_be_written_twice_and_pickled(to):
    after = edit.shrink(plain(), to, jobs=2)
    assert lx.encode_model(after) == lx.encode_model(pickle.loads(pickle.dumps(after)))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One weight of 160 MiB, whose rows are longer than a page."""
    path, rows = tmp_path_factory.mktemp("large") / "m.onnx", matrix(0, (16, 1 << 14))
    weight = lx.Tensor.from_chunks([rows] * 160, "w", dtype=1, shape=(2560, 1 << 14))
    lx.save(
        lx.Model(
            graph([product("x", "w", "y")], [value("x", None)], [], [weight]), opsets={"": 21}
        ),
        path,
    )
    yield path
    path.unlink()


@every_way
def test_memory_stays_flat(large, tmp_path, to):
    assert peak_mib("-m", "lazyonnx", "shrink", large, "-o", tmp_path / "s.onnx", "--to", to) < 110


@pytest.mark.parametrize("seed", range(10))
def test_random_models_with_control_flow_keep_their_outputs(run_model, monkeypatch, seed):
    monkeypatch.setattr(quantize, "_FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(quantize, "SHORTEST_CHANNEL", 1)
    start = random_model(seed)
    first = product("x", "extra", "z2")  # so that there is always something to shrink
    nodes, weights = [first, *start.graph.nodes], {**start.graph.initializers, "extra": matrix(0)}
    start = start.replace(graph=start.graph.replace(nodes=nodes, initializers=weights))
    uniform = edit.map_tensors(start, lambda t: matrix(0) if t.shape == (4, 4) else None)
    cases = [(start, edit.shrink(start, to), 5 * TOLERANCE[to]) for to in TARGETS]
    for before, after, tolerance in [*cases, (uniform, edit.dedupe(uniform), 1e-6)]:
        assert lx.validate(after) == []
        given = feed(bool(seed % 2))
        old, new = (np.array(run_model(lx.encode_model(each), given)) for each in (before, after))
        assert np.linalg.norm(new - old) <= tolerance * np.linalg.norm(old)


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_float16_product_that_alpha_brings_into_range_does_not_overflow(onnx, to):
    from onnx.reference import ReferenceEvaluator

    gemm = Node("Gemm", ["t", "w"], ["y"], attributes={"alpha": 2.0**-10})
    ends = ([value(name, None, lx.DataType.FLOAT16)] for name in "xy")
    before = model([BOUND, gemm], *ends, {"w": np.full((64, 48), 2**13, "f2")})
    after = lx.encode_model(edit.shrink(before, to))
    (found,) = ReferenceEvaluator(after).run(None, {"x": np.full((1, 64), 9, "f2")})
    np.testing.assert_allclose(found, 512, rtol=0.01)
