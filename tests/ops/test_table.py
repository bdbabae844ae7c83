"""The classes that are made from the schema table."""

import dataclasses
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops
from lazyonnx.schema import operator_names

FLOAT, INT64 = lx.DataType.FLOAT, lx.DataType.INT64


def emitted(*steps, opset=None):
    """The opset and the nodes' attributes, for steps of an operator and its inputs and outputs."""
    builder = lx.GraphBuilder(opsets=opset and {"": opset})
    builder.output(builder.input("x", FLOAT, [2, 2]), FLOAT, [2, 2])
    for op, inputs, *outputs in steps:
        builder.emit(op, ["x" * (name == "x") for name in inputs], *outputs)
    model = builder.build()
    nodes = model.graph.nodes
    return model.opsets[""], *({a.name: a.value for a in n.attributes.values()} for n in nodes)


def imported(node, opset, operators=ops.STANDARD):
    return lx.import_model(lx.Model(lx.Graph("g", [node]), opsets={"": opset}), operators)


def test_the_stub_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "generate_stub.py"))
    assert generator["STUB"].read_text("ascii") == generator["stub"]()


def test_every_standard_operator_has_a_public_frozen_class():
    assert [kind.__name__ for kind in ops.STANDARD] == operator_names("")
    for kind in ops.STANDARD:
        assert getattr(ops, kind.__name__) is kind
        assert kind.__name__ in dir(ops)
        assert kind.__dataclass_params__.frozen and kind.__doc__
    assert not hasattr(ops, "Rellu")


def test_an_instance_is_checked_comparable_and_survives_pickling():
    conv = ops.Conv(kernel_shape=np.array([3, 3]))
    assert (conv.kernel_shape, conv.group, conv.auto_pad, conv.pads) == ([3, 3], 1, "NOTSET", None)
    assert pickle.loads(pickle.dumps(conv)) == conv != dataclasses.replace(conv, group=2)
    for wrong in ({"kernel": [3]}, {"group": 1.5}):
        with pytest.raises(TypeError):
            ops.Conv(**wrong)
    with pytest.raises(TypeError, match="kernel_shape"):
        ops.MaxPool()
    with pytest.raises(ValueError, match="auto_pad is one of 'NOTSET', 'SAME_UPPER'"):
        ops.Conv(auto_pad="SAME")


