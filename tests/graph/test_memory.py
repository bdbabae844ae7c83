"""Work on a large graph keeps no object for each node. One for each would cost over 150 MiB."""

import pytest

import lazyonnx as lx
from tests.assemble import attribute, nested, node, number
from tests.edit.models import model
from tests.memory import peak_mib

COUNT = 200_000


def name(at):
    return f"/model/layers.{at:06}/self_attn/Softmax_output_0" if at else "x"


MIDDLE = name(COUNT // 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    axis = attribute("axis", number(3, -1), number(20, 2))
    template = node("Softmax", nested(1, "I" * len(name(1))), nested(2, "O" * len(name(1))), axis)
    nodes = [node("Abs", nested(1, "x"), nested(2, name(1)))] + [
        template.replace(b"O" * len(name(1)), name(at + 1).encode()).replace(
            b"I" * len(name(1)), name(at).encode()
        )
        for at in range(1, COUNT)
    ]
    frame = lx.encode_model(model([], outputs=[name(COUNT)]))
    (folder / "m.onnx").write_bytes(frame + nested(7, *nodes))
    (folder / "backward.onnx").write_bytes(frame + nested(7, *nodes[::-1]))
    (folder / "more.onnx").write_bytes(frame + nested(7, node("Abs", nested(2, "a")), *nodes))
    return folder


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (f"edit m.onnx -o out.onnx --rename {name(7)}=h", 0),
        ("edit backward.onnx -o out.onnx --sort", 0),
        ("edit more.onnx -o out.onnx --prune", 0),
        (
            f"cut m.onnx -o out.onnx --outputs {MIDDLE} --type {MIDDLE}=float[N,4]",
            0,
        ),
        ("validate m.onnx", 0),
        ("diff m.onnx more.onnx", 1),
    ],
)
def test_a_command_stays_small(folder, monkeypatch, command, status):
    monkeypatch.chdir(folder)
    assert peak_mib("-m", "lazyonnx", *command.split(), status=status) < 150


def test_weights_pass_through_without_becoming_resident(tmp_path):
    script = """
import sys, numpy as np, lazyonnx as lx
with lx.ModelWriter(sys.argv[1]) as writer:
    rows = (np.ones((256, 1024), "f4") for _ in range(256))
    writer.output(writer.initializer("w", rows, dtype=1, shape=(65536, 1024)), 1, (65536, 1024))
lx.save(lx.edit.rename(lx.open(sys.argv[1]), {"w": "v"}), sys.argv[1], weights="external")
assert sum(chunk.sum() for chunk in lx.open(sys.argv[1]).graph.initializers["v"].chunks()) == 2**26
"""
    assert peak_mib("-c", script, tmp_path / "m.onnx") < 150
    (tmp_path / "m.onnx.data").unlink()


def test_searching_a_file_again_and_again_keeps_little_of_it_resident(tmp_path):
    weights = {"w": lx.Tensor(dtype=lx.DataType.UINT8, shape=[40 << 20], raw_data=bytes(40 << 20))}
    lx.save(lx.Model(lx.Graph("g", initializers=weights)), tmp_path / "m.onnx", weights="inline")
    script = """
import sys, lazyonnx as lx
from lazyonnx.ir.bulk.find_tensors import may_have_external_data
model = lx.open(sys.argv[1])
assert not any(may_have_external_data(model) for _ in range(int(sys.argv[2])))
"""
    never, thrice = (peak_mib("-c", script, tmp_path / "m.onnx", count) for count in (0, 3))
    assert thrice < never + 12
