import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, edit
from tests.edit.models import (
    X,
    branch,
    branching,
    constant,
    graph,
    layers,
    matrix,
    model,
    reread,
    saved,
    value,
)


def holding(tensor, **fields):
    return model([Node("Identity", ["w"], ["y"])], weights=[tensor], **fields)


def test_a_weight_and_a_constant_in_a_branch_are_replaced(run_model):
    edited = lx.encode_model(edit.set_tensors(branching(), {"w": matrix(8), "k": matrix(9)}))
    for condition, weight in ((True, matrix(8)), (False, matrix(9))):
        (y,) = run_model(edited, {"x": X, "c": np.array(condition)})
        np.testing.assert_allclose(y, 2 * X @ weight, rtol=1e-5)


def test_a_name_that_repeats_is_told_apart_by_number():
    side = graph([constant("k", matrix(0))], outputs=["k"])
    edited = edit.set_tensors(model([branch("x", "y", side, side)]), {"k#2": matrix(1)})
    assert [t.numpy().tolist() for t in edited.tensors()] == [matrix(n).tolist() for n in (0, 1)]


def test_the_tensor_keeps_all_but_its_values_and_storage():
    old = lx.Tensor(
        "w", DataType.INT64, [2], int64_data=[1, 2], doc_string="d", metadata={"k": "v"}
    )
    new = reread(edit.set_tensors(holding(old), {"w": np.array([3, 4])})).graph.initializers["w"]
    assert (new.numpy().tolist(), new.int64_data) == ([3, 4], ())
    assert (new.name, new.doc_string, dict(new.metadata)) == ("w", "d", {"k": "v"})


@pytest.mark.parametrize("new", [matrix(0, (4, 5)), matrix(0).astype("f8")], ids=["shape", "type"])
def test_another_shape_or_type_needs_force(new):
    with pytest.raises(edit.EditError, match=r"'w1' is FLOAT \[4, 4\], but .* force"):
        edit.set_tensors(layers(), {"w1": new})
    with pytest.warns(UserWarning) as warned:
        changed = edit.set_tensors(layers(), {"w1": new}, force=True)
    assert "the model cannot run" in str(warned[0].message)
    forced = reread(changed).graph.initializers["w1"]
    assert (forced.numpy().dtype, forced.numpy().tolist()) == (new.dtype, new.tolist())


def test_a_forced_weight_is_declared_anew():
    start = holding(lx.Tensor.from_array(matrix(0), "w"), inputs=[value("w", (4, 4))])
    forced = reread(edit.set_tensors(start, {"w": np.zeros(3, "i1")}, force=True))
    assert forced.graph.inputs[0].type == lx.TensorType(DataType.INT8, [3])


def test_cast_converts_to_the_tensors_type_but_not_its_shape():
    start = holding(lx.Tensor.from_array([0, 0], "w", DataType.BFLOAT16))
    cast = edit.set_tensors(start, {"w": [1.5, 1 + 2**-9]}, cast=True)
    for weight in (cast.graph.initializers["w"], reread(cast).graph.initializers["w"]):
        assert (weight.dtype, weight.numpy().tolist()) == (DataType.BFLOAT16, [1.5, 1.0])
    with pytest.raises(edit.EditError, match="force"):
        edit.set_tensors(start, {"w": [1.5]}, cast=True)
    with pytest.raises(edit.EditError, match="STRING cannot become BFLOAT16"):
        edit.set_tensors(start, {"w": ["a", "b"]}, cast=True)


@pytest.mark.parametrize("dtype", [DataType.FLOAT16, DataType.FLOAT8E4M3FN])
def test_cast_refuses_to_lose_a_finite_value(dtype):
    start = holding(lx.Tensor.from_array([0, 0], "w", dtype))
    with pytest.raises(
        edit.EditError, match=f"'w'.* -70000 would be NaN or infinite as {dtype.name}"
    ):
        edit.set_tensors(start, {"w": [1.0, -70000.0]}, cast=True)
    cast = reread(edit.set_tensors(start, {"w": [1.0, np.nan]}, cast=True))
    np.testing.assert_array_equal(cast.graph.initializers["w"], [1, np.nan])


def test_a_generator_can_be_cast():
    rows = lx.Tensor.from_chunks(iter([[1.5], [2]]), dtype=DataType.DOUBLE, shape=[2])
    start = holding(lx.Tensor.from_array([0, 0], "w", DataType.FLOAT16))
    cast = reread(edit.set_tensors(start, {"w": rows}, cast=True))
    assert cast.graph.initializers["w"].numpy().tolist() == [1.5, 2]


def test_strings_are_replaced():
    edited = edit.set_tensors(holding(lx.Tensor.from_array(["a", "b"], "w")), {"w": ["é", ""]})
    assert reread(edited).graph.initializers["w"].numpy().tolist() == ["é", ""]


def test_changing_the_array_later_does_not_change_the_model():
    array = matrix(5)
    edited = edit.set_tensors(layers(), {"w1": array})
    array[:] = 0
    assert np.array_equal(edited.graph.initializers["w1"], matrix(5))


def test_an_external_weight_is_replaced_by_another_models_without_touching_its_file(tmp_path):
    def external(name, seed):
        weights = {"w": matrix(seed, (32, 32)), "v": matrix(seed + 1, (32, 32))}
        return saved(model([], weights=weights), tmp_path / name, weights="external")

    start, donor = external("m.onnx", 0), external("donor.onnx", 2)
    data = (tmp_path / "m.onnx.data").read_bytes()
    edited = edit.set_tensors(start, {"w": donor.graph.initializers["v"]})
    weights = saved(edited, tmp_path / "m.onnx").graph.initializers
    assert np.array_equal(weights["w"], matrix(3, (32, 32)))
    assert np.array_equal(weights["v"], matrix(1, (32, 32)))
    assert (tmp_path / "m.onnx.data").read_bytes() == data


def test_a_tensor_from_chunks_of_unknown_length_is_refused():
    rows = lx.Tensor.from_chunks([matrix(0)], dtype=DataType.FLOAT, shape=(None, 4))
    with pytest.raises(ValueError, match="no length until it is written"):
        edit.set_tensors(layers(), {"w1": rows}, force=True)


def test_a_missing_tensor_suggests_near_ones():
    with pytest.raises(KeyError, match="did you mean 'w1'"):
        edit.set_tensors(layers(), {"w11": matrix(0)})
