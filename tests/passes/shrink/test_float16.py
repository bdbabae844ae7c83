"""Which nodes compute in float16.

onnxruntime's CPU kernels work in float32 where they can, which hides an overflow. The reference
evaluator of `onnx` rounds every value.
"""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import matrix, model, reread, value

W, X = matrix(0), matrix(1, (2, 4))
LOWEST = np.finfo("f4").min


def program(text, **weights):
    """A model from lines such as `h MatMul x w`. The last gives the output."""
    nodes = []
    for line in text.split(";"):
        output, op_type, *inputs = line.split()
        attributes = {k: int(v) for k, v in (each.split("=") for each in inputs if "=" in each)}
        inputs = [each.strip("-") for each in inputs if "=" not in each]
        nodes.append(Node(op_type, inputs, [output], attributes=attributes))
    arrays = {k: np.asarray(v, getattr(v, "dtype", "f4")) for k, v in {"w": W, **weights}.items()}
    declared = [value("h")] if text.startswith("h ") else []
    return model(nodes, outputs=[value(output, [None, None])], weights=arrays, value_info=declared)


@pytest.fixture
def halved(onnx, run_model):
    """Check the result's outputs, and return the names of its float16 values."""
    from onnx.reference import ReferenceEvaluator

    def check(before, x=X, **options):
        x, after = x.astype("f4"), reread(edit.shrink(before, "float16", **options))
        assert (after.graph.inputs, after.graph.outputs) == (
            before.graph.inputs,
            before.graph.outputs,
        )
        data, (expected,) = lx.encode_model(after), run_model(lx.encode_model(before), {"x": x})
        onnx.checker.check_model(data, full_check=True)
        values = ReferenceEvaluator(data).run(None, {"x": x}, intermediate=True)
        for found in (values[after.graph.outputs[0].name], *run_model(data, {"x": x})):
            np.testing.assert_allclose(found, expected, atol=0.01 * abs(expected).max())
        return {name for name, each in values.items() if getattr(each, "dtype", None) == "f2"}

    return check


def test_float16_spreads_from_a_layer_to_what_cannot_make_numbers_larger(halved):
    before = program("t Tanh x; h MatMul t w; a Add h b; s Sigmoid a; g Mul a s; y Relu g", b=X[0])
    assert halved(before) == {"t_float16", "w", "h", "b", "a", "s", "g", "y_float16"}


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e9])
def test_a_layer_takes_a_raw_input_of_any_size(halved, size):
    assert "w" in halved(program("h MatMul x w; y MatMul h w"), size * X)


def test_a_gated_layer_that_feeds_a_residual_cannot_overflow(halved):
    text = "t Tanh x; a MatMul t u; b MatMul t u; g Mul a b; d MatMul g u; s Add t d; y MatMul s w"
    assert halved(program(text, u=np.full((4, 4), 200, "f4")), abs(X) + 1) & {*"abgds"} == {*"ab"}


def test_a_layer_with_huge_weights_cannot_overflow(halved):
    halved(program("t Tanh x; y MatMul t w", w=np.full((4, 4), 6e4, "f4")), abs(X) + 1)


def test_the_residual_of_an_excluded_layer_stays_float32(halved):
    text = "t Tanh x; a MatMul t u; r Add t a; b MatMul t w; y Add r b"
    before = program(text, u=np.full((4, 4), 6e4, "f4"))
    assert not halved(before, abs(X) + 1, exclude="u") & {*"uar"}


def test_attention_scores_stay_float32(halved):
    text = "t Tanh x; q MatMul t w; k Transpose q; s MatMul q k; p Softmax s; y MatMul p q"
    found = halved(program(text, w=200 * np.eye(4, dtype="f4")), 9 * np.sign(X) * [[1], [-1]])
    assert "s" not in found and "y_float16" in found


def test_offsets_from_whole_numbers_keep_their_values(halved):
    text = "t Tanh x; h MatMul t w; n Cast i to=1; a Add h n; y Sub a n"
    assert "a" not in halved(program(text, i=np.arange(4) + 40_000))