def test_classes_are_made_on_use_and_a_star_import_brings_none():
    code = """
import sys
from lazyonnx.ops import *
from lazyonnx.ops import Conv, table
assert "Optional" not in globals() and "Relu" not in table._made and "numpy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("step", "pin", "expected"),
    [
        ((ops.LeakyRelu(alpha=2), "x"), None, (21, {"alpha": 2.0})),
        ((ops.Conv(group=1), "xx"), None, (21, {})),
        ((ops.RMSNormalization(), "xx"), None, (23, {})),
        ((ops.ReduceMean(), "xx"), None, (21, {})),
        ((ops.ReduceMean(axes=[1]), "x"), None, (17, {"axes": (1,)})),
        ((ops.ScatterND(reduction="mean"), "xxx"), None, (29, {"reduction": "mean"})),
        ((ops.Clip(), "x-x"), None, (21, {})),
        ((ops.Clip(min=0), "x"), None, (10, {"min": 0.0})),
        ((ops.Scatter(), "xxx"), None, (10, {})),
        ((ops.DFT(axis=1), "x"), None, (19, {})),
        ((ops.Softmax(), "x"), 11, (11, {"axis": -1})),
        ((ops.Softmax(axis=1), "x"), 11, (11, {})),
        ((ops.Split(), "x", 2), None, (21, {"num_outputs": 2})),
        ((ops.Split(), "x", 2), 13, (13, {})),
        ((ops.Split(), "xx", 2), None, (21, {})),
        ((ops.GridSample(mode="cubic"), "xx"), 16, (16, {"mode": "bicubic"})),
        ((ops.GridSample(mode="bicubic"), "xx"), None, (21, {"mode": "cubic"})),
        (
            (ops.QuantizeLinear(output_dtype=lx.DataType.INT2), "xx"),
            None,
            (25, {"output_dtype": 26}),
        ),
    ],
)
def test_an_operator_takes_the_nearest_opset_that_it_fits(step, pin, expected):
    assert emitted(step, opset=pin) == expected


def test_an_old_form_takes_along_the_operators_that_mean_the_same_there():
    assert emitted((ops.Relu(), "x"), (ops.Squeeze(axes=[0]), "x"))[0] == 12
    with pytest.raises(ValueError, match=r"Softmax needs ai\.onnx opset 13 or later, but Squeeze"):
        emitted((ops.Softmax(axis=0), "x"), (ops.Squeeze(axes=[0]), "x"))


@pytest.mark.parametrize(
    ("step", "pin", "words"),
    [
        ((ops.ReduceMean(axes=[1]), "x"), 18, "'axes' became an input in opset 18; opsets= pins"),
        ((ops.ReduceMean(axes=[1]), "xx"), None, "'axes' became an input"),
        ((ops.Gelu(), "x"), 17, "opset 20 or later, but opsets= pins it to 17"),
        ((ops.Pad(mode="wrap"), "xx"), 18, "its mode 'wrap' came in opset 19"),
        ((ops.Conv(), "x"), None, "2 to 3 inputs, not 1"),
        ((ops.Conv(), "x-"), None, r"input 1 \(W\) is required"),
        ((ops.Optional(), ""), None, "an input, or else a type"),
        ((ops.LinearAttention(q_num_heads=1, kv_num_heads=1), "xxx-x"), None, r"5 \(beta\)"),
        ((ops.Resize(), "x"), None, "needs scales or sizes"),
        ((ops.GroupNormalization(num_groups=1), "xxx"), 18, "deprecated"),
        ((ops.BatchNormalization(), "xxxxx", 2), None, "1 or 3 outputs, not 2"),
    ],
)
def test_an_operator_that_fits_no_allowed_opset_is_refused(step, pin, words):
    with pytest.raises(ValueError, match=words):
        emitted(step, opset=pin)


def test_a_default_that_an_old_version_cannot_follow_is_refused():
    emitted((ops.RoiAlign(coordinate_transformation_mode="output_half_pixel"), "xxx"), opset=13)
    with pytest.raises(ValueError, match="is 'output_half_pixel', not 'half_pixel'"):
        emitted((ops.RoiAlign(), "xxx"), opset=13)


def test_every_class_is_imported_whichever_are_named():
    node = lx.Node("Relu", ["x"], ["y"])
    for operators in ((), [ops.Conv], [ops.Relu], ops.STANDARD):
        assert imported(node, 21, operators).payloads[0] == ops.Typed(ops.Relu(), node)
    assert imported(node, 99).payloads[0] == ops.Raw(node)

    @ops.operator("Relu")
    class Mine:
        pass

    assert imported(node, 21, [*ops.STANDARD, Mine]).payloads[0].op == Mine()


def test_an_imported_node_has_the_defaults_of_its_opset():
    node = lx.Node("Softmax", ["x"], ["y"])
    old, new = (imported(node, opset).payloads[0] for opset in (11, 13))
    assert (old.op.axis, new.op.axis) == (1, -1)
    assert old.to_node() is new.to_node() is node
    assert old.replace(axis=-1).to_node().attributes["axis"].value == -1
    assert ops.Typed(new.op, node).to_node().attributes["axis"].value == -1
    assert new.replace(axis=1).to_node().attributes["axis"].value == 1


def test_a_change_that_the_models_opset_cannot_hold_is_refused():
    payload = imported(lx.Node("ReduceMean", ["x"], ["y"]), 18).payloads[0]
    with pytest.raises(ValueError, match="does not fit opset 18"):
        payload.replace(axes=[0]).to_node()
    for absent in (ops.Gelu(), ops.Scatter()):
        with pytest.raises(ValueError, match="does not fit opset 18, which lacks it"):
            dataclasses.replace(payload, op=absent).to_node()


def test_split_has_as_many_outputs_as_it_says():
    with pytest.raises(ValueError, match="2 outputs, which is not its num_outputs"):
        lx.GraphBuilder().emit(ops.Split(num_outputs=3), ["x"], 2)


@pytest.mark.parametrize(
    ("node", "opset", "kind", "words"),
    [
        (lx.Node("Squeeze", ["x", "axes"], ["y"]), 11, ops.Raw, "1 input, not 2"),
        (lx.Node("Gelu", ["x"], ["y"]), 17, ops.Raw, "needs opset 20"),
        (lx.Node("Scatter", ["x", "i", "u"], ["y"]), 13, ops.Typed, "deprecated from opset 11"),
    ],
)
def test_a_node_that_does_not_fit_its_opset_is_explained(node, opset, kind, words):
    found = imported(node, opset)
    assert isinstance(found.payloads[0], kind)
    assert [words in warning for warning in found.warnings] == [True]


def test_every_backend_node_is_typed_and_is_emitted_as_the_same_operator(backend_cases):
    seen = set()
    for case in backend_cases:
        if len(case.model.graph.node) > 1 or case.model.graph.node[0].domain:
            continue
        model = lx.decode_model(case.model.SerializeToString())
        (payload,) = lx.import_model(model, ops.STANDARD).payloads
        if case.name == "test_scan_sum":  # the form of opset 8 has no class
            continue
        assert isinstance(payload, ops.Typed), case.name
        assert payload.to_node() is payload.node
        builder = lx.GraphBuilder(opsets=model.opsets).subgraph("g")
        builder.emit(payload.op, payload.node.inputs, payload.node.outputs)
        again = model.replace(graph=builder.build())
        assert lx.import_model(again, ops.STANDARD).payloads[0].op == payload.op, case.name
        seen.add(type(payload.op))
    assert len(seen) >= 195
