import math

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import DataType, Node, Tensor, edit
from tests.edit.models import (
    branch,
    branching,
    function,
    graph,
    layers,
    matrix,
    model,
    reread,
    saved,
    value,
)


def lines(a, b, **options):
    return [str(difference) for difference in edit.diff(a, b, **options)]


def with_graph(start, **changes):
    return reread(start.replace(graph=start.graph.replace(**changes)))


def holding(values):
    tensor = values if isinstance(values, Tensor) else Tensor.from_array(values, "w")
    return model([], weights=[tensor])


def with_attribute(value):
    return model([Node("Op", ["x"], ["y"], name="n", attributes={"a": value})])


def test_header_opsets_and_metadata():
    a = layers().replace(metadata={"kept": "1", "gone": "2"})
    b = a.replace(
        producer_name="p", opsets={"ai.onnx": 22, "local": 1}, metadata={"kept": "1", "new": "3"}
    )
    assert lines(a, b) == [
        "~ model producer_name: '' -> 'p'",
        "~ model opsets '': 21 -> 22",
        "- model metadata 'gone': '2'",
        "+ model metadata 'new': '3'",
    ]


def test_inputs_and_outputs():
    a = model([], ["x", "z"], [value("x", [0])])
    b = model([], ["z", value("x", [1, 4]), "new"], [value("x", [None])])
    assert lines(a, b) == [
        "~ order of inputs: 'x', 'z' -> 'z', 'x', 'new'",
        "~ input 'x': FLOAT [N, 4] -> FLOAT [1, 4]",
        "+ input 'new': FLOAT [N, 4]",
        "~ output 'x': FLOAT [0] -> FLOAT [?]",
    ]


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        (1, 2, "1 -> 2"),
        (1e-5, 1e-12, "1e-05 -> 1e-12"),
        (1, 1.0, "INT 1 -> FLOAT 1"),
        ("a\n", "b", r"'a\n' -> 'b'"),
        ([1, 2], [2, 1], "[1, 2] -> [2, 1]"),
        (["a"], ["a", "b"], "['a'] -> ['a', 'b']"),
        ([1.0] * 20, [1.0] * 19 + [4.0], "1 of 20 values differ, by up to 3 (relative 0.75)"),
        (np.zeros((1, 2)), np.zeros((2, 1)), "DOUBLE [1, 2] -> DOUBLE [2, 1]"),
        (1, lx.Attribute("a", type=lx.AttributeType.INT, ref_attr_name="r"), "1 -> @r"),
    ],
)
def test_a_changed_attribute_is_one_line(old, new, detail):
    assert lines(with_attribute(old), with_attribute(new)) == [
        f"~ Op node 'n' attribute 'a': {detail}"
    ]


def test_an_attribute_that_lost_its_declared_type_differs():
    untyped = with_attribute(lx.Attribute("a", 1).replace(_type=None))
    assert lines(with_attribute(1), untyped) == ["- Op node 'n' attribute 'a' type: INT"]


def test_changes_inside_subgraphs_and_functions_say_where():
    a = branching()
    b = edit.set_tensors(a, {"k": 2 * matrix(4)})
    b = b.replace(
        functions=[function("Twice", [Node("Mul", ["in", "in"], ["out"])]), function("G", [])]
    )
    inside, *others = lines(a, b)
    assert inside.startswith(
        "~ If node of 'y' attribute 'else_branch' > Constant node of 'k' attribute 'value': 16 of"
    )
    assert others == [
        "~ function 'local:Twice' > Add node of 'out' op_type: 'Add' -> 'Mul'",
        "+ function 'local:G': 0 nodes",
    ]


def test_training_steps_are_compared():
    def training(op):
        step = graph([Node(op, ["w1"], ["next"])], outputs=["next"])
        return layers().replace(training_info=[lx.TrainingInfo(algorithm=step)])

    assert lines(layers(), training("Neg")) == ["+ training_info[0]: a training step"]
    (line,) = lines(training("Neg"), training("Abs"))
    assert line.startswith("~ training_info[0] algorithm > Neg node")


