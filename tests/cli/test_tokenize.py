import contextlib
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

COMMAND = [sys.executable, "-m", "lazyonnx"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_bytes("zero\r\nខ្មែរ\r\n\r\nthree".encode())
    return tmp_path


@pytest.mark.parametrize("name", ["t.npy", "t.bin"])
def test_text_goes_in_and_comes_back(cli, name):
    assert cli("tokenize", "a.txt", "-o", name) == (0, f"{name}: 4 documents, 28 tokens\n", "")
    assert cli("detokenize", name) == (0, "zero\nខ្មែរ\n\nthree\n", "")


@pytest.mark.parametrize(
    ("chosen", "text"),
    [("0", "zero\n"), ("-1", "three\n"), ("1:3", "ខ្មែរ\n\n"), ("3:", "three\n"), (":1", "zero\n")],
)
def test_detokenize_prints_a_range(cli, chosen, text):
    cli("tokenize", "a.txt", "-o", "t.npy")
    assert cli("detokenize", "t.npy", "--range", chosen) == (0, text, "")


def test_json_lines_round_trip_with_their_line_breaks(cli, folder):
    (folder / "r.jsonl").write_bytes('{"body": "é\\nb"}\n{"body": ""}\n'.encode("cp1252"))
    flags = ["--field", "body", "--encoding", "cp1252", "--skip-empty", "--dtype", "int32"]
    assert cli("tokenize", "r.jsonl", "-o", "t.npy", "--jobs", 2, *flags).status == 0
    assert np.load("t.npy").dtype == np.int32
    assert cli("detokenize", "t.npy", "--json").out == '{"text": "é\\nb"}\n'


def test_faults_that_are_let_pass_are_reported(cli, folder):
    (folder / "r.jsonl.gz").write_bytes(gzip.compress(b'{"text": "\xff\xff"}\n{"te')[:-8])
    arguments = ["tokenize", "r.jsonl.gz", "-o", "t.npy", "--errors", "replace"]
    assert cli(*arguments).out == (
        "t.npy: 1 document, 7 tokens, 2 broken characters replaced, 1 faulty document skipped, "
        "1 archive cut off\n"
    )
    counts = json.loads(cli(*arguments, "--json").out)
    assert (counts.pop("files"), counts.pop("held_out")) == (["t.npy"], 0)
    assert counts == {"documents": 1, "tokens": 7, "replaced": 2, "skipped": 1, "cut_off": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tokenize a.txt -o u.npy --format jsonl", "a.txt: line 1: bad JSON"),
        ("tokenize absent -o u.npy", "absent: "),
        ("tokenize a.txt -o absent/u.npy", "absent/u.npy: No such file"),
        ("tokenize a.txt -o u.csv", "must end in .npy, .bin or .pb"),
        ("tokenize a.txt -o u.npy --encoding klingon", "'klingon'"),
        ("tokenize . -o t.npy", "looks like a token file"),
        ("detokenize t.npy --range 4", "no document 4: t.npy has 4"),
        ("detokenize t.npy --range 1-2", "expected N or START:STOP"),
        ("detokenize a.txt", "ends in .npy or .bin"),
    ],
)
def test_an_error_is_one_line_and_status_2(cli, arguments, message):
    cli("tokenize", "a.txt", "-o", "t.npy")
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert sorted(os.listdir()) == ["a.txt", "t.npy", "t.offsets.npy"]


def test_standard_input_is_read_and_a_pipe_gets_the_exact_bytes():
    text = "ខ\x1b[2J\r\0\n".encode()
    arguments = ["tokenize", "-", "-o", "t.bin", "--split", "file"]
    subprocess.run([*COMMAND, *arguments], input=text, check=True)
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert (
        subprocess.check_output([*COMMAND, "detokenize", "t.bin"], env=ascii_only) == text + b"\n"
    )


def test_control_characters_do_not_reach_a_terminal(cli, folder, monkeypatch):
    (folder / "a.txt").write_bytes("\x1b[2J\x9b\tក\u200bខ".encode())
    cli("tokenize", "a.txt", "-o", "t.npy")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert cli("detokenize", "t.npy").out == "\\u001b[2J\\u009b\tក\u200bខ\n"


def test_the_progress_line_is_told_the_bytes_done_and_their_total(cli, monkeypatch):
    calls = []
    line = contextlib.nullcontext(lambda *call: calls.append(call))
    monkeypatch.setattr("lazyonnx.cli.tokenize.progress_line", lambda _: line)
    cli("tokenize", "a.txt", "-o", "t.npy")
    assert calls[-1] == (30, 30)


def test_a_dataset_folder_becomes_shards_of_pairs_with_a_holdout(cli, folder):
    (folder / "data").mkdir()
    (folder / "data/README.md").write_text("about")
    (folder / "data/a.csv").write_text("en;de\n" + "".join(f"e{n};d{n}\n" for n in range(10, 50)))
    arguments = ["tokenize", "data", "-o", "t.bin", "--field", "en", "--target-field", "de"]
    arguments += ["--holdout", "0.2", "--shard-size", "0.1kB"]
    status, out, err = cli(*arguments)
    assert (status, err.count("\n"), "README.md; --include" in err) == (0, 1, True)
    kept, held = (cli("detokenize", name).out for name in ("t.bin", "t.holdout.bin"))
    assert f"40 documents, 320 tokens, {len(held.split())} documents held out" in out
    assert sorted((kept + held).split()) == [f"e{n}" for n in range(10, 50)]
    assert cli("detokenize", *sorted(folder.glob("t.target-*"))).out == kept.replace("e", "d")
    status, out, err = cli(*arguments, "--include", "*.csv", "--json")
    assert (err, json.loads(out)["held_out"]) == ("", len(held.split()))
    assert sorted(json.loads(out)["files"]) == sorted(path.name for path in folder.glob("t*.bin"))


@pytest.mark.parametrize(
    ("name", "content", "flags", "advice"),
    [
        ("b.jsonl", b'{"a": {"b c": ""}}', "--field a", "as in --field 'a.b c', or drop such"),
        ("b.jsonl", b"{}", "", "choose one with --field, or drop such records with --errors skip"),
        ("b.csv", b"1,a\n", "", "with --field by its name, or with --no-header by its number"),
        ("b.txt", "a".encode("utf-16"), "", "pass --encoding utf-16"),
        (
            "my b.jsonl.00",
            b"\x1f\x8b\x08\x00\xff",
            "--field body",
            "run gzip -dc 'my b.jsonl.00' | lazyonnx tokenize - --format jsonl --field body -o u",
        ),
    ],
)
def test_advice_is_given_in_flags(cli, name, content, flags, advice):
    Path(name).write_bytes(content)
    status, _, err = cli("tokenize", name, "-o", "u.npy", *flags.split())
    assert status == 2 and advice in err
