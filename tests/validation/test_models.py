"""Whole models: agreement with `onnx.checker`, and damaged files."""

import contextlib
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops
from lazyonnx.validation.problems import Code


def test_a_corpus_model_is_valid_just_when_the_checker_says_so(onnx, corpus_model):
    complaint = ""
    try:
        onnx.checker.check_model(corpus_model)
    except onnx.checker.ValidationError as error:
        complaint = str(error)
    with lx.open(corpus_model) as model:
        # The checker lets nodes share a name, which onnxruntime refuses.
        problems = [p for p in lx.validate(model) if p.code != Code.DUPLICATE_NODE_NAME]
    assert bool(problems) == bool(complaint), problems


def test_the_backend_cases_are_valid_and_their_known_operators_typed(backend_cases):
    typed = 0
    for case in backend_cases:
        model = lx.decode_model(case.model.SerializeToString())
        assert lx.validate(model) == [], case.name
        imported = lx.import_model(model)
        typed += sum(isinstance(payload, ops.Typed) for payload in imported.payloads)
        raw = [warning for warning in imported.warnings if "raw" in warning]
        assert all("Scan stays raw: this form of it needs opset 9" in w for w in raw), case.name
    assert typed > 1000


def test_every_code_is_in_the_manual(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "validation.md").read_text()
    assert [code for code in Code if f"| `{code}` |" not in page] == []


def test_a_path_is_not_a_model():
    with pytest.raises(TypeError, match=r"lx\.open"):
        lx.validate("model.onnx")


def damaged_chain(graph, count, damaged):
    names = ["x", *(f"v{at}" for at in range(count))]
    nodes = [
        lx.Node("BAD" if at in damaged else "Neg", names[at:][:1], [names[at + 1]])
        for at in range(count)
    ]
    model = lx.Model(graph(*nodes, outputs=["v0", "v0"]), opsets={"": 21})
    return lx.decode_model(lx.encode_model(model).replace(b"\x03BAD", b"\x7fBAD"))


def test_a_damaged_node_is_one_problem_and_the_rest_is_checked(graph):
    problems = lx.validate(damaged_chain(graph, 200, {3, 150}))
    assert [problem[:2] for problem in problems] == [
        ("unreadable", "graph.node[3]"),
        ("unreadable", "graph.node[150]"),
        ("duplicate-output", "graph.output[1]"),
    ]


def test_validation_gives_up_on_a_file_that_is_damaged_throughout(graph):
    problems = lx.validate(damaged_chain(graph, 200, range(200)))
    assert len(problems) == 20
    assert "the rest is not checked" in problems[-1].message


def test_subgraphs_nested_too_deep_are_a_problem(graph):
    nested = graph(outputs="x")
    for _ in range(2000):
        node = lx.Node("Op", [], [""], domain="mine", attributes={"g": nested})
        nested = graph(node, outputs="x")
    (problem,) = lx.validate(lx.Model(nested, opsets={"mine": 1}))
    assert (problem.code, "nested more than" in problem.message) == ("unreadable", True)


def varied_model():
    builder = lx.GraphBuilder("g", metadata={"k": "v"})
    x = builder.input("x", lx.DataType.FLOAT, ["N", 2])
    branch = builder.subgraph("b")
    branch.output(*branch.emit(ops.Scaler(offset=[1], scale=[2]), [x]), lx.DataType.FLOAT)
    (flag,) = builder.emit(ops.Constant(value=np.array(True)))
    (x,) = builder.emit(ops.If(then_branch=branch.build(), else_branch=branch.build()), [flag])
    (x,) = builder.node("Add", [x, builder.initializer("w", np.ones(2, np.float32))])
    lists = ("tree_roots", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids")
    tree = ops.TreeEnsemble(
        **dict.fromkeys((*lists, "leaf_targetids"), (0,)),
        **dict.fromkeys(("nodes_trueleafs", "nodes_falseleafs"), (1,)),
        **dict.fromkeys(("nodes_splits", "leaf_weights"), np.ones(1, np.float32)),
        nodes_modes=np.zeros(1, np.uint8),
    )
    builder.value_info(x, lx.DataType.FLOAT, ["N", 2])
    builder.output(*builder.emit(tree, [x]), lx.DataType.FLOAT, ["N", 1])
    function = lx.Function("f", [lx.Node("Cast", ["a"], ["b"], attributes={"to": 1})], ["a"], ["b"])
    return builder.build().replace(functions=[function.replace(opsets={"": 21})])


def test_damage_raises_only_our_errors_and_what_onnx_cannot_parse_is_never_valid(onnx):
    original, chance, invalid = lx.encode_model(varied_model()), random.Random(0), 0
    for _ in range(500):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        try:
            model = lx.decode_model(bytes(data))
        except lx.FormatError:
            continue
        if lx.validate(model):
            invalid += 1
        else:
            onnx.load_from_string(bytes(data))
        with contextlib.suppress(lx.LazyOnnxError):
            assert all(p.to_node() is p.node for p in lx.import_model(model).payloads)
    assert invalid > 250
