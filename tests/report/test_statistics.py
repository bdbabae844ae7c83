import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.report.statistics import statistics


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.float16([np.nan, -np.inf, 0, -0.0, 6e4, 6e4]), (0, 6e4, 3e4, 1, 1, 2)),
        (np.arange(1_000_001), (0, 1e6, 5e5, 0, 0, 1)),
        ([1.7e308, 1.5e308], (1.5e308, 1.7e308, 1.6e308, 0, 0, 0)),
        ([True, False], (0, 1, 0.5, 0, 0, 1)),
        ([3 + 4j], (5, 5, 5, 0, 0, 0)),
        ([np.nan], (None, None, None, 1, 0, 0)),
        ([], (None, None, None, 0, 0, 0)),
        (["text"], (None, None, None, 0, 0, 0)),
    ],
)
def test_statistics_are_over_the_finite_values(values, expected):
    assert statistics(lx.Tensor.from_array(values)) == pytest.approx(expected)
