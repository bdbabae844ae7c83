"""No output takes the place of a file that one of its inputs needs."""

import os
import shutil

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.storage.paths import Entries
from tests import samples
from tests.samples import weights_of

MODEL = samples.runnable()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """`a/m.onnx`, whose data is `b/w.pb`; and a skeleton of `b/whole.onnx`."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("a")
    os.mkdir("b")
    lx.save(MODEL, "b/m.onnx", data_name="w.pb")
    shutil.move("b/m.onnx", "a/m.onnx")
    lx.save(MODEL, "b/whole.onnx")
    edit.skeleton(lx.open("b/whole.onnx"), "s.onnx")
    np.save("shape.npy", np.array([-1, 32]))
    return tmp_path


WEIGHTLESS = "--inputs e --outputs y --type e=float[N,32]"


@pytest.mark.parametrize(
    "command",
    [
        "extract a/m.onnx shape --data-dir b -o b/w.pb",
        f"cut a/m.onnx --data-dir b {WEIGHTLESS} -o b/w.pb",
        f"cut s.onnx {WEIGHTLESS} -o b/whole.onnx",
        "repack a/m.onnx --data-dir b -o b/new.onnx --data-name w.pb",
        "repack b/whole.onnx -o b/new.onnx --data-name whole.onnx",
        "edit b/whole.onnx --set-tensor shape=shape.npy -o shape.npy",
    ],
)
def test_a_command_refuses_to_write_over_what_it_reads(folder, cli, command):
    before = contents(folder)
    status, _, err = cli(*command.split())
    assert (status, "choose another" in err, contents(folder)) == (2, True, before)


@pytest.mark.parametrize("weights", ["inline", "external"])
@pytest.mark.parametrize("writer", [False, True])
def test_the_data_of_a_source_in_another_folder_outlives_the_replaced_model(
    folder, weights, writer
):
    lx.save(MODEL, "b/m.onnx", weights="external")
    shutil.copy("b/m.onnx", "a/m.onnx")
    source = lx.open("a/m.onnx", data_dir="b")
    if writer:
        with lx.ModelWriter("b/m.onnx", weights=weights) as w:
            w.output(w.initializer("w", source.graph.initializers["typed"]), 1, [32, 32])
    else:
        lx.save(source.replace(graph=samples.runnable(1).graph), "b/m.onnx", weights=weights)
    assert weights_of(lx.open("a/m.onnx", data_dir="b")) == weights_of(MODEL)


def test_one_file_under_two_spellings_is_one_entry(folder, cli):
    # A disk that ignores case answers `stat` for both spellings just as it does for this link.
    if not os.path.exists("b/W.PB"):
        os.link("b/w.pb", "b/W.PB")
    os.link("b/w.pb", "b/other.pb")
    entries = Entries([os.path.realpath("b/w.pb")])
    assert [os.path.realpath(name) in entries for name in ("b/W.PB", "b/other.pb")] == [True, False]
    assert cli("extract", "a/m.onnx", "shape", "--data-dir", "b", "-o", "b/W.PB").status == 2
    assert cli("repack", "a/m.onnx", "--data-dir", "b", "-o", "b/W.PB").status == 2


def test_a_decoded_model_is_not_saved_away_from_its_weights(folder):
    decoded = lx.decode_model((folder / "a/m.onnx").read_bytes())
    with pytest.raises(lx.SaveError, match=r"without its data file 'w.pb'.*data_dir="):
        lx.save(decoded, "a/copy.onnx")
    lx.save(decoded, "b/copy.onnx")
    assert weights_of(lx.open("b/copy.onnx")) == weights_of(MODEL)


def test_a_reference_given_by_hand_may_precede_its_file(folder):
    tensor = lx.Tensor("w", 2, [4], external_data={"location": "later"}, data_location=1)
    lx.save(lx.Model(lx.Graph(initializers=[tensor])), "m.onnx")
    (folder / "later").write_bytes(b"abcd")
    assert lx.open("m.onnx").graph.initializers["w"].raw() == b"abcd"


def test_a_model_cannot_take_the_name_of_one_of_its_shards(tmp_path):
    with pytest.raises(ValueError, match="a shard would replace the model"):
        lx.save(MODEL, tmp_path / "w_1", data_name="w", shard_size=1)
    assert not {"w", "w_1"} & {*os.listdir(tmp_path)}


def test_replacing_a_skeleton_leaves_its_original_alone(cli, folder):
    original = contents(folder / "b")
    assert cli("repack", "s.onnx", "-o", "s.onnx") == (0, "", "")  # and never says to delete it
    edit.skeleton(lx.open("b/whole.onnx"), "b/s.onnx")
    refusal = cli("repack", "b/s.onnx", "-o", "b/s.onnx", "--data-name", "whole.onnx")
    assert refusal.status == 2 and "another model needs it" in refusal.err
    assert original.items() <= contents(folder / "b").items()


def test_no_edit_of_a_stale_skeleton_is_saved(cli, folder):
    assert cli("edit", "s.onnx", "-o", "t.onnx", "--prune").status == 0
    lx.save(MODEL.replace(producer_name="moves every weight"), "b/other.onnx")
    os.replace("b/other.onnx", "b/whole.onnx")
    refusal = cli("edit", "s.onnx", "-o", "u.onnx", "--prune")
    assert refusal.status == 2 and "make the skeleton again" in refusal.err
    assert not os.path.exists("u.onnx")
