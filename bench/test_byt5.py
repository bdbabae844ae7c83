"""ByT5 tokenizing, beside transformers and pyarrow. test_jobs.py has the row of plain text."""

import filecmp
import json
import os
from functools import partial

import numpy as np
import pytest

from bench import corpora, measure
from lazyonnx import byt5

CALLS = 2000

# The ids pass 2**32. They come from a stream and go out as uint8, which spares the disk.
FIVE_GB_OF_LINES = """
import sys
from bench.corpora import Repeated
from lazyonnx import byt5

lines = Repeated((b"a" * 99 + b"\\n") * 10**4, times=5000)
print(byt5.tokenize_corpus(lines, sys.argv[1], dtype="uint8").tokens)
"""


@pytest.fixture(scope="module")
def text(made):
    return made("text.txt", corpora.write_text)


@pytest.fixture(scope="module")
def tokenizer():
    return pytest.importorskip("transformers").ByT5Tokenizer()


@pytest.mark.readme
def test_lines_beside_transformers(tokenizer, out, race):
    (source := out / "lines.txt").write_bytes(corpora.text_block())

    def ours():
        byt5.tokenize_corpus(source, out / "t.npy")
        return np.load(out / "t.npy", mmap_mode="r")

    def theirs():
        lines = source.read_text("utf-8").splitlines()
        rows = tokenizer(lines, return_attention_mask=False)["input_ids"]
        np.save(out / "theirs.npy", ids := np.concatenate(rows).astype(np.uint16))
        measure.fsync(out / "theirs.npy")
        return ids

    work = "Tokenize 4 MB of lines; transformers"
    race(work, ours, theirs, faster=100, rounds=9, same=np.array_equal)


def tokenize_batches(batches, target):
    """Write the ids of the column `text` of pyarrow's batches, and the documents' ends."""
    lengths = []
    with open(target, "wb") as file:
        for batch in batches:
            _, offsets, data = batch["text"].buffers()
            offsets = np.frombuffer(offsets, np.int32, len(batch) + 1)
            ids = np.frombuffer(data, np.uint8, offsets[-1]) + np.uint8(3)
            file.write(np.insert(ids, offsets[1:], 1).astype(np.uint16))
            lengths.append(np.diff(offsets) + 1)
        file.flush()
        os.fsync(file.fileno())
    np.save(target.with_suffix(".npy"), np.concatenate(lengths).cumsum())
    return sum(map(len, lengths))


def json_batches(source):
    import pyarrow.json

    schema = pyarrow.schema({"text": pyarrow.string()})
    only_text = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    for batch in pyarrow.json.open_json(source, pyarrow.json.ReadOptions(False), only_text):
        batch.validate(full=True)  # the reader does not check that text is UTF-8
        yield batch


def csv_batches(source):
    from pyarrow import csv

    parse, only_text = csv.ParseOptions(newlines_in_values=True), ["text"]
    convert = csv.ConvertOptions(include_columns=only_text)
    return csv.open_csv(source, csv.ReadOptions(use_threads=False), parse, convert)


ARTICLES = "JSON Lines of 1 to 9 kB"
# The file, what writes it, pyarrow's reader, and the target.
TABLES = {
    ARTICLES: ("articles.jsonl", corpora.write_articles, json_batches, 1),
    "the same in `\\u` escapes": (
        "escaped.jsonl",
        partial(corpora.write_articles, escaped=True),
        json_batches,
        1,
    ),
    "JSON Lines of 100 bytes": ("short.jsonl", corpora.write_json_lines, json_batches, None),
    "CSV rows of 100 bytes": ("short_rows.csv", corpora.write_csv, csv_batches, None),
}


@pytest.mark.parametrize(
    "what", [pytest.param(what, marks=[pytest.mark.readme] * (what == ARTICLES)) for what in TABLES]
)
def test_tables_beside_pyarrow(made, out, race, what):
    pytest.importorskip("pyarrow")
    name, write, batches, faster = TABLES[what]
    source = made(name, write)
    race(
        f"Tokenize {what}, {source.stat().st_size / 1e6:.0f} MB; pyarrow and numpy",
        lambda: byt5.tokenize_corpus(source, out / "t.bin").documents,
        lambda: tokenize_batches(batches(source), out / "arrow.bin"),
        faster=faster,
    )
    assert filecmp.cmp(out / "t.bin", out / "arrow.bin", shallow=False)


def test_two_jobs_beside_one(made, out, race):
    records = made("longer.jsonl", partial(corpora.write_json_lines, times=75))
    race(
        "Tokenize 340 MB of JSON Lines with two jobs; one job",
        lambda: byt5.tokenize_corpus(records, out / "two.npy", jobs=2),
        lambda: byt5.tokenize_corpus(records, out / "one.npy"),
        faster=1.5,
        rounds=1,
    )
    for suffix in (".npy", ".offsets.npy"):
        assert filecmp.cmp(out / f"one{suffix}", out / f"two{suffix}", shallow=False)


def test_memory_of_one_document(text, out, resident):
    command = ["-m", "lazyonnx", "tokenize", text, "-o", out / "t.npy", "--split", "file", "--json"]
    counts = json.loads(resident("Tokenize 1 GB as one document, or 5 GB of lines", command, 100))
    assert counts["tokens"] == text.stat().st_size + 1


def test_memory_at_5_gb(out, resident):
    work, command = "Tokenize 1 GB as one document, or 5 GB of lines", ["-c", FIVE_GB_OF_LINES]
    assert int(resident(work, [*command, out / "t.npy"], 100)) == 5 * corpora.GB
    assert byt5.decode(byt5.open_tokens(out / "t.npy")[-1]) == "a" * 99


@pytest.fixture(scope="module")
def strings():
    return [line for line in corpora.lines() if 98 <= len(line.encode()) <= 102][:CALLS]


def test_encode_one_string(strings, tokenizer, race):
    race(
        f"`encode` {len(strings):,} strings of 100 bytes; transformers",
        lambda: [byt5.encode(string) for string in strings],
        lambda: [tokenizer.encode(string) for string in strings],
        faster=20,
        same=lambda ours, theirs: [ids.tolist() for ids in ours] == theirs,
    )


def test_decode_one_string(strings, tokenizer, race):
    rows = [byt5.encode(string).tolist() for string in strings]
    race(
        "`decode` them; transformers",
        lambda: [byt5.decode(ids) for ids in rows],
        lambda: [tokenizer.decode(ids, skip_special_tokens=True) for ids in rows],
        faster=5,
    )
