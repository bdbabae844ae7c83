import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.datatype import LAYOUTS
from tests import samples
from tests.agreement import assert_same_fields, assert_same_values, their_tensors


def assert_same_tensors(onnx, ours, theirs, folder=""):
    def key(tensor):
        return tensor.name, tensor.SerializeToString()

    def as_proto(tensor):
        holder = lx.Model(lx.Graph(initializers=[tensor]), ir_version=3)
        return onnx.load_from_string(lx.encode_model(holder)).graph.initializer[0]

    pairs = [(tensor, as_proto(tensor)) for tensor in ours.tensors()]
    assert sorted(key(proto) for _, proto in pairs) == sorted(map(key, their_tensors(theirs)))
    for tensor, proto in pairs:
        try:
            expected = onnx.numpy_helper.to_array(proto, folder)
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError):
            with pytest.raises(lx.LazyOnnxError):
                tensor.numpy()
        else:
            assert_same_values(tensor, expected)


def test_a_real_model_reads_as_it_does_in_onnx(onnx, corpus_model):
    theirs = onnx.load(corpus_model, load_external_data=False)
    with lx.open(corpus_model) as ours:
        assert_same_fields(ours, theirs)
        assert_same_tensors(onnx, ours, theirs, str(corpus_model.parent))


def test_the_backend_cases_read_as_they_do_in_onnx(onnx, backend_cases):
    assert len(backend_cases) > 1500
    for case in backend_cases:
        ours = lx.decode_model(case.model.SerializeToString())
        assert_same_fields(ours, case.model)
        assert_same_tensors(onnx, ours, case.model)


def test_every_field_of_every_message_reads_as_it_does_in_onnx(onnx):
    data = lx.encode_model(samples.everything())
    theirs = onnx.load_from_string(data)
    assert theirs.SerializeToString() == data
    assert_same_fields(lx.decode_model(data), theirs)
    assert_same_fields(samples.everything(), theirs)


def test_the_enums_are_those_of_onnx(onnx):
    assert {m.name: m.value for m in lx.DataType} == dict(onnx.TensorProto.DataType.items())
    kinds = dict(onnx.AttributeProto.AttributeType.items())
    assert {m.name: m.value for m in lx.AttributeType} == kinds


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 3), (2, 5), (701,)])
@pytest.mark.parametrize("dtype", LAYOUTS, ids=lambda dtype: dtype.name)
def test_every_element_type_reads_and_writes_as_in_onnx(onnx, tmp_path, dtype, shape):
    numpy_type = onnx.helper.tensor_dtype_to_np_dtype(dtype)
    values = np.random.default_rng(dtype).integers(-2, 5, shape)
    array = np.asarray(np.abs(values) + 1 if "UINT" in dtype.name or dtype == 24 else values)
    array = array.astype(numpy_type)
    raw = onnx.numpy_helper.from_array(array, "t")
    typed = onnx.helper.make_tensor("t", dtype, shape, array.reshape(-1))
    outside = onnx.numpy_helper.from_array(array, "t")
    (tmp_path / "t.bin").write_bytes(b"head" + raw.raw_data)
    onnx.external_data_helper.set_external_data(outside, "t.bin", 4)
    outside.ClearField("raw_data")
    for number, proto in enumerate((raw, typed, outside)):
        (tmp_path / f"{number}.pb").write_bytes(proto.SerializeToString())
        tensor = lx.open_tensor(tmp_path / f"{number}.pb")
        assert_same_values(tensor, array)
        assert (bytes(tensor.raw()), tensor.nbytes) == (raw.raw_data, len(raw.raw_data))
        assert [x for chunk in tensor.chunks() for x in chunk] == list(tensor.numpy().flat)
        if shape:
            np.testing.assert_array_equal(tensor[1:700:2], tensor.numpy()[1:700:2])
    for built in (lx.Tensor.from_array(array), lx.Tensor.from_array(tensor.numpy(), dtype=dtype)):
        assert (built.dtype, bytes(built.raw())) == (dtype, raw.raw_data)
