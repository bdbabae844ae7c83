"""Queries and edits of large graphs, beside the same jobs done with `onnx`."""

import json
import random
import shutil
import time

import pytest

import lazyonnx as lx
from bench import measure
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
    """The yardstick: load with `onnx`, rename one value in a loop over the nodes, and save."""
    model, old = onnx.load(path), middle(200_000)
    for node in model.graph.node:
        for names in (node.input, node.output):
            for at, name in enumerate(names):
                if name == old:
                    names[at] = "renamed"
    onnx.save(model, result)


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

    race(
        "First producer and consumers on NODES; onnx and two dicts",
        ours,
        theirs,
        faster=4,
        rounds=3,
    )
    graph = lx.open(nodes).graph
    names = [node.outputs[0] for node in random.Random(0).sample(graph.nodes[:-1], 20_000)]
    for query in (graph.producer, graph.consumers):
        times = []
        for _ in range(3):
            start = time.perf_counter()
            assert all(map(query, names))
            times.append((time.perf_counter() - start) / len(names) * 1e6)
        best = min(times)
        report(f"Later {query.__name__} queries, at random", f"{best:.1f} µs", "< 20 µs", best < 20)


# The input, the edit, the target, and how many nodes come out.
EDITS = {
    "Rename one value": (
        "plain",
        lambda m: edit.rename(m, {middle(200_000): "renamed"}),
        2,
        200_000,
    ),
    "Sort": ("backward", edit.sort, 1, 200_000),
    "Prune": ("half_dead", edit.prune, 1, 100_005),
    "Cut in half": (
        "plain",
        lambda m: edit.cut(m, [middle(200_000)], types={middle(200_000): ROWS}),
        1,
        99_995,
    ),
}


@pytest.mark.parametrize("work", EDITS)
def test_edits(race, variants, nodes, out, work):
    variant, change, faster, count = EDITS[work]
    path, ours, theirs = variants(200_000)[variant], out / "ours.onnx", out / "theirs.onnx"
    race(
        f"{work}, NODES; the script",
        lambda: lx.save(change(lx.open(path)), ours),
        lambda: script(nodes, theirs),
        faster=faster,
        rounds=3,
    )
    assert len(lx.open(ours).graph.nodes) == count and lx.validate(lx.open(ours)) == []
    assert work != "Rename one value" or onnx.load(ours) == onnx.load(theirs)


def test_diff_with_one_node_inserted(race, variants, nodes, out):
    other = variants(200_000)["one_more"]
    race(
        "Diff NODES, one node inserted; the script",
        lambda: [found.kind for found in edit.diff(lx.open(nodes), lx.open(other))],
        lambda: script(nodes, out / "theirs.onnx"),
        at_most=2,
        rounds=3,
        same=lambda kinds, _: kinds == ["added"],
    )


@pytest.mark.parametrize(
    ("count", "most", "diff_most"), [(200_000, 100, 150), (2_000_000, 500, 800)]
)
def test_memory_of_commands(resident, variants, out, count, most, diff_most):
    paths, name, result = variants(count), middle(count), ["-o", out / "result.onnx"]
    commands = {
        "Rename": ["edit", paths["plain"], *result, "--rename", f"{name}=renamed"],
        "Sort": ["edit", paths["backward"], *result, "--sort"],
        "Prune": ["edit", paths["half_dead"], *result, "--prune"],
        "Cut": ["cut", paths["plain"], *result, "--inputs", name, "--type", f"{name}=float[N,4]"],
        "Validate": ["validate", paths["plain"]],
        "List consumers": ["nodes", paths["plain"], "--reads", name],
    }
    for work, arguments in commands.items():
        resident(f"{work}, {count:,} nodes", ["-m", "lazyonnx", *arguments], most)
    differs = "import sys; from lazyonnx.cli.main import main; sys.exit(main() != 1)"
    arguments = ["-c", differs, "diff", paths["plain"], paths["one_more"]]
    assert resident(f"Diff, {count:,} nodes", arguments, diff_most).count("\n") == 1


@pytest.fixture(scope="module")
def dynamo(made, models):
    return made("dynamo.onnx", models.write_dynamo)


def test_set_dim_on_dynamo(race, dynamo, out):
    def theirs():
        model = onnx.load(dynamo)
        for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param == "N":
                    dim.dim_value = 1
        onnx.save(model, out / "theirs.onnx")

    def ours():
        lx.save(edit.set_dims(lx.open(dynamo), {"N": 1}), out / "ours.onnx")

    race("Set a dim, DYNAMO; onnx", ours, theirs, faster=1, rounds=3)
    assert onnx.load(out / "ours.onnx") == onnx.load(out / "theirs.onnx")


def test_diff_of_dynamo_with_a_copy(race, dynamo, out):
    copy = shutil.copy(dynamo, out)
    race(
        "Diff DYNAMO with a copy; onnx's ==",
        lambda: not list(edit.diff(lx.open(dynamo), lx.open(copy))),
        lambda: onnx.load(dynamo) == onnx.load(copy),
        faster=1,
        rounds=3,
    )


@pytest.mark.parametrize("what", ["constants", "initializers"])
def test_inspect_many_tensors(race, made, models, what):
    path = made(f"{what}.onnx", getattr(models, f"write_{what}"))
    race(
        f"inspect many {what}, whole process; onnx.load and a sum",
        lambda: json.loads(measure.python("-m", "lazyonnx", "inspect", path, "--json"))["nbytes"],
        lambda: int(measure.python("-c", SUM_OF_SIZES, path)),
        faster=1,
        rounds=3,
    )
