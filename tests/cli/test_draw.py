import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import layers, model


def test_flags_choose_the_part_and_the_language(cli, tmp_path):
    lx.save(layers(), path := tmp_path / "m.onnx")
    assert cli("draw", path) == (0, edit.draw(layers()), "")
    part = cli("draw", path, "--around", "relu", "--depth", 1, "--format", "mermaid")
    assert part.out == edit.draw(layers(), "relu", depth=1, format="mermaid")
    status, out, err = cli("draw", path, "--max-nodes", 3)
    assert (status, out) == (2, "")
    assert "--around" in err


@pytest.mark.parametrize("language", ["dot", "mermaid"])
def test_control_characters_never_reach_the_terminal(cli, tmp_path, language):
    bad = "\x1b[2J\x9b\u202e"
    node = Node(bad, [bad], ["y"], name=bad, attributes={bad: bad})
    lx.save(model([node], [lx.ValueInfo(bad, lx.TensorType(1, [bad]))]), tmp_path / "m.onnx")
    out = cli("draw", tmp_path / "m.onnx", "--format", language).out
    assert out.replace("\n", "").isprintable()
    assert out.count("u202e") == 6
