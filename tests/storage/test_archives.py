"""Models in archives, compressed files, standard input and file objects."""

import gzip
import io
import os
import pickle
import random
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.storage import decompress, tempfiles
from lazyonnx.storage.remote.cache import RangeSet
from tests import needs
from tests.storage.forking import in_a_child
from tests.storage.models import pack, pointing_at

KINDS = ["zip", "deflated zip", "tar", "tar:gz"]


@pytest.fixture
def bundle(tmp_path):
    def write(kind, members):
        (tmp_path / "bundle").write_bytes(pack(kind, members))
        return str(tmp_path / "bundle")

    return write


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remote", [False, True])
def test_members_open_with_their_data_files(
    bundle, layers, serve, poisoned, tmp_path, kind, remote
):
    address = bundle(kind, layers.under("model/"))
    address = serve({"/b": tmp_path / "bundle"}).url + "/b" if remote else address
    for name in ("inline.onnx", "outer.onnx"):
        with lx.open(f"{address}::model/{name}") as model:
            lx.save(model, tmp_path / name)
            assert layers.are_in(model) and layers.are_in(pickle.loads(pickle.dumps(model)))
        assert layers.are_in(lx.open(tmp_path / name))
    assert (tmp_path / "inline.onnx").read_bytes() == layers.bytes["inline.onnx"]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_stored_member_is_neither_copied_nor_downloaded(bundle, layers, serve, monkeypatch, kind):
    server = serve({"/b": pack(kind, layers.under(""))})
    with lx.open(server.url + "/b::outer.onnx") as model:
        assert np.array_equal(model.graph.initializers["w7"].numpy(), layers.arrays["w7"])
    assert server.bytes_sent() < len(server.files["/b"]) / 8
    monkeypatch.setattr(tempfiles, "Scratch", None)
    monkeypatch.setattr("lazyonnx.ir.proto.source.LARGE_FILE", 0)
    for name in ("inline.onnx", "outer.onnx"):
        assert layers.are_in(lx.open(f"{bundle(kind, layers.under(''))}::{name}"))


@pytest.mark.parametrize("kind", [*KINDS, "tar:bz2", "tar:xz"])
def test_one_model_needs_no_name_and_several_are_listed(bundle, cli, kind):
    members = {"a/m.onnx": pointing_at("d"), "a/d": b"\1\2\3\4", "__MACOSX/a/._m.onnx": b"\0"}
    assert lx.open(bundle(kind, members)).graph.initializers["w"].numpy().tolist() == [1, 2, 3, 4]
    path = bundle(kind, {**members, "b.onnx": b""})
    assert f"'a/m.onnx', 'b.onnx'; name one, as in {path}::a/m.onnx" in cli("nodes", path).err
    assert "no member 'a/n.onnx'; it has 'a/m.onnx'" in cli("nodes", path + "::a/n.onnx").err
    assert (
        "no .onnx file in it; it has 'data.pkl'"
        in cli("nodes", bundle(kind, {"data.pkl": b""})).err
    )


@pytest.mark.parametrize("location", ["../secret", "/secret", "x/../../secret", "link", "none"])
def test_a_location_stays_in_the_models_folder(bundle, location):
    path = bundle("tar", {"a/m.onnx": pointing_at(location), "secret": b"1234"})
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("a/link")
        link.type, link.linkname = tarfile.SYMTYPE, "../secret"
        archive.addfile(link)
    with pytest.raises(lx.ExternalDataError):
        lx.open(path).graph.initializers["w"].numpy()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_tensor_cannot_reach_past_its_member(bundle, kind):
    with pytest.raises(lx.ExternalDataError, match="has 3 bytes"):
        path = bundle(kind, {"d": b"123", "m.onnx": pointing_at("d")})
        lx.open(path).graph.initializers["w"].numpy()


def test_an_error_gives_its_place_in_the_member(bundle, layers, tmp_path):
    damaged = layers.bytes["outer.onnx"].replace(b'"\x06MatMul', b'"\x7fMatMul', 1)
    (tmp_path / "m.onnx").write_bytes(damaged)
    errors = []
    for path in (tmp_path / "m.onnx", bundle("zip", {"m.onnx": damaged})):
        with pytest.raises(lx.FormatError) as caught:
            list(lx.open(path).graph.nodes)
        errors.append((caught.value.reason, caught.value.offset))
    assert errors[0] == errors[1] and caught.value.path.endswith("bundle::m.onnx")


