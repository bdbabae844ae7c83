import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import AttributeType
from tests import samples
from tests.assemble import attribute, initializer, model, nested, node, number, single, varint


def graph_of(*fields):
    return lx.decode_model(model(*fields)).graph


def attribute_of(*fields):
    return graph_of(node("Op", attribute("a", *fields))).nodes[0].attributes["a"]


def type_of(*fields):
    return graph_of(nested(11, nested(2, *fields))).inputs[0].type


def test_a_view_cannot_be_told_from_the_message_that_was_built():
    built = samples.everything()
    read = lx.decode_model(lx.encode_model(built))
    assert samples.contents(read) == samples.contents(built)
    assert read == built and hash(read.graph.nodes[0]) == hash(built.graph.nodes[0])
    assert read != built.replace(graph=built.graph.replace(outputs=[]))


def test_messages_are_immutable():
    for message in (samples.runnable().graph.nodes[0], graph_of(node("Op")).nodes[0], graph_of()):
        with pytest.raises(AttributeError):
            message.name = "other"
        with pytest.raises(TypeError):
            message.metadata["key"] = "value"


def test_the_last_scalar_wins_and_a_repeated_graph_merges():
    data = (
        model(node("A"), nested(2, "old")) + number(1, 9) + nested(7, nested(2, "new"), node("B"))
    )
    merged = lx.decode_model(data)
    assert (merged.ir_version, merged.graph.name) == (9, "new")
    assert [each.op_type for each in merged.graph.nodes] == ["A", "B"]


def test_padded_varints_and_fields_of_another_wire_type_are_read_past():
    op_type = varint(4 << 3 | 2, width=3) + varint(2, width=5) + b"Op"
    (only,) = graph_of(number(1, 5), nested(1, op_type, number(4, 1), single(900, 1))).nodes
    assert only.op_type == "Op"


@pytest.mark.parametrize("count", [5, 500])
def test_nodes_are_a_sequence(count):
    nodes = graph_of(*(node(f"Op{at}") for at in range(count))).nodes
    assert (len(nodes), nodes[-1].op_type) == (count, f"Op{count - 1}")
    assert [each.op_type for each in nodes[1:5:2]] == ["Op1", "Op3"]
    assert list(nodes) == list(nodes) == list(reversed(nodes))[::-1]
    assert nodes.index(lx.Node("Op3")) == 3
    with pytest.raises(IndexError):
        nodes[count]


@pytest.mark.parametrize("count", [5, 500])
def test_initializers_are_a_mapping_in_file_order(count):
    names = [f"layer.{at}.weight" for at in reversed(range(count))]
    weights = graph_of(*(initializer(name, 1, [at]) for at, name in enumerate(names))).initializers
    assert list(weights) == [name for name, _ in weights.items()] == names
    assert weights[names[3]].shape == (3,)
    assert weights.get("absent") is None
    with pytest.raises(KeyError, match=r"did you mean 'layer.3.weight'"):
        weights["layer.3.wieght"]


def test_walk_counts_and_tensors_reach_into_subgraphs_and_functions():
    read = lx.decode_model(lx.encode_model(samples.runnable()))
    assert [each.outputs[0] for each in read.graph.walk()][4:8] == ["d", "no_out", "yes_out", "e"]
    assert (read.graph.op_counts()["MatMul"], read.graph.op_counts(nested=True)["MatMul"]) == (3, 5)
    assert [t.name for t in read.tensors()] == [
        "plain",
        "typed",
        "flag",
        "shape",
        "",
        "no",
        "yes",
        "",
    ]


def test_ai_onnx_is_the_default_domain():
    data = model() + nested(8, nested(1, "ai.onnx"), number(2, 13))
    assert lx.decode_model(data).opsets == {"": 13}


