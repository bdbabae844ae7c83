"""The flags of `edit` that change the interface or the structure, and `split` and `merge`."""

import os

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import X, branching, graph, layers, matrix, model, value

TYPES = lx.DataType


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def edited(cli):
    def run(start, flags):
        lx.save(start, "m.onnx")
        outcome = cli("edit", "m.onnx", "-o", "out.onnx", *flags.split())
        assert outcome.status == 0, outcome.err
        return lx.open("out.onnx")

    return run


def names(values):
    return [each.name for each in values]


def old_model():
    """Of IR version 3, in which a graph lists its weights among its inputs, and so does a body."""
    flags = [value("i", (), TYPES.INT64), value("on", (), TYPES.BOOL)]
    inner = graph([Node("Mul", ["s", "k"], ["t"])], [*flags, "s", "k"], [flags[1], "t"], {"k": X})
    loop = Node("Loop", ["trips", "", "x"], ["y"], attributes={"body": inner})
    inputs = ["x", value("trips", (), TYPES.INT64)]
    body = graph([loop], inputs, ["y"], {"trips": np.array(1)})
    return lx.Model(body, opsets={"": 8}, ir_version=3)


def test_added_outputs_have_inferred_types_and_may_be_renamed(edited, run_model):
    result = edited(layers(), "--add-output h* --add-output a --add-output y --rename a=b")
    assert result.graph.outputs == [*map(value, ["y", "h1", "h2", "b"])]
    assert lx.validate(result) == [] and not result.graph.value_info
    np.testing.assert_allclose(run_model("out.onnx", {"x": X})[1], X @ matrix(1), atol=1e-5)


def test_an_added_output_keeps_its_notes_and_gets_its_true_type():
    stale = [value("a", (7,)).replace(doc_string="why")]
    start = layers().replace(graph=layers().graph.replace(value_info=stale))
    assert edit.add_outputs(start, ["a"]).graph.outputs[1] == value("a").replace(doc_string="why")


def test_an_output_of_unknown_type_has_none_and_still_runs(cli, run_model):
    nodes = [Node("Inverse", ["x"], ["h"], domain="com.microsoft"), Node("Neg", ["h"], ["y"])]
    lx.save(model(nodes).replace(opsets={"": 21, "com.microsoft": 1}), "m.onnx")
    assert "no type is known for 'h'" in cli("edit", "m.onnx", "-o", "m.onnx", "--add-output=h").err
    assert np.array_equal(run_model("m.onnx", {"x": np.eye(4, dtype="f4")})[1], np.eye(4))


def test_one_output_takes_the_place_of_another(edited):
    result = edited(layers(), "--remove-output y --add-output a --prune")
    assert names(result.graph.outputs) == ["a"] and names(result.graph.nodes) == ["first", "relu"]


def test_a_frozen_input_is_a_weight(edited, run_model):
    np.save("c.npy", np.array(1))
    result = edited(branching(), "--freeze-input c=c.npy --cast --inline-functions")
    assert names(result.graph.inputs) == ["x"] and not result.functions
    np.testing.assert_allclose(run_model("out.onnx", {"x": X})[0], 2 * X @ matrix(3), atol=1e-5)


def test_python_values_take_the_inputs_type_and_replace_its_default():
    weights = edit.freeze_inputs(old_model(), {"trips": 2, "x": X.tolist()}).graph.initializers
    assert [(w.dtype, w.shape) for w in weights.values()] == [
        (TYPES.INT64, ()),
        (TYPES.FLOAT, (2, 4)),
    ]
    with pytest.raises(edit.EditError, match="cast=True converts it"):
        edit.freeze_inputs(old_model(), {"trips": 1.5})


def test_hidden_weights_raise_the_ir_version(edited, run_model):
    result = edited(old_model(), "--hide-weight-inputs")
    assert names(result.graph.inputs) == ["x"] and result.ir_version == 4
    assert np.array_equal(run_model("out.onnx", {"x": X}), [X * X])


def test_the_ir_version_goes_as_low_as_the_content_allows(edited):
    start = layers().replace(opsets={"": 13})
    assert [edited(start, f"--ir-version {n}").ir_version for n in (7, 11)] == [7, 11]
    assert edited(start, "--ir-version 6 --force").ir_version == 6


