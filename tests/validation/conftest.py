import re

import pytest

import lazyonnx as lx


def value(name):
    return lx.ValueInfo(name, lx.TensorType(lx.DataType.FLOAT, [1])) if type(name) is str else name


@pytest.fixture
def graph():
    """`graph(*nodes)` goes from x to y, unless it is told otherwise."""

    def make(*nodes, inputs=("x",), outputs=("y",), name="g", **fields):
        return lx.Graph(name, nodes, [*map(value, inputs)], [*map(value, outputs)], **fields)

    return make


@pytest.fixture
def problems():
    """The problems of a model around a graph, which are the same by hand and from its bytes.

    The operator "Op" stands for any, with any inputs and attributes, so it is not called unknown.
    """

    def find(graph, **fields):
        model = lx.Model(graph, **{"opsets": {"": 21}, "ir_version": 10, **fields})
        found = lx.validate(model)
        stored = lx.validate(lx.decode_model(lx.encode_model(model)))
        assert [problem[:2] for problem in stored] == [problem[:2] for problem in found]
        return [p for p in found if not re.match(r"Op\b.*has no such operator", p.message)]

    return find


@pytest.fixture
def places(problems):
    return lambda graph, **fields: [(p.code, p.place) for p in problems(graph, **fields)]
