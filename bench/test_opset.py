"""Raising the opset: its speed beside onnx.version_converter, and its memory."""

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from bench.test_fold import run
from lazyonnx import edit
from tests.infer.runtime import make_feeds

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx.version_converter")


@pytest.fixture(scope="session")
def old_nodes(made, nodes):
    """NODES in opset 11, with one node in five of a form that has changed since."""

    def mean(node, b):
        return b.node("ReduceMean", node.inputs, name=node.name, attributes={"axes": [-1]})

    def write(path):
        old = lx.open(nodes).replace(opsets={"": 11})
        lx.save(edit.rewrite(old, mean, op_type="Softmax"), path)

    return made("old_nodes.onnx", write)


def contenders(source, out):
    def ours():
        with lx.open(source) as model:
            lx.save(edit.set_opset(model, 21), out / "ours.onnx", weights="inline")
        return out / "ours.onnx"

    def theirs():
        onnx.save(
            onnx.version_converter.convert_version(onnx.load(source), 21), out / "theirs.onnx"
        )
        measure.fsync(out / "theirs.onnx")
        return out / "theirs.onnx"

    return ours, theirs


def test_raise_minilm(minilm, out, race):
    feed = make_feeds(lx.open(minilm), {}, 7)
    expected = run(minilm, feed)

    def same(*paths):
        return all(np.array_equal(run(path, feed)[0], expected[0]) for path in paths)

    race("Raise MiniLM to opset 21; onnx", *contenders(minilm, out), rounds=3, same=same)


def test_raise_many_nodes(made, models, out, race):
    def write(path):
        models.write_nodes(path, 20_000)
        lx.save(lx.open(path).replace(opsets={"": 11}), path)

    def same(*paths):
        ours, theirs = map(lx.open, paths)
        return ours.opsets == theirs.opsets and ours.graph.op_counts() == theirs.graph.op_counts()

    source = made("fewer_old_nodes.onnx", write)
    race("Raise 20,000 nodes to opset 21; onnx", *contenders(source, out), rounds=1, same=same)


@pytest.mark.parametrize(("name", "version"), [("external", 23), ("nodes", 23), ("old_nodes", 21)])
def test_memory(request, resident, out, name, version):
    source, result = request.getfixturevalue(name), out / "result.onnx"
    arguments = ["-m", "lazyonnx", "edit", source, "-o", result, "--opset", version]
    resident("Raise the opset of EXTERNAL and NODES", arguments, 150)
    converted = lx.open(result)
    assert converted.opsets[""] == version and not lx.validate(converted)
