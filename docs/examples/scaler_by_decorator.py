"""A class that is itself an operator, with its own field names. Writes scaler.onnx."""

import lazyonnx as lx
from lazyonnx import ops


@ops.operator("Scaler", domain="ai.onnx.ml")
class FittedScaler:
    offset: list[float] | None = ops.attr(default=None)
    factor: list[float] | None = ops.attr("scale", default=None)
    note: str = ""  # not an attribute, so it is not exported


model = lx.export_model(FittedScaler(offset=[1, 2], factor=[0.5, 0.25], note="first fit"), "g")
lx.save(model, "scaler.onnx")
print(model.graph.nodes[0].attributes)
