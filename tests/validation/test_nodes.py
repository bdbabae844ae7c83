import pytest

import lazyonnx as lx

Kind, ML = lx.AttributeType, "ai.onnx.ml"
FLOAT = lx.DataType.FLOAT
ALPHA = lx.Attribute("alpha", 1.0)


@pytest.mark.parametrize(
    ("attribute", "code"),
    [
        (ALPHA, "duplicate-attribute"),
        (ALPHA.replace(name=""), "missing-name"),
        (ALPHA.replace(name="b", _type=None), "attribute-type"),
        (ALPHA.replace(name="b", _type=Kind.INT), "attribute-type"),
        (ALPHA.replace(name="b", _ints=[1]), "attribute-type"),
        (ALPHA.replace(name="b", _type=Kind.GRAPH, _f=None), "attribute-type"),
        (lx.Attribute("b", None, Kind.INT, ref_attr_name="c"), "attribute-reference"),
        (ALPHA.replace(name="b", _f=None), None),
        (lx.Attribute("b", [], Kind.INTS), None),
    ],
)
def test_attributes_are_unique_and_hold_their_declared_type(graph, places, attribute, code):
    node = lx.Node("Op", ["x"], ["y"]).replace(attributes=[ALPHA, attribute])
    assert places(graph(node)) == [(code, "graph.node[0].attribute[1]")] * bool(code)


def test_a_node_has_an_operator_and_some_value(graph, places):
    found = places(graph(lx.Node("", ["x"], ["y"]), lx.Node("Op")))
    assert found == [("missing-name", "graph.node[0]"), ("empty-node", "graph.node[1]")]


def test_a_domain_without_an_import_is_reported_once(graph, places):
    nodes = [lx.Node("Op", ["x"], [name], domain="mine") for name in "ay"]
    nodes.append(lx.Node("Op", ["x"], ["b"], domain="ai.onnx"))
    assert places(graph(*nodes)) == [("missing-opset", "graph.node[0]")]
    assert places(graph(outputs="x"), opsets={}) == [("missing-opset", "opset_import")]
    assert places(graph(nodes[-1], outputs="b"), opsets={}, ir_version=2) == []


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "opsets", "words"),
    [
        ("Scaler", ["x"], {"sacle": [1.0]}, {ML: 1}, "did you mean 'scale'"),
        ("Scaler", ["x"], {"scale": [1.0], "offset": [1.0, 2.0]}, {ML: 1}, "one length"),
        ("Scalar", ["x"], {}, {ML: 1}, "no such operator; did you mean 'Scaler'"),
        ("TreeEnsembleRegressor", ["x"], {}, {ML: 5}, "deprecated"),
        ("TreeEnsemble", ["x"], {}, {ML: 3}, "needs opset 5"),
        ("Gather", ["x"], {}, {"": 21}, "2 inputs, not 1"),
        ("Gather", ["x", ""], {}, {"": 21}, "is required"),
        ("Reshape", ["x", "x"], {"allowzero": 1}, {"": 13}, "came in opset 14"),
        ("Reshape", ["x"], {"shape": [1]}, {"": 1}, None),
        ("Identity", ["x"], {"__tool": 1}, {"": 21}, None),
        ("Identity", ["x"], {"novelty": 1}, {"": 99}, None),
    ],
)
def test_a_typed_operator_passes_its_own_checks(
    graph, problems, op_type, inputs, attributes, opsets, words
):
    node = lx.Node(op_type, inputs, ["y"], domain=next(iter(opsets)), attributes=attributes)
    found = [(p.code, words in p.message) for p in problems(graph(node), opsets=opsets)]
    assert found == [("operator" if ML in opsets else "schema", True)] * bool(words)


def test_a_sound_node_does_not_vouch_for_one_that_is_nearly_alike(graph, places):
    inputs = [["x", "x"], ["x"], ["x", ""], ["x", "x"], ["x"]]
    nodes = [lx.Node("Gather", names, [f"v{at}"]) for at, names in enumerate(inputs)]
    found = places(graph(*nodes, outputs="x"))
    assert found == [("schema", f"graph.node[{at}]") for at in (1, 2, 4)]


@pytest.mark.parametrize(
    ("type", "code"),
    [
        (None, "missing-type"),
        (lx.TensorType(0, []), "missing-type"),
        (lx.TensorType(FLOAT), "missing-rank"),
        (lx.SparseTensorType(FLOAT), "missing-rank"),
        (lx.TensorType(99, []), "unknown-type"),
        (lx.TensorType(lx.DataType.INT2, []), "ir-version"),
        (lx.SequenceType(None), "missing-type"),
        (lx.MapType(0, lx.TensorType(FLOAT)), "missing-type"),
        (lx.SequenceType(lx.MapType(lx.DataType.INT64, lx.TensorType(FLOAT))), None),
        (lx.OpaqueType("a", "b"), None),
    ],
)
def test_only_the_main_graphs_inputs_and_outputs_need_a_type(graph, places, type, code):
    passing = graph(inputs=[lx.ValueInfo("x", type)], outputs=[lx.ValueInfo("x", type)])
    assert places(passing) == [(code, "graph.input[0]"), (code, "graph.output[0]")] * bool(code)
    assert places(graph(lx.Node("Op", ["x"], ["y"], attributes={"g": passing}))) == []


def test_the_ir_version_is_set_and_allows_what_is_used(graph, places):
    weighted = graph(outputs="x", initializers={"w": [1.0]})
    assert places(weighted, ir_version=0) == [("ir-version", "ir_version")]
    assert places(weighted, ir_version=3) == [("ir-version", "graph.initializer[0]")]
    assert places(weighted, ir_version=None) == []
