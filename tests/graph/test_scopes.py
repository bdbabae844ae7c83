import pytest

import lazyonnx as lx
from lazyonnx.graph.index import index_of


def dependencies(node):
    return index_of(lx.Graph("g", [node])).captures().reads


def holding(graph, *inputs):
    return lx.Node("Op", inputs, ["held"], attributes={"body": graph})


def test_a_node_depends_on_its_inputs_and_on_what_its_subgraphs_capture():
    inner = lx.Graph("i", [lx.Node("Op", ["far", "given", "w"], ["o"])], [], [lx.ValueInfo("out")])
    body = lx.Graph("b", [holding(inner, "near")], [lx.ValueInfo("given")], [], {"w": [1.0]})
    assert dependencies(holding(body, "", "own")) == ["own", "near", "far", "out"]


def test_nesting_is_bounded():
    node = lx.Node("Op")
    for _ in range(2000):
        node = holding(lx.Graph("g", [node]))
    with pytest.raises(lx.FormatError, match="nested"):
        dependencies(node)
