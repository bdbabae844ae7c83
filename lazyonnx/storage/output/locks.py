"""Lets the writers of one folder commit one at a time.

The lock is on the folder itself, so it leaves no file behind and ends with its process. Readers
never take it. A writer prepares its hidden files without the lock, and holds it only to check that
nothing it relies on has changed, and to rename.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from ...errors import SaveError

if sys.platform != "win32":
    import fcntl

PATIENCE = 30.0
"""The seconds that a writer waits for the lock. Tests lower it."""


@contextlib.contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Exclude other threads and processes that commit in `folder`. It is not reentrant.

    Where the system or the file system has no such lock, the block runs without one.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder or ".", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            # A child that is forked meanwhile shares the lock, so closing would not release it.
            stack.callback(_unlock, descriptor)
            _wait_for(descriptor, folder)
        yield


def try_lock(descriptor: int) -> bool | None:
    """Lock an open file until it is closed. False if another has it, None if there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _wait_for(descriptor: int, folder: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while try_lock(descriptor) is False:
        if time.monotonic() > deadline:
            raise SaveError(
                f"another program has kept {folder} locked for {PATIENCE:g} seconds; "
                "try again when it has finished"
            )
        time.sleep(0.002)


def _unlock(descriptor: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
