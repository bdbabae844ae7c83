import gc
import os

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, edit
from lazyonnx.storage.paths import LONGEST_LISTING
from tests import needs
from tests.edit.models import (
    X,
    branch,
    call,
    constant,
    function,
    graph,
    matrix,
    model,
    saved,
    value,
)

FEED = {"x": X, "c": np.array(True)}


def heavy():
    """A weight of 16 KiB as raw data, as typed floats, in a branch and in a function."""
    typed = lx.Tensor("typed", DataType.FLOAT, [1024, 4], float_data=matrix(1, 4096))
    side = graph(
        [Node("MatMul", ["h2", "inner"], ["t"])],
        [],
        [value("t", None)],
        {"inner": matrix(2, (4, 1024))},
    )
    body = [constant("k", matrix(3, (1024, 4))), Node("MatMul", ["in", "k"], ["out"])]
    nodes = [
        Node("MatMul", ["x", "raw"], ["h1"]),
        Node("MatMul", ["h1", "typed"], ["h2"]),
        branch("c", "h3", side, side),
        call("F", "h3", "h4"),
        Node("Reshape", ["h4", "shape"], ["y"]),
    ]
    weights = {"raw": matrix(0, (4, 1024)), "typed": typed, "shape": np.array([8])}
    inputs = ["x", value("c", (), DataType.BOOL)]
    return model(nodes, inputs, [value("y", [None])], weights, [function("F", body)])


@pytest.fixture(params=["inline", "external"])
def original(request, tmp_path):
    (tmp_path / "sub").mkdir()
    lx.save(heavy(), tmp_path / "sub" / "m.onnx", weights=request.param)
    return tmp_path / "sub" / "m.onnx"


@pytest.mark.parametrize("place", ["sub/s.onnx", "s.onnx"])
def test_a_skeleton_is_small_equal_and_the_only_new_file(original, tmp_path, place):
    before = {path: path.read_bytes() for path in original.parent.iterdir()}
    edit.skeleton(lx.open(original), tmp_path / place)
    assert (tmp_path / place).stat().st_size < 2000
    assert list(edit.diff(heavy(), lx.open(tmp_path / place))) == []
    after = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path != tmp_path / place}
    assert after == before


def test_onnx_infers_shapes_on_it_and_onnxruntime_runs_it(original, onnx, run_model):
    path = original.with_name("s.onnx")
    edit.skeleton(lx.open(original), path)
    onnx.checker.check_model(path)
    bare = onnx.load(path, load_external_data=False)
    inferred = onnx.shape_inference.infer_shapes(bare, strict_mode=True)
    assert inferred.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 8
    assert np.array_equal(run_model(path, FEED)[0], run_model(original, FEED)[0])


def test_only_tensors_of_1_kib_in_raw_layout_become_references(tmp_path):
    sparse = lx.SparseTensor(
        lx.Tensor.from_array(np.ones(300), "s"), lx.Tensor.from_array(np.arange(300)), [300]
    )
    weights = [
        lx.Tensor.from_array(np.zeros(1024, "u1"), "large"),
        lx.Tensor.from_array(np.zeros(1023, "u1"), "small"),
        lx.Tensor("varints", DataType.INT64, [2000], int64_data=range(2000)),
        lx.Tensor("faulty", DataType.FLOAT, [5], bytes(2000)),
        lx.Tensor("stripped", DataType.FLOAT, [5000]),
    ]
    start = saved(model([], weights=weights, sparse_initializers=[sparse]), tmp_path / "m.onnx")
    edit.skeleton(start, tmp_path / "s.onnx")
    assert [t.name for t in lx.open(tmp_path / "s.onnx").tensors() if t.data_location] == ["large"]


