import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.constant_node import constant_value, with_constant_value

SPARSE = lx.SparseTensor(lx.Tensor.from_array([7]), lx.Tensor.from_array([1]), [3])
CASES = [
    ("value", np.float16([[1, 2]]), np.float16([[1, 2]])),
    ("value_float", 1.5, np.float32(1.5)),
    ("value_int", -3, np.int64(-3)),
    ("value_string", "é", np.array("é", object)),
    ("value_floats", [1.5, 2], np.float32([1.5, 2])),
    ("value_ints", [-1, 2**40], np.int64([-1, 2**40])),
    ("value_strings", ["a", ""], np.array(["a", ""], object)),
    ("value_floats", np.arange(9000, dtype="f4"), np.arange(9000, dtype="f4")),
    ("value_ints", np.arange(-9000, 9000), np.arange(-9000, 9000)),
    ("sparse_value", SPARSE, np.int64([0, 7, 0])),
]


def constant(**attributes):
    return lx.Node("Constant", [], ["k"], attributes=attributes)


def reread(node):
    model = lx.Model(lx.Graph("g", [node]), opsets={"": 21})
    return lx.decode_model(lx.encode_model(model)).graph.nodes[0]


@pytest.mark.parametrize(("name", "value", "wanted"), CASES)
def test_each_attribute_gives_its_tensor(name, value, wanted):
    node = constant(**{name: value})
    for tensor in map(constant_value, (node, reread(node))):
        for _ in range(2):
            np.testing.assert_array_equal(tensor.numpy(), wanted, strict=True)


@pytest.mark.parametrize(
    "node",
    [
        lx.Node("ConstantOfShape", ["s"], ["k"], attributes={"value": np.ones(1)}),
        constant(value_int=1).replace(domain="com.example"),
        constant(
            value_int=lx.Attribute("value_int", None, lx.AttributeType.INT, ref_attr_name="n")
        ),
        constant(value_ints=[1.5]),
        constant(),
    ],
)
def test_other_nodes_references_and_faults_have_no_value(node):
    assert constant_value(node) is None


def test_a_new_value_takes_the_place_of_a_list():
    node = with_constant_value(reread(constant(value_ints=[1])), lx.Tensor.from_array([[2.5]]))
    assert reread(node) == constant(value=np.array([[2.5]]))
