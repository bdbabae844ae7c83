"""ByT5 tokenizing beside transformers, an unchecked numpy script and a bare JSON loop."""

import filecmp
import json
import os
import time

import numpy as np
import pytest

from bench import corpora
from lazyonnx import byt5

CALLS = 2000

# 10 GB come from a stream and go out as uint8, which spares the disk 20 GB. They are ASCII, which
# is checked in a fraction of the time.
TEN_GB_OF_LINES = """
import sys
from bench.corpora import Repeated
from lazyonnx import byt5

lines = Repeated((b"a" * 99 + b"\\n") * 10**4, times=10**4)
print(byt5.tokenize_corpus(lines, sys.argv[1], dtype="uint8").tokens)
"""

READ_BACK = """
import sys
from lazyonnx import byt5

print(sum(map(len, byt5.open_tokens(sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def text(made):
    return made("text.txt", corpora.write_text)


@pytest.fixture(scope="module")
def records(made):
    return made("records.jsonl", corpora.write_json_lines)


@pytest.fixture(scope="module")
def tokenizer():
    return pytest.importorskip("transformers").ByT5Tokenizer()


def assert_is_the_corpus(path):
    """Compare the whole output with the block that the corpus repeats."""
    block = np.frombuffer(corpora.text_block(), np.uint8).astype(np.uint16) + 3
    block[block == ord("\n") + 3] = 1
    rows = np.load(path, mmap_mode="r").reshape(corpora.repeats(), -1)
    assert all(np.array_equal(row, block) for row in rows)
    assert len(byt5.open_tokens(path)) == corpora.repeats() * len(corpora.lines())


def test_text_beside_numpy(text, out, race):
    def unchecked():
        ids = np.fromfile(text, np.uint8).astype(np.uint16)
        ids += 3
        with open(out / "numpy.npy", "wb") as file:
            np.save(file, ids)
            file.flush()
            os.fsync(file.fileno())
        return len(ids)

    def clear():
        for path in list(out.iterdir()):
            path.unlink()

    def ours():
        return byt5.tokenize_corpus(text, out / "t.npy").tokens

    work = "Tokenize 1 GB of lines, against unchecked numpy"
    race(work, ours, unchecked, at_most=2, rounds=2, before=clear)
    assert_is_the_corpus(out / "t.npy")


def test_text_beside_transformers(text, out, tokenizer, benchmark, report):
    sample = corpora.lines()[:5000]
    start = time.perf_counter()
    expected = tokenizer(sample, return_attention_mask=False)["input_ids"]
    middle = time.perf_counter()
    summary = benchmark.pedantic(byt5.tokenize_corpus, (text, out / "t.npy"))
    ours = summary.tokens / (time.perf_counter() - middle) / 1e6
    theirs = sum(map(len, expected)) / (middle - start) / 1e6
    assert [ids.tolist() for ids in byt5.open_tokens(out / "t.npy")[: len(sample)]] == expected
    report(
        "Tokenize 1 GB of lines, against ByT5Tokenizer on a sample",
        f"{ours / theirs:.3g}x the speed: {ours:.3g} MB/s against {theirs:.3g} MB/s",
        ">= 100x",
        ours >= 100 * theirs,
    )


def test_json_lines_beside_a_bare_loop(records, out, race):
    def bare_loop():
        with open(records, encoding="utf-8") as file:
            return sum(1 for line in file if json.loads(line))

    def ours():
        return byt5.tokenize_corpus(records, out / "t.npy").documents

    work = "Tokenize it as JSON Lines, against a bare json.loads loop"
    race(work, ours, bare_loop, faster=0.7, rounds=1)
    assert_is_the_corpus(out / "t.npy")


@pytest.mark.parametrize("escaped", [False, True], ids=["utf8", "escaped"])
def test_json_lines_beside_pyarrow(out, race, escaped):
    arrow = pytest.importorskip("pyarrow")
    arrow_json = pytest.importorskip("pyarrow.json")
    source = out / "articles.jsonl"
    corpora.write_articles(source, escaped=escaped)

    def pyarrow_and_numpy():
        only_text = arrow_json.ParseOptions(
            explicit_schema=arrow.schema({"text": arrow.string()}),
            unexpected_field_behavior="ignore",
        )
        one_thread = arrow_json.ReadOptions(use_threads=False)
        lengths = []
        with open(out / "arrow.bin", "wb") as file:
            for batch in arrow_json.open_json(source, one_thread, only_text):
                batch.validate(full=True)  # the reader does not check that text is UTF-8
                _, offsets, data = batch["text"].buffers()
                offsets = np.frombuffer(offsets, np.int32, len(batch) + 1)
                ids = np.frombuffer(data, np.uint8, offsets[-1]) + np.uint8(3)
                file.write(np.insert(ids, offsets[1:], 1).astype(np.uint16))
                lengths.append(np.diff(offsets) + 1)
            file.flush()
            os.fsync(file.fileno())
        np.save(out / "arrow.offsets.npy", np.concatenate(lengths).cumsum())
        return sum(map(len, lengths))

    def ours():
        return byt5.tokenize_corpus(source, out / "t.bin").documents

    form = "\\u escapes" if escaped else "UTF-8"
    work = f"Tokenize JSON Lines of 1 to 9 kB in {form}, against pyarrow and numpy"
    race(work, ours, pyarrow_and_numpy, faster=1, rounds=3)
    assert filecmp.cmp(out / "t.bin", out / "arrow.bin", shallow=False)


def test_two_jobs_beside_one(records, out, race):
    race(
        "Tokenize JSON Lines with two jobs, against one",
        lambda: byt5.tokenize_corpus(records, out / "two.npy", jobs=2),
        lambda: byt5.tokenize_corpus(records, out / "one.npy"),
        faster=1.5,
        rounds=1,
    )
    for suffix in (".npy", ".offsets.npy"):
        assert filecmp.cmp(out / f"one{suffix}", out / f"two{suffix}", shallow=False)


@pytest.mark.parametrize(("split", "shape"), [("line", "lines"), ("file", "one document")])
def test_memory_at_1_gb(text, out, resident, split, shape):
    command = ["-m", "lazyonnx", "tokenize", text, "-o", out / "t.npy", "--split", split, "--json"]
    counts = json.loads(resident(f"Tokenize 1 GB as {shape}", command, 100))
    assert counts["tokens"] == text.stat().st_size + (split == "file")


def test_memory_of_reading_back(text, out, resident):
    byt5.tokenize_corpus(text, out / "t.bin")
    lengths = resident(
        "Iterate over 1 GB of tokenized lines", ["-c", READ_BACK, out / "t.bin"], 100
    )
    assert int(lengths) == text.stat().st_size


def test_memory_at_10_gb_of_lines(out, resident):
    command = ["-c", TEN_GB_OF_LINES, out / "t.npy"]
    assert int(resident("Tokenize 10 GB as lines", command, 100)) == 10 * corpora.GB
    assert byt5.decode(byt5.open_tokens(out / "t.npy")[10**8 - 1]) == "a" * 99


def test_memory_at_10_gb_in_one_line(out, resident):
    with open(out / "sparse.txt", "wb") as file:
        file.truncate(10 * corpora.GB)
    command = ["-m", "lazyonnx", "tokenize", file.name, "-o", out / "t.npy", "--dtype", "uint8"]
    resident("Tokenize 10 GB as one line", command, 100)
    assert len(byt5.open_tokens(out / "t.npy")[0]) == 10 * corpora.GB + 1


@pytest.fixture(scope="module")
def strings():
    return [line for line in corpora.lines() if 98 <= len(line.encode()) <= 102][:CALLS]


def test_encode_one_string(strings, tokenizer, race):
    race(
        f"encode a 100-byte string {len(strings)} times, against ByT5Tokenizer",
        lambda: [byt5.encode(string) for string in strings],
        lambda: [tokenizer.encode(string) for string in strings],
        faster=20,
        same=lambda ours, theirs: [ids.tolist() for ids in ours] == theirs,
    )


def test_decode_one_string(strings, tokenizer, race):
    rows = [byt5.encode(string).tolist() for string in strings]
    race(
        f"decode a 100-byte string {len(strings)} times, against ByT5Tokenizer",
        lambda: [byt5.decode(ids) for ids in rows],
        lambda: [tokenizer.decode(ids, skip_special_tokens=True) for ids in rows],
        faster=5,
        rounds=3,
    )
