import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FLOAT, Kind = lx.DataType.FLOAT, lx.AttributeType
X = np.float32([-1, 3])


@pytest.fixture(params=["GraphBuilder", "ModelWriter"])
def build(request, tmp_path):
    """The bytes of a model from x to y, whose nodes `fill(builder)` adds."""

    def build(fill, **fields):
        path, streamed = tmp_path / "m.onnx", request.param == "ModelWriter"
        builder = lx.ModelWriter(path, **fields) if streamed else lx.GraphBuilder(**fields)
        builder.input("x", FLOAT, [2])
        builder.output("y", FLOAT, [2])
        fill(builder)
        if not streamed:
            return lx.encode_model(builder.build())
        builder.close()
        return path.read_bytes()

    return build


def leaky(attributes, domain=None):
    return lx.Node("LeakyRelu", ["x"], ["y"], domain=domain, attributes=attributes)


@pytest.mark.parametrize(
    "fill",
    [
        lambda b: b.node("LeakyRelu", ["x"], ["y"], attributes={"alpha": 2}),
        lambda b: b.node("LeakyRelu", ["x"], ["y"], attributes={"alpha": np.int64(2)}),
        lambda b: b.node("LeakyRelu", ["x"], ["y"], attributes=[lx.Attribute("alpha", 2)]),
        lambda b: b.node("LeakyRelu", ["x"], ["y"], domain="ai.onnx", attributes={"alpha": 2}),
        lambda b: b.node(leaky({"alpha": 2}, "ai.onnx")),
    ],
)
def test_an_int_becomes_a_float_and_the_default_domain_is_empty(build, onnx, run_model, fill):
    data = build(fill)
    onnx.checker.check_model(data)
    assert lx.decode_model(data).graph.nodes[0].domain == ""
    assert run_model(data, {"x": X})[0].tolist() == [-2, 3]


@pytest.mark.parametrize(
    ("op_type", "fields", "opsets", "kinds"),
    [
        ("Scaler", {"offset": [1, 2], "scale": np.int64([2, 2])}, {}, [Kind.FLOATS] * 2),
        ("Transpose", {"perm": []}, {}, [Kind.INTS]),
        ("GlobalLpPool", {"p": 2}, {}, [Kind.INT]),
        ("GlobalLpPool", {"p": 2}, {"": 1}, [Kind.FLOAT]),
        ("Elu", {"alpha": 2}, {"mine": 1}, [Kind.INT]),
    ],
)
def test_attribute_types_follow_the_operators_domain_and_opset(
    build, op_type, fields, opsets, kinds
):
    domain = "ai.onnx.ml" if op_type == "Scaler" else next(iter(opsets), None)
    data = build(
        lambda b: b.node(op_type, ["x"], ["y"], domain=domain, attributes=fields), opsets=opsets
    )
    assert [a.type for a in lx.decode_model(data).graph.nodes[0].attributes.values()] == kinds


def test_nodes_in_a_ready_subgraph_are_conformed_too(build, run_model):
    inner = leaky({"alpha": 2}, "ai.onnx").replace(outputs=["z"])
    branch = lx.Graph("branch", [inner], [], [lx.ValueInfo("z", lx.TensorType(FLOAT))])

    def fill(builder):
        flag = builder.initializer("flag", np.array(True))
        builder.node("If", [flag], ["y"], attributes={"then_branch": branch, "else_branch": branch})

    assert run_model(build(fill), {"x": X})[0].tolist() == [-2, 3]


@pytest.mark.parametrize("domain", [None, "ai.onnx", "mine"])
def test_a_function_has_a_domain_that_the_model_imports(build, onnx, run_model, domain):
    def function(name, node, opsets):
        return lx.Function(name, [node], ["x"], ["y"], opsets=opsets, domain=domain)

    inner = function("Inner", leaky({"alpha": 2}, "ai.onnx"), {"": 21})
    call = lx.Node("Inner", ["x"], ["y"], domain=domain)
    outer = function("Outer", call, {"": 21, "mine": 1})
    data = build(lambda b: b.node("Outer", ["x"], ["y"], domain=domain), functions=[inner, outer])
    onnx.checker.check_model(data)
    assert run_model(data, {"x": X})[0].tolist() == [-2, 3]


def test_an_int_becomes_a_float_where_a_function_uses_it_as_one(build, run_model):
    body = leaky([lx.Attribute("alpha", None, Kind.FLOAT, ref_attr_name="slope")])
    fields = {"opsets": {"": 21}, "domain": "mine", "attribute_names": ["slope"]}
    data = build(
        lambda b: b.node("F", ["x"], ["y"], domain="mine", attributes={"slope": 2}),
        functions=[lx.Function("F", [body], ["x"], ["y"], **fields)],
    )
    assert run_model(data, {"x": X})[0].tolist() == [-2, 3]


@pytest.mark.parametrize(("domain", "kind"), [(None, Kind.FLOAT), ("mine", Kind.INT)])
def test_an_int_that_replaces_a_float_of_a_standard_operator_is_a_float(domain, kind):
    changed = leaky({"alpha": 0.5}, domain).replace(attributes={"alpha": 2, "other": 3})
    assert [(a.type, a.value) for a in changed.attributes.values()] == [(kind, 2), (Kind.INT, 3)]


@pytest.mark.parametrize("old", ["LeakyRelu", "Relu"])
def test_an_edit_writes_a_float_where_the_node_had_none(old):
    node = lx.Node(old, ["x"], ["y"]).replace(op_type="LeakyRelu", attributes={"alpha": 2})
    assert (node.attributes["alpha"].type, node.attributes["alpha"].value) == (Kind.FLOAT, 2)
    kept = node.replace(attributes={"alpha": lx.Attribute("alpha", 2)})
    assert kept.attributes["alpha"].type == Kind.INT


def test_ints_from_a_generator_become_floats():
    builder = lx.GraphBuilder()
    builder.node("Constant", [], ["y"], attributes={"value_floats": iter([1, 2])})
    builder.output("y", lx.DataType.FLOAT, [2])
    assert builder.build().graph.nodes[0].attributes["value_floats"].type == Kind.FLOATS


def test_an_old_form_never_changes_an_untyped_node_in_silence(build):
    def calls(builder):
        (wide,) = builder.emit(ops.Unsqueeze(axes=[1]), ["x"])
        (soft,) = builder.node("Softmax", [wide], attributes={"axis": 0})
        builder.emit(ops.Squeeze(axes=[1]), [soft], ["y"])

    with pytest.raises(ValueError, match="lowers the opset to 12, where Softmax computes"):
        build(calls)
    build(calls, opsets={"": 12})


def test_a_negative_axis_keeps_the_opset_from_going_below_11():
    builder = lx.GraphBuilder()
    (flat,) = builder.emit(ops.Flatten(axis=-1), ["x"])
    with pytest.raises(ValueError, match=r"Flatten needs ai\.onnx opset 11 or later, but Clip"):
        builder.emit(ops.Clip(min=0), [flat])


def test_a_graph_that_only_calls_a_function_gets_the_functions_opset(build, run_model):
    body = lx.Node("Clip", ["x"], ["y"], attributes={"min": 0.0})  # an input from opset 11
    old = lx.Function("F", [body], ["x"], ["y"], domain="mine", opsets={"": 10})
    data = build(lambda b: b.node("F", ["x"], ["y"], domain="mine"), functions=[old])
    assert run_model(data, {"x": X})[0].tolist() == [0, 3]
