"""Edits of a graph without subgraphs, as a user of `onnx` writes them. Each changes a ModelProto.

They are several times faster than onnx-ir and onnx-graphsurgeon, which first convert every node.
"""

import onnx

from bench import measure


def apply(change, source, target):
    model = onnx.load(source)
    change(model)
    onnx.save(model, target)
    measure.fsync(target)


def rename(model, old, new):
    for node in model.graph.node:
        for names in (node.input, node.output):
            for at, name in enumerate(names[:]):
                if name == old:
                    names[at] = new


def sort(model):
    nodes = model.graph.node[:]
    producers = {name: at for at, node in enumerate(nodes) for name in node.output[:]}
    waiting, consumers = [0] * len(nodes), [[] for _ in nodes]
    for at, node in enumerate(nodes):
        for name in node.input[:]:
            if name in producers:
                waiting[at] += 1
                consumers[producers[name]].append(at)
    order = [at for at, count in enumerate(waiting) if not count]
    for ready in order:
        for at in consumers[ready]:
            waiting[at] -= 1
            if not waiting[at]:
                order.append(at)
    _keep(model.graph.node, [nodes[at] for at in order])


def prune(model, given=()):
    graph, nodes = model.graph, []
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node[:]):
        if not needed.isdisjoint(node.output[:]):
            needed.update(node.input[:])
            needed.difference_update(given)
            nodes.append(node)
    _keep(graph.node, nodes[::-1])
    _keep(graph.initializer, [each for each in graph.initializer if each.name in needed])


def _keep(field, messages):
    del field[:]
    field.extend(messages)


def cut(model, start):
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    _keep(model.graph.input, [next(value for value in inferred if value.name == start)])
    prune(model, given=[start])


def set_batch(model, symbol):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = symbol
    model.graph.output[0].type.tensor_type.ClearField("shape")
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    model.graph.output[0].CopyFrom(inferred.graph.output[0])


def set_dim(model, symbol, size):
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param == symbol:
                dim.dim_value = size
    onnx.shape_inference.infer_shapes(model, strict_mode=True)


def diff(*paths):
    """The first outputs of the nodes, and the names of the weights, that are not in both."""

    def by_name(graph):
        return {n.output[0]: n for n in graph.node} | {t.name: t for t in graph.initializer}

    old, new = (by_name(onnx.load(path).graph) for path in paths)
    return [name for name in old | new if old.get(name) != new.get(name)]
