"""Queries and edits of large graphs, beside the same jobs done with `onnx`."""

import json
import random
import shutil
from functools import partial

import pytest

import lazyonnx as lx
from bench import measure, scripts
from lazyonnx import edit, ints
from lazyonnx.ir.proto.lists import select_at, splice_at

onnx = pytest.importorskip("onnx")

ROWS = lx.TensorType(lx.DataType.FLOAT, ["N", 4])
SUM_OF_SIZES = """
import sys, onnx
graph = onnx.load(sys.argv[1]).graph
constants = (node.attribute[0].t for node in graph.node if node.op_type == "Constant")
print(sum(len(t.raw_data) for tensors in (graph.initializer, constants) for t in tensors))
"""


MIDDLE = "/model/layers.20000/self_attn/Sub_output_0"


def _one_node_more(graph):
    half = len(graph.nodes) // 2
    old = graph.nodes[half]
    new = [lx.Node("Neg", old.inputs[:1], ["n"]), old.replace(inputs=["n", *old.inputs[1:]])]
    return graph.replace(nodes=splice_at(graph.nodes, {half: new}))


VARIANTS = {
    "backward": lambda g: g.replace(nodes=select_at(g.nodes, ints.counting(0, len(g.nodes))[::-1])),
    "half_dead": lambda g: g.replace(outputs=[lx.ValueInfo(MIDDLE, ROWS)]),
    "one_more": _one_node_more,
}


@pytest.fixture(scope="module")
def variants(made, nodes):
    """The paths of NODES, and of three changed copies."""
    model, paths = lx.open(nodes), {"plain": nodes}
    for name, change in VARIANTS.items():

        def write(path, change=change):
            lx.save(model.replace(graph=change(model.graph)), path)

        paths[name] = made(f"nodes_200000_{name}.onnx", write)
    return paths


def test_producer_and_consumers(race, report, nodes):
    name = MIDDLE

    def ours():
        graph = lx.open(nodes).graph
        return graph.producer(name).name, [node.name for node in graph.consumers(name)]

    def theirs():
        producers, consumers = {}, {}
        for node in onnx.load(nodes).graph.node:
            for output in node.output:
                producers[output] = node
            for value in node.input:
                consumers.setdefault(value, []).append(node)
        return producers[name].name, [node.name for node in consumers[name]]

    race("First `producer` and `consumers` in NODES; onnx and two dicts", ours, theirs, faster=4)
    graph = lx.open(nodes).graph
    names = [node.outputs[0] for node in random.Random(0).sample(graph.nodes[:-1], 20_000)]
    later = measure.Contender(
        lambda: all(
            name in graph.producer(name).outputs and graph.consumers(name) for name in names
        )
    )
    for _ in range(3):
        later.take_turn()
    assert later.value
    each = later.seconds / (2 * len(names))
    report("Each later one, at random", measure.time_text(each), "20 µs", each <= 20e-6)


# The input, our edit, the same with `onnx`, and the target.
EDITS = {
    "Rename a value in NODES": (
        "plain",
        partial(edit.rename, names={MIDDLE: "renamed"}),
        partial(scripts.rename, old=MIDDLE, new="renamed"),
        2,
    ),
    "Sort NODES": ("backward", edit.sort, scripts.sort, 1),
    "Prune half of NODES": ("half_dead", edit.prune, scripts.prune, 1),
    "Cut NODES in half, inferring the type there": (
        "plain",
        partial(edit.cut, inputs=[MIDDLE]),
        partial(scripts.cut, start=MIDDLE),
        1,
    ),
    "Set the input's shape of NODES, and infer the output's": (
        "plain",
        partial(edit.set_input_shapes, shapes={"x": ["M", 4]}),
        partial(scripts.set_batch, symbol="M"),
        1,
    ),
    "Set a dim of DYNAMO, and check the shapes": (
        "dynamo",
        partial(edit.set_dims, dims={"N": 1}),
        partial(scripts.set_dim, symbol="N", size=1),
        1,
    ),
}