@pytest.mark.parametrize("size", [1, 1e6])
def test_convolutions_without_norms_cannot_overflow(halved, size):
    text = "u Unsqueeze x last; a Conv u k b; r Relu a; c Conv r k; s Add c r; y Flatten s"
    before = program(text, k=W[..., None], b=X[0], last=np.array([2]))
    assert "k" in halved(before, size * X)


def test_a_chain_of_layers_cannot_overflow(halved):
    text = "t Tanh x; a MatMul t w; b MatMul a w; y MatMul b w"
    assert "a" in halved(program(text, w=np.full((4, 4), 100, "f4")), abs(X) + 1)


def test_a_sum_whose_weights_are_no_softmax_cannot_overflow(halved):
    text = "t Tanh x; v MatMul t w; k Transpose x; p Sigmoid k; y MatMul p v"
    halved(program(text, w=np.full((4, 4), 100, "f4")), np.ones((400, 4)))


def test_a_filling_in_an_attribute_keeps_its_value(halved):
    before = program("t Tanh x; h MatMul t w; y Pad h")
    *first, pad = before.graph.nodes
    nodes = [*first, pad.replace(attributes={"pads": [0, 1, 0, 0], "value": -1e9})]
    halved(before.replace(graph=before.graph.replace(nodes=nodes), opsets={"": 10}))


def test_an_empty_constant_meets_a_float16_value(run_model):
    before = program("t Tanh x; h MatMul t w; y Mul h e", e=np.zeros((0, 1), "f4"))
    (found,) = run_model(lx.encode_model(edit.shrink(before, "float16")), {"x": X[:1]})
    assert found.shape == (0, 4)


@pytest.mark.parametrize("square", ["Pow h two", "Mul h h"])
@pytest.mark.parametrize(
    "divide", ["n Div h r", "i Reciprocal r; n Mul h i", "i Div two r; n Mul i h"]
)
def test_a_sum_of_squares_stays_float32(halved, square, divide):
    text = (
        f"h MatMul x w; s {square}; m ReduceMean s; e Add m eps; r Sqrt e; {divide}; y MatMul n w"
    )
    before = program(text, two=2, eps=1e-12)
    assert not halved(before, 1000 * X) & {"s", "m", "e", "r", "i"}
    assert "n_float16" in halved(before, 0 * X)


@pytest.mark.parametrize("mask", ["x", "low"])
def test_a_mask_keeps_its_value_whether_it_is_fed_or_stored(halved, mask):
    before = program(f"t Tanh x; h MatMul t w; s Add h {mask}; y Softmax s", low=[LOWEST] * 4)
    assert halved(before, np.full_like(X, LOWEST)).isdisjoint({"s", "low", "x_float16"})


@pytest.mark.parametrize("factor", [1e6, 1e-9])
def test_a_factor_out_of_range_is_not_clamped(halved, factor):
    assert "k" not in halved(program("h MatMul x w; a Mul h k; b Neg a; y MatMul b w", k=factor))


def test_positions_stay_exact(halved):
    text = "p Cast at to=1; a Mul p rate; s Sin a; h MatMul x w; y Mul h s"
    before = program(text, at=np.arange(100_001, 100_005), rate=[1, 0.31, 0.11, 0.033])
    assert not halved(before) & {"p", "rate", "a", "s"}


def test_an_input_that_the_schema_fixes_stays_float32(halved):
    found = halved(program("t Tanh x; h MatMul t w; r Resize h - scales; y Neg r", scales=[1, 2]))
    assert "r" in found and "scales" not in found


def test_a_spectrum_stays_float32(halved):
    text = "h MatMul x w; u Unsqueeze h last; d DFT u; f Flatten d; y Neg f"
    assert not halved(program(text, last=np.array([2]))) & {"d", "f"}


def test_sequences_stay_float32(halved):
    text = "h MatMul x w; s SequenceConstruct h h; c ConcatFromSequence s axis=0; y MatMul c w"
    assert "c" not in halved(program(text))


