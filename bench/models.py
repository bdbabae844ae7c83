"""The benchmark's models, written by `onnx` so that lazyonnx reads what others write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 1024
LAYERS = 450


def _save(path, nodes, initializers, output, width, value_info=()):
    graph = helper.make_graph(
        nodes,
        "bench",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", width])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", width])],
        initializers,
        value_info=value_info,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, path)


def write_weights(path):
    """1.9 GB inline: 450 layers of a 4 MiB matrix, a bias and five nodes."""
    random = np.random.default_rng(0)
    nodes, initializers, value_info, x = [], [], [], "x"
    for layer in range(LAYERS):
        weight, bias, at = f"layers.{layer}.weight", f"layers.{layer}.bias", f"/layers.{layer}/"
        for name, shape in ((bias, WIDTH), (weight, (WIDTH, WIDTH))):
            values = (random.random(shape, np.float32) - 0.5) / 16
            initializers.append(numpy_helper.from_array(values, name))
        steps = [("MatMul", [weight]), ("Add", [bias]), ("Relu", []), ("Softmax", []), ("Sub", [x])]
        for op, others in steps:
            attributes = {"axis": -1} if op == "Softmax" else {}
            output = f"{at}{op}_output_0"
            nodes.append(helper.make_node(op, [x, *others], [output], at + op, **attributes))
            x = output
        value_info.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["N", WIDTH]))
    _save(path, nodes, initializers, x, WIDTH, value_info[:-1])


def node_rows(count):
    """Yield (op_type, inputs, output, name, attributes), named as PyTorch names them."""
    x = "x"
    for layer in range(count // 5):
        at, weights = f"/model/layers.{layer}/self_attn/", f"model.layers.{layer}.self_attn."
        steps = [
            ("Gemm", [weights + "weight"], {"alpha": 1.0, "transB": 1}),
            ("Add", [weights + "bias"], {}),
            ("LeakyRelu", [], {"alpha": 0.125}),
            ("Softmax", [], {"axis": -1}),
            ("Sub", [x], {}),
        ]
        for op, others, attributes in steps:
            output = f"{at}{op}_output_0"
            yield op, [x, *others], output, at + op, attributes
            x = output


def _weight_of(op, inputs, number):
    shape = {"Gemm": (4, 4), "Add": 4}.get(op)
    values = np.full(shape or 0, number % 7 / 8, np.float32)
    return [numpy_helper.from_array(values, inputs[1])] if shape else []


def write_nodes(path, count=200_000):
    """`count` nodes. Of every five, three have attributes and two a small initializer."""
    nodes, initializers = [], []
    for op, inputs, output, name, attributes in node_rows(count):
        nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        initializers += _weight_of(op, inputs, len(nodes))
    _save(path, nodes, initializers, output, 4)


def write_dynamo(path, count=100_000):
    """As PyTorch's dynamo exporter writes: 1.5 kB of metadata on a node, and every value typed."""
    nodes, initializers, value_info = [], [], []
    for number, (op, inputs, output, name, attributes) in enumerate(node_rows(count)):
        frames = (
            f'  File "/home/user/site-packages/models/modeling_{depth}.py", line {number % 900}, '
            f"in forward\n    hidden_states = self.layer_{depth}(hidden_states, location=None)\n"
            for depth in range(8)
        )
        notes = {
            "namespace": f": Model/model: Decoder{name}: aten.{op.lower()}.default",
            "pkg.torch.onnx.class_hierarchy": "['Model', 'Decoder', 'Attention']",
            "pkg.torch.onnx.fx_node": f"%{op.lower()}_{number} : call_function[target={op}]",
            "pkg.torch.onnx.stack_trace": "".join(frames),
        }
        nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        helper.set_metadata_props(nodes[-1], notes)
        value_info.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", 4]))
        initializers += _weight_of(op, inputs, number)
    _save(path, nodes, initializers, output, 4, value_info[:-1])


def write_constants(path, count=100_000):
    """Constant nodes, each with other values, in a few shapes."""
    values = (np.arange(at, at + 1 + at % 5) for at in range(count))
    nodes = [
        helper.make_node(
            "Constant", [], [f"/model/Constant_{at}_output_0"], f"/model/Constant_{at}", value=value
        )
        for at, value in enumerate(map(numpy_helper.from_array, values))
    ]
    _save(path, [*nodes, helper.make_node("Relu", ["x"], ["y"])], [], "y", 4)


def write_initializers(path, count=500_000):
    """Small initializers in a few shapes."""
    initializers = [
        numpy_helper.from_array(np.full(1 + at % 16, at, np.float32), f"model.experts.{at}.scale")
        for at in range(count)
    ]
    _save(path, [helper.make_node("Relu", ["x"], ["y"])], initializers, "y", 4)


def write_forest(path):
    """A scikit-learn random forest of about 14 MB, exported by skl2onnx."""
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    x, y = make_classification(16_000, 20, n_informative=12, n_classes=3, random_state=0)
    forest = RandomForestClassifier(77, random_state=0, n_jobs=-1).fit(x, y)
    onnx.save(to_onnx(forest, x[:1].astype(np.float32), options={"zipmap": False}), path)