@pytest.mark.parametrize("work", EDITS)
def test_edits(race, variants, dynamo, out, work):
    variant, change, peer, faster = EDITS[work]
    path = {**variants, "dynamo": dynamo}[variant]
    ours, theirs = out / "ours.onnx", out / "theirs.onnx"
    race(
        f"{work}; onnx",
        lambda: lx.save(change(lx.open(path)), ours),
        lambda: scripts.apply(peer, path, theirs),
        faster=faster,
        same=lambda *_: onnx.load(ours).graph == onnx.load(theirs).graph,
    )


def test_diff_with_one_node_inserted(race, variants, nodes):
    other = variants["one_more"]
    race(
        "Diff NODES with one node more; onnx",
        lambda: [found.kind for found in edit.diff(lx.open(nodes), lx.open(other))],
        lambda: scripts.diff(nodes, other),
        at_most=2,
        same=lambda kinds, outputs: kinds == ["added"] and "n" in outputs and len(outputs) == 2,
    )


def test_memory_of_commands(resident, variants, nodes, out):
    def run(work, mib, *arguments):
        return resident(f"{work} NODES", ["-m", "lazyonnx", *arguments], mib)

    def change(work, mib, *arguments):
        run(work, mib, *arguments, "-o", out / "result.onnx")
        return lx.open(out / "result.onnx").graph

    half, work = 100_005, "Rename in, prune, cut or sort"
    graph = change(work, 100, "edit", nodes, "--rename", f"{MIDDLE}=renamed")
    assert graph.nodes[half - 1].outputs == ("renamed",)
    assert len(change(work, 100, "edit", variants["half_dead"], "--prune").nodes) == half
    graph = change(work, 100, "cut", nodes, "--inputs", MIDDLE, "--type", f"{MIDDLE}=float[N,4]")
    assert len(graph.nodes) == 200_000 - half
    assert change(work, 100, "edit", variants["backward"], "--sort").nodes[0].inputs[0] == "x"
    assert run("Validate", 100, "validate", nodes).endswith(": valid\n")

    work = "With inference: cut, set a dim and fold, or draw"
    assert change(work, 150, "cut", nodes, "--inputs", MIDDLE).inputs[0].type == ROWS
    graph = change(work, 150, "edit", nodes, "--set-dim", "N=1", "--fold")
    assert graph.outputs[0].type.shape == (1, 4)
    assert "FLOAT [N, 4]" in run(work, 150, "draw", nodes, "--around", MIDDLE)

    differs = "import sys; from lazyonnx.cli.main import main; sys.exit(main() != 1)"
    arguments = ["-c", differs, "diff", nodes, variants["one_more"]]
    assert resident("Diff NODES", arguments, 150).count("\n") == 1


@pytest.fixture(scope="module")
def dynamo(made, models):
    return made("dynamo.onnx", models.write_dynamo)


def test_diff_of_dynamo_with_a_copy(race, dynamo, out):
    copy = shutil.copy(dynamo, out)
    race(
        "Diff DYNAMO with a copy; onnx's ==",
        lambda: not list(edit.diff(lx.open(dynamo), lx.open(copy))),
        lambda: onnx.load(dynamo) == onnx.load(copy),
        faster=1,
        same=lambda ours, theirs: ours and theirs,
    )


@pytest.mark.parametrize(("what", "count"), [("constants", 100_000), ("initializers", 500_000)])
def test_inspect_many_tensors(race, made, models, what, count):
    path = made(f"{what}.onnx", partial(getattr(models, f"write_{what}"), count=count))
    race(
        f"`inspect` {count:,} {what}; onnx and a sum",
        measure.command("inspect", path, "--json"),
        measure.Process("-c", SUM_OF_SIZES, path),
        faster=1,
        same=lambda ours, theirs: json.loads(ours)["nbytes"] == int(theirs),
    )
