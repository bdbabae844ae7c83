"""Runs a check in a forked child."""

import os
import signal
import warnings

import pytest


def in_a_child(check, meanwhile=lambda: None):
    """Whether `check()` is true in a child. The parent calls `meanwhile()` before it waits."""
    if not hasattr(os, "fork"):
        pytest.skip("forks")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # a deadlock fails the test
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    meanwhile()
    return os.waitpid(child, 0)[1] == 0
