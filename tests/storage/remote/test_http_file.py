"""Models on a web server: what is fetched, and what happens when the server misbehaves."""

import gc
import gzip
import itertools
import os
import pickle
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.storage.remote import connections, http_file
from tests import needs
from tests.storage.forking import in_a_child
from tests.storage.models import Layers, pack, pointing_at

INLINE, OUTER, DATA = "/models/inline.onnx", "/models/outer.onnx", "/models/outer.onnx.data"


def weight(model, name="w7"):
    return model.graph.initializers[name].numpy()


def times(count, act):
    """An `intercept` that acts on the next `count` requests."""
    calls = itertools.count()
    return lambda handler: next(calls) < count and act(handler)


@pytest.mark.parametrize("path", [INLINE, OUTER])
def test_every_weight_arrives_and_no_byte_twice(server, layers, path):
    with lx.open(server.url + path) as model:
        assert layers.are_in(model) and layers.are_in(model)
    sent = sorted(set(server.sent) - {(OUTER, 0, 1)})  # that byte shows the model's version
    assert len(sent) == len(server.sent) - (path == OUTER)
    for (name, _, end), (other, start, _) in itertools.pairwise(sent):
        assert name != other or end <= start


def test_threads_share_one_model_and_fetch_nothing_twice(server, layers):
    with lx.open(server.url + INLINE) as model, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(layers.are_in, [model] * 4))
    assert server.bytes_sent() == len(layers.bytes["inline.onnx"])


def test_one_tensor_costs_the_graph_and_itself_on_one_connection(server, layers):
    with lx.open(server.url + OUTER) as model:
        assert len(model.graph.nodes) == 24 and model.graph.initializers["w7"].shape == (256, 256)
        assert [request.path for request in server.requests] == [OUTER]
        array = weight(model)
    assert np.array_equal(array, layers.arrays["w7"])  # after `close`
    assert server.bytes_sent(DATA) <= array.nbytes + 64
    assert (len(server.requests), len(server.clients)) == (4, 1)


def test_a_row_costs_only_itself(server, layers):
    with lx.open(server.url + OUTER) as model:
        assert np.array_equal(model.graph.initializers["w7"][5], layers.arrays["w7"][5])
    assert server.bytes_sent(DATA) <= 1024 + 64


def test_the_headers_of_repeating_layers_are_fetched_before_they_are_reached(
    serve, tmp_path, monkeypatch
):
    server = serve(Layers(tmp_path, count=60).under("/"))
    read, in_background = http_file.WebFile.read, []

    def noted(*arguments):
        in_background.append(threading.current_thread() is not threading.main_thread())
        return read(*arguments)

    monkeypatch.setattr(http_file.WebFile, "read", noted)
    with lx.open(server.url + "/inline.onnx") as model:
        assert len(list(model.graph.initializers)) == 120
    assert sum(in_background) >= 16 and len(in_background) < 75
    assert server.bytes_sent() < len(server.files["/inline.onnx"]) / 10


@pytest.mark.parametrize(
    "line",
    [
        "inspect URL",
        "nodes URL",
        "tensors URL",
        "validate URL",
        "draw URL",
        "diff URL FILE --no-values",
        "extract URL w7 -o OUT.npy",
        "cut URL --outputs h0 --type h0=float[N,256] -o OUT.onnx",
    ],
)
def test_a_command_leaves_the_weights_that_it_does_not_need(server, layers, cli, tmp_path, line):
    names = {"URL": server.url + INLINE, "FILE": layers.folder / "inline.onnx"}
    words = (names.get(word, word.replace("OUT", str(tmp_path / "o"))) for word in line.split())
    assert cli(*words).status == 0
    assert server.bytes_sent() < len(layers.bytes["inline.onnx"]) / 3


def test_weights_that_an_edit_drops_are_not_fetched(server, layers, tmp_path):
    with lx.open(server.url + INLINE) as model:
        kept = [t for t in model.graph.initializers.values() if t.name == "w7"]
        lx.save(model.replace(graph=model.graph.replace(initializers=kept)), tmp_path / "m.onnx")
    assert np.array_equal(weight(lx.open(tmp_path / "m.onnx")), layers.arrays["w7"])
    assert server.bytes_sent() < len(layers.bytes["inline.onnx"]) / 3


