"""Fixtures for all tests. LAZYONNX_CORPUS may name a folder of real models to test on."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

from lazyonnx.cli.main import main

CORPUS = os.environ.get("LAZYONNX_CORPUS")


def pytest_generate_tests(metafunc):
    """A test that takes `corpus_model` runs on the path of each real model that is valid ONNX."""
    if "corpus_model" in metafunc.fixturenames:
        found = sorted(Path(CORPUS).rglob("*.onnx")) if CORPUS else []
        paths = [path for path in found if path.name != "invalid.onnx"]
        names = [path.relative_to(CORPUS).as_posix() for path in paths]
        metafunc.parametrize("corpus_model", paths, ids=names)


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS:
        pytest.skip("LAZYONNX_CORPUS is not set")
    return Path(CORPUS)


@pytest.fixture(scope="session")
def onnx():
    return pytest.importorskip("onnx")


@pytest.fixture(scope="session")
def run_model():
    """Run a model (a path or bytes) in onnxruntime, and return its outputs as a list."""
    onnxruntime = pytest.importorskip("onnxruntime")

    def run(model, inputs):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        source = model if isinstance(model, bytes) else os.fspath(model)
        return onnxruntime.InferenceSession(source, options).run(None, inputs)

    return run


@pytest.fixture(scope="session")
def backend_cases(onnx):
    """The operator test cases that ship with `onnx`: about 2,000 small models."""
    import warnings

    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
