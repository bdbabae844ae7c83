"""Random attributes and chains of operators, at sizes that include 0 and 1, against onnxruntime."""

import os
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.infer import infer
from tests.infer.runtime import computed, faults, make_feeds, session
from tests.infer.sketch import END, Sketch

ARITHMETIC = ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]
ROUNDS = int(os.environ.get("LAZYONNX_FUZZ_INPUTS", 25))
SEED = int(os.environ.get("LAZYONNX_FUZZ_SEED", 0))


def size(sketch, rng, x):
    """A vector of one element, which is computed from the dims of `x`."""
    value = sketch.Gather(sketch.Shape(x), [rng.randrange(2)])
    for _ in range(rng.randrange(3)):
        other = [rng.choice([-3, -1, 1, 2, 3])]
        if rng.random() < 0.3:
            other = sketch.Add(sketch.Gather(sketch.Shape(x), [rng.randrange(2)]), [1])
        value = getattr(sketch, rng.choice(ARITHMETIC))(value, other)
    return value


def slices(sketch, rng):
    x = y = sketch.input("a,b")
    for _ in range(rng.randint(1, 2)):
        start, end = (
            size(sketch, rng, x) if rng.random() < 0.3 else [rng.choice([*range(-4, 5), END, -END])]
            for _ in range(2)
        )
        y = sketch.Slice(y, start, end, [rng.randrange(2)], [rng.choice([1, 1, 2, 3, -1, -2])])


def arithmetic(sketch, rng):
    x = sketch.input("a,b")
    left, right = size(sketch, rng, x), size(sketch, rng, x)
    test = getattr(sketch, rng.choice(["Equal", "Less", "GreaterOrEqual"]))(left, right)
    sketch.Range(
        *map(sketch.Squeeze, (sketch.Where(test, left, right), right)), rng.choice([1, 2, -2])
    )
    floats = sketch.Mul(sketch.Cast(left, to=1), [rng.choice([0.5, 2.0, 1.5])])
    if rng.random() < 0.5:
        floats = sketch.Div(floats, [rng.choice([1.0, 2.0, 3.0, 4.0])])
    sketch.Cast(getattr(sketch, rng.choice(["Floor", "Ceil", "Identity"]))(floats), to=7)


def broadcasts(sketch, rng):
    x = sketch.input("a,b")
    for _ in range(3):
        other = sketch.input(rng.choice(["a,b", "b,a", "c", "1,c", "3", "c,1,1"]))
        if rng.random() < 0.3:
            other = sketch.Slice(other, [rng.randrange(2)], [rng.choice([-1, 2, END])], [0])
        x = sketch.Add(x, other) if rng.random() < 0.7 else sketch.Expand(x, sketch.Shape(other))


def reshapes(sketch, rng):
    x = sketch.input("a,b,4")
    parts = [[-1], [0], [2], [4], size(sketch, rng, x), sketch.Shape(x, end=1)]
    y = sketch.Reshape(x, sketch.Concat(*rng.sample(parts, rng.randint(2, 3)), axis=0))
    sketch.Split(y, axis=rng.randrange(2), num_outputs=2, outputs=2)


def window(rng):
    attributes = {"kernel_shape": [rng.randint(1, 4)], "strides": [rng.randint(1, 3)]}
    attributes["dilations"] = [rng.choice([1, 1, 2])]
    if rng.random() < 0.5:
        return attributes | {"auto_pad": rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}
    return attributes | {"pads": [rng.randrange(attributes["kernel_shape"][0]) for _ in range(2)]}


def pools(sketch, rng):
    pool = getattr(sketch, rng.choice(["MaxPool", "AveragePool", "LpPool"]))
    x = sketch.input("1,1,a")
    for _ in range(rng.randint(1, 3)):
        x = pool(x, ceil_mode=int(rng.random() < 0.3), **window(rng))


def convolutions(sketch, rng):
    x = sketch.input("1,2,a")
    for op_type in rng.choices(["Conv", "ConvTranspose"], k=2):
        attributes = window(rng)
        if op_type != "Conv":
            attributes["output_padding"] = [rng.randrange(attributes["strides"][0])]
        weights = np.ones((2, 2, *attributes["kernel_shape"]), "f4")
        x = getattr(sketch, op_type)(x, weights, **attributes)


def resizes(sketch, rng):
    x, scales = sketch.input("a,b"), [0.5, 2.0, 1.5, 1 / 3, 0.7, 0.6, 0.1, 1.1, 3.0]
    x = sketch.Tile(x, [rng.choice([1, 10]), 3])
    sketch.Resize(x, None, rng.choices(scales, k=2))
    policy = rng.choice(["stretch", "not_larger", "not_smaller"])
    sketch.Resize(x, None, None, [rng.randint(1, 9), 5], keep_aspect_ratio_policy=policy)


def contents(sketch, rng):
    x = sketch.input("a,b")
    table = sketch.Reshape(sketch.Concat(sketch.Shape(x), [1, -2, 3, 4], axis=0), [2, 3])
    steps = [
        sketch.Transpose,
        lambda t: sketch.Slice(t, [-1], [-END], [rng.randrange(2)], [-1]),
        lambda t: sketch.Gather(t, [-1, 0], axis=rng.randrange(2)),
        lambda t: sketch.Concat(t, sketch.Neg(t), axis=rng.choice([0, 1, -1])),
        lambda t: sketch.Tile(t, [2, 1]),
        lambda t: sketch.Split(t, axis=rng.randrange(2), num_outputs=2, outputs=2)[1],
        lambda t: sketch.Mul(t, sketch.ReduceMax(t)),
        lambda t: sketch.Clip(t, 0, 3),
        lambda t: sketch.Mod(t, [-3], fmod=rng.randrange(2)),
    ]
    for step in rng.choices(steps, k=4):
        table = step(table)


def fixed(model, sizes):
    used = {dim for value in model.graph.inputs for dim in value.type.shape}
    return edit.set_dims(model, {name: sizes[name] for name in used & sizes.keys()})


@pytest.mark.parametrize(
    "build", [slices, arithmetic, broadcasts, reshapes, pools, convolutions, resizes, contents]
)
def test_no_dim_or_element_differs_from_onnxruntime(build, onnx):
    pytest.importorskip("onnxruntime")

    runs = 0
    for seed in range(SEED, SEED + ROUNDS):
        rng, sketch = random.Random(seed), Sketch()
        build(sketch, rng)
        model = sketch.model()
        try:
            runner = session(lx.encode_model(model))
        except Exception:
            continue
        symbolic = infer(model)
        for round in range(8):
            sizes = {name: rng.choice([0, 1, 1, 2, 3, 3, 6, 11]) for name in "abc"}
            if build is reshapes and sizes["a"] == sizes["b"] == 0:
                continue  # the manual's limit of two zeros
            try:
                values = computed(runner, make_feeds(model, sizes))
            except Exception:
                continue
            runs += 1
            for found in [symbolic, *([infer(fixed(model, sizes))] if round < 2 else [])]:
                problems = faults(found.graph, values) + found.contradictions
                assert problems == [], (seed, sizes, [dict(n.attributes) for n in sketch.nodes])
    assert runs >= ROUNDS
