"""The commands that reason about a graph, and the reprs, on damaged models."""

import functools
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit, ints
from lazyonnx.errors import EditError
from lazyonnx.ir.bulk import columns
from tests import exports
from tests.assemble import nested
from tests.edit.models import branching, matrix, model, value
from tests.fuzzing import INPUTS, SEED, attempt, capped, expose_stray_errors, watched, write_anew
from tests.infer.sketch import Sketch
from tests.infer.test_rules import CASES
from tests.ir.display.test_reprs import parts_of, shown
from tests.mutations import crossed, mutate, records
from tests.random_models import random_model

# `{middle}`, `{input}` and `{output}` are names of the model before it was damaged.
COMMANDS = [
    "edit m.onnx -o out.onnx --infer-shapes",
    "edit m.onnx -o out.onnx --fold",
    "edit m.onnx -o out.onnx --fold --set-dim N=2",
    "edit m.onnx -o out.onnx --dedupe",
    "edit m.onnx -o out.onnx --inline-functions",
    "edit m.onnx -o out.onnx --dynamic-batch B",
    "edit m.onnx -o out.onnx --add-output *",
    "edit m.onnx -o out.onnx --sort --prune --unique-node-names --hide-weight-inputs",
    "nodes m.onnx --shapes",
    "validate m.onnx --shapes",
    "tree m.onnx",
    "shrink m.onnx -o out.onnx --to float16",
    "shrink m.onnx -o out.onnx --to int8",
    "shrink m.onnx -o out.onnx --to int4",
    "split m.onnx --after {middle} -o out.onnx rest.onnx",
    "merge m.onnx seed.onnx -o out.onnx --connect {output}={input}",
    "merge seed.onnx m.onnx -o out.onnx --connect {output}={input}",
    "extract m.onnx --state-dict -o out.safetensors",
]
SHARE = INPUTS // 100
GRAPH = 7
ODD_VALUES = [0, -1, 2, 99, 2**62, 0.5, float("nan"), "text", [0], [-1, -1], [2**40, 2**40], [0.5]]
ODD_VALUES += [["a"], np.ones((0, 32), "f4"), np.ones((2, 16, 16), "f4"), np.ones((32, 32), "i1")]
COMMON_OPERATORS = """
    Add Cast Concat Constant ConstantOfShape Conv Div Einsum Expand Gather Gemm Identity If Loop
    MatMul Pow Range Reshape Shape Slice Split Squeeze Tile Transpose Unsqueeze Where
""".split()  # noqa: SIM905


def perceptron():
    """A fixed batch size, twin weights that are large enough to shrink, and a shape to fold."""
    nodes = [
        lx.Node("MatMul", ["x", "w"], ["a"], name="/up/MatMul"),
        lx.Node("Transpose", ["twin"], ["t"], attributes={"perm": [1, 0]}),
        lx.Node("Gemm", ["a", "t"], ["b"], name="/down/Gemm", attributes={"transB": 1}),
        lx.Node("Gather", ["twin", "rows"], ["c"], name="/embed/Gather"),
        lx.Node("Reshape", ["b", "shape"], ["d"]),
        lx.Node("Add", ["c", "d"], ["y"]),
    ]
    weights = dict.fromkeys(["w", "twin"], matrix(0, (32, 32)))
    weights |= {"shape": np.array([1, 32]), "rows": np.array([3])}
    return model(nodes, [value("x", (1, 32))], [value("y", (1, 32))], weights)


def attention():
    """Shapes that are computed, casts, and a normalisation written out."""
    s = Sketch()
    x = s.MatMul(s.input("1,2,32", "x"), s.Cast(matrix(1, (32, 32)).astype("f2"), to=1))
    rows = s.Unsqueeze(s.Gather(s.Shape(x), s.Constant(value=np.array(1)), axis=0), [0])
    turned = s.Transpose(s.Reshape(x, s.Concat(rows, [1], [-1], axis=0)), perm=[1, 2, 0])
    mask = s.ConstantOfShape(rows, value=np.float32([-1e30]))
    scores = s.Softmax(s.Add(s.MatMul(x, turned), mask), axis=-1)
    s.Div(scores, s.Sqrt(s.ReduceMean(s.Pow(scores, 2.0), [-1], keepdims=1)))
    return s.model()


@pytest.fixture(scope="module")
def families():
    state = exports.checkpoint(0)
    exported = [exports.export(state, by) for by in ("legacy", "dynamo")]
    exported += [exports.folded_conv(by)[0] for by in ("legacy", "dynamo")]
    models = [
        [case.values[0] for case in CASES],
        [branching(), *(random_model(seed, 4) for seed in range(8))],
        [perceptron(), attention()],
        exported,
    ]
    return [[lx.encode_model(each) for each in family] for family in models]


@functools.cache
def padding():
    """Nodes and weights that make a graph long enough to be indexed with numpy."""
    count = max(columns.IN_BULK_FROM, ints.LONG) + 1
    nodes = [lx.Node("Neg", [f"p{at}"], [f"n{at}"], name=f"/pad/{at}") for at in range(count)]
    weights = [lx.Tensor.from_array(np.float32([at % 7]), f"p{at}") for at in range(count)]
    return graph_of(lx.encode_model(lx.Model(lx.Graph("g", nodes, [], [], weights), opsets={})))


