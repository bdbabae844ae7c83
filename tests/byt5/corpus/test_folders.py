import pytest

from lazyonnx import byt5

DESCRIPTIONS = [
    *("README.md", "readme.txt", "README_zh.md", "LICENSE", "LICENSE-MIT", "Licence.txt"),
    *("CITATION.cff", "dataset_info.json", "dataset_infos.json", "SHA256SUMS", "_SUCCESS"),
]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_a_description_is_left_out_of_a_folder_but_read_when_named(write, tokenized, name):
    folder = write("train.jsonl", '{"text": "a"}').parent
    path = write(f"inner/{name}", "about")
    with pytest.warns(UserWarning, match=f"left out .*{name}; include="):
        assert tokenized(folder)[0] == ["a"]
    assert tokenized(path, format="text")[0] == ["about"]


@pytest.mark.parametrize("name", ["license.jsonl", "LICENSE-data.jsonl", "licensed.txt", "notice"])
def test_data_with_a_similar_name_is_read(write, tokenized, name):
    assert tokenized(write(name, "a").parent, format="text")[0] == ["a"]


@pytest.mark.parametrize(
    ("include", "chosen"),
    [
        ("*.txt", ["a.txt", "dev/c.txt"]),
        ("**/*.txt", ["a.txt", "dev/c.txt"]),
        ("c.*", ["dev/c.txt"]),
        (["dev/*", "b.md"], ["b.md", "dev/c.txt"]),
    ],
)
def test_include_matches_names_and_paths_inside_the_folder(write, tokenized, include, chosen):
    folder, *_ = (write(name, name).parent for name in ("a.txt", "b.md", "dev/c.txt", "old.npy"))
    assert tokenized(folder, include=include)[0] == chosen


def test_a_description_that_include_matches_is_read_with_a_warning(write, tokenized):
    with pytest.warns(UserWarning, match="reading .*LICENSE.txt too"):
        assert tokenized(write("LICENSE.txt", "a").parent, include="*.txt")[0] == ["a"]


def test_a_folder_that_gives_nothing_is_refused(write, refusal):
    folder = write("README.md", "a").parent
    assert "no files" in str(refusal(folder))
    assert "matches include='*.csv'" in str(refusal(folder, include="*.csv"))


def test_a_hint_points_at_the_line_of_the_caller(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "README.md").write_text("about")
    (tmp_path / "in" / "a.txt").write_text("")
    with pytest.warns(UserWarning, match="left out|is empty") as hints:
        byt5.tokenize_corpus(tmp_path / "in", tmp_path / "t.npy")
    assert [hint.filename for hint in hints] == [__file__] * 2
