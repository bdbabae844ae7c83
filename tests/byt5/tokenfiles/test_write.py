import errno
import io
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import FormatError, SaveError, byt5

IDS = [100, 101, 1, 1, 228, 161, 132, 1]
PAIRS = pytest.mark.parametrize("name", ["t.npy", "t.bin"])


def tokenize(text, path, **options):
    return byt5.tokenize_corpus(io.BytesIO(text.encode()), path, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("dtype", [None, "uint8", "int32", np.int64])
def test_npy_files_are_those_that_numpy_saves(out, tmp_path, dtype):
    tokenize("ab\n\nខ\n", out / "a.b.npy", dtype=dtype)
    (expected := tmp_path / "expected").mkdir()
    np.save(expected / "a.b.npy", np.array(IDS, dtype or np.uint16))
    np.save(expected / "a.b.offsets.npy", np.array([0, 3, 4, 8], np.int64))
    assert contents(out) == contents(expected)


@pytest.mark.parametrize(("dtype", "code", "letter"), [(None, 8, "H"), ("int32", 4, "i")])
def test_bin_files_are_bare_ids_with_a_megatron_index(out, monkeypatch, dtype, code, letter):
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.megatron.PIECE", 2)
    tokenize("ab\n\nខ\n", out / "t.bin", dtype=dtype)
    size = struct.calcsize(letter)
    assert contents(out) == {
        "t.bin": struct.pack(f"<8{letter}", *IDS),
        "t.idx": b"MMIDIDX\0\0"
        + struct.pack("<QBQQ", 1, code, 3, 4)
        + struct.pack("<3i3q4q", 3, 1, 4, 0, 3 * size, 4 * size, 0, 1, 2, 3),
    }


@pytest.mark.usefixtures("any_piece_size")
@pytest.mark.parametrize(("text", "ids"), [("ab\n\nខ\n", IDS), ("", [])])
def test_a_pb_file_is_an_int64_tensor_that_onnx_reads(onnx, out, text, ids):
    assert tokenize(text, out / "t.pb").tokens == len(ids)
    tensor = onnx.load_tensor(out / "t.pb")
    values = onnx.numpy_helper.to_array(tensor)
    assert (tensor.name, values.dtype, values.tolist()) == ("input_ids", np.int64, ids)
    assert list(contents(out)) == ["t.pb"]


def test_a_pb_file_past_the_protobuf_limit_is_refused(out, monkeypatch):
    monkeypatch.setattr("lazyonnx.write.sink.SIZE_LIMIT", 1000)
    with pytest.raises(SaveError, match=r"\.npy"):
        tokenize("a" * 200, out / "t.pb")
    assert contents(out) == {}


def test_a_stream_of_ids_becomes_an_initializer(out):
    with lx.ModelWriter(out / "m.onnx", name="g", opsets={"": 21}) as writer:
        pieces = byt5.encode_stream(["a", "b"])
        ids = writer.initializer("ids", pieces, dtype=lx.DataType.INT64, shape=(None,))
        writer.output(writer.node("Identity", [ids])[0], lx.DataType.INT64, [3])
    with lx.open(out / "m.onnx") as model:
        assert model.graph.initializers["ids"].numpy().tolist() == [100, 101, 1]


@pytest.mark.usefixtures("any_piece_size")
def test_a_document_too_long_for_a_megatron_index_is_refused(out, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.tokenfiles.megatron.LENGTH_LIMIT", 5)
    with pytest.raises(SaveError, match=r"document 2 has more than 5 ids.*write \.npy"):
        tokenize("1234\n1234\n12345\n", out / "t.bin")
    assert contents(out) == {}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.txt", {}),
        ("t.offsets.npy", {}),
        ("t.npy", {"dtype": "int8"}),
        ("t.npy", {"dtype": "float32"}),
        ("t.bin", {"dtype": "uint32"}),
        ("t.pb", {"dtype": "uint16"}),
        ("t.npy", {"split": "word"}),
        ("t.npy", {"errors": "ignore"}),
        ("t.npy", {"format": "xml"}),
        ("t.npy", {"holdout": 0}),
        ("t.npy", {"holdout": 10}),
        ("t.npy", {"holdout": float("nan")}),
        ("t.npy", {"shard_size": 0}),
        ("t.pb", {"shard_size": 1000}),
        ("t.npy", {"jobs": 0}),
    ],
)
def test_a_wrong_call_writes_nothing(out, name, options):
    with pytest.raises(ValueError, match=r"not |must|indexes"):
        tokenize("a", out / name, **options)
    assert contents(out) == {}


@pytest.mark.parametrize(("source", "output"), [("a.bin", "a.bin"), ("a.idx", "a.bin")])
def test_an_output_never_replaces_a_source(write, source, output):
    path = write(source, "precious")
    with open(path, "rb") as stream:
        for given in (path, stream):
            with pytest.raises(SaveError, match="would replace the source"):
                byt5.tokenize_corpus(given, path.parent / ".." / "in" / output)
    assert contents(path.parent) == {source: b"precious"}


@pytest.mark.parametrize("name", ["t.npy", "t.bin", "t.pb"])
def test_a_fault_leaves_the_earlier_output_as_it_was(out, name):
    tokenize("old", out / name)
    before = contents(out)
    with pytest.raises(byt5.CorpusError):
        byt5.tokenize_corpus(io.BytesIO(b"new\n\xff"), out / name)
    assert contents(out) == before


@PAIRS
def test_the_old_index_comes_back_if_the_tokens_cannot_be_replaced(out, monkeypatch, name):
    def replace(source, destination, replace=os.replace):
        if os.path.basename(destination) == name:
            raise PermissionError(errno.EACCES, "mapped by another program")
        replace(source, destination)

    tokenize("old", out / name)
    before = contents(out)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError):
        tokenize("new\ntext", out / name)
    assert contents(out) == before


@pytest.mark.parametrize(("renames", "text"), [(1, "a\nbc\n"), (2, "ab\nc\n"), (3, "ab\nc\n")])
def test_ctrl_c_after_any_rename_leaves_a_whole_pair(out, monkeypatch, renames, text):
    def replace(source, destination, replace=os.replace):
        replace(source, destination)
        done.append(destination)
        if len(done) == renames:
            raise KeyboardInterrupt

    done = []
    tokenize("a\nbc", out / "t.npy")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        tokenize("ab\nc", out / "t.npy")
    assert "".join(byt5.open_tokens(out / "t.npy").text()) == text
    assert len(contents(out)) == 2


KILLED = """
import io, os, sys
from lazyonnx import byt5

def replace(source, destination, replace=os.replace, done=[]):
    replace(source, destination)
    done.append(destination)
    if len(done) == int(sys.argv[2]):
        os._exit(9)

os.replace = replace
byt5.tokenize_corpus(io.BytesIO(b"ab\\nc"), sys.argv[1])
"""


@PAIRS
@pytest.mark.parametrize("renames", ["1", "2"])
def test_a_kill_between_the_renames_leaves_no_index_to_mislead(out, name, renames):
    tokenize("a\nbc", out / name)
    assert subprocess.run([sys.executable, "-c", KILLED, out / name, renames]).returncode == 9
    assert [found for found in contents(out) if not found.startswith(".")] == [name]
    with pytest.raises(FormatError, match="is missing"):
        byt5.open_tokens(out / name)
    tokenize("again", out / name)
    assert len(contents(out)) == 2 or os.name != "posix"
