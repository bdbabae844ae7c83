import json

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.pytorch import lora
from tests.exports import (
    IDS,
    WIDTH,
    checkpoint,
    export,
    folded_conv,
    load,
    model_of,
    save_checkpoint,
)
from tests.memory import peak_mib

EXPORTERS = pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
OLD = checkpoint(0)


@pytest.fixture
def adapter(tmp_path):
    """Write a folder as PEFT does. Its scale is 2, unless `settings` change that."""

    def write(tensors, **settings):
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "use_dora": False} | settings
        (tmp_path / "adapter_config.json").write_text(json.dumps(config))
        saved = {f"base_model.model.{key}": array for key, array in tensors.items()}
        save_checkpoint(saved, tmp_path / "adapter_model.safetensors")
        return tmp_path

    return write


def factors(module, rank=2, inputs=WIDTH, outputs=WIDTH, form="lora_{}.weight"):
    """The two matrices of a module, and their product."""
    random = np.random.default_rng([*module.encode()])
    a, b = (random.standard_normal(s, np.float32) / 4 for s in ((rank, inputs), (outputs, rank)))
    return {f"{module}.{form.format('A')}": a, f"{module}.{form.format('B')}": b}, b @ a


def plus(name, update):
    return {name: OLD[name] + update}


@EXPORTERS
@pytest.mark.parametrize("base", [None, OLD])
def test_each_matrix_is_merged_in_its_own_orientation(exporter, base, adapter, computes):
    (up, to_up), (down, to_down) = factors("h.0.up"), factors("h.1.down")
    # PEFT saves the `fan_in_fan_out` of the last layer that it met.
    model, report = load(export(OLD, exporter), adapter(up | down, fan_in_fan_out=True), base)
    computes(model, OLD | plus("h.0.up.weight", 2 * to_up) | plus("h.1.down.weight", 2 * to_down.T))
    assert report.merged == ["h.0.up.weight", "h.1.down.weight"]


@pytest.mark.parametrize("fan_in_fan_out", [False, True])
def test_the_setting_orients_a_matrix_where_the_graph_does_not(fan_in_fan_out, adapter):
    node = lx.Node("Einsum", ["x", "fc.weight"], ["y"], attributes={"equation": "ab,bc"})
    model = model_of([node], {"fc.weight": OLD["embed.weight"]}, {"x": [1, WIDTH]})
    tensors, product = factors("fc")
    model, _ = load(model, adapter(tensors, fan_in_fan_out=fan_in_fan_out))
    expected = OLD["embed.weight"] + 2 * (product.T if fan_in_fan_out else product)
    np.testing.assert_allclose(model.graph.initializers["fc.weight"].numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "rank", "scales"),
    [
        ({"use_rslora": True}, 2, (4 / 2**0.5, 4 / 2**0.5)),
        ({"alpha_pattern": {"1.up": 10, "up": 6}}, 2, (3, 5)),
        ({"alpha_pattern": {"p": 10, "^0.up": 10, "h": 10}}, 2, (2, 2)),
        ({"rank_pattern": {r"h\.[1-9]\.up": 4}}, 4, (2, 1)),
    ],
)
def test_the_scale_follows_the_settings(settings, rank, scales, adapter, computes):
    (first, to_first), (second, to_second) = factors("h.0.up"), factors("h.1.up", rank)
    model, _ = load(export(OLD, "legacy"), adapter(first | second, **settings))
    new = plus("h.0.up.weight", scales[0] * to_first) | plus("h.1.up.weight", scales[1] * to_second)
    computes(model, OLD | new)


