"""Servers and models for the tests of what is opened from elsewhere."""

import contextlib
import os

import pytest

from lazyonnx.storage import tempfiles
from lazyonnx.storage.remote import requester
from tests.server import Server
from tests.storage.models import Layers


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No proxy or token of the user's, no hub but a test's own, and short pauses."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(
            ("HF_", "HUGGING", "TRANSFORMERS_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "localhost")  # so that macOS and Windows consult no settings
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setattr(requester, "PAUSES", (0.001,) * 4)


@pytest.fixture
def serve():
    """`serve(files)` starts a server, which stops after the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture
def poisoned(monkeypatch):
    """Bytes that were not fetched parse, and are wrong. A fast path would skip bad ones."""
    allot, poison = tempfiles.Scratch.allot, b'"\x01?'

    def allot_poisoned(self, size, name):
        offset = allot(self, size, name)
        self.write(offset, (poison * size)[:size])
        return offset

    monkeypatch.setattr(tempfiles.Scratch, "allot", allot_poisoned)


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    return Layers(tmp_path_factory.mktemp("layers"))


@pytest.fixture
def server(serve, layers, poisoned):
    return serve(layers.under("/models/"))
