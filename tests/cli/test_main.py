"""Exit statuses and messages, whatever happens around a command."""

import argparse
import io
import os
import subprocess
import sys

import pytest

import lazyonnx as lx
from lazyonnx.cli import repack
from lazyonnx.cli.flags import with_flags
from lazyonnx.cli.main import main
from tests import needs, samples


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(lx.__path__[0]))
    lx.save(samples.runnable(), "m.onnx", weights="external")
    for name, count in (("bad.onnx", 1), ("worse.onnx", 400)):
        nodes = [lx.Node("Neg", [f"u{at}"], [f"y{at}"]) for at in range(count)]
        lx.save(lx.Model(lx.Graph("g", nodes), opsets={"": 21}), name)


def run(command, **options):
    options.setdefault("stderr", subprocess.PIPE)
    done = subprocess.run(
        [sys.executable, "-m", "lazyonnx", *command.split()], text=True, **options
    )
    return done.returncode, done.stderr or ""


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("validate bad.onnx", 1),
        ("validate worse.onnx", 1),
        ("diff bad.onnx worse.onnx", 1),
        ("nodes worse.onnx", 0),
    ],
)
def test_a_reader_that_leaves_early_does_not_change_the_status(command, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert run(command, stdout=pipe) == (status, "")


@needs.fork
@pytest.mark.parametrize(
    ("command", "closed", "outcome"),
    [
        ("repack m.onnx -o n.onnx", 1, (0, "")),
        ("edit m.onnx -o n.onnx", 2, (0, "")),
        ("inspect absent.onnx", 2, (2, "")),
        ("inspect m.onnx", 1, (2, "lazyonnx: standard output is closed\n")),
        ("tokenize - -o t.bin", 0, (2, "lazyonnx: standard input is closed\n")),
    ],
)
def test_a_closed_stream_matters_only_if_it_is_needed(command, closed, outcome):
    assert run(command, preexec_fn=lambda: os.close(closed)) == outcome


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "wb") as full:
        assert run("validate m.onnx", stdout=full) == (2, "lazyonnx: No space left on device\n")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (ImportError("advice\nfailed to map segment\n"), "failed to map segment"),
        (BrokenPipeError(32, "Broken pipe"), "Broken pipe"),  # not that of standard output
    ],
)
def test_a_failure_of_the_machine_gets_one_line_and_status_2(capfd, monkeypatch, error, message):
    def fail(arguments):
        raise error

    monkeypatch.setattr(repack, "run", fail)
    assert main(["repack", "m.onnx", "-o", "n.onnx"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.endswith(message)


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("repack m.onnx -o n.onnx", "pass --data-dir"),
        ("validate m.onnx", "pass --data-dir"),
        ("diff m.onnx whole.onnx", "pass --data-dir-a or --data-dir-b"),
    ],
)
def test_messages_name_the_flags_of_the_command(cli, command, flag):
    lx.save(samples.runnable(), "whole.onnx")
    os.remove("m.onnx.data")
    _, out, err = cli(*command.split())
    assert flag in out + err and "data_dir" not in out + err


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("use force=True, or errors='skip'", "use --force, or --errors skip"),
        ("the model's data_dir= isn't set", "the model's --data-dir isn't set"),
        ("no value 'a force= b'; try jobs=2", "no value 'a force= b'; try jobs=2"),
        ("pass header=False, not force=False", "pass --no-header, not force=False"),
        ("as in errors='a *'", "as in --errors 'a *'"),
        ("errors=1/m.onnx: no such file", "errors=1/m.onnx: no such file"),
    ],
)
def test_only_keywords_become_flags(message, shown):
    arguments = argparse.Namespace(force=0, errors=0, data_dir=0, no_header=0)
    assert with_flags(message, arguments) == shown


@pytest.mark.parametrize(
    "command",
    [
        "repack m.onnx -o {}.onnx",
        "repack m.onnx bad.onnx -o {}",
        "skeleton m.onnx -o {}.onnx",
        "extract m.onnx --all -o {}.npz",
        "tokenize - -o {}.npy",
        "tokenize - -o {}.npy --shard-size 1MB",
    ],
)
def test_a_url_is_no_output_and_its_password_is_not_shown(cli, monkeypatch, command):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"text")))
    before = sorted(os.listdir())
    status, out, err = cli(*command.format("https://me:secret@127.0.0.1/out").split())
    assert (status, sorted(os.listdir())) == (2, before)
    assert "not a URL" in err and "secret" not in out + err
