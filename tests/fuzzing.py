"""What the fuzzing tests share. LAZYONNX_FUZZ_INPUTS and LAZYONNX_FUZZ_SEED make a longer run."""

import contextlib
import faulthandler
import os
import sys
import warnings

import lazyonnx as lx
from lazyonnx.errors import MissingNameError

INPUTS = int(os.environ.get("LAZYONNX_FUZZ_INPUTS", 2000))
SEED = int(os.environ.get("LAZYONNX_FUZZ_SEED", 0))


def attempt(read):
    """What `read` gives, or its error, which must be one of ours."""
    try:
        return read()
    except lx.LazyOnnxError as error:
        return f"error: {error}"


@contextlib.contextmanager
def capped():
    """A warning fails, a hang aborts the run, and on Linux memory is capped."""
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("error", RuntimeWarning)
        stack.callback(faulthandler.cancel_dump_traceback_later)
        if sys.platform == "linux":
            import resource

            before = resource.getrlimit(resource.RLIMIT_AS)
            with open("/proc/self/statm") as sizes:
                used = int(sizes.read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), before[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_AS, before)
        yield


@contextlib.contextmanager
def watched(number, data):
    if number % 100 == 0:
        faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    try:
        yield
    except BaseException as error:
        error.add_note(f"input {number}: {data.hex()}")
        raise


def expose_stray_errors(monkeypatch):
    """The command reports any ValueError or OSError in one line, which would hide a stray one."""
    monkeypatch.setattr("lazyonnx.cli.main.REPORTED", (lx.LazyOnnxError, MissingNameError))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # it would take most of the time


def write_anew(path, content):
    """An earlier input may still be mapped, so its file is not written over."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)
