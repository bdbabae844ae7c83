import json

import lazyonnx as lx
from lazyonnx import ops


def broken(path):
    graph = lx.Graph("", [lx.Node("Op\x1b[2J", ["a\x07"], ["b"])])
    lx.save(lx.Model(graph, opsets={"": 21}), path)
    return path


def test_a_valid_model_exits_0(cli, tmp_path):
    lx.save(lx.export_model(ops.Identity()), path := tmp_path / "m.onnx")
    assert cli("validate", path) == (0, f"{path}: valid\n", "")
    assert cli("validate", path, "--json") == (0, "", "")


def test_problems_are_listed_harmlessly_and_exit_1(cli, tmp_path):
    status, out, _ = cli("validate", path := broken(tmp_path / "m.onnx"))
    assert status == 1
    assert out.splitlines() == [
        "graph: the graph has no name [missing-name]",
        r"graph.node[0]: Op\x1b[2J: ai.onnx has no such operator [unknown-operator]",
        r"graph.node[0]: Op\x1b[2J uses 'a\x07', which is never defined [undefined-input]",
        f"{path}: 3 problems",
    ]


def test_json_has_a_line_for_each_problem(cli, tmp_path):
    status, out, _ = cli("validate", path := broken(tmp_path / "m.onnx"), "--json")
    assert status == 1
    assert [lx.Problem(**json.loads(line)) for line in out.splitlines()] == lx.validate(
        lx.open(path)
    )


def test_a_file_that_is_no_model_exits_2(cli, tmp_path):
    (path := tmp_path / "m.onnx").write_text("<html></html>")
    status, out, err = cli("validate", path)
    assert (status, out, "HTML" in err) == (2, "", True)
