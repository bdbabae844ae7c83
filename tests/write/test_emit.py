"""`emit`, subgraphs, opsets and the graph rules, on both builders."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops

FLOAT, ML = lx.DataType.FLOAT, "ai.onnx.ml"
SCALER = ops.Scaler(offset=[1], scale=[2])
TENSORS = ops.LabelEncoder(keys_tensor=np.ones(1), values_tensor=np.ones(1))
OLD_LABELS = ops.LabelEncoder(classes_strings=["a"])


@ops.operator(domain="mine", since=2)
class Custom:
    extra: int = ops.attr(default=0, since=7)


@pytest.fixture(params=["GraphBuilder", "ModelWriter"])
def make(request, tmp_path):
    """`make(fill)` is the model of a builder that has the input x, after `fill(builder)`."""

    def make(fill, **options):
        if request.param == "GraphBuilder":
            builder = lx.GraphBuilder("g", **options)
            builder.input("x", FLOAT, [1, 1])
            fill(builder)
            return builder.build()
        with lx.ModelWriter(tmp_path / "m.onnx", "g", **options) as writer:
            writer.input("x", FLOAT, [1, 1])
            fill(writer)
        return lx.open(tmp_path / "m.onnx")

    return make


def emitting(*operators):
    return lambda builder: [builder.emit(op, ["x"]) for op in operators]


@pytest.mark.parametrize(
    ("operators", "pinned", "opsets"),
    [
        ([], None, {"": 21}),
        ([SCALER], None, {ML: 3}),
        ([SCALER, ops.Identity()], {ML: 1}, {"": 21, ML: 1}),
        ([ops.Cast(to=FLOAT)], {"ai.onnx": 13}, {"": 13}),
        ([ops.Cast(to=FLOAT, round_mode="down")], None, {"": 24}),
        ([ops.Cast(to=lx.DataType.INT2)], None, {"": 25}),
        ([TENSORS, ops.TreeEnsembleRegressor()], None, {ML: 4}),
        ([SCALER, OLD_LABELS], None, {ML: 1}),
        ([Custom()], None, {"mine": 2}),
        ([Custom(extra=1)], None, {"mine": 7}),
    ],
)
def test_opsets_follow_from_the_operators(make, operators, pinned, opsets):
    assert make(emitting(*operators), opsets=pinned).opsets == opsets


@pytest.mark.parametrize(
    ("operators", "pinned", "words"),
    [
        ([TENSORS], {ML: 3}, "LabelEncoder needs ai.onnx.ml opset 4 or later, but opsets= pins"),
        ([ops.TreeEnsembleRegressor()], {ML: 5}, "opset 4 or earlier, but opsets= pins it to 5"),
        ([TENSORS, OLD_LABELS], None, "opset 4 or later, but LabelEncoder needs .* 1 or earlier"),
    ],
)
def test_an_opset_conflict_is_an_error(make, operators, pinned, words):
    with pytest.raises(ValueError, match=words):
        make(emitting(*operators), opsets=pinned)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((SCALER, ["x", "x"]), ValueError, "1 input, not 2"),
        ((SCALER, ["x"], ["a", "b"]), ValueError, "1 output, not 2"),
        ((ops.Concat(axis=0), []), ValueError, "1 or more inputs, not 0"),
        ((ops.FeatureVectorizer(inputdimensions=[1, 1]), ["x"]), ValueError, "2 inputs"),
        ((SCALER, "x"), TypeError, "a list of str"),
        ((ops.Scaler, ["x"]), TypeError, "pass an instance"),
        (("Scaler", ["x"]), TypeError, "not an operator"),
    ],
)
def test_emit_refuses_a_wrong_call(make, arguments, error, words):
    with pytest.raises(error, match=words):
        make(lambda builder: builder.emit(*arguments))


def test_fresh_names_are_unique_across_subgraphs_which_bring_their_opsets(make, run_model):
    def fill(builder):
        builder.node("Neg", ["x"], ["Scaler_0"])
        branches = {}
        for name in ("then_branch", "else_branch"):
            branch = builder.subgraph(name)
            branch.output(*branch.emit(SCALER, ["Scaler_0"]), FLOAT)
            branches[name] = branch.build()
        chosen = builder.emit(ops.If(**branches), [builder.initializer("flag", True)])
        builder.output(*builder.emit(SCALER, chosen), FLOAT, [1, 1])

    model = make(fill)
    names = [name for node in model.graph.walk() for name in node.outputs]
    assert len(set(names)) == len(names) == 5
    assert run_model(lx.encode_model(model), {"x": np.float32([[3]])})[0] == -18


def test_fresh_names_avoid_those_in_a_graph_that_was_built_elsewhere(make):
    body = lx.Graph("b", [lx.Node("Neg", ["x"], ["Neg_0"])], [], [lx.ValueInfo("Neg_0")])

    def fill(builder):
        builder.node("Op", attributes={"body": body})
        builder.node("Neg", ["x"])

    with pytest.warns(UserWarning, match="unknown-operator"):
        assert make(fill).graph.nodes[1].outputs == ("Neg_1",)


def test_parts_may_come_in_any_order_but_nodes_may_not(make):
    def fill(builder):
        builder.output("y", FLOAT, [1, 1])
        builder.node("Add", ["late", "w"], ["y"])
        builder.initializer("w", np.ones(1, np.float32))
        builder.input("late", FLOAT, [1, 1])
        builder.input("w", FLOAT, [1])

    assert lx.validate(make(fill)) == []


CERTAIN = [
    (lambda b: b.node("Neg", ["x"], ["x"]), "assigned-twice"),
    (lambda b: b.node("Split", ["x"], ["a", "a"]), "assigned-twice"),
    (lambda b: b.initializer(*b.node("Neg", ["x"]), np.ones(1)), "assigned-twice"),
    (lambda b: [b.node("Neg", ["a"]), b.node("Neg", ["x"], ["a"])], "defined-later"),
    (lambda b: [b.node("Neg", ["a"], ["b"]), b.node("Neg", ["b"], ["a"])], "cycle"),
    (lambda b: b.node("Neg", ["a"], ["a"]), "cycle"),
    (lambda b: b.input("x", FLOAT, []), "duplicate-input"),
    (lambda b: [b.output("x", FLOAT, []) for _ in "12"], "duplicate-output"),
    (lambda b: [b.initializer("w", np.ones(1)) for _ in "12"], "duplicate-initializer"),
    (lambda b: b.output("x", FLOAT), "missing-rank"),
]
AT_THE_END = [
    (lambda b: b.node("Neg", ["nothing"]), "undefined-input"),
    (lambda b: b.output("nothing", FLOAT, []), "undefined-output"),
    (lambda b: b.node("Op", ["x"], domain="mine"), "missing-opset"),
    (lambda b: b.node("Cast", ["x"]), "operator"),
    (lambda b: b.initializer("w", lx.Tensor("w", FLOAT, [2], b"")), "tensor-data"),
]


@pytest.mark.parametrize(("fill", "code"), CERTAIN + AT_THE_END)
def test_an_invalid_model_is_neither_built_nor_committed(make, tmp_path, fill, code):
    with pytest.raises(lx.ValidationError) as caught:
        make(fill)
    assert [problem.code for problem in caught.value.problems] == [code]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("fill", [fill for fill, _ in CERTAIN])
def test_the_writer_raises_at_once_for_what_is_certain(tmp_path, fill):
    writer = lx.ModelWriter(tmp_path / "m.onnx")
    writer.input("x", FLOAT, [1])
    with pytest.raises(lx.ValidationError):
        fill(writer)
    with pytest.raises(ValueError, match="has failed"):
        writer.node("Neg", ["x"])
    assert list(tmp_path.iterdir()) == []


def test_the_builder_reports_every_problem_at_once():
    builder = lx.GraphBuilder("")
    builder.node("Neg", ["a"], ["b"])
    builder.output("c", FLOAT)
    with pytest.raises(lx.ValidationError) as caught:
        builder.build()
    assert len(caught.value.problems) == 4
