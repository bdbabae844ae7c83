"""Marks for the tests that need what Windows, or Wine, lacks."""

import ctypes
import sys

import pytest


def _skip_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


colons = _skip_on_windows("Windows has no colons in file names")
ctime = _skip_on_windows("on Windows a rename changes no time of a file")
fifos = _skip_on_windows("Windows has no named pipes in a folder")
fork = _skip_on_windows("Windows does not fork")
locks = _skip_on_windows("Windows has no flock")
madvise = _skip_on_windows("Windows has no madvise")
modes = _skip_on_windows("Windows has no permission bits")
rlimits = _skip_on_windows("Windows has no resource limits")
signals = _skip_on_windows("Windows sends no signals to a process")
symlinks = _skip_on_windows("Wine makes no symbolic links, and Windows only with a privilege")
to_replace_mapped_files = _skip_on_windows("Windows cannot replace or remove a mapped file")

_IS_WINE = sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version")
process_pools = pytest.mark.skipif(_IS_WINE, reason="a process pool may hang under Wine")