def test_saving_brings_the_weights_and_cut_only_its_own(server, layers, cli, tmp_path, run_model):
    url, x = server.url + OUTER, {"x": np.ones((1, 256), np.float32)}
    assert (
        cli(
            "cut", url, "--outputs", "h0", "--type", "h0=float[N,256]", "-o", tmp_path / "cut.onnx"
        ).status
        == 0
    )
    assert server.bytes_sent(DATA) < 1.1 * layers.arrays["w0"].nbytes
    expected = x["x"] @ layers.arrays["w0"] + layers.arrays["b0"]
    np.testing.assert_allclose(run_model(tmp_path / "cut.onnx", x)[0], expected, rtol=1e-5)
    with lx.open(url) as model:
        lx.save(model, tmp_path / "all.onnx")
    assert np.array_equal(
        *(run_model(p, x) for p in (tmp_path / "all.onnx", layers.folder / "outer.onnx"))
    )


def test_the_last_few_bytes_of_a_graph_take_no_request_of_their_own(serve):
    nodes = [lx.Node("Relu", ["x"], [f"y{at}"], doc_string="." * 2000) for at in range(150)]
    data = lx.encode_model(lx.Model(lx.Graph(nodes=nodes), opsets={"": 21}))
    server = serve({"/m.onnx": data})
    with lx.open(server.url + "/m.onnx") as model:
        assert model.graph.nodes == nodes
    assert len(server.requests) == 3  # the start, the end, and what lies between


def test_saving_a_whole_model_is_one_download_with_progress(server, layers, tmp_path):
    calls = []
    with lx.open(server.url + INLINE) as model:
        server.requests.clear()
        lx.save(model, tmp_path / "m.onnx", progress=lambda *call: calls.append(call))
    data = (tmp_path / "m.onnx").read_bytes()
    assert len(server.requests) == 1 and data == layers.bytes["inline.onnx"]
    assert calls == sorted(calls) and calls[-1] == (2 * len(data), 2 * len(data))


def test_data_files_with_equal_ranges_stay_apart(serve, layers, tmp_path):
    with lx.open(layers.folder / "inline.onnx") as model:
        lx.save(model, tmp_path / "m.onnx", shard_size=1 << 18)
    server = serve({f"/{path.name}": path for path in tmp_path.iterdir()})
    assert len(server.files) > 20  # more than get a map with a descriptor
    with lx.open(server.url + "/m.onnx") as model:
        lx.save(model, tmp_path / "copy.onnx")
    assert layers.are_in(lx.open(tmp_path / "copy.onnx"))


def test_inspect_says_how_much_it_fetched(server, cli):
    assert "\nfetched " in cli("inspect", server.url + INLINE).out
    server.sent.clear()
    assert '"fetched": ' in (out := cli("inspect", server.url + OUTER, "--json").out)
    assert f'"fetched": {server.bytes_sent()}}}' in out


def test_a_lone_tensor_opens(serve, tmp_path):
    lx.save_tensor(lx.Tensor.from_array(np.arange(99_000), "x"), tmp_path / "x.pb")
    url = serve({"/é x.pb": tmp_path / "x.pb"}).url + "/é x.pb"
    assert np.array_equal(lx.open_tensor(url).numpy(), np.arange(99_000))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("path", [OUTER, "/packed"])
def test_closing_leaves_no_temporary_file(server, layers, path):
    def temporary_files():
        links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
        return sum(link.endswith("(deleted)") for link in links)

    members = {name: data for name, data in layers.bytes.items() if "outer" in name}
    server.files["/packed"] = pack("tar:gz", members)
    gc.collect()
    before = temporary_files()
    with lx.open(server.url + path) as model:
        tensor = model.graph.initializers["w1"]
        assert weight(model).any() and temporary_files() > before
    assert temporary_files() == before
    with pytest.raises(ValueError, match="is closed"):
        tensor.numpy()


def test_a_forked_child_reads_on_without_harming_its_parent(server, layers):
    with lx.open(server.url + OUTER) as model:
        weight(model)
        assert in_a_child(lambda: layers.are_in(model), lambda: layers.are_in(model))
        assert layers.are_in(model)


@needs.fork
def test_a_child_does_not_wait_for_a_thread_of_its_parent(server, layers):
    asked, forked = threading.Event(), threading.Event()
    with lx.open(server.url + OUTER) as model, ThreadPoolExecutor(1) as pool:
        server.intercept = times(1, lambda _: asked.set() or not forked.wait(60))
        reading = pool.submit(weight, model)
        assert asked.wait(60)
        assert in_a_child(lambda: layers.are_in(model), forked.set)
        assert np.array_equal(reading.result(), layers.arrays["w7"])


