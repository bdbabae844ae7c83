"""Reading, validating, sorting, repacking and comparing a model, at ten times the size."""

import pytest

from tests import growth


@pytest.mark.parametrize("shape", growth.SHAPES)
def test_time_grows_with_the_work(race, out, shape):
    count = 500 if shape == "data files" else 2000
    small, large = (growth.write(shape, size, out / str(size)) for size in (count, 10 * count))
    work = f"{10 * count:,} {shape}; {count:,}"
    ours, tenth = (lambda path=path: growth.go_through(path) for path in (large, small))
    assert race(work, ours, tenth, at_most=12, rounds=2) == []
