import errno
import mmap
import os
import pickle
import subprocess
import sys

import pytest

import lazyonnx as lx
from lazyonnx.storage import maps
from tests import needs, samples


@needs.madvise
def test_advice_that_the_system_refuses_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"abcd")
    monkeypatch.setattr(mmap, "MADV_DONTNEED", 12345)  # no system knows it
    assert b"".join(maps.pieces(maps.map_file(tmp_path / "file"), 0, 4)) == b"abcd"


def test_a_map_that_fails_names_its_file(tmp_path, monkeypatch, cli):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    lx.save(samples.runnable(0), tmp_path / "m.onnx")
    monkeypatch.setattr(mmap, "mmap", refuse)
    status, _, err = cli("inspect", tmp_path / "m.onnx")
    assert status == 2 and "m.onnx: mapping its" in err and os.strerror(errno.ENOMEM) in err


@needs.rlimits
def test_views_that_are_unpickled_one_by_one_share_their_files(tmp_path):
    lx.save(samples.runnable(0), tmp_path / "m.onnx", weights="external")
    script = """if True:
        import pickle, resource, sys, lazyonnx as lx
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        tensor = lx.open(sys.argv[1]).graph.initializers["plain"]
        kept = [pickle.loads(pickle.dumps(tensor)) for _ in range(200)]
        print(all(each.raw() == tensor.raw() for each in kept))
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"]) == b"True\n"


def test_closing_one_unpickled_model_leaves_the_others_open(tmp_path):
    lx.save(samples.runnable(0), tmp_path / "m.onnx", weights="external")
    pickled = pickle.dumps(lx.open(tmp_path / "m.onnx"))
    one, other = pickle.loads(pickled), pickle.loads(pickled)
    one.close()
    assert samples.weights_of(other) == samples.weights_of(samples.runnable(0))
    with pytest.raises(ValueError, match="closed"):
        samples.weights_of(one)