@pytest.mark.parametrize("ranges", [True, False])
def test_closing_ends_the_threads_that_wait_for_the_server(server, monkeypatch, ranges):
    monkeypatch.setattr(connections, "TIMEOUT", 600)
    asked, over = threading.Event(), threading.Event()

    def stall(handler):
        size = len(server.files[DATA])
        if not ranges:
            handler.answer(200, {"Content-Length": size, "ETag": None}, b"some")
        asked.set()
        return over.wait(600)

    server.ranges, server.etags = ranges, False
    monkeypatch.setattr(http_file, "warn", lambda *_: None)
    model = lx.open(server.url + OUTER)
    assert model.graph.initializers["b0"].shape and not lx.validate(model)
    server.intercept, pool = stall, ThreadPoolExecutor(1)
    try:
        reading = pool.submit(weight, model)
        assert asked.wait(60)
        fetching = [t for t in threading.enumerate() if t.name.endswith("(_work)")]
        model.close()
        assert "is closed" in str(reading.exception(60))
        if sys.platform != "win32":  # there, shutting a socket down does not wake its reader
            for thread in fetching:
                thread.join(60)
                assert not thread.is_alive()
    finally:
        over.set()
        pool.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_graph_is_not_paired_with_the_data_of_a_later_version(server, layers, ranges):
    server.ranges = ranges
    with lx.open(server.url + OUTER) as model:
        server.files[OUTER] = layers.bytes["outer.onnx"].replace(b"layers", b"others")
        server.files[DATA] = bytes(len(server.files[DATA]))
        for _ in range(2):
            with pytest.raises(OSError, match=r"outer\.onnx: the file has changed"):
                weight(model)


def test_a_pickle_opens_the_same_version_or_none(server, layers):
    with lx.open(server.url + OUTER) as model:
        pickled = pickle.dumps(model)
    assert len(pickled) < 1000 and layers.are_in(pickle.loads(pickled))
    gc.collect()
    server.files[OUTER] = layers.bytes["outer.onnx"].replace(b"layers", b"others")
    with pytest.raises(lx.FormatError, match="has changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("server_knows", ["If-Range", "ETag", "Last-Modified", "size"])
def test_a_file_that_changes_is_an_error(server, server_knows):
    date = ["Mon, 01 Jan 2024 00:00:00 GMT"]

    def answer(handler):
        if server_knows != "If-Range":
            del handler.headers["If-Range"]
        dated = {"Last-Modified": date[0]} if server_knows == "Last-Modified" else {}
        return handler.serve(handler.asked.path, dated)

    server.intercept, server.etags = answer, server_knows in ("If-Range", "ETag")
    with lx.open(server.url + OUTER) as model:
        weight(model, "w0")
        server.files[DATA] = bytes(len(server.files[DATA]) + (server_knows == "size"))
        date[0] = "Tue, 02 Jan 2024 00:00:00 GMT"
        for _ in range(2):
            with pytest.raises(OSError, match="has changed on the server"):
                weight(model)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda h: h.serve(DATA, shift=4), "asked for bytes"),
        (lambda h: h.serve(DATA, {"Content-Length": 9}), "asked for bytes"),
        (lambda h: h.serve(DATA, {"Content-Range": None}), "does not say which range"),
        (lambda h: h.serve(DATA, {"Content-Encoding": "gzip"}), "compressed"),
        (lambda h: h.serve(DATA, drop_after=0), "connection was lost; gave up after 5"),
        (lambda h: h.answer(503), "HTTP 503; gave up after 5"),
        (lambda h: h.answer(429, {"Retry-After": 3600}), "try again in 3600 s"),
        (lambda h: h.answer(302, {"Location": DATA}), "in a circle"),
        (lambda h: h.answer(302, {"Location": "file:///data"}), "not an HTTP address"),
    ],
)
def test_a_fault_is_an_error_that_loses_nothing(server, layers, fault, message):
    with lx.open(server.url + OUTER) as model:
        weight(model, "w0")
        server.intercept = fault
        with pytest.raises(lx.LazyOnnxError, match=message):
            weight(model)
        server.intercept = None
        assert layers.are_in(model)


def test_a_failed_download_writes_nothing(server, cli, tmp_path):
    server.intercept = lambda handler: len(server.requests) > 4 and handler.answer(500)
    status, _, error = cli("repack", server.url + OUTER, "-o", tmp_path / "m.onnx")
    assert (status, error.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])


