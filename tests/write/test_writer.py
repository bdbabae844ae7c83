import os
import tracemalloc

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.wire.scalars import Input
from lazyonnx.wire.scan import scan
from lazyonnx.write import sink
from tests import samples
from tests.samples import FLOAT

MATRIX = np.arange(1024, dtype=np.float32).reshape(32, 32) / 1024


def describe(calls):
    """The same graph for either class, with its parts in an unusual order."""
    calls.output("y", FLOAT, ["N", 32])
    (hidden,) = calls.node("MatMul", ["x", "array"])
    calls.initializer("array", MATRIX)
    calls.initializer("chunks", iter(MATRIX), dtype=FLOAT, shape=(32, 32))
    calls.initializer("counted", [MATRIX[:5], MATRIX[5:]], dtype=FLOAT, shape=(None, 32))
    calls.initializer("copied", samples.runnable().graph.initializers["typed"])
    for weight in ("chunks", "counted", "copied"):
        (hidden,) = calls.node("MatMul", [hidden, weight])
    calls.node("Softmax", [hidden], ["y"], attributes={"axis": -1})
    calls.input("x", FLOAT, ["N", 32])


def built():
    builder = lx.GraphBuilder("g", opsets={"": 17}, metadata={"k": "v"})
    describe(builder)
    return builder.build()


def write(path, **options):
    with lx.ModelWriter(path, "g", opsets={"": 17}, metadata={"k": "v"}, **options) as writer:
        describe(writer)
    return path


def test_the_writer_and_the_builder_make_the_same_model(tmp_path):
    written = lx.open(write(tmp_path / "m.onnx"))
    assert samples.weights_of(written) == samples.weights_of(built())
    bare = [m.replace(graph=m.graph.replace(initializers=None)) for m in (written, built())]
    assert bare[0] == bare[1] and written.ir_version == 8
    assert [tensor.numpy().ctypes.data % 64 for tensor in written.tensors()] == [0] * 4


def test_the_output_is_deterministic_and_has_one_graph_field(tmp_path):
    data = write(tmp_path / "a.onnx").read_bytes()
    assert write(tmp_path / "b.onnx").read_bytes() == data
    assert [key >> 3 for key, *_ in scan(Input(data), (0, len(data)))].count(7) == 1


@pytest.mark.parametrize("options", [{}, {"weights": "external"}, {"shard_size": 5000}])
@pytest.mark.parametrize("limit", [2000, 9000, 2**31 - 1])
def test_the_peers_run_what_is_written(onnx, run_model, tmp_path, monkeypatch, options, limit):
    expected = run_model(lx.encode_model(built()), samples.X)
    monkeypatch.setattr(sink, "SIZE_LIMIT", limit)
    path = write(tmp_path / "m.onnx", **options)
    assert path.stat().st_size <= limit
    onnx.checker.check_model(path)
    np.testing.assert_array_equal(run_model(path, samples.X), expected)


@pytest.mark.parametrize(("count", "reason"), [(3, "hold 12"), (5, "hold more")])
def test_too_few_or_too_many_chunks_is_an_error(tmp_path, count, reason):
    def add(calls):
        calls.initializer("w", [np.ones(4)] * count, dtype=FLOAT, shape=(4, 4))

    with pytest.raises(ValueError, match=reason):
        add(lx.GraphBuilder())
    writer = lx.ModelWriter(tmp_path / "m.onnx")
    with pytest.raises(ValueError, match=reason):
        add(writer)
    with pytest.raises(ValueError, match="has failed"):
        writer.close()
    assert os.listdir(tmp_path) == []


def test_chunks_of_a_packed_type_may_end_inside_a_byte(tmp_path):
    buffer = np.empty(3, np.int8)

    def refilled():
        for start in (-8, 0, 5):
            buffer[:] = range(start, start + 3)
            yield buffer

    tensor = lx.Tensor.from_chunks(refilled(), dtype=lx.DataType.INT4, shape=[None])
    lx.save_tensor(tensor, tmp_path / "t.pb")
    assert lx.open_tensor(tmp_path / "t.pb").numpy().tolist() == [-8, -7, -6, 0, 1, 2, 5, 6, 7]


def test_an_exception_or_an_abandoned_writer_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), lx.ModelWriter(tmp_path / "m.onnx") as writer:
        describe(writer)
        raise ZeroDivisionError
    describe(lx.ModelWriter(tmp_path / "m.onnx", weights="external"))
    assert os.listdir(tmp_path) == []


def test_the_writer_keeps_no_payloads(tmp_path):
    tracemalloc.start()
    with lx.ModelWriter(tmp_path / "m.onnx") as writer:
        for at in range(40):
            name = writer.initializer(f"w{at}", np.ones(1 << 20, np.uint8))
        writer.output(name, lx.DataType.UINT8, [1 << 20])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20 < (tmp_path / "m.onnx").stat().st_size


def test_a_small_array_of_a_new_type_raises_the_ir_version(tmp_path):
    array = np.ones(4, pytest.importorskip("ml_dtypes").float8_e5m2)
    with lx.ModelWriter(tmp_path / "m.onnx", opsets={"": 13}) as writer:
        writer.initializer("w", array)
    assert lx.open(tmp_path / "m.onnx").ir_version == 9


def test_dtype_and_shape_apply_to_tensors_and_strings():
    builder = lx.GraphBuilder()
    builder.initializer("s", np.array(list("abcd")), shape=(2, None))
    builder.initializer("t", lx.Tensor.from_array([1.0]).replace(doc_string="kept"), dtype=FLOAT)
    strings, converted = builder.build().tensors()
    assert (strings.shape, converted.dtype, converted.doc_string) == ((2, 2), FLOAT, "kept")
