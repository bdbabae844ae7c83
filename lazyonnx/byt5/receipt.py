"""A hidden list of the shards, targets and holdouts that the last run wrote for an output.

A later run removes them only on its word: `train.target.npy` may be the output of a run of its
own. A reader learns from it that the last shards are missing, which no gap in the numbers shows.
"""

from __future__ import annotations

import json
import os
from typing import Any

from ..storage.atomic import AtomicFile


class Receipt:
    def __init__(self, output: str) -> None:
        folder, name = os.path.split(output)
        self._output = output
        self._path = os.path.join(folder, f".{name}.files")

    def listed(self, paths: list[str]) -> list[str]:
        """Those of `paths` that the last run wrote, and that have not changed since."""
        stamps = self._read()
        return [path for path in paths if _is_unchanged(path, stamps)]

    def wrote_together(self, present: str, absent: str) -> bool:
        """Whether the run that wrote the file `present` also wrote one named `absent`."""
        stamps = self._read()
        return os.path.basename(absent) in stamps and _is_unchanged(present, stamps)

    def write(self, paths: list[str]) -> None:
        stamps = {os.path.basename(path): _stamp(path) for path in paths if path != self._output}
        if stamps:
            with AtomicFile(self._path) as file:
                file.write(json.dumps(stamps).encode())
        elif os.path.lexists(self._path):
            os.unlink(self._path)

    def _read(self) -> dict[str, Any]:
        try:
            with open(self._path, "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}


def _is_unchanged(path: str, stamps: dict[str, Any]) -> bool:
    try:
        return bool(stamps.get(os.path.basename(path)) == _stamp(path))
    except FileNotFoundError:  # a reader takes no lock, so a writer may have just removed it
        return False


def _stamp(path: str) -> list[int]:
    status = os.lstat(path)
    return [status.st_size, status.st_mtime_ns]
