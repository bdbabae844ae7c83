"""`set_opset`. onnxruntime must compute the same before and after."""

from itertools import pairwise

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.passes.set_opset import steps
from lazyonnx.schema import NEWEST, meaning, operator_names, schema_versions
from tests.edit.models import branch, constant, graph, matrix, reread, value

IMAGE, CUBE, ROWS = matrix(0, (1, 2, 5, 7)), matrix(1, (2, 3, 4)), matrix(2, (3, 4))
INTS, FLOAT, INT = lx.AttributeType.INTS, lx.AttributeType.FLOAT, lx.AttributeType.INT


def floats(*values):
    return np.array(values, "f4")


class Case:
    """One node. Its first input is fed, or all with `fed`. `ranked=False` declares no shapes."""

    def __init__(self, op_type, opset, *arrays, outputs=1, fed=1, ranked=True, **attributes):
        given = {f"in{at}": each for at, each in enumerate(arrays) if each is not None}
        inputs = ["" if each is None else f"in{at}" for at, each in enumerate(arrays)]
        self.feed, self.opset = dict([*given.items()][:fed]), opset
        self.node = Node(op_type, inputs, [f"out{at}" for at in range(outputs)], name="node")
        self.node = self.node.replace(attributes=attributes)
        declared = [
            value(name, each.shape if ranked else None, lx.Tensor.from_array(each).dtype)
            for name, each in self.feed.items()
        ]
        weights = {name: each for name, each in given.items() if name not in self.feed}
        body = graph([self.node], declared, map(lx.ValueInfo, self.node.outputs), weights)
        self.model = reread(lx.Model(body, opsets={"": opset}))

    def __repr__(self):
        return f"{self.node.op_type}-{self.opset}"


@pytest.fixture
def assert_same(run_model):
    def check(old, new, feed):
        assert {each.code for each in lx.validate(new)} <= {each.code for each in lx.validate(old)}
        expected, found = (run_model(lx.encode_model(each), feed) for each in (old, new))
        for right, got in zip(expected, found, strict=True):
            np.testing.assert_allclose(got, right, rtol=1e-5, atol=1e-6, strict=True)

    return check


def running_sum():
    nodes = [
        Node("Add", ["sum", "next"], ["new"]),
        Node("Clip", ["new"], ["seen"], attributes={"min": 0.0}),
    ]
    ends = ([value(name, [4]) for name in names] for names in (["sum", "next"], ["new", "seen"]))
    return graph(nodes, *ends)


