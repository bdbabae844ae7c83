"""Strings and CSV as sources; shards, a holdout and windows as a trainer uses them."""

import collections
import csv
import itertools
import json
import random
import subprocess
import sys
import time

import numpy as np
import pytest

from bench import corpora
from lazyonnx import byt5

SPLIT = {"shard_size": 250_000_000, "holdout": 0.01}

# Each job gets the output's path and a number of gigabytes. The text is made as it is read, and
# goes out as uint8, which halves what the disk must hold.
PRELUDE = """
import itertools, random, sys
from bench import corpora
from lazyonnx import byt5

path, times = sys.argv[1], int(sys.argv[2]) * corpora.repeats()
split = {"shard_size": 250_000_000, "holdout": 0.01, "dtype": "uint8"}
"""
STRINGS = """
texts = itertools.chain.from_iterable(itertools.repeat(corpora.paragraphs(), times))
print(byt5.tokenize_texts(texts, path, **split).tokens)
"""
ROWS = """
rows = corpora.Repeated(b"id,text,label\\r\\n" + corpora.csv_block(), times)
print(byt5.tokenize_corpus(rows, path, format="csv", **split).documents)
"""
WINDOWS = """
windows = byt5.open_tokens(path).windows(1024)
print(sum(len(random.choice(windows)) for _ in range(200_000)))
"""
TEXT = """
print(sum(len(piece.encode()) for piece in byt5.open_tokens(path).text()))
"""


@pytest.fixture(scope="module")
def text(made):
    return made("text.txt", corpora.write_text)


@pytest.fixture(scope="module")
def tokens(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    byt5.tokenize_corpus(text, folder / "t.npy")
    yield folder / "t.npy"
    clear(folder)


def clear(folder):
    for path in list(folder.iterdir()):
        path.unlink()


def test_strings_beside_a_file(made, out, race):
    source = made("paragraphs.txt", corpora.write_paragraphs)
    texts = corpora.paragraphs() * corpora.repeats()
    race(
        "tokenize_texts on 1 GB of 1 kB strings, against the same text from a file",
        lambda: byt5.tokenize_texts(iter(texts), out / "t.npy"),
        lambda: byt5.tokenize_corpus(source, out / "t.npy"),
        faster=0.5,
        rounds=1,
        before=lambda: clear(out),
    )


def test_csv_beside_a_bare_loop(made, out, race):
    source = made("rows.csv", corpora.write_csv)

    def bare_loop():
        with open(source, encoding="utf-8", newline="") as file:
            return sum(1 for _ in csv.reader(file)) - 1

    def ours():
        return byt5.tokenize_corpus(source, out / "t.npy").documents

    race(
        "Tokenize 1 GB of CSV, against a bare csv.reader loop",
        ours,
        bare_loop,
        faster=0.7,
        rounds=1,
    )
    with open(source, encoding="utf-8", newline="") as file:
        expected = [row["text"] for row in itertools.islice(csv.DictReader(file), 9999)]
    assert [byt5.decode(ids) for ids in byt5.open_tokens(out / "t.npy")[:9999]] == expected


def test_shards_and_a_holdout_beside_one_file(text, out, race):
    summary = race(
        "Tokenize 1 GB of lines into shards and a holdout, against one file",
        lambda: byt5.tokenize_corpus(text, out / "t.npy", **SPLIT),
        lambda: byt5.tokenize_corpus(text, out / "t.npy"),
        at_most=1.5,
        rounds=2,
        same=lambda ours, theirs: ours.tokens == theirs.tokens,
        before=lambda: clear(out),
    )
    assert 0.008 < summary.held_out / summary.documents < 0.012
    assert len(byt5.open_tokens(out / "t.npy")) == summary.documents - summary.held_out


def test_a_random_window_beside_a_slice(tokens, report):
    def microseconds(get):
        start = time.perf_counter()
        for number in numbers:
            get(number)
        return (time.perf_counter() - start) / len(numbers) * 1e6

    def sliced(number):
        return array[number * 1024 : (number + 1) * 1024]

    windows = byt5.open_tokens(tokens).windows(1024, drop_last=True)
    array = np.asarray(np.load(tokens, mmap_mode="r"))
    numbers = random.Random(1).choices(range(len(windows)), k=50_000)
    ours, theirs = (min(map(microseconds, [get] * 3)) for get in (windows.__getitem__, sliced))
    assert all(np.array_equal(windows[number], sliced(number)) for number in numbers[:999])
    report(
        "A random window of 1,024 ids as int64, against a slice of the map that reads nothing",
        f"{ours - theirs:.2g} µs more: {ours:.2g} µs against {theirs:.2g} µs",
        "<= 5 µs more",
        ours - theirs <= 5,
    )


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_detokenize(text, tokens, out, report, flags):
    start = time.perf_counter()
    with open(out / "text", "wb") as file:
        command = [sys.executable, "-m", "lazyonnx", "detokenize", tokens, *flags]
        subprocess.run(command, stdout=file, check=True)
    rate = text.stat().st_size / (time.perf_counter() - start) / 1e6
    with open(out / "text", encoding="utf-8") as file:
        last = collections.deque(file, len(corpora.lines()))
    assert [json.loads(line)["text"] if flags else line[:-1] for line in last] == corpora.lines()
    work = " ".join(["detokenize", *flags, "of 1 GB"])
    report(work, f"{rate:.0f} MB/s", ">= 150 MB/s", rate >= 150)


@pytest.mark.parametrize("gigabytes", [1, 10])
def test_memory(out, resident, gigabytes):
    def run(work, job):
        command = ["-c", PRELUDE + job, out / "t.npy", gigabytes]
        return int(resident(f"{work}, {gigabytes} GB in shards", command, 100))

    times = gigabytes * corpora.repeats()
    assert run("Tokenize CSV with a holdout", ROWS) == times * len(corpora.lines())
    clear(out)
    written = run("tokenize_texts with a holdout", STRINGS)
    assert written == times * sum(len(text.encode()) + 1 for text in corpora.paragraphs())
    assert run("200,000 random windows", WINDOWS) == 200_000 * 1024
    held_out = sum(map(len, byt5.open_tokens(out / "t.holdout.npy")))
    assert run("Decode all the text", TEXT) == written - held_out
