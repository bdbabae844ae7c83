"""Writing, beside the least that the disk asks. Every time includes an fsync."""

import itertools
import os
import zlib
from functools import partial

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure, streamed
from lazyonnx import edit

onnx = pytest.importorskip("onnx")

T5_FILES = ["encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"]


def last_weight(path):
    return bytes(lx.open(path).graph.initializers["layers.449.weight"].raw())


def test_stream_6_gib(race, out):
    def plain():
        with open(out / "plain", "wb") as file:
            for _ in range(2 * streamed.BLOCKS):
                file.write(streamed.BLOCK)
            os.fsync(file.fileno())

    path = out / "m.onnx"
    race(
        "Stream the 6 GiB of EXTERNAL; plain writes",
        measure.Process(streamed.__file__, path),
        plain,
        faster=0.8,
        mib=150,
        rounds=1,
        before=partial(measure.empty, out),
        same=lambda *_: sum(t.nbytes for t in lx.open(path).tensors()) == 6 << 30,
    )
    assert path.stat().st_size < 2**31
    expected = streamed.BLOCK[-1:]
    for _ in range(streamed.BLOCKS):
        expected = expected @ streamed.BLOCK
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    (result,) = session.run(None, {"ids": np.array([streamed.BLOCKS * streamed.WIDTH - 1])})
    np.testing.assert_allclose(result, expected, atol=np.abs(expected).max() / 100)
    assert np.isfinite(expected).all() and expected.any()


@pytest.fixture(scope="module")
def copy(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    work = partial(measure.copy_and_fsync, weights, folder / "copy")
    yield measure.Contender(work, partial(measure.empty, folder))
    measure.empty(folder)


@pytest.fixture
def race_copy(race, copy, weights, out):
    """Race a command that writes as much as WEIGHTS holds. Returns its last output, opened."""

    def run(work, *arguments, outputs=("m.onnx",), at_most=1.5, mib=150):
        paths, before = [out / name for name in outputs], partial(measure.empty, out)
        race(
            f"{work}; a file copy",
            measure.command(*arguments, "-o", *paths, before=before),
            copy,
            at_most=at_most,
            mib=mib,
            same=lambda *_: last_weight(paths[-1]) == last_weight(weights),
        )
        return lx.open(paths[-1])

    return run


def test_change_metadata(race_copy, weights):
    arguments = ["edit", weights, "--set-metadata", "key=value"]
    model = race_copy("Set a metadata key of WEIGHTS", *arguments, at_most=1.3, mib=100)
    assert model.metadata == {"key": "value"}


def test_repack_to_external(race_copy, weights):
    model = race_copy("Repack WEIGHTS to external data", "repack", weights, "--weights", "external")
    assert all(tensor.data_location for tensor in model.tensors())


def test_repack_to_inline(race_copy, weights_outside):
    model = race_copy("Repack it back", "repack", weights_outside, "--weights", "inline")
    assert not any(tensor.data_location for tensor in model.tensors())


def test_split_and_merge(race_copy, weights, out):
    arguments = ["split", weights, "--after", "layers.224"]
    second = race_copy("Split WEIGHTS", *arguments, outputs=["a.onnx", "b.onnx"])
    assert len(second.graph.initializers) == 450
    old, new = lx.open(weights).graph, edit.merge(lx.open(out / "a.onnx"), second).graph
    assert old.nodes == new.nodes and old.initializers == new.initializers


def write_t5_shapes(path):
    """Three models with the sizes and overlaps of t5-small's encoder and two decoders."""

    def layers(prefix, attentions):
        for layer in range(6):
            for name in itertools.product(attentions, "qkvo"):
                yield f"{prefix}.{layer}.{'.'.join(name)}", (512, 512)
            yield f"{prefix}.{layer}.wi", (512, 2048)
            yield f"{prefix}.{layer}.wo", (2048, 512)

    decoder = dict(layers("decoder", ["self", "cross"]))
    with_past = {k: v for k, v in decoder.items() if not k.endswith(("cross.k", "cross.v"))}
    for name, shapes in zip(
        T5_FILES, [dict(layers("encoder", ["self"])), decoder, with_past], strict=True
    ):
        with lx.ModelWriter(path.with_name(name), align=False) as writer:
            value, op_type = writer.input("ids", "int64[N]"), "Gather"
            for key, shape in {"shared": (32128, 512), **shapes}.items():
                random = np.random.default_rng(zlib.crc32(key.encode()))
                weight = writer.initializer(key, random.random(shape, np.float32))
                inputs = [weight, value] if op_type == "Gather" else [value, weight]
                (value,), op_type = writer.node(op_type, inputs), "MatMul"
            writer.output(value, "float[N,512]")


def test_repack_models_that_share_weights(race, report, made, out):
    sources = [made("t5.onnx", write_t5_shapes).with_name(name) for name in T5_FILES]
    race(
        "Repack the three models of SHARED into one folder; file copies",
        measure.command("repack", *sources, "-o", out),
        lambda: [measure.copy_and_fsync(path, out / path.name) for path in sources],
        mib=150,
        before=partial(measure.empty, out),
        same=lambda *_: (
            not any(list(edit.diff(lx.open(path), lx.open(out / path.name))) for path in sources)
        ),
    )
    before, after = (
        sum(path.stat().st_size for path in files) / 1e6 for files in (sources, out.iterdir())
    )
    report("Their size", f"{after:.0f} MB, from {before:.0f}", "245 MB", after <= 245)


def test_write_nodes(race, models, out):
    rows = [
        (op, inputs[:1] * len(inputs), *rest) for op, inputs, *rest in models.node_rows(200_000)
    ]
    output, helper = rows[-1][2], onnx.helper

    def ours():
        with lx.ModelWriter(out / "ours.onnx", "g", opsets={"": 21}) as writer:
            writer.input("x", lx.DataType.FLOAT, [4])
            for op, inputs, result, name, attributes in rows:
                writer.node(op, inputs, [result], name=name, attributes=attributes)
            writer.output(output, lx.DataType.FLOAT, [4])

    def theirs():
        nodes = [helper.make_node(op, i, [o], name, **a) for op, i, o, name, a in rows]
        x, y = ([helper.make_tensor_value_info(name, 1, [4])] for name in ("x", output))
        graph, opsets = helper.make_graph(nodes, "g", x, y), [helper.make_opsetid("", 21)]
        onnx.save(
            helper.make_model(graph, opset_imports=opsets, ir_version=10), out / "theirs.onnx"
        )
        measure.fsync(out / "theirs.onnx")

    def same(*_):
        return onnx.load(out / "ours.onnx") == onnx.load(out / "theirs.onnx")

    race("Write 200,000 nodes; onnx.helper", ours, theirs, at_most=1, same=same)
