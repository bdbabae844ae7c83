"""Reruns, interrupted runs and runs that overlap."""

import contextlib
import io
import itertools
import os
import threading

import pytest

from lazyonnx import FormatError, SaveError, byt5
from tests import needs

OLD, NEW = ["a", "bc", "d", "ef"], ["AB", "C"]


@pytest.fixture(autouse=True)
def in_the_folder(out, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.chdir(out)


def read(path):
    return [byt5.decode(ids) for ids in byt5.open_tokens(path)]


def test_a_rerun_leaves_only_its_own_files():
    pairs = io.BytesIO(b"text,de\n" + b"a,b\nc,d\ne,f\n")
    byt5.tokenize_corpus(pairs, "t.bin", format="csv", target_field="de", holdout=0.5, shard_size=1)
    byt5.tokenize_texts(["a"], "t.bin", shard_size=1)
    assert sorted(os.listdir()) == [".t.bin.files", "t-00000.bin", "t-00000.idx"]
    byt5.tokenize_texts(["a"], "t.bin")
    assert sorted(os.listdir()) == ["t.bin", "t.idx"]
    byt5.tokenize_texts(["b"], "t.bin", shard_size=1)
    assert read("t.bin") == ["b"]


@pytest.mark.parametrize("name", ["t.npy", "t.holdout.npy"])
def test_a_missing_last_shard_is_noticed(name):
    byt5.tokenize_texts(list("abcdefghijkl"), "t.npy", shard_size=1, holdout=0.5)
    last = name.replace(".npy", f"-{len(read(name)) - 1:05}.npy")
    os.unlink(last)
    with pytest.raises(FormatError, match=f"its shard {last} is missing"):
        byt5.open_tokens(name)


@pytest.mark.parametrize("shard_size", [None, 1])
def test_a_pipe_or_an_iterator_that_gives_nothing_keeps_the_earlier_output(shard_size):
    assert byt5.tokenize_texts([], "t.npy", shard_size=shard_size).documents == 0
    byt5.tokenize_texts(OLD, "t.npy", shard_size=shard_size)
    reading, writing = os.pipe()
    os.close(writing)
    with open(reading, "rb") as pipe, pytest.raises(byt5.CorpusError, match="no document came"):
        byt5.tokenize_corpus(pipe, "t.npy", shard_size=shard_size)
    with pytest.raises(byt5.CorpusError, match="no document came"):
        byt5.tokenize_texts(iter([]), "t.npy", shard_size=shard_size)
    assert read("t.npy") == OLD


def test_surplus_shards_go_even_without_the_list_of_files():
    byt5.tokenize_texts(OLD, "t.npy", shard_size=1)
    os.unlink(".t.npy.files")
    byt5.tokenize_texts(NEW, "t.npy", shard_size=1)
    assert read("t.npy") == NEW


@pytest.mark.parametrize("name", ["t.target.npy", "t.holdout.npy", "t-00001.npy"])
def test_the_output_of_a_run_of_its_own_is_kept_and_named(name):
    byt5.tokenize_texts(OLD, "t.npy", holdout=0.5)
    byt5.tokenize_texts(["precious"], name)
    with pytest.warns(UserWarning, match=f"kept {name}, which this run did not write"):
        byt5.tokenize_texts(NEW, "t.npy")
    assert read(name) == ["precious"]


@pytest.mark.parametrize("name", ["t-00007.bin", "t.holdout-00000.bin", "t-00000.idx"])
def test_a_source_is_never_replaced_or_removed_as_a_shard(out, name):
    (out / name).write_text("precious")
    with pytest.raises(SaveError, match="would replace the source"):
        byt5.tokenize_corpus(name, "t.bin", shard_size=100, holdout=0.5)
    assert os.listdir() == [name]


def test_a_fault_after_some_shards_keeps_all_the_old_ones():
    byt5.tokenize_texts(OLD, "t.npy", shard_size=1)
    before = sorted(os.listdir())
    with pytest.raises(byt5.CorpusError):
        byt5.tokenize_texts([*NEW * 3, None], "t.npy", shard_size=1)
    assert (sorted(os.listdir()), read("t.npy")) == (before, OLD)


def test_too_many_shards_are_refused(monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.names.MOST_SHARDS", 3)
    with pytest.raises(SaveError, match="shard_size="):
        byt5.tokenize_texts(OLD, "t.npy", shard_size=1)
    assert os.listdir() == []


@contextlib.contextmanager
def after_each_rename(action):
    def replace(source, destination, replace=os.replace):
        replace(source, destination)
        action(next(count))

    count = itertools.count()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace)
        yield


@pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (NEW, OLD)])
def test_at_every_step_shards_read_as_one_whole_run_or_not_at_all(out, old, new):
    def look(_):
        for which in ("t.npy", sorted(out.glob("t-*")) or "t.npy"):
            with contextlib.suppress(FormatError, FileNotFoundError):
                seen.append(read(which))

    seen = []
    byt5.tokenize_texts(old, "t.npy", shard_size=1)
    with after_each_rename(look):
        byt5.tokenize_texts(new, "t.npy", shard_size=1)
    assert seen and all(texts in (old, new) for texts in seen)


@pytest.mark.parametrize("step", range(11))
def test_ctrl_c_at_any_rename_leaves_the_shards_of_one_run(step):
    def interrupt(count):
        if count == step:
            raise KeyboardInterrupt

    byt5.tokenize_texts(OLD, "t.npy", shard_size=1)
    with after_each_rename(interrupt), pytest.raises(KeyboardInterrupt):
        byt5.tokenize_texts(NEW, "t.npy", shard_size=1)
    assert read("t.npy") == (OLD if step < 7 else NEW)
    assert [name for name in os.listdir() if name.endswith(".tmp")] == []


@needs.to_replace_mapped_files
@pytest.mark.parametrize(("shard_size", "step"), [(None, 0), (1, 0), (1, 1), (1, 2), (1, 3)])
def test_a_reader_beside_a_writer_gets_one_run_or_an_error(monkeypatch, shard_size, step):
    def map_and_rewrite(path, map=byt5.tokenfiles.mapped_file._map):
        mapped = map(path)
        if next(count) == step:
            # Of the same lengths, so that no check of the contents can tell.
            byt5.tokenize_texts(["xy", "z"], "t.npy", shard_size=shard_size)
        return mapped

    count = itertools.count()
    byt5.tokenize_texts(NEW, "t.npy", shard_size=shard_size)
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.mapped_file._map", map_and_rewrite)
    with pytest.raises(FormatError, match="was replaced while it was being opened"):
        byt5.open_tokens("t.npy")


@needs.locks
@pytest.mark.parametrize("shard_size", [None, 1])
@pytest.mark.parametrize("step", [0, 1, 2])
def test_writers_that_overlap_end_as_if_one_ran_after_the_other(shard_size, step):
    def start_the_second(count):
        if count == step:
            second.start()
            second.join(0.1)  # long enough to finish, if nothing held it back

    options = {"shard_size": shard_size}
    second = threading.Thread(target=byt5.tokenize_texts, args=[NEW, "t.npy"], kwargs=options)
    byt5.tokenize_texts(["first"], "t.npy", **options)
    with after_each_rename(start_the_second):
        byt5.tokenize_texts(OLD, "t.npy", **options)
        second.join()
    assert read("t.npy") == NEW
    assert [name for name in os.listdir() if name.endswith(".tmp")] == []
