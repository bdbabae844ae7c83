import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.pytorch.key_prefixes import pair_names
from tests.exports import IDS, WIDTH, checkpoint, export, folded_conv, load, model_of

EXPORTERS = pytest.mark.parametrize("exporter", ["legacy", "dynamo"])


def without(state, *names):
    return {name: array for name, array in state.items() if name not in names}


@EXPORTERS
def test_every_weight_is_loaded_in_its_orientation(exporter, computes):
    model, report = load(export(checkpoint(0), exporter), new := checkpoint(1))
    computes(model, new)
    assert report.matched.keys() == new.keys()
    assert report.transposed == ["h.0.up.weight", "h.1.up.weight", "head.weight"]
    assert report.unused == report.kept == report.converted == []


@EXPORTERS
@pytest.mark.parametrize(
    ("saved", "dropped"), [("embed.weight", "head.weight"), ("head.weight", "embed.weight")]
)
def test_a_tied_weight_that_is_saved_once_fills_both_places(exporter, saved, dropped, computes):
    model, report = load(export(checkpoint(0), exporter), without(new := checkpoint(1), dropped))
    computes(model, new)
    assert report.tied == {dropped: saved}


@EXPORTERS
def test_a_head_that_is_not_tied_is_kept_and_reported(exporter, computes):
    old = checkpoint(0) | {"head.weight": checkpoint(2)["head.weight"]}
    model, report = load(export(old, exporter), new := without(checkpoint(1), "head.weight"))
    computes(model, old | new)
    assert report.kept == ["head.weight"] and not report.tied


@EXPORTERS
@pytest.mark.parametrize("dropped", ["", "h.0.norm.weight", "h.1.norm.weight"])
def test_equal_weights_that_were_stored_once_are_parted(exporter, dropped, computes):
    old, new = checkpoint(0, fresh_norms=True), without(checkpoint(1), dropped)
    model, _ = load(export(old, exporter), new)
    computes(model, old | new)
    again, _ = load(model, checkpoint(2))
    computes(again, checkpoint(2))


@pytest.mark.parametrize("read", ["embed.weight", "head.weight"])
def test_a_table_that_a_transpose_shares_is_parted_when_it_is_untied(run_model, read):
    nodes = [
        lx.Node("Gather", ["embed.weight", "ids"], ["h"], name="/embed/Gather"),
        lx.Node("Identity", ["embed.weight"], ["head.weight"]),
        lx.Node("Transpose", [read], ["t"], name="/head/Transpose"),
        lx.Node("MatMul", ["h", "t"], ["y"], name="/head/MatMul"),
    ]
    old, embed, head = (checkpoint(seed)["embed.weight"] for seed in range(3))
    model = model_of(nodes, {"embed.weight": old})
    model, _ = load(model, {"embed.weight": embed, "head.weight": head})
    (found,) = run_model(lx.encode_model(model), {"ids": IDS})
    np.testing.assert_allclose(found, embed[IDS] @ head.T, atol=1e-5)


@EXPORTERS
def test_a_deduped_model_takes_a_checkpoint_whose_weights_all_differ(exporter, computes):
    model = edit.dedupe(export(checkpoint(0, fresh_norms=True), exporter))
    new = checkpoint(1) | {"head.weight": checkpoint(2)["head.weight"]}
    computes(load(model, new)[0], new)


def test_the_table_that_an_encoder_and_a_decoder_share_is_found():
    node = lx.Node("Gather", ["decoder.embed_tokens.weight", "ids"], ["y"])
    model = model_of([node], {node.inputs[0]: checkpoint(0)["embed.weight"]})
    _, report = load(model, {"shared.weight": checkpoint(1)["embed.weight"]})
    assert report.matched == {"shared.weight": [node.inputs[0]]}


def test_weights_are_followed_into_branches(run_model):
    def branch(name):
        node = lx.Node("MatMul", ["x", "onnx::MatMul_1"], [name], name="/fc/MatMul")
        return lx.Graph(name, nodes=[node], outputs=[lx.ValueInfo(name, lx.TensorType(1))])

    branches = {"then_branch": branch("a"), "else_branch": branch("b")}
    old, new = checkpoint(0)["embed.weight"], checkpoint(1)["embed.weight"]
    weights = {"onnx::MatMul_1": old, "/flag": np.array(True)}
    model = model_of([lx.Node("If", ["/flag"], ["y"], attributes=branches)], weights, {"x": [6, 6]})
    model, _ = load(model, {"fc.weight": new})
    assert np.array_equal(run_model(lx.encode_model(model), {"x": np.eye(6, dtype="f4")})[0], new.T)


