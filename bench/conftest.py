"""The benchmark's fixtures and its closing table. Run it with `python -m pytest bench`.

Inputs are made once and kept in LAZYONNX_BENCH_DIR, or else in a temporary folder. A missed
target is shown and does not fail the run; a wrong value does.
"""

import operator
import os
import shutil
from pathlib import Path

import pytest

from bench import measure

ROWS = []


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """`made(name, write)` is the path of an input, written by `write(path)` on first use."""
    kept = os.environ.get("LAZYONNX_BENCH_DIR")
    folder = Path(kept or tmp_path_factory.mktemp("inputs"))

    def make(name, write):
        home = folder / Path(name).stem
        if not (home / "complete").exists():
            home.mkdir(parents=True, exist_ok=True)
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
def report():
    """`report(work, measured, target, met)` adds a row to the table."""

    def add(work, measured, target="", met=None):
        ROWS.append((work, measured, target, {None: "", True: "met", False: "MISSED"}[met]))

    return add


@pytest.fixture
def race(benchmark, report):
    """Time `ours` and `peer` in turn, check that their values agree, and report the best of each.

    The target is `faster` (times the peer's speed) or `at_most` (times the peer's time).
    `before` runs untimed ahead of every call. Returns our value.
    """

    def run(
        work, ours, peer, *, faster=None, at_most=None, rounds=5, same=operator.eq, before=None
    ):
        mine, theirs = measure.Contender(ours, before), measure.Contender(peer, before)

        def peers_turn():
            theirs.prepare()
            theirs.run()
            mine.prepare()

        benchmark.pedantic(mine.run, setup=peers_turn, rounds=rounds)
        assert same(mine.value, theirs.value)
        speedup = theirs.seconds / mine.seconds
        if at_most is None:
            ratio, target = f"{speedup:.3g}x the speed", faster and f">= {faster}x"
            met = faster and speedup >= faster
        else:
            ratio, target = f"{1 / speedup:.3g}x the time", f"<= {at_most}x"
            met = 1 / speedup <= at_most
        report(work, f"{ratio}: {mine} against {theirs}", target or "", met)
        return mine.value

    return run


@pytest.fixture
def resident(report):
    """Run Python with `arguments` in a new process, report its peak memory, and return stdout."""

    def run(work, arguments, at_most_mib):
        peak, output = measure.peak_of_process(arguments)
        report(work, f"{peak:.0f} MiB resident", f"<= {at_most_mib} MiB", peak <= at_most_mib)
        return output

    return run


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.section("lazyonnx beside its peers")
        for row in [("Work", "Measured", "Target", ""), ("---",) * 4, *ROWS]:
            terminalreporter.line("| " + " | ".join(row) + " |")
