"""Writes docs/examples/tiny.onnx, a two-layer classifier: `python docs/make_tiny.py`."""

from pathlib import Path

import numpy as np

import lazyonnx as lx

FLOAT = lx.DataType.FLOAT


def write(path):
    def weights(*shape):
        return (np.arange(np.prod(shape)) * 37 % 64 - 32).reshape(shape).astype(np.float32) / 128

    header = {"producer_name": "lazyonnx", "metadata": {"purpose": "example"}}
    with lx.ModelWriter(path, "tiny", opsets={"": 21}, **header) as w:
        w.input("x", FLOAT, ["N", 16])
        w.initializer("hidden.weight", weights(16, 32))
        w.initializer("hidden.bias", weights(32))
        w.initializer("head.weight", weights(32, 10))
        w.node("Gemm", ["x", "hidden.weight", "hidden.bias"], ["hidden"], name="hidden")
        w.node("Relu", ["hidden"], ["activated"], name="relu")
        w.node("MatMul", ["activated", "head.weight"], ["logits"], name="head")
        w.node("Softmax", ["logits"], ["y"], name="softmax", attributes={"axis": -1})
        for name, width in (("hidden", 32), ("activated", 32), ("logits", 10)):
            w.value_info(name, FLOAT, ["N", width])
        w.output("y", FLOAT, ["N", 10])


if __name__ == "__main__":
    write(Path(__file__).parent / "examples" / "tiny.onnx")