def test_bfloat16_is_converted_to_the_models_type(computes):
    new = {k: lx.Tensor.from_array(v, dtype=lx.DataType.BFLOAT16) for k, v in checkpoint(1).items()}
    model, report = load(export(checkpoint(0), "legacy"), new)
    computes(model, {name: tensor.numpy() for name, tensor in new.items()})
    assert report.converted == [*new]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full(WIDTH, 1e300), "1e\\+300, which would be NaN or infinite"),
        (np.ones(WIDTH, "i1"), "quantized to INT8"),
        (np.ones(WIDTH + 1, "f4"), r"FLOAT \[7\] in the checkpoint.*needs the shape \[6\]"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, message):
    with pytest.raises(edit.EditError, match=f"'h.0.up.bias'.*{message}"):
        load(export(checkpoint(0), "legacy"), {"h.0.up.bias": values}, force=True)


def test_a_matrix_is_not_transposed_to_fit():
    node = lx.Node("MatMul", ["x", "fc.weight"], ["y"])
    old = np.arange(6, dtype="f4").reshape(2, 3)
    model = model_of([node], {"fc.weight": old}, {"x": [1, 2]})
    with pytest.raises(edit.EditError, match="base= finds that out"):
        load(model, {"fc.weight": old.T + 1})
    model, _ = load(model, {"fc.weight": old.T + 1}, {"fc.weight": old.T})
    assert np.array_equal(model.graph.initializers["fc.weight"].numpy(), old + 1)


@pytest.mark.parametrize(
    ("keys", "names", "expected"),
    [
        ("module.a.w module.b.w", "a.w b.w", "module.a.w module.b.w"),
        ("a.w b.w head.w", "body.a.w body.b.w head.w", "a.w b.w head.w"),
        ("net.a.w net.b.w", "model.a.w model.b.w", "net.a.w net.b.w"),
        ("a.w b.w teacher.c.w", "a.w b.w c.w", "a.w b.w -"),
        ("h.5.fc.w", "h.0.fc.w h.1.fc.w", "- -"),
        ("enc.a.w enc.b.w", "dec.a.w dec.c.w", "- -"),
        ("m.q.fc.w", "m.k.fc.w m.v.w", "- -"),
        ("head.fc.w", "body.fc.w tail.w", "- -"),
    ],
)
def test_names_pair_across_a_prefix_and_nothing_else(keys, names, expected):
    pairs, _ = pair_names(keys.split(), names.split())
    assert [pairs.get(name, "-") for name in names.split()] == expected.split()


def test_two_prefixes_that_fit_equally_are_refused():
    both = {f"{who}.{k}": v for who in ("student", "teacher") for k, v in checkpoint(1).items()}
    with pytest.raises(edit.EditError, match=r"two ways.*'student\.'.*'teacher\.'"):
        load(export(checkpoint(0), "legacy"), both)


def test_what_is_left_on_each_side_is_named_in_a_warning():
    new = without(checkpoint(1), "h.0.up.bias") | {"pooler.weight": np.ones((WIDTH, WIDTH), "f4")}
    with pytest.warns(UserWarning) as caught:
        edit.load_checkpoint(export(checkpoint(0), "dynamo"), new)
    assert [str(warning.message) for warning in caught] == [
        "1 in the checkpoint only: 'pooler.weight'",
        "1 in the model only, and kept as they were: 'h.0.up.bias'",
    ]


def test_a_checkpoint_of_another_model_is_refused():
    with pytest.raises(edit.EditError, match=r"no weight.*'other'.*'embed.weight'"):
        load(export(checkpoint(0), "legacy"), {"other": np.ones(2, "f4")})


@EXPORTERS
def test_a_folded_batch_norm_is_an_error_unless_forced(exporter):
    model, old = folded_conv(exporter)
    new = {name: array + 1 for name, array in old.items()}
    for base in (None, old):
        with pytest.raises(edit.EditError, match=r"half loaded.*batch norm is folded.*force=True"):
            load(model, new, base)
    with pytest.warns(UserWarning, match="half loaded"):
        forced, report = load(model, new, force=True)
    assert {*report.changed} == new.keys() - {"fc.weight", "bn.num_batches_tracked"}
    before, after = ([t.numpy() for t in m.graph.initializers.values()] for m in (model, forced))
    assert [*map(np.array_equal, before, after)] == [True, True, False]


