"""Choosing the text of a record or a row, and sources that have none to give."""

import json

import pytest

from lazyonnx import byt5

CHAT = json.dumps({"messages": [{"content": "hi"}, {"content": "é"}], "tags": ["a"]})


@pytest.mark.parametrize(
    ("field", "text"), [("messages.0.content", "hi"), ("messages.-1.content", "é"), ("tags.0", "a")]
)
def test_a_number_chooses_an_item_of_a_list(write, tokenized, field, text):
    assert tokenized(write("a.jsonl", CHAT), field=field)[0] == [text]


def test_a_list_or_a_missing_item_is_explained(write, refusal):
    source = write("a.jsonl", CHAT)
    assert "field='messages.0'" in refusal(source, field="messages").reason
    assert "no field 'tags.1'" in refusal(source, field="tags.1").reason
    assert "is an array" in refusal(write("b.jsonl", '["a"]'), field="0").reason


@pytest.mark.parametrize("key", ["text", "téxt"])
def test_escaped_and_plain_characters_mix(write, tokenized, key):
    lines = [f'{{"{key}": "{text}"}}' for text in ("é\\n🙂", "\\u00e9", "é\\u00e9", "\\\\ué")]
    assert tokenized(write("a.jsonl", "\n".join(lines)), field=key)[0] == [
        "é\n🙂",
        "é",
        "éé",
        "\\ué",
    ]


@pytest.mark.parametrize("errors", ["strict", "skip", "replace"])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_an_array_of_records_is_refused_whatever_errors_says(write, refusal, name, errors):
    source = write(name, '[\n{"text": "a"},\n{"text": "b"}\n]\n')
    reason = refusal(source, field="text", errors=errors).reason
    assert "not JSON Lines" in reason and "errors=" not in reason


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("a.csv", '1,"a, b"\n0,c\n'),
        ("a.csv", "\n1;a, b\n0;c\n"),
        ("a.csv", "sep=|\n1|a, b\n0|c\n"),
        ("a.tsv", "1\ta, b\r\n0\tc"),
    ],
)
def test_a_table_with_no_header_has_numbered_columns(write, tokenized, name, table):
    assert tokenized(write(name, table), field="1", header=False)[0] == ["a, b", "c"]


def test_a_table_with_no_header_is_never_guessed_at(write, refusal):
    source = write("a.csv", "1,5;a\n2,5;b\n")
    assert "header=False" in refusal(source, field="2").reason
    assert "',' or ';'" in refusal(source, field="1", header=False).reason
    assert "0 to 1" in refusal(write("b.csv", "1,a\n"), field="2", header=False).reason
    with pytest.raises(ValueError, match="number of a column"):
        refusal(source, header=False)


@pytest.mark.parametrize(("name", "content"), [("a.csv", "id,text\n"), ("a.txt", "")])
def test_a_source_with_no_documents_keeps_the_earlier_output(write, out, name, content):
    byt5.tokenize_texts(["kept"], out / "t.bin")
    with pytest.raises(byt5.CorpusError, match="no document came"):
        byt5.tokenize_corpus(write(name, content), out / "t.bin")
    assert byt5.decode(byt5.open_tokens(out / "t.bin")[0]) == "kept"


def test_a_tsv_file_is_read_by_column_unless_lines_are_asked_for(write, tokenized):
    source = write("a.tsv", "id\ttext\n1\ta\n")
    assert tokenized(source)[0] == ["a"]
    assert tokenized(source, format="text")[0] == ["id\ttext", "1\ta"]


def test_an_escape_far_into_a_block_is_found(write, tokenized):
    records = '{"text": "é"}\n' * 999 + '{"text": "\\u00e9"}'
    assert tokenized(write("a.jsonl", records))[0] == ["é"] * 1000