def test_a_small_external_tensor_is_brought_in_for_shape_inference(tmp_path):
    (tmp_path / "shape.bin").write_bytes(np.array([8], "<i8").tobytes())
    where = {"external_data": {"location": "shape.bin"}, "data_location": 1}
    start = model([], weights=[lx.Tensor("shape", DataType.INT64, [1], **where)])
    edit.skeleton(saved(start, tmp_path / "m.onnx"), tmp_path / "s.onnx")
    (tensor,) = lx.open(tmp_path / "s.onnx").tensors()
    assert (tensor.data_location, tensor.numpy().tolist()) == (0, [8])


def test_a_stale_skeleton_refuses_its_weights(original):
    path = original.with_name("s.onnx")
    edit.skeleton(lx.open(original), path)
    for file in original.parent.glob("m.onnx*"):
        os.utime(file, (1, 1))
    with pytest.raises(lx.ExternalDataError, match="has changed since this skeleton"):
        lx.open(path).graph.initializers["raw"].numpy()
    edit.skeleton(lx.open(original), path)
    assert np.array_equal(lx.open(path).graph.initializers["raw"], matrix(0, (4, 1024)))


def test_it_never_replaces_a_file_that_it_needs(original):
    os.symlink(original, original.with_name("link.onnx"))
    for path in original.parent.iterdir():
        before = path.read_bytes()
        with pytest.raises(lx.SaveError, match="whose bytes it needs"):
            edit.skeleton(lx.open(original), path)
        assert path.read_bytes() == before


def test_a_place_that_cannot_reach_the_original_is_refused(original, tmp_path):
    (tmp_path / "other").mkdir()
    with pytest.raises(lx.SaveError, match=r"must lie under a model's folder; write it in .*sub"):
        edit.skeleton(lx.open(original), tmp_path / "other" / "s.onnx")
    assert not any((tmp_path / "other").iterdir())


@needs.to_replace_mapped_files
def test_a_model_without_its_file_is_refused(tmp_path):
    with pytest.raises(lx.SaveError, match="not opened from one"):
        edit.skeleton(heavy(), tmp_path / "s.onnx")
    opened = saved(heavy(), tmp_path / "m.onnx")
    lx.save(opened.replace(doc_string="new"), tmp_path / "m.onnx")
    with pytest.raises(lx.SaveError, match="changed since it was opened"):
        edit.skeleton(opened, tmp_path / "s.onnx")


@pytest.mark.parametrize("ir_version", [8, 10])
def test_the_mark_goes_where_the_ir_version_has_a_place_for_it(tmp_path, ir_version):
    weight = lx.Tensor.from_array(matrix(0, (4, 1024)), "w").replace(doc_string="two\nlines")
    start = saved(model([], weights=[weight]).replace(ir_version=ir_version), tmp_path / "m.onnx")
    edit.skeleton(start, tmp_path / "s.onnx")
    small = lx.open(tmp_path / "s.onnx")
    (tensor,) = small.tensors()
    assert (small.ir_version, bool(tensor.metadata)) == (ir_version, ir_version == 10)
    assert list(edit.diff(start, small)) == []
    lx.save(small, tmp_path / "whole.onnx", weights="inline")
    assert list(lx.open(tmp_path / "whole.onnx").tensors()) == [weight]
    os.utime(tmp_path / "m.onnx", (1, 1))
    with pytest.raises(lx.ExternalDataError, match="has changed since this skeleton"):
        next(lx.open(tmp_path / "s.onnx").tensors()).numpy()


@pytest.mark.parametrize("ir_version", [8, 10])
@pytest.mark.parametrize("location", ["new.data", "m.onnx.data"])
def test_weights_that_onnx_writes_anew_are_not_taken_for_stale(
    tmp_path, onnx, ir_version, location
):
    start = model([], weights={"w": matrix(0, (4, 1024))}).replace(ir_version=ir_version)
    lx.save(start, tmp_path / "m.onnx", weights="external")
    edit.skeleton(lx.open(tmp_path / "m.onnx"), tmp_path / "s.onnx")
    (new := tmp_path / "new" / "m.onnx").parent.mkdir()
    onnx.save(onnx.load(tmp_path / "s.onnx"), new, save_as_external_data=True, location=location)
    os.utime(new.with_name(location), (1, 1))
    assert list(edit.diff(start, lx.open(new))) == []


