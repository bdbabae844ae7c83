"""Credentials, proxies, certificates and the hub. Every host is a server of the test's own."""

import base64
import gc
import json
import os
import pickle
import select
import shutil
import socket
import ssl
import subprocess
import traceback
from types import SimpleNamespace

import pytest

import lazyonnx as lx
from lazyonnx.storage.remote import requester
from lazyonnx.storage.remote.sites import find_site

OUTER = "/models/outer.onnx"
SECRET = "s3cr3t"
OLD, NEW = "a" * 40, "b" * 40


def saw_secret(server):
    encoded = base64.b64encode(f"me:{SECRET}".encode()).decode()
    return [SECRET in repr(request) or encoded in repr(request) for request in server.requests]


def redirect_to(url):
    return lambda handler: handler.answer(302, {"Location": url + handler.asked.path})


@pytest.fixture(params=["header", "password", "query"])
def with_secret(request):
    """`with_secret(url)` gives the address and the keywords that carry a secret."""
    return {
        "header": lambda url: (url, {"headers": {"X-Key": SECRET}}),
        "password": lambda url: (url.replace("//", f"//me:{SECRET}@"), {}),
        "query": lambda url: (f"{url}?signature={SECRET}", {}),
    }[request.param]


def test_credentials_go_to_the_named_host_and_not_to_another_port(
    server, serve, layers, with_secret
):
    front = serve()
    front.intercept = redirect_to(server.url)
    url, options = with_secret(front.url + OUTER)
    assert layers.are_in(lx.open(url, **options))
    assert saw_secret(front)[0] and not any(saw_secret(server))


def test_credentials_follow_a_redirect_within_the_host_but_never_come_back(server, serve):
    other = serve()
    other.intercept = lambda handler: handler.answer(302, {"Location": server.url + OUTER})
    steps = {"/a": "/b", "/b": other.url}
    server.intercept = lambda h: h.path in steps and h.answer(307, {"Location": steps[h.path]})
    lx.open(server.url + "/a", headers={"Authorization": SECRET}).close()
    assert (saw_secret(server), saw_secret(other)) == ([True, True, False], [False])


def test_credentials_do_not_go_to_a_data_dir_on_another_host(server, serve, layers):
    front = serve(layers.under("/models/"))
    options = {"headers": {"X-Key": SECRET}, "data_dir": server.url + "/models/"}
    assert layers.are_in(lx.open(front.url + OUTER, **options))
    assert all(saw_secret(front)) and not any(saw_secret(server))


def test_no_output_repr_or_pickle_holds_a_secret(server, cli, with_secret, tmp_path):
    url, options = with_secret(server.url + OUTER)
    with lx.open(url, **options) as model:
        shown = [repr(model), repr(vars(model._source)), repr(pickle.dumps(model))]
    shown += [repr(cli(command, url)) for command in ("inspect", "validate")]
    shown += [repr(cli("inspect", url, "--json")), repr(cli("skeleton", url, "-o", tmp_path / "x"))]
    for answer in [(401,), (404,), (503,), (302, {"Location": f"/?{SECRET}"}), (200, {}, b"\0")]:
        server.intercept = lambda handler, answer=answer: handler.answer(*answer)
        with pytest.raises(lx.LazyOnnxError) as caught:
            lx.open(url, **options)
        shown += [*traceback.format_exception(caught.value), repr(pickle.dumps(caught.value))]
    assert [text for text in shown if SECRET in text] == []


@pytest.mark.parametrize("line", ["URL", "inspect URL URL", "repack URL -o URL"])
def test_a_url_in_the_wrong_place_loses_its_secrets(server, cli, line):
    plain = server.url + "/models/inline.onnx"
    url = plain.replace("://", "://user:secret@") + "?sig=secret"
    status, _, error = cli(*line.replace("URL", url).split())
    assert status == 2 and "://" in error and "secret" not in error


def test_a_header_that_cannot_be_sent_is_not_quoted(server):
    with pytest.raises(OSError, match="HTTP forbids") as caught:
        lx.open(server.url + OUTER, headers={"X-Key": SECRET + "\n"})
    assert SECRET not in str(caught.value) and not server.requests


