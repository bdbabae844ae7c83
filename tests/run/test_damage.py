"""Damaged feeds for `diff --run`."""

import io
import random
import zipfile

import numpy as np
import pytest

import lazyonnx as lx
from tests.exports import model_of
from tests.fuzzing import INPUTS, SEED, capped, expose_stray_errors, watched, write_anew
from tests.mutations import EXTREMES, overwritten

X = np.array([[1, 2, 3], [4, 5, 6]], "f4")
TYPES = [b">f4", b"<f8", b"|O", b"<U1", b"|V4", b"<M8[s]", b"<f16", b"|S0", b"2f2", b"f4,f4"]
WORDS = [*TYPES, b"True", b"-", b"(", b"'", b"\xff\xff\xff\xff", *(b"%d" % n for n in EXTREMES)]
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]


@pytest.fixture
def diff(cli, tmp_path, monkeypatch):
    """Compare a model that gives its input with one that gives X, on the feed of these bytes."""
    pytest.importorskip("onnxruntime")
    expose_stray_errors(monkeypatch)
    a, b, feed = (tmp_path / name for name in ("a.onnx", "b.onnx", "feed.npz"))
    for path, source in ((a, "/x"), (b, "w")):
        lx.save(model_of([lx.Node("Neg", [source], ["y"])], {"w": X}, {"/x": ["N", "M"]}), path)

    def run(data):
        write_anew(feed, data)
        return cli("diff", a, b, "--run", "onnxruntime", "--inputs", feed)

    return run


def encode_array(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def pack(member, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("/x.npy"), member, method)
    return file.getvalue()


def damaged_member(rng):
    member = encode_array(X)
    if rng.random() < 0.5:
        return overwritten(rng, member, WORDS)
    old, new = rng.choice([b"<f4", b"(2", b"3)", b"False"]), rng.choice(WORDS)
    new = old.replace(old.strip(b"()"), new)
    return member.replace(old, new, 1).replace(b" " * (len(new) - len(old)) + b"\n", b"\n", 1)


def test_a_damaged_feed_is_read_as_it_was_written_or_gives_our_error(diff):
    rng, statuses = random.Random(SEED), set()
    assert diff(pack(encode_array(X))).status == 0
    with capped():
        for number in range(INPUTS // 16):
            has_checksum = number % 2
            if has_checksum:
                data = pack(damaged_member(rng), rng.choice(METHODS))
            else:
                data = overwritten(rng, pack(encode_array(X), rng.choice(METHODS)), WORDS)
            with watched(number, data):
                status, _, error = diff(data)
                assert status != 1 or has_checksum
                assert status != 2 or error.count("\n") == 1
            statuses.add(status)
    assert statuses == {0, 1, 2}


@pytest.mark.parametrize("array", [X.astype(">f4"), np.asfortranarray(X)])
def test_a_feed_may_have_any_order_of_bytes_and_axes(array, diff):
    assert diff(pack(encode_array(array))).status == 0


def test_a_header_that_was_damaged_to_a_smaller_shape_fails_the_checksum(diff):
    data = pack(encode_array(np.ones((9, 999), "f4"))).replace(b"(9, ", b"(1, ")
    assert "CRC" in diff(data).err
