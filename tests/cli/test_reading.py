"""`inspect`, `nodes`, `tensors` and `repack`, and what all commands share."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.cli import display, inspect
from tests import samples


@pytest.fixture
def path(tmp_path):
    lx.save(samples.runnable(), tmp_path / "m.onnx", weights="external")
    return tmp_path / "m.onnx"


def rows(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_inspect_counts_subgraphs_functions_and_constants(cli, path):
    (report,) = rows(cli("inspect", path, "--json"))
    assert (report["nodes"], report["op_counts"]["MatMul"]) == (11, 6)
    assert report["dtypes"]["FLOAT"] == {"tensors": 6, "parameters": 6144, "nbytes": 24576}
    screen = cli("inspect", path).out
    assert "x  FLOAT [N, 32]" in screen and "m.onnx.data: needs 24,576 bytes, has 24,576" in screen


def test_inspect_reports_a_short_or_missing_data_file(cli, path):
    os.truncate(f"{path}.data", 10)
    assert "has 10, too short" in cli("inspect", path).out
    os.remove(f"{path}.data")
    assert "bytes, missing" in cli("inspect", path).out


def test_a_real_model_fits_a_screen_and_lists(cli, corpus_model):
    screen, nodes = cli("inspect", corpus_model), rows(cli("nodes", corpus_model, "--json"))
    assert screen.status == 0 and screen.out.count("\n") <= 50
    assert len(nodes) == rows(cli("inspect", corpus_model, "--json"))[0]["nodes"]


def test_nodes_are_filtered_by_operator_and_name(cli, path):
    places = [
        (r["graph"], r["index"]) for r in rows(cli("nodes", path, "--op", "MatMul", "--json"))
    ]
    assert places[2:] == [("", 3), ("4.else_branch", 0), ("4.then_branch", 0), ("Layer()", 1)]
    assert cli("nodes", path, "--name", "f*").out == "    0  a = MatMul(x, plain)  # first\n"


def test_tensors_are_listed_with_statistics(cli, path):
    (row,) = rows(cli("tensors", path, "--name", "sh*", "--stats", "--json"))
    assert (row["shape"], row["min"], row["max"], row["mean"]) == ([2], -1, 32, 15.5)
    assert cli("tensors", path).out.splitlines()[4].endswith("fixed  (constant, in m.onnx.data)")


def test_every_kind_of_attribute_and_type_is_shown(cli, tmp_path):
    lx.save(samples.everything(), tmp_path / "m.onnx")
    assert "ref=@a" in cli("nodes", tmp_path / "m.onnx").out
    assert rows(cli("nodes", tmp_path / "m.onnx", "--json"))[0]["attributes"]["is"] == [-3, -3]
    assert (
        "sequence of map from STRING to FLOAT [2, N, ?, 3]"
        in cli("inspect", tmp_path / "m.onnx").out
    )


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("command", ["inspect", "nodes", "tensors", "validate"])
def test_control_characters_never_reach_the_terminal(cli, tmp_path, command, flags):
    name = "a\x1b[2J\x07\x7f\x9b\u202e\udcff\rz"
    node = lx.Node(
        name, [name, name + "?"], [name], name=name, domain=name, attributes={name: name}
    )
    graph = lx.Graph(name, [node], [], [samples.value(name, [name])], {name: np.ones(1)})
    model = lx.Model(graph, opsets={name: 1}, producer_name=name, metadata={name: name})
    lx.save(model, tmp_path / "m.onnx")
    outcome = cli(command, tmp_path / "m.onnx", *flags)
    assert "[2J" in outcome.out and (outcome.out + outcome.err).replace("\n", "").isprintable()


def test_repack_shards_and_inlines(cli, path):
    assert cli("repack", path, "-o", path, "--shard-size", "12KiB").status == 0
    assert sorted(os.listdir(path.parent)) == ["m.onnx", "m.onnx.2.data", "m.onnx.data"]
    assert cli("repack", path, "-o", path, "--weights", "inline").status == 0
    assert os.listdir(path.parent) == ["m.onnx"]
    assert samples.weights_of(lx.open(path)) == samples.weights_of(samples.runnable())


@pytest.mark.parametrize(
    "arguments",
    [
        ["inspect", "absent.onnx"],
        ["inspect", __file__],
        ["inspect", "."],
        ["nodes"],
        ["nonsense"],
        [],
    ],
)
def test_an_error_is_one_line_and_status_2(cli, arguments):
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)


def test_ctrl_c_ends_quietly(cli, path, monkeypatch):
    def interrupt(model):
        raise KeyboardInterrupt

    monkeypatch.setattr(inspect, "summarize", interrupt)
    assert cli("inspect", path) == (130, "", "")


def test_a_closed_pipe_ends_quietly(tmp_path):
    lx.save(lx.Model(lx.Graph("g", [lx.Node("Relu", ["x" * 99])] * 5000)), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "lazyonnx", "nodes", tmp_path / "m.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"Relu" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_progress_shows_rate_and_time_left_on_a_terminal_only(capsys, monkeypatch):
    with display.progress_line("copying") as show:
        assert show is None
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=iter([0, 2]).__next__))
    with display.progress_line("copying") as show:
        show(2_000_000, 100_000_000)
    assert "copying 2 MB, 1 MB/s, 2% of 100 MB, 1:38 left" in capsys.readouterr().err