NO_FLOATS, POSITIVE = floats(), np.abs(CUBE[0]) + 1
TF = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
REDUCTIONS = [name for name in operator_names("") if name.startswith("Reduce")]
RAISED = [
    *(Case(name, 11, np.abs(CUBE), axes=[-1, 0], keepdims=0) for name in REDUCTIONS),
    Case("ReduceSum", 7, CUBE),
    *(Case(name, 7, CUBE) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    Case("Softmax", 11, CUBE, axis=0),
    Case("Softmax", 11, CUBE, axis=-2, ranked=False),
    Case("Softmax", 11, ROWS, ranked=False),
    Case("Softmax", 11, ROWS[:, :, None, None]),
    Case("Softmax", 11, CUBE[:0]),
    Case("Squeeze", 7, IMAGE, axes=[0]),
    Case("Squeeze", 7, IMAGE),
    Case("Unsqueeze", 7, ROWS, axes=[0, 3]),
    Case("Split", 7, ROWS, outputs=2, split=[1, 2]),
    Case("Split", 7, ROWS, outputs=2, axis=1),
    Case("Slice", 7, CUBE, starts=[1], ends=[3], axes=[2]),
    Case("Slice", 9, CUBE, starts=[1, -2], ends=[9, 9]),
    Case("TopK", 7, ROWS, outputs=2, k=2),
    Case("Clip", 7, ROWS, max=0.5),
    Case("Clip", 7, ROWS, min=-0.25, max=0.5),
    Case("Pad", 7, ROWS, pads=[1, 0, 0, 2], value=1.5),
    Case("Pad", 7, ROWS.astype("f8"), pads=[1, 0, 0, 2], value=0.1),
    Case("Pad", 7, ROWS, pads=[1, 0, 0, 2], mode="reflect"),
    Case("Dropout", 7, ROWS, ratio=0.25),
    Case("Scatter", 9, ROWS, np.array([[1, 3]]), floats([8, 9]), axis=1),
    Case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.7]),
    Case("Upsample", 9, IMAGE, floats(1, 1, 2.5, 3), mode="linear"),
    Case("Upsample", 9, IMAGE, floats(1, 1, 2.5, 3), fed=2),
    *(
        Case("Resize", 10, IMAGE, floats(1, 1, *scales), mode=mode, fed=fed)
        for scales in ((1.7, 3), (0.6, 0.45), (0.6, 2.3))
        for mode, fed in (("nearest", 1), ("nearest", 2), ("linear", 1))
    ),
    Case("Resize", 11, IMAGE, NO_FLOATS, NO_FLOATS, np.array([1, 2, 9, 4])),
    Case("Resize", 11, IMAGE, NO_FLOATS, floats(1, 1, 0.5, 2.4), nearest_mode="floor", **TF),
    Case("BatchNormalization", 7, CUBE, *POSITIVE.T, spatial=1),
    Case("BatchNormalization", 7, CUBE, *(POSITIVE + n for n in range(4)), spatial=0),
    Case("RoiAlign", 10, IMAGE, floats([0.5, 1, 4, 1.5]), np.array([0]), output_height=2),
    Case("GridSample", 16, IMAGE, matrix(3, (1, 3, 3, 2)) / 2, mode="bicubic"),
    Case("GridSample", 16, IMAGE, matrix(3, (1, 3, 3, 2)) / 2),
    Case("DFT", 17, CUBE[..., None]),
    Case("DFT", 17, CUBE[..., None], axis=2),
    Case("MaxPool", 10, IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    Case(
        "Scan",
        8,
        None,
        CUBE[:, 0],
        CUBE,
        outputs=2,
        fed=2,
        body=running_sum(),
        num_scan_inputs=1,
        directions=[1],
    ),
    Case("LayerNormalization", 11, ROWS, ROWS[0]),
    Case("SimplifiedLayerNormalization", 14, ROWS, ROWS[0]),
]


@pytest.mark.parametrize("case", RAISED, ids=repr)
def test_a_raised_node_computes_the_same(assert_same, case):
    for target in (9, 11, 13, 18, 21):
        if target > case.opset:
            raised = edit.set_opset(case.model, target)
            assert raised.opsets == {"": target}
            assert_same(case.model, raised, case.feed)
            assert "node" in [node.name for node in raised.graph.nodes]


def test_group_normalization_gets_a_scale_for_each_channel(run_model):
    x, scale, bias = matrix(0, (2, 6, 3)), floats(2, 3), floats(-1, 1)
    raised = edit.set_opset(Case("GroupNormalization", 18, x, scale, bias, num_groups=2).model, 21)
    groups = x.reshape(2, 2, 9)
    normal = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(x.shape)
    np.testing.assert_allclose(
        run_model(lx.encode_model(raised), {"in0": x})[0], expected, atol=1e-3
    )


@pytest.mark.parametrize(
    "case",
    [
        Case("HammingWindow", 17, np.array(9)),
        Case("Clip", 7, np.array([-1e300, 0, 1e300]), max=1.0),
    ],
    ids=repr,
)
def test_old_defaults_are_kept_where_only_the_reference_can_tell(onnx, case):
    from onnx.reference import ReferenceEvaluator

    models = (lx.encode_model(each) for each in (case.model, edit.set_opset(case.model, 29)))
    old, new = (ReferenceEvaluator(each).run(None, case.feed)[0] for each in models)
    np.testing.assert_allclose(new, old, rtol=1e-5)


def test_nodes_that_need_no_change_are_left_as_they_are():
    for case in (
        Case("Softmax", 11, ROWS),
        Case("Softmax", 11, CUBE, axis=2),
        Case("Relu", 7, ROWS),
    ):
        raised = edit.set_opset(case.model, 21)
        assert [*raised.graph.nodes] == [case.node] and raised.ir_version == 10
        assert edit.set_opset(raised, 21) is raised


def test_a_softmax_over_an_empty_axis_keeps_its_shape(assert_same):
    case = Case("Softmax", 11, CUBE[:, :, :0])
    assert_same(case.model, edit.set_opset(case.model, 14), case.feed)


