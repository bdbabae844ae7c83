import io
import pickle

import pytest

from lazyonnx import LazyOnnxError, byt5

pytestmark = pytest.mark.usefixtures("any_piece_size")


@pytest.mark.parametrize(
    ("content", "documents"),
    [
        ("", []),
        ("\n", [""]),
        ("a\nខ\n", ["a", "ខ"]),
        ("a\r\nb\r\n", ["a", "b"]),
        ("a\nlast", ["a", "last"]),
        ("a\n\n\r\n \nb\n", ["a", "", "", " ", "b"]),
        ("a\rb\v\f\x1c\x85\u2028\0c\r\r\n\r", ["a\rb\v\f\x1c\x85\u2028\0c\r", "\r"]),
        ("\ufeffa\n\ufeffb", ["a", "\ufeffb"]),
        ("\ufeff", []),
    ],
)
def test_each_line_is_a_document(write, tokenized, content, documents):
    assert tokenized(write("a.txt", content))[0] == documents


def test_each_file_is_a_document_with_its_line_endings(write, tokenized):
    sources = [write("a", "\ufeffa\r\n\nb\n"), write("b", ""), write("c", "c")]
    assert tokenized(sources, split="file")[0] == ["a\r\n\nb\n", "", "c"]
    assert tokenized(sources, split="file", skip_empty=True)[0] == ["a\r\n\nb\n", "c"]


def test_skip_empty_drops_blank_lines_but_not_spaces(write, tokenized):
    source = write("a.txt", "\n\r\na\n\n\n \nb\n\n")
    assert tokenized(source, skip_empty=True)[0] == ["a", " ", "b"]


def test_a_line_does_not_run_on_into_the_next_file(write, tokenized):
    assert tokenized([write("a", "a\r"), write("b", "\nb")])[0] == ["a\r", "", "b"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-16", "ਊ🙂\r\nb"),
        ("utf-16-be", "\ufeffਊ🙂\r\nb"),
        ("utf-32", "ਊ\r\nb"),
        ("utf-8-sig", "é\r\nb"),
        ("cp1252", "€ÿþ\r\nb"),
        ("shift_jis", "表\r\nb"),
    ],
)
def test_a_named_encoding_is_read(write, tokenized, encoding, text):
    documents, _ = tokenized(write("a.txt", text.encode(encoding)), encoding=encoding)
    assert documents == text.removeprefix("\ufeff").split("\r\n")


@pytest.mark.parametrize(
    ("content", "options", "line"),
    [
        (b"a\nb\ncaf\xe9\n", {}, 3),
        (b"a\nb\n\xfe\n", {"split": "file"}, 3),
        (b"a\n\xe1\x9e", {}, 2),
        (b"a\n\xed\xa0\x80\n", {}, 2),
        ("a\nb".encode("utf-16"), {}, 1),
        (b"a\n\x81\n", {"encoding": "cp1252"}, 2),
        (b"a\n+2AA-\n", {"encoding": "utf-7"}, 2),
        (b"a\0\n\0", {"encoding": "utf-16"}, 1),
    ],
)
def test_undecodable_bytes_stop_the_run_with_file_line_and_remedy(
    write, refusal, content, options, line
):
    source = write("a.txt", content)
    error = pickle.loads(pickle.dumps(refusal(source, **options)))
    assert isinstance(error, LazyOnnxError)
    assert (error.path, error.line) == (str(source), line)
    assert str(error).startswith(f"{source}: line {line}: ")
    assert "encoding=" in str(error)


BROKEN = b"\xff\ngood \xef\xbf\xbd\na\xe9b\xfe\n\nfine\n\xe1\x9e"


def test_replace_mends_as_python_does_and_counts(write, tokenized):
    documents, summary = tokenized(write("a.txt", BROKEN), errors="replace")
    assert documents == BROKEN.decode(errors="replace").split("\n")
    assert (summary.replaced, summary.skipped) == (4, 0)


def test_skip_drops_broken_documents_and_counts(write, tokenized):
    documents, summary = tokenized(write("a.txt", BROKEN), errors="skip")
    assert documents == ["good \ufffd", "", "fine"]
    assert (summary.replaced, summary.skipped) == (0, 3)


def test_skip_drops_a_document_that_is_too_long_to_hold(write, tokenized, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.reader._HELD_IN_MEMORY", 10)
    sources = [write("a", b"a" * 99 + b"\xff"), write("b", "b" * 50), write("c", "c")]
    assert tokenized(sources, split="file", errors="skip")[0] == ["b" * 50, "c"]


@pytest.mark.parametrize("encoding", ["no-such", "hex", "rot13"])
def test_what_is_not_an_encoding_of_text_files_is_a_wrong_call(out, encoding):
    with pytest.raises(ValueError, match=encoding):
        byt5.tokenize_corpus(io.BytesIO(b"a"), out / "t.npy", encoding=encoding)
