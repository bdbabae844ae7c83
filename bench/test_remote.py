"""Models on a server that adds 30 ms to each request, and in archives."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit

NODES = 2250


@pytest.fixture(scope="module")
def url(weights, weights_outside):
    files = [weights, weights_outside, f"{weights_outside}.data"]
    command = [sys.executable, "-m", "bench.served", "0.03", *files]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with subprocess.Popen(command, cwd=Path(__file__).parent.parent, **pipes) as server:
            yield server.stdout.readline().decode().strip()


@pytest.fixture
def counts(url):
    """`counts()` gives the requests and the MB served since the last call."""

    def count():
        with urllib.request.urlopen(url + "/counts") as reply:
            requests, size = json.load(reply)
        return requests, size / 1e6

    count()
    return count


def rows(path):
    with lx.open(path) as model:
        yield from ((n.op_type, n.name, n.inputs, n.outputs) for n in model.graph.nodes)


def test_list_nodes(report, url, counts, weights):
    # Protobuf lets more nodes follow any weight, so only the second row knows that it has them all.
    for work, most in [("up to the last", NODES), ("and see that no more follow", None)]:
        listed = list(itertools.islice(rows(url + "/weights.onnx"), most))
        requests, size = counts()
        assert listed == list(rows(weights))
        measured, met = f"{requests} requests, {size:.1f} MB", requests <= 6 and size <= 4
        report(f"List the nodes of WEIGHTS by URL, {work}", measured, "6, 4 MB", met)


def test_inspect(benchmark, report, url, counts, weights):
    process = measure.command("inspect", "--json", url + "/weights.onnx")
    benchmark.pedantic(process.run, rounds=3)
    requests, size = (total / 3 for total in counts())
    remote = json.loads(process.value)
    local = json.loads(measure.python("-m", "lazyonnx", "inspect", "--json", weights))
    assert {**local, "path": remote["path"], "fetched": remote["fetched"]} == remote
    measured = f"{process}, {requests:.0f} requests, {size:.1f} MB"
    report("`inspect` WEIGHTS by URL", measured, "3 s, 25 MB", process.seconds <= 3 and size <= 25)


def test_one_tensor(report, url, counts, weights_outside):
    def tensor(address):
        with lx.open(address) as model:
            return model.graph.initializers["layers.225.weight"].numpy()

    array = tensor(url + "/outside.onnx")
    requests, size = counts()
    assert np.array_equal(array, tensor(weights_outside))
    beyond = round(size * 1e6) - array.nbytes - os.path.getsize(weights_outside)
    measured = f"{requests} requests, {beyond:,} bytes beyond the graph and the tensor"
    met = requests <= 6 and beyond < 1000
    report("One external tensor by URL", measured, "6, nothing else", met)


def test_repack(race, url, weights, out):
    address = f"{url}/weights.onnx?slow"

    def download():
        with urllib.request.urlopen(address) as reply, open(out / "plain.onnx", "wb") as file:
            shutil.copyfileobj(reply, file, 1 << 20)
            file.flush()
            os.fsync(file.fileno())

    race(
        "`repack` WEIGHTS by URL at 2 Gbit/s; a download",
        measure.command("repack", address, "-o", out / "ours.onnx"),
        download,
        at_most=1.5,
        mib=150,
        rounds=1,
        before=partial(measure.empty, out),
        same=lambda *_: not list(edit.diff(lx.open(weights), lx.open(out / "ours.onnx"))),
    )


def test_walk_in_zip(race, made, weights):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(weights, "model/weights.onnx")

    bundle = made("zipped_weights.zip", write)
    zipped, plain = (lambda path=path: deque(rows(path), 1) for path in (bundle, weights))
    race("Walk WEIGHTS stored in a zip file; the plain file", zipped, plain, at_most=1.5, rounds=15)
