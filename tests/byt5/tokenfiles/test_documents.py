import io
import json
import pickle
from collections.abc import Sequence

import numpy as np
import pytest

from lazyonnx import FormatError, byt5

TEXTS = ["first", "", 'ខ្មែរ "q" \\', "two\nlines 🙂", "", '{"text": "']


@pytest.fixture(params=[("npy", "offsets.npy"), ("bin", "idx")], ids=["npy", "bin"])
def make(request, out):
    """`make(texts, stem)` returns the paths of a token file and its index."""

    def write(texts, stem="t"):
        records = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        tokens, index = (out / f"{stem}.{suffix}" for suffix in request.param)
        byt5.tokenize_corpus(io.BytesIO(records.encode()), tokens, format="jsonl")
        return tokens, index

    return write


def texts_of(documents):
    return [byt5.decode(ids) for ids in documents]


def test_documents_are_a_sequence_of_read_only_views(make):
    documents = byt5.open_tokens(make(TEXTS)[0])
    assert isinstance(documents, Sequence)
    assert [documents[n].tolist() for n in range(-6, 6)] == [
        byt5.encode(text).tolist() for text in TEXTS * 2
    ]
    assert np.shares_memory(documents[np.int64(0)], next(iter(documents)))
    assert not documents[0].flags.writeable
    with pytest.raises(IndexError, match="no document 6: there are 6"):
        documents[6]


@pytest.mark.parametrize("scan", [1, 2, 5, 1000])
@pytest.mark.parametrize("chosen", [np.s_[:], np.s_[1:4], np.s_[-2:], np.s_[::-2], np.s_[4:2]])
def test_slices_iterate_and_decode_wherever_the_pieces_fall(make, monkeypatch, scan, chosen):
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.mapped_file._SCAN", scan)
    documents, texts = byt5.open_tokens(make(TEXTS)[0])[chosen], TEXTS[chosen]
    assert (len(documents), texts_of(documents)) == (len(texts), texts)
    assert texts_of(documents[1:]) == texts[1:]
    assert "".join(documents.text()) == "".join(text + "\n" for text in texts)
    records = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts]
    assert "".join(documents.text("jsonl")) == "".join(records)


def test_an_empty_corpus_has_no_documents(make):
    assert list(byt5.open_tokens(make([])[0])) == []


def test_files_that_numpy_saved_decode_by_the_table(out):
    np.save(out / "t.npy", np.array([0, 324, 228, 1, 257, 2, 1], ">i4"))
    np.save(out / "t.offsets.npy", np.array([0, 4, 7], np.uint32))
    documents = byt5.open_tokens(out / "t.npy")
    assert "".join(documents.text()) == "A\ufffd\n\ufffd\n"
    assert "".join(documents.text("jsonl")) == '{"text": "A\ufffd"}\n{"text": "\ufffd"}\n'


@pytest.mark.parametrize("other", [["a", "bc", "d"], ["a"], ["ab", "c"], ["abcd"], ["", "", "ab"]])
def test_the_index_of_other_tokens_is_refused(make, other):
    tokens, index = make(["a", "bc"])
    make(other, "other")[1].replace(index)
    with pytest.raises(FormatError, match="tokenize the corpus again"):
        byt5.open_tokens(tokens)


@pytest.mark.parametrize("middle", [["ab", "c"], ["abcd"], ["a", "", "b"]])
def test_a_disagreement_deep_in_the_file_is_found_when_it_is_reached(make, middle):
    before, after = ["x"] * 100, ["x"] * 900
    tokens, index = make([*before, "a", "bc", *after])
    make([*before, *middle, *after], "other")[1].replace(index)
    documents = byt5.open_tokens(tokens)
    with pytest.raises(FormatError, match="disagrees with its index"):
        texts_of(documents)
    with pytest.raises(FormatError, match="disagrees with its index"):
        [documents[number] for number in (100, 101)]


def test_documents_pickle_as_a_reference_that_notices_a_new_file(make):
    pickled = pickle.dumps(byt5.open_tokens(make(["a" * 9999, "b", "c"])[0])[1:])
    assert len(pickled) < 1000
    assert texts_of(pickle.loads(pickled)) == ["b", "c"]
    make(["other"])
    with pytest.raises(FormatError, match="has changed"):
        pickle.loads(pickled)


def test_the_index_is_not_a_token_file(make):
    with pytest.raises(ValueError, match=r"ends in \.npy or \.bin"):
        byt5.open_tokens(make(TEXTS)[1])
