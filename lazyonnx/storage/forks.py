"""A lock that a forked child finds open, whichever of its parent's threads held it."""

from __future__ import annotations

import os
import threading


class ProcessLock:
    """Excludes the other threads of this process."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._by_process[os.getpid()].release()
