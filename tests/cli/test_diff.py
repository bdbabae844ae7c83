import json

import pytest

import lazyonnx as lx
from lazyonnx import Node
from tests.edit.models import matrix, model


@pytest.fixture
def pair(tmp_path):
    def write(a, b):
        lx.save(a, tmp_path / "a.onnx")
        lx.save(b, tmp_path / "b.onnx")
        return tmp_path / "a.onnx", tmp_path / "b.onnx"

    return write


def holding(*values):
    return model([], weights={"w": list(values)})


def test_the_status_says_whether_the_models_differ(cli, pair):
    paths = pair(holding(1.0, 2.0), holding(1.0, 2.5))
    line = "~ tensor 'w': 1 of 2 values differ, by up to 0.5 (relative 0.2)\n"
    assert cli("diff", *paths) == cli("diff", *paths, "--atol", 0.4) == (1, line, "")
    for flag in ("--atol=0.5", "--rtol=0.2", "--no-values"):
        assert cli("diff", *paths, flag) == (0, "", "")
    assert cli("diff", paths[0], "absent.onnx").status == 2
    assert cli("diff", *paths, "--atol=nan").status == 2


def test_json_is_one_object_a_line_even_for_an_infinite_error(cli, pair):
    found = json.loads(cli("diff", *pair(holding(3.0), holding(0.0)), "--json").out)
    assert (found["kind"], found["place"], found["differing"]) == ("changed", "tensor 'w'", 1)
    assert (found["max_abs"], found["max_rel"]) == (3, "inf")


def test_each_model_has_its_own_data_folder(cli, tmp_path):
    (tmp_path / "data").mkdir()
    inside, outside = tmp_path / "data" / "m.onnx", tmp_path / "m.onnx"
    lx.save(holding(*matrix(0, 999)), inside, weights="external")
    outside.write_bytes(inside.read_bytes())
    assert cli("diff", inside, outside).status == 2
    assert cli("diff", inside, outside, "--data-dir-b", inside.parent).status == 0
    assert cli("diff", outside, inside, "--data-dir-a", inside.parent).status == 0


def test_control_characters_never_reach_the_terminal(cli, pair):
    out = cli("diff", *pair(model([]), model([Node("\x1b[2J\n", ["\x9b"], name="\a")]))).out
    assert out == "+ \\x1b[2J\\n node '\\x07': [] from ['\\x9b']\n"


def test_many_like_changes_end_in_a_summary_and_json_has_them_all(cli, pair):
    old = model([], weights={f"w{at}": [0.0] for at in range(1000)})
    new = model([], weights={f"w{at}": [at % 500 + 1.0] for at in range(1000)} | {"more": [1.0]})
    paths = pair(old, new)
    *lines, _, heading, most, rest = cli("diff", *paths).out.splitlines()
    assert len(lines) == 31 and lines[-1] == "+ tensor 'more': DOUBLE [1]"
    assert heading == "1,001 differences, of which 970 are shown only by --json:"
    assert most == "1,000  changed tensor  most in tensor 'w499', by 500"
    assert rest == "    1  added tensor"
    assert len(cli("diff", *paths, "--json").out.splitlines()) == 1001
