import struct

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType
from lazyonnx.ir.values import codec
from tests.assemble import initializer, model, nested, number, single, varint


def tensor_of(dtype, dims, *fields):
    return lx.decode_model(model(initializer("w", dtype, dims, *fields))).graph.initializers["w"]


@pytest.mark.parametrize("field", [9, 4], ids=["raw_data", "float_data"])
def test_values_are_the_buffer_itself_and_read_only(field):
    data = bytearray(model(initializer("w", 1, [2], nested(field, struct.pack("<2f", 1, 2)))))
    values = lx.decode_model(data).graph.initializers["w"].numpy()
    data[-4:] = struct.pack("<f", 9)
    assert values.tolist() == [1, 9]
    assert not values.flags.writeable


def test_packed_and_unpacked_values_join_in_order():
    parts = single(4, 1), nested(4, struct.pack("<2f", 2, 3)), single(4, 4)
    assert tensor_of(1, [4], *parts).numpy().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [
        (DataType.FLOAT16, [0x3C00, 0xC000], [1, -2]),
        (DataType.BFLOAT16, [0x3F80], [1]),
        (DataType.INT8, [-128, 127], [-128, 127]),
        (DataType.INT4, [0xF1, 0x08], [1, -1, -8]),
        (DataType.UINT2, [0b11100100, 1], [0, 1, 2, 3, 1]),
        (DataType.FLOAT6E2M3, [0x08, 0x3F], [1, -7.5]),
    ],
)
def test_int32_data_holds_bit_patterns(dtype, stored, expected):
    tensor = tensor_of(dtype, [len(expected)], nested(5, *map(varint, stored)))
    assert tensor.numpy().tolist() == expected


def test_the_header_needs_no_payload():
    tensor = tensor_of(DataType.INT4, [3, 2**40 + 1])
    assert (tensor.shape, tensor.size, tensor.nbytes) == (
        (3, 2**40 + 1),
        3 * 2**40 + 3,
        3 * 2**39 + 2,
    )


@pytest.mark.parametrize(
    ("dims", "fields", "reason"),
    [
        ([2], [nested(9, b"abc")], r"holds 3 bytes, but FLOAT of shape \[2\] needs 8"),
        ([2**40], [single(4, 1)], "holds 1 entries in float_data"),
        ([1], [single(4, 1), single(4, 2)], "holds 2 entries"),
        ([1], [nested(4, b"abcde")], "no multiple of 4"),
        ([-1], [], "impossible shape"),
        ([2**62] * 3, [], "impossible shape"),
        ([0, 2**62, 2**62], [], "numpy cannot hold"),
        ([1] * 70, [single(4, 1)], "numpy cannot hold"),
        ([1], [single(4, 1), nested(3, number(1, 0))], "segment"),
    ],
)
def test_a_payload_that_disagrees_with_its_shape_is_refused(dims, fields, reason):
    with pytest.raises(lx.FormatError, match=rf"graph.initializer\[0\].*{reason}"):
        tensor_of(1, dims, *fields).numpy()


def test_an_unknown_element_type_fails_only_for_its_values():
    tensor = tensor_of(99, [2], nested(9, b"abc"))
    assert (tensor.dtype, tensor.dtype.name, tensor.nbytes) == (99, "UNKNOWN_99", 3)
    with pytest.raises(lx.FormatError, match="UNKNOWN_99"):
        tensor.numpy()


def test_strings_are_an_object_array():
    tensor = tensor_of(8, [2, 1], nested(6, "é"), nested(6, b"\xff\0"))
    assert (tensor.numpy().tolist(), tensor.nbytes) == ([["é"], ["\udcff\0"]], 4)
    assert tensor[1, 0] == "\udcff\0"


@pytest.mark.parametrize("dtype", [DataType.FLOAT, DataType.INT4, DataType.FLOAT6E3M2])
@pytest.mark.parametrize(
    "index",
    [2, -1, np.s_[1:4], np.s_[::-2], np.s_[4:1], np.s_[1:3, ::2], np.s_[..., 1], [0, 3], ()],
    ids=repr,
)
def test_indexing_is_that_of_the_array(dtype, index):
    array = np.arange(15).reshape(5, 3) % 7
    np.testing.assert_array_equal(lx.Tensor.from_array(array, dtype=dtype)[index], array[index])


