"""Clocks and memory gauges."""

import gc
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

STATUS = Path("/proc/self/status")

# A child's peak starts from its parent's, so a small process stands between it and the benchmark.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""

# An installed package has its bytecode, so a checkout must be allowed to write it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _status_mib(key):
    return int(re.search(rf"{key}:\s+(\d+)", STATUS.read_text())[1]) / 1024


class Contender:
    """One side of a race: its best time, its last value and, on Linux, its peak memory growth."""

    def __init__(self, work, before):
        self.work, self.before = work, before
        self.seconds, self.value, self.growth = float("inf"), None, 0

    def prepare(self):
        self.value = None
        if self.before:
            self.before()
        gc.collect()
        if STATUS.exists():
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            self.resident = _status_mib("VmRSS")

    def run(self):
        start = time.perf_counter()
        self.value = self.work()
        self.seconds = min(self.seconds, time.perf_counter() - start)
        if STATUS.exists():
            self.growth = max(self.growth, _status_mib("VmHWM") - self.resident)

    def __str__(self):
        time = f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{self.seconds * 1000:.3g} ms"
        return f"{time} (+{self.growth:.0f} MiB)" if self.growth >= 1 else time


def python(*arguments):
    """Run Python in a new process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_of_process(arguments):
    """Run Python in a new process, and return its peak resident MiB and what it prints."""
    command = [sys.executable, "-c", LAUNCHER, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    unit = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return int(done.stderr.split()[-1]) / unit, done.stdout


def copy_and_fsync(source, destination):
    """The least that a durable copy can cost."""
    shutil.copyfile(source, destination)
    with open(destination, "r+b") as file:
        os.fsync(file.fileno())
