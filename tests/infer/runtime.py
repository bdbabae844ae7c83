"""Compares what was inferred with what onnxruntime computes, for every value of the main graph."""

import os

import numpy as np

import lazyonnx as lx
from lazyonnx.infer import Expr, infer
from lazyonnx.ir.values.codec import type_of


def session(model):
    """A session that returns every value. No declaration is left that could sway the runtime."""
    import onnx
    import onnxruntime

    proto = (
        onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(os.fspath(model))
    )
    graph = proto.graph
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=o) for n in graph.node for o in n.output if o)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def computed(runner, feeds):
    names = [output.name for output in runner.get_outputs()]
    return feeds | dict(zip(names, runner.run(None, feeds), strict=True))


def make_feeds(model, sizes, default=2):
    """Inputs of ones, with `sizes` for the symbols."""
    feeds = {}
    for value in model.graph.inputs:
        if value.name not in model.graph.initializers:
            kind = value.type
            shape = [
                dim if isinstance(dim, int) and dim >= 0 else sizes.get(dim, default)
                for dim in kind.shape
            ]
            if kind.dtype == lx.DataType.STRING:
                feeds[value.name] = np.full(shape, "a b", object)
            else:
                feeds[value.name] = lx.Tensor.from_array(np.ones(shape), dtype=kind.dtype).numpy()
    return feeds


def evaluated(dim, sizes):
    """A dim's spelling as Python computes it, or None if a symbol has no size."""
    if not isinstance(dim, Expr):
        return dim
    if not dim.symbols <= sizes.keys():
        return None
    if dim.name:
        return sizes[dim.name]
    text = str(dim)
    for name in sorted(dim.symbols, key=len, reverse=True):
        if not name.isidentifier():
            text = text.replace(f"({name})", str(sizes[name]))
    return eval(text, {"min": min, "max": max}, sizes)


def faults(types, values):
    """Each way in which `types` is wrong about `values`, which are in the order of the graph."""
    sizes = {}
    for name, actual in values.items():  # a symbol takes the size that it first has
        if isinstance(actual, np.ndarray):
            for dim, size in zip(types[name].shape or (), actual.shape, strict=False):
                if isinstance(dim, Expr) and dim.name:
                    sizes.setdefault(dim.name, size)
    return [
        f"{name}: {types[name]} {types[name].contents or ''} with {sizes}, but {_described(actual)}"
        for name, actual in values.items()
        if not agrees(types[name], actual, sizes)
    ]


def _described(actual):
    if not isinstance(actual, np.ndarray):
        return repr(actual)[:200]
    return f"{actual.dtype} {actual.shape} {actual.ravel()[:8]}"


def agrees(value, actual, sizes):
    if actual is None or value.kind == "sparse":
        return True
    if value.kind == "optional":
        return agrees(value.element, actual, sizes)
    if isinstance(actual, list):
        if value.kind != "sequence":
            return not value.dtype and value.shape is None
        if value.items is not None and len(value.items) != len(actual):
            return False
        pairs = [*zip(value.items or (), actual, strict=False)]
        return all(agrees(*pair, sizes) for pair in pairs + [(value.element, a) for a in actual])
    if isinstance(actual, dict):
        return value.kind == "map" or not value.dtype
    actual = np.asarray(actual)
    if value.kind != "tensor" or (value.dtype and value.dtype != type_of(actual)):
        return False
    if value.shape is None:
        return True
    claims = [*value.shape, *(value.contents or ())]
    truth = [*actual.shape, *(actual.ravel().tolist() if value.contents else ())]
    return len(value.shape) == actual.ndim and all(
        evaluated(claim, sizes) in (None, fact) for claim, fact in zip(claims, truth, strict=False)
    )


def check(model, *all_feeds):
    """Assert that inference agrees with a run on each of the inputs, and return what it found."""
    found = infer(model)
    runner = session(lx.encode_model(model))
    for feeds in all_feeds:
        assert faults(found.graph, computed(runner, feeds)) == []
    assert found.contradictions == []
    return found


def is_whole(value, symbols=None):
    """Whether the element type and every dim are known, in terms of `symbols` if they are given."""
    if value.element:
        return is_whole(value.element, symbols)
    if not value.dtype or value.shape is None or None in value.shape:
        return False
    used = {name for dim in value.shape if isinstance(dim, Expr) for name in dim.symbols}
    return symbols is None or used <= symbols
