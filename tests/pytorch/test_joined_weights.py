"""Several keys in one tensor: by onnxruntime-genai's names, or by the values of a base."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.formats.checkpoints import Checkpoint
from tests.exports import load, model_of

pytestmark = pytest.mark.filterwarnings("ignore:.*by their place in the graph")

AT = "model.layers.0.self_attn.{}_proj.{}"
ROWS = {"q": 8, "k": 4, "v": 4}
MATRIX, BIAS = (f"model.layers.0.attn.qkv_proj.{end}" for end in ("MatMul.weight", "Add.bias"))


def decoder(noise=0.0):
    shapes = {"model.embed_tokens.weight": (9, 8), "model.norm.weight": (8,)}
    for part, rows in ROWS.items():
        shapes |= {AT.format(part, "weight"): (rows, 8), AT.format(part, "bias"): (rows,)}
    old, moves = np.random.default_rng(0), np.random.default_rng(1)
    return {
        key: (old.normal(size=shape) + noise * moves.normal(size=shape)).astype("f4")
        for key, shape in shapes.items()
    }


def join(state, role):
    return np.concatenate([state[AT.format(part, role)] for part in ROWS])


def build(state):
    """As onnxruntime-genai's builder writes it, with the table stored as the head's matrix."""
    norm = "model.layers.1.final_norm_layernorm.weight"
    heads = {"num_heads": 2, "kv_num_heads": 1}
    nodes = [
        lx.Node("Transpose", ["lm_head.MatMul.weight"], ["table"]),
        lx.Node("Gather", ["table", "ids"], ["x"], name="/model/embed_tokens/Gather"),
        lx.Node("MatMul", ["x", MATRIX], ["p"], name="/model/layers.0/attn/qkv_proj/MatMul"),
        lx.Node("Add", ["p", BIAS], ["qkv"], name="/model/layers.0/attn/qkv_proj/Add"),
        lx.Node("GroupQueryAttention", ["qkv"], ["a"], attributes=heads, domain="com.microsoft"),
        lx.Node("SimplifiedLayerNormalization", ["a", norm], ["h"]),
        lx.Node("MatMul", ["h", "lm_head.MatMul.weight"], ["y"], name="/lm_head/MatMul"),
    ]
    weights = {MATRIX: join(state, "weight").T, BIAS: join(state, "bias")}
    weights["lm_head.MatMul.weight"] = state["model.embed_tokens.weight"].T
    return model_of(nodes, weights | {norm: state["model.norm.weight"]})


def lists(tensors):
    return {name: np.asarray(tensor).tolist() for name, tensor in tensors.items()}


def stored(model):
    return lists(model.graph.initializers)


def test_the_state_dict_has_the_parts_under_pytorchs_names():
    state = decoder()
    head = {"lm_head.weight": state["model.embed_tokens.weight"]}
    assert lists(lx.state_dict(build(state))) == lists(state | head)


@pytest.mark.parametrize("base", [None, decoder()])
@pytest.mark.parametrize("dropped", ["none", "k_proj"])
def test_the_parts_are_joined_again_and_one_without_a_key_stays(base, dropped):
    new = {key: array for key, array in decoder(0.1).items() if dropped not in key}
    model, report = load(build(decoder()), new, base)
    assert stored(model) == stored(build(decoder() | new))
    assert report.matched[AT.format("v", "weight")] == [MATRIX] and not report.unused


def test_an_adapter_changes_its_own_columns():
    a, b = np.ones((1, 8), "f4"), np.arange(4, dtype="f4")[:, None]
    tensors = {AT.format("v", "lora_A.weight"): a, AT.format("v", "lora_B.weight"): b}
    tensors = {key: lx.Tensor.from_array(array) for key, array in tensors.items()}
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1}
    model, _ = load(build(new := decoder()), Checkpoint(tensors, [], config))
    new[AT.format("v", "weight")] += b @ a
    assert stored(model) == stored(build(new))


def test_the_stored_names_load_as_they_are():
    new = build(decoder(0.1))
    assert stored(load(build(decoder()), new.graph.initializers)[0]) == stored(new)


def test_a_norm_that_the_builder_added_one_to_is_refused():
    old = decoder()
    model = build(old | {"model.norm.weight": 1 + old["model.norm.weight"]})
    with pytest.raises(edit.EditError, match=r"'model.norm.weight'.*a shifted copy"):
        load(model, decoder(0.1))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dropped", ["none", "k_proj"])
def test_a_base_finds_the_parts_of_a_tensor_with_any_name(transposed, dropped):
    def fuse(state):
        matrix = join(state, "weight").T if transposed else join(state, "weight")
        node = lx.Node("Gemm", ["x", "1", "2"], ["y"], attributes={"transB": int(not transposed)})
        return model_of([node], {"1": matrix, "2": join(state, "bias")}, {"x": [1, 8]})

    new = {key: array for key, array in decoder(0.1).items() if dropped not in key}
    with pytest.raises(edit.EditError, match="base="):
        load(fuse(decoder()), new)
    assert stored(load(fuse(decoder()), new, decoder())[0]) == stored(fuse(decoder() | new))


def test_parts_that_are_equal_in_the_base_could_be_in_any_order():
    old = decoder()
    old[AT.format("v", "weight")] = old[AT.format("k", "weight")]
    nodes = [lx.Node("MatMul", ["x", "1"], ["y"])]
    with pytest.raises(edit.EditError, match=r"half loaded.*k_proj"):
        load(model_of(nodes, {"1": join(old, "weight").T}, {"x": [1, 8]}), decoder(0.1), old)
