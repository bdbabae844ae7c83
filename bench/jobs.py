"""Whole jobs, each as a user of one library would write it: `jobs.py FUNCTION ARGUMENT...`.

The script prints the result, and then how long the function took once its library was imported.
Whatever a function writes is on the disk when it returns.
"""

import codecs
import importlib
import math
import os
import sys
import time
from pathlib import Path

WIDTH, LAYERS = 1024, 450
REPLACED = "layers.200.weight"


def _fsync_folder_of(path):
    for each in Path(path).parent.iterdir():
        with open(each, "r+b") as file:
            os.fsync(file.fileno())


# List every node's operator and inputs, and every weight's shape.


def list_lazyonnx(path):
    import lazyonnx as lx

    graph = lx.open(path).graph
    reads = sum(len(node.inputs) for node in graph.nodes if node.op_type)
    return reads, sum(math.prod(tensor.shape) for tensor in graph.initializers.values())


def list_onnx(path):
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    reads = sum(len(node.input[:]) for node in graph.node if node.op_type)
    return reads, sum(math.prod(tensor.dims[:]) for tensor in graph.initializer)


# Find the largest value of every weight.


def read_lazyonnx(path):
    import lazyonnx as lx

    tensors = lx.open(path).graph.initializers.values()
    return [float(max(chunk.max() for chunk in tensor.chunks())) for tensor in tensors]


def read_onnx(path):
    import onnx

    tensors, folder = onnx.load(path, load_external_data=False).graph.initializer, Path(path).parent
    return [float(onnx.numpy_helper.to_array(each, str(folder)).max()) for each in tensors]


def read_onnx_ir(path):
    import onnx_ir as ir

    largest = []
    for value in ir.load(path).graph.initializers.values():
        largest.append(float((tensor := value.const_value).numpy().max()))
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
    return largest


# Write a chain of MatMuls, whose weights are computed one at a time.


def _layers():
    """Yield a function that computes the weight, and the names of the weight, input and output."""
    import numpy as np

    block = np.random.default_rng(0).random((WIDTH, WIDTH), np.float32)
    for at in range(LAYERS):
        yield (lambda at=at: block + at), f"layers.{at}.weight", f"x{at}", f"x{at + 1}"


def write_lazyonnx(weights, target):
    import lazyonnx as lx

    with lx.ModelWriter(target, "g", opsets={"": 21}, weights=weights) as writer:
        writer.input("x0", f"float[N,{WIDTH}]")
        for compute, name, x, y in _layers():
            writer.node("MatMul", [x, writer.initializer(name, compute())], [y])
        writer.output(y, f"float[N,{WIDTH}]")


def write_onnx(weights, target):
    import onnx
    from onnx import helper

    ends = ([helper.make_tensor_value_info(f"x{at}", 1, ["N", WIDTH])] for at in (0, LAYERS))
    opsets = [helper.make_opsetid("", 21)]
    model = helper.make_model(helper.make_graph([], "g", *ends), opset_imports=opsets)
    for compute, name, x, y in _layers():  # adding to the model spares the copies of `make_model`
        values = compute().tobytes()
        model.graph.initializer.add(name=name, data_type=1, dims=[WIDTH, WIDTH], raw_data=values)
        model.graph.node.append(helper.make_node("MatMul", [x, name], [y]))
    onnx.save(model, target, save_as_external_data=weights == "external", location="m.data")
    _fsync_folder_of(target)


def write_onnx_ir(weights, target):
    import onnx_ir as ir

    kind, shape = ir.DataType.FLOAT, ir.Shape([WIDTH, WIDTH])
    x = ir.val("x0", kind, ["N", WIDTH])
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 21}, name="g")
    for compute, name, _, y in _layers():
        lazy = ir.LazyTensor(lambda compute=compute: ir.tensor(compute()), kind, shape, name=name)
        graph.register_initializer(weight := ir.Value(name=name, const_value=lazy))
        graph.append(ir.node("MatMul", [x, weight], outputs=[x := ir.val(y, kind, ["N", WIDTH])]))
    graph.outputs.append(x)
    ir.save(ir.Model(graph, ir_version=10), target, external_data=_data_name(weights))
    _fsync_folder_of(target)


def _data_name(weights):
    return "m.data" if weights == "external" else None


# Replace one weight, and save the model in another folder.


def _ones():
    import numpy as np

    return np.ones((WIDTH, WIDTH), np.float32)


def edit_lazyonnx(source, weights, target):
    import lazyonnx as lx
    from lazyonnx import edit

    lx.save(edit.set_tensors(lx.open(source), {REPLACED: _ones()}), target, weights=weights)


def edit_onnx(source, weights, target):
    import onnx

    model = onnx.load(source)
    next(t for t in model.graph.initializer if t.name == REPLACED).raw_data = _ones().tobytes()
    onnx.save(model, target, save_as_external_data=weights == "external", location="m.data")
    _fsync_folder_of(target)


def edit_onnx_ir(source, weights, target):
    import onnx_ir as ir

    model = ir.load(source)
    model.graph.initializers[REPLACED].const_value = ir.tensor(_ones(), name=REPLACED)
    ir.save(model, target, external_data=_data_name(weights))
    _fsync_folder_of(target)


# Check that text is UTF-8, and write ByT5's ids for each line, with an index of the lines.


def tokenize_lazyonnx(source, target):
    from lazyonnx import byt5

    return byt5.tokenize_corpus(source, target).tokens


def tokenize_numpy(source, target):
    import numpy as np

    check, count = codecs.getincrementaldecoder("utf-8")().decode, 0
    index = Path(target).with_suffix(".ends")
    with open(source, "rb") as text, open(target, "wb") as tokens, open(index, "wb") as offsets:
        while block := text.read(1 << 18):
            check(block)
            data = np.frombuffer(block, np.uint8)
            ids, ends = np.add(data, 3, dtype=np.uint16), np.flatnonzero(data == ord("\n"))
            ids[ends] = 1
            tokens.write(ids)
            offsets.write(ends + (count + 1))
            count += len(ids)
    _fsync_folder_of(target)
    return count


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    job, _, library = name.partition("_")
    importlib.import_module(library)
    if library == "lazyonnx":  # it imports its reader only when a model is first read
        importlib.import_module("lazyonnx.ir.open")
        importlib.import_module("lazyonnx.ir.decoder")
    if job != "list":  # onnx imports numpy at once, and lazyonnx only when it needs values
        importlib.import_module("numpy")
    start = time.perf_counter()
    result = globals()[name](*arguments)
    print(result, time.perf_counter() - start, sep="\n")
