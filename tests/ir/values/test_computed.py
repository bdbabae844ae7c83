import pickle

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType
from lazyonnx.ir.values import computed
from tests.memory import peak_mib


def test_only_the_rows_that_are_asked_for_are_computed():
    asked = []

    def rows(first, stop):
        asked.append((first, stop))
        yield np.arange(first * 2, stop * 2)

    tensor = computed.computed("w", DataType.FLOAT16, [1000, 2], rows)
    assert (tensor[500:502].tolist(), asked) == ([[1000, 1001], [1002, 1003]], [(500, 502)])


def test_rows_of_the_wrong_size_are_refused():
    tensor = computed.computed("w", DataType.FLOAT, [3, 2], lambda first, stop: [np.ones(5)])
    with pytest.raises(ValueError, match="'w' takes 6 elements"):
        tensor.numpy()


@pytest.mark.parametrize("shape", [(), (0, 3), (700,), (2, 350), (350, 2), (30, 41), (5, 9, 13)])
@pytest.mark.parametrize("dtype", ["u1", "f2", "c16"])
def test_a_transposed_tensor_is_the_transposed_array(shape, dtype, monkeypatch):
    monkeypatch.setattr(computed, "_BLOCK", 256)
    monkeypatch.setattr(computed, "_STRETCH", 64)
    array = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    tensor = computed.transposed(lx.Tensor.from_array(array))
    np.testing.assert_array_equal(tensor.numpy(), array.T, strict=True)
    assert pickle.loads(pickle.dumps(tensor)) == tensor


def test_transposing_keeps_every_bit_pattern():
    patterns = np.arange(1 << 16, dtype="<u2").reshape(128, 512)
    tensor = lx.Tensor(None, DataType.BFLOAT16, patterns.shape, patterns.tobytes())
    assert computed.transposed(tensor).raw() == patterns.T.tobytes()


@pytest.mark.parametrize(
    ("values", "dtype", "lost"),
    [
        (np.float32([1, -70000, np.nan]), DataType.FLOAT16, -70000),
        (np.float32([65519, -np.inf, np.nan]), DataType.FLOAT16, None),
        (np.int64([70000]), DataType.FLOAT16, 70000),
        (np.float32([np.finfo("f4").min]), DataType.BFLOAT16, np.finfo("f4").min),
        (np.float32([500]), DataType.FLOAT8E4M3FN, 500),
        (np.float32([4, 0]), DataType.FLOAT8E8M0, 0),
        (np.float32([500]), DataType.FLOAT4E2M1, None),
        (np.float64([1e300]), DataType.FLOAT, 1e300),
        (np.complex128([1 + 1e300j]), DataType.COMPLEX64, 1e300),
        (np.array([True, False]), DataType.BFLOAT16, None),
    ],
)
def test_a_finite_value_that_a_type_would_lose_is_found(values, dtype, lost):
    assert computed.first_overflow(lx.Tensor.from_array(values), dtype) == lost


def test_converting_a_transposed_weight_keeps_memory_flat(tmp_path):
    row = np.arange(8192, dtype=np.float32) % 2048
    tensor = lx.Tensor.from_chunks([row] * 8192, dtype=DataType.FLOAT, shape=[8192, 8192])
    lx.save_tensor(tensor, tmp_path / "in.pb")
    code = """if True:
        import sys, lazyonnx as lx
        from lazyonnx.ir.values.computed import converted, transposed
        tensor = transposed(lx.open_tensor(sys.argv[1]))
        lx.save_tensor(converted(tensor, lx.DataType.INT16), sys.argv[2])
    """
    assert peak_mib("-c", code, tmp_path / "in.pb", tmp_path / "out.pb") < 160  # of 256
    assert np.array_equal(lx.open_tensor(tmp_path / "out.pb")[:, -1], row)