def test_an_unused_mask_goes(assert_same):
    body = graph([Node("Dropout", ["x"], ["y", "mask"])], "x", "y", value_info=[value("mask")])
    old = lx.Model(body, opsets={"": 7})
    assert_same(old, edit.set_opset(old, 13), {"x": ROWS})


def test_nodes_that_are_alike_are_each_judged_by_their_own_values(assert_same):
    nodes = [Node("Softmax", ["rows"], ["a"]), Node("Softmax", ["cube"], ["b"])]
    inputs = [value("rows", ROWS.shape), value("cube", CUBE.shape)]
    old = lx.Model(graph(nodes, inputs, map(lx.ValueInfo, "ab")), opsets={"": 11})
    assert_same(old, edit.set_opset(old, 13), {"rows": ROWS, "cube": CUBE})


def test_thousands_of_rewritten_nodes_keep_their_other_fields():
    nodes = [
        Node("Unsqueeze" if n % 2 else "Squeeze", [f"v{n}"], [f"v{n + 1}"], doc_string=f"{n}")
        for n in range(5000)
    ]
    old = [node.replace(attributes={"axes": [0]}) for node in nodes]
    old = reread(lx.Model(graph(old, ["v0"], ["v5000"]), opsets={"": 11}))
    raised = reread(edit.set_opset(old, 13)).graph
    (axes,) = raised.initializers
    assert [*raised.nodes] == [node.replace(inputs=[*node.inputs, axes]) for node in nodes]


def test_a_declared_rank_is_not_believed():
    nodes = [Node("Custom", ["x"], ["h"], domain="d"), Node("Softmax", ["h"], ["y"])]
    old = lx.Model(graph(nodes, "x", "y", value_info=[value("h")]), opsets={"": 11, "d": 1})
    assert "Flatten" in edit.set_opset(old, 13).graph.op_counts()


def test_subgraphs_are_raised(assert_same):
    def side(name, axis):
        return graph(
            [Node("ReduceSum", ["x"], [name], attributes={"axes": [axis]})], (), [value(name, None)]
        )

    inputs = ["x", value("c", (), lx.DataType.BOOL)]
    body = graph([branch("c", "y", side("t", 0), side("e", 1))], inputs, [value("y", (None, None))])
    old = lx.Model(body, opsets={"": 11})
    for condition in (False, True):
        assert_same(old, edit.set_opset(old, 21), {"x": ROWS, "c": np.array(condition)})


def calling(op_type, opset, name, kind, *calls, dtypes=("f4", "f4"), outputs=1, **fields):
    """A model that calls a function of one node, through another function, with these values."""
    reference = lx.Attribute(name, None, kind, ref_attr_name="a")
    node = Node(op_type, ["in"], ["out", "more"][:outputs], attributes=[reference])
    passed_on = Node("F", ["in"], ["out"], domain="d", attributes=[reference.replace(name="a")])
    common = {"domain": "d", "opsets": {"": opset, "d": 1}}
    functions = [
        lx.Function("F", [node], ["in"], ["out"], attribute_names=["a"], **common),
        lx.Function(
            "G", [passed_on], ["in"], ["out"], **common, **fields or {"attribute_names": ["a"]}
        ),
    ]
    feed = {f"x{at}": CUBE.astype(dtypes[at]) for at in range(len(calls))}
    nodes = [
        Node("G", [x], [f"y{x}"], domain="d", attributes={} if given is None else {"a": given})
        for x, given in zip(feed, calls, strict=True)
    ]
    inputs = [value(x, CUBE.shape, lx.Tensor.from_array(each).dtype) for x, each in feed.items()]
    body = graph(
        nodes,
        inputs,
        [
            each.replace(name=f"y{each.name}", type=lx.TensorType(each.type.dtype, None))
            for each in inputs
        ],
    )
    return reread(lx.Model(body, opsets=common["opsets"], functions=functions, ir_version=10)), feed


@pytest.mark.parametrize(
    ("old", "feed"),
    [
        calling("ReduceMax", 13, "axes", INTS, [0], [1, 2]),
        calling("ReduceMax", 13, "axes", INTS, [0], None, attribute_defaults={"a": [2]}),
        calling("Unsqueeze", 11, "axes", INTS, [0], [1, 2]),
        calling("Softmax", 11, "axis", INT, 0, None),
        calling("Clip", 10, "max", FLOAT, 0.5, 0.25),
        calling("TopK", 9, "k", INT, 1, 2, outputs=2),
    ],
)
def test_a_reference_to_a_functions_attribute_is_converted(assert_same, old, feed):
    raised = edit.set_opset(old, 21)
    assert {each.opsets[""] for each in raised.functions} == {21}
    assert_same(old, raised, feed)