@EXPORTERS
@pytest.mark.parametrize("base", [None, OLD])
@pytest.mark.parametrize("side", ["embed", "head"])
def test_an_adapter_on_one_side_of_a_tie_leaves_the_other(exporter, base, side, adapter, computes):
    if side == "embed":
        tensors, product = factors(side, form="lora_embedding_{}")
        tensors, product = tensors | {"embed.base_layer.weight": OLD["embed.weight"]}, product.T
    else:
        tensors, product = factors(side)
    model, _ = load(export(OLD, exporter), adapter(tensors), base)
    computes(model, OLD | plus(f"{side}.weight", 2 * product))


def test_a_table_that_a_transpose_shares_is_untied(adapter, run_model):
    nodes = [
        lx.Node("Gather", ["embed.weight", "ids"], ["h"], name="/embed/Gather"),
        lx.Node("Transpose", ["embed.weight"], ["t"], name="/head/Transpose"),
        lx.Node("MatMul", ["h", "t"], ["y"], name="/head/MatMul"),
    ]
    table, (tensors, product) = OLD["embed.weight"], factors("head")
    model, _ = load(model_of(nodes, {"embed.weight": table}), adapter(tensors))
    (found,) = run_model(lx.encode_model(model), {"ids": IDS})
    np.testing.assert_allclose(found, table[IDS] @ (table + 2 * product).T, atol=1e-5)


def test_a_saved_module_is_refused_where_no_name_shows_its_side_of_a_tie(adapter):
    nodes = [lx.Node("Gather", ["head.weight", "ids"], ["h"]), lx.Node("MatMul", ["h", "1"], ["y"])]
    model = model_of(nodes, {"head.weight": OLD["head.weight"], "1": OLD["head.weight"].T})
    with pytest.raises(edit.EditError, match="one side of a tie"):
        load(model, adapter({"embed.weight": checkpoint(1)["embed.weight"]}), OLD)


def test_an_adapter_on_a_weight_that_another_module_reads_as_well_is_refused(adapter):
    nodes = [
        lx.Node("Gemm", ["x", "fc.weight"], ["h"], name="/fc/Gemm"),
        lx.Node("Mul", ["h", "fc.weight"], ["y"], name="/Mul"),
    ]
    model = model_of(nodes, {"fc.weight": OLD["embed.weight"]}, {"x": [WIDTH, WIDTH]})
    with pytest.raises(edit.EditError, match="for one of several modules that read it"):
        load(model, adapter(factors("fc")[0]))


@EXPORTERS
@pytest.mark.parametrize("key", ["head.weight", "head.modules_to_save.weight"])
def test_saved_modules_and_biases_replace_their_own_weights(exporter, key, adapter, computes):
    new, (tensors, product) = checkpoint(1), factors("h.0.up")
    tensors |= {key: new["head.weight"], "h.0.up.base_layer.bias": new["h.0.up.bias"]}
    tensors["head.original_module.weight"] = OLD["head.weight"]
    model, _ = load(export(OLD, exporter), adapter(tensors, modules_to_save=["head"], bias="all"))
    whole = {name: new[name] for name in ("head.weight", "h.0.up.bias")}
    computes(model, OLD | whole | plus("h.0.up.weight", 2 * product))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_convolution_is_merged_block_by_block(dtype, adapter, monkeypatch):
    monkeypatch.setattr(lora, "_BLOCK", 40)
    old = np.random.default_rng(0).random((5, 2, 3, 3)).astype(dtype)
    tensors, product = factors("conv", inputs=18, outputs=5)
    shapes = (2, 2, 3, 3), (5, 2, 1, 1)
    tensors = {k: v.reshape(shape) for (k, v), shape in zip(tensors.items(), shapes, strict=True)}
    node = lx.Node("Conv", ["x", "conv.weight"], ["y"], name="/conv/Conv")
    model, _ = load(model_of([node], {"conv.weight": old}, {"x": [1, 2, 3, 3]}), adapter(tensors))
    found, expected = model.graph.initializers["conv.weight"], old + 2 * product.reshape(old.shape)
    np.testing.assert_allclose(found.numpy(), expected.astype(dtype), atol=np.finfo(dtype).eps)
    assert np.array_equal(found[3], found.numpy()[3]) and found.numpy().dtype == dtype


