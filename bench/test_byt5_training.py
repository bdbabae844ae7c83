"""Strings as a source; shards, a holdout and windows as a trainer uses them."""

import collections
import filecmp
import json
import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from bench import corpora, measure
from lazyonnx import byt5

TIMES = 60
"""The corpus's block this many times is 250 MB."""

# Each job gets the output's path. It makes 1 GB of text as it reads, and writes it as uint8.
PRELUDE = """
import itertools, random, sys
from bench import corpora
from lazyonnx import byt5

path, times = sys.argv[1], corpora.repeats()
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
    return made("quarter.txt", partial(corpora.write_text, times=TIMES))


@pytest.fixture(scope="module")
def tokens(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    byt5.tokenize_corpus(text, folder / "t.npy")
    yield folder / "t.npy"
    measure.empty(folder)


def test_strings_beside_a_file(made, out, race):
    source = made("paragraphs.txt", partial(corpora.write_paragraphs, times=TIMES))
    texts = corpora.paragraphs() * TIMES
    race(
        "`tokenize_texts` on 250 MB of 1 kB strings; the same from a file",
        lambda: byt5.tokenize_texts(iter(texts), out / "strings.npy"),
        lambda: byt5.tokenize_corpus(source, out / "file.npy"),
        faster=0.5,
    )
    assert filecmp.cmp(out / "strings.npy", out / "file.npy", shallow=False)


def test_shards_and_a_holdout_beside_one_file(text, out, race):
    summary = race(
        "Tokenize 250 MB of lines into shards and a holdout; into one file",
        lambda: byt5.tokenize_corpus(text, out / "t.npy", shard_size=60_000_000, holdout=0.01),
        lambda: byt5.tokenize_corpus(text, out / "t.npy"),
        at_most=1.5,
        same=lambda ours, theirs: ours.tokens == theirs.tokens,
        before=partial(measure.empty, out),
    )
    assert 0.008 < summary.held_out / summary.documents < 0.012
    assert len(byt5.open_tokens(out / "t.npy")) == summary.documents - summary.held_out


def test_random_windows_beside_a_map(tokens, race):
    windows = byt5.open_tokens(tokens).windows(1024, drop_last=True)
    array = np.asarray(np.load(tokens, mmap_mode="r"))
    numbers = random.Random(1).choices(range(len(windows)), k=50_000)
    race(
        "50,000 random windows of 1,024 ids, as int64; numpy's map",
        lambda: [windows[at][-1] for at in numbers],
        lambda: [array[at * 1024 : (at + 1) * 1024].astype(np.int64)[-1] for at in numbers],
    )


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["text", "json"])
def test_detokenize(text, tokens, out, benchmark, report, flags):
    def detokenize():
        with open(out / "text", "wb") as file:
            command = [sys.executable, "-m", "lazyonnx", "detokenize", tokens, *flags]
            subprocess.run(command, stdout=file, check=True)

    timed = measure.Contender(detokenize)
    benchmark.pedantic(timed.run, setup=timed.prepare, rounds=3)
    with open(out / "text", encoding="utf-8") as file:
        last = collections.deque(file, len(corpora.lines()))
    assert [json.loads(line)["text"] if flags else line[:-1] for line in last] == corpora.lines()
    work, rate = " ".join(["detokenize", *flags]), text.stat().st_size / timed.seconds / 1e6
    report(f"`{work}` 250 MB", f"{rate:.0f} MB/s", "150 MB/s", rate >= 150)


def test_memory(out, resident):
    def run(job):
        work = "Tokenize 1 GB of CSV or strings into shards, and read windows or text from them"
        return int(resident(work, ["-c", PRELUDE + job, out / "t.npy"], 100))

    times = corpora.repeats()
    assert run(ROWS) == times * len(corpora.lines())
    measure.empty(out)
    written = run(STRINGS)
    assert written == times * sum(len(text.encode()) + 1 for text in corpora.paragraphs())
    assert run(WINDOWS) == 200_000 * 1024
    held_out = sum(map(len, byt5.open_tokens(out / "t.holdout.npy")))
    assert run(TEXT) == written - held_out
