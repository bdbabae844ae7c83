"""Sizes at which a plausible formula is wrong: empty, too small, or past what a type holds."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.infer import infer
from tests.infer.runtime import check, make_feeds
from tests.infer.sketch import Sketch, kind, single


@pytest.fixture
def s():
    return Sketch()


@pytest.fixture
def agree(onnx):
    pytest.importorskip("onnxruntime")
    return lambda model, *sizes: check(model, *(make_feeds(model, each) for each in sizes))


def contents(s, name):
    return infer(s.model()).graph[name].contents


def convolved_length(x):
    """A branch that can run only if `a - 2`, which it returns, is positive."""
    inner = Sketch()
    return inner.graph(inner.Shape(inner.Conv(x, np.ones((1, 1, 3), "f4")), start=2))


def test_what_a_branch_needs_of_a_size_is_not_assumed_outside_it(s, agree):
    x, other = s.input("1,1,a"), Sketch()
    otherwise = other.graph(other.Sub(other.Shape(x, start=2), [2]))
    either = s.If(s.Not(s.input("bool:")), then_branch=convolved_length(x), else_branch=otherwise)
    clamped = [s.Max(each, [0]) for each in (either, s.Sub(s.Shape(x, start=2), [2]))]
    assert [str(*contents(s, each)) for each in clamped] == ["max(0, a - 2)"] * 2
    agree(s.model(), {"a": 1})


def test_a_window_that_nearly_fits_has_one_output(s, agree):
    x = s.input("1,1,a")
    for _ in range(5):
        x = s.MaxPool(x, kernel_shape=[2], strides=[2])
    assert s.type_of(x) == "FLOAT [1, 1, max(1, a//32)]"
    agree(s.model(), {"a": 1}, {"a": 17}, {"a": 70})


def test_a_chain_of_overlapping_pools_stays_known(s, agree):
    x = s.input("1,1,a")
    for _ in range(4):
        x = s.MaxPool(s.Conv(x, np.ones((1, 1, 3), "f4")), kernel_shape=[3], strides=[2])
    assert not agree(s.model(), *({"a": size} for size in range(53, 100))).new_symbols


def test_a_window_that_is_too_wide_has_none(agree):
    model = single("AveragePool", "1,1,a", kernel_shape=[6], strides=[2])
    agree(model, *({"a": size} for size in range(3, 9)))


@pytest.mark.parametrize("source", ["6", "a,6", "3,a,2"])
def test_a_computed_zero_in_a_reshape_copies_a_dim(s, agree, source):
    x, size = s.input(source), s.Shape(s.input("a"))
    s.Reshape(x, s.Concat(*(([-1], size) if source == "a,6" else (size, [-1])), axis=0))
    agree(s.model(), {"a": 0}, {"a": 2})


def test_a_size_that_can_only_copy_a_zero_stays_plain(s):
    x = s.input("a,4,b,8")
    y = s.Reshape(x, s.Concat(s.Mul(s.Shape(x, end=1), [4]), [-1, 8], axis=0))
    assert s.type_of(y) == "FLOAT [4*a, b, 8]"


def test_an_unknown_entry_beside_a_zero_does_not_follow_from_the_others(s, agree):
    x = s.input("a,3")
    s.Reshape(x, s.Concat(s.Shape(x, end=1), s.input("int64:1"), axis=0))
    agree(s.model(), {"a": 0})


@pytest.mark.parametrize(("op_type", "flags"), [("Squeeze", {}), ("ReduceSum", {"keepdims": 0})])
def test_axes_that_are_not_known_may_repeat(agree, op_type, flags):
    agree(single(op_type, "2,1,4", "int64:2", **flags), {})


def stacking_loop(s, declared):
    x, body = s.input("a,3"), Sketch()
    _, going = map(body.input, ["int64:", "bool:"])
    graph = body.graph(body.Identity(going), body.Neg(x))
    if declared:
        row = lx.ValueInfo(graph.outputs[1].name, kind(declared))
        graph = graph.replace(outputs=[graph.outputs[0], row])
    return s.Loop(s.Gather(s.Shape(s.input("b")), 0), np.True_, body=graph)


@pytest.mark.parametrize(("declared", "expected"), [("a,3", "FLOAT [b, n0, 3]"), (None, "FLOAT")])
def test_a_loop_that_may_not_run_stacks_what_its_body_declares(s, agree, declared, expected):
    assert s.type_of(stacking_loop(s, declared)) == expected
    agree(s.model(), {"b": 0}, {"b": 3})


def test_a_float_size_over_itself_may_be_nan(s):
    size = s.Cast(s.Shape(s.input("a")), to=1)
    assert contents(s, s.Div(size, size)) is None


def test_arithmetic_that_overflows_at_ordinary_sizes_is_not_followed(s, agree):
    size = s.Shape(s.input("a"))
    s.Mul(s.Cast(size, to=6), np.array([2**30], "i4"))
    s.Cast(s.Add(size, [2**32]), to=6)
    s.Add(size, [2**63 - 1])
    s.Add(s.Cast(size, to=1), [2.0**25])
    agree(s.model(), {"a": 5})


def test_a_scale_that_float32_rounds_across_an_integer_gives_a_new_symbol(agree):
    model = single("Resize", "a", None, [15 / 16])
    assert agree(model, {"a": 2_236_977}).new_symbols == {"n0"}


def test_the_items_of_an_input_sequence_may_differ_under_one_name(s):
    items = s.input(lx.SequenceType(kind("a,3")))
    first, second = (s.SequenceAt(items, at) for at in (0, 1))
    assert (s.type_of(first), s.type_of(second)) == ("FLOAT [n0, 3]", "FLOAT [n1, 3]")


def test_a_type_that_no_file_can_hold_is_not_declared():
    model = single("Cast", "a", to=2**40)
    (output,) = lx.decode_model(lx.encode_model(edit.infer_shapes(model))).graph.outputs
    assert output.type is None


@pytest.mark.parametrize(("op_type", "attributes"), [("Concat", {"axis": 0}), ("Sum", {})])
def test_thousands_of_symbols_in_one_node_end(s, op_type, attributes):
    y = getattr(s, op_type)(*(s.input(f"a{at},3") for at in range(2000)), **attributes)
    assert s.type_of(y) == "FLOAT [n0, 3]"