def test_a_gzip_file_opens_with_progress_and_the_data_beside_it(layers, tmp_path):
    (tmp_path / "m.onnx.gz").write_bytes(gzip.compress(layers.bytes["inline.onnx"], 0))
    calls, size = [], len(layers.bytes["inline.onnx"])
    assert layers.are_in(lx.open(tmp_path / "m.onnx.gz", progress=lambda *c: calls.append(c)))
    assert calls[0][0] < size and calls[0][1] is None and calls[-1] == (size, size)
    (tmp_path / "o.onnx.gz").write_bytes(gzip.compress(layers.bytes["outer.onnx"]))
    (tmp_path / "outer.onnx.data").write_bytes(layers.bytes["outer.onnx.data"])
    assert layers.are_in(lx.open(tmp_path / "o.onnx.gz"))


def test_unpacking_stops_at_the_limit_and_at_the_declared_size(bundle, tmp_path, monkeypatch):
    data = bytearray(pack("deflated zip", {"m.onnx": bytes(3 << 20)}))
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 1000)
    done = []
    with pytest.raises(lx.FormatError, match="damaged"):
        lx.open(io.BytesIO(data), progress=lambda count, _: done.append(count))
    assert max(done) <= 1000
    monkeypatch.setattr(decompress, "MODEL_LIMIT", 2 << 20)
    (tmp_path / "m.gz").write_bytes(gzip.compress(bytes(9 << 20), 1))
    for path in (tmp_path / "m.gz", bundle("deflated zip", {"m.onnx": bytes(3 << 20)})):
        with pytest.raises(lx.FormatError, match="more than 2,097,152 bytes"):
            lx.open(path)


@pytest.mark.parametrize("kind", [*KINDS, "tar:xz"])
def test_a_damaged_archive_is_a_format_error(tmp_path, kind):
    whole, rng = pack(kind, {"m.onnx": pointing_at("d"), "d": b"1234"}), random.Random(0)
    refused = 0
    for trial in range(60):
        data, at = bytearray(whole), rng.randrange(min(len(whole), 1600))
        data[at:] = b"" if trial % 3 == 0 else bytes([rng.randrange(256)]) + data[at + 1 :]
        try:
            [tensor.numpy() for tensor in lx.open(io.BytesIO(data)).tensors()]
        except (lx.FormatError, lx.ExternalDataError):
            refused += 1
    assert refused >= 15


def test_an_archive_is_never_replaced_by_what_came_from_it(bundle, layers, cli, tmp_path):
    path = os.rename(bundle("zip", layers.under("")), tmp_path / "b.npz") or tmp_path / "b.npz"
    before = path.read_bytes()
    assert cli("repack", f"{path}::inline.onnx", "-o", path).status == 2
    assert cli("extract", f"{path}::inline.onnx", "--all", "-o", path).status == 2
    assert path.read_bytes() == before


