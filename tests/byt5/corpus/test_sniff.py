import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
import zlib

import pytest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RECORDS = '{"text": "a", "meta": {"set": "x"}}\n{"text": "b"}\n'
NOISE = random.Random(1).randbytes(3000)


def packed(kind):
    file = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("a.txt"))
    else:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("a.txt", "a")
    return file.getvalue()


@pytest.mark.usefixtures("any_piece_size")
@pytest.mark.parametrize(
    ("content", "flag"),
    [
        (RECORDS, 'format="jsonl"'),
        ("\ufeff\r\n" + RECORDS.replace("\n", "\r\n"), 'format="jsonl"'),
        ('{"text": "' + "long " * 4000 + '"}\n', 'format="jsonl"'),
        ('[\n  {\n    "text": "a"\n  }\n]\n', "one record on each line"),
        ('id,text\n1,"a, b"\n', 'format="csv"'),
        (';review;star rating\n0;"two\nlines";5\n1;b;4\n', 'format="csv"'),
    ],
    ids=["records", "saved-on-windows", "long-record", "array", "commas", "semicolons"],
)
def test_records_are_not_taken_for_lines_by_default(write, tokenized, refusal, content, flag):
    for source in (io.BytesIO(content.encode()), write("x.jsonl.00", content)):
        assert flag in str(refusal(source, errors="replace"))
    source = write("x.00", content)
    assert tokenized(source, format="text")[0] == content.lstrip("\ufeff").splitlines()
    assert tokenized(source, split="file")[1].documents == 1


@pytest.mark.parametrize(
    "content",
    [
        "Hello, world\nGoodbye, moon\nWell, then\n",
        "Yes,no.\nOne,two.\nUp,down.\n",
        "a,b\nc\nd,e,f\n",
        "{curly} braces\n{again}\n",
        '{"a": 1} is JSON,\nand this\nis about\nit\n',
        "PAR1 is a receptor\n",
        "a\x01b\x01c\x01d\x01e\n",
        "\x1b[1mbold\x1b[0m\n" * 5,
    ],
)
def test_text_that_resembles_something_else_is_text(tokenized, content):
    assert tokenized(io.BytesIO(content.encode()))[0] == content.split("\n")[:-1]


@pytest.mark.parametrize(
    ("name", "content", "flag"),
    [
        ("a.txt", RECORDS, 'format="jsonl"'),
        ("a", "en\tde\nyes\tja\nno\tnein\n", 'format="tsv"'),
    ],
)
def test_txt_and_tab_separated_files_go_by_line_with_a_hint(write, tokenized, name, content, flag):
    with pytest.warns(UserWarning, match=flag):
        assert tokenized(write(name, content))[0] == content.splitlines()
    assert tokenized(write(name, content), format="text")[0] == content.splitlines()


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("a.jsonl", "", "a.jsonl is empty"),
        ("a.txt", "a\rb\rc\r", "only LF or CRLF ends a line"),
        ("a.csv", "id,text\n1,\n2,\n", "all 2 documents are empty"),
    ],
)
def test_a_result_that_is_hardly_meant_comes_with_a_hint(write, tokenized, name, content, hint):
    with pytest.warns(UserWarning, match=hint):
        tokenized(write(name, content))


def test_a_table_on_a_pipe_is_not_taken_for_bad_json(refusal):
    assert 'format="csv"' in str(refusal(io.BytesIO(b"id,text\n1,a\n"), field="text"))


BINARY = {
    "gzip -dc": gzip.compress(b"a"),
    "bzip2 -dc": bz2.compress(b"a"),
    "xz -dc": lzma.compress(b"a"),
    "zstd -dc": b"\x28\xb5\x2f\xfd\x20\x01\x09\0\0a",
    "zip archive": packed("zip"),
    "tar archive": packed("tar"),
    "tokenize_texts": b"PAR1\x15\x04\x15" + NOISE,
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    'encoding="utf-16"': "text\n".encode("utf-16"),
    "right encoding=": "some text\n".encode("utf-16-le"),
    "is binary": zlib.compress(NOISE.hex().encode()),
}


@pytest.mark.parametrize("errors", ["strict", "replace", "skip"])
@pytest.mark.parametrize("cause", BINARY)
def test_binary_bytes_are_never_text(write, refusal, cause, errors):
    content = BINARY[cause]
    for source in (
        io.BytesIO(content),
        write("a.txt", content),
        write("a.gz", gzip.compress(content)),
    ):
        assert cause in str(refusal(source, errors=errors))


@pytest.mark.parametrize("options", [{"format": "text"}, {"format": "csv"}, {"encoding": "cp1252"}])
def test_compressed_bytes_are_refused_in_any_format(write, refusal, options):
    source = write("a.00", gzip.compress(b"a"))
    assert "gzip -dc" in str(refusal(source, errors="replace", **options))


def test_valid_text_is_read_whatever_it_looks_like_if_the_format_says_so(write, tokenized):
    assert tokenized(write("a", "a\0b\0c\0d\0"), format="text")[0] == ["a\0b\0c\0d\0"]


@pytest.mark.parametrize("rows", ["Id, Text\n1, a\n2, b\n", "id|text\n1|a\n2|b\n"])
def test_a_table_with_spaces_or_bars_is_known_by_its_text_column(write, tokenized, refusal, rows):
    assert "looks like CSV" in str(refusal(write("export", rows)))
    assert tokenized(write("export", rows), format="csv")[0] == ["a", "b"]
    prose = rows.lower().replace("text", "you")
    assert tokenized(write("prose", prose))[0] == prose.splitlines()