def test_an_unknown_operator_reads_float32(run_model):
    before = program("t Tanh x; h MatMul t w; g Gelu h; y Add g b", b=X[0])
    nodes = [
        n.replace(domain="com.microsoft") if n.op_type == "Gelu" else n for n in before.graph.nodes
    ]
    before = before.replace(
        graph=before.graph.replace(nodes=nodes), opsets={"": 21, "com.microsoft": 1}
    )
    after = edit.shrink(before, "float16")
    assert after.graph.consumers("h_float32")[0].op_type == "Gelu"
    old, new = (run_model(lx.encode_model(each), {"x": X}) for each in (before, after))
    np.testing.assert_allclose(new, old, atol=0.01)


@pytest.mark.parametrize("rows", [4, 400])
def test_a_weight_that_is_an_output_keeps_its_type(run_model, rows):
    w = matrix(0, (4, rows))
    nodes = [Node("MatMul", ["x", "v"], ["h"]), Node("MatMul", ["h", "w"], ["y"])]
    outputs = [value("y", ("N", rows)), value("w", w.shape)]
    before = model(nodes, outputs=outputs, weights={"v": W, "w": w})
    found = run_model(lx.encode_model(edit.shrink(before, "float16")), {"x": X})[1]
    assert found.dtype == "f4" and np.allclose(found, w, atol=0.002)


def test_a_transpose_that_onnxruntime_cannot_fuse_in_float16_stays_float32(halved):
    before = program("u Tanh x; h MatMul u w; r Reshape h to; y Flatten p", to=np.array([1, 2, 4]))
    *first, last = before.graph.nodes
    turn = Node("Transpose", ["r"], ["t"], attributes={"perm": [1, 0, 2]})
    nodes = [*first, turn, Node("MatMul", ["t", "w"], ["p"]), last]
    assert halved(before.replace(graph=before.graph.replace(nodes=nodes))) & {*"rt"} == {"r"}


def test_integers_that_are_cast_like_a_product_stay_exact(halved):
    before = program("h MatMul x w; p CastLike i h; s Sin p; y Add h s", i=np.arange(5001, 5005))
    assert "p" not in halved(before)


@pytest.mark.parametrize("shape", [(5120,), (1280, 4), (320, 16)])
def test_a_table_whose_last_entries_are_ids_stays_exact(shape):
    table = np.append(np.zeros(5119, "f4"), np.float32(30_001)).reshape(shape)
    before = program("h MatMul x w; g Gather t i; y Mul h g", t=table, i=np.array([-1]))
    assert edit.shrink(before, "float16").graph.initializers["t"].dtype == lx.DataType.FLOAT


def test_a_weight_whose_last_element_is_out_of_range_stays_float32(halved):
    u = matrix(2, (4, 5000))
    u[-1, -1] = 1e5
    assert "u" not in halved(program("h MatMul x w; y MatMul h u", u=u))


@pytest.mark.parametrize("op_type, rates", [("Mul", X[0]), ("MatMul", -W)])
def test_the_angles_of_a_time_step_stay_float32(halved, op_type, rates):
    before = program(f"a {op_type} x f; b Mul a one; s Sin b; y MatMul s w", f=rates, one=1)
    assert "w" in halved(before, 999 * X)


@pytest.mark.parametrize("number", [-1e9, 1e30])
@pytest.mark.parametrize("op_type", ["Mul", "Div"])
def test_a_factor_as_large_as_a_mask_is_not_clamped(halved, op_type, number):
    halved(program(f"h MatMul x w; y {op_type} h k", k=number))


def test_a_mask_from_a_positive_limit_stays_finite(halved):
    text = "h MatMul x w; m Mul x k; a Sub h m; y Softmax a"
    halved(program(text, k=1e30), np.ones_like(X))


@pytest.mark.parametrize("factor", [1e-9, 1e6])
def test_a_large_weight_out_of_range_stays_float32(halved, factor):
    text = "h MatMul x w; a MatMul h u; y MatMul a v"
    weights = {"u": factor * matrix(2, (4, 2000)), "v": matrix(3, (2000, 4))}
    assert "u" not in halved(program(text, **weights))


def test_a_weight_whose_first_rows_are_tiny_is_halved(halved):
    u = matrix(2, (4, 5000)) * np.array([[1e-9], [1], [1], [1]], "f4")
    assert "u" in halved(program("t Tanh x; y MatMul t u", u=u))
