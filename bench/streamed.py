"""A 6 GiB model, streamed: an embedding of 3 GiB given in chunks, then 768 layers of 4 MiB."""

import sys

import numpy as np

import lazyonnx as lx

WIDTH = 1024
BLOCKS = 768
BLOCK = (np.random.default_rng(0).random((WIDTH, WIDTH), np.float32) - 0.5) / 9


def write_6_gib(path, weights="auto"):
    with lx.ModelWriter(path, "streamed", opsets={"": 21}, weights=weights) as writer:
        ids = writer.input("ids", lx.DataType.INT64, ["N"])
        chunks = (BLOCK for _ in range(BLOCKS))
        shape = (BLOCKS * WIDTH, WIDTH)
        table = writer.initializer("embedding", chunks, dtype=lx.DataType.FLOAT, shape=shape)
        (x,) = writer.node("Gather", [table, ids], ["embedded"])
        for layer in range(BLOCKS):
            writer.value_info(x, lx.DataType.FLOAT, ["N", WIDTH])
            weight = writer.initializer(f"layers.{layer}.weight", BLOCK)
            (x,) = writer.node("MatMul", [x, weight], [f"layers.{layer}.output"])
        writer.output(x, lx.DataType.FLOAT, ["N", WIDTH])


if __name__ == "__main__":
    write_6_gib(sys.argv[1])
