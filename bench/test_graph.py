"""Queries and edits of large graphs, beside the same jobs done with `onnx`."""

import json
import random
import shutil
from functools import partial

import pytest

import lazyonnx as lx
from bench import measure, scripts
from lazyonnx import edit, ints
from lazyonnx.ir.proto.lists import selected, spliced

onnx = pytest.importorskip("onnx")

ROWS = lx.TensorType(lx.DataType.FLOAT, ["N", 4])
SUM_OF_SIZES = """
import sys, onnx
graph = onnx.load(sys.argv[1]).graph
constants = (node.attribute[0].t for node in graph.node if node.op_type == "Constant")
print(sum(len(t.raw_data) for tensors in (graph.initializer, constants) for t in tensors))
"""


def middle(count):
    return f"/model/layers.{count // 10}/self_attn/Sub_output_0"


def script(path, result):
    scripts.apply(partial(scripts.rename, old=middle(200_000), new="renamed"), path, result)


def _one_node_more(graph, name):
    half = len(graph.nodes) // 2
    old = graph.nodes[half]
    new = [lx.Node("Neg", old.inputs[:1], ["n"]), old.replace(inputs=["n", *old.inputs[1:]])]
    return graph.replace(nodes=spliced(graph.nodes, {half: new}))


VARIANTS = {
    "backward": lambda g, _: g.replace(
        nodes=selected(g.nodes, ints.counting(0, len(g.nodes))[::-1])
    ),
    "half_dead": lambda g, name: g.replace(outputs=[lx.ValueInfo(name, ROWS)]),
    "one_more": _one_node_more,
}


@pytest.fixture(scope="module")
def variants(made, models, nodes):
    """`variants(count)` has the paths of NODES at that size, and of three changed copies."""

    def at_size(count):
        plain = nodes
        if count != 200_000:
            plain = made(f"nodes_{count}.onnx", lambda path: models.write_nodes(path, count))
        model, paths = lx.open(plain), {"plain": plain}
        for name, change in VARIANTS.items():

            def write(path, change=change):
                lx.save(model.replace(graph=change(model.graph, middle(count))), path)

            paths[name] = made(f"nodes_{count}_{name}.onnx", write)
        return paths

    return at_size


def test_producer_and_consumers(race, report, nodes):
    name = middle(200_000)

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


MIDDLE = middle(200_000)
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
    path = {**variants(200_000), "dynamo": dynamo}[variant]
    ours, theirs = out / "ours.onnx", out / "theirs.onnx"
    race(
        f"{work}; onnx",
        lambda: lx.save(change(lx.open(path)), ours),
        lambda: scripts.apply(peer, path, theirs),
        faster=faster,
        same=lambda *_: onnx.load(ours).graph == onnx.load(theirs).graph,
    )


def test_diff_with_one_node_inserted(race, variants, nodes):
    other = variants(200_000)["one_more"]
    race(
        "Diff NODES with one node more; onnx",
        lambda: [found.kind for found in edit.diff(lx.open(nodes), lx.open(other))],
        lambda: scripts.diff(nodes, other),
        at_most=2,
        same=lambda kinds, outputs: kinds == ["added"] and "n" in outputs and len(outputs) == 2,
    )


@pytest.mark.parametrize(
    ("count", "most", "diff_most"), [(200_000, 100, 150), (2_000_000, 500, 800)]
)
def test_memory_of_commands(resident, variants, out, count, most, diff_most):
    paths, name, result = variants(count), middle(count), out / "result.onnx"

    def run(work, *arguments):
        return resident(f"{work} {count:,} nodes", ["-m", "lazyonnx", *arguments], most)

    def change(work, *arguments):
        run(work, *arguments, "-o", result)
        return lx.open(result).graph.nodes

    half, work = count // 2 + 5, "Rename in, prune or cut"
    nodes = change(work, "edit", paths["plain"], "--rename", f"{name}=renamed")
    assert nodes[half - 1].outputs == ("renamed",)
    assert len(change(work, "edit", paths["half_dead"], "--prune")) == half
    nodes = change(work, "cut", paths["plain"], "--inputs", name, "--type", f"{name}=float[N,4]")
    assert len(nodes) == count - half
    assert change("Sort", "edit", paths["backward"], "--sort")[0].inputs[0] == "x"
    assert run("Validate", "validate", paths["plain"]).endswith(": valid\n")
    differs = "import sys; from lazyonnx.cli.main import main; sys.exit(main() != 1)"
    arguments = ["-c", differs, "diff", paths["plain"], paths["one_more"]]
    assert resident(f"Diff {count:,} nodes", arguments, diff_most).count("\n") == 1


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
