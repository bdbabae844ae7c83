import os

import lazyonnx as lx
from tests.edit.models import matrix, model


def test_it_says_when_the_skeleton_is_right_and_notices_when_it_is_not(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lx.save(model([], weights={"w": matrix(0, (64, 64))}), "m.onnx")
    status, out, _ = cli("skeleton", "m.onnx", "-o", "s.onnx")
    assert status == 0
    assert "right only while m.onnx and its data are unchanged" in out
    assert cli("diff", "m.onnx", "s.onnx").status == 0
    assert "cannot replace" in cli("skeleton", "m.onnx", "-o", "m.onnx").err
    assert "delete that" in cli("edit", "m.onnx", "-o", "m.onnx", "--rename", "x=longer").err
    cli("edit", "m.onnx", "-o", "other.onnx", "--rename", "x=longer")
    os.replace("other.onnx", "m.onnx")
    status, _, err = cli("diff", "m.onnx", "s.onnx")
    assert status == 2
    assert "make the skeleton again" in err