def test_storage_is_no_difference(tmp_path):
    floats, ints = matrix(0, 600), np.arange(600)
    typed = [
        Tensor("f", DataType.FLOAT, [600], float_data=floats),
        Tensor("i", DataType.INT64, [600], int64_data=ints),
        Tensor("empty", DataType.FLOAT, [0]),
    ]
    a = model([], weights=typed)
    b = model([], weights={"empty": np.zeros(0, "f4"), "i": ints, "f": floats})
    assert lines(a, b) == lines(a, saved(b, tmp_path / "m.onnx", weights="external")) == []


def test_the_same_graph_file_over_other_data_differs(tmp_path):
    models = []
    for seed in (0, 1):
        (folder := tmp_path / str(seed)).mkdir()
        held = {"value": matrix(seed, (32, 32))}
        start = model([Node("Constant", [], ["y"], attributes=held)], weights={"w": held["value"]})
        models.append(saved(start, folder / "m.onnx", weights="external"))
    assert (tmp_path / "0/m.onnx").read_bytes() == (tmp_path / "1/m.onnx").read_bytes()
    assert [found.differing for found in edit.diff(*models)] == [1024, 1024]


def test_without_values_no_data_file_is_needed(tmp_path):
    saved(holding(matrix(0, (32, 32))), tmp_path / "m.onnx", weights="external")
    (tmp_path / "m.onnx.data").unlink()
    a, b = lx.open(tmp_path / "m.onnx"), holding(matrix(1, (32, 32)))
    assert lines(a, b, values=False) == []
    with pytest.raises(lx.ExternalDataError):
        lines(a, b)


def test_nan_equals_nan_of_any_bits_and_zero_has_no_sign():
    other_nan = np.array([0xFFC00001], "u4").view("f4")[0]
    a, b = np.array([np.nan, 0.0, np.inf], "f4"), np.array([other_nan, -0.0, np.inf], "f4")
    assert lines(holding(a), holding(b)) == []
    assert lines(with_attribute(a), with_attribute(b)) == []
    assert lines(with_attribute(a[0]), with_attribute(b[0])) == []


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_nan_or_infinity_on_one_side_is_out_of_every_tolerance(odd):
    a, b = holding([1.0, 2.0]), holding([1.0, odd])
    for pair in ((a, b), (b, a)):
        (found,) = edit.diff(*pair, atol=1e300, rtol=1e300)
        assert (found.differing, found.max_abs) == (1, math.inf)


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (1e-3, 0), (0, 1e-3), (1e-3, 1e-3), (1, 0)])
def test_errors_and_tolerances_agree_with_numpy_across_pieces(atol, rtol):
    a = matrix(0, 600_000).astype("f8")
    b = a + matrix(1, a.size) * 1e-3 * (np.arange(a.size) % 3 == 0)
    count = np.count_nonzero(~np.isclose(a, b, atol=atol, rtol=rtol))
    expected = [(count, abs(a - b).max(), (abs(a - b) / abs(b)).max())] if count else []
    found = edit.diff(holding(a), holding(b), atol=atol, rtol=rtol)
    assert [(one.differing, one.max_abs, one.max_rel) for one in found] == expected


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        ([2**62], [2**62 + 1], 1),
        ([-(2**63)], [2**63 - 1], 2.0**64),
        (np.array([1], "u1"), np.array([255], "u1"), 254),
        (np.array([-128], "i1"), np.array([127], "i1"), 255),
        ([True], [False], 1),
        ([0j], [3 + 4j], 5),
        (
            Tensor.from_array([-8], "w", DataType.INT4),
            Tensor.from_array([7], "w", DataType.INT4),
            15,
        ),
        (["a", "b"], ["a", "c"], None),
    ],
)
def test_every_kind_of_element_gives_its_true_error(a, b, error):
    (found,) = edit.diff(holding(a), holding(b))
    assert (found.differing, found.max_abs) == (1, error)


def test_another_element_type_is_reported_with_its_error():
    assert lines(
        holding(np.array([1, 2049], "f4")), holding(np.array([1, 2049], "f2")), atol=9
    ) == [
        "~ tensor 'w': FLOAT [2] -> FLOAT16 [2]; "
        "0 of 2 values differ, by up to 1 (relative 0.000488)"
    ]


