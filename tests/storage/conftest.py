"""Servers and models for the tests of what is opened from elsewhere."""

import contextlib
import os

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.storage import scratch, web
from tests.server import Server


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No proxy or token of the user's, no hub but a test's own, and short pauses."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("HF_", "HUGGING")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "localhost")  # so that macOS and Windows consult no settings
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setattr(web, "PAUSES", (0.001,) * 4)


@pytest.fixture
def serve():
    """`serve(files)` starts a server, which stops after the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture
def poisoned(monkeypatch):
    """Bytes that were not fetched are 0xFF, which is neither protobuf nor a number."""
    allot = scratch.Scratch.allot

    def allot_poisoned(self, size, name):
        offset = allot(self, size, name)
        self.write(offset, b"\xff" * size)
        return offset

    monkeypatch.setattr(scratch.Scratch, "allot", allot_poisoned)


class Layers:
    """A chain of MatMul and Add, as `inline.onnx` and as `outer.onnx` with `outer.onnx.data`."""

    def __init__(self, folder, count=12, width=256):
        random = np.random.default_rng(0)
        self.folder, self.arrays, nodes, x = folder, {}, [], "x"
        for layer in range(count):
            self.arrays[f"b{layer}"] = random.random(width, np.float32)
            self.arrays[f"w{layer}"] = random.random((width, width), np.float32) / width
            nodes.append(lx.Node("MatMul", [x, f"w{layer}"], [f"m{layer}"]))
            nodes.append(lx.Node("Add", [f"m{layer}", f"b{layer}"], [x := f"h{layer}"]))
        kind = lx.TensorType(lx.DataType.FLOAT, ["N", width])
        graph = lx.Graph(
            nodes=nodes,
            name="layers",
            inputs=[lx.ValueInfo("x", kind)],
            outputs=[lx.ValueInfo(x, kind)],
            initializers=[lx.Tensor.from_array(a, name) for name, a in self.arrays.items()],
        )
        model = lx.Model(graph, opsets={"": 21})
        lx.save(model, folder / "inline.onnx", align=False)
        lx.save(model, folder / "outer.onnx", weights="external")
        self.bytes = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}

    def under(self, prefix):
        return {prefix + name: data for name, data in self.bytes.items()}

    def are_in(self, model):
        found = model.graph.initializers
        return list(found) == list(self.arrays) and all(
            np.array_equal(found[name].numpy(), array) for name, array in self.arrays.items()
        )


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    return Layers(tmp_path_factory.mktemp("layers"))


@pytest.fixture
def server(serve, layers, poisoned):
    return serve(layers.under("/models/"))
