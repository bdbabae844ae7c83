import csv
import gzip
import io
import random

import pytest

pytestmark = pytest.mark.usefixtures("any_piece_size")

TEXTS = ["plain", 'a, "b"; c\td', "two\nlines\r\nkept", "", " ខ្មែរ \x85\u2028 à ", "text"]


def saved(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("ending", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize(
    ("name", "delimiter"), [("a.csv", ","), ("a.CSV", ";"), ("a.csv", "\t"), ("a.tsv", "\t")]
)
def test_a_column_is_read_as_spreadsheets_save_it(write, tokenized, name, delimiter, ending):
    rows = [("text", "id, or name"), *((text, "1,5") for text in TEXTS)]
    content = "\ufeff" + saved(rows, delimiter=delimiter, lineterminator=ending)
    assert tokenized(write(name, content), field="text")[0] == TEXTS


def test_random_tables_are_read_as_csv_reads_them(tokenized):
    pick = random.Random(3)
    for _ in range(10):
        texts = ["".join(pick.choices('aខ,;"\n\r\t ', k=pick.randrange(9))) for _ in range(30)]
        content = saved([("id", "név"), *enumerate(texts)], delimiter=pick.choice(",;"))
        assert tokenized(io.BytesIO(content.encode()), format="csv", field="név")[0] == texts


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,a\n2,b",
        "\nid,text\n\n1,a\n,\n \n2,b\n,\n\n",
        "sep=;\r\nid;text\r\n1;a\r\n2;b\r\n",
        "Reviews,\nExported today\n,\nid,text\n1,a\n2,b\n",
        '"id", text ,\n1,"a",\n2,b,\n',
        "text,id\na,1\n\ufefftext,id\nb,2\n",
        '"text","id"\na,1\n\ufeff"text","id"\nb,2\n',
        '"id","text"\n1,a\n\ufeff"id","text"\n2,b\n',
        "text\na\n\ufefftext\nb\n",
        "text\na\n\nb\n",
        "ID,Text\n1,a\n2,b\n",
        "TEXT,text\n1,a\n2,b\n",
        'id, "text", note\n1, a, "x, y"\n2, "b", z\n',
    ],
    ids=[
        "plain",
        "blank-rows",
        "sep-line",
        "titles",
        "padded",
        "joined",
        "joined-quoted",
        "joined-quoted-second",
        "joined-one-column",
        "one-column",
        "case",
        "exact-case",
        "spaced",
    ],
)
def test_the_text_column_is_found_however_the_sheet_is_laid_out(write, tokenized, content):
    assert tokenized(write("a.csv", content))[0] == ["a", "b"]


def test_a_single_column_is_never_split(write, tokenized):
    source = write("a.csv", 'text\na, b\nc; d\n"e\n""f"""\n')
    assert tokenized(source)[0] == ["a, b", "c; d", 'e\n"f"']


def test_tables_may_be_compressed_empty_or_in_another_encoding(write, tokenized):
    source = write("a.tsv.gz", gzip.compress("id\ttext\r\n1\té\r\n".encode("utf-16")))
    assert tokenized(source, field="text", encoding="utf-16")[0] == ["é"]
    assert tokenized([write("a.csv", ""), write("b.csv", "id,text\n")])[0] == []


def test_a_cell_may_be_longer_than_the_default_limit_of_csv(write, tokenized, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.sources.PIECE", 5000)
    text = "long line\n" * 20_000
    assert tokenized(write("a.csv", saved([("id", "text"), (1, text)])))[0] == [text]


def test_a_row_over_the_limit_is_refused(write, refusal, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.jsonl.RECORD_LIMIT", 100)
    assert "limit" in str(refusal(write("a.csv", "id,text\n1," + "a" * 200), errors="skip"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id;body\n1;a\n", "no column 'text' (the header has 'id', 'body')"),
        ("1,a\n2,text\n3,b\n", "header=False"),
        ("text,text\na,b\n", "2 columns are named 'text'"),
    ],
)
def test_a_header_that_does_not_name_one_column_is_refused(write, refusal, content, cause):
    assert cause in str(refusal(write("a.csv", content), errors="skip"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2,b, c", "has 3 cells, but the header has 2"),
        ("2", "has 1 cell,"),
        ('2,"b" c', "quote"),
        ("2,b\rc", "lone CR"),
    ],
)
def test_a_bad_row_stops_the_run_or_is_skipped(write, tokenized, refusal, row, cause):
    source = write("a.csv", f'id,text\n1,"a\na"\n{row}\n3,d\n')
    error = refusal(source)
    assert (error.line, cause in str(error)) == (4, True)
    documents, summary = tokenized(source, errors="skip")
    assert (documents, summary.skipped) == (["a\na", "d"], 1)


def test_an_open_quote_never_swallows_rows_in_silence(write, refusal):
    error = refusal(write("a.tsv", 'id\ten\n1\ta\n2\t"b\n3\tc\n'), field="en", errors="skip")
    assert (error.line, 'format="unquoted-tsv"' in str(error)) == (3, True)


def test_quotes_that_may_be_text_are_never_dropped_in_silence(write, tokenized, refusal):
    source = write("a.tsv", '\nid\ttext\n1\the said "a"\n2\t"Hello."\r\n3\tc\n')
    error = refusal(source, field="text", errors="skip")
    assert (error.line, 'format="unquoted-tsv"' in str(error)) == (4, True)
    assert tokenized(source, format="unquoted-tsv")[0] == ['he said "a"', '"Hello."', "c"]
    assert tokenized(source, format="csv")[0] == ['he said "a"', "Hello.", "c"]


def test_quotes_that_excel_may_have_added_are_dropped_with_a_hint(write, tokenized):
    with pytest.warns(UserWarning, match="dropped the quotes around cells"):
        assert tokenized(write("a.tsv", 'id\ttext\n1\t"a, b"'), field="text")[0] == ["a, b"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
def test_what_csv_writes_with_tabs_is_read_without_a_doubt(tokenized, quoting):
    pick = random.Random(4)
    texts = ["".join(pick.choices('a,"\n\t', k=pick.randrange(7))) for _ in range(150)]
    content = saved([("id", "text"), *enumerate(texts)], delimiter="\t", quoting=quoting)
    assert tokenized(io.BytesIO(content.encode()), format="tsv")[0] == texts


def test_an_unquoted_tsv_keeps_quotes_that_do_not_pair_up(write, tokenized):
    source = write("a.tsv", '"id\ttext\n1\t"a\n2\t""b" c\n')
    assert tokenized(source, format="unquoted-tsv")[0] == ['"a', '""b" c']


def test_the_limit_of_csv_is_the_callers_again_afterwards(write, tokenized, refusal):
    before = csv.field_size_limit()
    tokenized(write("a.csv", "id,text\n1,a\n"))
    refusal(write("a.csv", "id,text\n1\n"))
    assert csv.field_size_limit() == before < 1 << 20


def test_a_cut_off_archive_loses_only_the_row_at_the_cut(write, tokenized):
    source = write("a.csv.gz", gzip.compress(b'id,text\n1,a\n2,"b\nc')[:-8])
    documents, summary = tokenized(source, errors="skip")
    assert (documents, summary.skipped, summary.cut_off) == (["a"], 1, 1)


def test_broken_text_in_a_cell_follows_errors(write, tokenized, refusal):
    source = write("a.csv", b"id,text\n1,a\n2,caf\xe9\n")
    assert refusal(source).line == 3
    assert tokenized(source, errors="replace")[0] == ["a", "caf\ufffd"]
    assert tokenized(source, errors="skip")[0] == ["a"]
