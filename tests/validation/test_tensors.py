import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.validation import tensors

T = lx.DataType


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "code"),
    [
        (T.FLOAT, [2], {"raw_data": bytes(8)}, None),
        (T.FLOAT, [2], {"raw_data": bytes(7)}, "tensor-data"),
        (T.FLOAT, [2], {"raw_data": bytes(12)}, "tensor-data"),
        (T.FLOAT, [2], {}, "tensor-data"),
        (T.FLOAT, [2000], {"raw_data": bytes(8000)}, None),
        (T.FLOAT, [2000], {"raw_data": bytes(8004)}, "tensor-data"),
        (T.FLOAT, [0, 5], {}, None),
        (T.FLOAT, [2], {"float_data": [1, 2]}, None),
        (T.FLOAT, [2], {"float_data": [1]}, "tensor-data"),
        (T.FLOAT, [1], {"int64_data": [1]}, "tensor-data"),
        (T.FLOAT, [1], {"float_data": [1], "raw_data": bytes(4)}, "tensor-data"),
        (T.COMPLEX64, [1], {"float_data": [1, 2]}, None),
        (T.INT4, [3], {"int32_data": [1, 2]}, None),
        (T.INT4, [3], {"raw_data": bytes(2)}, None),
        (T.INT64, [3000], {"int64_data": range(3000)}, None),
        (T.INT64, [3001], {"int64_data": range(3000)}, "tensor-data"),
        (T.STRING, [2], {"string_data": ["", "a"]}, None),
        (T.STRING, [2], {"string_data": ["a"]}, "tensor-data"),
        (T.STRING, [1], {"raw_data": b"a"}, "tensor-data"),
        (T.FLOAT, [-1], {}, "tensor-shape"),
        (T.FLOAT, [1 << 40, 1 << 40], {}, "tensor-shape"),
        (T.UNDEFINED, [0], {}, "missing-type"),
        (99, [0], {}, "unknown-type"),
    ],
)
def test_a_payload_matches_its_shape_wherever_the_tensor_is(
    graph, places, dtype, shape, fields, code
):
    tensor = lx.Tensor("w", dtype, shape, **fields)
    node = lx.Node("Op", ["w"], ["y"], attributes={"all": [tensor]})
    wanted = [(code, "graph.initializer[0]"), (code, "graph.node[0].attribute[0].tensors[0]")]
    assert places(graph(node, initializers=[tensor])) == wanted * bool(code)


@pytest.mark.parametrize(
    ("indices", "shape", "sound"),
    [
        ([0, 5], [2, 3], True),
        ([[0, 0], [1, 2]], [2, 3], True),
        ([0], [2, 3], False),
        (np.int32([0, 5]), [2, 3], False),
        ([0, 5], [], False),
    ],
)
def test_a_sparse_tensor_has_an_index_for_each_value(graph, places, indices, shape, sound):
    values = lx.Tensor.from_array([1.0, 2.0], "w")
    sparse = lx.SparseTensor(values, lx.Tensor.from_array(indices), shape)
    found = places(graph(outputs="w", sparse_initializers=[sparse]))
    assert found == [("tensor-shape", "graph.sparse_initializer[0]")] * (not sound)


def test_data_files_exist_and_are_long_enough(graph, tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    model = lx.Model(graph(outputs="w", initializers={"w": np.ones(1000)}), opsets={"": 21})
    lx.save(model, path, weights="external")
    assert lx.validate(lx.open(path)) == []
    data.write_bytes(bytes(7999))
    (short,) = lx.validate(lx.open(path))
    data.unlink()
    (missing,) = lx.validate(lx.open(path))
    assert short[:2] == missing[:2] == ("external-data", "graph.initializer[0]")
    assert "7,999 bytes" in short.message
    assert "missing" in missing.message


def test_the_short_cut_passes_only_tensors_that_the_reader_reads(tmp_path):
    chance, passed = random.Random(0), 0
    lx.save_tensor(lx.Tensor.from_array(np.ones((2, 1), np.int16), "w"), tmp_path / "t.pb")
    original = (tmp_path / "t.pb").read_bytes()
    for _ in range(5000):
        data = bytearray(original)
        for _ in range(chance.randint(1, 2)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 4, 8, 16, 66, 74, 130])
        model = lx.decode_model(bytes([0x3A, len(data) + 2, 0x2A, len(data), *data]))
        (tensor,) = model.graph.initializers.values()
        if (name := tensors.plain_name(tensor)) is not None:
            assert (name, tensor.numpy().shape) == (tensor.name, tensor.shape)
            passed += 1
    assert 500 < passed < 4500
