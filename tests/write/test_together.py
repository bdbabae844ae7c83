"""Several models in one commit: equal weights stand once, and old is never mixed with new."""

import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from tests import needs
from tests.edit.models import matrix, model, value
from tests.write.test_output import NEW, OLD, interfere, which_model

NAMES = ["a.onnx", "b.onnx"]
SHARED = matrix(0, (32, 32))
X = {"x": np.ones((1, 32), "f")}


def chain(**weights):
    names = ["x", *(f"h{number}" for number in range(len(weights)))]
    nodes = [lx.Node("MatMul", [names[n], w], [names[n + 1]]) for n, w in enumerate(weights)]
    return model(nodes, [value("x", [1, 32])], [value(names[-1], [1, 32])], weights)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def start_afresh(kind):
    for name in os.listdir():
        os.unlink(name)
    if kind == "together":
        lx.save_together(dict.fromkeys(NAMES, OLD))
    else:
        for name in NAMES:
            lx.save(OLD, name)


def test_equal_weights_stand_once_and_near_ones_stay_apart(run_model):
    near = SHARED.copy()
    near[7, 7] += 1
    models = {
        "a.onnx": chain(w=SHARED, turned=SHARED.T, near=near),
        "b.onnx": chain(w=near, again=SHARED, own=matrix(1, (32, 32))),
    }
    lx.save_together(models)
    assert sorted(os.listdir()) == [*NAMES, "weights.data"]
    assert os.path.getsize("weights.data") == 4 * SHARED.nbytes
    for name, start in models.items():
        np.testing.assert_array_equal(run_model(name, X), run_model(lx.encode_model(start), X))


def test_weights_that_are_computed_or_drawn_once_are_shared_too(run_model):
    start = chain(w=SHARED)
    halved = lx.edit.shrink(start, "float16")
    lx.save_together({"a.onnx": halved, "b.onnx": lx.edit.shrink(start, "float16")})
    assert os.path.getsize("weights.data") == SHARED.nbytes // 2
    np.testing.assert_array_equal(run_model("b.onnx", X), run_model(lx.encode_model(halved), X))
    drawn = lx.Tensor.from_chunks(iter(SHARED), "w", dtype=lx.DataType.FLOAT, shape=(32, 32))
    streamed = start.replace(graph=start.graph.replace(initializers=[drawn]))
    lx.save_together({"a.onnx": streamed, "b.onnx": start})
    assert os.path.getsize("weights.data") == SHARED.nbytes
    np.testing.assert_array_equal(next(lx.open("a.onnx").tensors()), SHARED)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("kind", ["inline", "together"])
def test_an_error_at_any_step_leaves_all_old_or_all_new(monkeypatch, kind, error):
    def fail():
        raise error

    outcomes = set()
    for at in itertools.count():
        start_afresh(kind)
        before = sorted(os.listdir())
        with monkeypatch.context() as patches:
            moments = interfere(patches.setattr, at, fail)
            try:
                lx.save_together(dict.fromkeys(NAMES, NEW))
            except type(error):
                pass
            else:
                if next(moments) <= at:
                    break
        (found,) = set(map(which_model, NAMES))
        assert found == "new" or sorted(os.listdir()) == before
        outcomes.add(found)
    assert outcomes == {"old", "new"}
    assert sorted(os.listdir()) == [*NAMES, "weights.data"]


@needs.fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["inline", "together"])
def test_a_kill_at_any_step_mixes_nothing_and_loses_nothing(kind):
    for at in itertools.count(0, 2):
        start_afresh(kind)
        if (child := os.fork()) == 0:
            try:
                interfere(setattr, at, lambda: os.kill(os.getpid(), signal.SIGKILL))
                lx.save_together(dict.fromkeys(NAMES, NEW))
            finally:
                os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            break
        present = list(filter(os.path.exists, NAMES))
        assert len(set(map(which_model, present))) <= 1
        if present != NAMES:
            for name in os.listdir():
                if name.endswith(".old.onnx"):
                    os.replace(name, name[: len("a.onnx")])
            assert list(map(which_model, NAMES)) == ["old", "old"]
    assert list(map(which_model, NAMES)) == ["new", "new"]


def test_a_model_that_is_left_out_keeps_the_old_data_file():
    start_afresh("together")
    shutil.copy("a.onnx", "c.onnx")
    with pytest.raises(lx.SaveError, match="another model needs it"):
        lx.save_together(dict.fromkeys(NAMES, NEW), data_name="weights.data")
    lx.save_together(dict.fromkeys(NAMES, NEW))
    assert list(map(which_model, [*NAMES, "c.onnx"])) == ["new", "new", "old"]


@pytest.mark.parametrize("paths", [[], ["a.onnx", "./a.onnx"], ["a.onnx", "../b.onnx"]], ids=str)
def test_the_paths_are_different_and_in_one_folder(paths):
    with pytest.raises(ValueError, match="different names in one folder"):
        lx.save_together(dict.fromkeys(paths, NEW))


@pytest.mark.parametrize("folder", [".", "new/folder"])
def test_repack_takes_several_models_and_a_folder(cli, folder):
    lx.save(chain(w=SHARED), "a.onnx", weights="external")
    lx.save(chain(other=SHARED), "b.onnx")
    assert cli("repack", *NAMES, "-o", folder, "--data-name", "w.bin") == (0, "", "")
    assert sorted(os.listdir(folder)) == [*NAMES, "w.bin"]
    assert os.path.getsize(f"{folder}/w.bin") == SHARED.nbytes
    for name in NAMES:
        np.testing.assert_array_equal(next(lx.open(f"{folder}/{name}").tensors()), SHARED)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.onnx b.onnx -o c.onnx", "takes a folder"),
        ("a.onnx ./a.onnx -o out", "both be written"),
        ("a.onnx b.onnx -o out --weights inline", "cannot be inline"),
    ],
)
def test_a_refused_repack_writes_nothing(cli, line, message):
    start_afresh("inline")
    status, _, error = cli("repack", *line.split())
    assert (status, sorted(os.listdir())) == (2, NAMES) and message in error


def test_a_split_whose_second_stage_fails_leaves_the_first_as_it_was(cli):
    start_afresh("inline")
    gone = lx.Tensor("v", 1, [32, 32], external_data={"location": "gone"}, data_location=1)
    Path("m.onnx").write_bytes(lx.encode_model(chain(w=SHARED, v=gone)))
    status, _, error = cli("split", "m.onnx", "--after", "h0", "-o", *NAMES)
    assert (status, list(map(which_model, NAMES))) == (2, ["old", "old"]) and "gone" in error


def test_a_stage_cannot_take_the_name_of_the_others_data_file(cli):
    lx.save(chain(w=SHARED, v=SHARED), "m.onnx", weights="external")
    status, _, error = cli("split", "m.onnx", "--after", "h0", "-o", "a.onnx", "a.onnx.data")
    assert (status, len(os.listdir())) == (2, 2) and "two different files" in error
