import json

import numpy as np
import pytest

import lazyonnx as lx
from tests.exports import checkpoint, export, model_of


@pytest.fixture
def run(cli, tmp_path):
    def run(command, model, *flags):
        lx.save(model, tmp_path / "m.onnx")
        status, text, error = cli(command, tmp_path / "m.onnx", *flags)
        assert status == 0, error
        return [json.loads(line) for line in text.splitlines()] if "--json" in flags else text

    return run


@pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
def test_equal_layers_share_a_line_with_their_sum(run, exporter):
    assert run("tree", export(checkpoint(0), exporter), "--set-dim", "seq=10").splitlines() == [
        "module         parameters  bytes                multiply-adds",
        "(model)               240  960 B  ############          1.8 k  ############",
        "  embed                36  144 B  ##",
        "  h                   168  672 B  ########             1.44 k  ##########",
        "    0-1 x2            168  672 B  ########             1.44 k  ##########",
        "      norm x2          12   48 B  #",
        "      up x2            84  336 B  ####                    720  #####",
        "      down x2          72  288 B  ####                    720  #####",
        "  head                 36  144 B  ##                      360  ##",
        "Multiply-adds are for batch=1; --set-dim gives other sizes.",
    ]


def test_json_has_each_module_down_to_the_depth(run):
    rows = run("tree", export(checkpoint(0), "legacy"), "--json", "--depth", "2")
    assert [row["module"] for row in rows] == ["", "embed", "h", "h.0", "h.1", "head"]
    assert rows[0]["assumed_dims"] == {"batch": 1, "seq": 1}
    assert (rows[3]["parameters"], rows[3]["nbytes"], rows[3]["multiply_adds"]) == (84, 336, 72)


def test_layers_that_differ_keep_their_lines(run):
    state = checkpoint(0) | {"h.1.up.bias": np.ones(1, "f4")}
    labels = [line.split()[0] for line in run("tree", export(state, "legacy")).splitlines()]
    assert "0" in labels and "1" in labels


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "count"),
    [
        ("MatMul", [[7, 2, 3], [3, 5]], {}, 7 * 2 * 3 * 5),
        ("MatMul", [[3], [3]], {}, 3),
        ("Gemm", [[3, 2], [5, 3]], {"transA": 1, "transB": 1}, 2 * 3 * 5),
        ("Conv", [[1, 4, 8, 8], [6, 2, 3, 3]], {"group": 2}, 6 * 6 * 6 * 2 * 9),
        ("ConvTranspose", [[1, 4, 8], [4, 5, 3]], {"strides": [2]}, 4 * 8 * 5 * 3),
        ("Einsum", [[7, 2, 3], [1, 5, 3]], {"equation": "...ik,...jk->...ij"}, 7 * 2 * 3 * 5),
        ("LSTM", [[9, 2, 3], [1, 20, 3], [1, 20, 5]], {"hidden_size": 5}, 9 * 2 * 20 * (3 + 5)),
        ("Attention", [[1, 2, 3, 4], [1, 2, 5, 4], [1, 2, 5, 6]], {}, 2 * 3 * 5 * (4 + 6)),
        ("Add", [[3], [3]], {}, 0),
    ],
)
def test_multiply_adds_are_counted_for_each_operator(run, op_type, shapes, attributes, count):
    inputs = {f"x{at}": shape for at, shape in enumerate(shapes)}
    model = model_of([lx.Node(op_type, inputs, ["y"], attributes=attributes)], {}, inputs)
    (whole,) = run("tree", model.replace(opsets={"": 23}), "--json")
    assert (whole["multiply_adds"], whole["uncounted"]) == (count, 0)


def test_a_size_that_depends_on_values_is_marked(run):
    nodes = [lx.Node("Unique", ["x"], ["u"]), lx.Node("MatMul", ["u", "u"], ["y"])]
    assert "+? marks 1 " in run("tree", model_of(nodes, {}, {"x": [4]}))


