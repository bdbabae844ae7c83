import os
import subprocess
import sys

import pytest

import lazyonnx as lx
from tests import needs
from tests.assemble import external, initializer, model


def write_model(path, **entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model(initializer("w", 2, [4], external(**entries))))
    return path


def read(path, **options):
    return bytes(lx.open(path, **options).graph.initializers["w"].raw())


def test_data_is_beside_the_model_whatever_the_working_directory(tmp_path, monkeypatch):
    write_model(tmp_path / "a" / "m.onnx", location="sub/d.bin", offset=2, length=4)
    (tmp_path / "a" / "sub").mkdir()
    (tmp_path / "a" / "sub" / "d.bin").write_bytes(b"..abcd..")
    monkeypatch.chdir(tmp_path)
    opened = lx.open("a/m.onnx")
    monkeypatch.chdir(tmp_path / "a" / "sub")
    assert opened.graph.initializers["w"].raw() == b"abcd"


def test_data_dir_says_where_the_data_is(tmp_path):
    path = write_model(tmp_path / "a" / "m.onnx", location="d.bin")
    (tmp_path / "d.bin").write_bytes(b"abcd")
    assert read(path, data_dir=tmp_path) == b"abcd"
    (decoded,) = lx.decode_model(path.read_bytes(), data_dir=tmp_path).tensors()
    assert decoded.raw() == b"abcd"
    with pytest.raises(lx.ExternalDataError, match="data_dir"):
        next(lx.decode_model(path.read_bytes()).tensors()).numpy()


@needs.symlinks
def test_the_links_of_the_hugging_face_cache_are_followed_and_never_written_through(tmp_path):
    blob = write_model(tmp_path / "blobs" / "1", location="m.onnx.data")
    original = blob.read_bytes()
    (tmp_path / "blobs" / "2").write_bytes(b"abcd")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/1")
    (snapshot / "m.onnx.data").symlink_to("../../blobs/2")
    assert read(snapshot / "m.onnx") == b"abcd"
    lx.save(lx.open(snapshot / "m.onnx").replace(doc_string="new"), snapshot / "m.onnx")
    assert read(snapshot / "m.onnx") == b"abcd"
    assert (blob.read_bytes(), (tmp_path / "blobs" / "2").read_bytes()) == (original, b"abcd")


def test_a_hard_link_is_read(tmp_path):
    (tmp_path / "outside").write_bytes(b"abcd")
    path = write_model(tmp_path / "a" / "m.onnx", location="d.bin")
    os.link(tmp_path / "outside", tmp_path / "a" / "d.bin")
    assert read(path) == b"abcd"


@pytest.mark.parametrize(
    "location",
    ["../outside", "b/../../outside", "..\\outside", "{}/outside", "C:\\outside", "C:outside",
     "b", "", "a\0b", pytest.param("link", marks=needs.symlinks),
     pytest.param("up/outside", marks=needs.symlinks), pytest.param("fifo", marks=needs.fifos)],
)  # fmt: skip
def test_a_location_that_leaves_the_folder_is_refused_on_reading_and_writing(tmp_path, location):
    (tmp_path / "outside").write_bytes(b"abcd")
    location = location.format(tmp_path)
    path = write_model(tmp_path / "a" / "m.onnx", location=location)
    (path.parent / "b").mkdir()
    if location in ("link", "up/outside"):
        (path.parent / "link").symlink_to("../outside")
        (path.parent / "up").symlink_to("..")
    if location == "fifo":
        os.mkfifo(path.parent / "fifo")
    with pytest.raises(lx.ExternalDataError, match="tensor 'w'"):
        read(path)
    built = lx.Tensor("w", 2, [4], external_data={"location": location}, data_location=1)
    for source in (lx.open(path), lx.Model(lx.Graph(initializers=[built]))):
        with pytest.raises(lx.ExternalDataError, match="tensor 'w'"):
            lx.save(source, path.parent / "copy.onnx")
    assert not list(path.parent.glob("*copy*"))


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"location": "absent"}, "'absent' is missing"),
        ({"location": "d.bin", "offset": 1}, "has 4 bytes, but 5 are needed"),
        ({"location": "d.bin", "length": 3}, "length 3, but the tensor needs 4"),
        ({"location": "d.bin", "offset": -1}, "not a count of bytes"),
    ],
)
def test_a_missing_or_short_data_file_leaves_the_graph_readable(tmp_path, entries, reason):
    (tmp_path / "d.bin").write_bytes(b"abcd")
    (tensor,) = lx.open(write_model(tmp_path / "m.onnx", **entries)).tensors()
    assert (tensor.name, tensor.shape, tensor.nbytes) == ("w", (4,), 4)
    with pytest.raises(lx.ExternalDataError, match=reason):
        tensor.numpy()


@needs.rlimits
def test_many_data_files_do_not_exhaust_descriptors(tmp_path):
    for at in range(600):
        (tmp_path / f"{at}.bin").write_bytes(at.to_bytes(4, "little"))
    tensors = (initializer(str(at), 6, [], external(location=f"{at}.bin")) for at in range(600))
    (tmp_path / "m.onnx").write_bytes(model(*tensors))
    script = """if True:
        import resource, sys, lazyonnx as lx
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with lx.open(sys.argv[1]) as model:
            arrays = [tensor.numpy() for tensor in model.tensors()]
        print([int(array) for array in arrays] == list(range(600)))
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"]) == b"True\n"
