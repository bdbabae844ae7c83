import re
from pathlib import Path

import pytest

import lazyonnx

PROGRAM = """
import numpy as np
import lazyonnx as lx
from lazyonnx import ops

@ops.operator("Scaler", domain="ai.onnx.ml")
class Fitted:
    offset: list[float] = ops.attr()
    factor: list[float] | None = ops.attr("scale", default=None)
    note: str = ""

scaler = ops.Scaler(offset=[1, 2], scale=np.ones(2, np.float32))
model: lx.Model = lx.export_model(Fitted(offset=[1.0], note="a"), "g")
problems: list[lx.Problem] = lx.validate(model)
ops.Constant(value=np.zeros((2, 2)))
ops.Cast(to=lx.DataType.FLOAT)
match lx.import_model(model).payloads[0]:
    case ops.Typed(op=ops.Normalizer(norm=norm)):
        text: str = norm
        number: int = norm  # wrong
ops.Scaler(sacle=[1.0])  # wrong
ops.Scaler(scale=["a"])  # wrong
ops.Scaler(scale=1.0)  # wrong
ops.Normalizer(norm="L3")  # wrong
ops.Concat()  # wrong
ops.Concat(1)  # wrong
scaler.scale = None  # wrong
Fitted()  # wrong
from lazyonnx.ops import Gemm
conv = ops.Conv(kernel_shape=[3, 3], pads=np.ones(4, np.int64))
group: int = conv.group
gemm = Gemm(alpha=2)
match lx.import_model(model, ops.STANDARD).payloads[0]:
    case ops.Typed(op=ops.Softmax(axis=axis)):
        group = axis
        text = axis  # wrong
ops.Conv(kernel=[3, 3])  # wrong
ops.Conv(group=1.5)  # wrong
ops.Conv(auto_pad="SAME")  # wrong
ops.MaxPool()  # wrong
ops.Rellu()  # wrong
conv.group = 2  # wrong
Fitted(offset=[1.0], scale=[1.0])  # wrong
"""


def test_mypy_rejects_just_the_wrong_lines(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(Path(lazyonnx.__file__).parents[1]))
    output, *_ = api.run(["--strict", "--follow-imports=silent", "program.py"])
    found = {int(line) for line in re.findall(r"^program.py:(\d+): error", output, re.M)}
    wanted = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "  # " in line}
    assert found == wanted, output
