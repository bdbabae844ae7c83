import pytest

import lazyonnx as lx
from lazyonnx import Node, edit
from lazyonnx.ir import devices
from tests.edit.models import FLOAT, branching, function, layers, model, reread, value


def with_input(kind):
    return model([Node("Identity", ["x"], ["y"])], [lx.ValueInfo("x", kind)])


def test_a_symbol_is_fixed_in_graphs_subgraphs_and_functions():
    declaring = function("F", [], value_info=[value("in")])
    start = reread(branching().replace(functions=[declaring]))
    fixed = reread(edit.set_dims(start, {"N": 2}))
    graphs = [fixed.graph, *fixed.graph.nodes[1].subgraphs()]
    declared = [fixed.graph.inputs[0], *fixed.graph.value_info, *fixed.functions[0].value_info]
    declared += [graph.outputs[0] for graph in graphs]
    assert [value.type.shape for value in declared] == [(2, 4)] * 6


def test_a_symbol_is_fixed_inside_nested_types_attributes_and_shardings():
    def build(dim, **sharded):
        tensor = lx.TensorType(FLOAT, [lx.Dimension(dim, denotation="DATA_BATCH"), "M"])
        axis = devices.ShardedDim(simple_sharding=[devices.SimpleShardedDim(**sharded)])
        spread = devices.NodeDeviceConfiguration(
            sharding_spec=[devices.ShardingSpec(sharded_dim=[axis])]
        )
        node = Node(
            "Optional", [], ["y"], attributes={"type": tensor}, device_configurations=[spread]
        )
        nested = lx.OptionalType(lx.SequenceType(lx.MapType(lx.DataType.INT64, tensor)))
        return model([node], [lx.ValueInfo("x", nested)], [])

    start = build("N", dim_param="N")
    assert reread(edit.set_dims(start, {"N": 3})) == build(3, dim_value=3)
    assert reread(edit.set_dims(start, {"N": "B"})) == build("B", dim_param="B")


def test_a_missing_symbol_suggests_near_ones_and_a_negative_size_is_refused():
    start = with_input(lx.TensorType(FLOAT, ["batch_size"]))
    with pytest.raises(KeyError, match="did you mean 'batch_size'"):
        edit.set_dims(start, {"batch": 1})
    with pytest.raises(edit.EditError, match="not -1"):
        edit.set_dims(start, {"batch_size": -1})


@pytest.mark.parametrize(
    ("stored", "asked", "result"),
    [
        ([-1, 3], [8, 3], (8, 3)),
        (["N", None], [0, 5], (0, 5)),
        ([1, 3], ["N", -1], ("N", None)),
        (None, [2, None], (2, None)),
        (None, [], ()),
    ],
)
def test_an_input_takes_a_shape_that_does_not_contradict_its_own(stored, asked, result):
    shaped = reread(edit.set_input_shapes(with_input(lx.TensorType(FLOAT, stored)), {"x": asked}))
    assert shaped.graph.inputs[0].type.shape == result


@pytest.mark.filterwarnings("ignore:the model cannot run")
@pytest.mark.parametrize("shape", [(2, 5), (4,)])
def test_another_size_or_rank_needs_force(shape):
    with pytest.raises(edit.EditError, match=r"is FLOAT \[N, 4\].*force"):
        edit.set_input_shapes(layers(), {"x": shape})
    forced = edit.set_input_shapes(layers(), {"x": shape}, force=True)
    assert forced.graph.inputs[0].type.shape == shape


def test_a_new_shape_keeps_denotations():
    kind = lx.TensorType(FLOAT, [lx.Dimension("N", denotation="DATA_BATCH")], denotation="IMAGE")
    kind = reread(edit.set_input_shapes(with_input(kind), {"x": [1]})).graph.inputs[0].type
    assert (kind.denotation, kind.dims[0].denotation, kind.shape) == ("IMAGE", "DATA_BATCH", (1,))


def test_only_a_tensor_input_has_a_shape_to_set():
    with pytest.raises(KeyError, match="no input named 'a'"):
        edit.set_input_shapes(layers(), {"a": [1, 4]})
    with pytest.raises(edit.EditError, match="sequence of FLOAT"):
        edit.set_input_shapes(with_input(lx.SequenceType(lx.TensorType(FLOAT))), {"x": [1]})
    with pytest.raises(edit.EditError, match="cannot have the shape"):
        edit.set_input_shapes(layers(), {"x": [-2, 4]})


@pytest.mark.parametrize(
    "change",
    [
        lambda start, size: edit.set_dims(start, {"N": size}),
        lambda start, size: edit.set_input_shapes(start, {"x": [size]}),
        lambda start, size: edit.cut(start, ["x"], types={"x": f"float[{size}]"}),
    ],
)
def test_a_shape_that_the_default_of_an_input_does_not_fit_is_refused(change, recwarn):
    default = {"x": lx.Tensor.from_array([1, 2], dtype=FLOAT)}
    start = model([Node("Neg", ["x"], ["y"])], [value("x", ["N"])], [value("y", ["N"])], default)
    change(start, 2)
    assert not recwarn
    with pytest.raises(edit.EditError, match=r"will not load: .* its default is FLOAT \[2\]"):
        change(start, 3)
