"""Widening float16 and bfloat16."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, edit
from tests.edit.models import branch, graph, matrix, model, reread, value

W, X = np.arange(16, dtype="f4").reshape(4, 4) / 4, matrix(1, (2, 4))


@pytest.mark.parametrize("half", [DataType.FLOAT16, DataType.BFLOAT16])
def test_weights_attributes_subgraphs_and_declarations_are_widened(run_model, onnx, half):
    def tensor(values, name=None):
        return lx.Tensor.from_array(values, name, dtype=half)

    ends = {"outputs": [value("out", (4, 4), half)]}
    fill = Node("ConstantOfShape", ["size"], ["out"], attributes={"value": tensor([2])})
    then = graph([fill], weights={"size": np.array([4, 4])}, **ends)
    otherwise = graph([Node("Constant", [], ["out"], attributes={"value": tensor(W)})], **ends)
    nodes = [
        branch("c", "k", then, otherwise),
        Node("Cast", ["c"], ["one"], attributes={"to": int(half)}),
        Node("Sum", ["w", "k", "one"], ["s"]),
        Node("MatMul", ["x", "s"], ["y"]),
        Node("SequenceConstruct", ["y"], ["all"]),
    ]
    inputs = [value("x", X.shape, half), value("c", (), DataType.BOOL)]
    listed = lx.ValueInfo("all", lx.SequenceType(lx.TensorType(half, X.shape)))
    outputs, declared = [value("y", X.shape, half), listed], [value("s", (4, 4), half)]
    before = model(nodes, inputs, outputs, {"w": tensor(W, "w")}, value_info=declared)
    data = lx.encode_model(reread(edit.shrink(before, "float32")))
    onnx.checker.check_model(data, full_check=True)
    for condition, added in [(True, 3), (False, W)]:
        found, _ = run_model(data, {"x": X, "c": np.array(condition)})
        np.testing.assert_allclose(found, X @ (W + added), rtol=1e-5)


def test_a_bit_cast_is_refused():
    cast = Node("BitCast", ["x"], ["y"], attributes={"to": int(DataType.INT16)})
    with pytest.raises(edit.EditError, match="BitCast"):
        edit.shrink(model([cast], [value("x", (4,), DataType.FLOAT16)]), "float32")
