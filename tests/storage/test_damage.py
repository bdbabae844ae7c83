"""Damaged archives, and damaged replies of a web server."""

import bz2
import contextlib
import gzip
import io
import lzma
import random
import re
import socket
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import lazyonnx as lx
from tests.fuzzing import INPUTS, SEED, attempt, capped, watched, write_anew
from tests.mutations import overwritten
from tests.storage.models import pack, pointing_at

MEMBERS = {"é/m.onnx": pointing_at("d"), "é/d": b"1234"}
SIZES = [0, 1, 2**16 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**64 - 1]
BINARY = [n.to_bytes(max(2, (n.bit_length() + 7) // 8), "little") for n in SIZES]
NUMBERS = [b"", b"-1", b"-512", b"1e9", b"nan", b"\xb2", b"9" * 5000, *(b"%d" % n for n in SIZES)]


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    # A sparse member may rightly unpack to as much as the limit allows.
    monkeypatch.setattr("lazyonnx.storage.decompress.LIMIT", 1 << 24)
    monkeypatch.setattr("lazyonnx.storage.decompress.MODEL_LIMIT", 1 << 24)
    with capped():
        yield


def weights_of(address):
    with lx.open(address) as model:
        return [tensor.numpy().tobytes() for tensor in model.tensors()]


def damaged_zip(rng):
    file = io.BytesIO()
    with pytest.MonkeyPatch.context() as patches:
        if rng.random() < 0.5:
            patches.setattr(zipfile, "ZIP64_LIMIT", 1)
        method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        with zipfile.ZipFile(file, "w", method) as archive:
            for name, data in MEMBERS.items():
                archive.writestr(zipfile.ZipInfo(name), data, method)
    return overwritten(rng, file.getvalue(), BINARY)


def damaged_tar(rng):
    """The headers' checksums are made right again, or nearly all damage would stop at them."""
    sparse = ["size", "realsize", "map", "major", "minor", "offset", "numbytes"]
    keys = ["size", "path", "mtime", "hdrcharset", *(f"GNU.sparse.{key}" for key in sparse)]
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in MEMBERS.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            for key in rng.sample(keys, rng.choice([0, 0, 1, 3])):
                numbers = rng.choices([*NUMBERS, b"0", b"1", b"4"], k=rng.choice([1, 1, 2]))
                entry.pax_headers[key] = b",".join(numbers).decode("latin-1")
            archive.addfile(entry, io.BytesIO(content))
    data = bytearray(file.getvalue())
    at = rng.choice([found.start() - 257 for found in re.finditer(b"ustar", data)])
    header = data[at : at + 512]
    match rng.randrange(4):
        case 0:
            header[156] = rng.choice(b"0125LKSxg")  # the kind of entry
        case 1:
            size = rng.choice([*SIZES, -1, -512, -1024, -1536, 2**80])
            header[124:136] = tarfile.itn(size, 12, tarfile.GNU_FORMAT)
        case 2:
            return overwritten(rng, bytes(data[: at + 1024]), NUMBERS) + data[at + 1024 :]
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    data[at : at + 512] = header
    return bytes(data)


def damaged_stream(rng):
    compress = rng.choice([lambda data: gzip.compress(data, mtime=0), bz2.compress, quick_xz])
    if rng.random() < 0.3:
        return compress(damaged_tar(rng))
    return overwritten(rng, compress(pack("tar", MEMBERS)), BINARY)


def quick_xz(data):
    return lzma.compress(data, preset=0)


@pytest.mark.parametrize("damaged", [damaged_zip, damaged_tar, damaged_stream])
def test_a_damaged_archive_raises_only_our_errors(damaged, tmp_path):
    rng, outcomes = random.Random(SEED), []
    for number in range(INPUTS // 16):
        write_anew(tmp_path / "bundle", data := damaged(rng))
        with watched(number, data):
            outcomes.append(attempt(lambda: weights_of(tmp_path / "bundle")))
    assert 0 < outcomes.count([b"1234"]) < len(outcomes)


def test_a_damaged_tar_header_does_not_bring_back_an_earlier_version():
    old, new = (lx.encode_model(lx.Model(lx.Graph(), doc_string=text)) for text in ("old", "new"))
    data = pack("tar", {"m.onnx": old, "./m.onnx": new})
    assert lx.open(io.BytesIO(data)).doc_string == "new"
    with pytest.raises(lx.FormatError, match="damaged"):
        lx.open(io.BytesIO(data.replace(b"././m.onnx", b"././n.onnx")))


def test_a_tar_entry_that_points_back_at_itself_is_refused():
    entry = tarfile.TarInfo("d")
    entry.size = -512
    data = tarfile.TarInfo("m.onnx").tobuf() + entry.tobuf(tarfile.GNU_FORMAT) + bytes(1024)
    with watched(0, data), pytest.raises(lx.FormatError, match="damaged"):
        lx.open(io.BytesIO(data))


HEADERS = [
    b"Transfer-Encoding: chunked",
    b"Content-Encoding: gzip",
    b"Content-Type: text/html",
    b"Connection: close",
    b'ETag: W/"\xff\r\n folded"',
    b"Last-Modified: \0",
    b"Retry-After: Fri, 31 Dec 99999 23:59:59 +9999",
    b"Retry-After: \xb2",
    *(b"Content-Length: " + number for number in NUMBERS),
]
STATUSES = [100, 200, 204, 206, 304, 401, 404, 416, 429, 503, 999]
# No byte of a redirect is damaged at random, so none can lead away from the test's server.
LOCATIONS = [b"", b"/m.onnx", b"/\xff\x00 %", b"?a", b"../../..", b"http://[", b"/" + b"a" * 70_000]


def damaged_reply(rng, head, body):
    lines = head.split(b"\r\n")
    match rng.randrange(7):
        case 0:
            return b"HTTP/1.1 302 Found\r\nLocation: %s\r\n\r\n" % rng.choice(LOCATIONS)
        case 1:
            lines[0] = b"HTTP/1.1 %d ?" % rng.choice(STATUSES)
        case 2:
            del lines[rng.randrange(len(lines))]
        case 3 | 4:
            found = rng.choice([*re.finditer(rb"\d+", head)][3:])
            changed = head[: found.start()] + rng.choice(NUMBERS) + head[found.end() :]
            lines = changed.split(b"\r\n")
        case 5:
            lines = [overwritten(rng, head, NUMBERS)]
        case 6:
            lines.insert(1, HEADERS[0])
            size = rng.choice([b"%x" % len(body), *NUMBERS])
            body = b"%s\r\n%s\r\n0\r\n\r\n" % (size, body)
    for header in rng.sample(HEADERS, rng.choice([0, 0, 1, 2])):
        lines.insert(1, header)
    return b"\r\n".join([*lines, b"", body[: rng.choice([None, None, None, 0, 9])]])


@pytest.mark.filterwarnings("ignore::lazyonnx.errors.DownloadWarning")
def test_a_damaged_reply_raises_only_our_errors(serve, monkeypatch):
    weight = np.arange(100_000, dtype="i4")
    graph = lx.Graph("g", initializers={"w": weight})
    files = {"/m.onnx": lx.encode_model(lx.Model(graph, opsets={"": 21}))}
    server = serve(files | {"/outer.onnx": pointing_at("d"), "/d": b"1234"})
    connect, rng, outcomes = socket.create_connection, random.Random(SEED), []

    def connect_to_the_server(address, *arguments):
        assert address == server.server_address
        return connect(address, *arguments)

    def intercept(handler):
        if len(server.requests) not in spoiled:
            return False
        wire, handler.wfile = handler.wfile, io.BytesIO()
        handler.serve(handler.asked.path)
        head, body = handler.wfile.getvalue().split(b"\r\n\r\n", 1)
        handler.wfile, handler.close_connection = wire, True
        head = re.sub(rb"\r\n(Date|Server): [^\r]*", b"", head)
        reply = damaged_reply(random.Random(f"{SEED} {number}"), head, body)
        sent.extend(reply[:300])
        with contextlib.suppress(OSError):
            wire.write(reply)
        return True

    monkeypatch.setattr(socket, "create_connection", connect_to_the_server)
    server.intercept = intercept
    for number in range(INPUTS // 16):
        first, sent = rng.randint(1, 3), bytearray()
        spoiled = range(first, first + rng.choice([1, 1, 99]))
        address = server.url + rng.choice(["/m.onnx", "/outer.onnx"])
        server.requests.clear()
        with watched(number, sent):
            outcomes.append(attempt(lambda address=address: hash(tuple(weights_of(address)))))
    assert 0 < outcomes.count(hash((weight.tobytes(),))) < len(outcomes)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Type": "text/html", "Transfer-Encoding": "chunked"}, b"9" * 19 + b"\r\n"),
        ({"Content-Range": f"bytes 0-262143/{2**40}"}, bytes(2**18)),
    ],
    ids=["chunk", "file"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped only on Linux")
def test_a_reply_that_claims_too_large_a_size_is_a_fetch_error(serve, headers, body):
    server = serve()
    headers = {"Content-Range": "bytes 0-9/10", **headers}
    server.intercept = lambda handler: handler.answer(206, headers, body)
    with pytest.raises(lx.errors.FetchError, match=r"connection was lost|1,099,511,627,776 bytes"):
        lx.open(server.url + "/m.onnx")
