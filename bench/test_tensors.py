"""Memory for long lists, string tensors and computed tensors."""

import random

import numpy as np
import pytest

import lazyonnx as lx

FOREST_BYTES = 480 << 20
STRINGS = 2_000_000
SIDE = 16_384
FORESTS = "`nodes`, `draw` and `diff` of forests of 480 MiB"

# The command's output may be as large as its input, so only the start of it is kept.
COMMAND = """
import subprocess, sys
child = subprocess.Popen([sys.executable, "-m", "lazyonnx", *sys.argv[1:]], stdout=subprocess.PIPE)
sys.stdout.buffer.write(child.stdout.read(4000))
while child.stdout.read(1 << 20):
    pass
sys.exit(child.wait() > 1)
"""
TRANSPOSE = """
import sys, lazyonnx as lx
from lazyonnx.ir.values.computed import converted, transposed
lx.save_tensor(converted(transposed(lx.open_tensor(sys.argv[1])), lx.DataType.FLOAT16), sys.argv[2])
"""


def write_large_forest(path, small, last_threshold):
    """The forest at `small`, with each list that describes its trees repeated to 480 MiB."""
    import onnx

    model = onnx.load(small)
    (tree,) = (node for node in model.graph.node if node.op_type.startswith("TreeEnsemble"))
    for attribute in tree.attribute:
        if attribute.name.startswith(("nodes_", "class_")):
            values = attribute.ints or attribute.floats or attribute.strings
            once = list(values)
            for _ in range(FOREST_BYTES // small.stat().st_size):
                values.extend(once)
            if attribute.name == "nodes_values":
                values[-1] = last_threshold
    onnx.save(model, path)


def write_strings(path, last):
    """A tensor of sentences in two scripts, about 200 MB."""
    chance, words = (
        random.Random(0),
        ["the", "of", "model", "größe", "weights", "模型", "tensor", "and", "graph"],
    )
    lines = [" ".join(chance.choices(words, k=chance.randrange(4, 30))) for _ in range(10_000)]
    tensor = lx.Tensor("w", lx.DataType.STRING, [STRINGS + 1], string_data=[*lines * 200, last])
    lx.save(lx.Model(lx.Graph("g", initializers=[tensor]), opsets={"": 21}), path)


@pytest.fixture(scope="module")
def forests(made, forest):
    return [
        made(f"large_forest_{last}.onnx", lambda path, x=last: write_large_forest(path, forest, x))
        for last in (1, 2)
    ]


@pytest.mark.parametrize("command", ["nodes --json", "draw"])
def test_showing_a_large_forest(command, forests, resident):
    arguments = ["-c", COMMAND, *command.split(), forests[0]]
    assert "TreeEnsembleClassifier" in resident(FORESTS, arguments, 150)


def test_diff_of_large_forests(forests, resident):
    output = resident(FORESTS, ["-c", COMMAND, "diff", *forests], 150)
    assert "'nodes_values': 1 of" in output


def test_diff_of_large_string_tensors(made, resident):
    paths = [made(f"strings_{x}.onnx", lambda path, x=x: write_strings(path, x)) for x in "ab"]
    output = resident("`diff` of 2,000,000 strings", ["-c", COMMAND, "diff", *paths], 150)
    assert "1 of 2,000,001 values differ" in output


def test_transposing_and_converting(made, resident, out):
    row = np.random.default_rng(0).standard_normal(SIDE, np.float32)
    rows = (row + at % 7 for at in range(SIDE))
    tensor = lx.Tensor.from_chunks(rows, dtype=lx.DataType.FLOAT, shape=[SIDE, SIDE])
    path = made("square.pb", lambda path: lx.save_tensor(tensor, path))
    resident("Transpose 1 GiB and write it as float16", ["-c", TRANSPOSE, path, out / "t.pb"], 150)
    assert np.array_equal(lx.open_tensor(out / "t.pb")[:, 3], (row + 3).astype(np.float16))