@needs.colons
@pytest.mark.parametrize("name", ["a::b.onnx", "-", "http://127.0.0.1:1/m.onnx"])
def test_a_file_that_exists_wins(layers, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(layers.bytes["inline.onnx"])
    assert layers.are_in(lx.open(name))


def test_a_path_object_is_never_a_url(server):
    class Named:
        def __fspath__(self):
            return server.url + "/models/inline.onnx"

    with pytest.raises(OSError):
        lx.open(Named())
    assert not server.requests


@pytest.mark.parametrize("kind", ["plain", "tar:gz"])
def test_standard_input(layers, tmp_path, kind):
    data = layers.bytes["inline.onnx"]
    command = [sys.executable, "-m", "lazyonnx", "repack", "-", "-o", tmp_path / "m.onnx"]
    piped = data if kind == "plain" else pack(kind, {"m.onnx": data})
    subprocess.run(command, input=piped, check=True)
    assert layers.are_in(lx.open(tmp_path / "m.onnx"))


class Counting(io.BytesIO):
    taken = 0

    def read(self, size):
        self.taken += len(data := super().read(min(size, 50_000)))
        return data


def test_a_seekable_file_is_read_only_where_needed(layers, poisoned):
    file, opened = Counting(layers.bytes["outer.onnx"]), []

    def open_sibling(location):
        opened.append(Counting(layers.bytes[location]))
        return opened[-1]

    with lx.open(file, data_dir=open_sibling) as model:
        assert len(model.graph.nodes) == 24 and not opened
        assert np.array_equal(model.graph.initializers["w7"].numpy(), layers.arrays["w7"])
        assert [data.taken for data in opened] == [layers.arrays["w7"].nbytes]
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(model)
    assert opened[0].closed and not file.closed


def test_a_file_that_shrinks_is_an_error(layers):
    model = lx.open(file := io.BytesIO(layers.bytes["inline.onnx"]))
    tensor = model.graph.initializers["w7"]
    file.truncate(1000)
    with pytest.raises(OSError, match="when it was opened"):
        tensor.numpy()


def test_files_of_the_standard_library(layers, tmp_path):
    (tmp_path / "m.gz").write_bytes(gzip.compress(layers.bytes["inline.onnx"], 0))
    with open(layers.folder / "inline.onnx", "rb") as plain, gzip.open(tmp_path / "m.gz") as packed:
        assert layers.are_in(lx.open(plain)) and layers.are_in(lx.open(packed))
    with open(layers.folder / "inline.onnx") as text, pytest.raises(TypeError, match="binary"):
        lx.open(text)


def test_files_of_fsspec(layers, poisoned, bundle):
    fsspec = pytest.importorskip("fsspec")
    memory = fsspec.filesystem("memory", skip_instance_cache=True)
    memory.pipe(layers.under("/lazyonnx/"))
    zipped = fsspec.filesystem("zip", fo=bundle("deflated zip", layers.under("lazyonnx/")))
    for system in (memory, zipped):
        with system.open("lazyonnx/outer.onnx") as file:
            sibling = lambda location, system=system: system.open(f"lazyonnx/{location}")  # noqa: E731
            assert layers.are_in(lx.open(file, data_dir=sibling))
    memory.rm("/lazyonnx", recursive=True)


def test_a_range_set_agrees_with_a_set():
    rng, ranges, plain = random.Random(0), RangeSet(), set()
    for _ in range(2000):
        start, end = sorted(rng.choices(range(40), k=2))
        missing = sorted(set(range(start, end)) - plain)
        assert ranges.covers(start, end) == (not missing)
        stop = missing and next(at for at in range(missing[0], 41) if at not in missing)
        assert ranges.first_gap(start, end) == ((missing[0], stop) if missing else None)
        end, adding = min(end, start + 6), rng.random() < 0.5
        (ranges.add if adding else ranges.remove)(start, end)
        (plain.update if adding else plain.difference_update)(range(start, end))


def test_an_archive_is_not_replaced_through_a_file_object_or_a_member(bundle, layers, cli):
    path = bundle("zip", {"m.onnx": layers.bytes["inline.onnx"]})
    with open(path, "rb") as file, pytest.raises(lx.SaveError, match="packed in"):
        lx.save(lx.open(file), path)
    status, _, error = cli("repack", f"{path}::m.onnx", "-o", f"{path}::m.onnx")
    assert status == 2 and "cannot be written into" in error
    assert zipfile.is_zipfile(path) and os.listdir(os.path.dirname(path)) == ["bundle"]


@pytest.mark.skipif(sys.platform != "linux", reason="only there does /dev/stdin name the file")
def test_an_archive_on_standard_input_is_not_replaced(bundle, layers):
    path = bundle("zip", {"m.onnx": layers.bytes["inline.onnx"]})
    with open(path, "rb") as file:
        command = [sys.executable, "-m", "lazyonnx", "repack", "-", "-o", path]
        done = subprocess.run(command, stdin=file, capture_output=True, check=False)
    assert b"packed in" in done.stderr and zipfile.is_zipfile(path)


@pytest.mark.parametrize("end", ["?sig=secret::m.onnx", "::m.onnx?sig=secret"])
def test_a_query_may_come_before_or_after_the_member(serve, layers, cli, end):
    model = layers.bytes["inline.onnx"]
    server = serve({"/b": pack("zip", {"m.onnx": model}), "/m": model})
    assert cli("validate", f"{server.url}/b{end}")[:2] == (0, f"{server.url}/b::m.onnx: valid\n")
    assert {request.target for request in server.requests} == {"/b?sig=secret"}
    status, _, error = cli("validate", f"{server.url}/m?sig=a::secret")
    assert status == 2 and "secret" not in error


def test_a_child_does_not_share_the_position_of_a_file_object(layers):
    def is_refused():
        with pytest.raises(OSError, match="after a fork"):
            layers.are_in(model)
        return True

    with open(layers.folder / "inline.onnx", "r+b") as file, lx.open(file) as model:
        assert in_a_child(is_refused) and layers.are_in(model)
    with lx.open(io.BytesIO(layers.bytes["inline.onnx"])) as model:
        assert in_a_child(lambda: layers.are_in(model))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", ["inline.onnx", "outer.onnx"])
@pytest.mark.parametrize(
    "command", ["repack -o o.onnx", "shrink --to int8 -o o.onnx", "extract --all -o o.npz"]
)
def test_nothing_is_written_from_a_damaged_stored_member(
    layers, serve, cli, tmp_path, monkeypatch, command, name, remote
):
    monkeypatch.chdir(tmp_path)
    data = bytearray(pack("zip", {n: d for n, d in layers.bytes.items() if n.startswith(name)}))
    data[data.index(layers.arrays["w3"].tobytes())] ^= 1
    (tmp_path / "m.zip").write_bytes(data)
    address = serve({"/m.zip": bytes(data)}).url + "/m.zip" if remote else "m.zip"
    verb, *flags = command.split()
    status, _, error = cli(verb, address, *flags)
    assert (status, os.listdir()) == (2, ["m.zip"]) and "its checksum" in error


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", ["inline.onnx", "outer.onnx"])
@pytest.mark.parametrize(
    "read",
    [lx.Tensor.numpy, lambda t: t.numpy(writable=True), lambda t: list(t.chunks())],
    ids=["array", "writable", "chunks"],
)
def test_a_damaged_stored_member_cannot_be_read_whole(layers, serve, tmp_path, read, name, remote):
    data = bytearray(pack("zip", {n: d for n, d in layers.bytes.items() if n.startswith(name)}))
    data[data.index(layers.arrays["w3"].tobytes())] ^= 1
    (tmp_path / "m.zip").write_bytes(data)
    address = serve({"/m.zip": bytes(data)}).url + "/m.zip" if remote else tmp_path / "m.zip"
    with lx.open(address) as model:
        read(model.graph.initializers["w0"])  # one weight does not pay for the whole member
        with pytest.raises(lx.FormatError, match="its checksum"):
            list(map(read, model.tensors()))


def test_a_tensor_that_another_model_takes_from_a_damaged_member_is_refused(layers, tmp_path):
    data = bytearray(pack("zip", {"m.onnx": layers.bytes["inline.onnx"]}))
    data[data.index(layers.arrays["w3"].tobytes())] ^= 1
    (tmp_path / "m.zip").write_bytes(data)
    weight = lx.open(tmp_path / "m.zip").graph.initializers["w3"]
    with pytest.raises(lx.FormatError, match="its checksum"):
        lx.save(lx.Model(lx.Graph(initializers=[weight]), opsets={"": 21}), tmp_path / "o.onnx")


def test_one_tensor_of_a_remote_member_does_not_fetch_the_rest_to_check_it(layers, serve, tmp_path):
    server = serve({"/m.zip": pack("zip", layers.bytes)})
    lx.extract(lx.open(server.url + "/m.zip::outer.onnx"), tmp_path / "w.npy", "w3")
    assert server.bytes_sent() < len(layers.bytes["outer.onnx.data"]) / 2


def test_a_name_in_utf_8_needs_no_flag():
    data = pack("zip", {"m.onnx": pointing_at("è.bin"), "@@.bin": b"abcd"})
    opened = lx.open(io.BytesIO(data.replace(b"@@.bin", "è.bin".encode())))
    assert opened.graph.initializers["w"].raw() == b"abcd"


@pytest.mark.parametrize("module", ["bz2", "lzma"])
def test_a_damaged_later_stream_is_not_taken_for_the_end(tmp_path, module):
    compress = pytest.importorskip(module).compress
    graph = lx.encode_model(lx.Model(lx.Graph("g")))
    (tmp_path / "m").write_bytes(compress(graph) + b"?" + compress(b"\x32\x03doc")[1:])
    with pytest.raises(lx.FormatError, match="damaged or cut short"):
        lx.open(tmp_path / "m")
