import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType
from tests import samples
from tests.assemble import attribute, initializer, model, nested, node, number, single

UNKNOWN = nested(99, "kept") + single(98, 1)


def test_known_bytes(tmp_path):
    assert lx.encode_model(lx.Model(lx.Graph(), ir_version=8)) == bytes.fromhex("08083a00")
    lx.save_tensor(lx.Tensor("w", DataType.FLOAT, [2], b"\xde\xad"), tmp_path / "w.pb")
    assert (tmp_path / "w.pb").read_bytes() == bytes.fromhex("080210014201774a02dead")


def test_an_untouched_real_model_is_encoded_byte_for_byte(corpus_model):
    assert lx.encode_model(lx.open(corpus_model)) == corpus_model.read_bytes()


def test_replace_keeps_all_else_unknown_fields_included():
    def assembled(name, axis, dim):
        value = nested(
            11, nested(2, nested(1, nested(2, nested(1, dim), UNKNOWN), UNKNOWN), UNKNOWN)
        )
        changed = nested(1, nested(3, name), attribute("a", axis, UNKNOWN), number(3, 7), UNKNOWN)
        return (
            model(node("Same", UNKNOWN), changed, initializer("w", 1, []), value, UNKNOWN) + UNKNOWN
        )

    old = lx.decode_model(assembled("old", number(3, 1), nested(2, "N")))
    (same, changed), (value,) = old.graph.nodes, old.graph.inputs
    axis = changed.attributes["a"].replace(value=2)
    graph = old.graph.replace(
        nodes=[same, changed.replace(name="new", attributes=[axis])],
        inputs=[value.replace(type=value.type.replace(shape=[4]))],
    )
    expected = assembled("new", number(3, 2) + number(20, 2), number(1, 4))
    assert lx.encode_model(old.replace(graph=graph)) == expected


def test_replace_with_none_clears_a_field():
    old = lx.decode_model(model(nested(2, "name"), nested(10, "doc")))
    new = old.replace(graph=old.graph.replace(name=None))
    assert (new.graph.name, lx.encode_model(new)) == ("", model(nested(10, "doc")))


def test_a_changed_graph_of_two_fields_is_written_as_one():
    old = lx.decode_model(model(node("A")) + nested(7, node("B")))
    new = old.replace(graph=old.graph.replace(doc_string="d"))
    assert lx.encode_model(new) == model(node("A"), node("B"), nested(10, "d"))


def test_a_generator_is_streamed_once_and_then_is_an_error():
    old = samples.runnable()
    new = old.replace(graph=old.graph.replace(nodes=(n for n in old.graph.nodes if n.name)))
    assert lx.decode_model(lx.encode_model(new)).graph.op_counts() == {"MatMul": 1}
    with pytest.raises(ValueError, match="generator given for nodes is spent"):
        lx.encode_model(new)


def test_one_generator_given_to_two_graphs_is_an_error_for_the_second():
    nodes = (lx.Node("Op") for _ in range(3))
    first, second = lx.Graph("g", nodes), lx.Graph("g", nodes)
    assert next(iter(first.nodes)).op_type == "Op"
    with pytest.raises(ValueError, match="is spent"):
        lx.encode_model(lx.Model(second))


def test_a_generator_that_was_measured_is_kept():
    graph = lx.Graph("g", (lx.Node("Op") for _ in range(3)))
    assert len(graph.nodes) == len(list(graph.nodes)) == len(list(graph.nodes)) == 3


def test_nesting_past_the_limit_is_not_written():
    kind = lx.TensorType(DataType.FLOAT)
    for _ in range(70):
        kind = lx.SequenceType(kind)
    with pytest.raises(lx.SaveError, match="nested"):
        lx.encode_model(lx.Model(lx.Graph(inputs=[lx.ValueInfo("x", kind)])))


def with_weight(dtype):
    return {"initializers": [lx.Tensor.from_array([1], "w", dtype)]}


@pytest.mark.parametrize(
    ("opsets", "graph", "version"),
    [
        ({"": 7}, {}, 3),
        ({"": 7}, with_weight(DataType.FLOAT), 4),
        ({"": 7}, with_weight(DataType.FLOAT) | {"inputs": [samples.value("w")]}, 3),
        ({"": 13}, {}, 7),
        ({"": 13, "ai.onnx.ml": 4, "other": 99}, {}, 9),
        ({"": 13}, with_weight(DataType.INT4), 10),
        ({"": 13}, {"inputs": [lx.ValueInfo("x", lx.TensorType(DataType.FLOAT8E5M2))]}, 9),
        ({"": 13}, {"nodes": [lx.Node("Op", metadata={"k": "v"})]}, 10),
    ],
)
def test_the_ir_version_is_the_lowest_that_the_content_needs(opsets, graph, version):
    built = lx.Model(lx.Graph("g", **graph), opsets=opsets)
    read = lx.decode_model(lx.encode_model(built))
    assert built.ir_version == read.ir_version == version
    for viewed in (read.graph, read.graph.replace(name="other")):
        assert lx.encode_model(lx.Model(viewed, opsets=opsets))[1] == version


def test_the_ir_version_of_each_opset_is_that_of_onnx(onnx):
    for (domain, opset), version in onnx.helper.OP_SET_ID_VERSION_MAP.items():
        if domain in ("ai.onnx", "ai.onnx.ml", "ai.onnx.training"):
            assert lx.Model(lx.Graph(), opsets={domain: opset}).ir_version == version


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_has_the_bytes_that_onnx_gives_it(onnx, seed):
    rng, helper = random.Random(seed), onnx.helper

    def text():
        return "".join(rng.choices("ab/é字", k=rng.choice([1, 9, 200])))

    def several(make):
        return [make() for _ in range(rng.choice([1, 3, 90]))]

    def integer():
        return rng.choice([-1, 1]) * rng.getrandbits(rng.choice([3, 20, 62]))

    singles = [text, integer, rng.random]
    makers = singles + [lambda make=make: several(make) for make in singles]
    nodes = [
        (
            text(),
            several(text),
            [text()],
            text(),
            {text(): make() for make in rng.sample(makers, 3)},
        )
        for _ in range(rng.randrange(6))
    ]
    arrays = {
        f"w{at}": np.arange(rng.choice([0, 1, 5000])).astype(rng.choice("fdqbe?"))
        for at in range(rng.randrange(4))
    }
    shape = [rng.choice([3, "N", None]) for _ in range(rng.randrange(4))]
    graph = helper.make_graph(
        [helper.make_node(*row[:4], **row[4]) for row in nodes],
        "g",
        [helper.make_tensor_value_info("x", 1, shape)],
        [],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    theirs = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    built = [lx.Node(*row[:3], name=row[3], attributes=row[4]) for row in nodes]
    ours = lx.Model(lx.Graph("g", built, [samples.value("x", shape)], [], arrays), opsets={"": 21})
    assert lx.encode_model(ours) == theirs.SerializeToString()
    assert lx.decode_model(theirs.SerializeToString()) == ours
