import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from tests.exports import IDS, checkpoint, export, folded_conv, forward, save_checkpoint


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["legacy", "dynamo"])
def model(request):
    lx.save(export(checkpoint(0), request.param), "m.onnx")
    return "m.onnx"


def test_nodes_lists_a_module_and_all_inside_it(cli, model):
    status, text, _ = cli("nodes", model, "--module", "*.1", "--json")
    rows = [json.loads(line) for line in text.splitlines()]
    modules = ["h.1.norm", "h.1.up", "h.1.up", "h.1", "h.1.down"]
    assert status == 0 and [row["module"] for row in rows] == modules
    nodes = lx.open(model).graph.nodes
    assert all(row["metadata"] == dict(nodes[row["index"]].metadata) for row in rows)


def test_nodes_refuses_a_module_that_is_not_there(cli, model):
    status, _, error = cli("nodes", model, "--module", "embeds")
    assert status == 2 and "did you mean 'embed'" in error
    assert cli("nodes", model, "--module", "embed", "--reads", "value_0") == (0, "", "")


def test_extract_writes_the_state_dict_or_a_part_of_it(cli, model):
    status, _, error = cli("extract", model, "--state-dict", "-o", "all.safetensors")
    assert status == 0 and "left out" not in error
    found = {k: t.numpy().tolist() for k, t in edit.open_safetensors("all.safetensors").items()}
    assert found == {name: array.tolist() for name, array in checkpoint(0).items()}
    assert cli("extract", model, "--state-dict", "h.1.up.w*", "-o", "up.npy").status == 0
    assert np.array_equal(np.load("up.npy"), checkpoint(0)["h.1.up.weight"])


def test_extract_refuses_an_empty_state_dict(cli):
    lx.save(export(checkpoint(0), "nameless"), "m.onnx")
    status, _, error = cli("extract", "m.onnx", "--state-dict", "-o", "w.npz")
    assert status == 2 and "leave out --state-dict" in error


def test_edit_loads_a_checkpoint_and_reports(cli, model, run_model):
    new = {f"module.{k}": v for k, v in checkpoint(1).items() if k != "head.weight"}
    path = save_checkpoint(new | {"module.step": np.array(3)}, "new.safetensors")
    status, _, error = cli("edit", model, "--checkpoint", path, "-o", model)
    assert status == 0
    assert error.replace("lazyonnx: ", "").splitlines()[:4] == [
        "9 of the checkpoint's 10 weights matched, with the prefix 'module.' read as ''",
        "3 transposed: 'module.embed.weight', 'module.h.0.up.weight' and 1 more",
        "'module.embed.weight' also fills 'head.weight', which the model ties to it",
        "1 in the checkpoint only: 'module.step'",
    ]
    np.testing.assert_allclose(run_model(model, {"ids": IDS})[0], forward(checkpoint(1)), atol=1e-4)


def test_edit_names_flags_when_it_refuses_a_folded_weight(cli, tmp_path):
    model, old = folded_conv("legacy")
    lx.save(model, "m.onnx")
    line = [
        "edit",
        "m.onnx",
        "-o",
        "out.onnx",
        "--checkpoint",
        save_checkpoint(old, "new.safetensors"),
    ]
    status, _, error = cli(*line)
    assert status == 2 and "pass --base to" in error and "--force makes" in error
    assert not (tmp_path / "out.onnx").exists()
    assert cli(*line, "--base", "new.safetensors").status == 0
    status, _, error = cli(*line, "--force")
    assert status == 0 and "5 left out" in error


def test_edit_does_not_write_over_its_checkpoint(cli, model):
    path = save_checkpoint(checkpoint(1), "new.safetensors")
    assert cli("edit", model, "--checkpoint", path, "-o", path).status == 2
    assert edit.open_safetensors(path).keys() == checkpoint(1).keys()


def test_a_base_needs_a_checkpoint(cli, model):
    status, _, error = cli("edit", model, "--base", "x", "-o", "out.onnx")
    assert status == 2 and "--base needs --checkpoint" in error


def test_edit_says_which_matrices_only_a_base_can_confirm(cli):
    lx.save(export(checkpoint(0), "legacy"), "m.onnx")
    new = save_checkpoint(checkpoint(1), "new.safetensors")
    line = ["edit", "m.onnx", "-o", "out.onnx", "--checkpoint", new]
    assert "pass --base to confirm their places: 'h.0.up.weight'" in cli(*line)[2]
    assert (
        "to confirm"
        not in cli(*line, "--base", save_checkpoint(checkpoint(0), "old.safetensors"))[2]
    )
