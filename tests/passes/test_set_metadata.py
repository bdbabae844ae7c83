import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.edit.models import layers, reread


def test_entries_are_set_replaced_and_removed_in_place():
    start = reread(layers().replace(metadata={"a": "1", "b": "2", "c": "3"}))
    edited = reread(edit.set_metadata(start, {"d": "", "a": "9", "b": None}))
    assert list(edited.metadata.items()) == [("a", "9"), ("c", "3"), ("d", "")]
    assert edited.graph == start.graph


def test_removing_an_absent_key_suggests_near_ones():
    with pytest.raises(KeyError, match="did you mean 'author'"):
        edit.set_metadata(layers().replace(metadata={"author": ""}), {"autor": None})


def test_setting_and_removing_restores_every_byte():
    start = layers()
    there = reread(edit.set_metadata(start, {"k": "v"}))
    assert lx.encode_model(edit.set_metadata(there, {"k": None})) == lx.encode_model(start)