def graph_of(data):
    return next(value for key, value, _ in records(data) if key >> 3 == GRAPH)


def lengthened(data):
    return b"".join(
        nested(GRAPH, padding() + value) if key == GRAPH << 3 | 2 else raw
        for key, value, raw in records(data)
    )


def miswritten(rng, data):
    """A well-formed model in which a node or a weight is not what its operator takes."""
    whole = lx.decode_model(data)
    nodes, weights = list(whole.graph.nodes), dict(whole.graph.initializers)
    node = nodes[at := rng.randrange(len(nodes))]
    names = ["", *weights, *(name for each in nodes for name in (*each.inputs, *each.outputs))]
    match rng.randrange(6):
        case 0 | 1:
            name = rng.choice([*node.attributes] or ["axis", "axes", "alpha", "transA", "value"])
            kept = [each for each in node.attributes.values() if each.name != name]
            odd = [lx.Attribute(name, rng.choice(ODD_VALUES))] * (rng.random() < 0.9)
            nodes[at] = node.replace(attributes=[*kept, *odd])
        case 2 | 3:
            side = rng.choice(["inputs", "outputs"])
            listed = list(getattr(node, side))
            start = rng.randint(0, len(listed))
            listed[start : start + rng.randrange(3)] = rng.choices(names, k=rng.randrange(2))
            nodes[at] = node.replace(**{side: listed})
        case 4:
            nodes[at] = node.replace(op_type=rng.choice(COMMON_OPERATORS))
        case 5 if weights:
            name = rng.choice(list(weights))
            weights[name] = lx.Tensor.from_array(np.asarray(rng.choice(ODD_VALUES)), name)
    graph = whole.graph.replace(nodes=nodes, initializers=list(weights.values()))
    return lx.encode_model(whole.replace(graph=graph))


def damaged_models(families, rng, count):
    """The bytes of a sound model, and the same damaged."""
    for _ in range(count):
        family = rng.choice(families)
        data = seed = rng.choice(family)
        if rng.random() < 0.5:
            for _ in range(rng.choice([1, 1, 2])):
                data = miswritten(rng, data)
        elif rng.random() < 0.6:
            for _ in range(rng.choice([1, 2, 4])):
                donors = [seed, seed, rng.choice(family), rng.choice(families[0])]
                data = crossed(rng, data, rng.choice(donors))
        is_sound = data == seed
        if rng.random() < 0.15:
            data = lengthened(data)
        yield seed, mutate(rng, [data]) if is_sound else data


@pytest.fixture(autouse=True)
def limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expose_stray_errors(monkeypatch)
    with capped():
        yield


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_works_or_fails_with_a_clean_line(command, families, cli, tmp_path):
    rng, statuses = random.Random(f"{SEED} {command}"), set()
    for number, (seed, data) in enumerate(damaged_models(families, rng, SHARE)):
        graph = lx.decode_model(seed).graph
        names = {
            "middle": rng.choice(graph.nodes).outputs[0],
            "input": graph.inputs[0].name if graph.inputs else "x",
            "output": graph.outputs[0].name,
        }
        write_anew(tmp_path / "seed.onnx", seed)
        write_anew(tmp_path / "m.onnx", data)
        with watched(number, data):
            status, out, err = cli(*command.format(**names).split())
            assert (out + err).replace("\n", "").isprintable()
            assert "out of memory" not in err
            assert status != 2 or err.startswith("lazyonnx: ")
            statuses.add(status)
    assert statuses & {0, 1}
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("operator", "change"),
    [
        ("Transpose", {"attributes": {"perm": 2}}),
        ("Transpose", {"outputs": []}),
        ("Add", {"outputs": []}),
        ("Gemm", {"attributes": {"alpha": "text"}}),
    ],
)
@pytest.mark.parametrize("to", ["float16", "int8", "int4"])
def test_shrinking_passes_over_a_node_that_breaks_its_operator(operator, change, to, cli):
    whole = perceptron()
    nodes = [n.replace(**change) if n.op_type == operator else n for n in whole.graph.nodes]
    with open("m.onnx", "wb") as file:
        file.write(lx.encode_model(whole.replace(graph=whole.graph.replace(nodes=nodes))))
    status, _, err = cli("shrink", "m.onnx", "-o", "out.onnx", "--to", to)
    assert status == 0 or err.startswith("lazyonnx: ")


def test_a_batch_is_not_traced_through_an_invalid_input_or_shape():
    x, reshape = value("x", (1, 4)), lx.Node("Reshape", ["x", "shape"], ["y"])
    with pytest.raises(EditError, match="lists an input twice"):
        edit.make_batch_dynamic(model([], [x, lx.ValueInfo("x")], [x]), "B")
    with pytest.raises(EditError, match="Reshape"):
        edit.make_batch_dynamic(model([reshape], [x], weights={"shape": np.float32([0.5])}), "B")


def test_a_repr_never_raises(families):
    count = 0
    for number, (_, data) in enumerate(damaged_models(families, random.Random(SEED), 2 * SHARE)):
        with watched(number, data):
            if not isinstance(opened := attempt(lambda data=data: lx.decode_model(data)), str):
                parts = attempt(lambda opened=opened: parts_of(opened))
                count += len(shown([opened] if isinstance(parts, str) else parts))
    assert count > SHARE
