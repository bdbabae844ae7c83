"""Damaged models and tensors. LAZYONNX_FUZZ_INPUTS and LAZYONNX_FUZZ_SEED make a longer run."""

import contextlib
import random

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.graph import small_bodies
from lazyonnx.ir import decoder
from lazyonnx.ir.proto import message_fields
from lazyonnx.wire import outline, scan
from tests import samples
from tests.agreement import assert_same_fields
from tests.fuzzing import INPUTS, SEED, attempt, capped, expose_stray_errors, watched, write_anew
from tests.mutations import mutate

COMMANDS = [
    "inspect",
    "nodes",
    "nodes --json",
    "tensors --stats",
    "tensors --stats --json",
    "validate",
    "draw",
    "diff seed.onnx",
    "extract --all -o out.npz",
    "extract --all -o out.safetensors",
    "repack -o out.onnx --weights external",
    "repack -o out.onnx --weights inline",
    "edit -o out.onnx --sort --prune",
    "edit -o out.onnx --rename x=renamed --set-dim N=2",
    "cut -o out.onnx --outputs y",
    "skeleton -o out.onnx",
]

FIELD_BY_FIELD = [
    (decoder, "DEEPEST", -1),
    (outline, "_PLAIN_WINDOW", 0),
    (outline, "hop", lambda *run: ([], [])),
    (scan, "_plain_index", lambda *span: None),
    (small_bodies, "is_small", lambda body: False),
    (message_fields, "text_pairs", lambda data, key: {}),
]
BY_HOPS = [(outline, "_PLAIN_WINDOW", 0)]
IN_BULK = [
    (scan, "BULK_AFTER", 1),
    (outline, "_PLAIN_WINDOW", 8),
    (outline, "_FEWEST_BYTES_IN_BULK", 0),
    (outline, "_MANY_IN_A_WINDOW", 1),
]


def seed_models():
    """Small models, each with a few of the format's features, so that an input costs little."""
    whole = samples.everything()
    graph, x, y = whole.graph, samples.value("x"), samples.value("y")

    def around(*nodes, **fields):
        return lx.Model(lx.Graph("g", nodes, [x], [y]).replace(**fields), opsets={"": 21})

    yield whole.replace(graph=lx.Graph("g"))
    yield around(inputs=graph.inputs[3:], sparse_initializers=graph.sparse_initializers)
    yield around(graph.nodes[0].replace(attributes=None))
    for attribute in graph.nodes[0].attributes.values():
        yield around(lx.Node("Op", ["x"], ["y"], attributes=[attribute]))
    for tensor in seed_tensors():
        yield around(lx.Node("Add", ["x", tensor.name], ["y"]), initializers=[tensor])
    scaler = lx.Node("Scaler", ["x"], ["y"], domain="ai.onnx.ml", attributes={"scale": [1.0] * 9})
    yield around(scaler).replace(opsets={"ai.onnx.ml": 1})
    yield around(*(lx.Node("Relu", ["x" + "'" * n], ["x" + "'" * (n + 1)]) for n in range(6)))
    yield around(
        lx.Node("Op", ["a", "b", "c", "d", "e", "f"], attributes={"i": range(-3, 999, 99)})
    )
    yield from exported_models()


def exported_models():
    """In the forms that `ir/decoder.py` takes, with repeats for it to share."""
    values = [-1, [1, 300], 0.5, "mode", np.arange(2), np.zeros(17)]
    notes = {"doc_string": "d", "metadata": {"k": "v", "trace": "t" * 130}}
    for value in values:
        node = lx.Node("Op", ["x", ""], ["y"], name="n", attributes={"value": value, "z": 1})
        nodes = [node, node.replace(name="m"), node.replace(domain="d"), node.replace(**notes)]
        yield lx.Model(lx.Graph("g", nodes), opsets={"": 21})
    for kind in ("float[N,3,?,300]", "int64[]", "bool", f"float[{'N' * 70},{'M' * 70}]"):
        infos = [lx.ValueInfo("a", kind), lx.ValueInfo("b", kind), lx.ValueInfo("c", kind, **notes)]
        yield lx.Model(lx.Graph("g", value_info=infos), opsets={"": 21})
    steps = [lx.Node("Add", ["x", "x"], ["a"], name="n"), lx.Node("Relu", ["a"], ["b"], name="m")]
    branch = lx.Graph("g", steps, [], [lx.ValueInfo("b", "float[]")], {"c": np.ones(1)})
    choice = lx.Node("If", ["x"], ["y"], attributes={"then_branch": branch, "else_branch": branch})
    functions = [lx.Function(f, steps, ["x"], ["b"], domain="d", opsets={"": 21}) for f in "fg"]
    graph = lx.Graph("g", [choice], [samples.value("x")], [samples.value("y")])
    yield from [lx.Model(graph, opsets={"": 21}, functions=functions)] * 4
    far = lx.Tensor("w", "uint8", [2, 66], external_data={"location": "far.bin"}, data_location=1)
    weights = [far, far.replace(name="v"), lx.Tensor.from_array([1, 2], "w")]
    yield lx.Model(lx.Graph("g", initializers=weights), opsets={"": 21})