def test_a_proxy_is_used_unless_the_host_is_exempt(server, serve, layers, monkeypatch):
    proxy = serve(layers.under("/models/"))
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", f"//me:{SECRET}@"))
    assert layers.are_in(lx.open(server.url + OUTER))
    assert proxy.requests[0].target == server.url + OUTER
    assert all(saw_secret(proxy)) and not server.requests
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    lx.open(server.url + OUTER).close()
    assert saw_secret(server) == [False]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if shutil.which("openssl") is None:
        pytest.skip("needs openssl to make a certificate")
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", path.with_name("key"), "-out", path.with_name("crt")]
    subprocess.run([*request.split(), *names.split(), *files], check=True, capture_output=True)
    path.write_bytes(path.with_name("key").read_bytes() + path.with_name("crt").read_bytes())
    return path


@pytest.fixture
def secure(serve, layers, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return serve(layers.under("/models/"), tls=context)


@pytest.mark.parametrize("setting", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_must_be_trusted(secure, layers, certificate, monkeypatch, setting):
    with pytest.raises(OSError, match=r"certificate is refused.*SSL_CERT_FILE"):
        lx.open(secure.url + OUTER)
    monkeypatch.setenv(setting, str(certificate))
    assert layers.are_in(lx.open(secure.url + OUTER))


def test_another_scheme_is_another_host():
    hosts = {find_site(f"{scheme}://127.0.0.1:8/m", {})[0].host for scheme in ("http", "https")}
    assert len(hosts) == 2


def test_https_goes_through_a_tunnel(secure, serve, layers, certificate, monkeypatch):
    def tunnel(handler):
        handler.answer(200, {"Content-Length": None})
        handler.close_connection = True
        with socket.create_connection(secure.server_address) as far:
            ends = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                ends[ready].sendall(data)
        return True

    proxy = serve()
    proxy.intercept = tunnel
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert layers.are_in(lx.open(secure.url + OUTER, headers={"X-Key": SECRET}))
    assert all(saw_secret(secure)) and proxy.requests and not any(saw_secret(proxy))
    proxy.intercept = lambda handler: handler.answer(407)
    with pytest.raises(OSError, match=r"proxy refuses the connection \(HTTP 407"):
        lx.open(secure.url + OUTER)


@pytest.fixture
def hub(serve, layers, monkeypatch):
    """Answers as the hub does: with the commit, and a redirect to another host for the bytes."""
    hub, store = serve(), serve(layers.under(f"/{OLD}/onnx/"))
    hub.store, hub.revisions = store, {"main": OLD, "refs%2Fpr%2F3": OLD, OLD: OLD}

    def resolve(handler):
        if handler.path == "/api/models/org/repo/revision/main":
            files = [{"rfilename": name} for name in hub.listed]
            return handler.answer(200, {}, json.dumps({"sha": OLD, "siblings": files}).encode())
        revision, file = handler.path.partition("/org/repo/resolve/")[2].split("/", 1)
        if (commit := hub.revisions.get(revision)) is None:
            return handler.answer(404, {"X-Error-Code": "RevisionNotFound"})
        location = f"{store.url}/{commit}/{file}?Signature=x"
        return handler.answer(302, {"Location": location, "X-Repo-Commit": commit})

    hub.intercept, hub.listed = resolve, ["README.md", "onnx/outer.onnx"]
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
    return hub


@pytest.mark.parametrize(
    ("address", "first"),
    [
        ("hf://org/repo/", "/org/repo/resolve/main/"),
        (f"hf://models/org/repo@{OLD}/", f"/org/repo/resolve/{OLD}/"),
        ("hf://org/repo@refs/pr/3/", "/org/repo/resolve/refs%2Fpr%2F3/"),
        ("hf://datasets/org/repo/", "/datasets/org/repo/resolve/main/"),
        ("{hub}/org/repo/blob/main/", "/org/repo/resolve/main/"),
        ("{hub}/org/repo/resolve/main/", "/org/repo/resolve/main/"),
    ],
)
def test_graph_and_data_are_of_the_commit_first_seen(hub, layers, address, first):
    with lx.open(address.format(hub=hub.url) + "onnx/outer.onnx") as model:
        hub.revisions |= {"main": NEW, "refs%2Fpr%2F3": NEW}
        assert layers.are_in(model) and layers.are_in(pickle.loads(pickle.dumps(model)))
    assert hub.requests[0].target == first + "onnx/outer.onnx"


def test_a_data_dir_in_the_same_repository_is_of_the_same_commit(hub, layers):
    hub.store.files[f"/{OLD}/graph.onnx"] = layers.bytes["outer.onnx"]
    with lx.open("hf://org/repo/graph.onnx", data_dir="hf://org/repo/onnx") as model:
        hub.revisions["main"] = NEW
        assert layers.are_in(model)


def test_the_token_goes_to_the_hub_alone(hub, server, monkeypatch, tmp_path):
    def sent(address="hf://org/repo/onnx/outer.onnx"):
        lx.open(address).close()
        return hub.requests[-1].headers.get("Authorization")

    assert sent() is None
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub" / "token").write_bytes(b"\xef\xbb\xbfsaved\r\n")
    assert sent() == "Bearer saved"
    monkeypatch.setenv("HF_TOKEN", SECRET)
    assert sent() == f"Bearer {SECRET}"
    sent(server.url + OUTER)
    assert not any(saw_secret(hub.store) + saw_secret(server))
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert sent() is None


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "gated"),
        (403, "GatedRepo", "HF_TOKEN"),
        (401, None, "no such repository, or it is private; set HF_TOKEN"),
        (401, "Invalid credentials in Authorization header", "invalid or has expired"),
        (403, "Access to this resource is disabled.", "has been disabled"),
        (403, "EgressLimitReached", "egress"),
        (403, None, "forbids access"),
        (404, "EntryNotFound", "no such file"),
        (404, "RevisionNotFound", "no such revision"),
    ],
)
def test_the_hubs_refusals_are_explained(hub, cli, status, code, message):
    header = "X-Error-Message" if " " in str(code) else "X-Error-Code"
    hub.intercept = lambda handler: handler.answer(status, {header: code})
    outcome = cli("inspect", "hf://org/repo/model.onnx")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1) and message in outcome.err


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://org", "hf://org/repo/path/model.onnx"),
        ("hf://org/repo/../a/b", "hf://org/repo/path/model.onnx"),
        ("hf://buckets/org/store/m.onnx", "is in a bucket"),
    ],
)
def test_a_hub_address_that_cannot_be_read_is_refused_at_once(hub, cli, address, message):
    assert message in cli("inspect", address).err and not hub.requests


