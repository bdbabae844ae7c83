"""The first lookups in a list search its bytes for the name."""

import pytest

import lazyonnx as lx
from lazyonnx.ir.proto import lists
from lazyonnx.wire.scalars import padded_varint, varint


def weights_named(names, width):
    """Initializers whose names' lengths take `width` bytes."""
    tensors = (b"\x10\x01\x42" + padded_varint(len(name), width) + name.encode() for name in names)
    graph = b"".join(b"\x2a" + varint(len(tensor)) + tensor for tensor in tensors)
    return lx.decode_model(b"\x3a" + varint(len(graph)) + graph).graph.initializers


@pytest.mark.parametrize("name, width", [("x", 1), ("x", 3), ("x" * 200, 2), ("x" * 200, 3)])
def test_a_name_is_found_however_its_length_is_spelled(name, width):
    assert weights_named(["a", name, "experts"], width)[name].name == name


def test_names_that_only_contain_the_name_are_not_read(monkeypatch):
    weights, read = weights_named([f"experts.{number}" for number in range(100)], 1), []
    monkeypatch.setattr(lists, "read_last_text", lambda *place: read.append(place))
    assert "x" not in weights and read == []