def seed_tensors():
    yield from samples.everything().graph.initializers.values()
    for dtype in ("INT4", "FLOAT6E2M3", "BFLOAT16", "COMPLEX64", "BOOL"):
        yield lx.Tensor.from_array([[1, 1, 1]], "w", lx.DataType[dtype])
    yield lx.Tensor.from_array(np.ones(260, np.float32), "large")
    yield lx.Tensor("long", lx.DataType.INT64, [130], int64_data=range(100, 230))


def values_of(tensor):
    whole = attempt(lambda: tensor.numpy().tobytes())
    attempt(lambda: (tensor.nbytes, list(tensor.chunks()), tensor.shape and tensor[:1]))
    return None if tensor.dtype == lx.DataType.STRING else whole


def touch(model):
    graph = model.graph

    def value_of(attribute):
        value = attribute.value
        if isinstance(value, lx.Tensor):
            return value.name, value.shape, value.dtype, values_of(value)
        return attribute.name, attribute.type, repr(value)

    def attributes():
        found = (a for node in graph.walk() for a in node.attributes.values())
        return [attempt(lambda a=a: value_of(a)) for a in found]

    def shapes():
        kinds = (value.type for value in (*graph.inputs, *graph.value_info))
        return [(kind.dtype, kind.shape) for kind in kinds if isinstance(kind, lx.TensorType)]

    reads = [
        lambda: samples.contents(model),
        lambda: (graph.op_counts(), list(graph.initializers)),
        lambda: [values_of(tensor) for tensor in model.tensors()],
        lambda: [sparse.numpy().shape for sparse in graph.sparse_initializers],
        attributes,
        shapes,
        lambda: lx.validate(model),
        lambda: lx.encode_model(edit.sort(model)),
        lambda: "w" in graph.initializers and samples.contents(graph.initializers["w"]),
    ]
    return [attempt(read) for read in reads]


def check_library(data, monkeypatch, onnx):
    """Return whether the input opened."""
    if isinstance(model := attempt(lambda: lx.decode_model(data)), str):
        return False
    singly = touch(model)
    for settings in (FIELD_BY_FIELD, BY_HOPS if len(data) % 2 else IN_BULK):
        with monkeypatch.context() as patches:
            for setting in settings:
                patches.setattr(*setting)
            assert touch(lx.decode_model(data)) == singly
    assert lx.encode_model(model) == data
    attempt(lambda: list(lx.import_model(model).payloads))
    if onnx and not isinstance(singly[0], str):
        from google.protobuf.message import DecodeError

        with contextlib.suppress(DecodeError):
            assert_same_fields(model, onnx.load_from_string(data))
    return True


@pytest.fixture(autouse=True)
def limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "far.bin").write_bytes(bytes(64))
    with capped():
        yield


@pytest.fixture(scope="module")
def peer():
    with contextlib.suppress(ImportError):
        import onnx

        return onnx
    return None


@pytest.fixture(scope="module")
def seeds():
    return [lx.encode_model(model) for model in seed_models()]


def test_damaged_models_raise_only_our_errors_and_all_decoders_agree(peer, seeds, monkeypatch):
    rng, opened = random.Random(SEED), 0
    for number in range(INPUTS):
        data = mutate(rng, seeds)
        with watched(number, data):
            opened += check_library(data, monkeypatch, peer)
    assert INPUTS / 2 < opened < INPUTS


def test_a_model_cut_at_any_byte_is_refused_or_has_its_whole_graph():
    whole = samples.everything()
    data = lx.encode_model(whole)
    outcomes = [attempt(lambda at=at: lx.decode_model(data[:at]).graph) for at in range(len(data))]
    graphs = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    assert 0 < len(graphs) < 20 and all(graph == whole.graph for graph in graphs)


def test_damaged_tensor_files_raise_only_our_errors(tmp_path):
    rng, seeds, read = random.Random(SEED), [], 0
    for tensor in seed_tensors():
        if not tensor.data_location:
            lx.save_tensor(tensor, "seed.pb")
            seeds.append((tmp_path / "seed.pb").read_bytes())
    for number in range(INPUTS):
        data = mutate(rng, seeds)
        write_anew(tmp_path / "t.pb", data)
        with watched(number, data):
            read += isinstance(attempt(lambda: values_of(lx.open_tensor("t.pb"))), bytes)
    assert 0 < read < INPUTS


def test_commands_on_damaged_models_fail_in_one_clean_line(tmp_path, seeds, cli, monkeypatch):
    expose_stray_errors(monkeypatch)
    rng, statuses = random.Random(SEED), set()
    for number in range(max(INPUTS // 25, 400)):
        seed = rng.choice(seeds)
        data, (name, *flags) = mutate(rng, [seed]), COMMANDS[number % len(COMMANDS)].split()
        for file, content in (("seed.onnx", seed), ("m.onnx", data)):
            write_anew(tmp_path / file, content)
        with watched(number, data):
            status, out, err = cli(name, "m.onnx", *flags)
            assert (out + err).replace("\n", "").isprintable()
            assert status != 2 or err.count("\n") == 1
        statuses.add(status)
    assert statuses == {0, 1, 2}
    assert not list(tmp_path.glob(".*"))
