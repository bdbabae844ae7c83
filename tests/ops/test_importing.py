import dataclasses

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops

ML = "ai.onnx.ml"
Kind = lx.AttributeType


def model_of(*nodes, opsets=None, **fields):
    opsets = {"": 13, ML: 1, "mine": 1} if opsets is None else opsets
    model = lx.Model(lx.Graph("g", nodes), opsets=opsets, **fields)
    return lx.decode_model(lx.encode_model(model))


def node(op_type, domain=ML, inputs=("x",), **attributes):
    return lx.Node(op_type, inputs, ["y"], name="n", domain=domain, attributes=attributes)


SCALER = node("Scaler", offset=[1.0], scale=[2.0])


@ops.operator(domain="mine")
class Boost:
    gain: float = ops.attr("g")
    label: str = ""

    def __post_init__(self):
        assert self.gain > 0, "no gain"


def test_known_operators_are_typed_and_others_raw_without_a_warning():
    cast = node("Cast", "ai.onnx", to=7)
    imported = lx.import_model(model_of(SCALER, node("Relu", ""), node("Scaler", "mine"), cast))
    assert [type(p) for p in imported.payloads] == [ops.Typed, ops.Typed, ops.Raw, ops.Typed]
    assert imported.payloads[0].op == ops.Scaler(offset=[1], scale=[2])
    assert imported.payloads[-1].op.to is lx.DataType.INT64
    assert [p.node.op_type for p in imported.payloads[1:3]] == ["Relu", "Scaler"]
    assert imported.warnings == []


def with_attributes(*attributes):
    return SCALER.replace(attributes=attributes)


@pytest.mark.parametrize(
    ("misfit", "words"),
    [
        (node("Scaler", sacle=[1.0]), "no attribute 'sacle'; did you mean 'scale'?"),
        (node("Scaler", scale=[1]), "is FLOATS, not INTS"),
        (node("Scaler", scale=[1.0], offset=[1.0, 2.0]), "one length"),
        (node("Scaler", inputs=["a", "b"]), "1 input, not 2"),
        (node("Normalizer", norm="L3"), "not 'L3'"),
        (node("Concat", ""), "needs the attribute 'axis'"),
        (node("Cast", "", to=1, saturate=0), "came in opset 19, but 13 is imported"),
        (node("TreeEnsemble"), "needs opset 5"),
        (with_attributes(*[lx.Attribute("scale", [1.0])] * 2), "twice"),
        (with_attributes(lx.Attribute("scale", [1.0]).replace(_i=1)), "does not hold just"),
        (with_attributes(lx.Attribute("scale", None, Kind.FLOATS, ref_attr_name="s")), "refers"),
        (node("Boost", "mine", g=-1.0), "no gain"),
    ],
)
def test_a_node_that_does_not_fit_stays_raw_and_says_why(misfit, words):
    imported = lx.import_model(model_of(SCALER, misfit), [Boost])
    (warning,) = imported.warnings
    assert warning.startswith(f"graph.node[1]: {misfit.op_type} 'n' stays raw: ")
    assert words in warning
    assert imported.payloads[1] == ops.Raw(imported.model.graph.nodes[1])
    assert len(list(imported.payloads)) == 2
    assert imported.warnings == [warning]


@pytest.mark.parametrize(
    ("opsets", "ir_version", "kind", "words"),
    [
        ({ML: 6}, 14, ops.Raw, "opset 6 is newer than 5"),
        ({"": 13}, 8, ops.Raw, "does not import its domain"),
        ({ML: 11}, 6, ops.Typed, ""),
    ],
)
def test_the_opset_decides_whether_a_class_applies(opsets, ir_version, kind, words):
    imported = lx.import_model(model_of(SCALER, opsets=opsets, ir_version=ir_version))
    assert type(imported.payloads[0]) is kind
    assert [words in warning for warning in imported.warnings] == [True] * bool(words)


def test_a_deprecated_operator_is_typed_with_a_warning():
    imported = lx.import_model(model_of(node("TreeEnsembleRegressor"), opsets={ML: 5}))
    assert isinstance(imported.payloads[0].op, ops.TreeEnsembleRegressor)
    assert "deprecated from opset 5" in imported.warnings[0]


def test_functions_and_training_info_are_noted():
    model = model_of(functions=[lx.Function("f")], training_info=[lx.TrainingInfo()])
    functions, training = lx.import_model(model).warnings
    assert "functions" in functions
    assert "training info" in training


def test_a_users_class_goes_before_the_built_in_one():
    @ops.operator("Scaler", domain=ML)
    class Mine:
        offset: list[float] = ops.attr()
        factor: list[float] = ops.attr("scale")

    model = model_of(SCALER, node("Boost", "mine", g=2.0))
    found = [payload.op for payload in lx.import_model(model, [Mine, Boost]).payloads]
    assert found == [Mine(offset=[1], factor=[2]), Boost(gain=2)]


def test_a_class_that_cannot_be_imported_is_refused_at_once():
    @ops.operator
    class Needy:
        note: str

    with pytest.raises(TypeError, match="needs a default"):
        lx.import_model(model_of(), [Needy])
    with pytest.raises(TypeError, match="not an operator"):
        lx.import_model(model_of(), [dict])


def test_only_the_payloads_asked_for_are_read():
    built = []

    @ops.operator(domain="mine")
    class Counted:
        def __post_init__(self):
            built.append(self)

    payloads = lx.import_model(model_of(*[node("Counted", "mine")] * 5), [Counted]).payloads
    assert (len(payloads), len(built)) == (5, 0)
    assert payloads[3].op is built[0]
    assert len(built) == 1


def test_a_visitor_sees_each_node_in_order():
    class Log(list):
        def visit_typed(self, index, payload):
            self.append((index, type(payload.op)))

        def visit_raw(self, index, node):
            self.append((index, node.op_type))

    lx.import_model(model_of(node("Relu", "mine"), SCALER)).visit(log := Log())
    assert log == [(0, "Relu"), (1, ops.Scaler)]


def test_a_change_keeps_all_else_in_the_node():
    attributes = [
        lx.Attribute("replaced_value_int64", 0),
        lx.Attribute("imputed_value_floats", [1.0], doc_string="medians"),
        lx.Attribute("replaced_value_float", np.nan),
    ]
    original = node("Imputer").replace(attributes=attributes, doc_string="fills gaps")
    payload = lx.import_model(model_of(original)).payloads[0]
    assert payload.replace(replaced_value_float=np.nan).to_node() is payload.node
    changed = payload.replace(imputed_value_floats=[2, 3]).to_node()
    attributes[1] = attributes[1].replace(value=[2, 3])
    assert changed == original.replace(attributes=attributes)
    assert (
        "replaced_value_float" not in payload.replace(replaced_value_float=0).to_node().attributes
    )
    with pytest.raises(ValueError, match="alternatives"):
        payload.replace(imputed_value_int64s=[1])


def test_a_payload_can_take_another_operator():
    payload = lx.import_model(model_of(SCALER)).payloads[0]
    changed = dataclasses.replace(payload, op=ops.Cast(to=1)).to_node()
    assert changed == node("Cast", None, to=1)
