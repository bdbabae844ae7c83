import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.edit.models import matrix
from tests.formats.damage import assert_damage_gives_only_format_errors


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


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
        ({"dtype": "F3"}, "type 'F3'"),
        ({"dtype": "F4", "shape": [15]}, "do not fit"),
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


@pytest.mark.parametrize(
    ("kind", "data", "values"),
    [
        ("F4", b"\x21\xf3", [0.5, 1, 1.5, -6]),
        ("F6_E2M3", b"\x08\x04\xfc", [1, 2, 0, -7.5]),
        ("F6_E3M2", b"\x0c\x04\xfc", [1, 2, 0, -28]),
    ],
)
def test_narrow_floats_are_packed_from_the_low_bit(kind, data, values, tmp_path):
    header = {"w": {"dtype": kind, "shape": [4], "data_offsets": [0, len(data)]}}
    (tmp_path / "w").write_bytes(safetensors_bytes(header, data))
    assert edit.open_safetensors(tmp_path / "w")["w"].numpy().tolist() == values


def test_a_file_that_is_cut_short_or_damaged_raises_only_format_errors(tmp_path):
    header = {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    (tmp_path / "w").write_bytes(safetensors_bytes(header, bytes(8)))
    assert_damage_gives_only_format_errors(edit.open_safetensors, tmp_path / "w")
