"""Writing. Every time includes an fsync, but for that of `onnx.save`, which makes none."""

import itertools
import os
import zlib

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure, streamed

onnx = pytest.importorskip("onnx")

T5_FILES = ["encoder_model.onnx", "decoder_model.onnx", "decoder_with_past_model.onnx"]


def emptier(folder):
    def empty():
        for path in folder.iterdir():
            path.unlink()
        if hasattr(os, "sync"):
            os.sync()

    return empty


def last_weight(path):
    return bytes(lx.open(path).graph.initializers["layers.449.weight"].raw())


def test_stream_6_gib(race, resident, out):
    def plain():
        with open(out / "plain", "wb") as file:
            for _ in range(2 * streamed.BLOCKS):
                file.write(streamed.BLOCK)
            os.fsync(file.fileno())

    path = out / "m.onnx"
    race(
        "Stream 6 GiB; plain writes and fsync",
        lambda: streamed.write_6_gib(path),
        plain,
        faster=0.8,
        rounds=2,
        before=emptier(out),
        same=lambda *_: sum(t.nbytes for t in lx.open(path).tensors()) == 6 << 30,
    )
    emptier(out)()
    resident("Stream 6 GiB", [streamed.__file__, path], 150)
    assert path.stat().st_size < 2**31
    expected = streamed.BLOCK[-1:]
    for _ in range(streamed.BLOCKS):
        expected = expected @ streamed.BLOCK
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    (result,) = session.run(None, {"ids": np.array([streamed.BLOCKS * streamed.WIDTH - 1])})
    np.testing.assert_allclose(result, expected, atol=np.abs(expected).max() / 100)
    assert np.isfinite(expected).all() and expected.any()


def race_copy(race, resident, work, source, out, arguments, times, mebibytes, copied=None):
    """Race a command, as a whole process, with a copy of the same bytes."""
    command = ["-m", "lazyonnx", arguments[0], source, "-o", out / "m.onnx", *arguments[1:]]
    race(
        f"{work}; copy and fsync",
        lambda: measure.python(*command),
        lambda: measure.copy_and_fsync(copied or source, out / "copy"),
        at_most=times,
        rounds=3,
        before=emptier(out),
        same=lambda *_: last_weight(out / "m.onnx") == last_weight(source),
    )
    emptier(out)()
    resident(work, command, mebibytes)
    return lx.open(out / "m.onnx")


def test_change_metadata(race, resident, weights, out):
    arguments = ["edit", "--set-metadata", "key=value"]
    model = race_copy(race, resident, "Set one key of WEIGHTS", weights, out, arguments, 1.3, 100)
    assert model.metadata == {"key": "value"}


def test_repack_to_external(race, resident, weights, out):
    arguments = ["repack", "--weights", "external"]
    model = race_copy(
        race, resident, "Repack WEIGHTS to external", weights, out, arguments, 1.5, 150
    )
    assert all(tensor.data_location for tensor in model.tensors())


def test_repack_to_inline(race, resident, made, weights, out):
    source = made("outside.onnx", lambda path: lx.save(lx.open(weights), path, weights="external"))
    arguments = ["repack", "--weights", "inline"]
    model = race_copy(race, resident, "Repack it back", source, out, arguments, 1.5, 150, weights)
    assert not any(tensor.data_location for tensor in model.tensors())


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


def test_repack_models_that_share_weights(race, resident, report, made, out):
    sources = [made("t5.onnx", write_t5_shapes).with_name(name) for name in T5_FILES]
    command = ["-m", "lazyonnx", "repack", *sources, "-o", out]
    race(
        "Repack three models that share weights; copy and fsync",
        lambda: measure.python(*command),
        lambda: [measure.copy_and_fsync(path, out / path.name) for path in sources],
        rounds=3,
        before=emptier(out),
        same=lambda *_: (
            not any(list(lx.edit.diff(lx.open(path), lx.open(out / path.name))) for path in sources)
        ),
    )
    emptier(out)()
    resident("Repack three models that share weights", command, 150)
    before, after = (
        sum(path.stat().st_size for path in files) / 1e6 for files in (sources, out.iterdir())
    )
    report("Their size", f"{before:.0f} MB to {after:.0f} MB", "<= 245 MB", after <= 245)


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

    def same(*_):
        return onnx.load(out / "ours.onnx") == onnx.load(out / "theirs.onnx")

    race("Write 200,000 nodes; onnx.helper", ours, theirs, at_most=1, rounds=3, same=same)
