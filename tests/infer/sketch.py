"""Writes small models in few words, and checks nothing, so that they may be wrong."""

from itertools import count

import numpy as np

import lazyonnx as lx
from lazyonnx.infer import infer

MICROSOFT = "com.microsoft"
END = 2**63 - 1
_numbers = count()


def kind(text):
    """The type for "a,3" (floats), "int64:a,?" or "bool:" (a scalar). "*" is any rank."""
    dtype, _, dims = text.rpartition(":")
    shape = [None if d == "?" else int(d) if d.isdigit() else d for d in dims.split(",") if d]
    return lx.TensorType(lx.DataType[dtype.upper() or "FLOAT"], None if dims == "*" else shape)


class Sketch:
    """`sketch.Add(x, [1.0])` adds a node and returns its output. Lists become initializers."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.inputs, self.weights, self.declared = opset, [], [], {}, []

    def input(self, text, name=None):
        name = name or f"x{next(_numbers)}"
        self.inputs.append(lx.ValueInfo(name, kind(text) if isinstance(text, str) else text))
        return name

    def declare(self, name, text):
        self.declared.append(lx.ValueInfo(name, kind(text)))
        return name

    def _name(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        if not hasattr(value, "dtype") and array.dtype == np.float64:
            array = array.astype("f4" if array.size else "i8")
        self.weights[name := f"w{next(_numbers)}"] = array
        return name

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, domain=None, **attributes):
            names = [f"{op_type}{next(_numbers)}" for _ in range(outputs)]
            given = [self._name(each) for each in inputs]
            self.nodes.append(lx.Node(op_type, given, names, domain=domain, attributes=attributes))
            return names[0] if outputs == 1 else names

        return add

    def graph(self, *outputs):
        values = [lx.ValueInfo(name) for name in outputs or self.nodes[-1].outputs]
        return lx.Graph(
            "g", self.nodes, self.inputs, values, self.weights, value_info=self.declared
        )

    def model(self, *outputs, **fields):
        opsets = {"": self.opset, MICROSOFT: 1, "ai.onnx.ml": 3, "custom": 1}
        return lx.Model(self.graph(*outputs), opsets=opsets, **{"ir_version": 10} | fields)

    def type_of(self, name, **options):
        return str(infer(self.model(), **options).graph[name])


def single(op_type, *inputs, opset=21, **attributes):
    """A model of one node. Each string is the type of an input."""
    sketch = Sketch(opset)
    names = [sketch.input(each) if isinstance(each, str) else each for each in inputs]
    getattr(sketch, op_type)(*names, **attributes)
    return sketch.model()
