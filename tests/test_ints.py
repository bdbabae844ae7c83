"""Each operation on vectors gives the same with numpy and without."""

import random

import numpy as np  # noqa: F401  (vectors use numpy only once it is imported)
import pytest

from lazyonnx import ints


def results(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 60)
    a, b = (ints.vector(chance.randrange(count) for _ in range(count)) for _ in range(2))
    rows, target = ints.grouped(a, b, count), ints.filled(-1, count)
    ints.put(target, a, b)
    found = [target, ints.take(a, b), ints.where(lambda x, y: x > y, a, b), ints.among(a, {1, 2})]
    found += [ints.apply(lambda x: x + 1, a), ints.marks(a, count), ints.tally(a, count)]
    found += [ints.first_positions(a, count), ints.first_alike(a, ints.apply(lambda x: -x, b))]
    found += [*rows, rows.owners, rows.holding({0, 3}), *rows.take(b), *rows.extended({0: [7]})]
    return [list(each) for each in found]


@pytest.mark.parametrize("seed", range(20))
def test_numpy_and_plain_python_agree(monkeypatch, seed):
    monkeypatch.setattr(ints, "LONG", 10**9)
    plain = results(seed)
    monkeypatch.setattr(ints, "LONG", 1)
    monkeypatch.setattr(ints, "_SLAB", 7)
    assert results(seed) == plain


def test_rows_are_grouped_in_order():
    rows = ints.grouped(ints.vector([2, 0, 2]), ints.vector([5, 6, 7]), 4)
    assert [list(row) for row in rows] == [[6], [], [5, 7], []]
    assert list(ints.first_alike(ints.vector([4, 5, 4, 4]), ints.vector([0, 0, 0, 1]))) == [
        0,
        1,
        0,
        3,
    ]
