"""Reading. Every time includes opening the file."""

import json
import os
import subprocess
import sys
from collections import Counter, deque

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure

onnx = pytest.importorskip("onnx")
LAST = "layers.449.weight"
cold = pytest.mark.skipif(sys.platform != "linux", reason="evicts pages and counts disk reads")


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


def test_walk_weights(race, weights):
    race_walk(race, "Walk WEIGHTS; onnx", weights, 100, 3)


def test_walk_nodes(race, nodes):
    race_walk(race, "Walk NODES; onnx", nodes, 1.2, 7)


def test_walk_nodes_as_tuples(race, nodes):
    def theirs():
        graph = load(nodes).graph
        return deque(((n.op_type, n.name, tuple(n.input), tuple(n.output)) for n in graph.node), 1)

    race("Walk NODES; onnx, as tuples like ours", lambda: deque(our_rows(nodes), 1), theirs)


def test_walk_minilm(race, minilm):
    race_walk(race, "Walk MiniLM; onnx", minilm, 20, 9)


def test_walk_memory(report, made, models, nodes):
    script = "import sys, lazyonnx as lx; print(sum(1 for _ in lx.open(sys.argv[1]).graph.nodes))"
    more = made("more_nodes.onnx", lambda path: models.write_nodes(path, 600_000))
    (peak, count), (higher, larger) = (
        measure.peak_of_process(["-c", script, p]) for p in (nodes, more)
    )
    assert (int(count), int(larger)) == (200_000, 600_000)
    measured = f"{peak:.0f} and {higher:.0f} MiB resident"
    report("Walk 200,000 and 600,000 nodes", measured, "no growth", higher < 1.1 * peak)


def test_op_counts(race, nodes):
    race(
        "op_counts() on NODES; onnx and a Counter",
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
    race("Last tensor of WEIGHTS by name; ztensor", ours, theirs, at_most=1.25, rounds=40)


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
    measured = f"{ours:.0f} MB read against {theirs:.0f} MB"
    report("The same from a cold cache; ztensor", measured, "<= 32 MB", ours <= 32)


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


def test_inspect(race, resident, weights):
    command = ["-m", "lazyonnx", "inspect", weights, "--json"]
    script = (
        "import onnx, sys; print(len(onnx.load(sys.argv[1], load_external_data=False).graph.node))"
    )
    race(
        "inspect WEIGHTS, whole process; onnx.load",
        lambda: json.loads(measure.python(*command))["nodes"],
        lambda: int(measure.python("-c", script, weights)),
        faster=15,
        rounds=3,
    )
    assert json.loads(resident("inspect WEIGHTS", command, 100))["parameters"] == 450 * 1025 * 1024


def test_extract_all(resident, weights, out):
    command = ["-m", "lazyonnx", "extract", weights, "--all", "-o", out / "all.npz"]
    resident("extract --all of WEIGHTS to .npz", command, 150)
    assert np.load(out / "all.npz")[LAST].tobytes() == our_last(weights)


def test_statistics(resident, weights):
    command = ["-m", "lazyonnx", "tensors", weights, "--stats", "--json"]
    last = json.loads(resident("tensors --stats of WEIGHTS", command, 150).splitlines()[-1])
    assert last["max"] == np.frombuffer(our_last(weights), np.float32).max()
