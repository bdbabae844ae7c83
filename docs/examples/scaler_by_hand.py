"""A class that builds its own graph. Writes scaler.onnx."""

from dataclasses import dataclass

import numpy as np

import lazyonnx as lx
from lazyonnx import ops


@dataclass
class Standardizer:
    mean: list[float]
    deviation: list[float]

    def to_graph(self, builder: lx.GraphBuilder) -> None:
        shape: list[int | str] = ["N", len(self.mean)]
        x = builder.input("X", lx.DataType.FLOAT, shape)
        scaler = ops.Scaler(offset=self.mean, scale=1 / np.array(self.deviation))
        (y,) = builder.emit(scaler, [x], ["Y"])
        builder.output(y, lx.DataType.FLOAT, shape)


model = lx.export_model(Standardizer(mean=[1, 2], deviation=[2, 4]), "standardizer")
lx.save(model, "scaler.onnx")
print(model.graph.nodes[0], dict(model.opsets))
