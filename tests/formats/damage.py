import contextlib
import random

import pytest

import lazyonnx as lx


def assert_damage_gives_only_format_errors(reader, path):
    """Cut the file at `path` short at every length, and then change single bytes of its header."""
    data, chance = path.read_bytes(), random.Random(0)
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(lx.FormatError):
            reader(path)
    for _ in range(200):
        damaged = bytearray(data)
        damaged[chance.randrange(70)] = chance.choice(b"\0\xff-9(['\"U,")
        path.write_bytes(damaged)
        with contextlib.suppress(lx.FormatError):
            reader(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(lx.FormatError, match="Git LFS pointer"):
        reader(path)
