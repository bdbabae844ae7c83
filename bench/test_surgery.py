"""Rewrite, add an output, split and merge: their speed beside peers, and their memory."""

import os

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit

# Each peer replaces LeakyRelu(x) by Max(x, Mul(x, slope)), with one new weight for all.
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
    return target


def rewrite_with_onnx_graphsurgeon(source, target):
    import onnx
    import onnx_graphsurgeon as gs

    graph, slope, nodes = gs.import_onnx(onnx.load(source)), gs.Constant("slope", SLOPE), []
    # Building the list in order spares it `cleanup` and `toposort`.
    for node in graph.nodes:
        if node.op == "LeakyRelu":
            scaled = gs.Variable(f"{node.name}/scaled")
            nodes.append(gs.Node("Mul", inputs=[node.inputs[0], slope], outputs=[scaled]))
            node.op, node.attrs = "Max", {}
            node.inputs.append(scaled)
        nodes.append(node)
    graph.nodes = nodes
    onnx.save(gs.export_onnx(graph), target)
    return target


def same_operators(ours, theirs):
    counts = [lx.open(path).graph.op_counts() for path in (ours, theirs)]
    return counts[0] == counts[1] and counts[0]["Max"] == 40_000 and not lx.validate(lx.open(ours))


@pytest.mark.parametrize("peer", ["onnx_ir", "onnx_graphsurgeon"])
def test_rewrite_one_node_in_five(nodes, out, race, peer):
    pytest.importorskip(peer)
    race(
        f"Rewrite one node in five of NODES, against {peer.replace('_', '-')}",
        lambda: rewrite_with_lazyonnx(nodes, out / "ours.onnx"),
        lambda: globals()[f"rewrite_with_{peer}"](nodes, out / "theirs.onnx"),
        faster=5,
        rounds=1,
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
        return out / "theirs.onnx"

    def same(*paths):
        return [lx.open(path).graph.outputs[name].type.shape for path in paths] == [("N", 4)] * 2

    race("Add an output to NODES, with its type", ours, theirs, at_most=1, rounds=2, same=same)


@pytest.fixture
def against_a_copy(weights, out, race):
    """Time a command that writes as much as WEIGHTS holds."""

    def run(work, outputs, *arguments):
        copy, size = out / "copy.onnx", os.path.getsize(weights)
        race(
            f"{work}, against a file copy and fsync",
            lambda: measure.python("-m", "lazyonnx", *arguments, "-o", *outputs),
            lambda: measure.copy_and_fsync(weights, copy),
            at_most=1.5,
            rounds=2,
            same=lambda *_: abs(sum(map(os.path.getsize, outputs)) / size - 1) < 0.001,
            before=lambda: [path.unlink(missing_ok=True) for path in (*outputs, copy)],
        )

    return run


def test_split(weights, out, against_a_copy):
    halves = [out / "a.onnx", out / "b.onnx"]
    against_a_copy("Split WEIGHTS", halves, "split", weights, "--after", "layers.224")
    assert [len(lx.open(path).graph.initializers) for path in halves] == [450, 450]


def test_merge(weights, out, against_a_copy):
    halves, whole = [out / "a.onnx", out / "b.onnx"], out / "whole.onnx"
    measure.python("-m", "lazyonnx", "split", weights, "--after", "layers.224", "-o", *halves)
    against_a_copy("Merge the halves of WEIGHTS", [whole], "merge", *halves)
    old, new = lx.open(weights).graph, lx.open(whole).graph
    assert old.nodes == new.nodes and old.initializers == new.initializers


REWRITE = """
import sys, lazyonnx as lx
from lazyonnx import edit
def doubled(node, builder):
    return builder.node("Add", [*node.outputs, *node.outputs])
lx.save(edit.rewrite(lx.open(sys.argv[1]), doubled, op_type="MatMul"), sys.argv[2])
"""


def test_surgery_on_6_gib_runs_in_flat_memory(external, out, resident):
    """Each output is in another folder than its source, so that all weights are copied."""
    halves, result = [out / "a.onnx", out / "b.onnx"], out / "new" / "m.onnx"
    result.parent.mkdir()

    def run(work, *arguments):
        resident(f"{work}, 6 GiB", arguments, 150)
        graph = lx.open(result).graph if result.exists() else None
        for file in result.parent.iterdir():
            file.unlink()
        return graph

    assert run("Rewrite", "-c", REWRITE, external, result).op_counts()["Add"]
    command, middle = ["-m", "lazyonnx"], "layers.200.output"
    graph = run("Add an output", *command, "edit", external, "--add-output", middle, "-o", result)
    assert graph.outputs[middle].type.shape
    run("Split", *command, "split", external, "--after", middle, "-o", *halves)
    graph = run("Merge", *command, "merge", *halves, "-o", result)
    assert graph.nodes == lx.open(external).graph.nodes