@pytest.mark.parametrize("address", ["hf://org/repo", "hf://org/repo@main", "hf://org/repo/onnx/"])
def test_a_repository_opens_its_only_model_or_lists_them(hub, layers, address):
    assert layers.are_in(lx.open(address))
    hub.listed.append("onnx/inline.onnx")
    with pytest.raises(lx.FormatError, match=r"outer\.onnx', '.*inline\.onnx'; name") as caught:
        lx.open(address)
    assert layers.are_in(lx.open(str(caught.value).rpartition(" ")[2]))
    hub.listed.clear()
    with pytest.raises(lx.FormatError, match=r"no \.onnx file"):
        lx.open(address)


def test_the_hub_is_asked_once_for_a_file_and_with_no_range(hub, layers):
    assert layers.are_in(lx.open("hf://org/repo/onnx/inline.onnx"))
    assert [(asked.method, asked.headers.get("Range")) for asked in hub.requests] == [
        ("HEAD", None)
    ]
    assert len(hub.store.requests) > 5


def test_a_file_that_the_hub_serves_itself_is_of_one_commit(hub, layers):
    hub.files = layers.under(f"/org/repo/resolve/{OLD}/")
    hub.intercept = lambda h: "/main/" in h.path and h.answer(200, {"X-Repo-Commit": OLD})
    assert layers.are_in(lx.open("hf://org/repo/inline.onnx"))
    assert [asked.method for asked in hub.requests].count("HEAD") == 1