def test_dropped_connections_resume_where_they_stopped(server, layers):
    server.intercept = lambda handler: handler.serve(handler.asked.path, drop_after=30_000)
    with lx.open(server.url + INLINE) as model:
        assert layers.are_in(model)
    assert server.bytes_sent() == len(layers.bytes["inline.onnx"])


def test_a_server_that_restarts_is_tried_again(server, layers, monkeypatch):
    connect, refusals = socket.create_connection, [ConnectionRefusedError(111, "refused")] * 2

    def restarting(*arguments):
        if refusals:
            raise refusals.pop()
        return connect(*arguments)

    with lx.open(server.url + OUTER) as model:
        weight(model, "b0")
        server.hang_up()
        monkeypatch.setattr(socket, "create_connection", restarting)
        assert np.array_equal(weight(model), layers.arrays["w7"]) and not refusals


def test_inspect_reports_a_data_file_that_the_signature_does_not_open(server, cli):
    server.intercept = lambda h: "sig" not in h.asked.target and h.answer(403)
    status, text, _ = cli("inspect", f"{server.url}{OUTER}?sig=1")
    assert status == 0 and "outer.onnx.data: the server forbids access (HTTP 403)" in text


def test_idle_connections_may_be_closed(server, layers, monkeypatch):
    monkeypatch.setattr("lazyonnx.storage.remote.requester.PAUSES", ())
    with lx.open(server.url + OUTER) as model:
        server.hang_up()
        assert layers.are_in(model)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_server_is_tried_again(server, layers, status):
    server.intercept = times(3, lambda handler: handler.answer(status))
    assert layers.are_in(lx.open(server.url + OUTER))


def test_retry_after_is_obeyed(server):
    server.intercept = times(1, lambda handler: handler.answer(429, {"Retry-After": 1}))
    started = time.monotonic()
    lx.open(server.url + OUTER).close()
    assert time.monotonic() - started >= 1


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT", 0.02)
    over = threading.Event()
    server.intercept = lambda _: over.wait(60)
    with pytest.raises(OSError, match="does not answer in time"):
        lx.open(server.url + OUTER)
    over.set()


@pytest.mark.parametrize("expiry", ["refusal", "page"])
def test_a_redirect_is_followed_once_and_again_when_it_expires(server, serve, layers, expiry):
    front, signature = serve(), ["1"]
    front.intercept = lambda h: h.answer(302, {"Location": f"{server.url}{h.path}?{signature[0]}"})
    expired = (403,) if expiry == "refusal" else (200, {"Content-Type": "text/html"}, b"<html>")
    server.intercept = lambda h: not h.path.endswith(signature[0]) and h.answer(*expired)
    with lx.open(front.url + OUTER) as model:
        assert weight(model, "w0").any() and weight(model, "w3").any()
        assert [request.path for request in front.requests] == [OUTER, DATA]
        signature[0] = "2"
        assert np.array_equal(weight(model), layers.arrays["w7"])
        assert len(front.requests) == 3


@pytest.mark.parametrize("length", ["given", "not given", "cut off once"])
def test_a_server_that_ignores_ranges_gets_one_download(server, layers, length):
    server.ranges = False
    if length == "not given":
        unsized = {"Content-Length": None, "Connection": "close"}
        server.intercept = lambda handler: handler.serve(INLINE, unsized)
    elif length == "cut off once":
        server.intercept = times(1, lambda handler: handler.serve(INLINE, drop_after=9999))
    with pytest.warns(UserWarning, match="ignores range requests"):
        assert layers.are_in(lx.open(server.url + INLINE))
    assert server.bytes_sent() - len(layers.bytes["inline.onnx"]) in (0, 9999)


