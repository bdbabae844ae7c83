"""Models on a server that adds 30 ms to each request, and in archives."""

import filecmp
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
import zipfile
from collections import deque
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure

NODES = 2250


@pytest.fixture(scope="module")
def outer(made, weights):
    """WEIGHTS with external data."""
    return made("outer.onnx", lambda path: lx.save(lx.open(weights), path, weights="external"))


@pytest.fixture(scope="module")
def url(weights, outer):
    command = [sys.executable, "-m", "bench.served", "0.03", weights, outer, f"{outer}.data"]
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
        report(f"List the nodes of WEIGHTS by URL, {work}", measured, "<= 6, <= 4 MB", met)


def test_inspect(report, url, counts, weights):
    def inspect(address):
        return json.loads(measure.python("-m", "lazyonnx", "inspect", "--json", address))

    local, seconds = inspect(weights), []
    for _ in range(3):
        started = time.perf_counter()
        remote = inspect(url + "/weights.onnx")
        seconds.append(time.perf_counter() - started)
        requests, size = counts()
    assert {**local, "path": remote["path"], "fetched": remote["fetched"]} == remote
    measured = f"{min(seconds):.2f} s, {size:.1f} MB in {requests} requests"
    met = min(seconds) <= 3 and size <= 25
    report("`inspect` WEIGHTS by URL, whole process", measured, "<= 3 s, <= 25 MB", met)


def test_one_tensor(report, url, counts, outer):
    def tensor(address):
        with lx.open(address) as model:
            return model.graph.initializers["layers.225.weight"].numpy()

    array = tensor(url + "/outer.onnx")
    requests, size = counts()
    assert np.array_equal(array, tensor(outer))
    beyond = round(size * 1e6) - array.nbytes - os.path.getsize(outer)
    measured = f"{requests} requests, {beyond:,} bytes beyond the graph and the tensor"
    met = requests <= 6 and beyond < 1000
    report("One external tensor by URL", measured, "<= 6, nothing else", met)


@pytest.mark.parametrize(("link", "query"), [("loopback", ""), ("2 Gbit/s", "?slow")])
def test_repack(race, url, out, link, query):
    address = f"{url}/weights.onnx{query}"

    def repack():
        with lx.open(address) as model:
            lx.save(model, out / "ours.onnx", align=True)

    def download():
        with urllib.request.urlopen(address) as reply, open(out / "plain.onnx", "wb") as file:
            shutil.copyfileobj(reply, file, 1 << 20)
            file.flush()
            os.fsync(file.fileno())

    def clear():
        for path in out.iterdir():
            path.unlink()

    work = f"Repack WEIGHTS by URL over {link}; a download and fsync"
    race(work, repack, download, at_most=1.5, rounds=1 if query else 2, before=clear)


def test_repack_memory(resident, url, weights, out):
    address = url + "/weights.onnx"
    command = ["-m", "lazyonnx", "repack"]
    resident("`repack` WEIGHTS by URL", [*command, address, "-o", out / "ours.onnx"], 150)
    measure.python(*command, weights, "-o", out / "local.onnx")
    assert filecmp.cmp(out / "ours.onnx", out / "local.onnx", shallow=False)


def test_walk_in_zip(race, made, weights):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(weights, "model/weights.onnx")

    bundle = made("zipped_weights.zip", write)
    zipped, plain = (lambda path=path: deque(rows(path), 1) for path in (bundle, weights))
    race("Walk WEIGHTS stored in a zip file; the plain file", zipped, plain, at_most=1.5, rounds=15)
