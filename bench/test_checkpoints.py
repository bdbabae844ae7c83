"""Checkpoints and adapters: time and memory on large models, and agreement with PyTorch.

LAZYONNX_MODELS may name a folder with SmolLM2 as optimum and onnxruntime-genai export it.
"""

import json
import os
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import lazyonnx as lx
from bench import measure
from lazyonnx import edit
from lazyonnx.formats.write_tensors import extract
from lazyonnx.ir.values.computed import converted

COMMAND = ["-m", "lazyonnx"]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def as_exported(model):
    """The model with each matrix behind a generated name, as the legacy exporter leaves it."""
    nodes, names = [], {}
    for node in model.graph.nodes:
        if node.op_type == "MatMul":
            names[node.inputs[1]] = f"onnx::MatMul_{len(names)}"
            node = node.replace(name=f"/{node.inputs[1].removesuffix('.weight')}/MatMul")
        nodes.append(node)
    return edit.rename(model.replace(graph=model.graph.replace(nodes=nodes)), names)


def test_memory(weights, resident, out):
    # The variant points into the original's files, so it must lie beside them.
    path = weights.with_name("exported.onnx")
    edit.skeleton(lx.open(weights), path)
    lx.save(as_exported(lx.open(path)), path)
    base, tuned, written = out / "base.safetensors", out / "tuned.safetensors", out / "tuned.onnx"

    work = "`tree`, `--state-dict` and `--checkpoint` of WEIGHTS, with every matrix transposed"
    resident(work, [*COMMAND, "tree", path], 150)
    line = [*COMMAND, "extract", path, "--state-dict", "-o", base]
    resident(work, line, 150)
    old, state = lx.open(path).graph.initializers["onnx::MatMul_0"], edit.open_safetensors(base)
    largest = max(state.values(), key=lambda tensor: tensor.size)
    assert largest.shape == old.shape[::-1] and np.array_equal(largest[:2][:, -3], old[-3][:2])

    bfloat16 = lx.DataType.BFLOAT16
    extract({name: converted(t, bfloat16, np.abs) for name, t in state.items()}, tuned)
    for flags in ([], ["--base", base]):
        line = [*COMMAND, "edit", path, "--checkpoint", tuned, *flags, "-o", written]
        resident(work, line, 150)
        with lx.open(written) as model:
            new = model.graph.initializers["onnx::MatMul_0"]
            np.testing.assert_allclose(new[-3], np.abs(old[-3]), rtol=2**-8)
        for file in out.glob("tuned.onnx*"):
            file.unlink()


