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
            ("Mul", [weights + "weight"], {}),
            ("Add", [weights + "bias"], {}),
            ("Relu", [], {}),
            ("Softmax", [], {"axis": -1}),
            ("Sub", [x], {}),
        ]
        for op, others, attributes in steps:
            output = f"{at}{op}_output_0"
            yield op, [x, *others], output, at + op, attributes
            x = output


def write_nodes(path, count=200_000):
    """`count` nodes, and two initializers of four floats for every five of them."""
    nodes, initializers = [], []
    for op, inputs, output, name, attributes in node_rows(count):
        nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        if op in ("Mul", "Add"):
            values = np.full(4, len(nodes) % 7, np.float32)
            initializers.append(numpy_helper.from_array(values, inputs[1]))
    _save(path, nodes, initializers, output, 4)


def write_forest(path):
    """A scikit-learn random forest of about 14 MB, exported by skl2onnx."""
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    x, y = make_classification(16_000, 20, n_informative=12, n_classes=3, random_state=0)
    forest = RandomForestClassifier(77, random_state=0, n_jobs=-1).fit(x, y)
    onnx.save(to_onnx(forest, x[:1].astype(np.float32), options={"zipmap": False}), path)