def test_without_ranges_a_data_file_is_downloaded_only_for_its_values(server, cli, tmp_path):
    server.ranges = False
    assert cli("inspect", server.url + OUTER).err == ""
    status, _, error = cli("extract", server.url + OUTER, "--all", "-o", tmp_path / "all.npz")
    assert (status, error.count("\n")) == (0, 1) and error.startswith("lazyonnx: http")
    assert [request.path for request in server.requests].count(DATA) <= 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401,), "wants credentials (HTTP 401)"),
        ((403,), "forbids access (HTTP 403)"),
        ((404,), "no such file (HTTP 404)"),
        ((200, {"Content-Type": "text/html"}, b"\n<!DOCTYPE html>Sign in"), "login page"),
        ((200, {}, b""), "the file is empty"),
        ((416, {"Content-Range": "bytes */0"}), "the file is empty"),
        ((206, {"Content-Range": f"bytes 0-262143/{10**19 - 1}"}, bytes(1 << 18)), "too many"),
    ],
    ids=range(7),
)
def test_a_refusal_is_one_line_that_names_the_cause(server, cli, answer, message):
    server.intercept = lambda handler: handler.answer(*answer)
    status, out, error = cli("inspect", server.url + INLINE)
    assert (status, out, error.count("\n"), len(server.requests)) == (2, "", 1, 1)
    assert message in error and INLINE in error


def test_a_login_page_is_never_taken_for_weights(server):
    page = (200, {"Content-Type": "text/html"}, b"<html>" + b" " * (4 << 20))
    server.intercept = lambda handler: handler.path == DATA and handler.answer(*page)
    with pytest.raises(OSError, match="login page"):
        weight(lx.open(server.url + OUTER))


def test_a_model_that_is_served_as_html_opens(server, layers):
    server.intercept = lambda h: h.serve(h.asked.path, {"Content-Type": "text/html"})
    assert layers.are_in(lx.open(server.url + INLINE))


def test_a_missing_data_file_is_asked_for_once(server, cli):
    del server.files[DATA]
    assert "outer.onnx.data: needs" in cli("inspect", server.url + OUTER).out
    server.requests.clear()
    status, out, _ = cli("validate", server.url + OUTER)
    assert (status, len(server.requests)) == (1, 2) and "is missing from http" in out


@pytest.mark.parametrize(
    "location",
    [
        "../secret",
        "a/../../secret",
        "..\\secret",
        "/secret",
        "//{host}/secret",
        "{url}/secret",
        ".",
    ],
)
def test_a_location_cannot_leave_the_folder(server, location):
    location = location.format(url=server.url, host=server.url[7:])
    server.files |= {"/secret": b"1234", "/models/x.onnx": pointing_at(location)}
    with pytest.raises(lx.ExternalDataError):
        weight(lx.open(server.url + "/models/x.onnx"), "w")
    assert len(server.requests) == 1


@pytest.mark.parametrize("location", ["%2e%2e/secret", "a?b#c", "sub/é 1.bin"])
def test_a_location_is_a_path_and_never_syntax(server, location):
    server.files |= {f"/models/{location}": b"\1\2\3\4", "/models/x.onnx": pointing_at(location)}
    assert weight(lx.open(server.url + "/models/x.onnx"), "w").tolist() == [1, 2, 3, 4]


def test_data_dir_may_be_here_or_there(server, layers, tmp_path):
    server.files["/graph.onnx"] = layers.bytes["outer.onnx"]
    (tmp_path / "graph.onnx").write_bytes(layers.bytes["outer.onnx"])
    assert layers.are_in(lx.open(server.url + "/graph.onnx", data_dir=layers.folder))
    for graph in (server.url + "/graph.onnx", tmp_path / "graph.onnx"):
        assert layers.are_in(lx.open(graph, data_dir=server.url + "/models?key=1"))
        assert server.requests[-1].target == DATA + "?key=1"


def test_other_schemes_say_what_to_use(cli):
    assert "fsspec" in cli("inspect", "s3://bucket/m.onnx").err
    assert "well-formed" in cli("inspect", "http://127.0.0.1:port/m.onnx").err


def test_a_server_may_send_less_than_was_asked_for(server, layers):
    def cap(handler):
        start, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
        handler.headers.replace_header("Range", f"bytes={start}-{min(last, start + 99_999)}")

    server.intercept = cap
    assert layers.are_in(lx.open(server.url + "/models/inline.onnx"))
    assert max(end - start for _, start, end in server.sent) == 100_000


@pytest.mark.parametrize(
    ("name", "label"),
    [("m.onnx", ""), ("m.onnx", "aws-chunked"), ("m.onnx.gz", "gzip,aws-chunked")],
)
def test_a_stores_label_of_an_encoding_is_not_taken_for_compression(serve, layers, name, label):
    data = layers.bytes["inline.onnx"]
    server = serve({f"/{name}": gzip.compress(data, 0) if "gz" in name else data})
    server.intercept = lambda handler: handler.serve(f"/{name}", {"Content-Encoding": label})
    assert layers.are_in(lx.open(f"{server.url}/{name}"))