def test_a_mark_of_version_1_is_still_read(tmp_path):
    (data := tmp_path / "d").write_bytes(b"abcd")
    os.utime(data, (7, 7))
    mark = {"lazyonnx.fingerprint": "1:4:7000000000"}
    tensor = lx.Tensor("w", 2, [4], external_data={"location": "d"}, data_location=1, metadata=mark)
    assert next(saved(model([], weights=[tensor]), tmp_path / "s.onnx").tensors()).raw() == b"abcd"
    os.utime(data, (8, 8))
    with pytest.raises(lx.ExternalDataError, match="has changed since this skeleton"):
        next(lx.open(tmp_path / "s.onnx").tensors()).raw()


def test_a_cut_of_a_skeleton_owns_its_weights(original, run_model):
    expected = run_model(original, FEED)
    small, part = original.with_name("s.onnx"), original.with_name("part.onnx")
    with lx.open(original) as whole:
        edit.skeleton(whole, small)
    with lx.open(small) as skeleton:
        lx.save(edit.cut(skeleton), part)
    gc.collect()  # views of the files may linger in cycles, and Windows would not remove them
    for file in original.parent.glob("m.onnx*"):
        file.unlink()
    np.testing.assert_array_equal(run_model(part, FEED), expected)


@pytest.mark.parametrize("place", ["sub/s.onnx", "s.onnx"])
def test_no_save_makes_a_skeleton_read_other_bytes(original, tmp_path, place):
    edit.skeleton(lx.open(original), tmp_path / place)
    other = model([], weights={"w": matrix(9, (8, 1024))})
    if original.with_name("m.onnx.data").exists():
        lx.save(other, original, weights="external")
    else:
        with pytest.raises(lx.SaveError, match=r"weights of the skeleton .*s\.onnx"):
            lx.save(other, original, weights="external")
    assert list(edit.diff(heavy(), lx.open(tmp_path / place))) == []
    (tmp_path / place).unlink()
    lx.save(other, original)
    assert lx.open(original).graph == other.graph


@pytest.mark.parametrize("place", ["m.onnx", "below/m.onnx"])
def test_a_skeleton_is_found_in_a_crowded_folder(tmp_path, place):
    (tmp_path / "below").mkdir()
    lx.save(heavy(), tmp_path / place)
    for number in range(3 * LONGEST_LISTING):
        (tmp_path / f"{number}.txt").touch()
    for number in range(8):  # a folder's order is arbitrary, so one of these comes late
        edit.skeleton(lx.open(tmp_path / place), skeleton := tmp_path / f"s{number}.onnx")
        with pytest.raises(lx.SaveError, match="weights of the skeleton"):
            lx.save(heavy(), tmp_path / place)
        skeleton.unlink()


@pytest.mark.parametrize("indices", [np.zeros((2, 128), "i8"), np.zeros(512, "f")], ids=["i", "f"])
@pytest.mark.parametrize("write", ["save", "skeleton"])
def test_the_indices_of_an_old_onehot_stay_inline(tmp_path, run_model, indices, write):
    weights = {"i": indices, "depth": np.array([3], indices.dtype), "on": np.array([0, 1], "f")}
    nodes = [Node("OneHot", ["i", "depth", "on"], ["y"])]
    start = model(nodes, [], [value("y", None)], weights).replace(opsets={"": 10})
    if write == "save":
        lx.save(start, tmp_path / "out.onnx", weights="external")
    else:
        edit.skeleton(saved(start, tmp_path / "m.onnx"), tmp_path / "out.onnx")
    assert run_model(tmp_path / "out.onnx", {})[0].shape == (*indices.shape, 3)
