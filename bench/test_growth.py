"""Reading, validating, sorting, repacking and comparing a model, at ten times the size."""

import pytest

from tests import growth


@pytest.mark.parametrize("shape", growth.SHAPES)
def test_time_grows_with_the_work(race, out, shape):
    count = 500 if shape in ("data files", "functions") else 2000
    small, large = (growth.write(shape, size, out / str(size)) for size in (count, 10 * count))
    work = f"Read, validate, sort, repack and diff {10 * count:,} {shape}; a tenth as many"
    ours, tenth = (lambda path=path: growth.go_through(path) for path in (large, small))
    assert race(work, ours, tenth, at_most=12) == []
