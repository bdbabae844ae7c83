"""Whatever reads a model on a server gives what it gives for the file, and sees no unfetched byte.

Those bytes are poisoned here, and nothing is read ahead, so that a reader which skips
`Input.need` or `Region.view` cannot be right by luck.
"""

import json
import pickle
import re

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.cli.main import COMMANDS
from lazyonnx.ir.internals import source_of, spans_of
from lazyonnx.storage.remote import prefetch
from lazyonnx.wire.scan import scan

LARGE = 70_000  # records of 64 KiB and more are not fetched by the scan that finds them
FLOAT = lx.DataType.FLOAT


def awkward():
    """A model with a large record of every kind, and long runs of small ones."""
    random = np.random.default_rng(0)

    def values(name, count=LARGE // 4):
        return lx.Tensor.from_array(random.random(count, np.float32), name)

    def value(name, **more):
        return lx.ValueInfo(name, lx.TensorType(FLOAT, ["N", LARGE // 4]), **more)

    def branch(name):
        node = lx.Node("Add", ["x", name], [f"{name}.out"], doc_string="d" * LARGE)
        return lx.Graph(
            nodes=[node], name=name, outputs=[value(f"{name}.out")], initializers=[values(name)]
        )

    long, floats = "n" * LARGE, random.random(LARGE // 4, np.float32)
    nodes = [
        lx.Node("Constant", [], ["c"], attributes={"value": values("")}),
        lx.Node("Constant", [], ["f"], attributes={"value_floats": floats.tolist()}),
        lx.Node("Constant", [], ["i"], attributes={"value_ints": list(range(LARGE // 2))}),
        lx.Node("Constant", [], ["s"], attributes={"value_string": long}),
        lx.Node(
            "If",
            ["flag"],
            ["r0"],
            attributes={"then_branch": branch("a"), "else_branch": branch("b")},
        ),
        *(lx.Node("Add", [f"r{n}", f"small{n}"], [f"r{n + 1}"], name=f"/m/{n}") for n in range(60)),
        lx.Node("Sum", ["r60", "c", "f", "raw", "twin", "floats"], [long], name=long),
        *(lx.Node("Neg", [f"edge{n}"], [f"dead{n}"]) for n in range(8)),
        lx.Node("MatMul", ["x", "matrix"], ["dead"]),
        lx.Node("Relu", [long], ["y"]),
    ]
    tensors = [
        raw := values("raw"),
        *(values(f"small{n}", 1) for n in range(60)),
        lx.Tensor.from_array(1 + random.random((LARGE // 4, 2), np.float32), "matrix"),
        raw.replace(name="twin", doc_string="d" * LARGE),
        lx.Tensor("floats", FLOAT, [len(floats)], float_data=floats),
        lx.Tensor("ints", lx.DataType.INT64, [LARGE], int64_data=np.arange(LARGE)),
        lx.Tensor("strings", lx.DataType.STRING, [2001], string_data=[long, *["ab" * 20] * 2000]),
        # Records and payloads on both sides of 64 KiB.
        *(values(f"edge{n}", (1 << 14) - n) for n in range(8)),
    ]
    inputs = [value("x", doc_string="d" * LARGE), lx.ValueInfo("flag", lx.TensorType(9, []))]
    graph = lx.Graph(
        nodes=nodes,
        name="awkward",
        inputs=inputs,
        outputs=[value("y")],
        initializers=tensors,
        value_info=[value(f"r{n}") for n in range(61)],
    )
    return lx.Model(graph, opsets={"": 21}, metadata={"k": "v" * LARGE}, doc_string=long)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("awkward"), awkward()
    lx.save(model, folder / "inline.onnx", align=False)
    lx.save(model, folder / "outer.onnx", weights="external")
    return folder


@pytest.fixture
def name():
    return "inline.onnx"


@pytest.fixture
def addresses(name, folder, serve, poisoned, monkeypatch):
    """The path of a model, and its URL."""
    for limit in ("FIRST_WINDOW", "_SMALLEST_WINDOW", "_LARGEST_WINDOW", "_BEHIND", "PEEK"):
        monkeypatch.setattr(prefetch, limit, 64)
    monkeypatch.setattr("lazyonnx.storage.addresses.FIRST_WINDOW", 64)
    monkeypatch.setattr(prefetch.MirrorMap, "skip", lambda *_: None)
    monkeypatch.setattr(prefetch.MirrorMap, "_read_on", lambda *_: None)
    server = serve({f"/{path.name}": path.read_bytes() for path in folder.iterdir()})
    return str(folder / name), f"{server.url}/{name}"


def written(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


LINES = [
    "inspect MODEL --json",
    "nodes MODEL --json",
    "tensors MODEL --stats --json",
    "validate MODEL",
    "validate MODEL --shapes",
    "nodes MODEL --reads r7 --shapes",
    "tensors MODEL --values",
    "tensors MODEL --duplicates",
    "tree MODEL --json",
    "nodes MODEL --module m",
    "extract MODEL --state-dict raw floats -o OUT/t.safetensors",
    "draw MODEL",
    "diff MODEL LOCAL",
    "diff OTHER MODEL",
    "extract MODEL raw floats ints c a edge* -o OUT/t.safetensors",
    "extract MODEL strings -o OUT/t.pb",
    "repack MODEL -o OUT/m.onnx --weights inline",
    "repack MODEL -o OUT/m.onnx --weights external",
    "cut MODEL --outputs r9 -o OUT/m.onnx",
    "split MODEL --after r9 -o OUT/a.onnx OUT/b.onnx",
    "merge MODEL OTHER --connect y=x -o OUT/m.onnx",
    "edit MODEL --add-output r? --unique-node-names --ir-version 11 -o OUT/m.onnx",
    "edit MODEL --set-metadata a=b -o OUT/m.onnx",
    *(f"shrink MODEL --to {to} -o OUT/m.onnx" for to in ("float16", "int8", "int4")),
    "edit MODEL --fold -o OUT/m.onnx",
    "edit MODEL --remove-metadata k --hide-weight-inputs --inline-functions -o OUT/m.onnx",
    "edit MODEL --dedupe --infer-shapes -o OUT/m.onnx",
    "edit MODEL --prune --sort --rename raw=new --set-dim N=2 --fold -o OUT/m.onnx",
]
WITH_DATA_FILE = [line for line in LINES if re.search("stats|diff|repack|safetensors", line)]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        *(("inline.onnx", line) for line in LINES),
        *(("outer.onnx", line) for line in WITH_DATA_FILE),
    ],
)
def test_a_command_gives_the_same(addresses, folder, cli, tmp_path, line):
    results = []
    for address in addresses:
        (out := tmp_path / str(len(results))).mkdir()
        names = {"MODEL": address, "LOCAL": addresses[0], "OTHER": folder / "inline.onnx"}
        words = (names.get(word, word.replace("OUT", str(out))) for word in line.split())
        status, text, error = cli(*words)
        assert status == 0, error or text
        text = text.replace(json.dumps(address), '"MODEL"').replace(address, "MODEL")
        text = re.sub(r', "fetched": \d+', "", text)
        results.append((text, written(out)))
    assert results[0] == results[1]


def test_every_command_that_reads_a_model_is_among_the_lines():
    read_none = {"tokenize", "detokenize"}
    tried = {line.split()[0] for line in LINES if "MODEL" in line.split()}
    assert tried | {"skeleton"} == COMMANDS.keys() - read_none


def test_skeleton_refuses_a_model_on_a_server(addresses, cli, tmp_path):
    status, _, error = cli("skeleton", addresses[1], "-o", tmp_path / "m.onnx")
    assert status == 2 and "points into a file" in error and not written(tmp_path)


READERS = {
    "map": lambda model: lx.encode_model(edit.map_tensors(model, lambda t: t.numpy())),
    "checkpoint": lambda model: lx.encode_model(
        edit.load_checkpoint(
            model,
            {"w": np.ones(LARGE // 4, "f4")},
            {"w": awkward().graph.initializers["raw"]},
            report=repr,
        )
    ),
    "encode": lx.encode_model,
    "batch": lambda model: lx.encode_model(
        edit.make_batch_dynamic(edit.set_input_shapes(model, {"x": [3, LARGE // 4]}), "B")
    ),
    "freeze": lambda model: lx.encode_model(edit.freeze_inputs(model, {"flag": np.array(True)})),
    "rewrite": lambda model: lx.encode_model(
        edit.rewrite(model, lambda node, builder: builder.node("Identity", node.outputs))
    ),
    "equal": lambda model: model.graph.nodes == awkward().graph.nodes,
    "arrays": lambda model: [tensor.numpy().tolist() for tensor in model.tensors()],
    "rows": lambda model: [t[-1:].tolist() for t in model.tensors() if t.shape],
    "chunks": lambda model: [c.tolist() for t in model.tensors() for c in t.chunks()],
    "raw data": lambda model: [bytes(tensor.raw_data) for tensor in model.tensors()],
    "texts": lambda model: (model.doc_string, dict(model.metadata), [*model.graph.initializers]),
    "attributes": lambda model: [repr(dict(node.attributes)) for node in model.graph.nodes],
    "import": lambda model: [
        each.to_node() == node
        for each, node in zip(lx.import_model(model).payloads, model.graph.nodes, strict=True)
    ],
    "shapes": lambda model: lx.encode_model(edit.set_input_shapes(model, {"x": [3, LARGE // 4]})),
    "tensors": lambda model: lx.encode_model(
        edit.set_tensors(model, {"raw": model.graph.initializers["floats"]})
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_function_gives_the_same(addresses, reader):
    with lx.open(addresses[0]) as local, lx.open(addresses[1]) as remote:
        same = READERS[reader](local) == READERS[reader](remote)
    assert same


def test_offsets_that_come_in_a_pickle_are_not_taken_for_fetched_bytes(addresses):
    with lx.open(addresses[1]) as model:
        nodes, counts = model.graph.nodes, model.graph.op_counts()
        pickled = pickle.dumps(lx.Graph(nodes=nodes) if len(nodes) else None)
    graph = pickle.loads(pickled)
    assert graph.consumers("r7")[0].outputs == ("r8",) and graph.op_counts() == counts


def test_scan_fetches_each_small_record_and_no_large_one(addresses):
    with lx.open(addresses[1]) as model:
        source, kinds = source_of(model), set()
        for _, at, value, end in scan(source, spans_of(model.graph)):
            small = end - at < 1 << 16 or type(value) is not int
            assert source.has(at, end) == small
            kinds.add(small)
    assert kinds == {False, True}