def test_an_if_counts_its_dearer_branch_and_a_function_each_call(run):
    def branch(calls):
        nodes = [lx.Node("Square", ["x"], [f"y{calls}{at}"], domain="my") for at in range(calls)]
        outputs = [lx.ValueInfo(f"y{calls}0", lx.TensorType(1))]
        return lx.Graph(f"b{calls}", nodes=nodes, outputs=outputs)

    branches = {"then_branch": branch(1), "else_branch": branch(3)}
    node = lx.Node("If", ["c"], ["y"], attributes=branches)
    square = lx.Function(
        name="Square",
        domain="my",
        inputs=["a"],
        outputs=["b"],
        nodes=[lx.Node("MatMul", ["a", "a"], ["b"])],
        opsets={"": 21},
    )
    model = model_of([node], {"c": np.array(True)}, {"x": [2, 2]})
    model = model.replace(functions=[square], opsets={"": 21, "my": 1})
    assert run("tree", model, "--json")[0]["multiply_adds"] == 3 * 8


def test_a_dim_that_no_input_has_is_refused(cli, tmp_path):
    lx.save(export(checkpoint(0), "legacy"), tmp_path / "m.onnx")
    status, _, error = cli("tree", tmp_path / "m.onnx", "--set-dim", "sequ=3")
    assert status == 2 and "did you mean 'seq'" in error


def test_a_modules_name_cannot_drive_the_terminal(run):
    node = lx.Node("MatMul", ["x", "x"], ["y"], name="/\x1b[2J/MatMul")
    assert "\\x1b[2J" in run("tree", model_of([node], {}, {"x": [2, 2]}))


NBITS = {"K": 40, "N": 3, "block_size": 16}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "shapes", "values"),
    [
        ("MatMulNBits", "x q s", NBITS, {"q": (3, 3, 8)}, 120),
        ("MatMulNBits", "x q s", NBITS | {"bits": 2}, {"q": (3, 3, 4)}, 120),
        ("MatMulNBits", "x q s z", NBITS, {"q": (3, 3, 8), "z": (3, 2)}, 120 + 9),
        ("MatMulBnb4", "x q s", NBITS, {"q": (60,)}, 120),
        ("GatherBlockQuantized", "q x s", {"bits": 4}, {"q": (5, 8)}, 80),
        ("GatherBlockQuantized", "q x s", {"bits": 8}, {"q": (5, 8)}, 40),
        ("QMoE", "x x q s s r", {"fc2_expert_weight_bits": 2}, {"q": (2, 8), "r": (2, 8)}, 32 + 64),
    ],
)
def test_packed_weights_count_by_their_values(run, op_type, inputs, attributes, shapes, values):
    weights = {name: np.zeros(shape, "u1") for name, shape in shapes.items()}
    nodes = [  # a weight that two nodes read counts once
        lx.Node(op_type, inputs.split(), [y], domain="com.microsoft", attributes=attributes)
        for y in ("y0", "y1")
    ]
    model = model_of(nodes, weights | {"s": np.ones(9, "f4")}, {"x": [1, 40]})
    (report,) = run("inspect", model, "--json")
    assert report["parameters"] == values + 9 and report["dtypes"]["UINT8"]["parameters"] == values
    assert report["nbytes"] == sum(array.nbytes for array in weights.values()) + 36
    assert run("tree", model, "--json")[0]["parameters"] == values + 9


def test_functions_may_call_each_other_deeper_than_pythons_stack(tmp_path, cli):
    def call(number):
        return lx.Node(f"F{number}", ["x"], ["y"], domain="local")

    opsets = {"": 21, "local": 1}
    bodies = [lx.Node("Relu", ["x"], ["y"]), *map(call, range(1200))]
    functions = [
        lx.Function(
            name=f"F{n}", domain="local", nodes=[node], inputs=["x"], outputs=["y"], opsets=opsets
        )
        for n, node in enumerate(bodies)
    ]
    x, y = (lx.ValueInfo(name, "float[1]") for name in "xy")
    graph = lx.Graph("g", [call(1200)], [x], [y])
    lx.save(lx.Model(graph, opsets=opsets, functions=functions), tmp_path / "deep.onnx")
    status, shown, _ = cli("tree", tmp_path / "deep.onnx", "--json")
    assert status == 0 and '"uncounted": 0' in shown