@pytest.mark.parametrize(
    ("fields", "kind", "value"),
    [
        ([single(2, 0.5)], AttributeType.FLOAT, 0.5),
        ([number(8, -1), nested(8, varint(2), varint(300))], AttributeType.INTS, (-1, 2, 300)),
        ([nested(4, b"\xff")], AttributeType.STRING, "\udcff"),
        ([number(20, 2)], AttributeType.INT, 0),
        ([number(20, 6), number(20, 77)], AttributeType.FLOATS, ()),
        ([number(20, 4), nested(21, "outer")], AttributeType.TENSOR, None),
        ([], AttributeType.UNDEFINED, None),
    ],
)
def test_an_attribute_has_its_declared_type_or_that_of_its_value(fields, kind, value):
    assert (attribute_of(*fields).type, attribute_of(*fields).value) == (kind, value)


@pytest.mark.parametrize(
    ("given", "kind", "value"),
    [
        (True, AttributeType.INT, 1),
        (np.float64(0.1), AttributeType.FLOAT, float(np.float32(0.1))),
        (b"raw", AttributeType.STRING, "raw"),
        (bytearray(b"raw"), AttributeType.STRING, "raw"),
        (range(2), AttributeType.INTS, (0, 1)),
        ([1, 2.5], AttributeType.FLOATS, (1, 2.5)),
        (np.array([1, 2], ">u2"), AttributeType.INTS, (1, 2)),
        (np.array(["a"]), AttributeType.STRINGS, ("a",)),
        (np.eye(2), AttributeType.TENSOR, lx.Tensor.from_array(np.eye(2))),
    ],
)
def test_a_given_value_decides_the_type(given, kind, value):
    assert (lx.Attribute("a", given).type, lx.Attribute("a", given).value) == (kind, value)


def test_an_empty_list_needs_a_type_and_says_so():
    with pytest.raises(ValueError, match="'axes' is an empty list, which needs a type"):
        lx.Node("Op", attributes={"axes": []})
    assert lx.Attribute("axes", [], AttributeType.INTS).numpy().dtype == np.int64


def test_a_new_value_takes_the_place_of_the_old():
    floats = attribute_of(single(7, 0.5))
    assert floats.replace(value=[1, 2]) == lx.Attribute("a", [1.0, 2.0])
    assert floats.replace(value="text") == lx.Attribute("a", "text")


@pytest.mark.parametrize(
    ("build", "error", "reason"),
    [
        (lambda: lx.Node("Op", "xy"), TypeError, "inputs takes a list of str"),
        (lambda: lx.Node("Op").replace(nmae="n"), TypeError, "did you mean 'name'"),
        (lambda: lx.Attribute("a", [1, "b"]), TypeError, "mixes"),
        (lambda: lx.Attribute("a", {"k": 1}), TypeError, "cannot hold a dict"),
        (lambda: lx.GraphBuilder().node(lx.Node("Op"), name="n"), TypeError, "as it is"),
        (lambda: lx.Attribute("a", 2**63), ValueError, "64 bits"),
        (lambda: lx.Attribute("a", np.uint64([2**63])), ValueError, "out of range"),
        (lambda: lx.Graph("g", ["Relu"]), TypeError, "nodes takes Node"),
        (lambda: samples.runnable().replace(graph=None), TypeError, "needs a graph"),
    ],
)
def test_a_wrong_call_raises_the_usual_builtin(build, error, reason):
    with pytest.raises(error, match=reason):
        build()


def test_a_shape_tells_a_scalar_from_an_unknown_rank():
    dims = nested(1, number(1, 3)), nested(1, number(1, 3), nested(2, "N")), nested(1)
    assert type_of(nested(1, number(1, 1), nested(2, *dims))).shape == (3, "N", None)
    assert type_of(nested(1, number(1, 1), nested(2))).shape == ()
    assert type_of(nested(1, number(1, 1))).shape is None
    assert type_of() is None
    assert lx.TensorType(1, [0]) != lx.TensorType(1, [None])


def test_the_last_kind_of_a_type_wins():
    kind = type_of(nested(1, nested(2)), nested(4), nested(1, number(1, 7)))
    assert kind == lx.TensorType(lx.DataType.INT64)