def test_a_spent_rate_limit_is_waited_for(hub, monkeypatch):
    waits, resolve = [], hub.intercept
    monkeypatch.setattr(
        "lazyonnx.storage.remote.connections.threading",
        SimpleNamespace(Event=lambda: SimpleNamespace(is_set=bool, set=bool, wait=waits.append)),
    )
    spent = {"RateLimit": '"resolvers";r=0;t=240'}
    hub.intercept = lambda handler: resolve(handler) if waits else handler.answer(429, spent)
    with pytest.warns(UserWarning, match="waiting 240 s"):
        lx.open("hf://org/repo/onnx/outer.onnx").close()
    assert waits == [240]


@pytest.fixture
def snapshot(tmp_path, layers):
    """The client's cache, holding the commit OLD of `main`."""
    repository = tmp_path / "hub/hub/models--org--repo"
    (folder := repository / "snapshots" / OLD / "onnx").mkdir(parents=True)
    for name in ("outer.onnx", "outer.onnx.data"):
        (folder / name).write_bytes(layers.bytes[name])
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(OLD)
    return folder


def test_the_cache_is_laid_out_as_the_hubs_own_client_has_it(snapshot, tmp_path):
    client = pytest.importorskip("huggingface_hub")
    found = client.try_to_load_from_cache("org/repo", "onnx/outer.onnx", tmp_path / "hub/hub")
    assert os.path.samefile(found, snapshot / "outer.onnx")


def test_files_of_the_current_commit_come_from_the_cache(hub, snapshot, layers):
    with lx.open("hf://org/repo/onnx/outer.onnx") as model:
        assert layers.are_in(model) and layers.are_in(pickle.loads(pickle.dumps(model)))
    assert (len(hub.requests), hub.store.requests) == (1, [])
    gc.collect()  # the copy maps the file too, and Windows would not remove it
    (snapshot / "outer.onnx.data").unlink()
    assert layers.are_in(lx.open("hf://org/repo/onnx/outer.onnx"))
    assert {asked.path for asked in hub.store.requests} == {f"/{OLD}/onnx/outer.onnx.data"}


def test_an_older_commit_in_the_cache_is_used_only_if_the_hub_is_down(hub, snapshot, layers):
    hub.revisions["main"] = NEW
    newer = lx.decode_model(layers.bytes["inline.onnx"]).replace(doc_string="newer")
    hub.store.files[f"/{NEW}/onnx/outer.onnx"] = lx.encode_model(newer)
    assert lx.open("hf://org/repo/onnx/outer.onnx").doc_string == "newer"
    hub.intercept = lambda handler: handler.answer(503)
    assert lx.open("hf://org/repo/onnx/outer.onnx").doc_string == ""


def test_offline_mode_sends_nothing(hub, snapshot, layers, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert layers.are_in(lx.open("hf://org/repo"))
    for address in ("hf://org/repo/onnx/inline.onnx", "hf://org/other", "hf://org/repo@v2/m.onnx"):
        with pytest.raises(OSError, match="HF_HUB_OFFLINE is set"):
            lx.open(address)
    assert not hub.requests


def test_a_python_without_root_certificates_is_told_how_to_get_them(secure, monkeypatch, tmp_path):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setattr(requester, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(OSError, match=r"no root certificates: run 'Install Certificates\.command'"):
        lx.open(secure.url + OUTER)


def test_a_page_address_elsewhere_says_what_to_use(server, cli):
    server.intercept = lambda h: h.answer(200, {"Content-Type": "text/html"}, b"<!DOCTYPE html>")
    assert "replace /blob/" in cli("inspect", server.url + "/org/repo/blob/main/m.onnx").err


@pytest.mark.parametrize(("revision", "file"), [("main", "a b/é#1.onnx"), ("refs/pr/3", "m.onnx")])
def test_addresses_are_those_of_the_hubs_own_client(hub, revision, file):
    client = pytest.importorskip("huggingface_hub")
    theirs = client.hf_hub_url("org/repo", file, revision=revision, endpoint=hub.url)
    assert str(find_site(f"hf://org/repo@{revision}/{file}", {})[1]) == theirs
