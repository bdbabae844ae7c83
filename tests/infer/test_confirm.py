"""No edit declares a number that a run, or `onnx`, may contradict."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import X, branch, graph, matrix, model, value

INT64 = lx.DataType.INT64
INPUTS = [value("ids", ["batch", "sequence"]), value("mask", ["batch", "sequence"])]
LENGTHS = [
    Node("Shape", ["ids"], ["new"], attributes={"start": 1}),
    Node("Shape", ["mask"], ["total"], attributes={"start": 1}),
]
FEED = {"ids": X[:, :1].copy(), "mask": X}


def past_length():
    nodes = [
        *LENGTHS,
        Node("Sub", ["total", "new"], ["past"]),
        Node("ConstantOfShape", ["past"], ["zeros"]),
        Node("Shape", ["zeros"], ["y"]),
    ]
    return model(nodes, INPUTS, [value("y", [1], INT64)], value_info=[value("zeros", [None])])


@pytest.mark.parametrize(
    "change",
    [
        edit.infer_shapes,
        lambda start: edit.set_dims(start, {"batch": 2}),
        lambda start: edit.add_outputs(start, ["zeros"]),
    ],
)
def test_dims_of_one_name_do_not_cancel(change, run_model):
    edited = change(past_length())
    (zeros,) = (v for v in (*edited.graph.value_info, *edited.graph.outputs) if v.name == "zeros")
    assert zeros.type.shape == (None,)
    assert run_model(lx.encode_model(edited), FEED)[0].tolist() == [3]


def test_dims_of_one_name_choose_no_branch(run_model):
    then = graph([Node("Identity", ["w"], ["t"])], outputs=[value("t", None)])
    otherwise = graph(
        [Node("Concat", ["w", "w"], ["e"], attributes={"axis": 0})], outputs=[value("e", None)]
    )
    nodes = [
        *LENGTHS,
        Node("Equal", ["total", "new"], ["c"]),
        branch("c", "r", then, otherwise),
        Node("Shape", ["r"], ["y"]),
    ]
    start = model(nodes, INPUTS, [value("y", [2], INT64)], {"w": X})
    assert run_model(lx.encode_model(edit.infer_shapes(start)), FEED)[0].tolist() == [4, 4]


def test_dims_of_one_name_cause_no_refusal(run_model):
    nodes = [
        Node("Concat", ["ids", "column"], ["longer"], attributes={"axis": 1}),
        Node("Concat", ["longer", "mask"], ["y"], attributes={"axis": 0}),
    ]
    start = model(nodes, INPUTS, [value("y", None)], {"column": matrix(0, (2, 3))})
    assert run_model(lx.encode_model(edit.infer_shapes(start)), FEED)[0].shape == (4, 4)


def test_a_width_that_a_product_demands_is_declared():
    nodes = [
        Node("Shape", ["ids"], ["leading"]),
        Node("Concat", ["leading", "rest"], ["target"], attributes={"axis": 0}),
        Node("Reshape", ["heads", "target"], ["joined"]),
        Node("MatMul", ["joined", "w"], ["y"]),
    ]
    inputs = [INPUTS[0], value("heads", ["batch", "sequence", 2, 2])]
    start = model(nodes, inputs, [value("y", None)], {"rest": np.array([-1]), "w": matrix(0)})
    declared = edit.infer_shapes(start).graph.value_info["joined"]
    assert declared.type.shape == ("batch", "sequence", 4)


@pytest.mark.parametrize(
    ("op_type", "attributes", "weights"),
    [
        ("MaxPool", {"kernel_shape": [1], "strides": [2], "ceil_mode": 1}, {}),
        (
            "AveragePool",
            {"kernel_shape": [1], "strides": [2], "ceil_mode": 1, "auto_pad": "SAME_UPPER"},
            {},
        ),
        (
            "ConvTranspose",
            {"strides": [2], "auto_pad": "SAME_UPPER", "output_padding": [1]},
            {"w": matrix(0, (1, 1, 3))},
        ),
        ("Resize", {}, {"roi": np.zeros(0, "f4"), "scales": np.array([1, 1, 1.3], "f4")}),
    ],
)
def test_a_size_that_onnx_and_onnxruntime_dispute_is_a_symbol(op_type, attributes, weights, onnx):
    node = Node(op_type, ["x", *weights], ["y"], attributes=attributes)
    start = model([node], [value("x", [1, 1, "W"])], [value("y", [1, 1, None])], weights)
    edited = edit.infer_shapes(edit.set_dims(edit.infer_shapes(start), {"W": 20}))
    assert isinstance(edited.graph.outputs["y"].type.shape[2], str)
    onnx.checker.check_model(lx.encode_model(edited), full_check=True)


POOL = Node(
    "MaxPool", ["x"], ["p"], attributes={"kernel_shape": [1], "strides": [2], "ceil_mode": 1}
)
SAME = {"strides": [2], "auto_pad": "SAME_UPPER", "output_padding": [1]}
DISPUTES = {
    "pool": (POOL, {}, 10),
    "transposed": (
        Node("ConvTranspose", ["x", "k"], ["p"], attributes=SAME),
        {"k": X[None, :1]},
        40,
    ),
    "resize": (Node("Resize", ["x", "", "s"], ["p"]), {"s": np.array([1, 1, 1.3], "f4")}, 26),
}


@pytest.mark.parametrize("case", DISPUTES)
def test_a_size_that_would_stop_onnxruntime_from_loading_is_refused(case, run_model):
    node, weights, width = DISPUTES[case]
    nodes, weights = (
        [node, Node("MatMul", ["p", "w"], ["y"])],
        {**weights, "w": matrix(0, (width, 2))},
    )
    start = model(nodes, [value("x", [1, 1, "W"])], [value("y", None)], weights)
    feed = {"x": np.ones((1, 1, 20), "f4")}
    run_model(lx.encode_model(start), feed)
    with pytest.raises(edit.EditError, match=r"will not load.*MatMul"):
        edit.set_dims(start, {"W": 20})
    with pytest.warns(UserWarning, match="will not load"):
        forced = edit.set_dims(start, {"W": 20}, force=True)
    with pytest.raises(Exception, match="Incompatible dimensions"):
        run_model(lx.encode_model(forced), feed)


@pytest.mark.parametrize(
    "declare",
    [
        lambda start: edit.infer_shapes(start),
        lambda start: edit.add_outputs(start, ["x"]),
        lambda start: edit.cut(start, ["x"], ["y"]),
    ],
)
def test_a_declaration_that_shows_onnxruntime_a_disputed_size_is_refused(declare):
    nodes = [
        Node("Abs", ["sizes"], ["target"]),  # `onnx` does not follow this
        Node("Reshape", ["flat", "target"], ["x"]),
        POOL,
        Node("MatMul", ["p", "w"], ["y"]),
    ]
    weights = {"sizes": np.array([1, 1, 20]), "w": matrix(0, (10, 2))}
    start = model(nodes, [value("flat", [20])], [value("y", [None] * 3)], weights)
    with pytest.raises(edit.EditError, match="will not load"):
        declare(start)


def test_a_disputed_size_is_refused_only_where_it_is_read():
    def measure(axis):
        nodes = [POOL, Node("Shape", ["p"], ["s"]), Node("Gather", ["s", "axis"], ["y"])]
        ends = [value("x", [1, 1, "W"])], [lx.ValueInfo("y", "int64[1]")]
        return edit.set_dims(model(nodes, *ends, {"axis": np.array([axis])}), {"W": 20})

    assert measure(0).graph.inputs["x"].type.shape == (1, 1, 20)
    with pytest.raises(edit.EditError, match="would fold 'y' to a wrong number"):
        measure(2)


def test_a_transposed_kernel_narrower_than_its_stride_has_a_size(run_model):
    attributes = {"strides": [3], "auto_pad": "SAME_UPPER"}
    nodes = [Node("ConvTranspose", ["x", "k"], ["y"], attributes=attributes)]
    start = model(nodes, [value("x", [1, 1, 7])], [value("y", None)], {"k": matrix(0, (1, 1, 1))})
    assert edit.infer_shapes(start).graph.outputs["y"].type.shape == (1, 1, 19)
    assert run_model(lx.encode_model(start), {"x": np.ones((1, 1, 7), "f4")})[0].shape == (1, 1, 19)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_size_of_0_beside_a_reshapes_minus_1_is_refused(allowzero):
    nodes = [
        Node("Shape", ["x"], ["rows"], attributes={"end": 1}),
        Node("Concat", ["rows", "rest"], ["target"], attributes={"axis": 0}),
        Node("Reshape", ["x", "target"], ["y"], attributes={"allowzero": allowzero}),
    ]
    start = model(nodes, [value("x", ["N", 2, 2])], [value("y", None)], {"rest": np.array([-1])})
    with pytest.raises(edit.EditError, match=r"cannot reshape \[0, 2, 2\] to \[0, -1\]"):
        edit.set_dims(start, {"N": 0})
