"""No tensor is moved to where other tools cannot read it."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.samples import value, weights_of


def by_saving(model, path):
    lx.save(model, path, weights="external")


def by_repacking(model, path):
    lx.save(lx.decode_model(lx.encode_model(model)), path, shard_size=1 << 30)


def by_skeleton(model, path):
    lx.save(model, path.with_name("whole.onnx"))
    edit.skeleton(lx.open(path.with_name("whole.onnx")), path)


WAYS = pytest.mark.parametrize("write", [by_saving, by_repacking, by_skeleton])


@WAYS
@pytest.mark.parametrize("as_constant", [False, True])
def test_the_sizes_of_a_split_stay_where_onnxruntime_can_read_them(
    tmp_path, run_model, write, as_constant
):
    sizes = lx.Tensor.from_array(np.ones(200, np.int64), "sizes")
    parts = [f"part{at}" for at in range(200)]
    nodes = [lx.Node("Constant", [], ["sizes"], attributes={"value": sizes})] * as_constant
    nodes += [lx.Node("Split", ["x", "sizes"], parts), lx.Node("Sum", parts, ["y"])]
    graph = lx.Graph("g", nodes, [value("x", [200])], [value("y", [1])], [sizes][as_constant:])
    write(lx.Model(graph, opsets={"": 21}), tmp_path / "m.onnx")
    assert run_model(tmp_path / "m.onnx", {"x": np.ones(200, np.float32)})[0].tolist() == [200]


@WAYS
def test_other_integer_tensors_go_outside(tmp_path, write):
    weights = {
        "vector": np.ones(300, np.int32),
        "long": np.ones(1 << 17, np.int64),
        "matrix": np.ones((20, 20), np.int64),
        "quantised": np.ones(2000, np.int8),
    }
    write(lx.Model(lx.Graph(initializers=weights)), tmp_path / "m.onnx")
    assert [t.name for t in lx.open(tmp_path / "m.onnx").tensors() if not t.data_location] == [
        "vector"
    ]


@WAYS
def test_onnx_loads_every_tensor_that_goes_outside(tmp_path, onnx, write):
    def weight(name):
        return lx.Tensor.from_array(np.ones(300, np.float32), name)

    def graph(name, *nodes):
        constant = lx.Node("Constant", [], ["k"], attributes={"value": weight(f"{name} constant")})
        return lx.Graph(name, [constant, *nodes], initializers=[weight(f"{name} weight")])

    def holding(body):
        return lx.Node("Loop", [], [], attributes={"body": body})

    function = lx.Function(
        "F",
        [holding(graph("function", holding(graph("deeper"))))],
        attribute_defaults={"t": weight("default"), "g": graph("default")},
    )
    training = lx.TrainingInfo(initialization=graph("start"), algorithm=graph("step"))
    main = graph("main", holding(graph("sub")))
    model = lx.Model(main, functions=[function], training_info=[training])
    write(model, tmp_path / "m.onnx")
    assert {t.name for t in lx.open(tmp_path / "m.onnx").tensors() if t.data_location} == {
        *("main weight", "main constant", "sub weight", "sub constant"),
        *("function constant", "deeper constant"),
    }
    loaded = lx.decode_model(onnx.load(tmp_path / "m.onnx").SerializeToString())
    assert weights_of(loaded) == weights_of(model)
