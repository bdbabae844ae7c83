import io

import pytest

pytestmark = pytest.mark.usefixtures("any_piece_size")

GOOD = '{"text": "good"}\n'
FAULTS = {
    '{"text": "open': "bad JSON at column 10",
    '{"text": "a"} {"text": "b"}': "bad JSON at column 15",
    '{"text": "a"}\r{"text": "b"}': "a lone CR does not end a line",
    '[{"text": "a"},': "write one whole object on each line",
    "{'text': 'a'}": "bad JSON",
    '{"body": "a", "id": 1}': "no field 'text' (the record has 'body', 'id')",
    '{"text": null}': "is null, not a string",
    '{"text": 7}': "is a number, not a string",
    '{"text": ["a"]}': "is an array, not a string",
    '["text"]': "the record is an array",
    '"text"': "the record is a string",
    '{"text": "a\\ud83d"}': "lone surrogate \\ud83d",
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson", "A.JSONL"])
def test_the_text_field_of_each_record_is_a_document(write, tokenized, name):
    content = (
        '\ufeff{"text": "two\\r\\nlines"}\r\n\n \t\r\n'
        ' {"id": 1, "text": "\\ud83d\\ude42 ខ\u2028"} \n'
        '\ufeff{"text": ""}\n'
        f'{{"n": {"9" * 5000}, "other": "\\ud800", "text": "last"}}'
    )
    source = write(name, content)
    assert tokenized(source)[0] == ["two\r\nlines", "🙂 ខ\u2028", "", "last"]
    assert tokenized(source, skip_empty=True)[0] == ["two\r\nlines", "🙂 ខ\u2028", "last"]


@pytest.mark.filterwarnings("ignore:.*a.txt was read by lines")
def test_a_field_makes_every_source_json_lines_but_a_txt_file(write, tokenized):
    record = '{"body": "b"}'
    sources = [write(name, record) for name in ("a.jsonl", "a.json", "a", "a.txt")]
    documents, _ = tokenized([io.BytesIO(record.encode()), *sources], field="body")
    assert documents == ["b", "b", "b", "b", record]


def test_format_overrides_the_name(write, tokenized):
    assert tokenized(write("a.txt", GOOD), format="jsonl")[0] == ["good"]
    assert tokenized(write("a.jsonl", GOOD), format="text")[0] == [GOOD.strip()]


def test_a_json_file_is_not_taken_for_lines_of_text(write, refusal):
    assert 'format="jsonl"' in str(refusal(write("a.json", GOOD)))


def test_records_may_be_in_another_encoding(write, tokenized):
    assert tokenized(write("a.jsonl", GOOD.encode("utf-16")), encoding="utf-16")[0] == ["good"]


@pytest.mark.parametrize(("record", "cause"), FAULTS.items())
def test_a_bad_record_stops_the_run_with_file_line_and_remedy(write, refusal, record, cause):
    source = write("a.jsonl", f"{GOOD}\n{record}\n{GOOD}")
    error = refusal(source)
    assert (error.path, error.line) == (str(source), 3)
    assert cause in str(error)
    assert 'errors="skip"' in str(error)


def test_the_first_fault_is_reported_whatever_its_kind(write, refusal):
    assert refusal(write("a.jsonl", b'{"text": "a"}\n{\n\xff\n')).line == 2
    assert "utf-8" in str(refusal(write("a.jsonl", b'{"text": "\xff"}\n{\n')))


def test_bad_records_are_skipped_or_mended_and_counted(write, tokenized):
    source = write("a.jsonl", "\n".join([*FAULTS, GOOD]).encode() + b'{"text": "b\xff"}')
    documents, summary = tokenized(source, errors="skip")
    assert (documents, summary.replaced, summary.skipped) == (["good"], 0, len(FAULTS) + 1)
    documents, summary = tokenized(source, errors="replace")
    assert documents == ["a\ufffd", "good", "b\ufffd"]
    assert (summary.replaced, summary.skipped) == (2, len(FAULTS) - 1)


def test_a_record_over_the_limit_is_refused_or_skipped(write, tokenized, refusal, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.jsonl.RECORD_LIMIT", 300)
    monkeypatch.setattr("lazyonnx.byt5.corpus.sources.PIECE", 64)
    fits, over = (f'{{"text": "{"a" * count}"}}\r\n' for count in (288, 289))
    source = write("a.jsonl", fits + over + GOOD + over * 2)
    error = refusal(source)
    assert error.line == 2
    assert "limit" in str(error)
    documents, summary = tokenized(source, errors="skip")
    assert (documents, summary.skipped) == (["a" * 288, "good"], 3)


def test_an_endless_record_is_refused_without_reading_on(refusal):
    class Endless:
        def read(self, size):
            return b" " * (1 << 18)

    assert "limit of 64 MiB" in str(refusal(Endless(), format="jsonl"))


def test_a_dotted_field_looks_inside_objects_unless_a_key_has_the_dot(write, tokenized):
    records = [
        '{"a": {"b": {"c": "nested"}}}',
        '{"a": {"b": {"c": "nested"}}, "a.b.c": "whole key"}',
        '{"a": {"b.c": "inner key"}, "a.b": {"other": ""}}',
    ]
    source = write("a.jsonl", "\n".join(records))
    assert tokenized(source, field="a.b.c")[0] == ["nested", "whole key", "inner key"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"field": "translation"}, "as in field='translation.en'"),
        ({"field": "id.en"}, "(the record has 'id', 'translation.en')"),
        ({"field": "id", "target_field": "de"}, "choose one with target_field="),
    ],
)
def test_a_wrong_field_is_answered_with_the_nested_ones(write, refusal, options, advice):
    source = write("a.jsonl", '{"id": "ten", "translation": {"en": "a"}}')
    assert advice in str(refusal(source, **options))


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b'{"body": "a"}\n' * 3, {"errors": "skip"}, "no field 'text'"),
        (b'{"body": "a"}\n' * 3, {"errors": "replace"}, "no field 'text'"),
        (b'{"text": "\xff"}\n' * 3, {"errors": "skip"}, "cannot be decoded"),
        (b'{"text": ""}\n' * 3, {"skip_empty": True}, "is empty"),
    ],
)
def test_a_run_that_skips_everything_keeps_the_earlier_output(
    write, out, refusal, content, options, cause
):
    (out / "refused.npy").write_bytes(b"earlier")
    message = str(refusal(write("a.jsonl", content), **options))
    assert "every document was skipped (3)" in message
    assert cause in message
    assert (out / "refused.npy").read_bytes() == b"earlier"
