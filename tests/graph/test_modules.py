import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.graph.modules import NAME_SCOPES, Modules, in_module
from lazyonnx.graph.scopes import Scope


def modules_of(nodes, weights=()):
    tensors = [lx.Tensor.from_array(np.ones(2, "f4"), name) for name in weights]
    inputs = [lx.ValueInfo("x", lx.TensorType(lx.DataType.FLOAT, [2]))]
    return Modules(Scope(lx.Graph(name="g", nodes=nodes, inputs=inputs, initializers=tensors)))


def chain(*steps):
    """Each step is a node's name, then the weights that it reads."""
    nodes = [
        lx.Node("Sum", [f"v{at - 1}" if at else "x", *read], [f"v{at}"], name=name)
        for at, (name, *read) in enumerate(map(str.split, steps))
    ]
    return modules_of(nodes, {weight for node in nodes for weight in node.inputs[1:]})


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("/transformer/h.0/attn/c_attn/Gemm", "transformer.h.0.attn.c_attn"),
        ("/layer1/layer1.0/downsample/downsample.0/Conv", "layer1.0.downsample.0"),
        ("/cnn.0/cnn.0.1/Conv", "cnn.0.1"),
        ("/layers.0/layers.0/Add", "layers.0.layers.0"),
        ("/1/1.0/Gemm", "1.0"),
        ("/h.0/ln_1/LayerNormalization", "h.0.ln_1"),
        ("model/dense/MatMul;model/dense/BiasAdd", "model.dense"),
        ("/h.0/fc/MatMul/MatMulAddFusion", "h.0.fc"),
        ("/h.0/norm/Mul/LayerNormFusion/", "h.0.norm"),
        ("/DeepFusion/fc/MatMul", "DeepFusion.fc"),
        ("/Add_3", ""),
        ("Add_3", ""),
    ],
)
def test_a_nodes_name_gives_its_module(name, path):
    assert chain(name).of_nodes == [path]


@pytest.mark.parametrize(
    ("scopes", "path"),
    [
        (["", "net", "net.h.2", "net.h.2.mlp", "mul_5"], "net.h.2.mlp"),
        (["", "add"], ""),
        (["", "m.layers.slice(None, 4, None)._modules.1.mlp", "mul"], "m.layers.1.mlp"),
        (["", "m.layers.slice(2, None, None).1", "mul"], "m.layers.3"),
    ],
)
def test_a_nodes_metadata_gives_its_module(scopes, path):
    node = lx.Node("Relu", ["x"], ["y"], name="a/b", metadata={NAME_SCOPES: str(scopes)})
    assert modules_of([node]).of_nodes == [path]


def test_a_second_call_belongs_to_the_module_that_was_called():
    modules = chain("/act/Relu", "/fc/MatMul w", "/act_1/Relu", "/fc_1/MatMul w")
    assert modules.of_nodes == ["act", "fc", "act", "fc"]


def test_a_numbered_module_with_its_own_weights_is_no_second_call():
    assert chain("/fc/MatMul a", "/fc_1/MatMul b").of_nodes == ["fc", "fc_1"]


def test_the_names_of_weights_restore_a_module_that_is_never_called():
    modules = chain("/h.0/fc/Add body.h.0.fc.bias", "/h.0/out/MatMul w", "/head/MatMul u")
    assert modules.of_nodes == ["body.h.0.fc", "body.h.0.out", "head"]


def test_a_node_without_a_module_belongs_with_its_neighbours():
    assert chain("Relu_0", "/a/b/Relu", "Relu_2").of_nodes == ["a.b"] * 3


def test_a_weight_belongs_to_the_module_in_its_name_or_else_to_its_reader():
    modules = chain("/wte/Gather head.weight", "/fc/MatMul onnx::MatMul_7")
    assert modules.of_weight("head.weight") == "head"
    assert modules.using("head.weight") == ["head", "wte"]
    assert modules.of_weight("onnx::MatMul_7") == "fc"


def test_a_weight_is_followed_into_a_subgraph_unless_that_hides_it():
    def branch(name, weights):
        nodes = [lx.Node("Neg", ["w"], ["t"], name=name), lx.Node("Abs", ["x"], ["u"])]
        return lx.Graph(name="b", nodes=nodes, initializers=weights)

    own = [lx.Tensor.from_array(np.ones(2, "f4"), "w")]
    branches = {"else_branch": branch("/no/Neg", own), "then_branch": branch("/yes/Neg", [])}
    modules = modules_of([lx.Node("If", ["x"], ["y"], name="/top/If", attributes=branches)], ["w"])
    assert modules.using("w") == ["yes"]
    assert modules.inside(0)[1].of_nodes == ["yes", "top"]


def test_a_pattern_matches_a_module_and_all_inside_it():
    assert in_module("h.1.attn.q", "h.1")
    assert in_module("h.1.attn.q", "*.attn")
    assert not in_module("h.10.attn", "h.1")
