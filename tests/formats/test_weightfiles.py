import contextlib
import json
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.formats import weightfiles
from tests.edit.models import matrix

ARRAYS = {
    "plain": matrix(0, (30, 7)),
    "transposed": matrix(0, (30, 70)).T,
    "fortran in three dims": np.asfortranarray(matrix(0, (9, 5, 11))),
    "big-endian": matrix(0, (30, 7)).astype(">f8"),
    "big-endian scalar": np.array(3, ">i2"),
    "scalar": np.array(True),
    "empty": np.zeros((0, 3), "i4"),
    "big-endian empty": np.zeros((3, 0), ">i4"),
    "strings": np.array([["a", "é"]]),
}


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("name", ARRAYS)
def test_an_npy_of_any_layout_gives_its_values_again_and_again(name, tmp_path, monkeypatch):
    monkeypatch.setattr(weightfiles, "_BLOCK", 400)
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


def test_safetensors_are_read_as_their_own_library_writes_them(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    arrays = {"a": matrix(1), "b/c": np.arange(3), "e": np.zeros((0, 2), "f2"), "s": np.array(True)}
    library.save_file(arrays, tmp_path / "w.safetensors", {"format": "np"})
    tensors = edit.open_safetensors(tmp_path / "w.safetensors")
    read = {name: (t.numpy().dtype, t.numpy().tolist()) for name, t in tensors.items()}
    assert read == {name: (array.dtype, array.tolist()) for name, array in arrays.items()}


def test_bfloat16_keeps_its_type(tmp_path):
    header = {"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}
    (tmp_path / "w").write_bytes(safetensors_bytes(header, b"\xc0\x3f"))
    tensor = edit.open_safetensors(tmp_path / "w")["w"]
    assert (tensor.dtype, tensor.numpy().tolist()) == (lx.DataType.BFLOAT16, [1.5])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dtype": "F4"}, "type 'F4'"),
        ({"shape": [3]}, "do not fit"),
        ({"shape": [-1, -2]}, "do not fit"),
        ({"shape": [2.0]}, "do not fit"),
        ({"shape": [0, 1 << 70], "data_offsets": [0, 0]}, "out of range"),
        ({"data_offsets": [-8, 0]}, "do not fit"),
        ({"data_offsets": [4, 12]}, "cut short"),
        ({"data_offsets": None}, "needs a dtype"),
    ],
)
def test_a_faulty_entry_is_named(change, reason, tmp_path):
    header = {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **change}}
    (tmp_path / "w").write_bytes(safetensors_bytes(header, bytes(8)))
    with pytest.raises(lx.FormatError, match=f"tensor 'w' .*{reason}"):
        edit.open_safetensors(tmp_path / "w")


def test_files_that_are_cut_short_or_damaged_raise_only_format_errors(tmp_path):
    path, chance = tmp_path / "w.npy", random.Random(0)
    np.save(path, matrix(0, (2, 2)))
    header = {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    files = {
        edit.open_npy: path.read_bytes(),
        edit.open_safetensors: safetensors_bytes(header, bytes(8)),
    }
    for reader, data in files.items():
        for length in range(len(data)):
            path.write_bytes(data[:length])
            with pytest.raises(lx.FormatError):
                reader(path)
        for _ in range(200):
            damaged = bytearray(data)
            damaged[chance.randrange(70)] = chance.choice(b"\0\xff-9(['\"U,")
            path.write_bytes(damaged)
            with contextlib.suppress(lx.FormatError):
                reader(path)
