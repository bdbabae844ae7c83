"""The same rows from lazyonnx and from `onnx`, each in the quickest way that we know for it.

As a script, `readers.py LIBRARY MODEL` counts all rows, and imports that library alone.
"""

import sys
from operator import attrgetter

# By an attribute's type. This is several times faster than `helper.get_attribute_value`, and a
# slice is the quickest way to read a repeated field of protobuf's.
VALUE = {
    1: attrgetter("f"),
    2: attrgetter("i"),
    3: lambda attribute: attribute.s.decode(),
    4: attrgetter("t"),
    5: attrgetter("g"),
    6: lambda attribute: tuple(attribute.floats[:]),
    7: lambda attribute: tuple(attribute.ints[:]),
    8: lambda attribute: tuple(map(bytes.decode, attribute.strings[:])),
}


def our_graph(path):
    import lazyonnx

    return lazyonnx.open(path).graph


def their_graph(path):
    import onnx

    return onnx.load(path, load_external_data=False).graph


def our_nodes(graph):
    for node in graph.nodes:
        values = {name: each.value for name, each in node.attributes.items()}
        yield node.op_type, node.domain, node.name, node.inputs, node.outputs, values


def their_nodes(graph):
    for node in graph.node:
        values = {each.name: VALUE[each.type](each) for each in node.attribute[:]}
        inputs, outputs = tuple(node.input[:]), tuple(node.output[:])
        yield node.op_type, node.domain, node.name, inputs, outputs, values


def our_values(graph):
    for value in graph.value_info:
        kind = value.type
        yield value.name, kind.dtype, kind.shape or ()


def their_values(graph):
    for value in graph.value_info:
        kind = value.type.tensor_type
        shape = [dim.dim_value or dim.dim_param or _zero(dim) for dim in kind.shape.dim[:]]
        yield value.name, kind.elem_type, tuple(shape)


def _zero(dim):
    return 0 if dim.HasField("dim_value") else None


def our_metadata(graph):
    return (node.metadata for node in graph.nodes)


def their_metadata(graph):
    return ({entry.key: entry.value for entry in node.metadata_props[:]} for node in graph.node)


def our_tensors(graph):
    return ((each.name, each.shape, each.dtype) for each in graph.initializers.values())


def their_tensors(graph):
    return ((each.name, tuple(each.dims[:]), each.data_type) for each in graph.initializer)


ROWS = {
    "attributes": (our_nodes, their_nodes),
    "value_info": (our_values, their_values),
    "metadata": (our_metadata, their_metadata),
    "initializers": (our_tensors, their_tensors),
}

if __name__ == "__main__":
    side = ["lazyonnx", "onnx"].index(sys.argv[1])
    opened = (our_graph, their_graph)[side](sys.argv[2])
    print([sum(1 for _ in both[side](opened)) for both in ROWS.values()])
