"""Rewriting nodes and adding an output, beside peers; the memory of surgery on 6 GiB."""

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit

# Both sides replace LeakyRelu(x) by Max(x, Mul(x, slope)), with one new weight for all.
SLOPE = np.array(0.125, np.float32)


def rewrite_with_lazyonnx(source, target):
    def expanded(node, builder):
        (x,) = node.inputs
        (scaled,) = builder.node("Mul", [x, builder.initializer("slope", SLOPE)])
        return builder.node("Max", [x, scaled])

    with lx.open(source) as model:
        lx.save(edit.rewrite(model, expanded, op_type="LeakyRelu"), target)
    return target


def rewrite_with_onnx_ir(source, target):
    import onnx_ir as ir

    model = ir.load(source)
    graph = model.graph
    graph.register_initializer(slope := ir.Value(name="slope", const_value=ir.tensor(SLOPE)))
    for node in list(graph):
        if node.op_type == "LeakyRelu":
            scaled = ir.node("Mul", [node.inputs[0], slope])
            larger = ir.node("Max", [node.inputs[0], scaled.outputs[0]], name=node.name)
            ir.convenience.replace_nodes_and_values(
                graph, node, [node], [scaled, larger], node.outputs, larger.outputs
            )
    ir.save(model, target)
    measure.fsync(target)
    return target


def same_operators(ours, theirs):
    counts = [lx.open(path).graph.op_counts() for path in (ours, theirs)]
    return counts[0] == counts[1] and counts[0]["Max"] == 40_000 and not lx.validate(lx.open(ours))


def test_rewrite_one_node_in_five(nodes, out, race):
    pytest.importorskip("onnx_ir")
    race(
        "Rewrite one node in five of NODES; onnx-ir",
        lambda: rewrite_with_lazyonnx(nodes, out / "ours.onnx"),
        lambda: rewrite_with_onnx_ir(nodes, out / "theirs.onnx"),
        faster=5,
        same=same_operators,
    )


def test_add_an_output(nodes, out, race):
    import onnx

    name = "/model/layers.39000/self_attn/Softmax_output_0"

    def ours():
        with lx.open(nodes) as model:
            lx.save(edit.add_outputs(model, [name]), out / "ours.onnx")
        return out / "ours.onnx"

    def theirs():
        model = onnx.load(nodes)
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        model.graph.output.append(next(value for value in inferred if value.name == name))
        onnx.save(model, out / "theirs.onnx")
        measure.fsync(out / "theirs.onnx")
        return out / "theirs.onnx"

    def same(*paths):
        return [lx.open(path).graph.outputs[name].type.shape for path in paths] == [("N", 4)] * 2

    race("Add an output to NODES, with its type; onnx", ours, theirs, at_most=1, same=same)


REWRITE = """
import sys, lazyonnx as lx
from lazyonnx import edit
def doubled(node, builder):
    return builder.node("Add", [*node.outputs, *node.outputs])
lx.save(edit.rewrite(lx.open(sys.argv[1]), doubled, op_type="MatMul"), sys.argv[2])
"""


def test_surgery_on_6_gib_runs_in_flat_memory(external, out, resident):
    """The halves are in another folder than their source, so that all weights are copied."""
    first, second, rewritten, whole = (out / f"{name}.onnx" for name in "abcd")
    work, command = "Split, rewrite and merge EXTERNAL", ["-m", "lazyonnx"]
    middle = ["--after", "layers.200.output"]
    resident(work, [*command, "split", external, *middle, "-o", first, second], 150)
    resident(work, ["-c", REWRITE, second, rewritten], 150)
    resident(work, [*command, "merge", first, rewritten, "-o", whole], 150)
    assert lx.open(whole).graph.op_counts() == {"Gather": 1, "MatMul": 768, "Add": 567}
