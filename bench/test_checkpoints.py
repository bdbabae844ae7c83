"""Checkpoints: memory on large models, and agreement with PyTorch on real ones."""

import warnings

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.formats.write_tensors import extract
from lazyonnx.ir.values.computed import converted

COMMAND = ["-m", "lazyonnx"]


def as_exported(model):
    """The model with each matrix behind a generated name, as the legacy exporter leaves a Linear's.

    A table that Gather reads becomes a Linear's matrix too, so that it must be transposed.
    """
    nodes, names = [], {}
    for node in model.graph.nodes:
        if node.op_type == "Gather":
            node = node.replace(op_type="MatMul", inputs=node.inputs[::-1])
        if node.op_type == "MatMul":
            names[node.inputs[1]] = f"onnx::MatMul_{len(names)}"
            node = node.replace(name=f"/{node.inputs[1].removesuffix('.weight')}/MatMul")
        nodes.append(node)
    return edit.rename(model.replace(graph=model.graph.replace(nodes=nodes)), names)


@pytest.mark.parametrize(("source", "label"), [("weights", "WEIGHTS"), ("external", "6 GiB")])
def test_memory(source, label, request, resident, out):
    original = request.getfixturevalue(source)
    # The variant points into the original's files, so it must lie beside them.
    path = original.with_name("exported.onnx")
    edit.skeleton(lx.open(original), path)
    lx.save(as_exported(lx.open(path)), path)
    base, tuned, written = out / "base.safetensors", out / "tuned.safetensors", out / "tuned.onnx"

    resident(f"`tree` of {label}", [*COMMAND, "tree", path], 150)
    line = [*COMMAND, "extract", path, "--state-dict", "-o", base]
    resident(f"`extract --state-dict` of {label}, all transposed", line, 150)
    old, state = lx.open(path).graph.initializers["onnx::MatMul_0"], edit.open_safetensors(base)
    largest = max(state.values(), key=lambda tensor: tensor.size)
    assert largest.shape == old.shape[::-1] and np.array_equal(largest[:2][:, -3], old[-3][:2])

    bfloat16 = lx.DataType.BFLOAT16
    extract({name: converted(t, bfloat16, np.negative) for name, t in state.items()}, tuned)
    for work, flags in (("", []), (" --base", ["--base", base])):
        line = [*COMMAND, "edit", path, "--checkpoint", tuned, *flags, "-o", written]
        resident(f"`edit --checkpoint{work}` of {label}, from bfloat16, transposed", line, 150)
        with lx.open(written) as model:
            new = model.graph.initializers["onnx::MatMul_0"]
            np.testing.assert_allclose(new[-3], -old[-3], rtol=2**-8)
        for file in out.glob("tuned.onnx*"):
            file.unlink()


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
    onnxruntime = pytest.importorskip("onnxruntime")
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    return onnxruntime.InferenceSession(str(path)).run(None, feed)[0]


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
        scale = np.abs(expected).max()
        assert np.abs(computed_by(path, inputs) - expected).max() > 0.01 * scale
        for way, base in (("name", None), ("value", out / "base")):
            reports = []
            tuned = edit.load_checkpoint(model, out / "tuned", base, report=reports.append)
            lx.save(tuned, out / "tuned.onnx")
            error = np.abs(computed_by(out / "tuned.onnx", inputs) - expected).max() / scale
            measured = f"{len(reports[0].matched)} weights; error {error:.1e} of the largest output"
            report(f"{work}, matched by {way}, against PyTorch", measured, "<= 1e-4", error <= 1e-4)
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


@pytest.mark.parametrize("dynamo", [False, True])
def test_resnet_is_refused_for_its_batch_norms(dynamo, torch, transformers, made):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(depths=[1, 1], hidden_sizes=[16, 32], num_labels=10)
    network = transformers.ResNetForImageClassification(config).eval()
    inputs = {"pixel_values": torch.randn(1, 3, 32, 32)}
    path = exported(
        torch, made, "resnet", network, lambda network, **x: network(**x).logits, inputs, dynamo
    )
    perturb(torch, network)
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    with pytest.raises(edit.EditError, match="batch norm is folded"):
        edit.load_checkpoint(lx.open(path), state)
