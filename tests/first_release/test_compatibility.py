"""What was written for release 0.1.0 still runs, and what it stored still opens."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import byt5, edit
from tests.first_release import program

STORED = Path(__file__).parent / "files"


@pytest.fixture(params=["stored by 0.1.0", "written now"])
def folder(request, tmp_path):
    if request.param == "written now":
        program.write(tmp_path)
    else:
        shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
        os.utime(tmp_path / "inline.onnx", ns=(program.MODIFIED_NS,) * 2)  # git keeps no times
    return tmp_path


def test_models_and_tensors_open_whole(folder):
    for name in ("inline.onnx", "external.onnx", "skeleton.onnx"):
        model = lx.open(folder / name)
        assert lx.validate(model) == [] and model.metadata == {"purpose": "test"}
        assert np.array_equal(model.graph.initializers["w"], program.WEIGHT)
    assert np.array_equal(lx.open_tensor(folder / "w.pb"), program.WEIGHT)
    assert np.array_equal(edit.open_safetensors(folder / "w.safetensors")["w"], program.WEIGHT)


def test_a_stale_skeleton_is_noticed(folder):
    os.utime(folder / "inline.onnx")
    with pytest.raises(lx.ExternalDataError, match="make the skeleton again"):
        lx.open(folder / "skeleton.onnx").graph.initializers["w"].numpy()


@pytest.mark.parametrize("name", ["tokens.npy", "tokens.bin"])
def test_token_files_open_whole(folder, name):
    assert [*map(byt5.decode, byt5.open_tokens(folder / name))] == program.TEXTS
