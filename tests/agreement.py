"""Holds what lazyonnx reads against what `onnx` reads, guided by the peer's own schema."""

import numpy as np

import lazyonnx as lx
from lazyonnx.ir.proto.message import Holder
from lazyonnx.ir.proto.message_fields import Opsets, Pairs


def _text(value):
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def assert_same_fields(ours, theirs):
    by_number = {field.number: field for field in ours._field_map.values()}
    assert set(by_number) == set(theirs.DESCRIPTOR.fields_by_number), type(ours)
    if isinstance(ours, lx.Dimension):
        which = theirs.WhichOneof("value")
        expected = which and _text(getattr(theirs, which))
        assert ours.value == (None if expected == "" else expected)
    for declared in theirs.DESCRIPTOR.fields:
        field, expected = by_number[declared.number], getattr(theirs, declared.name)
        assert field.proto == declared.name
        value = getattr(ours, field.name)
        if isinstance(field, Opsets):
            assert value == {field.spell(_text(e.domain)): e.version for e in expected}
        elif isinstance(field, Pairs):
            assert value == {_text(entry.key): _text(entry.value) for entry in expected}
        elif isinstance(field, Holder):
            if not field.repeated:
                expected = [expected] if theirs.HasField(declared.name) else []
            for child, other in zip(field.children(ours), expected, strict=True):
                assert_same_fields(child, other)
        elif declared.containing_oneof and not theirs.HasField(declared.name):
            continue
        elif isinstance(value, tuple):
            assert repr(value) == repr(tuple(map(_text, expected)))
        elif isinstance(value, memoryview):
            assert value.tobytes() == expected
        else:
            assert value == _text(expected) or (value != value and expected != expected)


def their_tensors(message):
    """Every TensorProto under a message of `onnx`."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
    for declared, value in message.ListFields():
        if declared.message_type:
            for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from their_tensors(child)


def assert_same_values(ours, expected):
    """`expected` is an array from `onnx`, perhaps of an ml_dtypes type."""
    values = ours.numpy()
    if expected.dtype.kind in "biufc" and expected.dtype.isbuiltin == 1:
        assert values.dtype == expected.dtype
    assert values.shape == expected.shape
    np.testing.assert_array_equal(values, expected.astype(values.dtype))
