"""What holds for every way of shrinking, and the graphs of int8 and int4."""

import pickle

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.passes.shrink import quantize_graph
from lazyonnx.passes.shrink.shrink import TARGETS
from tests.edit.models import branch, constant, function, graph, matrix, model, reread, value
from tests.memory import peak_mib
from tests.random_models import feed, random_model

TOLERANCE = {"float16": 0.002, "int8": 0.03, "int4": 0.2}
W, X = matrix(0, (64, 48)), matrix(1, (3, 64))
ENDS = {"inputs": [value("x", X.shape)], "outputs": [value("y", (3, 48))]}
FEED = {"x": X, "ids": np.array([[5, -1, 0]]), "c": np.array(True)}
every_way = pytest.mark.parametrize("to", TARGETS)


def product(x, w, y, **fields):
    return Node("MatMul", [x, w], [y], **fields)


def plain():
    return model([product("x", "w", "y")], **ENDS, weights={"w": W})


def in_float32(shrunk):
    return [t.name for t in shrunk.tensors() if t.size > 1000 and t.dtype == lx.DataType.FLOAT]


@pytest.fixture
def shrunk(run_model, onnx):
    """Shrink a model, and check the result's validity, interface and outputs."""

    def check(before, to, given=FEED, exclude=(), left=()):
        after = reread(edit.shrink(before, to, exclude=exclude))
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


@every_way
@pytest.mark.parametrize("shape", [(64,), (0, 64), (2, 3, 64)])
def test_a_product_takes_an_input_of_any_rank(shrunk, to, shape):
    ends = [value("x", shape)], [value("y", (*shape[:-1], 48))]
    before = model([product("x", "w", "y")], *ends, {"w": W}, value_info=[value("w", W.shape)])
    shrunk(before, to, {"x": matrix(1, shape)})


@every_way
@pytest.mark.parametrize("turn_a, turn_b, alpha, beta", [(0, 1, 1, 1), (1, 0, 2, 3), (0, 0, 1, 0)])
def test_gemm_keeps_its_attributes(shrunk, to, turn_a, turn_b, alpha, beta):
    attributes = {"transA": turn_a, "transB": turn_b, "alpha": float(alpha), "beta": float(beta)}
    x, weights = X.T if turn_a else X, {"w": W.T if turn_b else W, "b": 9 * matrix(2, 48)}
    gemm = Node("Gemm", ["x", "w", "b"], ["y"], attributes=attributes)
    shrunk(model([gemm], [value("x", x.shape)], ENDS["outputs"], weights), to, {"x": x})


def test_int8_is_right_where_weights_and_inputs_are_all_near_their_largest(shrunk):
    """Without room for the sum of two products, processors without VNNI give half the value."""
    before = model([product("x", "w", "y")], **ENDS, weights={"w": 1 + W / 100})
    shrunk(before, "int8", {"x": 1 + X / 100})


@every_way
def test_a_tied_embedding_is_stored_once_for_each_form(shrunk, to):
    nodes = [Node("Gather", ["w", "ids"], ["h"]), Node("Identity", ["w"], ["tied"])]
    nodes += [Node("Transpose", ["tied"], ["t"]), product("h", "t", "y")]
    ends = [value("ids", (1, 3), lx.DataType.INT64)], [value("y", (1, 3, 64))]
    after = shrunk(model(nodes, *ends, {"w": W}, value_info=[value("t", W.T.shape)]), to)
    assert sum(t.size > 1000 for t in after.tensors()) == (2 if to == "int4" else 1)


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
def test_a_float16_model_can_be_quantized(shrunk, to):
    shrunk(reread(edit.shrink(plain(), "float16")), to)


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_weight_that_another_operator_needs_stays(shrunk, to):
    nodes = [product("x", "w", "y"), Node("Neg", ["w"], ["n"]), product("x", "v", "z")]
    outputs = [*ENDS["outputs"], value("n", W.shape), value("z", (3, 48))]
    shrunk(model(nodes, ENDS["inputs"], outputs, {"w": W, "v": -W}), to, left=["w"])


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


def test_what_cannot_be_done_is_refused_with_the_reason():
    for before, to, reason in [
        (plain().replace(opsets={"": 10}), "int8", "needs opset 11, and the model has opset 10"),
        (plain().replace(opsets={"": 6}), "int4", "needs opset 7"),
        (edit.shrink(plain(), "int8"), "int4", "already quantized"),
        (edit.shrink(plain(), "int4"), "float16", "already quantized"),
        (edit.shrink(plain(), "float16"), "float16", "float16 already"),
        (model([Node("Add", ["x", "w"], ["y"])], weights={"w": W}), "int8", "read by Add"),
        (plain().replace(training_info=[lx.TrainingInfo()]), "int8", "training"),
        (plain(), "int3", "choose float16, int8, int4"),
    ]:
        with pytest.raises(ValueError, match=reason):
            edit.shrink(before, to)


@every_way
def test_the_result_can_be_written_twice_and_pickled(to):
    after = edit.shrink(plain(), to)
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
    monkeypatch.setattr(quantize_graph, "_FEWEST_ELEMENTS", 1)
    monkeypatch.setattr(quantize_graph, "_SHORTEST_CHANNEL", 1)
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


def test_a_left_operand_is_named_as_the_reason():
    before = model([product("w", "x", "y")], [value("x", (48, 3))], weights={"w": W})
    with pytest.raises(ValueError, match="left operand"):
        edit.shrink(before, "int8")


def test_a_float16_product_that_alpha_brings_into_range_stays():
    gemm = Node("Gemm", ["x", "w"], ["y"], attributes={"alpha": 0.001})
    ends = ([value(name, None, lx.DataType.FLOAT16)] for name in "xy")
    with pytest.raises(ValueError, match="alpha"):
        edit.shrink(model([gemm], *ends, {"w": W.astype("f2")}), "int4")
