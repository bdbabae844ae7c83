import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.ir.devices import NodeDeviceConfiguration, ShardingSpec
from tests.edit.models import (
    X,
    branch,
    branching,
    call,
    function,
    graph,
    layers,
    matrix,
    model,
    outputs_of,
    reread,
)


def shadowing():
    """The loop's body has an `x` of its own, and captures `h`."""
    body = graph([Node("Add", ["x", "h"], ["sum"])], ["x"], ["sum"])
    nodes = [Node("Relu", ["x"], ["h"]), Node("Scan", ["x"], ["y"], attributes={"body": body})]
    return model(nodes)


def test_a_value_is_renamed_at_every_use_and_declaration():
    renamed = reread(edit.rename(branching(), {"h": "hidden", "w": "W", "x": "X", "y": "Y"})).graph
    otherwise, then = renamed.nodes[1].subgraphs()
    assert (renamed.nodes[0].inputs, outputs_of(renamed)) == (("X",), ["hidden", "Y"])
    assert then.nodes[0].inputs == ("hidden", "W")
    assert otherwise.nodes[1].inputs == ("hidden", "k")
    assert list(renamed.initializers) == ["W"]
    declared = (*renamed.inputs, *renamed.value_info, *renamed.outputs)
    assert [value.name for value in declared] == ["X", "c", "hidden", "Y"]


@pytest.mark.parametrize("condition", [True, False])
def test_a_renamed_model_computes_the_same(run_model, condition):
    renamed = edit.rename(branching(), {"h": "w", "w": "h", "x": "X", "k": "K", "out": "result"})
    (before,) = run_model(lx.encode_model(branching()), {"x": X, "c": np.array(condition)})
    (after,) = run_model(lx.encode_model(renamed), {"X": X, "c": np.array(condition)})
    assert np.array_equal(before, after)


def test_an_inner_value_that_shadows_the_name_keeps_it():
    renamed = edit.rename(shadowing(), {"x": "z", "h": "g"}).graph
    (body,) = renamed.nodes[1].subgraphs()
    assert renamed.nodes[1].inputs == ("z",)
    assert (body.inputs[0].name, body.nodes[0].inputs) == ("x", ("x", "g"))


def test_a_function_keeps_its_own_value_of_the_main_graphs_name():
    twice = function("F", [Node("Relu", ["in"], ["y"]), Node("Neg", ["y"], ["out"])])
    start = model([call("F", "x", "y")], functions=[twice])
    assert edit.rename(start, {"y": "z"}).functions == start.functions
    assert edit.rename(start, {"out": "o"}).functions[0].outputs == ("o",)


def test_a_name_that_only_branches_have_is_renamed_in_each():
    side = graph([Node("Relu", ["x"], ["t"])], outputs=["t"])
    renamed = edit.rename(model([branch("x", "y", side, side)]), {"t": "u"})
    for subgraph in renamed.graph.nodes[0].subgraphs():
        assert (outputs_of(subgraph), subgraph.outputs[0].name) == (["u"], "u")


@pytest.mark.parametrize(
    "names",
    [{"h": "w"}, {"h": "x"}, {"h": "k"}, {"k": "h"}, {"k": "c"}, {"h": "n", "w": "n"}, {"h": ""}],
    ids=str,
)
def test_a_collision_in_any_scope_is_refused(names):
    with pytest.raises(edit.EditError, match="cannot rename"):
        edit.rename(branching(), names)


def test_a_name_freed_outside_is_still_taken_by_its_shadow():
    with pytest.raises(edit.EditError, match="'h' to 'x'"):
        edit.rename(shadowing(), {"x": "z", "h": "x"})


def test_sibling_branches_may_share_a_new_name():
    renamed = edit.rename(branching(), {"t": "e"})
    assert [g.outputs[0].name for g in renamed.graph.nodes[1].subgraphs()] == ["e", "e"]


@pytest.mark.parametrize(("typed", "near"), [("w11", "w1"), ("inn", "in")])
def test_a_missing_name_suggests_near_ones(typed, near):
    start = layers().replace(functions=branching().functions)
    with pytest.raises(KeyError, match=f"did you mean '{near}'"):
        edit.rename(start, {typed: "new"})


def test_sparse_weights_annotations_shardings_and_training_follow():
    sparse = lx.SparseTensor(lx.Tensor.from_array([1.0], "s"), lx.Tensor.from_array([0]), [4])
    spread = NodeDeviceConfiguration(sharding_spec=[ShardingSpec(tensor_name="w")])
    note = lx.TensorAnnotation(tensor_name="w", quant_parameter_tensor_names={"SCALE": "s"})
    step = graph([Node("Neg", ["w"], ["next"])], outputs=["next"])
    start = model(
        [Node("Sum", ["x", "w", "s"], ["y"], device_configurations=[spread])],
        weights={"w": matrix(0)},
        sparse_initializers=[sparse],
        quantization_annotation=[note],
    ).replace(training_info=[lx.TrainingInfo(algorithm=step, update_binding={"w": "next"})])
    renamed = reread(edit.rename(start, {"w": "W", "s": "S", "next": "Next"}))
    (note,), (training,) = renamed.graph.quantization_annotation, renamed.training_info
    assert renamed.graph.sparse_initializers[0].name == "S"
    assert (note.tensor_name, dict(note.quant_parameter_tensor_names)) == ("W", {"SCALE": "S"})
    assert renamed.graph.nodes[0].device_configurations[0].sharding_spec[0].tensor_name == "W"
    assert training.algorithm.nodes[0].inputs == ("W",)
    assert dict(training.update_binding) == {"W": "Next"}


def test_renaming_there_and_back_keeps_unknown_fields():
    node = b"\x0a\x01x\x12\x01y\x22\x04Relu\xf8\x07\x2a"
    data = b"\x08\x0a\x3a" + bytes([len(node) + 5, 0x0A, len(node)]) + node + b"\xf8\x07\x01"
    there = reread(edit.rename(lx.decode_model(data), {"y": "z"}))
    assert there.graph.nodes[0].outputs == ("z",)
    assert lx.encode_model(edit.rename(there, {"z": "y"})) == data
