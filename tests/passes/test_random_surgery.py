"""Random models go through the edits that change their interface. onnxruntime is the judge."""

import random

import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.passes.test_random_models import assert_close, outputs  # noqa: F401
from tests.random_models import feed, random_model

# ruff: noqa: F811  (`outputs` is a fixture)

SEEDS = range(15)


def names(values):
    return [each.name for each in values]


@pytest.mark.parametrize("seed", SEEDS)
def test_an_added_output_is_what_a_cut_computes(outputs, seed):
    start = random_model(seed)
    middle = random.Random(seed).choice(start.graph.value_info).name
    bare = start.replace(graph=start.graph.replace(value_info=()))
    exposed = edit.remove_outputs(edit.add_outputs(bare, [middle]), names(start.graph.outputs))
    assert_close(outputs(exposed), outputs(edit.cut(start, outputs=[middle])))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_stages_of_a_split_compute_the_whole_in_turn_and_merged(run_model, outputs, seed):
    start = random_model(seed, 16)
    # Every value is an output, so that the graph can be split after any but the last.
    start = edit.add_outputs(start, names(start.graph.value_info))
    made = [node.outputs[0] for node in start.graph.nodes if node.outputs[0] in start.graph.outputs]
    first, second = edit.split(start, random.Random(seed).choice(made[:-1]))
    expected, wanted, values = outputs(start), names(start.graph.outputs), feed(True)
    for stage in (first, second):
        given = {name: values[name] for name in names(stage.graph.inputs)}
        values |= zip(
            names(stage.graph.outputs), run_model(lx.encode_model(stage), given), strict=True
        )
    assert_close([values[name] for name in wanted], expected[1])
    crossing = {name: name for name in names(first.graph.outputs) if name in second.graph.inputs}
    assert_close(outputs(edit.cut(edit.merge(first, second, crossing), outputs=wanted)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_two_merged_models_compute_one_after_the_other(outputs, seed):
    first, second = random_model(seed), random_model(seed + 100)
    between, kept = outputs(first), len(first.graph.outputs) - 1
    found = outputs(edit.merge(first, second, {first.graph.outputs[0].name: "x"}))
    assert_close(found[:, :kept], between[:, 1:])
    assert_close(found[:, kept:], outputs(second, lambda condition: {"x": between[+condition][0]}))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_replaced_value_acts_as_if_it_were_fed(outputs, seed):
    start = random_model(seed)
    middle = random.Random(seed).choice(start.graph.value_info).name
    expected = outputs(edit.cut(start, ["x", "z", "c", middle]), lambda _: {middle: feed(0)["z"]})
    assert_close(outputs(edit.replace_uses(start, {middle: "z"})), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_frozen_condition_acts_as_if_it_were_fed(outputs, seed):
    start = random_model(seed)
    assert_close(outputs(edit.freeze_inputs(start, {"c": True}))[0], outputs(start)[1])
