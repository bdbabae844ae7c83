"""Measures the peak resident memory of a child process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import lazyonnx

# A child's peak starts from its parent's, so a small process stands between it and the tests.
_LAUNCHER = """
import resource, subprocess, sys
child = subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)
print(child.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_mib(*python_arguments, status=0):
    """The peak resident MiB of `python *python_arguments`, which must exit with `status`."""
    pytest.importorskip("resource")
    command = [sys.executable, "-c", _LAUNCHER, *map(str, python_arguments)]
    environment = {**os.environ, "PYTHONPATH": str(Path(lazyonnx.__file__).parents[1])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    returned, peak = map(int, done.stdout.split())
    assert returned == status and "Traceback" not in done.stderr, done.stderr
    return peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
