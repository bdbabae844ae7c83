"""Visits a model's nodes, and doubles the scale of each Scaler. Writes doubled.onnx."""

import lazyonnx as lx
from lazyonnx import ops


class Doubler:
    def __init__(self) -> None:
        self.nodes: list[lx.Node] = []

    def visit_typed(self, index: int, payload: ops.Typed) -> None:
        print(index, payload.op)
        match payload.op:
            case ops.Scaler(scale=scale) if scale is not None:
                payload = payload.replace(scale=[2 * factor for factor in scale])
        self.nodes.append(payload.to_node())

    def visit_raw(self, index: int, node: lx.Node) -> None:
        print(index, "raw", node.op_type)
        self.nodes.append(node)


builder = lx.GraphBuilder("g")
x = builder.input("X", lx.DataType.FLOAT, ["N", 2])
(scaled,) = builder.emit(ops.Scaler(offset=[1, 2], scale=[0.5, 0.25]), [x])
(y,) = builder.node("Relu", [scaled], ["Y"])
builder.output(y, lx.DataType.FLOAT, ["N", 2])
model = builder.build()

imported, doubler = lx.import_model(model), Doubler()
imported.visit(doubler)
print("warnings:", imported.warnings)
lx.save(model.replace(graph=model.graph.replace(nodes=doubler.nodes)), "doubled.onnx")
