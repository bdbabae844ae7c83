"""Reading. Every time includes opening the file.

Kokoro and Piper are downloaded. LAZYONNX_MODELS may name a folder that has the `EXPORTS`.
"""

import json
import os
import subprocess
import sys
from collections import Counter, deque
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure, readers
from lazyonnx import edit

onnx = pytest.importorskip("onnx")
LAST = "layers.449.weight"
cold = pytest.mark.skipif(sys.platform != "linux", reason="evicts pages and counts disk reads")
EXPERT = "model.layers.20.mlp.experts.125.gate_proj.weight"
EXPORTS = {"SmolLM2": "smollm2_optimum/model.onnx", "distilgpt2": "distilgpt2_dynamo.onnx"}
DOWNLOADS = {
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


@pytest.fixture(scope="module", params=[*EXPORTS, *DOWNLOADS, "NODES", "EXPERTS"])
def graph(request, made, models):
    """The name and path of a model of which `onnx` reads no large weight."""
    name = request.param
    if name in EXPORTS:
        source = Path(os.environ.get("LAZYONNX_MODELS", ""), EXPORTS[name])
        if not source.exists():
            pytest.skip(f"LAZYONNX_MODELS has no {EXPORTS[name]}")
    elif name in DOWNLOADS:
        source = pytest.importorskip("huggingface_hub").hf_hub_download(*DOWNLOADS[name])
    else:
        return name, request.getfixturevalue(name.lower())
    return name, made(f"{name}_external.onnx", lambda path: models.write_external(path, source))


def load(path):
    return onnx.load(path, load_external_data=False)


def our_rows(path):
    return ((n.op_type, n.name, n.inputs, n.outputs) for n in lx.open(path).graph.nodes)


def their_rows(path):
    # A slice is the quickest way to read a repeated field of protobuf's.
    return ((n.op_type, n.name, n.input[:], n.output[:]) for n in load(path).graph.node)


def race_walk(race, work, path, faster, rounds):
    def same(*_):
        rows = zip(our_rows(path), their_rows(path), strict=True)
        return all(ours == (op, name, tuple(i), tuple(o)) for ours, (op, name, i, o) in rows)

    ours, theirs = (lambda rows=rows: deque(rows(path), 0) for rows in (our_rows, their_rows))
    race(work, ours, theirs, faster=faster, rounds=rounds, same=same)


def plain(row):
    """A row of `readers`, with each tensor and graph in a form that both libraries give."""
    if isinstance(row, dict):
        return {key: plain(value) for key, value in row.items()}
    if isinstance(row, (lx.Tensor, onnx.TensorProto)):
        values = row.numpy() if isinstance(row, lx.Tensor) else onnx.numpy_helper.to_array(row)
        return values.dtype, values.shape, values.tobytes()
    if isinstance(row, (lx.Graph, onnx.GraphProto)):
        return row.name
    return tuple(map(plain, row)) if isinstance(row, tuple) else row


@pytest.mark.parametrize("work", readers.ROWS)
def test_every_field(race, graph, work):
    (name, path), (ours, theirs) = graph, readers.ROWS[work]
    if work == "value_info" and not lx.open(path).graph.value_info:
        pytest.skip(f"{name} declares no inner values")

    def same(*_):
        rows = zip_longest(ours(lx.open(path).graph), theirs(load(path).graph))
        return all(plain(mine) == plain(other) for mine, other in rows)

    race(
        f"{name}: {work}; onnx",
        lambda: deque(ours(lx.open(path).graph), 0),
        lambda: deque(theirs(load(path).graph), 0),
        faster=1.3 if work == "attributes" else 1,
        rounds=3 if name.isupper() else 15,
        same=same,
    )


def test_every_field_in_a_new_process(race, graph):
    name, path = graph
    ours, theirs = (
        measure.Process(readers.__file__, library, path) for library in ("lazyonnx", "onnx")
    )
    race(f"{name}: all four, whole process; onnx", ours, theirs, faster=1, rounds=3)


def test_one_expert(race, experts):
    def ours():
        return lx.open(experts).graph.initializers[EXPERT].numpy()

    def theirs():
        tensor = next(each for each in load(experts).graph.initializer if each.name == EXPERT)
        return onnx.numpy_helper.to_array(tensor, str(experts.parent))

    work = "One tensor of EXPERTS by name; onnx"
    assert race(work, ours, theirs, faster=3, rounds=9, same=np.array_equal)[0, 1] == 396


def test_commands_on_experts(resident, experts, out):
    def run(command, *more):
        work = "`nodes`, `tensors` and `extract` of EXPERTS"
        return resident(work, ["-m", "lazyonnx", command, experts, *more], 100)

    assert run("nodes").count("\n") == 50_040 and run("tensors").count("\n") == 30_000
    run("extract", EXPERT, "-o", out / "w.npy")
    assert np.load(out / "w.npy")[0, 1] == 396


def count_nodes(model):
    return sum(1 for body in (model.graph, *model.functions) for _ in body.walk())


@pytest.mark.parametrize("bodies", ["20,000 functions", "5,000 Ifs"])
@pytest.mark.parametrize("work", ["Read", "Validate", "Sort"])
def test_many_small_bodies(race, made, models, work, bodies):
    write = models.write_ifs if "Ifs" in bodies else models.write_functions
    nested = made(f"{write.__name__}.onnx", write)
    flat = made(f"{write.__name__}_flat.onnx", lambda path: write(path, flat=True))
    run, expected = {
        "Read": (count_nodes, 55_000 if "Ifs" in bodies else 120_000),
        "Validate": (lx.validate, []),
        "Sort": (lambda model: edit.sort(model) is model, True),
    }[work]
    ours, theirs = (lambda path=path: run(lx.open(path)) for path in (nested, flat))
    title = f"{work} {bodies}; as many nodes in one graph"
    assert race(title, ours, theirs, at_most=3, rounds=3) == expected


def test_walk_nodes(race, nodes):
    race_walk(race, "Walk NODES; onnx", nodes, 1.2, 7)


def test_walk_minilm(race, minilm):
    race_walk(race, "Walk MiniLM; onnx", minilm, 20, 9)


def test_walk_memory(report, made, models, nodes):
    script = "import sys, lazyonnx as lx; print(sum(1 for _ in lx.open(sys.argv[1]).graph.nodes))"
    more = made("more_nodes.onnx", lambda path: models.write_nodes(path, 600_000))
    (peak, count), (higher, larger) = (
        measure.peak_of_process(["-c", script, p]) for p in (nodes, more)
    )
    assert (int(count), int(larger)) == (200_000, 600_000)
    measured = f"in {peak:.0f} and {higher:.0f} MiB"
    report("Walk 200,000 and 600,000 nodes", measured, "no growth", higher < 1.1 * peak)


def test_op_counts(race, nodes):
    race(
        "`op_counts()` on NODES; onnx and a Counter",
        lambda: lx.open(nodes).graph.op_counts(),
        lambda: Counter(node.op_type for node in load(nodes).graph.node),
        faster=3,
        rounds=7,
    )


def our_last(path):
    with lx.open(path) as model:
        return model.graph.initializers[LAST].raw().tobytes()


def their_last(path):
    with pytest.importorskip("ztensor").open(str(path)) as source:
        return source[LAST].tobytes()


def test_last_tensor(race, weights):
    ours, theirs = (lambda: our_last(weights)), (lambda: their_last(weights))
    race("Last tensor of WEIGHTS by name; ztensor", ours, theirs, at_most=1, rounds=40)


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@cold
def test_last_tensor_cold(report, weights):
    import resource

    def megabytes_read(read):
        evict(weights)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        value = read(weights)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512 / 1e6, value

    (ours, value), (theirs, expected) = megabytes_read(our_last), megabytes_read(their_last)
    assert value == expected and ours > 4
    work, peer = "Last tensor of WEIGHTS by name, cold", f"ztensor: {theirs:.0f} MB"
    report(work, f"{ours:.0f} MB read", "32 MB", ours <= 32, peer=peer)


@cold
def test_all_weights_cold(race, weights):
    def ours():
        with lx.open(weights) as model:
            return sum(len(chunk.copy()) for t in model.tensors() for chunk in t.chunks())

    def cat():
        subprocess.run(["cat", weights], stdout=subprocess.DEVNULL, check=True)
        return 450 * 1025 * 1024

    race("Read all of WEIGHTS cold; cat", ours, cat, at_most=1.5, before=lambda: evict(weights))


def test_forest_attributes(race, forest):
    def ours():
        attributes = lx.open(forest).graph.nodes[0].attributes.values()
        return [a.numpy() if a.type in (6, 7) else a.value for a in attributes]

    race(
        "FOREST's attributes as arrays and strings; onnx",
        ours,
        lambda: [their_value(a) for a in load(forest).graph.node[0].attribute],
        at_most=1.25,
        rounds=7,
        same=lambda a, b: all(map(np.array_equal, a, b)) and len(a) == len(b) > 12,
    )


def their_value(attribute):
    if attribute.type == attribute.FLOATS:
        return np.array(attribute.floats, np.float32)
    if attribute.type == attribute.INTS:
        return np.array(attribute.ints, np.int64)
    if attribute.type == attribute.STRINGS:
        return list(map(bytes.decode, attribute.strings))
    return attribute.s.decode()


def test_inspect(resident, weights):
    command = ["-m", "lazyonnx", "inspect", weights, "--json"]
    assert (
        json.loads(resident("`inspect` WEIGHTS", command, 100))["parameters"] == 450 * 1025 * 1024
    )


def test_extract_all(resident, weights, out):
    command = ["-m", "lazyonnx", "extract", weights, "--all", "-o", out / "all.npz"]
    resident("`extract --all` and `tensors --stats` of WEIGHTS", command, 150)
    assert np.load(out / "all.npz")[LAST].tobytes() == our_last(weights)


def test_statistics(resident, weights):
    command = ["-m", "lazyonnx", "tensors", weights, "--stats", "--json"]
    last = json.loads(
        resident("`extract --all` and `tensors --stats` of WEIGHTS", command, 150).splitlines()[-1]
    )
    assert last["max"] == np.frombuffer(our_last(weights), np.float32).max()
