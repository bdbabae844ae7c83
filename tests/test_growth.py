"""Work is counted in calls, not timed. `bench/test_growth.py` times the same models."""

import cProfile
import pstats
import tracemalloc

import pytest

from tests import growth


def cost(path):
    profile = cProfile.Profile()
    tracemalloc.start()
    differences = profile.runcall(growth.go_through, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert differences == []
    return pstats.Stats(profile).total_calls, peak


@pytest.mark.parametrize("shape", growth.SHAPES)
def test_calls_and_memory_grow_no_faster_than_the_model(tmp_path, shape):
    growth.go_through(growth.write(shape, 60, tmp_path / "warm"))
    small, large = (cost(growth.write(shape, n, tmp_path / str(n))) for n in (60, 600))
    assert large[0] < 11 * small[0] and large[1] < 13 * small[1]
