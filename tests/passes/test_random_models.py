"""Random models go through every edit, and onnxruntime must compute the same outputs."""

import random
import warnings
from collections import Counter

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.cli.passes import PASSES
from lazyonnx.graph.scopes import rewrite_bodies, walk
from lazyonnx.graph.select import list_tensors
from tests.random_models import feed, random_model

SEEDS = range(30)


def shuffled(model, chance):
    nodes = chance.sample(list(model.graph.nodes), len(model.graph.nodes))
    return model.replace(graph=model.graph.replace(nodes=nodes))


def renamed(model, chance):
    kept = {value.name for value in model.graph.inputs}
    names = sorted({name for scope in walk(model) for name in scope.index.defined_names()} - kept)
    return edit.rename(model, {name: f"new/{name}" for name in chance.sample(names, 6)})


def refilled(model, chance):
    return edit.set_tensors(model, {t.name: t.numpy() for t in model.graph.initializers.values()})


def rewritten(model, chance):
    def equivalent(node, builder):
        if node.op_type == "Identity":
            return node.inputs
        if node.op_type == "Neg":
            taken = "v2" if "v1" in node.inputs else "v1"  # an input's name would be ambiguous
            return builder.node("Mul", [*node.inputs, builder.initializer(taken, np.float32(-1))])
        # Any other node, with its subgraphs, stays under new names.
        return builder.node("Identity", node.outputs) if chance.random() < 0.5 else None

    return edit.rewrite(model, equivalent)


def rebatched(model, _):
    static = edit.set_input_shapes(model, {"x": [1, 4], "z": [1, 4]}, force=True)
    return edit.make_batch_dynamic(static, "N")


def with_weights_hidden(model, _):
    weights = model.graph.initializers.values()
    listed = [lx.ValueInfo(each.name, lx.TensorType(each.dtype, each.shape)) for each in weights]
    graph = model.graph.replace(inputs=model.graph.inputs + listed)
    return edit.hide_weight_inputs(model.replace(graph=graph))


def with_unique_names(model, _):
    def named(scope, body):
        return body.replace(nodes=[node.replace(name=node.op_type) for node in body.nodes])

    return edit.unique_node_names(rewrite_bodies(model, named))


def reloaded(model, chance):
    """Other values go in by name, and the old ones come back by value."""
    names = Counter(found.name.partition("#")[0] for found in list_tensors(model))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        old = {k: t for k, t in lx.state_dict(model).items() if t.dtype == 1 and names[k] == 1}
        if not old:
            return model
        new = {k: t.numpy() + chance.random() for k, t in old.items()}
        # Nothing shows that the model's Constants were not computed from its weights.
        tuned = edit.load_checkpoint(model, new, force=True)
        return edit.load_checkpoint(tuned, old, base=new, force=True)


# Each takes a model and a source of chance, and must keep the inputs and the order of the outputs.
EDITS = {p.name: lambda model, _, p=p: p.load()(model) for p in PASSES if not p.values}
EDITS |= {
    "rename": renamed,
    "sort": lambda model, chance: edit.sort(shuffled(model, chance)),
    "set_dims": lambda model, _: edit.set_dims(model, {"N": 2}),
    "set_input_shapes": lambda model, _: edit.set_input_shapes(model, {"x": [2, 4]}),
    "set_tensors": refilled,
    "load_checkpoint": reloaded,
    "rewrite": rewritten,
    "make_batch_dynamic": rebatched,
    "hide_weight_inputs": with_weights_hidden,
    "unique_node_names": with_unique_names,
    "set_ir_version": lambda model, _: edit.set_ir_version(edit.set_ir_version(model, 12), 11),
    "set_opset": lambda model, _: edit.set_opset(model, 23),
    "fold_fixed": lambda model, _: edit.fold(edit.set_input_shapes(model, {"x": [2, 4]})),
    "simplify_fixed": lambda model, _: edit.simplify(edit.set_input_shapes(model, {"x": [2, 4]})),
    "map_tensors": lambda model, _: edit.map_tensors(model, lambda tensor: tensor.numpy()),
    "cut": lambda model, _: edit.cut(model),
}


@pytest.fixture(scope="module")
def outputs():
    """`outputs(model, more)` for both conditions. `more(condition)` gives further inputs."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1

    def run(model, more=lambda condition: {}):
        assert lx.validate(model) == []
        session = onnxruntime.InferenceSession(lx.encode_model(model), options)
        feeds = (feed(condition) | more(condition) for condition in (False, True))
        wanted = [value.name for value in session.get_inputs()]
        return np.array([session.run(None, {name: f[name] for name in wanted}) for f in feeds])

    return run


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_edit_and_a_chain_of_them_keep_the_outputs(outputs, seed):
    chance, start = random.Random(seed), random_model(seed)
    expected, chained = outputs(start), start
    for change in EDITS.values():
        assert_close(outputs(change(start, chance)), expected)
    for name in chance.sample(sorted(EDITS), 4):
        chained = EDITS[name](chained, chance)
    assert_close(outputs(chained), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_two_parts_of_a_cut_compute_the_whole(outputs, seed):
    start = random_model(seed)
    middle = random.Random(seed).choice(start.graph.value_info).name
    first, second = edit.cut(start, outputs=[middle]), edit.cut(start, ["x", "z", "c", middle])
    between = outputs(first)
    found = outputs(second, lambda condition: {middle: between[int(condition)][0]})
    assert_close(found, outputs(start))


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_lowering_and_raising_keep_the_outputs(outputs, seed):
    def with_old_forms(node, b):
        y = b.op("Unsqueeze", b.op("Softmax", node.inputs[0], axis=0), axes=[0])
        return b.op("ReduceMean", y, axes=[0], keepdims=0)

    start = random_model(seed)
    lowered = edit.set_opset(start, 11)
    assert_close(outputs(lowered), outputs(start))
    old = edit.rewrite(lowered, with_old_forms, op_type=["Tanh", "Relu", "Neg"])
    assert_close(outputs(edit.set_opset(old, 21)), outputs(old))


def test_the_models_reuse_outer_names_in_subgraphs():
    def reuses(model):
        main, *others = walk(model)
        inner = (name for s in others if s.outer is main for name in s.index.defined_names())
        return any(map(main.index.defines, inner))

    assert sum(reuses(random_model(seed)) for seed in SEEDS) > len(SEEDS) / 2
