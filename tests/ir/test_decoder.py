"""What the flat loops share, and what sharing must not change. `test_fuzz.py` has their bytes."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir import decoder
from lazyonnx.ir.internals import source_of
from tests.assemble import attribute, initializer, model, nested, node, number


def reread(*nodes, **fields):
    built = lx.Model(lx.Graph("g", nodes, **fields), opsets={"": 21})
    return lx.decode_model(lx.encode_model(built))


def softmax(name, axis=-1, **fields):
    return lx.Node("Softmax", ["x"], [name], name=name, attributes={"axis": axis}, **fields)


def test_equal_attributes_and_types_are_decoded_once():
    infos = [lx.ValueInfo(name, "float[N,300]") for name in "ab"]
    nodes = softmax("a"), softmax("b", metadata={"k": "v"}), softmax("c", 1)
    graph = reread(*nodes, value_info=infos).graph
    first, second, third = graph.nodes
    assert first.attributes is second.attributes
    assert [each.attributes["axis"].value for each in (second, third)] == [-1, 1]
    assert (first.metadata, second.metadata) == ({}, {"k": "v"})
    assert graph.value_info[0].type is graph.value_info[1].type == infos[0].type


def test_changing_a_node_leaves_those_that_share_its_attributes():
    graph = reread(softmax("a", domain="d"), softmax("b", domain="d")).graph
    changed = graph.nodes[0].replace(attributes={"axis": 2}, domain=None)
    assert list(reread(changed, graph.nodes[1]).graph.nodes) == [
        softmax("a", 2),
        softmax("b", domain="d"),
    ]


@pytest.mark.parametrize("name", ["größe", "n" * 127, "n" * 128, "n" * 20_000, "\udcff"])
def test_any_name_is_read(name):
    parts = {
        "value_info": [lx.ValueInfo(name, "bool")],
        "initializers": {name: np.ones(66), "w": 1},
    }
    graph = reread(softmax(name), softmax("b"), **parts).graph
    assert list(graph.nodes) == [softmax(name), softmax("b")]
    assert graph.value_info[0].name == name and list(graph.initializers) == [name, "w"]
    assert graph.initializers[name].shape == (66,)  # a dim of 66 is spelled as the name's key


def test_a_damaged_constant_that_repeats_is_reported_at_each_place():
    short = nested(5, number(1, 2), number(2, 7), nested(9, b"abc"))
    constant = node("Constant", attribute("value", short, number(20, 4)))
    for at, each in enumerate(lx.decode_model(model(constant, constant)).graph.nodes):
        with pytest.raises(lx.FormatError, match=rf"node\[{at}\].attribute\[0\].t: .*3 bytes"):
            each.attributes["value"].numpy()


def test_the_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(decoder, "MOST_SHARED", 8)
    nodes = reread(*(softmax("n", axis) for axis in range(100))).graph.nodes
    alive = [weakref.ref(each.attributes) for each in nodes]
    assert 0 < sum(each() is not None for each in alive) <= 8


def test_a_model_that_was_read_is_freed_without_the_collector():
    gc.disable()
    try:
        opened = reread(softmax("a"), value_info=[lx.ValueInfo("a", "bool")])
        assert opened.graph.nodes[0].attributes and opened.graph.value_info[0].type
        source = weakref.ref(source_of(opened))
        del opened
        assert source() is None
    finally:
        gc.enable()


def test_shared_attributes_pickle():
    attributes = reread(softmax("a")).graph.nodes[0].attributes
    assert [each.value for each in pickle.loads(pickle.dumps(attributes)).values()] == [-1]


def test_a_model_in_a_mutable_buffer_is_read():
    data = bytearray(lx.encode_model(reread(softmax("a", metadata={"k": "v"}))))
    assert lx.decode_model(data).graph.nodes["a"] == softmax("a", metadata={"k": "v"})


def test_a_search_by_name_gives_the_last_and_is_not_misled_by_other_bytes():
    def weight(name, data):
        return initializer(name, 2, [len(data)], nested(9, data))

    fillers = [weight(f"layer.{at}", bytes(900)) for at in range(60)]
    decoys = weight("w2", b"B\x01w"), weight("large", b"B\x01w" * 9000)
    data = model(weight("w", b"old"), *fillers, weight("w", b"new"), *fillers[:30], *decoys)
    for name, expected in [("w", b"new"), ("layer.59", bytes(900)), ("large", b"B\x01w" * 9000)]:
        assert lx.decode_model(data).graph.initializers[name].raw() == expected
    assert "layer" not in lx.decode_model(data).graph.initializers
