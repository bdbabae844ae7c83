"""Clocks and memory gauges."""

import gc
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

STATUS = Path("/proc/self/status")

PATIENCE = 6
"""A peer that has had this many seconds is not run again."""

# A child's peak starts from its parent's, so a small process stands between it and the benchmark.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call([sys.executable, *sys.argv[1:]])
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""

# An installed package has its bytecode, so a checkout must be allowed to write it.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def _status_mib(key):
    return int(re.search(rf"{key}:\s+(\d+)", STATUS.read_text())[1]) / 1024


def time_text(seconds):
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


class Contender:
    """One side of a race: its times, its last value and, on Linux, how much memory it took."""

    def __init__(self, work, before=None):
        self.work, self.before = work, before
        self.times, self.value, self.mib = [], None, 0

    @property
    def seconds(self):
        return statistics.median(self.times)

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
        self.times.append(time.perf_counter() - start)
        if STATUS.exists():
            self.mib = max(self.mib, _status_mib("VmHWM") - self.resident)

    def take_turn(self):
        """Run once more, unless the runs so far have used up our patience."""
        if sum(self.times) < PATIENCE:
            self.prepare()
            self.run()

    def __str__(self):
        return time_text(self.seconds) + (f", +{self.mib:,.0f} MiB" if self.mib >= 10 else "")


class Process(Contender):
    """Python with some arguments, from its start to its exit. Its value is what it prints."""

    def __init__(self, *arguments, before=None):
        super().__init__([sys.executable, "-c", LAUNCHER, *map(str, arguments)], before)

    def run(self):
        done = subprocess.run(self.work, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        seconds, peak = map(float, done.stderr.split()[-2:])
        self.times.append(seconds)
        self.value = done.stdout
        self.mib = max(self.mib, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10))

    def __str__(self):
        return f"{time_text(self.seconds)} in {self.mib:,.0f} MiB"


def command(*arguments, before=None):
    return Process("-m", "lazyonnx", *arguments, before=before)


def python(*arguments):
    """Run Python in a new process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_of_process(arguments):
    """Run Python in a new process, and return its peak resident MiB and what it prints."""
    process = Process(*arguments)
    process.run()
    return process.mib, process.value


def fsync(*paths):
    """lazyonnx makes what it writes durable, so a peer has to as well."""
    for path in paths:
        with open(path, "r+b") as file:
            os.fsync(file.fileno())


def copy_and_fsync(source, destination):
    """The least that a durable copy can cost."""
    shutil.copyfile(source, destination)
    fsync(destination)


def empty(folder):
    """Delete a folder's files, and wait for the disk, or the next fsync would."""
    for path in list(folder.iterdir()):
        path.unlink()
    if hasattr(os, "sync"):
        os.sync()
