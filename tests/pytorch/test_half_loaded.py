"""What exporters fold, and whether a load notices. Each model begins with a layer `fc`."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.graph.modules import NAME_SCOPES
from lazyonnx.pytorch.export_records import FOLDED_FROM, FX_NODE, SIGNATURE
from tests.exports import load, model_of

N = 16
RANDOM = np.random.default_rng(0)
G, OTHER = RANDOM.standard_normal((2, N), np.float32)
FC, W, TABLE = RANDOM.standard_normal((3, N, N), np.float32)
ONES, EYE = np.ones(N, "f4"), np.eye(N, dtype="f4")
FREQUENCIES = 0.5 ** np.arange(N, dtype="f4")


def tune(state):
    random = np.random.default_rng(1)
    return {k: (v + 0.05 * random.standard_normal(v.shape)).astype("f4") for k, v in state.items()}


def build(*steps):
    """Each step is a module, an operator, and the name and values of the tensor that it reads."""
    nodes, weights = [], {}
    for at, (module, op_type, name, values) in enumerate([("fc", "Gemm", "fc.weight", FC), *steps]):
        inputs = [f"x{at}", name][:: -1 if op_type == "Gather" else 1]
        scopes = "/".join(["", *filter(None, module.split(".")), f"{op_type}_{at}"])
        nodes.append(lx.Node(op_type, inputs, [f"x{at + 1}"], name=scopes))
        weights[name] = values
    return model_of(nodes, weights, {"x0": [1, N]})


def as_dynamo(model, state, origins=None, call=""):
    """The model with dynamo's records. `call` is the last node's operator and parameter."""
    entries = "\n".join(f"p_{k.replace('.', '_')}: PARAMETER target='{k}'" for k in state)
    *nodes, last = model.graph.nodes
    notes = {NAME_SCOPES: str(["", last.name[1:].rpartition("/")[0], "node"])}
    if call:
        notes[FX_NODE] = "[target=torch.ops.aten.{}.default](args = (%x, %{}))".format(
            *call.split()
        )
    graph = model.graph.replace(
        nodes=[*nodes, last.replace(metadata=notes)],
        metadata={SIGNATURE: entries},
        value_info=[
            lx.ValueInfo(name, None, metadata={FOLDED_FROM: str(names)})
            for name, names in (origins or {}).items()
        ],
    )
    return model.replace(graph=graph)


def without_records(model):
    """The model with the names that dynamo gives nodes, after onnxruntime has fused the first."""
    nodes = [node.replace(name=f"node_{node.outputs[0]}") for node in model.graph.nodes]
    nodes[0] = nodes[0].replace(name="node_MatMul_1/MatMulAddFusion")
    return model.replace(graph=model.graph.replace(nodes=nodes))


def list_doubted(model, state, with_base=False, frozen=()):
    """The keys that a fine-tune of `state` is refused for."""
    old = {"fc.weight": FC} | state
    new, base = tune(old) | {key: old[key] for key in frozen}, old if with_base else None
    try:
        return load(model, new, base)[1].changed
    except edit.EditError as error:
        with pytest.warns(UserWarning, match="half loaded"):
            keys = load(model, new, base, force=True)[1].changed
        assert keys and all(repr(key) in str(error) for key in keys)
        return keys


BASES = pytest.mark.parametrize("with_base", [False, True])
GATE = "a.b", "Mul", "a.b.g", G


@BASES
@pytest.mark.parametrize(
    ("module", "name", "values"),
    [
        ("a.b", "onnx::Mul_1", 1 - G),
        ("a.b", "onnx::Mul_1", G.sum()),
        ("a.b", "onnx::Mul_1", G > 0),
        ("a.b", "/a/b/Constant_output_0", 1 - G),
        ("a.b.c", "onnx::Mul_1", G[:5]),
        ("a.b.c", "onnx::Mul_1", ONES),
        ("a", "onnx::Mul_1", G[:5]),
        ("z", "onnx::Mul_1", 3 * G),
        ("a.b", "/a/b/Greater_output_0", G > 0),
        ("a.b", "/a/b/Sub_output_0", ONES),
        ("a", "/a/ReduceMean_output_0", G.mean()),
    ],
)
def test_a_constant_that_may_come_from_a_changed_key_is_a_doubt(module, name, values, with_base):
    model = build(GATE, (module, "Mul", name, values))
    assert list_doubted(model, {"a.b.g": G}, with_base) == ["a.b.g"]
    assert list_doubted(model, {"a.b.g": G}, with_base, frozen=["a.b.g"]) == []


@pytest.mark.parametrize(
    ("module", "name", "values"),
    [
        ("a.b", "val_1", np.float32(0.125)),
        ("a.b", "val_1", np.triu(np.full((N, N), -np.inf, "f4"), 1)),
        ("a.b", "val_1", FREQUENCIES),
        ("a.b", "val_1", np.sin(np.outer(np.arange(9), FREQUENCIES)).astype("f4")),
        ("a.b", "val_1", np.cos(np.outer(np.arange(9), FREQUENCIES)).astype("f4")),
        ("a.b", "/a/b/Sqrt_output_0", np.float32(80**-0.25)),
        ("a.b", "/a/b/Constant_output_0", np.float32(np.log(100))),
        ("a.b", "onnx::Expand_1", np.arange(N)),
        ("a", "onnx::Where_1", G.reshape(4, 4) > 0),
        ("a", "/a/Constant_output_0", OTHER),
        ("z", "onnx::Mul_1", OTHER[:5]),
    ],
)
def test_scalars_masks_tables_and_constants_of_other_modules_are_no_doubt(module, name, values):
    assert list_doubted(build(GATE, (module, "Mul", name, values)), {"a.b.g": G}) == []


@BASES
@pytest.mark.parametrize("is_placed", [False, True])
@pytest.mark.parametrize("values", [1 - G, G.mean(), G > 0, ONES])
def test_without_its_records_a_constant_of_dynamo_is_no_parameter(values, is_placed, with_base):
    model = without_records(build(*[GATE][:is_placed], ("", "Mul", "sub", values)))
    assert list_doubted(model, {"a.b.g": G}, with_base, ["fc.weight"]) == ["a.b.g"]


@pytest.mark.parametrize(
    ("op_type", "name", "values", "is_doubt"),
    [
        ("GatherND", "val_1", np.argsort(G)[:, None], True),
        ("GatherND", "val_1", np.arange(N)[:, None], False),
        ("Reshape", "view", np.argsort(G), False),
        ("Mul", "val_1", ONES, False),
        ("Mul", "val_1", np.float32(0.044715), False),
        ("Mul", "sqrt", np.float32(768**0.5), False),
        ("Add", "triu", np.triu(np.full((5, 5), np.finfo("f4").min), 1), False),
    ],
)
def test_without_records_the_values_of_a_constant_decide(op_type, name, values, is_doubt):
    model = without_records(build(GATE, ("", op_type, name, values)))
    assert list_doubted(model, {"a.b.g": G}) == ["a.b.g"] * is_doubt


def test_an_untrained_scalar_may_have_had_a_copy_that_a_tool_dropped():
    for key, value, is_doubt in (("a.g", 0, True), ("a.g", 0.25, False), ("a.bias", 0, False)):
        state = {key: np.full(1, value, "f4")}
        assert list_doubted(build(("a", "Mul", key, state[key])), state) == [key] * is_doubt


def test_a_matrix_that_a_tool_computed_is_filled_only_if_a_base_confirms_it():
    model = build(("a", "MatMul", "/a/Transpose_output_0", W.T))
    assert list_doubted(model, {"a.weight": W}) == ["a.weight"]
    assert list_doubted(model, {"a.weight": W}, with_base=True) == []


def test_a_tensor_of_ones_with_two_readers_may_be_two_weights():
    for values, doubted in ((ONES, ["a.g"]), (G, [])):
        model = build(("a", "Mul", "a.g", values), ("a", "Div", "a.g", values))
        assert list_doubted(model, {"a.g": values, "a.h": values}, True, ["a.h"]) == doubted


def test_a_frozen_key_without_a_place_accounts_for_the_constants_of_its_module():
    model, state = build(GATE, ("a", "Mul", "onnx::Mul_1", 1 + OTHER)), {"a.b.g": G, "a.s": OTHER}
    with pytest.raises(edit.EditError, match=r"'a.s', 'a.b.g'.*\); export the model"):
        load(model, tune(state), state)
    assert list_doubted(model, state, True, frozen=["a.s"]) == []


@BASES
@pytest.mark.parametrize(
    ("module", "name", "values"),
    [
        ("z", "onnx::Add_1", G[:5]),
        ("z", "onnx::Mul_1", ONES),
        ("norm", "onnx::Mul_1", ONES[:5]),
        ("norm", "/norm/Constant_output_0", 1 + G),
    ],
)
def test_a_changed_key_without_a_place_may_be_in_a_constant(module, name, values, with_base):
    model = build((module, "Mul", name, values))
    assert list_doubted(model, {"norm.g": G}, with_base) == ["norm.g"]


def test_a_changed_key_without_a_place_may_be_in_a_joined_weight_or_missing_from_its_layer():
    model = build(("a", "MatMul", "a.qk.weight", np.hstack([W, TABLE])))
    assert list_doubted(model, {"a.q.weight": W}) == ["a.q.weight"]
    assert list_doubted(build(), {"fc.bias": G}) == ["fc.bias"]


def test_a_batch_norm_may_be_folded_into_a_conv_that_kept_its_name():
    model = build(("", "Conv", "a.conv.weight", W[..., None]))
    for module, is_folded in (("a.bn", True), ("auxiliary.bn", False)):
        norm = {f"{module}.weight": G, f"{module}.running_mean": OTHER}
        assert list_doubted(model, {"a.conv.weight": W[..., None]} | norm) == [*norm] * is_folded


@BASES
def test_a_key_that_nothing_could_hold_is_unused(with_base):
    model = build(("z", "Mul", "/z/Constant_output_0", OTHER), ("z", "Mul", "val_1", FREQUENCIES))
    assert list_doubted(model, {"pooler.weight": W, "pooler.bias": G}, with_base) == []


@BASES
@pytest.mark.parametrize("is_placed", [False, True])
@pytest.mark.parametrize("values", [G[:5], np.argsort(G)])
def test_dynamo_records_what_a_constant_comes_from(values, is_placed, with_base):
    model, state = build(*[GATE][:is_placed], ("z", "Add", "val_1", values)), {"a.b.g": G}
    recorded = as_dynamo(model, ["fc.weight", *state], {"val_1": ["a.b.g", "slice"]})
    assert list_doubted(recorded, state, with_base) == ["a.b.g"]
    unrelated = as_dynamo(model, ["fc.weight", *state], {"val_1": ["arange"]})
    assert list_doubted(unrelated, state, with_base) == []


def test_dynamo_shows_the_parameters_that_it_dropped_and_those_that_it_never_had():
    model, names = build(("z", "Mul", "val_1", np.float32(2))), ["fc.weight", "a.bias", "a.t"]
    state = {"a.bias": 0 * G, "a.t": np.ones((), "f4")}
    assert list_doubted(as_dynamo(model, names), state) == ["a.t"]
    assert list_doubted(as_dynamo(model, names, call="linear p_a_bias"), state) == [*state]
    assert list_doubted(as_dynamo(build(("z", "Mul", "val_1", OTHER)), names), {"b.g": G}) == []


def test_a_base_shows_that_one_of_two_places_of_a_key_is_a_changed_copy():
    model = build(("a", "Gemm", "a.weight", W), ("a", "Conv", "onnx::Conv_1", 2 * W[..., None]))
    with pytest.raises(edit.EditError, match=r"'a.weight' \('onnx::Conv_1' is computed from it"):
        load(model, tune({"a.weight": W}), {"a.weight": W})


def test_a_matrix_that_passes_for_a_linears_may_be_a_copy_of_another():
    embed = "embed", "Gather", "embed.weight", TABLE
    for head, doubted in ((TABLE.T / 4, ["embed.weight"]), (W, [])):
        model = build(embed, ("head", "MatMul", "onnx::MatMul_1", head))
        assert list_doubted(model, {"embed.weight": TABLE}) == doubted
    model = build(("a.b", "Gemm", "a.b.weight", W), ("a", "MatMul", "onnx::MatMul_1", 2 * W))
    assert list_doubted(model, {"a.b.weight": W}) == ["a.b.weight"]


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        (W * 0.25, "a multiple"),
        (W * 0.9, "a multiple"),
        (W * (1 + G[:, None] ** 2), "a multiple"),
        (W * (1 + G**2), "a multiple"),
        (W[::-1] / 10, "a multiple"),
        (np.tril(W), "a masked copy"),
        (W.T, "a transposed copy"),
        (W + EYE, "a shifted copy"),
        (W + W.T, "much further"),
    ],
)
def test_a_matrix_that_the_export_changed_is_not_filled_with_the_bare_weight(stored, reason):
    last = "head", "Gemm", "head.weight", TABLE
    model = build(("a", "MatMul", "onnx::MatMul_1", stored.T), last)
    old = {"fc.weight": FC, "a.weight": W, "head.weight": TABLE}
    with pytest.raises(edit.EditError, match=f"'a.weight'.*{reason}.*as they are, pass base="):
        load(model, tune(old))
    if reason != "a transposed copy":  # which a base finds, and fills
        with pytest.raises(edit.EditError, match=r"differs from the base\); export the model"):
            load(model, tune(old), old)


def test_weight_decay_and_a_new_head_are_no_changed_forms():
    model = build(
        ("a", "MatMul", "onnx::MatMul_1", W.T), ("head", "MatMul", "onnx::MatMul_2", FC.T)
    )
    new = tune({"fc.weight": 0.7 * FC, "a.weight": 0.7 * W})
    assert load(model, new)[1].changed == []
    _, report = load(model, tune({"fc.weight": FC, "a.weight": W, "head.weight": TABLE}))
    assert report.unchecked == ["head.weight"]