def test_stripped_unknown_and_sparse_tensors():
    stripped = holding(Tensor("w", DataType.DOUBLE, [1]))
    assert lines(stripped, holding([1.0])) == [
        "~ tensor 'w': DOUBLE [1] without values -> DOUBLE [1]"
    ]
    one, other = (holding(Tensor("w", 99, [1], data)) for data in (b"a", b"b"))
    assert lines(one, other) == ["~ tensor 'w': the bytes of UNKNOWN_99 [1] differ"]
    one, other = (
        model([], sparse_initializers=[lx.SparseTensor(Tensor.from_array([1.0], "w"), at, [4])])
        for at in (Tensor.from_array([0]), Tensor.from_array([2]))
    )
    assert [found.place for found in edit.diff(one, other)] == ["tensor 'w' indices"]


def test_a_negative_tolerance_is_refused():
    with pytest.raises(ValueError, match="not -1"):
        edit.diff(layers(), layers(), rtol=-1)


def test_a_rename_is_one_line_however_often_the_value_is_used():
    (found,) = edit.diff(branching(), edit.rename(branching(), {"h": "H", "w": "W"}))
    assert (found.place, sorted(found.renamed)) == ("names", [("h", "H"), ("w", "W")])
    assert lines(layers(), edit.rename(layers(), {"y": "z"})) == ["~ output 'y' name: 'y' -> 'z'"]


def test_rewiring_and_reordering_are_differences():
    nodes = [Node("Neg", ["x"], ["a"]), Node("Abs", ["x"], ["b"]), Node("Sub", ["a", "b"], ["y"])]
    assert lines(model(nodes), model([*nodes[:2], nodes[2].replace(inputs=["b", "a"])])) == [
        "~ Sub node of 'y' inputs: ['a', 'b'] -> ['b', 'a']"
    ]
    assert lines(model(nodes), model([nodes[1], nodes[0], nodes[2]])) == [
        "~ nodes: they come in another order"
    ]


def chain(steps, named):
    """Nodes in a row. Unless `named`, they are numbered, so one more renumbers all after it."""
    nodes, previous = [], "x"
    for number, (op, label) in enumerate(steps):
        name = label if named else str(number)
        output = "y" if number == len(steps) - 1 else f"v{name}"
        inputs = [previous, f"w{label}"] if op == "Add" else [previous]
        nodes.append(Node(op, inputs, [output], name=f"{op}_{name}"))
        previous = output
    weights = {f"w{label}": matrix(0) for op, label in steps if op == "Add"}
    return model(nodes, weights=weights, value_info=[value(n.outputs[0]) for n in nodes[:-1]])


STEPS = [(op, f"s{n}") for n, op in enumerate(["Add", "Add", "Relu", "Tanh"] * 3)]


@pytest.mark.parametrize("at", range(len(STEPS)))
@pytest.mark.parametrize("op", ["Neg", "Relu"])
def test_one_inserted_or_removed_node_is_one_line(at, op):
    a, b = chain(STEPS, True), chain([*STEPS[:at], (op, "new"), *STEPS[at:]], True)
    assert [found[:2] for found in edit.diff(a, b)] == [("added", f"{op} node '{op}_new'")]
    assert [found[:2] for found in edit.diff(b, a)] == [("removed", f"{op} node '{op}_new'")]


@pytest.mark.parametrize("at", range(len(STEPS)))
def test_renumbering_after_an_insertion_adds_one_line_not_a_cascade(at):
    a, b = chain(STEPS, False), chain([*STEPS[:at], ("Neg", "new"), *STEPS[at:]], False)
    assert [found.place for found in edit.diff(a, b)] == [f"Neg node 'Neg_{at}'", "names"]


def test_a_node_that_takes_over_an_outputs_name_is_one_line():
    *body, last = layers().graph.nodes
    nodes = [*body, last.replace(outputs=["before"]), Node("Log", ["before"], ["y"])]
    assert lines(layers(), with_graph(layers(), nodes=nodes)) == [
        "+ Log node of 'y': ['y'] from ['before']"
    ]


def test_a_node_inserted_before_a_capture_is_one_line():
    def capturing(name, *nodes):
        side = graph([Node("Relu", [name], ["t"])], outputs=["t"])
        return model([*nodes, branch("x", "y", side, side)])

    assert lines(capturing("x"), capturing("n", Node("Neg", ["x"], ["n"]))) == [
        "+ Neg node of 'n': ['n'] from ['x'], read by If node of 'y'"
    ]