def test_adapter_into_weights(weights, models, race, out):
    random, rank, factors = np.random.default_rng(0), 16, {}
    for layer in range(models.LAYERS):
        for side, shape in (("A", (rank, models.WIDTH)), ("B", (models.WIDTH, rank))):
            values = lx.Tensor.from_array(random.standard_normal(shape, np.float32) / 64)
            factors[f"base_model.model.layers.{layer}.lora_{side}.weight"] = values
    extract(factors, out / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "fan_in_fan_out": True}
    (out / "adapter_config.json").write_text(json.dumps(config))
    merged, copy = out / "merged.onnx", out / "copy.onnx"

    def is_merged(*_):
        a, b = (tensor.numpy() for tensor in [*factors.values()][-2:])
        name = f"layers.{models.LAYERS - 1}.weight"
        old, new = (lx.open(path).graph.initializers[name].numpy() for path in (weights, merged))
        return np.allclose(new, old + 2 * (b @ a).T, atol=1e-6)

    race(
        "Merge an adapter of rank 16 into every matrix of WEIGHTS; a file copy",
        measure.command("edit", weights, "--checkpoint", out, "-o", merged),
        lambda: measure.copy_and_fsync(weights, copy),
        at_most=2,
        mib=150,
        same=is_merged,
        before=lambda: [path.unlink(missing_ok=True) for path in (merged, copy)],
    )


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def exported(torch, made, name, network, call, inputs, dynamo):
    """The path of an export of `call(network, **inputs)`. Its names begin with `network.`."""

    class Program(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            return call(self.network, **dict(zip(inputs, tensors, strict=True)))

    def write(path):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tensors = tuple(inputs.values())
            torch.onnx.export(Program().eval(), tensors, path, input_names=[*inputs], dynamo=dynamo)

    return made(f"{name}_{'dynamo' if dynamo else 'legacy'}.onnx", write)


def perturb(torch, network):
    """Change every weight, to values that bfloat16 holds."""
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in network.parameters():
            noise = torch.randn_like(weight) * (0.1 * weight.std() + 0.001)
            weight.copy_((weight + noise).bfloat16())


def computed_by(path, inputs):
    """The first output. A decoder's cache begins empty."""
    session = pytest.importorskip("onnxruntime").InferenceSession(str(path))
    batch, feed = len(next(iter(inputs.values()))), {}
    for value in session.get_inputs():
        if value.name.startswith("past_key_values"):
            feed[value.name] = np.zeros((batch, 3, 0, 64), np.float32)  # SmolLM2's heads
        else:
            feed[value.name] = np.asarray(inputs[value.name])
    return session.run(None, feed)[0]


def measure_error(path, inputs, expected):
    return np.abs(computed_by(path, inputs) - expected).max() / np.abs(expected).max()


@pytest.fixture
def agrees(torch, report, out):
    """Check the state dict of an export, then load a sharded bfloat16 checkpoint and run it."""

    def check(work, path, network, call, inputs):
        model, state = lx.open(path), network.state_dict()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # static exports hold computed masks
            found = lx.state_dict(model)
        for name, tensor in found.items():
            if tensor.dtype == lx.DataType.FLOAT:
                assert np.array_equal(tensor.numpy(), state[name.removeprefix("network.")]), name
        network.save_pretrained(out / "base")
        perturb(torch, network)
        with torch.no_grad():
            expected = call(network, **inputs).numpy()
        network.bfloat16().save_pretrained(out / "tuned", max_shard_size="30MB")
        assert measure_error(path, inputs, expected) > 0.01
        for way, base in (("name", None), ("value", out / "base")):
            reports = []
            tuned = edit.load_checkpoint(model, out / "tuned", base, report=reports.append)
            lx.save(tuned, out / "tuned.onnx")
            error = measure_error(out / "tuned.onnx", inputs, expected)
            measured = f"{len(reports[0].matched)} weights; error {error:.1e} of the largest output"
            report(f"{work}, matched by {way}, against PyTorch", measured, "1e-4", error <= 1e-4)
            assert error <= 1e-4

    return check


def tokens(torch):
    return torch.arange(16).reshape(2, 8) * 131 + 999


def causal(torch):
    return torch.full((8, 8), -1e9).triu(1)[None, None]


@pytest.mark.parametrize("dynamo", [False, True])
def test_distilgpt2(dynamo, torch, transformers, made, agrees):
    network = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager"
    )

    def call(network, **inputs):
        return network(**inputs, use_cache=False).logits

    inputs = {"input_ids": tokens(torch), "attention_mask": causal(torch)}
    inputs["position_ids"] = torch.arange(8)[None]
    path = exported(torch, made, "distilgpt2", network, call, inputs, dynamo)
    agrees(f"distilgpt2 by {'dynamo' if dynamo else 'legacy'}", path, network, call, inputs)


def test_minilm(torch, transformers, minilm, agrees):
    network = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = tokens(torch)
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids % 2}
    agrees("MiniLM", minilm, network, lambda network, **given: network(**given)[0], inputs)


@pytest.fixture(scope="module")
def peft(torch):
    return pytest.importorskip("peft")


@pytest.fixture
def agrees_with_peft(torch, peft, report, out):
    """Have PEFT make an adapter and run it unmerged, then merge it into an export and run that."""

    def check(work, path, network, call, inputs, **settings):
        torch.manual_seed(1)
        adapted = peft.get_peft_model(network, peft.LoraConfig(r=8, lora_alpha=16, **settings))
        with torch.no_grad():
            for weight in adapted.parameters():
                if weight.requires_grad:
                    weight += 0.01 * torch.randn_like(weight)
            expected = call(adapted.eval(), **inputs).numpy()
        adapted.save_pretrained(out / "adapter", save_embedding_layers=False)
        assert measure_error(path, inputs, expected) > 0.01
        tuned = out / "tuned.onnx"
        measure.python(*COMMAND, "edit", path, "--checkpoint", out / "adapter", "-o", tuned)
        error = measure_error(tuned, inputs, expected)
        measured = f"error {error:.1e} of the largest output"
        report(f"{work} with an adapter, against PEFT", measured, "1e-4", error <= 1e-4)
        assert error <= 1e-4

    return check


