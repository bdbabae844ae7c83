"""Small models for the tests of edits."""

import numpy as np

import lazyonnx as lx
from lazyonnx import Node

FLOAT = lx.DataType.FLOAT
X = np.arange(-4, 4, dtype="f4").reshape(2, 4)


def value(name, shape=("N", 4), dtype=FLOAT):
    return lx.ValueInfo(name, lx.TensorType(dtype, shape))


def graph(nodes, inputs=(), outputs=(), weights=(), **fields):
    inputs, outputs = (
        [value(v) if isinstance(v, str) else v for v in values] for values in (inputs, outputs)
    )
    return lx.Graph("g", nodes, inputs, outputs, weights, **fields)


def model(nodes, inputs=("x",), outputs=("y",), weights=(), functions=(), **fields):
    """A model as it is when read from bytes: all views."""
    body = graph(nodes, inputs, outputs, weights, **fields)
    opsets = {"": 21, "local": 1}
    return reread(lx.Model(body, opsets=opsets, functions=functions, ir_version=10))


def reread(built):
    return lx.decode_model(lx.encode_model(built))


def branch(condition, output, then, otherwise):
    return Node(
        "If", [condition], [output], attributes={"then_branch": then, "else_branch": otherwise}
    )


def function(name, nodes, **fields):
    opsets = {"": 21, "local": 1}
    return lx.Function(name, nodes, ["in"], ["out"], domain="local", opsets=opsets, **fields)


def call(name, source, output, **fields):
    return Node(name, [source], [output], domain="local", **fields)


def constant(name, array):
    return Node("Constant", [], [name], attributes={"value": np.asarray(array)})


def matrix(seed, shape=(4, 4)):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def layers():
    """x -> h1 -> a -> h2 -> y, with a declared type for `a` alone."""
    nodes = [
        Node("MatMul", ["x", "w1"], ["h1"], name="first"),
        Node("Relu", ["h1"], ["a"], name="relu"),
        Node("MatMul", ["a", "w2"], ["h2"], name="second"),
        Node("Softmax", ["h2"], ["y"], name="softmax", attributes={"axis": -1}),
    ]
    return model(nodes, weights={"w1": matrix(1), "w2": matrix(2)}, value_info=[value("a")])


def branching():
    """An If whose branches capture `h` and the weight `w`, and a call of a function."""
    then = graph([Node("MatMul", ["h", "w"], ["t"])], outputs=["t"])
    otherwise = graph([constant("k", matrix(4)), Node("MatMul", ["h", "k"], ["e"])], outputs=["e"])
    nodes = [call("Twice", "x", "h"), branch("c", "y", then, otherwise)]
    return model(
        nodes,
        ["x", value("c", (), lx.DataType.BOOL)],
        weights={"w": matrix(3)},
        functions=[function("Twice", [Node("Add", ["in", "in"], ["out"])])],
        value_info=[value("h")],
    )


def saved(built, path, **options):
    lx.save(built, path, **options)
    return lx.open(path)


def outputs_of(body):
    return [name for node in body.nodes for name in node.outputs]
