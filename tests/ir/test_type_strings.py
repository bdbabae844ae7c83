"""Python takes the types that the command takes."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit, ops
from tests.samples import runnable

FLOAT, INT64, HALF = lx.DataType.FLOAT, lx.DataType.INT64, lx.DataType.FLOAT16
MATRIX = lx.TensorType(FLOAT, ["N", 3])


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("float[N,3]", FLOAT, ("N", 3)),
        ("FLOAT16 [?, -1, 0]", HALF, (None, None, 0)),
        ("float32", FLOAT, None),
        ("int64[]", INT64, ()),
        ("int64[min(n, max(m, 2)), (h + 1)//2]", INT64, ("min(n, max(m, 2))", "(h + 1)//2")),
    ],
)
def test_a_string_spells_a_tensor_type(text, dtype, shape):
    assert lx.ValueInfo("x", text).type == lx.TensorType(dtype, shape)


@pytest.mark.parametrize("text", ["", "flaot[3]", "float[3", "float[1x3]", "float[1,,3]"])
def test_a_mistake_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        lx.ValueInfo("x", text)


def test_a_shape_is_not_given_twice_or_where_it_would_be_dropped():
    with pytest.raises(TypeError, match="has a shape already"):
        lx.GraphBuilder().input("x", "float[3]", [4])
    with pytest.raises(ValueError, match="not an element type"):
        lx.Tensor.from_array([1], dtype="float[3]")


def test_messages_take_strings():
    assert lx.SequenceType("float[N,3]") == lx.SequenceType(MATRIX)
    assert lx.MapType("int64", "float[N,3]") == lx.MapType(INT64, MATRIX)
    assert lx.ValueInfo("x").replace(type="float[N,3]").type == MATRIX
    assert MATRIX.replace(dtype="int64").dtype == lx.Tensor(dtype="int64").dtype == INT64


def test_builders_and_operators_take_strings():
    builder = lx.GraphBuilder()
    builder.input("x", "float", ["N", 3])
    builder.initializer("w", np.ones(3), dtype="float")
    builder.initializer("words", np.array(["a", "b"]), dtype="string", shape=[2, 1])
    (summed,) = builder.node("Add", ["x", "w"])
    builder.emit(ops.Cast(to="float16"), [summed], ["y"])
    builder.output("y", "float16[N,3]")
    graph = builder.build().graph
    assert graph.inputs[0].type == MATRIX and graph.nodes[1].attributes["to"].value == HALF
    assert [tensor.dtype.name for tensor in graph.initializers.values()] == ["FLOAT", "STRING"]
    exported = lx.export_model(ops.Relu(), inputs={"a": "float[N,3]"})
    assert exported.graph.outputs[0].type == MATRIX


def test_a_cut_takes_strings():
    model = runnable()
    name = model.graph.nodes[0].outputs[0]
    cut = edit.cut(model, outputs=[name], types={name: "float[rows,32]"})
    assert cut.graph.outputs[0].type.shape == ("rows", 32)