@pytest.mark.parametrize("exporter", ["optimum", "genai_fp32", "dynamo"])
def test_smollm2_with_an_adapter(exporter, torch, transformers, made, agrees_with_peft):
    path = Path(os.environ.get("LAZYONNX_MODELS", ""), f"smollm2_{exporter}", "model.onnx")
    if exporter != "dynamo" and not path.exists():
        pytest.skip(f"LAZYONNX_MODELS has no smollm2_{exporter}")
    network = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, attn_implementation="eager", dtype=torch.float32
    )

    def call(network, **inputs):
        return network(**inputs, use_cache=False).logits

    inputs = {"input_ids": tokens(torch), "position_ids": torch.arange(8).repeat(2, 1)}
    if exporter == "dynamo":
        inputs["attention_mask"] = causal(torch)
        path = exported(torch, made, "smollm2", network, call, inputs, dynamo=True)
    else:
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    # k is left out of the joined matrix, and the head is adapted without the table tied to it.
    settings = {"target_modules": ["q_proj", "v_proj", "down_proj", "lm_head"], "use_rslora": True}
    settings |= {"rank_pattern": {"v_proj": 4}, "alpha_pattern": {"layers.3.mlp.down_proj": 5}}
    agrees_with_peft(f"SmolLM2 by {exporter}", path, network, call, inputs, **settings)


@pytest.mark.parametrize("dynamo", [False, True])
def test_vit_with_an_adapter(dynamo, torch, transformers, made, agrees_with_peft):
    network = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation="eager"
    )

    def call(network, **inputs):
        return network(**inputs).logits

    inputs = {"pixel_values": torch.linspace(0, 900, 3 * 224 * 224).sin().reshape(1, 3, 224, 224)}
    path = exported(torch, made, "vit", network, call, inputs, dynamo)
    settings = {"target_modules": ["q_proj", "v_proj", "projection"]}
    settings["modules_to_save"] = ["classifier"]
    work = f"ViT by {'dynamo' if dynamo else 'legacy'}"
    agrees_with_peft(work, path, network, call, inputs, **settings)


def open_optimized(path, out):
    runtime = pytest.importorskip("onnxruntime")
    options, copy = runtime.SessionOptions(), out / f"{path.parent.name}_{path.name}"
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(copy)
    runtime.InferenceSession(str(path), options)
    return lx.open(copy)


def open_stripped(path, out):
    model = lx.open(path)
    nodes = [node.replace(metadata={}) for node in model.graph.nodes]
    return model.replace(graph=model.graph.replace(nodes=nodes, metadata={}, value_info=[]))


FORMS = {
    "as exported": lambda path, out: lx.open(path),
    "optimized by onnxruntime": open_optimized,
    "without metadata": open_stripped,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_small_modules(form, peft, transformers, made, report, out):
    from bench import small_modules

    def try_load(model, given, base):
        try:
            tuned = edit.load_checkpoint(model, given, base)
        except edit.EditError:
            return "refused"
        lx.save(tuned, out / "tuned.onnx")
        values = np.load(given.with_name("values.npz"))
        error = measure_error(out / "tuned.onnx", {"x": values["x"]}, values[given.name])
        return "right" if error <= 1e-4 else "wrong"

    outcomes = {
        (folder.name, path.stem, given.name, base): try_load(model, given, base)
        for folder in made("small_modules", small_modules.write).iterdir()
        for path in folder.glob("*.onnx")
        for model in [FORMS[form](path, out)]
        for given in [folder / "tuned.safetensors", *folder.glob("adapter_*")]
        for base in (None, folder / "base.safetensors")
    }
    counts = Counter(outcomes.values())
    work = f"{len(small_modules.MODULES)} small modules by both exporters, {form}"
    measured = ", ".join(f"{counts[each]} {each}" for each in ("right", "refused", "wrong"))
    report(work, measured, "0 wrong", not counts["wrong"])
    assert [case for case, outcome in outcomes.items() if outcome == "wrong"] == []
    for (name, exporter, given, base), outcome in outcomes.items():
        is_ordinary = name in small_modules.ORDINARY
        if form == "as exported":
            is_ordinary |= exporter == "legacy" and name in small_modules.ORDINARY_BY_LEGACY
        elif not base or given != "tuned.safetensors":
            continue  # without dynamo's records, names do not place every matrix
        assert outcome == "right" or not is_ordinary, (name, exporter)