@EXPORTERS
def test_a_folded_batch_norm_that_training_left_alone_is_no_error(exporter):
    model, old = folded_conv(exporter)
    _, report = load(model, old | {"fc.weight": old["fc.weight"] + 1}, old)
    assert [*report.matched] == ["fc.weight"] and report.changed == []


def test_a_quantized_weight_is_a_changed_form():
    weights = {"fc.weight_quantized": np.ones((3, 3), "i1"), "fc.bias": np.ones(3, "f4")}
    nodes = [
        lx.Node("MatMulInteger", ["x", "fc.weight_quantized"], ["h"], name="/fc/MatMul_quant"),
        lx.Node("Add", ["h", "fc.bias"], ["y"], name="/fc/Add"),
    ]
    new = {"fc.weight": np.ones((3, 3), "f4"), "fc.bias": np.ones(3, "f4")}
    with pytest.raises(edit.EditError, match=r"'fc.weight' \('fc.weight_quantized' may be"):
        load(model_of(nodes, weights, {"x": [1, 3]}), new)


@pytest.mark.parametrize("exporter", ["legacy", "dynamo", "nameless"])
@pytest.mark.parametrize("dtype", [lx.DataType.FLOAT, lx.DataType.BFLOAT16])
def test_a_base_matches_weights_whatever_their_names(exporter, dtype, computes):
    old, new = (without(checkpoint(seed), "head.weight") for seed in (0, 1))
    base = {f"w{at}": lx.Tensor.from_array(v, dtype=dtype) for at, v in enumerate(old.values())}
    tuned = {f"module.w{at}": array for at, array in enumerate(new.values())}
    model, report = load(export(checkpoint(0), exporter), tuned, base)
    computes(model, checkpoint(1))
    assert report.unused == report.kept == []


def test_a_base_overrules_names_that_mislead(computes):
    swap = {"h.0.down.weight": "h.1.down.weight", "h.1.down.weight": "h.0.down.weight"}
    old, new = ({swap.get(k, k): v for k, v in checkpoint(seed).items()} for seed in (0, 1))
    computes(load(export(checkpoint(0), "legacy"), new, old)[0], checkpoint(1))


def test_a_base_shows_that_the_export_scaled_a_matrix():
    old = checkpoint(0)
    model = export(old | {"h.0.up.weight": old["h.0.up.weight"] * 2}, "legacy")
    with pytest.raises(edit.EditError, match=r"'h.0.up.weight' .*differs from the base"):
        load(model, checkpoint(1), old)


def test_equal_values_without_names_are_refused_if_they_have_parted(computes):
    old = checkpoint(0, fresh_norms=True)
    with pytest.raises(edit.EditError, match=r"any of 'h.0.norm.weight', 'h.1.norm.weight'"):
        load(export(old, "nameless"), checkpoint(1), old)
    new = checkpoint(1, fresh_norms=True)
    computes(load(export(old, "nameless"), new, old)[0], new)


def test_a_weight_whose_scopes_lack_a_module_asks_for_a_base():
    old, new = checkpoint(0), checkpoint(1)
    model = export(old, "legacy")
    old, new = ({k.replace("up.w", "lora.up.w"): v for k, v in s.items()} for s in (old, new))
    with pytest.raises(edit.EditError, match=r"it may be 'h.0.up.weight'.*base="):
        load(model, new)
    assert load(model, new, old)[1].unused == []


def test_a_model_without_names_asks_for_a_base():
    with pytest.raises(edit.EditError, match="base= to match by values"):
        load(export(checkpoint(0), "nameless"), checkpoint(1))


@EXPORTERS
def test_a_key_that_may_be_a_weight_under_another_name_is_refused(exporter, computes):
    old, new = (
        {key.replace("0.norm.weight", "0.norm.gamma"): v for key, v in checkpoint(seed).items()}
        for seed in (0, 1)
    )
    model = export(checkpoint(0), exporter)
    with pytest.raises(edit.EditError, match=r"gamma' \(it may be 'h.0.norm.weight'.*base="):
        load(model, new)
    with pytest.warns(UserWarning, match="half loaded"):
        assert load(model, new, force=True)[1].kept == ["h.0.norm.weight"]
    computes(load(model, new, old)[0], checkpoint(1))


