import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.exports import checkpoint, export, folded_conv, model_of

pytestmark = pytest.mark.filterwarnings("ignore:.*by their place in the graph")

SQUARE = np.arange(9, dtype=np.float32).reshape(3, 3)


def arrays(model):
    return {name: tensor.numpy().tolist() for name, tensor in lx.state_dict(model).items()}


@pytest.mark.parametrize("fresh_norms", [False, True])
@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_the_state_dict_is_the_one_that_was_exported(exporter, fresh_norms):
    state = checkpoint(0, fresh_norms)
    model = export(state, exporter)
    assert arrays(model) == {name: array.tolist() for name, array in state.items()}
    assert all(tensor.name == name for name, tensor in lx.state_dict(model).items())


@pytest.mark.parametrize(
    ("op_type", "attributes", "before", "transposed"),
    [
        ("MatMul", {}, None, True),
        ("MatMul", {}, "Transpose", False),
        ("MatMul", {}, "Identity", True),
        ("Gemm", {}, None, True),
        ("Gemm", {"transB": 1}, None, False),
        ("Gemm", {"transB": 1}, "Transpose", True),
    ],
)
def test_the_graph_gives_a_square_matrix_its_orientation(op_type, attributes, before, transposed):
    nodes = [lx.Node(before, ["val_1"], ["t"])] if before else []
    inputs = ["x", "t" if before else "val_1"]
    nodes.append(lx.Node(op_type, inputs, ["y"], name=f"/fc/{op_type}", attributes=attributes))
    model = model_of(nodes, {"val_1": SQUARE}, {"x": [1, 3]})
    assert arrays(model) == {"fc.weight": (SQUARE.T if transposed else SQUARE).tolist()}


def test_a_bias_names_its_matrix_where_nodes_have_no_modules():
    nodes = [lx.Node("MatMul", ["x", "785"], ["h"]), lx.Node("Add", ["a.fc.bias", "h"], ["y"])]
    model = model_of(nodes, {"785": SQUARE, "a.fc.bias": SQUARE[0]}, {"x": [1, 3]})
    assert arrays(model) == {"a.fc.weight": SQUARE.T.tolist(), "a.fc.bias": [0, 1, 2]}


def test_two_matrices_in_one_module_get_no_name():
    nodes = [
        lx.Node("MatMul", ["x", "onnx::MatMul_1"], ["h"], name="/m/MatMul"),
        lx.Node("MatMul", ["h", "onnx::MatMul_2"], ["y"], name="/m/MatMul_1"),
    ]
    model = model_of(nodes, {"onnx::MatMul_1": SQUARE, "onnx::MatMul_2": -SQUARE}, {"x": [1, 3]})
    with pytest.warns(UserWarning, match="'onnx::MatMul_1', 'onnx::MatMul_2'"):
        assert arrays(model) == {}


def test_a_group_norms_vectors_lose_the_axes_that_the_export_added():
    steps = [
        ("Reshape", ["x", "/g/shape"]),
        ("InstanceNormalization", ["Reshape", "/g/one", "/g/one"]),
        ("Mul", ["InstanceNormalization", "onnx::Mul_1"]),
        ("Add", ["Mul", "onnx::Add_2"]),
    ]
    nodes = [lx.Node(op, inputs, [op], name=f"/g/{op}") for op, inputs in steps]
    weights = {"/g/shape": np.array([0, 1, -1]), "/g/one": np.ones(1, "f4")}
    weights |= {"onnx::Mul_1": SQUARE[:, :1], "onnx::Add_2": SQUARE[:, 1:2]}
    model = model_of(nodes, weights, {"x": [1, 3, 2]})
    assert arrays(model) == {"g.weight": [0, 3, 6], "g.bias": [1, 4, 7]}
    state = {"g.weight": SQUARE[1].astype("f8"), "g.bias": SQUARE[2]}
    assert arrays(edit.load_checkpoint(model, state)) == {k: v.tolist() for k, v in state.items()}


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_a_conv_with_a_folded_batch_norm_is_left_out_and_named(exporter):
    model, state = folded_conv(exporter)
    with pytest.warns(UserWarning, match="left out.*(onnx::Conv_1|conv.weight)"):
        assert arrays(model) == {"fc.weight": state["fc.weight"].tolist()}


def test_no_weights_are_read_until_they_are_asked_for(tmp_path):
    big = np.ones((64, 32), "f4")
    node = lx.Node("MatMul", ["x", "val_1"], ["y"], name="/fc/MatMul")
    lx.save(model_of([node], {"val_1": big}, {"x": [1, 64]}), tmp_path / "m.onnx", data_name="data")
    (tmp_path / "data").unlink()
    weight = lx.state_dict(lx.open(tmp_path / "m.onnx"))["fc.weight"]
    assert weight.shape == (32, 64)
    with pytest.raises(lx.ExternalDataError):
        weight.numpy()