def test_a_bound_follows_the_type_of_each_call(run_model):
    old, feed = calling("Clip", 10, "max", FLOAT, 0.5, 0.25, dtypes=("f4", "f8"))
    found = run_model(lx.encode_model(edit.set_opset(old, 15)), feed)
    np.testing.assert_equal(found, [np.minimum(feed["x0"], 0.5), np.minimum(feed["x1"], 0.25)])
    with pytest.raises(edit.EditError, match="type of its input is not known"):
        edit.set_opset(old, 14)


BYTES = np.arange(6, dtype="i1").reshape(2, 3)
LOWERED = [
    (Case("Reshape", 21, ROWS, np.array([-1]), allowzero=0), 7),
    (Case("Softmax", 13, ROWS), 7),
    (Case("Softmax", 13, CUBE, axis=-1), 11),
    (Case("Gather", 13, ROWS, np.array([2, 0])), 7),
    (Case("Mod", 28, BYTES, BYTES + 1), 10),
    (Case("Pow", 15, POSITIVE, POSITIVE), 7),
    (Case("DequantizeLinear", 21, BYTES, np.array(0.5, "f4")), 10),
    (Case("TopK", 11, ROWS, np.array([2]), outputs=2, axis=-1, largest=1), 10),
]


@pytest.mark.parametrize(("case", "target"), LOWERED, ids=repr)
def test_a_node_that_means_the_same_is_lowered(assert_same, case, target):
    assert_same(case.model, edit.set_opset(case.model, target), case.feed)


POOL = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
REFUSED = [
    (Case("Dropout", 7, ROWS, outputs=2), 10, "its mask has another type from opset 10"),
    (Case("Dropout", 10, ROWS, outputs=2), 12, "its mask has other values"),
    (Case("BatchNormalization", 9, CUBE, *POSITIVE.T, outputs=5), 14, "outputs for training"),
    (Case("MaxPool", 12, IMAGE, **POOL), 22, "skips a window"),
    (Case("Cast", 19, ROWS, to=18), 24, "saturates infinity"),
    (Case("Erf", 9, BYTES), 13, r"cannot be tensor\(int8\)"),
    (Case("QuantizeLinear", 13, BYTES.astype("i4"), floats(2)), 19, "must be of one type"),
    (Case("Resize", 11, IMAGE, NO_FLOATS, floats(1, 1, 2, 2), **TF), 13, "tf_half_pixel_for_nn"),
    (
        Case("Scan", 8, np.array([1]), CUBE, body=running_sum(), num_scan_inputs=1),
        9,
        "sequence_lens",
    ),
    (Case("Add", 6, ROWS, ROWS), 13, "changed in opset 7"),
    (Case("TopK", 9, ROWS, outputs=2), 13, "not valid in opset 9: it needs the attribute 'k'"),
    (Case("Unheard", 11, ROWS), 13, "no such operator"),
    (Case("Relu", 99, ROWS), 13, "opsets after 29 are not known"),
    (Case("Gelu", 20, ROWS), 19, "does not exist yet"),
    (Case("Mod", 28, ROWS, ROWS), 27, "floats with fmod=0 only from opset 28"),
    (Case("Softmax", 13, CUBE), 12, "computes something else before opset 13"),
    (Case("Softmax", 11, CUBE, axis=-1), 10, "negative axes"),
    (Case("Gather", 11, ROWS, np.array([0]), fed=2), 10, "negative indices"),
    (Case("Max", 8, ROWS, ROWS[0]), 7, "different shapes"),
    (Case("Gemm", 29, CUBE, ROWS.T), 28, "other ranks"),
    (Case("DequantizeLinear", 13, BYTES, floats(1, 2, 3)), 12, "each channel"),
    (Case("Pad", 19, ROWS, np.ones(4, "i8"), mode="wrap"), 18, "'wrap' only from opset 19"),
    (Case("Pow", 12, ROWS, ROWS.astype("f8")), 11, "must be of one type"),
    (Case("Relu", 14, BYTES), 13, r"cannot be tensor\(int8\)"),
    (Case("Reshape", 14, ROWS, np.array([-1]), allowzero=1), 13, "'allowzero' came in opset 14"),
    (Case("ReduceMax", 18, ROWS, np.array([0])), 17, "it has 1 input, not 2"),
]