def test_the_checks_leave_no_weights_resident(adapter, tmp_path):
    """Every layer has a matrix to merge into, and a constant to doubt."""
    matrix, nodes, weights, tensors = np.random.default_rng(0).random((512, 512), "f4"), [], {}, {}
    for at in range(80):
        inputs = [f"x{at}", f"h.{at}.weight"], [f"y{at}", f"val_{at}"]
        nodes.append(lx.Node("MatMul", inputs[0], [f"y{at}"], name=f"/h.{at}/MatMul"))
        nodes.append(lx.Node("Add", inputs[1], [f"x{at + 1}"], name="/z/Add"))
        weights |= {inputs[0][1]: matrix, inputs[1][1]: matrix}
        tensors |= factors(f"h.{at}", inputs=512, outputs=512)[0]
    lx.save(model_of(nodes, weights, {"x0": [512, 512]}), path := tmp_path / "m.onnx")
    line = "edit", path, "--checkpoint", adapter(tensors), "-o", tmp_path / "out.onnx"
    assert peak_mib("-m", "lazyonnx", *line, status=2) < 80


def test_a_sum_that_overflows_is_refused(adapter):
    node = lx.Node("MatMul", ["x", "fc.weight"], ["y"])
    model = model_of([node], {"fc.weight": OLD["embed.weight"].astype("f2")}, {"x": [1, WIDTH]})
    with pytest.raises(edit.EditError, match="infinite as FLOAT16"):
        lx.encode_model(load(model, adapter(factors("fc")[0], lora_alpha=1e9))[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "IA3"}, "of the kind 'IA3'.*merge_and_unload"),
        ({"use_dora": True}, "sets 'use_dora'"),
        ({"layer_replication": [[0, 1]]}, "sets 'layer_replication'"),
        ({"a_later_setting": 1}, "sets 'a_later_setting'"),
        ({"init_lora_weights": "pissa"}, "'init_lora_weights' to 'pissa'"),
        ({"r": 3}, "not LoRA matrices of rank 3"),
        ({"lora_alpha": None}, "give no number"),
        ({"rank_pattern": {"(": 2}}, "give no number"),
        ({"rank_pattern": {"(.*)*x": 2}}, "repeats too much"),
    ],
)
def test_what_is_not_plain_lora_is_refused_by_name(settings, message, adapter):
    with pytest.raises(edit.EditError, match=message):
        load(export(OLD, "legacy"), adapter(factors("h.0.up")[0], **settings), force=True)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"h.1.up.lora_A.weight": OLD["embed.weight"][:2]}, "only one of the two.*'h.1.up'"),
        ({"h.0.up.lora_magnitude_vector": OLD["h.0.up.bias"]}, "vector' is no part of a plain"),
        (factors("h.1.up", outputs=7)[0], r"adds the shape \[6, 7\] to 'h.1.up.weight'"),
        (factors("h.2.up")[0], "'h.2.up.weight' .the model has no weight of that name"),
        (factors("embed")[0], "half loaded.*'embed.weight'"),
    ],
)
def test_matrices_that_do_not_fit_are_refused(tensors, message, adapter):
    with pytest.raises(edit.EditError, match=message):
        load(export(OLD, "legacy"), adapter(factors("h.0.up")[0] | tensors))


def test_an_adapter_needs_its_configuration(adapter):
    folder = adapter(factors("h.0.up")[0] | {"head.weight": OLD["head.weight"]})
    (folder / "adapter_config.json").write_text("[]")
    with pytest.raises(lx.FormatError, match="not an adapter's configuration"):
        load(export(OLD, "legacy"), folder)
    (folder / "adapter_config.json").unlink()
    with pytest.raises(edit.EditError, match=r"LoRA matrix.*without its adapter_config\.json"):
        load(export(OLD, "legacy"), folder, force=True)