def test_node_names_become_unique_as_validate_advises(cli, edited, run_model):
    steps = zip("xabc", "abcy", ["n", "n", "n_0", "n"], strict=True)
    start = model([Node("Neg", [a], [b], name=name) for a, b, name in steps])
    assert names(edited(start, "--unique-node-names").graph.nodes) == ["n", "n_1", "n_0", "n_2"]
    assert "--unique-node-names" in cli("validate", "m.onnx").out
    assert np.array_equal(run_model("out.onnx", {"x": X}), [X])


def test_a_dynamic_batch_can_be_fixed_again(edited):
    static = edit.set_dims(layers(), {"N": 1})
    assert edited(static, "--dynamic-batch B").graph.outputs == [value("y", ("B", 4))]
    assert edited(static, "--dynamic-batch B --set-dim B=8").graph.outputs == [value("y", (8, 4))]


def noted(field, **changes):
    start = layers().replace(opsets={"": 13})
    children = lx.Graph.__dict__[field].children(start.graph)
    changed = [*children[:-1], children[-1].replace(**changes)]
    return start.replace(graph=start.graph.replace(**{field: changed}))


@pytest.mark.parametrize(
    ("start", "flags", "message"),
    [
        (layers(), "--add-output h11", "no value named 'h11'; did you mean 'h1'?"),
        (layers(), "--add-output q*", "no value named 'q*'"),
        (branching(), "--add-output t", "'t' is inside a subgraph of If"),
        (layers(), "--remove-output yy", "did you mean 'y'?"),
        (layers(), "--remove-output y", "at least one output"),
        (layers(), "--freeze-input xx=v.npy", "did you mean 'x'?"),
        (layers(), "--freeze-input x=v.npy", "its value is DOUBLE [2, 4]; --cast converts it"),
        (branching(), "--freeze-input c=v.npy --cast", "'c' is BOOL [], but its value is DOUBLE"),
        (layers(), "--dynamic-batch 8", "--set-dim N=8"),
        (layers(), "--ir-version 99", "must be from 3 to"),
        (layers(), "--ir-version 9", "the model has opset 21 of ai.onnx, which needs 10; --force"),
        (noted("nodes", metadata={"k": "v"}), "--ir-version 9", "node 'softmax' has metadata"),
        (
            noted("initializers", dtype=TYPES.FLOAT8E5M2, shape=[64]),
            "--ir-version 8",
            "tensor 'w2' has the element type FLOAT8E5M2, which needs 9",
        ),
    ],
)
def test_a_refused_edit_names_the_cause_and_writes_nothing(cli, start, flags, message):
    lx.save(start, "m.onnx")
    np.save("v.npy", X.astype("f8"))
    status, _, error = cli("edit", "m.onnx", "-o", "out.onnx", *flags.split())
    assert status == 2 and message in error and not os.path.exists("out.onnx")


def test_each_stage_has_a_data_file_of_its_own_and_they_merge_again(cli, run_model):
    weights = {"w1": matrix(1, (4, 1024)), "w2": matrix(2, (1024, 4))}
    lx.save(model(layers().graph.nodes, weights=weights), "m.onnx", weights="external")
    outcome = cli("split", "m.onnx", "--after", "relu", "-o", "a.onnx", "b.onnx")
    assert outcome == (0, "", "lazyonnx: the first stage gives the second 'a'\n")
    assert [os.path.getsize(f"{name}.onnx.data") for name in "ab"] == [16384, 16384]
    outcome = cli("merge", "a.onnx", "b.onnx", "-o", "c.onnx", "--connect=a=a", "--keep-output=a")
    assert "c.onnx takes 'x' and gives 'a', 'y'" in outcome.err
    assert np.array_equal(run_model("c.onnx", {"x": X})[1:], run_model("m.onnx", {"x": X}))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("split m.onnx --after rellu -o a.onnx b.onnx", "did you mean 'relu'?"),
        ("split m.onnx --after relu -o a.onnx ./a.onnx", "two different files"),
        ("split m.onnx --after relu -o a.onnx m.onnx", "a file of the model itself"),
        ("split m.onnx --after relu -o a.onnx none/b.onnx", "none: "),
        ("split m.onnx --after relu -o a.onnx .", "is a folder"),
        ("split m.onnx --after relu -o a.onnx b.onnx --data-name w", "two different folders"),
        ("merge m.onnx m.onnx -o a.onnx --connect y=xx", "did you mean 'x'?"),
    ],
)
def test_a_refused_split_or_merge_writes_nothing(cli, command, message):
    lx.save(layers(), "m.onnx")
    status, _, error = cli(*command.split())
    assert status == 2 and message in error and os.listdir() == ["m.onnx"]
