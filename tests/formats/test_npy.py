import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.ir.values import computed
from tests.edit.models import matrix
from tests.formats.damage import assert_damage_gives_only_format_errors

ARRAYS = {
    "plain": matrix(0, (30, 7)),
    "transposed": matrix(0, (30, 70)).T,
    "fortran in three dims": np.asfortranarray(matrix(0, (9, 5, 11))),
    "big-endian": matrix(0, (30, 7)).astype(">f8"),
    "big-endian scalar": np.array(3, ">i2"),
    "big-endian transposed": (matrix(0, (30, 7)) * 1j + 2).astype(">c8").T,
    "scalar": np.array(True),
    "empty": np.zeros((0, 3), "i4"),
    "big-endian empty": np.zeros((3, 0), ">i4"),
    "strings": np.array([["a", "é"]]),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_npy_of_any_layout_gives_its_values_again_and_again(name, tmp_path, monkeypatch):
    monkeypatch.setattr(computed, "_BLOCK", 400)
    np.save(tmp_path / "a.npy", ARRAYS[name])
    tensor = edit.open_npy(tmp_path / "a.npy")
    assert tensor.shape == ARRAYS[name].shape
    assert tensor.numpy().tolist() == tensor.numpy().tolist() == ARRAYS[name].tolist()


@pytest.mark.parametrize(
    "array",
    [np.array([{}]), np.zeros(1, "i4,f4"), np.zeros(1, "M8[s]")],
    ids=lambda a: a.dtype.kind,
)
def test_pickles_and_types_that_onnx_lacks_are_refused(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(lx.FormatError, match="no element type"):
        edit.open_npy(tmp_path / "a.npy")


def test_a_file_that_is_cut_short_or_damaged_raises_only_format_errors(tmp_path):
    np.save(tmp_path / "w.npy", matrix(0, (2, 2)))
    assert_damage_gives_only_format_errors(edit.open_npy, tmp_path / "w.npy")
