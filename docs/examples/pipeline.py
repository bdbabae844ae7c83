"""Fills gaps, standardizes, and keeps the columns in an initializer. Writes pipeline.onnx."""

import numpy as np

import lazyonnx as lx
from lazyonnx import ops

training = np.array([[1, 10, 0], [3, np.nan, 4], [np.nan, 30, 8]], np.float32)
mean, deviation = np.nanmean(training, axis=0), np.nanstd(training, axis=0)

with lx.ModelWriter("pipeline.onnx", "pipeline") as writer:
    x = writer.input("X", lx.DataType.FLOAT, ["N", 3])
    (filled,) = writer.emit(
        ops.Imputer(imputed_value_floats=mean, replaced_value_float=np.nan), [x]
    )
    (scaled,) = writer.emit(ops.Scaler(offset=mean, scale=1 / deviation), [filled])
    columns = writer.initializer("columns", np.array([0, 1], np.int64))
    (y,) = writer.emit(ops.Gather(axis=1), [scaled, columns], ["Y"])
    writer.output(y, lx.DataType.FLOAT, ["N", 2])

with lx.open("pipeline.onnx") as model:
    print(" -> ".join(node.op_type for node in model.graph.nodes))
