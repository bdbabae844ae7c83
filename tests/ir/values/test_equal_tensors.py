import itertools

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.values.computed import computed
from lazyonnx.ir.values.equal_tensors import equal_groups
from tests.edit.models import FLOAT, matrix


def groups(**arrays):
    tensors = {
        name: array if isinstance(array, lx.Tensor) else lx.Tensor.from_array(array)
        for name, array in arrays.items()
    }
    return [[key + "'" * turned for key, turned in group] for group in equal_groups(tensors)]


def test_equal_and_transposed_tensors_are_grouped_in_order():
    a, b = matrix(0, (3, 5)), matrix(1)
    found = groups(a=a, b=b, c=a.T, d=b.T, e=a, f=a.reshape(5, 3), g=a.view("i4"), h=b + b.T)
    assert found == [["a", "c'", "e"], ["b", "d'"]]


def test_bits_count_and_storage_does_not():
    nan = np.array([1, np.nan, 0], "f4")
    typed = lx.Tensor("t", FLOAT, [3], float_data=nan.tolist())
    assert groups(a=nan, b=typed, c=np.array([1, np.nan, -0.0], "f4")) == [["a", "b"]]
    assert groups(a=np.array(["x"]), b=np.array(["x"]), c=np.zeros(0), d=np.zeros(0)) == []


@pytest.mark.parametrize("dtype", ["INT4", "BFLOAT16", "COMPLEX128", "BOOL"])
def test_tensors_with_the_same_ends_are_told_apart(dtype):
    arrays = {}
    for name, place in zip("abcdef", itertools.cycle([(0, 1), (1, 2), (2, 1)])):
        values = np.zeros((3, 3))
        values[place] = 1
        arrays[name] = lx.Tensor.from_array(values, dtype=lx.DataType[dtype])
    assert groups(**arrays) == [["a", "d"], ["b", "c'", "e", "f'"]]


def test_only_candidates_are_read():
    rows_read = dict.fromkeys("abc", 0)

    def counted(name, values):
        def rows(first, stop):
            rows_read[name] += stop - first
            return [values[first:stop]]

        return computed(name, FLOAT, values.shape, rows)

    a, b, c = matrix(0, (50, 8)), matrix(1, (50, 8)), matrix(2, (60, 8))
    assert groups(a=counted("a", a), b=counted("b", b), c=counted("c", c)) == []
    assert rows_read == {"a": 2, "b": 2, "c": 0}
