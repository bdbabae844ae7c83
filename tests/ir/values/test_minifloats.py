import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.datatype import LAYOUTS
from lazyonnx.ir.values import minifloats

NARROW = [t for t, layout in LAYOUTS.items() if layout.values == "float32" and not layout.native]
narrow = pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.name)


def patterns_of(dtype):
    bits = LAYOUTS[dtype].bits
    return np.arange(1 << bits).astype(np.uint16 if bits == 16 else np.uint8)


def peer_type(dtype):
    return getattr(pytest.importorskip("ml_dtypes"), LAYOUTS[dtype].name)


def converted(values, dtype):
    return lx.Tensor.from_array(values, dtype=dtype).numpy()


def assert_identical(ours, expected):
    np.testing.assert_array_equal(ours, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(expected[numbers]))


@narrow
def test_every_bit_pattern_has_the_value_that_ml_dtypes_gives(dtype):
    array = patterns_of(dtype).view(peer_type(dtype))
    assert_identical(lx.Tensor.from_array(array).numpy(), array.astype(np.float32))


@narrow
def test_rounding_agrees_with_ml_dtypes_at_and_around_every_tie(dtype):
    exact = minifloats.to_float32(patterns_of(dtype), dtype)
    exact = np.unique(exact[np.isfinite(exact)]).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        beyond = exact[-1] * np.linspace(1, 2.5, 97)
        ties = np.concatenate([(exact[1:] + exact[:-1]) / 2, beyond, -beyond]).astype(np.float32)
        special = [0, -0.0, np.inf, -np.inf, 1e-45] + [np.nan] * (LAYOUTS[dtype].bits >= 8)
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        values = np.concatenate([exact, ties, *near, special]).astype(np.float32)
        if dtype == lx.DataType.FLOAT8E8M0:  # ml_dtypes rounds float32's subnormals upward
            values = values[~((values > 0) & (values < 2.0**-126))]
        assert_identical(converted(values, dtype), values.astype(peer_type(dtype)).astype("f4"))


@narrow
def test_every_value_converts_back_to_itself(dtype):
    values = minifloats.to_float32(patterns_of(dtype), dtype)
    assert_identical(converted(values, dtype), values)


def test_a_double_is_rounded_to_bfloat16_once():
    tie = 1 + 2.0**-8
    values = [tie, tie + 2.0**-40, tie + 2.0**-7 - 2.0**-40, 1e300]
    assert converted(values, lx.DataType.BFLOAT16).tolist() == [1, *[1 + 2.0**-7] * 2, np.inf]


def test_nan_is_refused_by_a_type_that_has_none():
    with pytest.raises(ValueError, match="FLOAT4E2M1 has no NaN"):
        converted([np.nan], lx.DataType.FLOAT4E2M1)
