import pytest

import lazyonnx as lx
from lazyonnx import ops

FLOAT, DOUBLE, INT64 = lx.DataType.FLOAT, lx.DataType.DOUBLE, lx.DataType.INT64
MATRIX = lx.TensorType(FLOAT, [None, None])


@ops.operator(domain="mine")
class Custom:
    pass


@ops.operator("LinearClassifier", domain="ai.onnx.ml")
class Fitted:
    weights: list[float] = ops.attr("coefficients")
    classes: list[int] | None = ops.attr("classlabels_ints", default=None)


def interface(model):
    return {value.name: value.type for value in (*model.graph.inputs, *model.graph.outputs)}


def test_an_operator_that_declares_no_types_has_outputs_like_its_input():
    model = lx.export_model(Custom(), "name", producer_name="me")
    assert interface(model) == {"X": MATRIX, "Y": MATRIX}
    assert (model.graph.name, model.producer_name, model.opsets) == ("name", "me", {"mine": 1})


def test_a_redeclared_operator_has_the_counts_types_and_checks_of_the_built_in_one():
    model = lx.export_model(Fitted(weights=[1, 2], classes=[0, 1]))
    scores = lx.TensorType(lx.DataType.FLOAT, [None, 2])
    assert interface(model) == {"X": MATRIX, "Y": lx.TensorType(INT64, [None]), "Z": scores}
    with pytest.raises(lx.ValidationError, match="classlabels_ints"):
        lx.export_model(Fitted(weights=[1, 2]))


def test_inputs_and_outputs_can_be_named_and_typed():
    given = {"features": lx.TensorType(DOUBLE, ["N", 3])}
    model = lx.export_model(ops.Normalizer(), inputs=given, outputs=["unit"])
    assert interface(model) == {**given, "unit": lx.TensorType(FLOAT, ["N", 3])}
    maybe = {"maybe": lx.OptionalType(MATRIX)}
    assert interface(lx.export_model(Custom(), outputs=maybe)) == {"X": MATRIX, **maybe}


def test_to_graph_builds_the_model_and_it_is_validated():
    class Passing:
        def __init__(self, output):
            self.output = output

        def to_graph(self, builder):
            builder.input("x", MATRIX)
            builder.output(self.output, MATRIX)

    assert interface(lx.export_model(Passing("x"), "g")) == {"x": MATRIX}
    with pytest.raises(lx.ValidationError, match="undefined-output"):
        lx.export_model(Passing("y"), "g")
    with pytest.raises(TypeError, match="bare operator"):
        lx.export_model(Passing("x"), outputs=["y"])


@pytest.mark.parametrize(
    ("obj", "options", "words"),
    [
        (object(), {}, "to_graph"),
        (Custom, {}, "instance"),
        (Custom(), {"inputs": ["X"]}, "by name"),
    ],
)
def test_a_wrong_call_says_what_is_wanted(obj, options, words):
    with pytest.raises(TypeError, match=words):
        lx.export_model(obj, **options)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.Relu(), [(lx.DataType.FLOAT, (None, None))]),
        (ops.Less(), [(lx.DataType.BOOL, (None, None))]),
        (ops.Not(), [(lx.DataType.BOOL, (None, None))]),
        (ops.Shape(), [(lx.DataType.INT64, (2,))]),
        (ops.ArgMax(axis=1), [(lx.DataType.INT64, (None, 1))]),
        (ops.Split(num_outputs=2), [(lx.DataType.FLOAT, (None, None))] * 2),
    ],
)
def test_a_class_from_the_table_gets_inferred_output_types(onnx, op, expected):
    model = lx.export_model(op)
    assert [(value.type.dtype, value.type.shape) for value in model.graph.outputs] == expected
    onnx.checker.check_model(lx.encode_model(model), full_check=True)


@pytest.mark.parametrize("op", [ops.Expand(), ops.Conv(), ops.MaxPool(kernel_shape=[2, 2])])
def test_an_operator_that_takes_no_matrices_asks_for_its_inputs(op):
    with pytest.raises(ValueError, match="give inputs="):
        lx.export_model(op)


def test_inputs_that_contradict_a_class_from_the_table_are_refused():
    inputs = {name: lx.TensorType(lx.DataType.FLOAT, [2, 3]) for name in "AB"}
    with pytest.raises(ValueError, match="types that it takes"):
        lx.export_model(ops.MatMul(), inputs=inputs)
