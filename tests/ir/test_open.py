import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.storage.tempfiles import extend_sparsely
from tests import needs, samples
from tests.assemble import attribute, initializer, model, nested, node, number, varint


@pytest.fixture
def path(tmp_path):
    lx.save(samples.runnable(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
            "LFS pointer.*git lfs pull",
        ),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"\xef\xbb\xbfir_version: 8\r\ngraph {}\r\n", "text file"),
        ("not a model".encode("utf-16"), "text file"),
        (b"PK\x03\x04\x00\x00", "zip archive"),
        (number(1, 8), "no graph"),
        (model(nested(2, "n" * 100))[:50], "truncated.*declares 102 bytes, but only 46"),
        (model() + b"\x00\x00", "field number 0"),
        (model() + b"\x08\x80", "varint is cut short"),
        (model() + b"\x08" + b"\xff" * 9 + b"\x02", "over 64 bits"),
        (model() + b"\x0b", "group"),
        (model() + b"\x0e", "wire type 6"),
    ],
)
def test_a_file_that_is_no_model_is_refused_at_open(tmp_path, data, reason):
    (tmp_path / "bad.onnx").write_bytes(data)
    with pytest.raises(lx.FormatError, match=f"bad.onnx: .*{reason}") as caught:
        lx.open(tmp_path / "bad.onnx")
    assert caught.value.path == str(tmp_path / "bad.onnx")
    assert 0 <= caught.value.offset <= len(data)


@pytest.mark.parametrize("before", [17, 500])
def test_an_error_names_its_place_and_offset(before):
    fault = b"\x22\x7fab"
    data = model(*[node("Relu")] * before, node("Op", attribute("a", fault)), *[node("Relu")] * 9)
    broken = lx.decode_model(data).graph.nodes[before]
    with pytest.raises(lx.FormatError, match=rf"graph.node\[{before}\].attribute\[0\]") as caught:
        broken.attributes["a"]
    assert caught.value.offset == data.index(fault)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_tensor_attribute_without_a_tensor_is_refused():
    (only,) = lx.decode_model(model(node("Op", attribute("a", number(20, 4))))).graph.nodes
    with pytest.raises(lx.FormatError, match="TENSOR attribute 'a' has no tensor"):
        _ = only.attributes["a"].value


def test_forty_levels_of_subgraphs_with_typed_outputs_are_valid():
    def output(level):
        return [lx.ValueInfo(f"y{level}", "bool[1]")]

    leaf = lx.Graph("leaf", [lx.Node("Not", ["x"], ["y0"])], [], output(0))
    graph = leaf
    for level in range(1, 41):
        node = lx.Node(
            "If", ["x"], [f"y{level}"], attributes={"then_branch": graph, "else_branch": leaf}
        )
        graph = lx.Graph("g", [node], [], output(level))
    built = lx.Model(graph.replace(inputs=[lx.ValueInfo("x", "bool[1]")]), opsets={"": 21})
    assert lx.validate(lx.decode_model(lx.encode_model(built))) == []


def test_nesting_is_read_to_the_stated_limit_and_refused_past_it():
    def nest(levels):
        graph = node("Relu")
        for _ in range(levels):
            graph = node("If", attribute("g", nested(6, graph)))
        return lx.decode_model(model(graph))

    assert nest(42).graph.op_counts(nested=True) == {"If": 42, "Relu": 1}  # 128 messages deep
    assert samples.contents(nest(42)) == samples.contents(nest(42)) and nest(42) == nest(42)
    with pytest.raises(lx.FormatError, match="nested more than 128 deep"):
        list(nest(2000).graph.walk())


def test_a_tensor_past_4_gib_is_read_without_reading_it(tmp_path):
    size, last = 5 << 30, initializer("last", 2, [2], nested(9, b"ok"))
    header = number(1, size) + number(2, 2) + nested(8, "huge") + b"\x4a" + varint(size)
    record = b"\x2a" + varint(len(header) + size) + header
    with open(tmp_path / "huge.onnx", "wb") as file:
        file.write(b"\x3a" + varint(len(record) + size + len(last)) + record)
        extend_sparsely(file, file.tell() + size - 1)
        file.seek(0, os.SEEK_END)
        file.write(b"\x07" + last)
    weights = lx.open(tmp_path / "huge.onnx").graph.initializers
    assert (weights["huge"].nbytes, weights["huge"][-2:].tolist()) == (size, [0, 7])
    assert weights["last"].raw() == b"ok"


def test_arrays_outlive_close_and_views_say_that_they_are_closed(path):
    with lx.open(path) as opened:
        graph = opened.graph
        values = graph.initializers["plain"].numpy()
    np.testing.assert_array_equal(values, samples.runnable().graph.initializers["plain"].numpy())
    with pytest.raises(ValueError, match=r"m.onnx is closed"):
        list(graph.nodes)


@needs.to_replace_mapped_files
def test_a_view_pickles_as_a_reference_and_notices_a_changed_file(path):
    tensor = lx.open(path).graph.initializers["plain"]
    pickled = pickle.dumps(tensor)
    assert len(pickled) < tensor.nbytes / 4
    assert pickle.loads(pickled) == tensor
    lx.save(samples.runnable(seed=1), path)
    with pytest.raises(lx.FormatError, match="has changed"):
        pickle.loads(pickled)


def test_hand_built_decoded_and_changed_models_pickle(path):
    built, opened = samples.everything(), lx.open(path)
    changed = opened.replace(graph=opened.graph.replace(value_info=opened.graph.inputs))
    for original in (built, lx.decode_model(lx.encode_model(built)), changed, opened.opsets):
        assert pickle.loads(pickle.dumps(original)) == original


def test_views_are_shared_between_threads(path):
    expected, shared = samples.contents(lx.open(path)), lx.open(path)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(samples.contents, [shared] * 32)) == [expected] * 32


def test_reading_a_graph_imports_no_numpy(path):
    script = "import sys, lazyonnx.cli.main as m; m.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "inspect", path], text=True)
    assert "lazyonnx.ir.node" in output.split() and "numpy" not in output.split()


@needs.to_replace_mapped_files
def test_a_model_outlives_its_file(path):
    opened = lx.open(path)
    path.unlink()
    lx.save(opened, path.with_name("rescued.onnx"))
    assert lx.open(path.with_name("rescued.onnx")) == opened


@pytest.mark.skipif(sys.platform != "linux", reason="other systems differ")
def test_truncating_a_mapped_file_ends_the_process(path):
    script = """if True:
        import os, resource, sys, lazyonnx as lx
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        values = lx.open(sys.argv[1]).graph.initializers["plain"].numpy()
        os.truncate(sys.argv[1], 0)
        values.sum()
    """
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGBUS
