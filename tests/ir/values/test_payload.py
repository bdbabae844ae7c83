import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, edit
from tests.assemble import external, initializer, model
from tests.memory import peak_mib

VALUES = np.arange(60_000, dtype=np.float32).reshape(200, 300)


def holding(tensor):
    return lx.Model(lx.Graph("g", initializers=[tensor]), opsets={"": 21})


def streamed(values=VALUES, rows=200):
    chunks = (row for row in values)
    return holding(lx.Tensor.from_chunks(chunks, "w", dtype=DataType.FLOAT, shape=[rows, 300]))


def weight(model):
    return model.graph.initializers["w"]


READS = {
    "==": lambda m, rows: m == streamed(rows=rows) and m != streamed(VALUES + 1, rows),
    "diff": lambda m, rows: next(iter(edit.diff(m, streamed(VALUES + 1)))).differing == 60_000,
    "validate": lambda m, rows: lx.validate(m) == [],
    "raw_data": lambda m, rows: weight(m).raw_data == VALUES.tobytes(),
    "numpy": lambda m, rows: rows is None or np.array_equal(weight(m), VALUES),
    "one row": lambda m, rows: rows is None or np.array_equal(weight(m)[1], VALUES[1]),
}


@pytest.mark.parametrize("weights", ["inline", "external"])
@pytest.mark.parametrize("rows", [200, None])
@pytest.mark.parametrize("read", READS)
def test_reading_a_generator_of_chunks_does_not_spend_it(read, rows, weights, tmp_path):
    model = streamed(rows=rows)
    assert READS[read](model, rows)
    lx.save(model, tmp_path / "m.onnx", weights=weights)
    assert np.array_equal(weight(lx.open(tmp_path / "m.onnx")), VALUES)


def test_a_save_alone_streams_a_generator(tmp_path, monkeypatch):
    monkeypatch.delattr("tempfile.SpooledTemporaryFile")
    lx.save(model := streamed(), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="is spent"):
        weight(model).numpy()


def test_a_generator_that_failed_does_not_pass_for_a_short_one(tmp_path):
    model = streamed(VALUES[:150])
    with pytest.raises(ValueError, match="its chunks hold 45,000"):
        weight(model).numpy()
    with pytest.raises(ValueError, match="is spent"):
        lx.save(model, tmp_path / "m.onnx")


def test_comparing_generators_keeps_memory_flat():
    code = """if True:
        import numpy as np, lazyonnx as lx
        def tensor():
            rows = (np.full(1 << 18, row, "f4") for row in range(160))
            return lx.Tensor.from_chunks(rows, dtype=1, shape=[160, 1 << 18])
        assert tensor() == tensor()
    """
    assert peak_mib("-c", code) < 120


def with_data(folder, data, **entries):
    folder.mkdir()
    if data is not None:
        (folder / "w.bin").write_bytes(data)
    where = external(location="w.bin", **entries)
    (folder / "m.onnx").write_bytes(model(initializer("w", DataType.UINT8, [4], where)))
    return lx.open(folder / "m.onnx")


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        (b"abcd", b"abcd", True),
        (b"abcd", b"abcX", False),
        (b"abcd", None, False),
        (None, None, True),
    ],
)
def test_equality_looks_at_external_bytes(first, second, equal, tmp_path):
    assert (with_data(tmp_path / "a", first) == with_data(tmp_path / "b", second)) is equal


def test_a_model_without_a_folder_is_compared_by_its_references(tmp_path):
    opened = with_data(tmp_path / "a", b"abcd")
    assert lx.decode_model(lx.encode_model(opened)) == opened


def test_an_external_length_of_zero_is_that_of_the_shape(tmp_path):
    opened = with_data(tmp_path / "a", b"-abcd-", offset="1", length="0")
    lx.save(opened, tmp_path / "out.onnx")
    assert weight(opened).raw() == weight(lx.open(tmp_path / "out.onnx")).raw() == b"abcd"


def test_a_data_file_that_is_an_lfs_pointer_is_called_that(tmp_path, cli):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 4\n" % (b"0" * 64)
    opened = with_data(tmp_path / "a", pointer)
    with pytest.raises(lx.ExternalDataError, match=r"w\.bin.* is a Git LFS pointer.*git lfs pull"):
        weight(opened).numpy()
    assert any("Git LFS pointer" in str(problem) for problem in lx.validate(opened))
    assert "a Git LFS pointer" in cli("inspect", tmp_path / "a" / "m.onnx").out
