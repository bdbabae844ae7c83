import numpy as np
import pytest

from lazyonnx import byt5


def pytest_itemcollected(item):
    # Many tests read empty or odd sources on purpose. Those about the hints ask for them.
    ignored = "ignore:.*(is empty|are empty|has CR and no LF):UserWarning"
    item.add_marker(pytest.mark.filterwarnings(ignored))


@pytest.fixture
def write(tmp_path):
    """`write(name, content)` makes a source, and returns its path."""

    def make(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make


@pytest.fixture
def out(tmp_path):
    """An empty folder for outputs."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def tokenized(out):
    """Tokenize, and return the documents as numpy alone reads them, and the summary."""

    def run(sources, **options):
        (out / "t.npy").unlink(missing_ok=True)  # or a source with no documents is refused
        summary = byt5.tokenize_corpus(sources, out / "t.npy", **options)
        ids, offsets = np.load(out / "t.npy"), np.load(out / "t.offsets.npy")
        assert offsets.tolist() == [0, *(np.flatnonzero(ids == 1) + 1)]
        assert (summary.documents, summary.tokens) == (len(offsets) - 1, offsets[-1])
        assert summary.tokens == len(ids)
        documents = np.split(ids, offsets[1:])[:-1]
        return [bytes((each[:-1] - 3).tolist()).decode() for each in documents], summary

    return run


@pytest.fixture
def refusal(out):
    """Tokenize, and return the CorpusError, having checked that nothing is left behind."""

    def run(sources, **options):
        before = set(out.iterdir())
        with pytest.raises(byt5.CorpusError) as caught:
            byt5.tokenize_corpus(sources, out / "refused.npy", **options)
        assert set(out.iterdir()) == before
        return caught.value

    return run


@pytest.fixture(params=[1, 3, None], ids=["by-byte", "by-three", "whole"])
def any_piece_size(request, monkeypatch):
    """Runs a test with sources read in pieces that cut through everything."""
    if request.param:
        monkeypatch.setattr("lazyonnx.byt5.corpus.sources.PIECE", request.param)
