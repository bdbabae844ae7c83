"""A small language model, written as each of PyTorch's exporters writes it. All its matrices are
square, so that no shape shows an orientation."""

import numpy as np

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.formats.write_tensors import extract
from lazyonnx.graph.modules import NAME_SCOPES
from lazyonnx.pytorch.export_records import FX_NODE, SIGNATURE

WIDTH = 6
IDS = np.array([[1, 4, 0]])


def checkpoint(seed, fresh_norms=False):
    """`head` is tied to `embed`. `up` is a Linear, and `down` has its matrix as GPT-2 has."""
    random = np.random.default_rng(seed)
    shapes = {"embed.weight": (WIDTH, WIDTH)}
    for layer in ("h.0", "h.1"):
        shapes |= {f"{layer}.{name}": (WIDTH, WIDTH) for name in ("up.weight", "down.weight")}
        shapes |= {f"{layer}.{name}": (WIDTH,) for name in ("up.bias", "norm.weight")}
    state = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for name in ("h.0.norm.weight", "h.1.norm.weight") if fresh_norms else ():
        state[name] = np.ones(WIDTH, np.float32)
    return state | {"head.weight": state["embed.weight"]}


def save_checkpoint(state, path):
    extract({name: lx.Tensor.from_array(array) for name, array in state.items()}, path)
    return path


def load(model, *arguments, **options):
    """The result of `load_checkpoint`, and its report."""
    reports = []
    return edit.load_checkpoint(model, *arguments, report=reports.append, **options), reports[0]


def forward(state):
    x = state["embed.weight"][IDS]
    for layer in ("h.0", "h.1"):
        x = (x * state[f"{layer}.norm.weight"]) @ state[f"{layer}.up.weight"].T
        x = np.tanh(x + state[f"{layer}.up.bias"]) @ state[f"{layer}.down.weight"]
    return x @ state["head.weight"].T


def model_of(nodes, weights, inputs=None, metadata=None):
    """`inputs` maps names to shapes of floats. The output is that of the last node."""
    types = {
        name: lx.TensorType(lx.DataType.FLOAT, shape) for name, shape in (inputs or {}).items()
    } or {"ids": lx.TensorType(lx.DataType.INT64, ["batch", "seq"])}
    graph = lx.Graph(
        "main_graph",
        nodes=nodes,
        inputs=[lx.ValueInfo(*each) for each in types.items()],
        outputs=[lx.ValueInfo(nodes[-1].outputs[0], lx.TensorType(lx.DataType.FLOAT))],
        initializers=[lx.Tensor.from_array(array, name) for name, array in weights.items()],
        metadata=metadata or {},
    )
    return lx.Model(graph, opsets={"": 21, "com.microsoft": 1}, ir_version=10)


def export(state, exporter):
    """`exporter` is "legacy", "dynamo", or "nameless" for a model that a tool has stripped."""
    nodes, weights = [], {}

    def stored(name, array):
        same = next((old for old in weights if np.array_equal(weights[old], array)), None)
        if exporter == "nameless":
            name = str(100 + len(weights))
        if same is None:
            weights[name] = array
        elif exporter == "legacy":
            nodes.insert(0, lx.Node("Identity", [same], [name], name=f"Identity_{len(nodes)}"))
        return name if same is None or exporter == "legacy" else same

    def add(op_type, module, operator, x, parameter=None):
        inputs, arguments = [x], f"%{x}"
        if parameter:
            name = f"{module}.{parameter}"
            arguments += f", %p_{name.replace('.', '_')}"
            if (op_type, operator) == ("MatMul", "linear"):
                stem = "val_" if exporter == "dynamo" else "onnx::MatMul_"
                inputs.append(stored(f"{stem}{len(nodes)}", state[name].T))
            else:
                inputs.append(stored(name, state[name]))
        output = f"value_{len(nodes)}"
        node = lx.Node(op_type, inputs[:: -1 if op_type == "Gather" else 1], [output])
        if exporter == "legacy":
            scopes = module.replace(".", "/").replace("h/", "h.")
            node = node.replace(name=f"/{scopes}/{op_type}")
        elif exporter == "dynamo":
            call = f"call_function[target=torch.ops.aten.{operator}.default](args = ({arguments}))"
            notes = {NAME_SCOPES: str(["", module, output]), FX_NODE: f"%{output} : = {call}"}
            node = node.replace(name=f"node_{output}", metadata=notes)
        nodes.append(node)
        return output

    x = add("Gather", "embed", "embedding", "ids", "weight")
    for layer in ("h.0", "h.1"):
        x = add("Mul", f"{layer}.norm", "mul", x, "weight")
        x = add("MatMul", f"{layer}.up", "linear", x, "weight")
        x = add("Tanh", layer, "tanh", add("Add", f"{layer}.up", "linear", x, "bias"))
        x = add("MatMul", f"{layer}.down", "matmul", x, "weight")
    add("MatMul", "head", "linear", x, "weight")
    entries = (f"p_{name.replace('.', '_')}: PARAMETER target='{name}'" for name in state)
    metadata = {SIGNATURE: "\n".join(entries)} if exporter == "dynamo" else {}
    return model_of(nodes, weights, metadata=metadata)


def folded_conv(exporter):
    """A Conv with its batch norm folded in, then a Linear. Returns the model and its state."""
    random = np.random.default_rng(0)
    shapes = {"conv.weight": (2, 2, 1), "fc.weight": (3, 3)}
    shapes |= {f"bn.{name}": (2,) for name in ("weight", "bias", "running_mean", "running_var")}
    state = {name: random.random(shape, np.float32) + 1 for name, shape in shapes.items()}
    scale = state["bn.weight"] / np.sqrt(state["bn.running_var"])
    dynamo = exporter == "dynamo"
    names = ["conv.weight", "conv.weight_bias"] if dynamo else ["onnx::Conv_1", "onnx::Conv_2"]
    weights = {
        names[0]: state["conv.weight"] * scale[:, None, None],
        names[1]: state["bn.bias"] - state["bn.running_mean"] * scale,
        "onnx::MatMul_3": state["fc.weight"].T,
    }
    call = "[target=torch.ops.aten._native_batch_norm_legit_no_training.default](args = (%conv1d))"
    conv = lx.Node("Conv", ["x", *names], ["h"], name="/conv/Conv")
    nodes = [
        conv.replace(name="node_Conv_1", metadata={FX_NODE: call}) if dynamo else conv,
        lx.Node("MatMul", ["h", "onnx::MatMul_3"], ["y"], name="/fc/MatMul"),
    ]
    return model_of(nodes, weights, {"x": [1, 2, 3]}), state | {
        "bn.num_batches_tracked": np.array(7)
    }
