import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.write import batches

NAMES = ["a", "é", "n" * 127, "n" * 128, "\udcff", np.str_("b"), "\x00"]
ATTRIBUTES = [
    None,
    {"b": 1, "a": "é"},
    {"b": 1.0, "a": "é"},
    {"z": 0.0},
    {"z": -0.0},
    {"list": [1, 2], "mixed": (1, 2.5), "texts": ["a"]},
    {"flag": True, "absent": None},
    {"array": np.arange(3)},
]
ARRAYS = [
    np.array(1.5, np.float16),
    np.arange(6, dtype=np.uint8).reshape(2, 3).T,
    np.arange(3, dtype=">i4"),
    np.zeros((0, 2)),
    np.arange(127),
    np.array([True]),
]


def fill(builder):
    x = builder.input("x", lx.DataType.FLOAT, [1])
    for number, attributes in enumerate(ATTRIBUTES * 2):
        for name in NAMES:
            domain = [None, "", "ai.onnx"][number % 3]
            name = name and f"{name}{number}" if number else name  # names must differ
            (x,) = builder.node("Op", [x, ""], name=name, domain=domain, attributes=attributes)
    for name in NAMES:
        builder.node("Op", iter([x]), (name,))
        builder.node("Op", (name,), 2)
        for number, array in enumerate(ARRAYS):
            builder.initializer(f"{name}{number}", array)


@pytest.mark.filterwarnings("ignore:the model may not load")
@pytest.mark.parametrize("batch", [100, 1 << 20])
def test_the_short_cut_writes_the_bytes_that_the_encoder_does(tmp_path, monkeypatch, batch):
    monkeypatch.setattr(batches, "_BATCH", batch)
    with lx.ModelWriter(tmp_path / "m.onnx") as writer:
        fill(writer)
    fill(builder := lx.GraphBuilder())
    built = builder.build()
    with lx.open(tmp_path / "m.onnx") as written:
        parts = {"nodes": list(written.graph.nodes), "initializers": written.graph.initializers}
        assert lx.encode_model(
            built.replace(graph=built.graph.replace(**parts))
        ) == lx.encode_model(built)


@pytest.mark.parametrize(
    "arguments", [("Op", "x"), ("Op", [1]), ("Op", [["x"]]), (None, [], ["y"])]
)
def test_the_short_cut_leaves_wrong_calls_to_the_same_errors(tmp_path, arguments):
    with pytest.raises(TypeError, match="takes"), lx.ModelWriter(tmp_path / "m.onnx") as writer:
        writer.node(*arguments)
