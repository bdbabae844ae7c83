import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.edit.models import FLOAT, branching, layers, matrix, model, reread, saved, value
from tests.memory import peak_mib

NEGATE = """
import sys, lazyonnx as lx
from lazyonnx import edit
lx.save(edit.map_tensors(lx.open(sys.argv[1]), lambda tensor: -tensor.numpy()), sys.argv[2])
"""


def test_each_weight_is_passed_once_under_its_listed_name():
    seen = []

    def doubled(tensor):
        seen.append(tensor.name)
        return tensor.numpy() * 2 if tensor.name == "k" else None

    mapped = edit.map_tensors(branching(), doubled)
    assert lx.encode_model(mapped) == lx.encode_model(mapped) and seen == ["w", "k"]
    np.testing.assert_equal([t.numpy() for t in mapped.tensors()], [matrix(3), 2 * matrix(4)])


def test_a_result_may_be_any_tensor_or_array():
    results = {
        "a": lx.Tensor.from_array(matrix(0), dtype=lx.DataType.BFLOAT16),
        "b": lx.Tensor.from_chunks(iter(matrix(1)), dtype=FLOAT, shape=(None, 4)),
        "c": ["some", "text"],
        "d": matrix(2, (200, 200)),
    }
    before = model([], weights=dict.fromkeys(results, matrix(9)), value_info=[value("d", (4, 4))])
    after = reread(edit.map_tensors(before, lambda tensor: results[tensor.name])).graph
    expected = [results["a"].numpy(), matrix(1), np.array(results["c"], object), results["d"]]
    np.testing.assert_equal([t.numpy() for t in after.initializers.values()], expected)
    assert after.initializers["a"].dtype == lx.DataType.BFLOAT16
    assert after.value_info[0].type.shape == (200, 200)


def test_a_result_that_is_no_array_names_its_tensor():
    with pytest.raises(TypeError, match="'w'"):
        edit.map_tensors(branching(), lambda _: np.datetime64(1, "s"))


def test_memory_holds_one_weight_at_a_time(tmp_path):
    block = np.ones((1024, 1024), "f4")
    weights = [
        lx.Tensor.from_chunks([block], f"w{n}", dtype=FLOAT, shape=block.shape) for n in range(40)
    ]
    saved(lx.Model(lx.Graph("g", initializers=weights), opsets={"": 21}), tmp_path / "m.onnx")
    assert peak_mib("-c", NEGATE, tmp_path / "m.onnx", tmp_path / "n.onnx") < 100
    assert lx.open(tmp_path / "n.onnx").graph.initializers["w39"][-1, -1] == -1


@pytest.mark.parametrize("dtype", [lx.DataType.BFLOAT16, lx.DataType.INT4])
def test_an_array_keeps_an_element_type_that_numpy_lacks(dtype):
    before = model([], weights=[lx.Tensor.from_array(np.array([1, -2, 3]), "w", dtype=dtype)])
    (after,) = reread(edit.map_tensors(before, lambda tensor: 2 * tensor.numpy())).tensors()
    assert (after.dtype, after.numpy().tolist()) == (dtype, [2, -4, 6])


def test_a_reference_made_by_hand_is_kept_unread(tmp_path):
    def refer(tensor):
        where = {"location": f"{tensor.name}.bin", "offset": "0", "length": "64"}
        return lx.Tensor(
            tensor.name, tensor.dtype, tensor.shape, data_location=1, external_data=where
        )

    lx.save(edit.map_tensors(layers(), refer), tmp_path / "m.onnx")
    matrix(9).tofile(tmp_path / "w1.bin")
    assert np.array_equal(lx.open(tmp_path / "m.onnx").graph.initializers["w1"], matrix(9))
