import tracemalloc

import pytest

from lazyonnx import byt5

TEXTS = ["a\r\nb", "", "\ufeffខ្មែរ 🙂" * 9, '{"text": "c"}']


def read(path):
    return [byt5.decode(ids) for ids in byt5.open_tokens(path)]


@pytest.mark.parametrize("piece", [1, 20, 1000])
def test_each_string_is_one_document_as_it_is(out, monkeypatch, piece):
    monkeypatch.setattr("lazyonnx.byt5.corpus.reader.PIECE", piece)
    calls = []
    summary = byt5.tokenize_texts(iter(TEXTS), out / "t.bin", progress=lambda *c: calls.append(c))
    size = len("".join(TEXTS).encode())
    assert read(out / "t.bin") == TEXTS
    assert (summary.documents, summary.tokens, calls[-1]) == (4, size + 4, (size, None))


@pytest.mark.parametrize(
    ("item", "cause", "replaced"),
    [(None, "is None", []), (float("nan"), "is nan", []), ("b\ud800", "holds a lone", ["b\ufffd"])],
)
def test_a_faulty_item_follows_errors(out, item, cause, replaced):
    with pytest.raises(byt5.CorpusError, match=f"item 1 {cause}"):
        byt5.tokenize_texts(["a", item, "c"], out / "t.npy")
    assert list(out.iterdir()) == []
    assert byt5.tokenize_texts(["a", item, "c"], out / "t.npy", errors="skip").skipped == 1
    assert read(out / "t.npy") == ["a", "c"]
    byt5.tokenize_texts(["a", item, "", "c"], out / "t.npy", errors="replace", skip_empty=True)
    assert read(out / "t.npy") == ["a", *replaced, "c"]


@pytest.mark.parametrize("texts", ["text", {"text": ["a"]}, [b"a"], [{"text": "a"}], [["a"]], [1]])
def test_what_is_not_a_column_of_strings_is_a_wrong_call(out, texts):
    with pytest.raises(TypeError, match="str"):
        byt5.tokenize_texts(texts, out / "t.npy", errors="skip")
    assert list(out.iterdir()) == []


@pytest.mark.parametrize("options", [{}, {"holdout": 0.1, "shard_size": 4_000_000}])
def test_memory_does_not_grow_with_ten_times_the_strings(out, options):
    def peak(count):
        tracemalloc.start()
        try:
            byt5.tokenize_texts((f"{n:1000}" for n in range(count)), out / "t.npy", **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.5 * peak(2000)


def test_parquet_and_arrow_files_point_to_tokenize_texts_and_pass_through_it(write, out, refusal):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table({"text": [*TEXTS, None]})
    pq.write_table(table, parquet := write("a.parquet", ""))
    for new in (pa.ipc.new_file, pa.ipc.new_stream):
        with new(write("unnamed", ""), table.schema) as writer:
            writer.write_table(table)
        assert "is an Arrow file" in str(refusal(parquet.with_name("unnamed"), errors="replace"))
    for source in (parquet, write("unnamed", parquet.read_bytes())):
        assert "tokenize_texts" in str(refusal(source, errors="replace"))
    batches = pq.ParquetFile(parquet).iter_batches(2, columns=["text"])
    texts = (text for batch in batches for text in batch["text"].to_pylist())
    assert byt5.tokenize_texts(texts, out / "t.npy", errors="skip").skipped == 1
    assert read(out / "t.npy") == TEXTS
    with pytest.raises(TypeError, match="to_pylist"):
        byt5.tokenize_texts(table["text"], out / "t.npy")
