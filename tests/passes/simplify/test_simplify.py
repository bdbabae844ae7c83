"""`simplify`. onnxruntime must compute the same bits before and after."""

import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.graph.scopes import walk
from tests.edit.models import X, branch, call, constant, function, graph, matrix, model, value

CONDITION = value("c", (), lx.DataType.BOOL)
SIZES = [{"N": 2, "T": 3}, {"N": 1, "T": 1}, {"N": 0, "T": 3}, {"N": 2, "T": 0}]


def operators(simple):
    return " ".join(node.op_type for scope in walk(simple) for node in scope.body.nodes)


def built(build, shape=("N", "T", 4), opset=21):
    """The model of the nodes that `build(op)` adds after "x". `op` is that of a `Builder`."""
    ends = [value("x", shape)], [value("y", None)]
    start = lx.Model(graph([Node("Identity", ["x"], ["y"])], *ends), opsets={"": opset})
    start = edit.rewrite(start, lambda node, b: b.op("Neg", build(b.op)), force=True)
    return lx.decode_model(lx.encode_model(start))


def size(op, axis, of="x"):
    return op("Gather", op("Shape", of), [axis])


def reshape(op, source, *dims, **attributes):
    target = op("Concat", *([dim] if isinstance(dim, int) else dim for dim in dims), axis=0)
    return op("Reshape", source, target, **attributes)


def cut(op, source, axis, start, end=2**62, **steps):
    return op("Slice", source, starts=[start], ends=[end], axes=[axis], **steps)


def pick(op, sequence, *positions):
    return op("Sum", *(op("SequenceAt", sequence, np.array(at)) for at in positions))