@pytest.mark.parametrize(("case", "target", "reason"), REFUSED, ids=repr)
def test_a_node_that_cannot_be_converted_is_named(case, target, reason):
    with pytest.raises(edit.EditError, match=rf"{case.node.op_type} node 'node' \(.*{reason}"):
        edit.set_opset(case.model, target)


@pytest.mark.parametrize(
    ("old", "target", "reason"),
    [
        (calling("ReduceMax", 13, "axes", INTS, [0], None)[0], 18, "some call leaves out"),
        (calling("Clip", 10, "max", FLOAT, 0.5)[0], 11, "only from opset 12"),
        (calling("Flatten", 11, "axis", INT, 1)[0], 10, "negative axes"),
    ],
)
def test_a_reference_that_cannot_be_converted_is_named(old, target, reason):
    with pytest.raises(edit.EditError, match=reason):
        edit.set_opset(old, target)


def test_a_model_that_imports_no_opset_is_refused():
    unversioned = Case("Softmax", 11, CUBE).model.replace(opsets={})
    with pytest.raises(edit.EditError, match="does not say which opset"):
        edit.set_opset(unversioned, 13)


def test_force_converts_the_rest_and_warns():
    nodes = [Node("Unheard", ["x"], ["a"]), Node("Unheard", ["a"], ["b"])]
    nodes += [constant("unused", ROWS), Node("Squeeze", ["b"], ["y"], attributes={"axes": [0]})]
    with pytest.warns(UserWarning, match="Unheard node of 'a' and 1 like it"):
        raised = edit.set_opset(lx.Model(graph(nodes, "x", "y"), opsets={"": 11}), 13, force=True)
    assert [*raised.graph.nodes][:3] == nodes[:3] and len(raised.graph.nodes[3].inputs) == 2


@pytest.mark.parametrize("version", [6, 30])
def test_an_opset_that_is_not_known_is_refused(version):
    with pytest.raises(edit.EditError, match=f"must be from 7 to 29, not {version}"):
        edit.set_opset(RAISED[0].model, version)


def test_the_command_takes_an_opset(cli, tmp_path):
    lx.save(RAISED[0].model, path := tmp_path / "m.onnx")
    assert cli("edit", path, "-o", path, "--opset", 18).status == 0
    assert lx.open(path).opsets == {"": 18}
    outcome = cli("edit", path, "-o", path, "--opset", 17)
    assert outcome.status == 2 and "--force" in outcome.err


def test_every_change_that_a_schema_shows_has_a_step():
    assert NEWEST[""] == meaning.LAST_OPSET, "read the new versions' text, and add what changed"
    lacking = set(meaning._NEW_MEANING)
    for name in operator_names(""):
        versions = schema_versions("", name)
        for old, new in pairwise(versions):
            inputs = {each.name for each in new.inputs} | {"value"}
            gone = old.attributes.keys() - new.attributes.keys() - inputs
            both = old.attributes.keys() & new.attributes.keys()
            defaults = any(old.default(each) != new.default(each) for each in both)
            if new.since > meaning.FIRST_OPSET and (gone or defaults or new.deprecated):
                lacking.add((name, new.since))
    assert lacking <= steps._STEPS.keys()


def test_onnxs_cases_for_old_versions_keep_their_outputs(backend_cases, run_model):
    compared = 0
    for case in backend_cases:
        old = lx.decode_model(case.model.SerializeToString())
        inputs, expected = case.data_sets[0]
        tensors = all(isinstance(each, np.ndarray) for each in (*inputs, *expected))
        if not 7 <= old.opsets.get("", 0) <= 12 or not tensors or len(old.opsets) > 1:
            continue
        feed = dict(zip(old.graph.inputs, inputs, strict=True))
        feed = {getattr(key, "name", key): each for key, each in feed.items()}
        try:
            right = run_model(lx.encode_model(old), feed)
        except Exception:
            continue  # onnxruntime lacks the kernel
        if "mask" not in case.name:
            np.testing.assert_equal(
                run_model(lx.encode_model(edit.set_opset(old, 21)), feed), right
            )
            compared += 1
    assert compared > 20
