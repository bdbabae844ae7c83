import pickle
from collections.abc import Sequence

import numpy as np
import pytest

from lazyonnx import FormatError, byt5
from tests import needs

TEXTS = ["first", "", "ខ្មែរ", "a", "b", "the last one"]


@pytest.fixture(params=[("t.npy", None), ("t.bin", 6), ("t.npy", 150)], ids=str)
def documents(request, out):
    name, shard_size = request.param
    byt5.tokenize_texts(TEXTS, out / name, shard_size=shard_size)
    return byt5.open_tokens(out / name)


def rows(windows):
    return [window.tolist() for window in windows]


@pytest.mark.parametrize("descriptors", [0, 10**6])
def test_windows_are_those_of_the_stream(documents, monkeypatch, descriptors):
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.mapped_file._MOST_OPEN", descriptors)
    for chosen in (documents, documents[2:5], documents[3:3]):
        for length, stride in [(1, None), (4, None), (8, 3), (40, None), (41, 2), (99, None)]:
            for drop_last in (False, True):
                options = {"stride": stride, "drop_last": drop_last}
                expected = rows(byt5.windows(chosen, length, **options))
                windows = chosen.windows(length, **options)
                assert (len(windows), rows(windows)) == (len(expected), expected)


def test_windows_are_a_sequence_of_new_int64_arrays_that_pickles(documents):
    windows = documents.windows(8)
    assert isinstance(windows, Sequence)
    assert (windows[np.int64(0)].dtype, windows[0].flags.writeable) == (np.int64, True)
    assert windows[-1].tolist() == byt5.encode("ast one").tolist()
    assert rows(pickle.loads(pickle.dumps(windows[::-2]))) == rows(windows)[::-2]
    with pytest.raises(IndexError, match="no window 5: there are 5"):
        windows[5]


def test_wrong_windows_are_refused(documents):
    with pytest.raises(ValueError, match="length 0"):
        documents.windows(0)
    with pytest.raises(ValueError, match="consecutive"):
        documents[::2].windows(4)


@needs.to_replace_mapped_files
def test_open_windows_keep_their_tokens_through_a_rerun(out):
    byt5.tokenize_texts(["old"], out / "t.npy")
    windows = byt5.open_tokens(out / "t.npy").windows(4)
    byt5.tokenize_texts(["new"], out / "t.npy")
    assert byt5.decode(windows[0]) == "old"


@pytest.mark.parametrize("chosen", [np.s_[:], np.s_[1:5], np.s_[::-2]])
def test_shards_are_one_sequence_of_documents(documents, chosen):
    part = pickle.loads(pickle.dumps(documents[chosen]))
    assert [byt5.decode(part[number]) for number in range(len(part))] == TEXTS[chosen]
    assert [byt5.decode(ids) for ids in part] == TEXTS[chosen]
    assert "".join(part.text()).splitlines() == TEXTS[chosen]


def test_files_of_any_kind_join_in_the_order_given(out):
    for name, texts in [("a.npy", ["a"]), ("none.npy", []), ("b.bin", ["b"])]:
        byt5.tokenize_texts(texts, out / name, dtype="uint8" if name == "b.bin" else None)
    documents = byt5.open_tokens(out / name for name in ["none.npy", "b.bin", "none.npy", "a.npy"])
    assert rows(documents) == [[101, 1], [100, 1]]
    assert rows(documents.windows(3)) == [[101, 1, 100], [1, 0, 0]]


def test_a_gap_among_the_shards_or_an_empty_list_is_refused(out):
    byt5.tokenize_texts(TEXTS, out / "t.npy", shard_size=1)
    (out / "t-00002.npy").unlink()
    with pytest.raises(FormatError, match=r"t-00002\.npy is missing"):
        byt5.open_tokens(out / "t.npy")
    with pytest.raises(ValueError, match="no token files"):
        byt5.open_tokens(out.glob("other-*"))