@EXPORTERS
def test_a_tie_does_not_stand_in_for_an_untied_head_of_another_name(exporter, computes):
    model, new = export(checkpoint(0), exporter), without(checkpoint(1), "head.weight")
    with pytest.raises(edit.EditError, match=r"'output.weight' \(it may be 'head.weight'"):
        load(model, new | {"output.weight": checkpoint(2)["head.weight"]})
    computes(load(model, new | {"output.weight": new["embed.weight"]})[0], checkpoint(1))


def test_a_tie_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="'embed.weight' also fills 'head.weight'"):
        edit.load_checkpoint(export(checkpoint(0), "dynamo"), without(checkpoint(1), "head.weight"))


def test_a_matrix_that_the_export_may_have_scaled_is_named_unless_a_base_confirms_it():
    model, new = export(checkpoint(0), "legacy"), checkpoint(1)
    with pytest.warns(UserWarning, match="3 unlike the model's values.*base=.*'h.0.up.weight'"):
        edit.load_checkpoint(model, new)
    with pytest.warns(UserWarning, match="named by their place.*'h.0.up.weight'"):
        lx.state_dict(model)
    assert load(model, new, checkpoint(0))[1].unchecked == []
    assert load(export(checkpoint(0), "dynamo"), new)[1].unchecked == []


@pytest.mark.parametrize("with_base", [False, True])
def test_a_weight_that_shrink_stores_in_two_precisions_is_loaded_in_both(with_base, run_model):
    nodes = [
        lx.Node("Tanh", ["x"], ["t"]),
        lx.Node("MatMul", ["t", "fc.weight"], ["h"], name="/fc/MatMul"),
        lx.Node("Add", ["h", "norm.weight"], ["g"], name="/norm/Add"),
        lx.Node("Mul", ["g", "norm.weight"], ["y"], name="/norm/Mul_1"),
    ]
    old, new = (
        {"norm.weight": s["h.0.norm.weight"], "fc.weight": s["embed.weight"]}
        for s in map(checkpoint, (0, 1))
    )
    model = model_of(nodes, old, {"x": [WIDTH, WIDTH]})
    model = edit.shrink(model, "float16", exclude=["/norm/Mul_1"])
    assert len(model.graph.initializers) == 3
    model, report = load(model, new, old if with_base else None)
    (found,) = run_model(lx.encode_model(model), {"x": 20 * np.eye(WIDTH, dtype="f4")})
    expected = (new["fc.weight"] + new["norm.weight"]) * new["norm.weight"]
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert report.kept == []


def test_a_prefix_takes_the_place_of_another_only_if_the_values_are_alike():
    old = {f"encoder.{name}.weight": np.eye(2, dtype="f4") for name in "ab"}
    first, second = old
    nodes = [lx.Node("MatMul", ["x", first], ["h"]), lx.Node("MatMul", ["h", second], ["y"])]
    model = model_of(nodes, old, {"x": [1, 2]})
    new = {key.replace("encoder", "decoder"): array + 0.1 for key, array in old.items()}
    assert load(model, new)[1].prefix == ("decoder.", "encoder.")
    with pytest.raises(edit.EditError, match=r"too unlike to show that 'decoder\.' is 'encoder\.'"):
        load(model, {key: array[::-1] for key, array in new.items()})


class TorchTensor:
    """What `load_checkpoint` needs of a parameter: numpy takes none before it is detached."""

    def __init__(self, array, dtype, is_detached=False):
        self._array, self.dtype, self._is_detached = array, dtype, is_detached

    def detach(self):
        return TorchTensor(self._array, self.dtype, True)

    def cpu(self):
        return self

    def float(self):
        return TorchTensor(self._array, "torch.float32", self._is_detached)

    def numpy(self):
        if self.dtype != "torch.float32" or not self._is_detached:
            raise TypeError(f"unsupported ScalarType {self.dtype}")
        return self._array


def test_a_mapping_may_hold_pytorchs_tensors():
    start, values = export(checkpoint(0), "dynamo"), np.arange(WIDTH, dtype="f4") / 8
    for dtype in ("torch.float32", "torch.bfloat16"):
        model, _ = load(start, {"h.0.up.bias": TorchTensor(values, dtype)})
        assert np.array_equal(model.graph.initializers["h.0.up.bias"].numpy(), values)
    with pytest.raises(TypeError, match=r"'h.0.up.bias' cannot be read.*float8"):
        load(start, {"h.0.up.bias": TorchTensor(values, "torch.float8_e5m2")})
