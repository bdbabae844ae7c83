"""Whole graphs: computed shapes, declarations, subgraphs, functions and sequences."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.graph.scopes import walk
from lazyonnx.infer import UNKNOWN, infer, operators, symbol
from tests.infer.runtime import check, make_feeds
from tests.infer.sketch import END, MICROSOFT, Sketch, kind, single

MALFORMED = operators.MALFORMED


@pytest.fixture
def s():
    return Sketch()


def test_a_computed_reshape_resolves(s):
    x = s.input("batch,seq,8")
    dims = s.Shape(x)
    rows = s.Mul(s.Gather(dims, 0), s.Gather(dims, 1))
    target = s.Concat(s.Unsqueeze(rows, [0]), [2, 4], axis=0)
    y = s.Reshape(x, target)
    assert infer(s.model()).graph[target].contents == (symbol("batch") * symbol("seq"), 2, 4)
    assert s.type_of(y) == "FLOAT [batch*seq, 2, 4]"


def test_the_expand_that_pytorch_writes_resolves(s):
    target = s.Concat(s.Shape(s.input("a,b")), [-1], axis=0)
    target = s.Where(s.Equal(target, [-1]), [1], target)
    assert s.type_of(s.Expand(s.input("1,1,4"), target)) == "FLOAT [a, b, 4]"


def test_a_size_that_is_scaled_as_a_float_and_rounded_stays_known(s):
    sizes = s.Cast(s.Shape(s.input("a,9")), to=1)
    down, up = s.Mul(sizes, [0.5]), s.Ceil(s.Div(sizes, [3.0]))
    shapes = [s.type_of(s.ConstantOfShape(s.Cast(each, to=7))) for each in (down, up)]
    assert shapes == ["FLOAT [a//2, 4]", "FLOAT [(a + 2)//3, 3]"]


def test_a_roll_keeps_its_dim(s):
    x = s.input("a")
    assert (
        s.type_of(s.Concat(s.Slice(x, [-3], [END]), s.Slice(x, [0], [-3]), axis=0)) == "FLOAT [a]"
    )


def test_a_convolution_is_known_to_give_something_but_only_in_its_own_model(s):
    convolved = s.Conv(s.input("1,1,a"), s.input("1,1,3"))
    assert s.type_of(s.Slice(convolved, [0], [-1], [2])) == "FLOAT [1, 1, a - 3]"
    other = Sketch()
    assert other.type_of(other.Slice(other.input("a"), [0], [-3])) == "FLOAT [max(0, a - 3)]"


def test_each_size_that_depends_on_values_has_its_own_symbol(s):
    found = [s.NonZero(s.input("n0")) for _ in range(2)]
    assert s.type_of(s.Concat(*found, axis=1)) == "INT64 [1, n1 + n2]"


@pytest.mark.parametrize("dim", [None, -1, "?", "None"])
def test_dims_without_names_are_not_taken_to_be_equal(s, dim):
    x = s.input(lx.TensorType(lx.DataType.FLOAT, [dim, dim, 3]))
    same = s.Equal(s.Shape(x, end=1), s.Shape(x, start=1, end=2))
    assert infer(s.model()).graph[same].contents is None
    assert s.type_of(s.Relu(x)) == "FLOAT [?, ?, 3]"


def test_an_initializer_that_is_an_input_is_only_a_default(s):
    s.weights["target"] = np.array([2, 3])
    y = s.Reshape(s.input("6"), s.input("int64:2", "target"))
    assert s.type_of(y) == "FLOAT [n0, n1]"
    assert infer(s.model(ir_version=3)).graph[y].shape == (2, 3)


def test_an_absent_data_file_stops_only_what_needs_it(s, tmp_path):
    y = s.MatMul(s.input("a,4"), np.ones((4, 300), "f4"))
    z = s.Reshape(y, "target")
    where = {"external_data": {"location": "data"}, "data_location": 1}
    s.weights["target"] = lx.Tensor("target", lx.DataType.INT64, [2], **where)
    (tmp_path / "data").write_bytes(np.array([-1, 2], "<i8").tobytes())
    (tmp_path / "m.onnx").write_bytes(lx.encode_model(s.model()))
    assert str(infer(lx.open(tmp_path / "m.onnx")).graph[z]) == "FLOAT [150*a, 2]"
    (tmp_path / "data").unlink()
    found = infer(lx.open(tmp_path / "m.onnx")).graph
    assert (str(found[y]), str(found[z])) == ("FLOAT [a, 300]", "FLOAT [n0, n1]")


def test_equal_nodes_with_other_constants_have_other_shapes(s):
    x = s.input("12")
    outputs = [s.Reshape(x, [rows, -1]) for rows in (2, 3, 2)]
    found = infer(lx.decode_model(lx.encode_model(s.model()))).graph
    assert [found[name].shape for name in outputs] == [(2, 6), (3, 4), (2, 6)]


def test_nodes_out_of_order_are_inferred(s):
    y = s.Transpose(s.Relu(s.input("a,3")))
    s.nodes.reverse()
    assert s.type_of(y) == "FLOAT [3, a]"


def test_an_unknown_operator_stops_only_what_depends_on_it(s):
    x = s.input("a,3")
    after, beside = s.Relu(s.Mystery(x, domain="custom")), s.Relu(x)
    assert (s.type_of(after), s.type_of(beside)) == ("untyped", "FLOAT [a, 3]")


def test_an_opset_from_the_future_is_not_guessed_at():
    model = single("Relu", "a", opset=99)
    assert infer(model).graph[model.graph.outputs[0].name] == UNKNOWN


@pytest.mark.parametrize("attributes", [{"strides": [0]}, {"strides": "x"}, {"pads": [1]}])
def test_senseless_attributes_leave_the_shape_unknown(attributes, monkeypatch):
    monkeypatch.setattr(operators, "MALFORMED", MALFORMED)
    model = single("MaxPool", "1,1,8", kernel_shape=[2], **attributes)
    assert str(infer(model).graph[model.graph.outputs[0].name]) == "FLOAT"


def test_a_declaration_carries_inference_past_an_unknown_operator(s):
    x = s.input("a,3")
    y = s.Transpose(s.declare(s.Mystery(x, domain="custom"), "2*a,5"))
    assert infer(s.model()).graph[y].shape == (5, 2 * symbol("a"))
    assert s.type_of(y, declarations=False) == "untyped"
    assert s.type_of(y, inputs={x: kind("4,3")}) == "FLOAT"


@pytest.mark.parametrize("batch", ["4", "a"])
def test_once_one_declaration_is_stale_no_declared_shape_is_believed(s, batch):
    x = s.input(f"{batch},3")
    y = s.Relu(s.declare(s.Mystery(x, domain="custom"), "1,5"))
    stale = s.declare(s.Relu(x), "1,3")
    assert (s.type_of(stale), s.type_of(y)) == (f"FLOAT [{batch}, 3]", "FLOAT")


def test_a_declaration_with_the_symbol_of_another_input_is_stale(s):
    x, _ = s.input("a"), s.input("b")
    y = s.declare(s.Mystery(x, domain="custom"), "b")
    s.declare(s.Relu(x), "b")
    assert s.type_of(y) == "FLOAT"


def test_the_types_of_inputs_can_be_overridden(s):
    y = s.Transpose(s.input("a,3", "x"))
    assert s.type_of(y, inputs={"x": kind("float16:5,b")}) == "FLOAT16 [b, 5]"
    with pytest.raises(KeyError, match="no input named 'z'"):
        infer(s.model(), inputs={"z": kind("1")})


def branch(op_type, *inputs, **attributes):
    inner = Sketch()
    return inner.graph(getattr(inner, op_type)(*inputs, **attributes))


def test_an_if_has_what_its_branches_share(s):
    x = s.input("a,3")
    branches = {"then_branch": branch("Relu", x), "else_branch": branch("Tile", x, [2, 1])}
    assert s.type_of(s.If(s.input("bool:"), **branches)) == "FLOAT [n0, 3]"
    known = s.If(s.Equal(s.Shape(x, start=1), [4]), **branches)
    assert s.type_of(known) == "FLOAT [2*a, 3]"


def test_a_branch_that_cannot_be_taken_is_no_contradiction(s):
    x = s.input("a,3")
    branches = {"then_branch": branch("Squeeze", x, [1]), "else_branch": branch("Relu", x)}
    s.If(s.Equal(s.Shape(x, start=1), [1]), **branches)
    assert infer(s.model()).contradictions == []
    s.If(s.input("bool:"), **branches)
    (found,) = infer(s.model()).contradictions
    assert found.conditional and found.where == "graph.node[3].attribute[1].g.node[0]"


def growing_loop(s):
    x, body = s.input("a,3"), Sketch()
    _, going, grown, kept = map(body.input, ["int64:", "bool:", "*", "*"])
    outputs = [body.Identity(going), body.Concat(grown, x, axis=0), body.Relu(kept), body.Neg(x)]
    trips = s.Gather(s.Shape(s.input("b")), 0)
    return s.Loop(s.Add(trips, 1), np.True_, x, x, body=body.graph(*outputs), outputs=3)


def test_a_loop_keeps_only_the_dims_that_its_body_preserves(s):
    grown, kept, stacked = growing_loop(s)
    found = infer(s.model())
    assert found.graph[grown].shape[0].name in found.new_symbols
    assert (s.type_of(kept), s.type_of(stacked)) == ("FLOAT [a, 3]", "FLOAT [b + 1, a, 3]")
    _, inner = walk(s.model())
    assert str(found.of(inner)[inner.body.outputs[2].name]) == "FLOAT [a, 3]"


def test_a_counter_in_a_loop_is_not_taken_for_its_first_value(s):
    body = Sketch()
    _, going, count = map(body.input, ["int64:", "bool:", "int64:1"])
    graph = body.graph(body.Identity(going), body.Add(count, [1]))
    final = s.Loop(s.input("int64:"), None, [1], body=graph)
    found = infer(s.model()).graph[final]
    assert (found.shape, found.contents) == ((1,), None)


def test_a_scan_stacks_what_its_body_gives(s):
    body = Sketch()
    total = body.Add(body.input("*"), body.input("*"))
    graph = body.graph(total, body.Unsqueeze(total, [0]))
    attributes = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [-1]}
    state, rows = s.Scan(s.input("a"), s.input("a,b"), body=graph, outputs=2, **attributes)
    assert (s.type_of(state), s.type_of(rows)) == ("FLOAT [a]", "FLOAT [1, a, b]")


def test_deeply_nested_loops_end(s):
    x, graph = s.input("a"), None
    for _ in range(30):
        body = Sketch()
        _, going, state = map(body.input, ["int64:", "bool:", "*"])
        grown = body.Concat(state, x, axis=0)
        graph = body.graph(going, body.Loop(None, going, x, body=graph) if graph else grown)
    assert s.type_of(s.Loop(None, np.True_, x, body=graph)).startswith("FLOAT")


def test_a_sequence_keeps_the_shape_of_each_item(s):
    items = s.SequenceInsert(s.SequenceEmpty(), s.input("a,3"))
    items = s.SequenceInsert(items, s.input("b,3"), 0)
    assert s.type_of(s.SequenceAt(items, -1)) == "FLOAT [a, 3]"
    assert s.type_of(s.ConcatFromSequence(items, axis=0)) == "FLOAT [a + b, 3]"
    assert s.type_of(s.SequenceAt(items, s.input("int64:"))) == "FLOAT [n0, 3]"


def function(name, nodes, inputs=("p",), **fields):
    return lx.Function(name, nodes, inputs, ["q"], domain="custom", opsets={"": 21}, **fields)


def test_each_call_of_a_function_has_its_own_types_and_attributes(s):
    axis = lx.Attribute("axis", type=lx.AttributeType.INT, ref_attr_name="at")
    node = lx.Node("Concat", ["p", "p"], ["q"], attributes=[axis])
    twice = function("Twice", [node], attribute_defaults={"at": 0})
    first = s.Twice(s.input("a,3"), domain="custom")
    second = s.Twice(s.input("int64:a,3"), at=1, domain="custom")
    found = infer(model := s.model(functions=[twice]))
    assert [str(found.graph[y]) for y in (first, second)] == ["FLOAT [2*a, 3]", "INT64 [a, 6]"]
    inside = found.of([*walk(model)][1])
    assert (str(inside["p"]), str(inside["q"])) == ("[a, 3]", "[?, ?]")


def test_an_input_that_a_call_omits_is_omitted_in_the_function(s):
    total = function("Total", [lx.Node("ReduceSum", ["p", "axes"], ["q"])], ["p", "axes"])
    x = s.input("a,3")
    outputs = s.Total(x, domain="custom"), s.Total(x, [1], domain="custom")
    found = infer(s.model(functions=[total])).graph
    assert [str(found[y]) for y in outputs] == ["FLOAT [1, 1]", "FLOAT [a, 1]"]


def test_a_function_that_calls_itself_is_unknown(s):
    again = function("Again", [lx.Node("Again", ["p"], ["q"], domain="custom")])
    y = s.Again(s.input("a"), domain="custom")
    assert infer(s.model(functions=[again])).graph[y] == UNKNOWN


def decoder(s):
    """Attention over a cache, written out as an exporter would."""
    x, past = s.input("batch,seq,8"), s.input("batch,2,past,4")
    mask = s.input("batch,total")
    heads = s.Reshape(x, s.Concat(s.Shape(x, end=2), [2, 4], axis=0))
    new = s.Transpose(heads, perm=[0, 2, 1, 3])
    present = s.Concat(past, new, axis=2)
    before, after = (s.Gather(s.Shape(each), 2) for each in (past, present))
    positions = s.Unsqueeze(s.Range(before, after, 1), [1])
    causal = s.Cast(s.LessOrEqual(s.Range(0, after, 1), positions), to=1)
    scores = s.Mul(s.MatMul(new, s.Transpose(present, perm=[0, 1, 3, 2])), causal)
    mixed = s.MatMul(s.Softmax(s.Add(scores, s.Unsqueeze(mask, [1, 2]))), present)
    return present, scores, s.Reshape(s.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def test_a_decoder_with_a_cache_has_every_dim(s):
    assert [s.type_of(name) for name in decoder(s)] == [
        "FLOAT [batch, 2, past + seq, 4]",
        "FLOAT [batch, 2, seq, past + seq]",
        "FLOAT [batch, seq, 8]",
    ]


@pytest.mark.parametrize("build", [decoder, growing_loop])
def test_onnxruntime_agrees_on_a_decoder_and_a_loop(s, build, onnx):
    pytest.importorskip("onnxruntime")
    model = s.model(*build(s))
    steps = [{"seq": 5, "past": 0, "total": 5, "b": 1}, {"seq": 1, "past": 5, "total": 6, "b": 4}]
    check(model, *(make_feeds(model, sizes) for sizes in steps))


@pytest.mark.parametrize("packed", [False, True])
def test_grouped_attention_has_a_cache_that_grows_or_is_shared(s, packed, onnx):
    pytest.importorskip("onnxruntime")
    given = [s.input("1,seq,32"), None, None]
    if not packed:
        given = [s.input("1,seq,16"), s.input("1,seq,8"), s.input("1,seq,8")]
    caches = [s.input("1,1,past,8") for _ in range(2)]
    total = s.Cast(s.Shape(s.input("total")), to=6)
    lengths = s.Sub(total, np.array([1], "i4")), s.Squeeze(total)
    attributes = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3, "domain": MICROSOFT}
    y, keys, _ = s.GroupQueryAttention(*given, *caches, *lengths, **attributes)
    assert (s.type_of(y), s.type_of(keys)) == (
        "FLOAT [1, seq, 16]",
        "FLOAT [1, 1, max(past, total), 8]",
    )
    steps = [(3, 0, 3), (1, 3, 4), (1, 16, 4)]
    sizes = [dict(zip(["seq", "past", "total"], step, strict=True)) for step in steps]
    check(s.model(), *(make_feeds(s.model(), each) for each in sizes))


def test_chains_that_double_a_rank_or_nest_a_type_end(s):
    indices = inner = s.input("int64:1,1")
    for _ in range(1100):
        indices, inner = s.Gather(indices, indices), s.Optional(inner)
    assert s.type_of(indices) == "INT64"