def test_an_adapter_is_no_base(adapter):
    with pytest.raises(edit.EditError, match="base= is an adapter"):
        load(export(OLD, "legacy"), OLD, adapter(factors("h.0.up")[0]))


@EXPORTERS
def test_a_conv_with_a_folded_batch_norm_takes_no_adapter(exporter, adapter):
    tensors = {"conv.lora_A.weight": np.ones((2, 2, 1)), "conv.lora_B.weight": np.ones((2, 2, 1))}
    with pytest.raises(
        edit.EditError, match=r"'conv.weight'.*computed from it\); export the model"
    ):
        load(folded_conv(exporter)[0], adapter(tensors))


def test_a_base_places_an_adapter_in_a_model_without_names(adapter, computes):
    tensors, product = factors("h.1.up")
    with pytest.raises(edit.EditError, match="pass base="):
        load(export(OLD, "nameless"), adapter(tensors))
    model, _ = load(export(OLD, "nameless"), adapter(tensors), OLD)
    computes(model, OLD | plus("h.1.up.weight", 2 * product))


def test_without_dynamos_records_an_adapter_needs_a_base(adapter):
    """A Conv keeps its name when a batch norm is folded into it."""
    model, old = folded_conv("dynamo")
    nodes = [node.replace(metadata={}) for node in model.graph.nodes]
    model = model.replace(graph=model.graph.replace(nodes=nodes))
    tensors = {"conv.lora_A.weight": np.ones((2, 2, 1)), "conv.lora_B.weight": np.ones((2, 2, 1))}
    for base, message in ((None, "dropped the record.*base="), (old, "differs from the base")):
        with pytest.raises(edit.EditError, match=message):
            load(model, adapter(tensors), base)


def test_a_weight_of_eight_bits_takes_no_adapter(adapter):
    node = lx.Node("DequantizeLinear", ["fc.weight", "x"], ["y"])
    stored = lx.Tensor.from_array(OLD["embed.weight"], "fc.weight", lx.DataType.FLOAT8E4M3FN)
    model = model_of([node], {}, {"x": []})
    model = model.replace(graph=model.graph.replace(initializers=[stored]))
    with pytest.raises(edit.EditError, match="is FLOAT8E4M3FN"):
        load(model, adapter(factors("fc")[0]))


def test_a_base_shows_that_a_part_of_an_adapter_is_for_another_model(adapter, computes):
    (tensors, product), other = factors("h.1.up"), {"encoder.up.weight": OLD["embed.weight"][:3]}
    folder = adapter(tensors | factors("encoder.up", outputs=3)[0])
    # optimum renames the weights of two decoders that it merges.
    model = edit.rename(export(OLD, "legacy"), {"h.0.down.weight": "merged_0"})
    with pytest.raises(edit.EditError, match=r"'encoder.up.weight'.*pass base="):
        load(model, folder)
    model, report = load(model, folder, OLD | other)
    computes(model, OLD | plus("h.1.up.weight", 2 * product))
    assert report.unused == ["encoder.up.weight"]


def test_an_adapter_for_another_part_of_a_model_is_not_merged_by_its_endings(adapter):
    with pytest.raises(edit.EditError, match=r"names lack 'decoder\.'.*base="):
        load(export(OLD, "legacy"), adapter(factors("decoder.h.0.up")[0]))


def test_the_command_merges_an_adapter(adapter, cli, computes, tmp_path):
    (tensors, product), path = factors("h.0.up"), tmp_path / "m.onnx"
    lx.save(export(OLD, "legacy"), path)
    status, _, error = cli("edit", path, "--checkpoint", adapter(tensors), "-o", path)
    assert status == 0 and error.splitlines()[1].endswith("LoRA matrices: 'h.0.up.weight'")
    computes(lx.open(path), OLD | plus("h.0.up.weight", 2 * product))
