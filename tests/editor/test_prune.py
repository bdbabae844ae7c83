import lazyonnx as lx
from lazyonnx import Node, edit
from tests.edit.models import (
    branch,
    branching,
    call,
    function,
    graph,
    matrix,
    model,
    outputs_of,
    reread,
    value,
)


def weights(*names):
    return dict.fromkeys(names, matrix(0))


def test_a_model_with_nothing_spare_is_left_as_it_is():
    start = branching()
    assert edit.prune(start) is start


def test_dead_nodes_go_with_their_weights_and_declarations_but_inputs_stay():
    sparse = lx.SparseTensor(lx.Tensor.from_array([1.0], "s"), lx.Tensor.from_array([0]), [4])
    nodes = [
        Node("Sum", ["spare", "dead_w", "s"], ["dead"]),
        Node("Split", ["x", ""], ["half", "other_half"]),
        Node("Dropout", ["dead"], ["deader", ""]),
        Node("Add", ["half", "w"], ["y"]),
    ]
    start = model(
        nodes,
        ["x", "spare", "dead_w", "w"],
        weights=weights("dead_w", "w"),
        sparse_initializers=[sparse],
        value_info=[value("dead"), value("other_half")],
    )
    pruned = reread(edit.prune(start)).graph
    assert outputs_of(pruned) == ["half", "other_half", "y"]
    assert (list(pruned.initializers), len(pruned.sparse_initializers)) == (["w"], 0)
    assert [v.name for v in pruned.inputs] == ["x", "spare", "w"]
    assert [v.name for v in pruned.value_info] == ["other_half"]


def test_a_capture_keeps_a_value_only_if_the_capturing_node_lives():
    nodes = [Node("Neg", ["dead_w"], ["dead"]), Node("Add", ["h", "w"], ["t"])]
    side = graph(nodes, ["unread"], ["t"], weights("inner", "unread"))
    nodes = [Node("Relu", ["x"], ["h"]), branch("x", "y", side, side)]
    pruned = reread(edit.prune(model(nodes, weights=weights("w", "dead_w")))).graph
    assert (outputs_of(pruned), list(pruned.initializers)) == (["h", "y"], ["w"])
    for subgraph in pruned.nodes[1].subgraphs():
        assert (outputs_of(subgraph), list(subgraph.initializers)) == (["t"], ["unread"])
        assert len(subgraph.inputs) == 1


def test_functions_stay_only_if_a_live_node_calls_them():
    default = graph([call("ByDefault", "in", "t")], outputs=["t"])
    functions = [
        function("Outer", [call("Dead", "in", "dead"), call("Inner", "in", "out", overload="a")]),
        function("Inner", [call("Inner", "in", "out", overload="a")], overload="a"),
        function("Inner", [], overload="b"),
        function("Dead", []),
        function("Branching", [], attribute_defaults={"then": default}),
        function("ByDefault", []),
    ]
    side = graph([call("Outer", "x", "s"), call("Branching", "s", "t")], outputs=["t"])
    pruned = reread(edit.prune(model([branch("x", "y", side, side)], functions=functions)))
    kept = [f.name + f.overload for f in pruned.functions]
    assert kept == ["Outer", "Innera", "Branching", "ByDefault"]
    assert outputs_of(pruned.functions[0]) == ["out"]


def test_what_training_and_quantization_need_stays():
    notes = [
        lx.TensorAnnotation(tensor_name=name, quant_parameter_tensor_names={"SCALE": scale})
        for name, scale in (("y", "scale"), ("dead", "dead_scale"))
    ]
    step = graph([Node("Mul", ["loss", "rate"], ["next"])], outputs=["next"])
    start = model(
        [Node("Relu", ["x"], [name]) for name in ("y", "loss", "dead")],
        weights=weights("scale", "dead_scale", "rate", "moment"),
        quantization_annotation=notes,
    ).replace(training_info=[lx.TrainingInfo(algorithm=step, update_binding={"moment": "next"})])
    pruned = edit.prune(start).graph
    assert outputs_of(pruned) == ["y", "loss"]
    assert list(pruned.initializers) == ["scale", "rate", "moment"]
    assert [note.tensor_name for note in pruned.quantization_annotation] == ["y"]


def test_order_cycles_and_repeated_definitions_lose_nothing_needed():
    nodes = [Node("Add", [source], [name]) for name, source in ("ya", "ab", "ba", "bx", "zz")]
    assert outputs_of(edit.prune(model(nodes)).graph) == ["y", "a", "b", "b"]
