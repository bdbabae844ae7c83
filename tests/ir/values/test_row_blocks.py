import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType
from lazyonnx.ir.values import computed

VALUES = np.arange(105).reshape(7, 5, 3) % 4
TYPES = [DataType.FLOAT, DataType.BFLOAT16, DataType.INT4, DataType.UINT2, DataType.FLOAT6E3M2]


def in_file(dtype, folder):
    graph = lx.Graph("g", initializers=[lx.Tensor.from_array(VALUES, "w", dtype)])
    lx.save(lx.Model(graph, opsets={"": 21}), folder / "m.onnx")
    return lx.open(folder / "m.onnx").graph.initializers["w"]


def external(dtype, folder):
    (folder / "w.bin").write_bytes(b"xyz" + lx.Tensor.from_array(VALUES, dtype=dtype).raw())
    where = {"location": "w.bin", "offset": "3"}
    tensor = lx.Tensor("w", dtype, VALUES.shape, data_location=1, external_data=where)
    data = lx.encode_model(lx.Model(lx.Graph("g", initializers=[tensor]), opsets={"": 21}))
    return lx.decode_model(data, data_dir=folder).graph.initializers["w"]


STORAGES = {
    "given": lambda dtype, _: lx.Tensor.from_array(VALUES, dtype=dtype),
    "file": in_file,
    "external": external,
    "list": lambda dtype, _: lx.Tensor.from_chunks(list(VALUES), dtype=dtype, shape=VALUES.shape),
    "generator": lambda dtype, _: lx.Tensor.from_chunks(
        (row for row in VALUES), dtype=dtype, shape=VALUES.shape
    ),
    "computed": lambda dtype, _: computed.computed(
        "w", dtype, VALUES.shape, lambda first, stop: VALUES[first:stop]
    ),
    "transposed": lambda dtype, _: computed.transposed(lx.Tensor.from_array(VALUES.T, dtype=dtype)),
    "converted": lambda dtype, _: computed.converted(
        lx.Tensor(None, DataType.INT64, VALUES.shape, int64_data=VALUES.reshape(-1)), dtype
    ),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("storage", STORAGES)
def test_any_rows_of_any_storage_can_be_read_again_and_again(storage, dtype, tmp_path):
    tensor = STORAGES[storage](dtype, tmp_path)
    for first, stop, count in [(0, None, None), (1, 6, 2), (3, 4, 1), (5, 99, 4), (0, 7, 4)]:
        wanted = VALUES[first:stop]
        step = count or len(wanted)
        blocks = [block.tolist() for block in computed.row_blocks(tensor, first, stop, count)]
        assert blocks == [wanted[at : at + step].tolist() for at in range(0, len(wanted), step)]
    assert np.concatenate([*computed.value_pieces(tensor, 17, 50, 7)]).tolist() == [
        *VALUES.flat[17:50]
    ]
    assert tensor[5].tolist() == VALUES[5].tolist()
    assert tensor.raw() == lx.Tensor.from_array(VALUES, dtype=dtype).raw()


def test_strings_come_in_rows_too():
    texts = np.array([[f"{row}é{column}" for column in range(3)] for row in range(40)], object)
    tensor = lx.Tensor.from_array(texts)
    blocks = list(computed.row_blocks(tensor, 2, 39, 30))
    assert [block.tolist() for block in blocks] == [texts[2:32].tolist(), texts[32:39].tolist()]


def test_a_scalar_is_one_row_and_an_empty_tensor_has_none():
    assert [block.tolist() for block in computed.row_blocks(lx.Tensor.from_array(7))] == [[7]]
    assert list(computed.row_blocks(lx.Tensor.from_array(np.zeros((3, 0))))) == []
