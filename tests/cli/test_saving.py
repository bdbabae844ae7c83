import os
from types import SimpleNamespace

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.write import commit
from tests import samples
from tests.samples import weights_of

MODEL = samples.runnable()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lx.save(MODEL, "m.onnx", data_name="m.onnx_data")
    os.mkdir("out")


@pytest.mark.parametrize("command", ["repack", "edit", "cut"])
@pytest.mark.parametrize(
    ("flags", "data"),
    [
        ("--weights inline", []),
        ("--shard-size 13kB", ["n.onnx.2.data", "n.onnx.data"]),
        ("--data-name w", ["w"]),
        ("--data-name w --shard-size 13kB", ["w", "w_1"]),
    ],
)
def test_every_command_that_writes_a_model_places_its_weights(cli, run_model, command, flags, data):
    assert cli(command, "m.onnx", "-o", "out/n.onnx", *flags.split()) == (0, "", "")
    assert sorted(os.listdir("out")) == ["n.onnx", *data]
    np.testing.assert_array_equal(*(run_model(p, samples.X) for p in ("m.onnx", "out/n.onnx")))


@pytest.mark.parametrize("command", ["edit", "cut"])
def test_an_output_that_shares_data_with_its_source_says_so_in_one_line(cli, command):
    status, out, err = cli(command, "m.onnx", "-o", "n.onnx")
    assert (status, out, err.count("\n")) == (0, "", 1)
    assert "n.onnx shares the data file m.onnx_data with its source" in err
    assert cli(command, "m.onnx", "-o", "m.onnx") == (0, "", "")
    assert cli(command, "m.onnx", "-o", "o.onnx", "--data-name", "own") == (0, "", "")


def test_data_files_that_are_left_unused_are_named(cli):
    assert "no longer uses the data file m.onnx_data" in cli("repack", "m.onnx", "-o", "m.onnx").err
    assert cli("repack", "m.onnx", "-o", "m.onnx") == (0, "", "")
    assert sorted(os.listdir()) == ["m.onnx", "m.onnx.data", "m.onnx_data", "out"]


@pytest.mark.parametrize("links", [True, False])
def test_a_chosen_data_name_is_kept_in_place(cli, monkeypatch, links):
    def refuse(*arguments):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    for more in (["--shard-size", "9kB"], []):
        assert cli("repack", "m.onnx", "-o", "m.onnx", "--data-name", "m.onnx_data", *more)[0] == 0
    assert sorted(os.listdir()) == ["m.onnx", "m.onnx_data", "out"]
    assert weights_of(lx.open("m.onnx")) == weights_of(MODEL)


@pytest.mark.parametrize(
    "flags", ["../w", "sub/w", "..", "n.onnx", "m.onnx_data", "out", "w --weights inline"]
)
def test_a_data_name_that_cannot_be_used_is_refused(cli, flags):
    status, _, err = cli("repack", "m.onnx", "-o", "n.onnx", "--data-name", *flags.split())
    assert (status, "--data-name" in err) == (2, True)
    assert sorted(os.listdir()) == ["m.onnx", "m.onnx_data", "out"]


@pytest.mark.parametrize("output", ["m.onnx", "n.onnx", "out/m.onnx"])
def test_a_replaced_external_weight_stays_external(cli, output):
    np.save("w.npy", np.ones((32, 32), np.float32))
    assert cli("edit", "m.onnx", "-o", output, "--set-tensor", "plain=w.npy").status == 0
    weight = lx.open(output).graph.initializers["plain"]
    assert (weight.data_location, weight.numpy().sum()) == (1, 1024)


@pytest.mark.parametrize(
    "command", ["shrink first.onnx --to int8", "merge first.onnx second.onnx", "edit first.onnx"]
)
def test_a_command_reports_although_windows_closes_the_model_it_replaces(cli, monkeypatch, command):
    with lx.ModelWriter("first.onnx") as writer:
        weight = writer.initializer("w", np.ones((64, 64), "f"))
        writer.node("MatMul", [writer.input("x", "float[1,64]"), weight], ["h"])
        writer.output("h", "float[1,64]")
    with lx.ModelWriter("second.onnx") as writer:
        writer.node("Relu", [writer.input("h", "float[1,64]")], ["y"])
        writer.output("y", "float[1,64]")
    usual = cli(*command.split(), "-o", "out/first.onnx")
    monkeypatch.setattr(commit, "sys", SimpleNamespace(platform="win32"))
    assert cli(*command.split(), "-o", "first.onnx")[:2] == (0, usual.out)
