"""Targets, holdouts and shards."""

import io
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazyonnx import byt5
from tests import needs

PICK = random.Random(4)
TEXTS = ["".join(PICK.choices("abខ \n", k=PICK.choice([0, 3, 9, 70]))) for _ in range(120)]


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(params=[4, 50, None], ids=["spooled", "mixed", "whole"])
def any_length(request, monkeypatch):
    """Runs a test with documents that are longer than what is held in memory."""
    for module in ("codec", "tokenfiles.shards") if request.param else ():
        monkeypatch.setattr(f"lazyonnx.byt5.{module}.PIECE", request.param)


def read(path):
    return [byt5.decode(ids) for ids in byt5.open_tokens(path)]


def records(pairs):
    return "".join(json.dumps({"t": {"en": en, "de": de}}) + "\n" for en, de in pairs)


def is_held_out(text, fraction):
    """The rule as the manual states it."""
    data = text.encode() + b"\xfe"
    value = sum(byte * pow(0x9E3779B5, at, 2**32) for at, byte in enumerate(data)) % 2**32
    for _ in range(3):
        value = (value ^ value >> 15) * 0x9E3779B5 % 2**32
    return value < int(fraction * 2**32)


@pytest.mark.usefixtures("any_length")
def test_the_holdout_depends_on_the_text_alone(out):
    for texts in (TEXTS, TEXTS[::-1] + TEXTS[:9]):
        summary = byt5.tokenize_texts(texts, out / "t.npy", holdout=0.3)
        held = [text for text in texts if is_held_out(text, 0.3)]
        assert read(out / "t.holdout.npy") == held
        assert read(out / "t.npy") == [text for text in texts if text not in held]
        assert (summary.documents, summary.held_out) == (len(texts), len(held))


@pytest.mark.parametrize("pattern", ["{}", "item {0:08} and {0:08}", "{:b}", "{:a>64}"])
@pytest.mark.parametrize("fraction", [0.01, 0.5])
def test_the_holdout_takes_its_share_of_texts_that_differ_little(out, pattern, fraction):
    count = 20_000
    summary = byt5.tokenize_texts(
        map(pattern.format, range(count)), out / "t.npy", holdout=fraction
    )
    assert abs(summary.held_out - count * fraction) < 4 * (count * fraction * (1 - fraction)) ** 0.5


@pytest.mark.usefixtures("any_length")
@pytest.mark.parametrize(("suffix", "size"), [("npy", 500), ("bin", 200), ("bin", 10**6)])
def test_shards_are_as_full_as_their_size_and_whole_documents_allow(out, suffix, size):
    files = byt5.tokenize_texts(TEXTS, out / f"t.{suffix}", shard_size=size).files
    assert files == tuple(str(out / f"t-{number:05}.{suffix}") for number in range(len(files)))
    assert read(files) == read(out / f"t.{suffix}") == read(sorted(out.glob("t-*"))) == TEXTS
    for path, following in zip(files, [*files[1:], None], strict=True):
        assert os.path.getsize(path) <= size or len(read(path)) == 1
        assert not following or os.path.getsize(path) + byt5.open_tokens(following)[0].nbytes > size


@pytest.mark.usefixtures("any_length")
def test_pairs_stay_together_in_the_holdout_and_in_each_shard(write, out):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    options = {"field": "t.en", "target_field": "t.de", "holdout": 0.3, "shard_size": 900}
    byt5.tokenize_corpus(write("a.jsonl", records(pairs)), out / "t.bin", **options)
    for stem, held in [("t", False), ("t.holdout", True)]:
        found = []
        for source in sorted(out.glob(f"{stem}-*.bin")):
            target = source.with_name(source.name.replace("-", ".target-"))
            assert max(source.stat().st_size, target.stat().st_size) <= 900
            found += zip(read(source), read(target), strict=True)
        assert found == [pair for pair in pairs if is_held_out(pair[0], 0.3) == held]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"errors": "replace"}, [("a", "A"), ("d", "\ufffd"), ("", "E"), ("f", ""), ("g", "G")]),
        ({"errors": "skip"}, [("a", "A"), ("", "E"), ("f", ""), ("g", "G")]),
        ({"errors": "skip", "skip_empty": True}, [("a", "A"), ("g", "G")]),
    ],
)
def test_a_pair_is_kept_or_dropped_whole(write, out, options, kept):
    pairs = [("a", "A"), ("b", None), (None, "C"), ("d", "\ud800"), ("", "E"), ("f", "")]
    table = b"t.de,t.en\nA,a\nB\n\xff,d\nE,\n,f\nG,g\n"
    for source in (write("a.jsonl", records([*pairs, ("g", "G")])), write("a.csv", table)):
        byt5.tokenize_corpus(source, out / "t.npy", field="t.en", target_field="t.de", **options)
        assert list(zip(read(out / "t.npy"), read(out / "t.target.npy"), strict=True)) == kept


def test_plain_text_has_no_targets(write, refusal):
    assert "target_field=" in str(refusal(write("a.txt", "a"), target_field="de"))


@needs.process_pools
def test_every_file_is_the_same_for_any_workers(write, out, monkeypatch):
    def result(**workers):
        sources = [source, io.BytesIO(source.read_bytes()), table]
        options = {"field": "t.en", "target_field": "t.de", "holdout": 0.2, "shard_size": 2000}
        summary = byt5.tokenize_corpus(sources, out / "t.npy", **options, **workers)
        return summary, {path.name: path.read_bytes() for path in out.glob("t*")}

    monkeypatch.setattr("lazyonnx.byt5.corpus.workers.TASK_SIZE", 300)
    source = write("a.jsonl", records(zip(TEXTS, TEXTS[::-1], strict=True)))
    table = write("a.csv", "t.en,t.de\n" + '"a\nb",c\n' * 99)
    with ThreadPoolExecutor(2) as executor:
        assert result(executor=executor) == result(jobs=2) == result()


def test_shards_open_however_their_folder_is_spelled(out):
    byt5.tokenize_texts(["one", "two"], out / "t.npy", shard_size=1)
    assert list(map(byt5.decode, byt5.open_tokens(f"{out}//t.npy"))) == ["one", "two"]
