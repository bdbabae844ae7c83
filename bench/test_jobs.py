"""The README's table: whole jobs, each in a process of its own, beside the fastest peer."""

import filecmp
from functools import partial

import numpy as np
import pytest

import lazyonnx as lx
from bench import corpora, jobs, measure
from lazyonnx import byt5, edit

pytestmark = pytest.mark.readme
pytest.importorskip("onnx_ir")


class Job(measure.Process):
    """Its time leaves out the imports, which would hide the work: `onnx` can take a second."""

    def run(self):
        super().run()
        self.value, seconds = self.value.splitlines()
        self.times[-1] = float(seconds)


@pytest.fixture(params=["inline", "external"])
def placement(request):
    return request.param


@pytest.fixture
def source(request, placement):
    return request.getfixturevalue("weights" if placement == "inline" else "weights_outside")


@pytest.fixture
def race_the_best(race, out):
    """Try a job with each of `peers`, and race the fastest. Returns our output and the peer's."""

    def start(job, library, arguments, output):
        (folder := out / library).mkdir()
        arguments = [*arguments, folder / output] if output else arguments
        before = partial(measure.empty, folder) if output else None
        return Job(jobs.__file__, f"{job}_{library}", *arguments, before=before)

    def run(work, job, peers, *arguments, output=None, **target):
        tried = {peer: start(job, peer, arguments, output) for peer in peers}
        for process in tried.values():
            process.take_turn()
        best = min(tried, key=lambda peer: tried[peer].seconds)
        ours = start(job, "lazyonnx", arguments, output)
        race(f"{work}; {best.replace('_', '-')}", ours, tried[best], **target)
        return [out / library / output for library in ("lazyonnx", best) if output]

    return run


def assert_same_graph(paths, placement):
    ours, theirs = map(lx.open, paths)
    assert [found for found in edit.diff(ours, theirs) if found.place.startswith("init")] == []
    steps = [[(n.op_type, n.inputs, n.outputs) for n in m.graph.nodes] for m in (ours, theirs)]
    assert steps[0] == steps[1]
    for model in (ours, theirs):
        assert bool(model.graph.initializers[jobs.REPLACED].data_location) == (
            placement != "inline"
        )


# onnx-ir reads and writes a model's own file through onnx, so it can gain only on external data.
PEERS = {"inline": ["onnx"], "external": ["onnx", "onnx_ir"]}


def test_list(race_the_best, source, placement):
    work = f"List the nodes and weights of a 1.9 GB model, {placement}"
    race_the_best(work, "list", ["onnx"], source, faster=100 if placement == "inline" else 1)


def test_list_experts(race_the_best, experts):
    work = "The same for 126 GB in 30,000 weights, external"
    race_the_best(work, "list", ["onnx"], experts, faster=1)


def test_list_experts_with_imports(race, experts):
    race(
        "The same, counting Python's start and the imports; onnx",
        measure.Process(jobs.__file__, "list_lazyonnx", experts),
        measure.Process(jobs.__file__, "list_onnx", experts),
        faster=1,
        same=lambda ours, theirs: ours.splitlines()[0] == theirs.splitlines()[0],
    )


def test_read(race_the_best, source, placement):
    work = f"Read every weight of the 1.9 GB, {placement}"
    race_the_best(work, "read", PEERS[placement], source, faster=1, mib=100)


def test_write(race_the_best, placement):
    work, peers = f"Write such a model, {placement}", PEERS[placement]
    paths = race_the_best(work, "write", peers, placement, output="m.onnx", faster=1, mib=150)
    assert_same_graph(paths, placement)


def test_edit(race_the_best, source, placement):
    work, peers = f"Replace a weight and save a copy, {placement}", PEERS[placement]
    arguments = source, placement
    paths = race_the_best(work, "edit", peers, *arguments, output="m.onnx", faster=1, mib=150)
    assert_same_graph(paths, placement)
    assert lx.open(paths[0]).graph.initializers[jobs.REPLACED].numpy().min() == 1


def test_tokenize(race_the_best, made):
    text, work = made("text.txt", corpora.write_text), "Tokenize 1 GB of lines for ByT5"
    ours, theirs = race_the_best(
        work, "tokenize", ["numpy"], text, output="t.bin", at_most=2, mib=100
    )
    assert filecmp.cmp(ours, theirs, shallow=False)
    ends, documents = np.fromfile(theirs.with_suffix(".ends"), np.int64), byt5.open_tokens(ours)
    assert len(documents) == len(ends) and len(documents[-1]) == ends[-1] - ends[-2]
