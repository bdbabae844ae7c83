"""The backend cases and the corpus: nothing is wrong, and no less is known than `onnx` knows."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.infer import infer, symbol
from lazyonnx.infer.values import from_type
from tests.infer.runtime import computed, faults, is_whole, make_feeds, session


def as_array(onnx, value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def undeclared(onnx, case, *, constant):
    """A case's model with untyped outputs. `constant` makes initializers of its small inputs."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for output in proto.graph.output:
        output.ClearField("type")
    for value, given in [*zip(proto.graph.input, case.data_sets[0][0], strict=True)]:
        array = as_array(onnx, given)
        is_tensor = value.type.HasField("tensor_type") and isinstance(
            array, np.ndarray | np.generic
        )
        if constant and is_tensor and array.size <= 16:
            proto.graph.initializer.append(
                onnx.numpy_helper.from_array(np.array(array), value.name)
            )
            proto.graph.input.remove(value)
    return proto


def whole_counts(onnx, cases, *, constant):
    """For how many cases we, and `onnx`, know all of every output. Ours must be right."""
    ours = theirs = 0
    for case in cases:
        proto = undeclared(onnx, case, constant=constant)
        found = infer(lx.decode_model(proto.SerializeToString()))
        expected = zip(proto.graph.output, case.data_sets[0][1], strict=True)
        outputs = {value.name: as_array(onnx, array) for value, array in expected}
        assert faults(found.graph, outputs) + found.contradictions == [], case.name
        ours += all(is_whole(found.graph[name], set()) for name in outputs)
        peer = onnx.shape_inference.infer_shapes(proto, data_prop=True).SerializeToString()
        declared = lx.decode_model(peer).graph.outputs
        theirs += all(is_whole(from_type(value.type, symbol), set()) for value in declared)
    return ours, theirs


def test_the_backend_cases_are_right_and_as_whole_as_onnx_has_them(onnx, backend_cases):
    # bench/ takes the expanded cases too, which are most of the time and add no operator.
    cases = [case for case in backend_cases if "_expanded" not in case.name]
    ours, theirs = whole_counts(onnx, cases, constant=True)
    assert ours >= theirs > 1000


def runs_of(path):
    """Every value of a model, at each of two sizes at which onnxruntime can run it."""
    try:
        runner = session(path)
    except Exception:
        return
    for size in (1, 3):
        try:
            feeds = make_feeds(lx.open(path), {}, size)
            yield feeds, computed(runner, feeds)
        except Exception:
            continue


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_real_model_is_inferred_as_onnxruntime_runs_it(corpus_model, onnx, run_model):
    model = lx.open(corpus_model)
    found = infer(model)
    if sum(tensor.nbytes for tensor in model.tensors()) > 1 << 27 or too_large(found):
        pytest.skip("keeping every value would take gigabytes")
    if not (runs := [*runs_of(corpus_model)]):
        pytest.skip("onnxruntime cannot load it, or cannot run it on made-up inputs")
    for feeds, values in runs:
        assert faults(found.graph, values) == []
        assert [each for each in found.contradictions if not each.declared] == []
        if model.graph.outputs and not any(tensor.data_location for tensor in model.tensors()):
            run_model(lx.encode_model(edit.infer_shapes(model)), feeds)


def too_large(found):
    shapes = (found.graph.by_id(id).shape or () for id in range(len(found.graph.numbers)))
    return (
        sum(np.prod([d for d in shape if isinstance(d, int)], dtype=float) for shape in shapes)
        > 1e8
    )
