"""Seeded mutations of token files and corpora. LAZYONNX_FUZZ_INPUTS sets how many are tried."""

import gzip
import io
import json
import os
import random
import tracemalloc

import pytest

from lazyonnx import LazyOnnxError, byt5
from lazyonnx.byt5.tokenfiles.documents import utf8_text
from tests.fuzzing import INPUTS, SEED, capped, watched
from tests.mutations import overwritten

# Each fuzzing test takes an equal share, on top of any cuts at every byte.
SHARE = INPUTS // 7
RECORDS = (
    '{"id": 12, "text": "a\\n\\u00e9\\ud83d\\ude42"}\r\n\n'
    '{"meta": {"tags": [1.5e3, null]}, "text": "ខ"}\n{"text": ""}\n{"text": "last"}'
).encode()
SWOLLEN = [
    *(number.to_bytes(8, "little") for number in (2**31 - 1, 2**32, 2**62, 2**63, 2**64 - 1)),
    b"9" * 19,
    b"9" * 5000,
]
NESTED = [b"[" * 100_000, b'{"a":' * 20_000, b"(" * 300]


def mutations(whole):
    yield from (whole[:size] for size in range(len(whole)))
    pick = random.Random(len(whole))
    for _ in range(SHARE):
        data = bytearray(whole)
        for _ in range(pick.choice([1, 1, 2, 4])):
            at, kind = pick.randrange(len(data)), pick.random()
            if kind < 0.6:
                data[at] ^= 1 << pick.randrange(8)
            elif kind < 0.8:
                swollen = pick.choice(SWOLLEN)
                data[at : at + len(swollen)] = swollen
            elif kind < 0.85:
                data[at:at] = pick.choice(NESTED)
            else:
                start = pick.randrange(len(whole))
                data[at : at + pick.randrange(9)] = whole[start : start + 8]
        yield bytes(data)


def attempt(work, *arguments):
    try:
        return work(*arguments)
    except LazyOnnxError:
        return None


@pytest.mark.parametrize(
    ("name", "damaged"),
    [("t.npy", "t.npy"), ("t.npy", "t.offsets.npy"), ("t.bin", "t.bin"), ("t.bin", "t.idx")],
)
def test_damaged_token_files_raise_our_errors_or_give_whole_documents(out, name, damaged):
    def read_every_way():
        documents = byt5.open_tokens(out / name)
        found = [ids.tolist() for ids in documents]
        assert found == [documents[number].tolist() for number in range(len(documents))]
        assert all(ids.index(1) == len(ids) - 1 for ids in found)
        texts = [byt5.decode(ids) for ids in documents]
        assert "".join(documents.text()) == "".join(text + "\n" for text in texts)
        assert b"".join(utf8_text(documents, "text")) == "".join(documents.text()).encode()
        lines = "".join(documents.text("jsonl")).split("\n")[:-1]
        assert [json.loads(line)["text"] for line in lines] == texts
        return found

    byt5.tokenize_corpus(io.BytesIO(RECORDS), out / name, format="jsonl")
    original = read_every_way()
    for data in mutations((out / damaged).read_bytes()):
        (out / damaged).unlink()
        (out / damaged).write_bytes(data)
        found = attempt(read_every_way)
        assert damaged == name or found in (None, original)


def plainly_read(data):
    """The texts by json.loads, or None if anything is wrong."""
    try:
        lines = [line.removeprefix("\ufeff") for line in data.decode().split("\n")]
        texts = [json.loads(line, parse_int=float)["text"] for line in lines if line.strip()]
        return [text.encode().decode() for text in texts]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


@pytest.fixture
def no_sync(monkeypatch):
    """Waiting for the disk would take most of the time."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.mark.usefixtures("no_sync")
def test_damaged_json_lines_are_refused_or_read_as_json_reads_them(tokenized):
    def read(data, errors):
        return tokenized(io.BytesIO(data), format="jsonl", errors=errors)[0]

    for number, data in enumerate(mutations(RECORDS)):
        expected = plainly_read(data)
        assert attempt(read, data, "strict") == expected
        try:
            lenient = read(data, "skip" if number % 2 else "replace")
        except byt5.CorpusError as error:
            assert expected is None and "every document was skipped" in str(error)
            continue
        assert expected in (None, lenient)


@pytest.mark.usefixtures("no_sync")
def test_damaged_archives_are_refused_or_read_whole(write, tokenized):
    for data in mutations(gzip.compress(RECORDS, mtime=0)):
        found = attempt(tokenized, write("a.jsonl.gz", data))
        assert found is None or found[0] == plainly_read(RECORDS)


@pytest.mark.usefixtures("no_sync")
@pytest.mark.parametrize("format", ["csv", "tsv", "unquoted-tsv"])
def test_damaged_tables_give_one_result_in_pieces_of_any_size(tokenized, monkeypatch, format):
    def read(data, size, **options):
        monkeypatch.setattr("lazyonnx.byt5.corpus.sources.PIECE", size)
        return attempt(lambda: tokenized(io.BytesIO(data), format=format, **options)[0])

    table = 'id,text,note\r\n1,plain,\r\n2,"a, ""b""\nc",ខ\r\n\r\n3,,x\r\n4,last,y'
    table = table.replace(",", "," if format == "csv" else "\t")
    table = table.replace("\t ", " ").replace("\nc", "c") if "unquoted" in format else table
    starts = ["", "\ufeff", "Title\r\n", "sep=,\r\n", "text\n"]
    words = [*(bytes([byte]) for byte in b'",;\t\r\n\0 \xfd\xfe'), b"\xef\xbb\xbf", b"text"]
    rng, refused = random.Random(SEED), 0
    with capped():
        for number in range(SHARE):
            text = rng.choice(starts) + table
            data = overwritten(rng, text.encode(rng.choice(["utf-8"] * 9 + ["utf-16"])), words)
            if rng.random() < 0.05:
                data = b"sep=%s\n%s" % (rng.choice(words), data)
            errors = rng.choice(["strict", "skip", "replace"])
            with watched(number, data):
                whole = read(data, 1 << 18, errors=errors)
                assert read(data, rng.randint(1, 9), errors=errors) == whole
                refused += whole is None
    assert 0 < refused < SHARE


@pytest.mark.parametrize("depth", [501, 100_000])
def test_nesting_past_the_limit_is_a_fault_of_its_record(write, refusal, depth):
    records = (f'{{"text":"","":{"[" * (n - 1)}{"]" * (n - 1)}}}\n' for n in (500, depth))
    source = write("a.jsonl", "".join(records))
    assert "line 2: the JSON is nested more than 500 deep" in str(refusal(source))


@pytest.mark.parametrize(
    ("unit", "count", "name", "options"),
    [
        (b"a\n", 300_000, "t.npy", {}),
        (b"a\n", 300_000, "t.bin", {}),
        (b"one line ", 300_000, "t.npy", {"errors": "replace", "skip_empty": True}),
        (b'{"text": "' + b"a" * 200 + b'"}\n', 5_000, "t.npy", {"format": "jsonl"}),
    ],
    ids=["npy", "bin", "one-line", "records"],
)
def test_memory_does_not_grow_with_ten_times_the_corpus(out, unit, count, name, options):
    def peak(units):
        source = io.BytesIO(unit * units)
        tracemalloc.start()
        try:
            summary = byt5.tokenize_corpus(source, out / name, **options)
            assert sum(map(len, byt5.open_tokens(out / name).text())) == summary.tokens
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10 * count) < 1.5 * peak(count)
