"""Nodes against the schemas of their operators, and calls against their functions."""

import random
import subprocess
import sys

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops

Kind, Dtype, ML = lx.AttributeType, lx.DataType, "ai.onnx.ml"
INT4 = lx.Tensor.from_array(np.int8([1]), dtype=Dtype.INT4)


def node(op_type, inputs="x", outputs="y", domain=None, overload=None, **attributes):
    """A node whose values have names of one letter. A dash is one that is left out."""
    ins, outs = ([name.strip("-") for name in names] for names in (inputs, outputs))
    return lx.Node(op_type, ins, outs, domain=domain, overload=overload, attributes=attributes)


@pytest.mark.parametrize(
    ("given", "opset", "code", "words"),
    [
        (node("Rellu"), 21, "unknown-operator", "no such operator; did you mean 'Relu'"),
        (node("Scaler"), 21, "unknown-operator", "the one in 'ai.onnx.ml'"),
        (node("Gelu"), 19, "unknown-operator", "needs opset 20, but 19"),
        (node("Upsample", "xx"), 13, "unknown-operator", "deprecated from opset 10"),
        (node("Add"), 21, "schema", "2 inputs, not 1"),
        (node("Add", "x-"), 21, "schema", "input 1 (B) is required"),
        (node("Relu", "x", "yz"), 21, "schema", "1 output, not 2"),
        (node("TopK", "xx", "y-"), 21, "schema", "output 1 (Indices) is required"),
        (node("BatchNormalization", "xxxxx", "yz"), 21, "schema", "1 or 3 outputs"),
        (node("Elu", alpha=2), 21, "schema", "'alpha' is FLOAT, not INT"),
        (node("Elu", alhpa=2.0), 21, "schema", "did you mean 'alpha'"),
        (node("MaxPool"), 21, "schema", "needs the attribute 'kernel_shape'"),
        (node("Squeeze", axes=[0]), 13, "schema", "became an input in opset 13"),
        (node("Shape", start=1), 13, "schema", "came in opset 15"),
        (node("Reshape", "xx"), 4, "schema", "1 input, not 2"),
        (node("Cast", to=Dtype.COMPLEX64), 21, "schema", "cannot give COMPLEX64"),
        (node("Constant", "", value=INT4), 19, "schema", "cannot give INT4 before opset 21"),
        (node("Cast", to=0), 21, "schema", "cannot give UNDEFINED"),
        (node("Constant", "", __tool=1), 21, "operator", "exactly one"),
        (node("Constant", "", value=np.int64(1)), 7, None, None),
        (node("Clip", "x-x"), 21, None, None),
        (node("Relu", __tool=1), 21, None, None),
        (node("LayerNormalization", "xx", anything=1), 21, None, None),
        (node("ImageScaler"), 7, None, None),
        (node("Novelty"), 99, None, None),
        (node("Rellu", domain="mine"), 21, None, None),
    ],
)
def test_a_node_is_held_to_the_schema_of_its_opset(graph, problems, given, opset, code, words):
    found = problems(graph(given), opsets={"": opset, "mine": 1})
    assert [(p.code, words in p.message) for p in found] == [(code, True)] * bool(code), found


def test_every_fault_of_a_node_is_reported_at_each_node_that_has_it(graph, places):
    nodes = [node("MaxPool", "xx", name) for name in "ay"]
    assert places(graph(*nodes)) == [("schema", f"graph.node[{at}]") for at in (0, 0, 1, 1)]


def test_nodes_in_subgraphs_and_functions_are_checked(graph, places):
    branch = graph(node("Rellu", "x", "z"), inputs="", outputs="z")
    function = lx.Function("F", [node("Add")], ["x"], ["y"], domain="mine", opsets={"": 21})
    outer = graph(node("If", else_branch=branch, then_branch=branch))
    assert places(outer, functions=[function]) == [
        ("unknown-operator", "graph.node[0].attribute[0].g.node[0]"),
        ("unknown-operator", "graph.node[0].attribute[1].g.node[0]"),
        ("schema", "functions[0].node[0]"),
    ]


