"""What a release stored opens in every later one. Each folder was written by the release that it
is named after, and is never written again.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import byt5, edit

WEIGHT = np.arange(16 * 32, dtype="f4").reshape(16, 32) / 64
RUN = [f"text {n} é" for n in range(8)]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Work in a copy, with the times that the files had: git keeps none."""
    for release in ("0.1.0", "0.2.0"):
        folder = shutil.copytree(Path(__file__).parent / release, tmp_path / release)
        os.utime(folder / "inline.onnx", ns=(1_700_000_000 * 10**9,) * 2)
        for listing in folder.glob(".*.files"):
            for name, (_, modified) in json.loads(listing.read_bytes()).items():
                os.utime(folder / name, ns=(modified, modified))
    monkeypatch.chdir(tmp_path)


def texts(path):
    return [*map(byt5.decode, byt5.open_tokens(path))]


@pytest.mark.parametrize(
    "path",
    ["0.1.0/inline.onnx", "0.1.0/external.onnx", "0.1.0/skeleton.onnx", "0.2.0/skeleton.onnx"],
)
def test_models_open_whole(path):
    model = lx.open(path)
    assert lx.validate(model) == [] and model.metadata == {"purpose": "test"}
    assert np.array_equal(model.graph.initializers["w"], WEIGHT)


def test_tensors_open_whole():
    assert np.array_equal(lx.open_tensor("0.1.0/w.pb"), WEIGHT)
    assert np.array_equal(edit.open_safetensors("0.1.0/w.safetensors")["w"], WEIGHT)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], ids=["mark 1", "mark 2"])
def test_a_stale_skeleton_is_noticed(release):
    os.utime(f"{release}/inline.onnx")
    with pytest.raises(lx.ExternalDataError, match="make the skeleton again"):
        lx.open(f"{release}/skeleton.onnx").graph.initializers["w"].numpy()


def test_token_files_open_whole():
    for path in ("0.1.0/tokens.npy", "0.1.0/tokens.bin"):
        assert texts(path) == ["one document", "", "zwei Wörter 😀"]
    assert texts("0.2.0/pairs.npy") == ["yes", "no"]
    assert texts("0.2.0/pairs.target.npy") == ["ja", "nein"]
    assert sorted(texts("0.2.0/run.bin") + texts("0.2.0/run.holdout.bin")) == RUN


def test_the_same_documents_are_held_out():
    byt5.tokenize_texts(RUN, "now.bin", holdout=0.3)
    assert texts("now.holdout.bin") == texts("0.2.0/run.holdout.bin") != []


def test_the_list_of_a_runs_files_shows_that_its_last_shard_is_missing():
    last = max(Path("0.2.0").glob("run-*.bin"))
    last.unlink()
    last.with_suffix(".idx").unlink()
    with pytest.raises(lx.FormatError, match=last.name):
        byt5.open_tokens("0.2.0/run.bin")


def test_a_rerun_removes_the_files_that_the_list_names():
    byt5.tokenize_texts(RUN, "0.2.0/run.bin")
    assert sorted(path.name for path in Path("0.2.0").glob("run*")) == ["run.bin", "run.idx"]
