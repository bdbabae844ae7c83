"""The benchmark's fixtures and its closing table. Run it with `python -m pytest bench`.

Inputs are made once and kept in LAZYONNX_BENCH_DIR, or else in a temporary folder. A missed
target is shown and does not fail the run; a wrong value does.
"""

import operator
import os
import shutil
from pathlib import Path

import pytest

from bench import figures, measure
from bench.figures import Row

ROWS = {}
"""The rows of this run, by their test."""


def pytest_configure(config):
    config.addinivalue_line("markers", "readme: the test's rows stand in the README too")


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`made(name, write)` is the path of an input, written by `write(path)` on first use."""
    kept = os.environ.get("LAZYONNX_BENCH_DIR")
    folder = Path(kept or tmp_path_factory.mktemp("inputs"))

    def make(name, write):
        home = folder / Path(name).stem
        if not (home / "complete").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            write(home / name)
            (home / "complete").touch()
        return home / name

    yield make
    if not kept:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def models():
    pytest.importorskip("onnx")
    from bench import models

    return models


@pytest.fixture(scope="session")
def weights(made, models):
    return made("weights.onnx", models.write_weights)


@pytest.fixture(scope="session")
def weights_outside(made, models, weights):
    """WEIGHTS with external data."""
    return made("outside.onnx", lambda path: models.write_external(path, weights))


@pytest.fixture(scope="session")
def experts(made, models):
    return made("experts.onnx", models.write_experts)


@pytest.fixture(scope="session")
def nodes(made, models):
    return made("nodes.onnx", models.write_nodes)


@pytest.fixture(scope="session")
def forest(made, models):
    return made("forest.onnx", models.write_forest)


@pytest.fixture(scope="session")
def external(made):
    from bench import streamed

    return made("external.onnx", lambda path: streamed.write_6_gib(path, "external"))


@pytest.fixture(scope="session")
def minilm():
    hub = pytest.importorskip("huggingface_hub")
    return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def out(tmp_path):
    """A folder for outputs, emptied at once because they are large."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def report(request):
    """`report(work, measured, target, met)` adds a row to the table. See `Row` for the rest."""

    def add(work, measured, target="", met=None, **more):
        readme = request.node.get_closest_marker("readme") is not None
        row = Row(work, measured, target, None if met is None else bool(met), readme=readme, **more)
        ROWS.setdefault(request.node.nodeid, []).append(row)

    return add


@pytest.fixture
def race(benchmark, report):
    """Time `ours` and `peer` in turn, check that their values agree, and report their medians.

    `work` is "what is done; the peer's name". Each side is a function or a `measure.Contender`,
    and rows that are given one contender share its runs. The target is `faster` (times the peer's
    speed) or `at_most` (times the peer's time), and `mib` for the memory of a `measure.Process`.
    `before` runs untimed ahead of every call. Returns our value.
    """

    def run(
        work,
        ours,
        peer,
        *,
        faster=None,
        at_most=None,
        mib=None,
        rounds=3,
        same=operator.eq,
        before=None,
    ):
        mine, theirs = (measure.Contender(x) if callable(x) else x for x in (ours, peer))
        if before:
            mine.before = theirs.before = before

        def peers_turn():
            theirs.take_turn()
            mine.prepare()

        benchmark.pedantic(mine.run, setup=peers_turn, rounds=rounds)
        assert same(mine.value, theirs.value)
        speedup, targets = theirs.seconds / mine.seconds, {}
        ratio = f"{speedup:.3g}× the speed"
        if faster:
            targets[f"{faster}×"] = speedup >= faster
        if at_most:
            ratio = f"{1 / speedup:.3g}× the time"
            targets[f"{at_most}×"] = 1 / speedup <= at_most
        if mib:
            targets[f"{mib} MiB"] = mine.mib <= mib
        work, _, name = work.partition("; ")
        met = all(targets.values()) if targets else None
        their_figures = f"{name}: {theirs}" if name else str(theirs)
        report(work, str(mine), ", ".join(targets), met, peer=their_figures, ratio=ratio)
        return mine.value

    return run


@pytest.fixture
def resident(report):
    """Run Python with `arguments` in a new process, report its peak memory, and return stdout.

    Calls with the same `work` and target make one row, which gives their range.
    """

    def run(work, arguments, at_most_mib):
        peak, output = measure.peak_of_process(arguments)
        report(work, "", f"{at_most_mib} MiB", peak <= at_most_mib, mib=peak)
        return output

    return run


def pytest_runtest_logreport(report):
    if report.failed:  # the time of a wrong result means nothing
        ROWS[report.nodeid] = [Row(f"`{report.nodeid}`", figures.FAILED)]
    if report.when == "call" and report.passed:
        ROWS.setdefault(report.nodeid, [])
    if report.when == "teardown" and report.nodeid in ROWS:  # a skipped test keeps its old rows
        figures.record(report.nodeid, ROWS[report.nodeid])


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.section(f"lazyonnx beside its peers, also in {figures.MARKDOWN}")
        terminalreporter.line(figures.render_sections(ROWS))
