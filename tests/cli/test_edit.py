import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node
from tests.edit.models import layers, matrix, model, outputs_of, saved, value


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = layers()
    nodes = [Node("Neg", ["x"], ["dead"]), *start.graph.nodes[::-1]]
    saved(start.replace(graph=start.graph.replace(nodes=nodes), metadata={"old": ""}), "m.onnx")
    np.save("w.npy", matrix(9))
    np.save("wide.npy", matrix(9).astype("f8"))
    return tmp_path / "m.onnx"


def test_all_edits_apply_at_once_over_the_source_by_its_names(cli, path):
    flags = "--set-metadata url=a?b=c --remove-metadata old --rename x=X --rename w1=W --sort "
    flags += "--prune --set-dim N=B --set-shape x=[2,4] --set-tensor w1=w.npy"
    assert cli("edit", path, "-o", path, *flags.split()) == (0, "", "")
    edited = lx.open(path)
    assert dict(edited.metadata) == {"url": "a?b=c"}
    assert outputs_of(edited.graph) == ["h1", "a", "h2", "y"]
    assert edited.graph.nodes[0].inputs == ("X", "W")
    assert [v[0].type.shape for v in (edited.graph.inputs, edited.graph.outputs)] == [
        (2, 4),
        (2, 4),
    ]
    assert np.array_equal(edited.graph.initializers["W"], matrix(9))


@pytest.mark.parametrize(
    ("extracted", "flag"), [("w.safetensors", "--set-tensors="), ("w.pb", "--set-tensor=w1=")]
)
def test_what_extract_writes_can_be_put_back(cli, path, extracted, flag):
    assert cli("extract", path, "w1", "-o", extracted).status == 0
    cli("edit", path, "-o", "new.onnx", "--set-tensor", "w1=w.npy")
    assert cli("diff", path, "new.onnx").status == 1
    cli("edit", "new.onnx", "-o", "new.onnx", flag + extracted)
    assert cli("diff", path, "new.onnx").status == 0


@pytest.mark.parametrize(("flag", "dtype"), [("--cast", "FLOAT"), ("--force", "DOUBLE")])
def test_another_type_is_converted_or_taken_when_asked(cli, path, flag, dtype):
    assert cli("edit", path, "-o", path, "--set-tensor", "w1=wide.npy", flag).status == 0
    assert lx.open(path).graph.initializers["w1"].dtype.name == dtype


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--rename h11=z", "did you mean 'h1'"),
        ("--rename h1=a", "already has that name"),
        ("--rename h1", "needs an ="),
        ("--rename h1=p --rename h1=q", "more than once"),
        ("--remove-metadata olde", "did you mean 'old'"),
        ("--set-dim N=1.5", "not one size or symbol"),
        ("--set-dim N=", "not one size or symbol"),
        ("--set-shape x=1x4", "not one size or symbol"),
        ("--set-shape x=1,5", "contradicts"),
        ("--set-tensor w11=w.npy", "did you mean 'w1'"),
        ("--set-tensor w1=wide.npy", "use --cast"),
        ("--set-tensor w1=absent.npy", "absent.npy"),
        ("--set-tensor w1=m.onnx", "not a .npy file"),
        ("--set-tensors w.npy", "not a safetensors file"),
    ],
)
def test_a_refused_edit_is_one_line_and_writes_nothing(cli, path, flags, reason):
    before = sorted(path.parent.iterdir())
    status, out, err = cli("edit", path, "-o", "new.onnx", "--set-metadata", "k=v", *flags.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert reason in err
    assert sorted(path.parent.iterdir()) == before


def test_a_new_name_hides_no_reshape_that_mistakes_a_new_size(cli, path):
    flat = Node("Reshape", ["x", "k"], ["y"], name="flat")
    ends = [value("x", [1, 8, 8])], [value("y", [1, 64])]
    saved(model([flat], *ends, {"k": np.array([-1, 64])}), "flat.onnx")
    flags = ["--set-shape", "x=1,H,8", "--rename", "x=image"]
    status, _, error = cli("edit", "flat.onnx", "-o", "out.onnx", *flags)
    assert status == 2 and "Reshape node 'flat'" in error