def elu_function(**fields):
    body = node("Elu", alpha=lx.Attribute("alpha", None, Kind.FLOAT, ref_attr_name="slope"))
    fields = {"domain": "mine", "opsets": {"": 21}, "attribute_defaults": {"count": 1}, **fields}
    return lx.Function("F", [body], ["x", "unused"], ["y"], attribute_names=["slope"], **fields)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ({}, None),
        ({"inputs": "xx", "slope": 1.0, "count": 2}, None),
        ({"inputs": "xxx"}, "3 inputs, but its function has 2"),
        ({"outputs": "yz"}, "2 outputs, but its function has 1"),
        ({"slop": 1.0}, "did you mean 'slope'"),
        ({"slope": 1}, "'slope' is FLOAT, not INT"),
        ({"count": 1.0}, "'count' is INT, not FLOAT"),
        ({"overload": "half"}, "no overload 'half', only ''"),
    ],
)
def test_a_call_is_held_to_its_function(graph, problems, call, words):
    calling = graph(node("F", domain="mine", **call))
    found = problems(calling, opsets={"": 21, "mine": 1}, functions=[elu_function()])
    assert [(p.code, words in p.message) for p in found] == [("function-call", True)] * bool(words)


def test_a_function_in_the_default_domain_cannot_be_called(graph, problems):
    (problem,) = problems(graph(node("F")), functions=[elu_function(domain="")])
    assert (problem.code, "must be in another domain" in problem.message) == (
        "unknown-operator",
        True,
    )


@pytest.mark.parametrize(("opset", "valid"), [(6, True), (21, True), (22, False)])
def test_a_functions_operators_are_the_same_in_its_models_opset(graph, places, opset, valid):
    found = places(graph(outputs="x"), functions=[elu_function(opsets={"": opset})])
    assert found == [("function-opset", "functions[0].node[0]")] * (not valid)


def test_the_builders_warn_of_an_unknown_operator_and_raise_for_a_broken_schema(tmp_path):
    def fill(builder):
        x = builder.input("x", Dtype.FLOAT, [2])
        builder.output(*builder.node("SimplifiedLayerNormalization", [x, x]), Dtype.FLOAT, [2])
        return builder

    with pytest.warns(UserWarning, match=r"\[unknown-operator\]") as caught:
        built = fill(lx.GraphBuilder()).build()
        fill(lx.ModelWriter(tmp_path / "m.onnx")).close()
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert lx.open(tmp_path / "m.onnx").graph.nodes == built.graph.nodes
    with pytest.raises(lx.ValidationError, match="cannot give COMPLEX64"):
        lx.export_model(ops.Cast(to=Dtype.COMPLEX64))
    with pytest.raises(lx.ValidationError, match="cannot give INT4 before opset 21"):
        lx.export_model(ops.Constant(value=INT4), opsets={"": 13})


def test_changed_backend_nodes_are_valid_just_when_the_checker_says_so(onnx, backend_cases):
    chance, invalid = random.Random(0), 0
    cases = [c for c in backend_cases if [n.domain for n in c.model.graph.node] == [""]]
    for case in chance.sample(cases, 600):
        model = lx.decode_model(case.model.SerializeToString())
        (old,) = model.graph.nodes
        attributes, opset = list(old.attributes.values()), model.opsets[""]
        if old.subgraphs() or old.op_type in ("Cast", "Constant"):
            continue  # we check more of these
        match chance.randrange(6):
            case 0:
                new = old.replace(inputs=old.inputs[:-1])
            case 1:
                new = old.replace(inputs=[*old.inputs, ""])
            case 2:
                new = old.replace(outputs=[*old.outputs, "more"])
            case 3:
                new = old.replace(attributes=attributes[1:])
            case 4:
                new = old.replace(attributes=[a.replace(value="a") for a in attributes])
            case _:
                new, opset = old, chance.randint(1, opset)
        model = model.replace(graph=model.graph.replace(nodes=[new]), opsets={"": opset})
        found = [p for p in lx.validate(model) if "cannot give" not in p.message]
        try:
            onnx.checker.check_model(lx.encode_model(model))
        except onnx.checker.ValidationError as error:
            assert found, error
            invalid += 1
        else:
            assert found == [], case.name
    assert invalid > 200


def test_validating_ordinary_operators_imports_neither_numpy_nor_the_classes():
    code = """
import sys, lazyonnx as lx
nodes = [
    lx.Node("Constant", [], ["a"], attributes={"value_int": 1}),
    lx.Node("Cast", ["a"], ["b"], attributes={"to": 1}),
    lx.Node("Gather", ["b", "a"], ["c"]),
]
assert lx.validate(lx.Model(lx.Graph("g", nodes), opsets={"": 21})) == []
assert not {"numpy", "lazyonnx.ops"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
