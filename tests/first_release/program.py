"""A program for release 0.1.0, which every later release must run unchanged. Never edit it.

`python program.py FOLDER` writes into a folder. Release 0.1.0 wrote `files/` that way.
"""

import os
import sys
from pathlib import Path

import numpy as np

import lazyonnx as lx
from lazyonnx import byt5, edit, ops
from lazyonnx.cli.main import main

FLOAT = lx.DataType.FLOAT
WEIGHT = np.arange(16 * 32, dtype="f4").reshape(16, 32) / 64
TEXTS = ["one document", "", "zwei Wörter 😀"]
MODIFIED_NS = 1_700_000_000 * 10**9


def write(folder):
    with lx.ModelWriter(folder / "inline.onnx", metadata={"purpose": "test"}) as writer:
        x = writer.input("x", FLOAT, ["N", 16])
        (h,) = writer.node("MatMul", [x, writer.initializer("w", WEIGHT)], name="first")
        writer.node("Relu", [h], ["unused"])
        writer.output(*writer.emit(ops.Identity(), [h], ["y"]), FLOAT, ["N", 32])
    os.utime(folder / "inline.onnx", ns=(MODIFIED_NS, MODIFIED_NS))
    with lx.open(folder / "inline.onnx") as model:
        assert lx.validate(model) == [] and model.graph.op_counts()["Relu"] == 1
        assert [*map(type, lx.import_model(model).payloads)] == [ops.Raw, ops.Raw, ops.Typed]
        edit.skeleton(model, folder / "skeleton.onnx")
        changed = edit.prune(edit.set_dims(edit.rename(model, {"x": "features"}), {"N": 1}))
        lx.save(changed, folder / "external.onnx", weights="external")
        assert len(list(edit.diff(model, changed))) == 4
        lx.save_tensor(model.graph.initializers["w"], folder / "w.pb")
    (folder / "corpus.txt").write_bytes("".join(f"{text}\n" for text in TEXTS).encode())
    byt5.tokenize_corpus([folder / "corpus.txt"], folder / "tokens.npy")
    for line in ("extract inline.onnx --all -o w.safetensors", "tokenize corpus.txt -o tokens.bin"):
        assert main([str(folder / word) if "." in word else word for word in line.split()]) == 0


if __name__ == "__main__":
    write(Path(sys.argv[1]))