def test_a_slice_decodes_only_its_rows(monkeypatch):
    tensor = lx.Tensor.from_array(np.ones((1000, 8)), dtype=DataType.BFLOAT16)
    sizes, decode = [], codec.decode
    monkeypatch.setattr(
        codec, "decode", lambda raw, *rest: sizes.append(len(raw)) or decode(raw, *rest)
    )
    assert tensor[100:102].tolist() == [[1] * 8] * 2
    assert tensor[np.int64(7)].tolist() == [1] * 8
    assert sizes == [32, 16]


@pytest.mark.parametrize("dtype", [DataType.INT64, DataType.INT4, DataType.FLOAT6E3M2])
def test_chunks_have_one_size_whatever_the_storage(dtype):
    array = np.arange(2 * codec.CHUNK + 3) % 7
    tensors = [lx.Tensor.from_array(array, dtype=dtype)]
    tensors += [tensor_of(7, array.shape, nested(7, array.astype(np.uint8).tobytes()))]
    for tensor in tensors:
        chunks = list(tensor.chunks())
        assert [len(chunk) for chunk in chunks] == [codec.CHUNK, codec.CHUNK, 3]
        np.testing.assert_array_equal(np.concatenate(chunks), array)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.arange(600_000.0).reshape(1000, 600).T,
        np.arange(1_200_000, dtype=np.int32).reshape(2, 1, -1)[:, :, ::-2],
        np.broadcast_to(np.float16(2), (3, 2)),
        np.array([["a", "é"]]),
        np.array(True),
    ],
    ids=["big-endian", "transposed", "long rows", "broadcast", "strings", "scalar"],
)
def test_an_array_of_any_order_or_stride_is_taken(array):
    np.testing.assert_array_equal(np.asarray(lx.Tensor.from_array(array)), array)


def test_a_tensor_does_not_change_with_its_array():
    array = np.zeros(3)
    tensor = lx.Tensor.from_array(array)
    array[:] = 1
    assert tensor.numpy().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([8], DataType.INT4),
        ([-1], DataType.UINT64),
        ([1.5], DataType.INT32),
        ([np.nan], DataType.INT8),
    ],
)
def test_integers_that_do_not_fit_are_refused(values, dtype):
    with pytest.raises(ValueError, match="only whole numbers"):
        lx.Tensor.from_array(values, dtype=dtype)


def test_new_values_replace_the_old_storage():
    tensor = lx.Tensor.from_array(np.float32([1, 2])).replace(float_data=[3, 4])
    assert tensor.numpy().tolist() == [3, 4]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor_is_dense_as_an_array(indices):
    sparse = lx.SparseTensor(lx.Tensor.from_array([7, 9]), lx.Tensor.from_array(indices), [2, 3])
    assert sparse.numpy().tolist() == [[0, 7, 0], [0, 0, 9]]


@pytest.mark.parametrize(
    ("indices", "shape", "reason"),
    [([6], [2, 3], "outside"), ([0, 1], [4], "one integer index"), ([0], [2**40], "over 4 GiB")],
)
def test_a_faulty_or_enormous_sparse_tensor_is_refused(indices, shape, reason):
    with pytest.raises(lx.FormatError, match=reason):
        lx.SparseTensor(lx.Tensor.from_array([7]), lx.Tensor.from_array(indices), shape).numpy()


def test_strings_from_a_list_keep_every_byte():
    assert lx.Tensor.from_array([b"a\0", b"\xff", "é"]).string_data == ("a\0", "\udcff", "é")
    with pytest.raises(TypeError, match="not int"):
        lx.Tensor.from_array(["a", 1])


def test_the_header_of_a_tensor_in_chunks_cannot_leave_its_values():
    tensor = lx.Tensor.from_chunks([np.ones(4)], dtype=DataType.FLOAT, shape=[4])
    assert tensor.replace(name="w", shape=[4]).numpy().tolist() == [1] * 4
    with pytest.raises(ValueError, match="fixed by from_chunks"):
        tensor.replace(dtype=DataType.FLOAT16)
