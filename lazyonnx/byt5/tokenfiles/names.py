"""The names of token files: their indexes, shards, targets and holdouts."""

from __future__ import annotations

import os
import re

from . import megatron, npy

LAYOUTS = {".npy": npy, ".bin": megatron}
TARGET, HOLDOUT = ".target", ".holdout"
MOST_SHARDS = 100_000
"""Past this, names would no longer sort in the order of their numbers."""


def has_index(path: str) -> bool:
    """Whether `path` is named as a token file that has an index."""
    lower = path.lower()
    return os.path.splitext(lower)[1] in LAYOUTS and not lower.endswith(npy.INDEX_SUFFIX)


def index_of(path: str) -> str:
    """The index of a `.npy` or `.bin` file."""
    stem, suffix = os.path.splitext(path)
    return stem + str(LAYOUTS[suffix.lower()].INDEX_SUFFIX)


def with_role(path: str, role: str) -> str:
    """`train.npy` as `train.target.npy`, say."""
    stem, suffix = os.path.splitext(path)
    return stem + role + suffix


def without_role(path: str) -> str:
    """`train.holdout.target.npy` as `train.npy`."""
    stem, suffix = os.path.splitext(path)
    return stem.removesuffix(TARGET).removesuffix(HOLDOUT) + suffix


def shard_of(path: str, number: int) -> str:
    return with_role(path, f"-{number:05}")


def existing_shards(path: str, index_suffix: str | None = None) -> list[str]:
    """The shards of `path` that are on the disk, in order, or else their indexes."""
    folder, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    is_shard = re.compile(
        f"{re.escape(stem)}-[0-9]{{5}}{re.escape(index_suffix or suffix)}"
    ).fullmatch
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return []  # opening or writing the file reports what is wrong with its folder
    # The folder keeps its spelling, slashes included, so that these equal what `shard_of` gives.
    return [path.removesuffix(name) + each for each in sorted(filter(is_shard, names))]
