import os
from pathlib import Path

import pytest

import lazyonnx as lx
from tests.samples import value


def compiled(output, **attributes):
    return lx.Node("EPContext", ["x"], [output], domain="com.microsoft", attributes=attributes)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")
    os.mkdir("npu")
    Path("one.bin").write_bytes(b"one")
    Path("npu/two.bin").write_bytes(b"two")
    nodes = [
        compiled("a", embed_mode=0, ep_cache_context="one.bin"),
        compiled("b", embed_mode=0, ep_cache_context="npu/two.bin"),
        compiled("c", ep_cache_context="the compiled graph itself"),
        compiled("d", embed_mode=0, main_context=0),
    ]
    graph = lx.Graph("g", nodes, [value("x")], list(map(value, "abcd")))
    lx.save(lx.Model(graph, opsets={"": 21, "com.microsoft": 1}), "m.onnx")


def brought():
    return {p.as_posix(): p.read_bytes() for p in Path("out").rglob("*.bin")}


def test_side_files_travel_with_their_nodes(cli):
    assert cli("cut", "m.onnx", "-o", "out/m.onnx", "--outputs", "a") == (0, "", "")
    assert brought() == {"out/one.bin": b"one"}
    assert cli("repack", "m.onnx", "-o", "out/m.onnx") == (0, "", "")
    assert brought() == {"out/one.bin": b"one", "out/npu/two.bin": b"two"}


def test_they_travel_with_a_graph_that_is_put_in_a_new_model():
    opened = lx.open("m.onnx")
    lx.save(lx.Model(opened.graph, opsets=opened.opsets), "out/m.onnx")
    assert brought() == {"out/one.bin": b"one", "out/npu/two.bin": b"two"}


def test_beside_the_source_they_are_shared_and_never_overwritten(cli):
    assert "one.bin" in cli("edit", "m.onnx", "-o", "n.onnx").err
    assert cli("repack", "m.onnx", "-o", "npu/two.bin").status == 2


def test_a_different_file_of_that_name_is_not_replaced():
    Path("out/one.bin").write_bytes(b"another")
    with pytest.raises(lx.SaveError, match="where there is a different one"):
        lx.save(lx.open("m.onnx"), "out/m.onnx")
    assert (os.listdir("out"), brought()) == (["one.bin"], {"out/one.bin": b"another"})


def test_a_save_that_cannot_bring_one_is_refused():
    os.remove("one.bin")
    for model in (lx.open("m.onnx"), lx.decode_model(Path("m.onnx").read_bytes())):
        with pytest.raises(lx.SaveError, match=r"'one.bin' of an EPContext node is missing"):
            lx.save(model, "out/m.onnx")
    assert os.listdir("out") == []


def test_a_model_cannot_take_the_name_of_its_side_file():
    with pytest.raises(lx.SaveError, match=r"node's file is 'one.bin'; choose another name"):
        lx.save(lx.open("m.onnx"), "out/one.bin")
    assert os.listdir("out") == []


def test_models_that_are_saved_together_cannot_bring_different_files_of_one_name():
    os.mkdir("other")
    lx.save(lx.open("m.onnx"), "other/m.onnx")
    models = {"out/a.onnx": lx.open("m.onnx")}
    Path("other/one.bin").write_bytes(b"another")
    with lx.open("other/m.onnx") as other, pytest.raises(lx.SaveError, match="two different files"):
        lx.save_together({**models, "out/b.onnx": other})
    Path("other/one.bin").write_bytes(b"one")
    lx.save_together({**models, "out/b.onnx": lx.open("other/m.onnx")})
    assert brought() == {"out/one.bin": b"one", "out/npu/two.bin": b"two"}
