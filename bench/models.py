"""The benchmark's models, written by `onnx` so that lazyonnx reads what others write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 1024
LAYERS = 450


def _save(path, nodes, initializers, output, width, value_info=(), functions=()):
    graph = helper.make_graph(
        nodes,
        "bench",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", width])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", width])],
        initializers,
        value_info=value_info,
    )
    opsets = [helper.make_opsetid("", 21)]
    if functions:
        opsets.append(helper.make_opsetid("local", 1))
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)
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


def write_external(path, source):
    """The model at `source`, with its weights moved to a data file."""
    onnx.save(onnx.load(source), path, save_as_external_data=True, location=path.name + ".data")


def write_experts(path, layers=40, experts=250):
    """A mixture of experts: 30,000 weights of 4 MiB, in a sparse data file for each layer."""
    nodes, initializers, value_info, x = [], [], [], "x"
    size = WIDTH * WIDTH * 4

    def add(op, inputs, scope, **attributes):
        output = f"{scope}/{op}_output_0"
        nodes.append(helper.make_node(op, inputs, [output], f"{scope}/{op}", **attributes))
        value_info.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", WIDTH]))
        return output

    def project(value, module, location, offset):
        weight = TensorProto(name=f"{module}.weight", dims=[WIDTH, WIDTH])
        weight.data_type, weight.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        for key, text in (("location", location), ("offset", offset), ("length", size)):
            weight.external_data.add(key=key, value=str(text))
        initializers.append(weight)
        return add("Gemm", [value, weight.name], "/" + module, alpha=1.0, transB=1)

    for layer in range(layers):
        location, results = f"layer_{layer}.data", []
        for expert in range(experts):
            at, offset = f"model.layers.{layer}.mlp.experts.{expert}", 3 * expert * size
            gate = add("Sigmoid", [project(x, f"{at}.gate_proj", location, offset)], f"/{at}")
            up = project(x, f"{at}.up_proj", location, offset + size)
            mixed = add("Mul", [gate, up], f"/{at}")
            results.append(project(mixed, f"{at}.down_proj", location, offset + 2 * size))
        x = add("Sum", results, f"/model.layers.{layer}.mlp")
        with open(path.parent / location, "wb") as file:
            for at in range(0, 3 * experts, 125):  # a few weights begin with values of their own
                file.seek(at * size)
                file.write(np.arange(at + layer, at + layer + 16, dtype=np.float32).tobytes())
            file.truncate(3 * experts * size)
    _save(path, nodes, initializers, x, WIDTH, value_info[:-1])


def _block(x, scope):
    """Five nodes, from `x` to `{scope}/y`."""
    a, b, c, d, y = (f"{scope}/{name}" for name in "abcdy")
    return [
        helper.make_node("Mul", [x, x], [a], f"{scope}/Mul"),
        helper.make_node("LeakyRelu", [a], [b], f"{scope}/LeakyRelu", alpha=0.125),
        helper.make_node("Softmax", [b], [c], f"{scope}/Softmax", axis=-1),
        helper.make_node("Add", [c, x], [d], f"{scope}/Add"),
        helper.make_node("Tanh", [d], [y], f"{scope}/Tanh"),
    ]


def write_functions(path, count=20_000, flat=False):
    """Functions of five nodes, each called once. With `flat`, as many nodes in one graph."""
    nodes, functions, x = [], [], "x"
    opsets = [helper.make_opsetid("", 21)]
    for number in range(count):
        scope, name = f"/layers.{number}", f"Block{number}"
        body, y = _block(x, scope), f"{scope}/out"
        if flat:
            nodes += [*body, helper.make_node("Identity", [f"{scope}/y"], [y], scope)]
        else:
            functions.append(helper.make_function("local", name, [x], [f"{scope}/y"], body, opsets))
            nodes.append(helper.make_node(name, [x], [y], scope, domain="local"))
        x = y
    _save(path, nodes, [], x, 4, functions=functions)


def write_ifs(path, count=5000, flat=False):
    """Ifs with five nodes in each branch. With `flat`, as many nodes in one graph."""
    nodes, x = [], "x"
    for number in range(count):
        scope, branches = f"/layers.{number}", {}
        for side in ("then", "else"):
            body = _block(x, f"{scope}/{side}")
            result = helper.make_tensor_value_info(body[-1].output[0], TensorProto.FLOAT, ["N", 4])
            branches[f"{side}_branch"] = helper.make_graph(body, side, [], [result])
        x = f"{scope}/out"
        if flat:
            nodes += [node for branch in branches.values() for node in branch.node]
            results = [branch.output[0].name for branch in branches.values()]
            nodes.append(helper.make_node("Where", ["flag", *results], [x], scope))
        else:
            nodes.append(helper.make_node("If", ["flag"], [x], scope, **branches))
    _save(path, nodes, [numpy_helper.from_array(np.array(True), "flag")], x, 4)


def write_forest(path):
    """A scikit-learn random forest of about 14 MB, exported by skl2onnx."""
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier

    x, y = make_classification(16_000, 20, n_informative=12, n_classes=3, random_state=0)
    forest = RandomForestClassifier(77, random_state=0, n_jobs=-1).fit(x, y)
    onnx.save(to_onnx(forest, x[:1].astype(np.float32), options={"zipmap": False}), path)