@pytest.fixture(scope="module")
def assert_same():
    """Compares on each feed that the old model can run, and returns how many those are."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def check(old, new, feeds=None):
        assert {each.code for each in lx.validate(new)} <= {each.code for each in lx.validate(old)}
        for field in ("inputs", "outputs"):
            before, after = ([each.name for each in getattr(m.graph, field)] for m in (old, new))
            assert after == before
        before, after = (
            onnxruntime.InferenceSession(lx.encode_model(each), options) for each in (old, new)
        )
        shapes = ([s.get(dim, dim) for dim in old.graph.inputs[0].type.shape] for s in SIZES)
        compared = 0
        for feed in feeds or [{"x": matrix(0, shape)} for shape in shapes]:
            try:
                expected = before.run(None, feed)
            except Exception:
                continue
            for found, right in zip(after.run(None, feed), expected, strict=True):
                assert (found.shape, found.tobytes()) == (right.shape, right.tobytes())
            compared += 1
        return compared

    return check


KERNEL, HALF = np.round(matrix(1, (2, 3, 2))), np.float32(0.5)
# Each has the operators that are left before the last Neg.
CASES = {
    "Dropout": (lambda op: op("Dropout", "x", ratio=HALF), ""),
    "Cast": (lambda op: op("Cast", "x", to=1), ""),
    "Expand": (lambda op: op("Expand", "x", op("Shape", "x")), ""),
    "Expand to a higher rank": (lambda op: op("Expand", "x", [1, 1, 1, 1]), "Expand"),
    "Tile": (lambda op: op("Tile", "x", [1, 1, 1]), ""),
    "whole Slice": (lambda op: cut(op, "x", 1, 0), ""),
    "Slice that is whole for some sizes": (lambda op: cut(op, "x", 1, 0, 2), "Slice"),
    "reversing Slice": (lambda op: cut(op, "x", 2, -1, -9, steps=[-1]), "Slice"),
    "Slices of two axes": (lambda op: cut(op, cut(op, "x", 0, 1), -1, 1, steps=[2]), "Slice"),
    "Slices of one axis": (lambda op: cut(op, cut(op, "x", 2, 1), -1, 1), "Slice Slice"),
    "empty Pad": (lambda op: op("Pad", "x", pads=[0] * 6), ""),
    "Pad that shifts": (lambda op: op("Pad", "x", pads=[0, 0, 1, 0, 0, -1]), "Pad"),
    "single Split": (lambda op: op("Split", "x", axis=2, split=[4]), ""),
    "single Concat": (lambda op: op("Concat", "x", cut(op, "x", 2, 0, 0), axis=2), ""),
    "Concats": (
        lambda op: op("Concat", op("Concat", "x", op("Abs", "x"), axis=1), "x", axis=1),
        "Abs Concat",
    ),
    "Concats of two axes": (
        lambda op: op("Concat", op("Concat", "x", "x", axis=1), op("Tile", "x", [1, 2, 1]), axis=2),
        "Concat Tile Concat",
    ),
    "Transposes": (lambda op: op("Transpose", op("Transpose", "x"), perm=[1, 2, 0]), "Transpose"),
    "Transposes that cancel": (lambda op: op("Transpose", op("Transpose", "x")), ""),
    "Reshape": (lambda op: op("Reshape", "x", [0, 0, 4]), ""),
    "computed Reshape": (lambda op: reshape(op, "x", size(op, 0), size(op, 1), 2, 2), "Reshape"),
    "Reshape to rows": (
        lambda op: reshape(op, "x", op("Mul", size(op, 0), size(op, 1)), 4, allowzero=1),
        "Reshape",
    ),
    "Reshape whose -1 would fail beside a 0": (
        lambda op: reshape(op, "x", size(op, 0), op("Mul", size(op, 1), [4]), allowzero=1),
        "Shape Gather Gather Mul Concat Reshape",
    ),
    "Reshapes": (lambda op: op("Reshape", op("Flatten", "x"), [-1, 2]), "Reshape"),
    "Reshape that copies a dim of another": (
        lambda op: op("Reshape", op("Flatten", "x", axis=2), [0, 2, 2]),
        "Reshape",
    ),
    "Squeeze": (lambda op: op("Squeeze", op("Unsqueeze", "x", axes=[1]), axes=[1]), ""),
    "Unsqueezes": (
        lambda op: op("Unsqueeze", op("Unsqueeze", "x", axes=[-2]), axes=[0]),
        "Unsqueeze",
    ),
    "equal chains": (
        lambda op: op("Sub", *(op("Mul", op("Abs", "x"), HALF) for _ in "ab")),
        "Abs Mul Sub",
    ),
    "other attributes": (
        lambda op: op("Concat", *(op("LeakyRelu", "x", alpha=a) for a in (0.0, -0.0)), axis=0),
        "LeakyRelu LeakyRelu Concat",
    ),
    "equal sizes": (
        lambda op: op("Cast", op("Add", size(op, 0), size(op, 0, op("Abs", "x"))), to=1),
        "Shape Gather Add Cast",
    ),
    "sequence of sizes": (
        lambda op: pick(op, op("SplitToSequence", "x", [1, 2, 1], axis=2), 0, -1),
        "Split Sum",
    ),
    "sequence of one size": (
        lambda op: pick(op, op("SplitToSequence", "x", np.array(3), axis=-1), 1),
        "Split Sum",
    ),
    "sequence of rows": (
        lambda op: pick(op, op("SplitToSequence", "x", axis=2, keepdims=0), 3),
        "Split Squeeze Sum",
    ),
    "sequence of any length": (
        lambda op: pick(op, op("SplitToSequence", "x"), -1),
        "SplitToSequence SequenceAt Sum",
    ),
    "Pad before Conv": (
        lambda op: op("Conv", op("Pad", "x", pads=[0, 0, 1, 0, 0, 2]), KERNEL, pads=[1, 0]),
        "Conv",
    ),
    "Pad of some axes before Conv": (
        lambda op: op("Conv", op("Pad", "x", pads=[1, 2], axes=[-1]), KERNEL, auto_pad="VALID"),
        "Conv",
    ),
    **{
        f"{name} before Conv": (
            lambda op, pad=pad, conv=conv: op(
                "Conv", op("Pad", "x", **{"pads": [0, 0, 1, 0, 0, 1], **pad}), KERNEL, **conv
            ),
            "Pad Conv",
        )
        for name, pad, conv in [
            ("reflecting Pad", {"mode": "reflect"}, {}),
            ("Pad of halves", {"constant_value": HALF}, {}),
            ("Pad that crops", {"pads": [0, 0, -1, 0, 0, 1]}, {}),
            ("Pad of the batch", {"pads": [1, 0, 0, 0, 0, 0]}, {}),
            ("Pad and auto_pad", {}, {"auto_pad": "SAME_UPPER"}),
        ]
    },
}


@pytest.mark.parametrize("name", CASES)
def test_each_rule_leaves_these_operators(assert_same, name):
    build, left = CASES[name]
    start = built(build)
    simple = edit.simplify(start)
    assert operators(simple) == f"{left} Neg".strip()
    assert assert_same(start, simple)
    assert edit.simplify(simple) is simple


@pytest.mark.parametrize(
    ("opset", "build", "left"),
    [
        (7, lambda op: op("Dropout", "x", ratio=0.5), ""),
        (7, lambda op: cut(op, cut(op, "x", 0, 1), 2, 1), "Slice"),
        (7, *CASES["Pad before Conv"]),
        (11, *CASES["Unsqueezes"]),
        (11, *CASES["sequence of rows"]),
    ],
)
def test_new_nodes_have_the_form_of_the_models_opset(assert_same, opset, build, left):
    start = built(build, opset=opset)
    simple = edit.simplify(start)
    assert operators(simple) == f"{left} Neg".strip() and simple.opsets == start.opsets
    assert assert_same(start, simple)


@pytest.mark.parametrize(
    "draw",
    [
        lambda op: op("RandomNormalLike", "x"),
        lambda op: op("Bernoulli", "x"),
        lambda op: op("Dropout", "x", HALF, np.array(True)),
        lambda op: op("Custom", "x", domain="other"),
    ],
)
def test_nodes_that_may_be_random_stay_apart(draw):
    start = built(lambda op: op("Sub", draw(op), draw(op)))
    assert operators(edit.simplify(start)) == operators(start)


def test_a_dropout_stays_if_its_mask_is_used():
    mask = value("mask", dtype=lx.DataType.BOOL)
    start = model([Node("Dropout", ["x"], ["y", "mask"])], outputs=["y", mask])
    assert edit.simplify(start) is start


@pytest.mark.parametrize("shape", [(4,), (200, 1, 4)])
def test_equal_constants_become_one_initializer_but_for_a_default(assert_same, shape):
    same, other = matrix(0, shape), matrix(0, shape)
    other.flat[1] += 1
    nodes = [constant("k", same), Node("Sum", ["x", "k", "a", "b", "other", "default"], ["y"])]
    weights = {"a": same, "b": same, "other": other, "default": same}
    start = model(nodes, ["x", value("default", shape)], [value("y", None)], weights)
    simple = edit.simplify(start)
    assert [node.inputs for node in simple.graph.nodes] == [("x", *"aaa", "other", "default")]
    assert [*simple.graph.initializers] == ["a", "other", "default"]
    assert assert_same(start, simple, [{"x": X}, {"x": X, "default": other}]) == 2


def test_equal_outputs_keep_their_names(assert_same):
    nodes = [Node("Abs", ["x"], ["y"]), Node("Abs", ["x"], ["z"]), Node("Dropout", ["x"], ["w"])]
    start = model(nodes, outputs="yzw")
    simple = edit.simplify(start)
    assert operators(simple) == "Abs Identity Identity"
    assert assert_same(start, simple)


def test_dims_of_one_name_are_not_taken_for_equal(assert_same):
    nodes = [Node("Shape", ["z"], ["shape"]), Node("Expand", ["x", "shape"], ["y"])]
    start = model(nodes, "xz")
    assert assert_same(start, edit.simplify(start), [{"x": X[:1], "z": X}])


def test_subgraphs_and_functions_are_simplified(assert_same):
    def twice(source, result):
        nodes = [Node("Transpose", [source], ["t"]), Node("Transpose", ["t"], ["u"])]
        nodes += [constant("j", HALF), constant("k", HALF)]
        nodes += [Node("Mul", ["u", "j"], ["a"]), Node("Mul", [source, "k"], ["b"])]
        return [*nodes, Node("Add", ["a", "b"], [result])]

    side = graph(twice("h", "r"), outputs="r")
    nodes = [call("F", "x", "h"), branch("c", "y", side, side)]
    start = model(nodes, ["x", CONDITION], functions=[function("F", twice("in", "out"))])
    simple = edit.simplify(start)
    assert operators(simple) == "F If Mul Add Mul Add Constant Mul Add"
    assert assert_same(start, simple, [{"x": X, "c": np.array(c)} for c in (False, True)]) == 2


def test_a_subgraph_may_pick_from_an_outer_sequence_twice(assert_same):
    picks = [Node("SequenceAt", ["parts", "at"], [name]) for name in "ab"]
    side = graph([*picks, Node("Add", ["a", "b"], ["r"])], outputs=[value("r", None)])
    nodes = [Node("SplitToSequence", ["x"], ["parts"], attributes={"axis": 1})]
    nodes.append(branch("c", "y", side, side))
    start = model(nodes, ["x", CONDITION], [value("y", None)], {"at": np.array(2)})
    simple = edit.simplify(start)
    assert operators(simple) == "Split If Add Add"
    assert assert_same(start, simple, [{"x": X, "c": np.array(True)}])


def test_a_model_with_training_graphs_is_refused():
    start = model([Node("Neg", ["x"], ["y"])]).replace(training_info=[lx.TrainingInfo()])
    with pytest.raises(edit.EditError, match="training graphs"):
        edit.simplify(start)


def test_many_nodes_can_read_merged_weights():
    count = 5000
    nodes = [Node("Add", [f"v{n}", f"w{n}"], [f"v{n + 1}"], name=f"n{n}") for n in range(count)]
    weights = {f"w{n}": np.float32(n % 2) for n in range(count)}
    simple = edit.simplify(model(nodes, ["v0"], [f"v{count}"], weights))
    assert [*simple.graph.initializers] == ["w0", "w1"]
    expected = [node.replace(inputs=[f"v{n}", f"w{n % 2}"]) for n, node in enumerate(nodes)]
    assert [*simple.graph.nodes] == expected


def test_the_command_prints_the_counts(cli, tmp_path):
    lx.save(built(CASES["Transposes"][0]), path := tmp_path / "m.onnx")
    outcome = cli("edit", path, "-o", path, "--simplify")
    assert outcome.status == 0 and operators(lx.open(path)) == "Transpose Neg"
    rows = [line.split() for line in outcome.out.splitlines()]
    assert rows[1:] == [["Transpose", "2", "1"], ["all", "nodes", "3", "2"]]


def random_chain(op, chance):
    """Nodes that move elements about, each valid for the rank that the one before it gives."""
    x, rank = "x", 3
    for _ in range(chance.randint(2, 7)):
        axis, kind = chance.randrange(-rank, rank), chance.randrange(9)
        if kind == 0:
            x = op("Transpose", x, perm=chance.sample(range(rank), rank))
        elif kind == 1:
            x, rank = op("Unsqueeze", x, axes=[axis]), rank + 1
        elif kind == 2:
            x, rank = op("Flatten", x, axis=axis), 2
        elif kind == 3:
            start, end = chance.choice([0, 0, 1, -1]), chance.choice([2**62, 2**62, 4, -1, -9])
            x = cut(op, x, axis, start, end, steps=[chance.choice([1, 1, 2, -1])])
        elif kind == 4:
            x = op("Concat", x, cut(op, x, axis, 0, chance.choice([0, 1])), axis=axis)
        elif kind == 5:
            x = op("Expand", x, chance.choice([[1], op("Shape", x)]))
        else:
            dims = [size(op, at, x) for at in range(rank)]
            if kind == 6:
                chance.shuffle(dims)
            elif kind == 7 and rank > 1:
                at = chance.randrange(rank - 1)
                dims[at : at + 2] = [chance.choice([-1, op("Mul", *dims[at : at + 2])])]
            else:
                dims.insert(chance.randint(0, rank), 1)
            allowzero = 0 if -1 in dims else chance.randrange(2)
            x, rank = reshape(op, x, *dims, allowzero=allowzero), len(dims)
    return x


@pytest.mark.filterwarnings("ignore:the model cannot run")
def test_random_chains_keep_their_bits_at_every_size(assert_same):
    compared = spared = 0
    for seed in range(100):
        chance = random.Random(seed)
        shape = chance.choice([("N", "T", 4), ("N", 1, "T"), (2, "T", 4), (2, 3, 4)])
        start = built(lambda op, chance=chance: random_chain(op, chance), shape)
        try:
            simple = edit.simplify(start)
        except edit.EditError:
            continue  # the chain cannot run
        compared += assert_same(start, simple)
        spared += len(edit.fold(start).graph.nodes) - len(simple.graph.nodes)
    assert compared > 250 and spared > 250


def test_a_reshape_that_allows_zero_still_runs_on_an_empty_batch(assert_same):
    start = built(lambda op: reshape(op, "x", size(op, 0), -1, allowzero=1))
    simple = edit.simplify(start)
    assert "Shape" in operators(simple)
    assert_same(start, simple)
