"""Small PyTorch modules of many kinds, exported both ways, with fine-tunes and PEFT adapters.

`write` makes a folder for each: `legacy.onnx`, `dynamo.onnx`, `base.safetensors`,
`tuned.safetensors`, adapters, and `values.npz` with the input `x` and what PyTorch computes from it
with each of them.
"""

# ruff: noqa: E501  (the tables have a line for each module)

import copy
import warnings

import numpy as np
import peft
import torch
import transformers as hf
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

D = 16
ROWS, IMAGES, IDS = (2, 5, D), (2, 4, 8, 8), (2, 6)


class Formula(nn.Module):
    """Computes `formula(self, x)`. A tuple among `members` is the shape of a parameter."""

    def __init__(self, formula, **members):
        super().__init__()
        self.formula = formula
        for name, member in members.items():
            if isinstance(member, tuple):
                member = nn.Parameter(
                    torch.randn(member) if len(member) > 1 else torch.zeros(member)
                )
            setattr(self, name, member)

    def forward(self, x):
        return self.formula(self, x)


def layer(formula, **members):
    return nn.Sequential(nn.Linear(D, D), Formula(formula, **members), nn.Linear(D, 4))


def recurrent(kind, **options):
    return layer(lambda m, x: m.rnn(x)[0], rnn=kind(D, D, batch_first=True, **options))


def cnn(*middle):
    tail = nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), *middle, *tail)


def tied():
    m = Formula(lambda m, x: m.head(m.fc(m.embed(x)).tanh()), embed=nn.Embedding(D, D))
    m.fc, m.head = nn.Linear(D, D), nn.Linear(D, D, bias=False)
    m.head.weight = m.embed.weight
    return m


def cell(m, x):
    state = m.h0.expand(2, D)
    for step in range(3):
        state = (m.ih(x[:, step]) + m.hh(state)).tanh()
    return state


def hub(kind, config, **options):
    network = kind.from_config(config, attn_implementation="eager")
    return Formula(lambda m, x: m.net(x, **options)[0], net=network)


def t5():
    config = hf.T5Config(vocab_size=D, d_model=D, d_kv=4, d_ff=24, num_layers=2, num_heads=4)
    network = hf.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    return Formula(lambda m, x: m.net(x, decoder_input_ids=x, use_cache=False)[0], net=network)


def linear():
    return nn.Linear(D, D)


SIZE = {"hidden_size": D, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = SIZE | {"vocab_size": 20, "max_position_embeddings": 32}
VISION = SIZE | {"image_size": 8, "patch_size": 4, "num_channels": 4}
STAGES = {"num_channels": 4, "hidden_sizes": [8, D], "depths": [1, 1]}
LM, CLASSIFIER = hf.AutoModelForCausalLM, hf.AutoModelForImageClassification
GPT2 = {"n_embd": D, "n_layer": 2, "n_head": 2, "n_positions": 32, "vocab_size": 20}
CAUSAL = {"use_cache": False, "attention_mask": torch.full((6, 6), -1e9).triu(1)[None, None]}
norms = nn.utils.parametrizations

# fmt: off
MODULES = {
    "mlp": (ROWS, lambda: layer(lambda m, x: x.relu())),
    "gate": (ROWS, lambda: layer(lambda m, x: x * m.g + x.tanh() * (1 - m.g), g=(D,))),
    "scalar_gate": (ROWS, lambda: layer(lambda m, x: x * m.g + x.tanh() * (1 - m.g), g=(1,))),
    "sigmoid_gate": (ROWS, lambda: layer(lambda m, x: x * m.g.sigmoid(), g=(D,))),
    "temperature": (ROWS, lambda: layer(lambda m, x: x * m.t.exp(), t=())),
    "one_plus": (ROWS, lambda: layer(lambda m, x: x * (1 + m.weight), weight=(D,))),
    "scaled": (ROWS, lambda: layer(lambda m, x: F.linear(x, m.weight * 0.25), weight=(D, D))),
    "masked": (ROWS, lambda: layer(lambda m, x: F.linear(x, m.weight * torch.ones(D, D).tril()), weight=(D, D))),
    "normalized": (ROWS, lambda: layer(lambda m, x: F.linear(x, F.normalize(m.weight)), weight=(D, D))),
    "symmetric": (ROWS, lambda: layer(lambda m, x: x @ (m.weight + m.weight.T), weight=(D, D))),
    "matmul": (ROWS, lambda: layer(lambda m, x: x @ m.weight, weight=(D, D))),
    "both_ways": (ROWS, lambda: layer(lambda m, x: F.linear((x @ m.weight).sin(), m.weight), weight=(D, D))),
    "low_rank": (ROWS, lambda: layer(lambda m, x: m.fc(x) + x @ (m.a @ m.b), fc=linear(), a=(D, 2), b=(2, D))),
    "joined": (ROWS, lambda: layer(lambda m, x: F.linear(x, torch.cat([m.q.weight, m.k.weight])), q=nn.Linear(D, 8, False), k=nn.Linear(D, 8, False))),
    "sliced": (ROWS, lambda: layer(lambda m, x: x + m.places[:5], places=(9, D))),
    "sibling": (ROWS, lambda: layer(lambda m, x: m.fc(x) + x.tanh() * m.fc.weight[0], fc=linear())),
    "parent": (ROWS, lambda: Formula(lambda m, x: m.fc(x).tanh() - 2 * m.fc.bias, fc=linear())),
    "child": (ROWS, lambda: Formula(lambda m, x: m.add((x * m.g, 1 - m.g)), g=(D,), add=Formula(lambda m, x: x[0] + x[1]))),
    "cousin": (ROWS, lambda: Formula(lambda m, x: m.mul((m.fc(x).tanh(), 3 * m.fc.bias)), fc=linear(), mul=Formula(lambda m, x: x[0] * x[1]))),
    "threshold": (ROWS, lambda: layer(lambda m, x: torch.where(m.g > 0, x * m.g, x), g=(D,))),
    "mean": (ROWS, lambda: layer(lambda m, x: x * m.g + m.g.mean(), g=(D,))),
    "argsort": (ROWS, lambda: layer(lambda m, x: x * m.g + x[..., m.g.argsort()], g=(D,))),
    "centered": (ROWS, lambda: layer(lambda m, x: F.linear(x, m.weight - m.weight.mean(1, keepdim=True)), weight=(D, D))),
    "plus_identity": (ROWS, lambda: layer(lambda m, x: F.linear(x, m.weight + torch.eye(D)), weight=(D, D))),
    "shared": (ROWS, lambda: layer(lambda m, x: m.fc(m.fc(x).tanh()), fc=linear())),
    "unused": (ROWS, lambda: layer(lambda m, x: m.fc(x), fc=linear(), spare=linear())),
    "weight_norm": (ROWS, lambda: layer(lambda m, x: m.fc(x), fc=norms.weight_norm(linear()))),
    "layer_norm": (ROWS, lambda: layer(lambda m, x: m.b(m.a(x).sin()), a=nn.LayerNorm(D), b=nn.LayerNorm(D))),
    "cell": (ROWS, lambda: layer(cell, h0=(1, D), ih=linear(), hh=linear())),
    "rnn": (ROWS, lambda: recurrent(nn.RNN)),
    "gru": (ROWS, lambda: recurrent(nn.GRU)),
    "lstm": (ROWS, lambda: recurrent(nn.LSTM)),
    "encoder_layer": (ROWS, lambda: Formula(lambda m, x: m.block(x), block=nn.TransformerEncoderLayer(D, 2, 24))),
    "cross_attention": (ROWS, lambda: layer(lambda m, x: m.attn(x, x.sin(), x.cos())[0], attn=nn.MultiheadAttention(D, 2))),
    "queries": (ROWS, lambda: layer(lambda m, x: m.fc(m.q) @ x.transpose(1, 2) @ x, q=(3, D), fc=linear())),
    "tied": (IDS, tied),
    "cnn": (IMAGES, lambda: cnn(nn.ReLU(), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, groups=8))),
    "batch_norm": (IMAGES, lambda: cnn(nn.BatchNorm2d(8))),
    "late_batch_norm": (IMAGES, lambda: cnn(nn.ReLU(), nn.BatchNorm2d(8))),
    "group_norm": (IMAGES, lambda: cnn(nn.GroupNorm(2, 8), nn.PReLU(8))),
    "upsampling": (IMAGES, lambda: cnn(nn.InstanceNorm2d(8), nn.Upsample(scale_factor=2), nn.ConvTranspose2d(8, 8, 2))),
    "bert": (IDS, lambda: hub(hf.AutoModel, hf.BertConfig(**TEXT))),
    "mpnet": (IDS, lambda: hub(hf.AutoModel, hf.MPNetConfig(**TEXT))),
    "gpt2": (IDS, lambda: hub(LM, hf.GPT2Config(**GPT2), **CAUSAL)),
    "llama": (IDS, lambda: hub(LM, hf.LlamaConfig(**TEXT, tie_word_embeddings=True), **CAUSAL)),
    "t5": (IDS, t5),
    "vit": (IMAGES, lambda: hub(CLASSIFIER, hf.ViTConfig(**VISION))),
    "convnext": (IMAGES, lambda: hub(CLASSIFIER, hf.ConvNextConfig(**STAGES, num_stages=2))),
}
# Untrained, their norms and biases are ones and zeros, which exporters store once or leave out.
FRESH = "gate scalar_gate one_plus layer_norm encoder_layer late_batch_norm group_norm bert gpt2 llama t5 vit convnext"
MODULES |= {f"{name}_fresh": MODULES[name] for name in FRESH.split()}
# These must load with no flag. Dynamo folds the other transformers' small tables of positions.
ORDINARY = {"mlp", "tied", "encoder_layer", "cnn", "late_batch_norm", "group_norm", "upsampling", "llama", "convnext"}
ORDINARY_BY_LEGACY = {"bert", "mpnet", "gpt2", "t5", "vit"}
ADAPTERS = {
    "mlp": {
        "patterns": {"target_modules": ["0", "2"], "rank_pattern": {"2": 3}, "alpha_pattern": {"^0": 5}, "use_rslora": True},
        "biases": {"target_modules": ["0"], "bias": "all"},
        "saved": {"target_modules": ["0"], "modules_to_save": ["2"]},
    },
    "scaled": {"around": {"target_modules": ["0", "2"]}},
    "sibling": {"fc": {"target_modules": ["fc"]}},
    "cell": {"hh": {"target_modules": ["hh"]}},
    "joined": {"ends": {"target_modules": ["0", "2"]}},
    "encoder_layer": {"linear": {"target_modules": ["linear1"]}},
    "cross_attention": {"attention": {"target_modules": ["attn"]}},
    "tied": {
        "embed": {"target_modules": ["embed"]},
        "head": {"target_modules": ["head"]},
        "saved": {"target_modules": ["fc"], "modules_to_save": ["head"]},
    },
    "cnn": {"convs": {"target_modules": ["0", "2"]}},
    "batch_norm": {"conv": {"target_modules": ["0"]}, "head": {"target_modules": ["5"]}},
    "bert": {"query": {"target_modules": ["query", "value", "word_embeddings"]}},
    "gpt2": {"all": {"target_modules": ["c_attn", "c_proj"]}, "mixed": {"target_modules": ["c_proj", "lm_head"]}},
    "llama": {
        "qv": {"target_modules": ["q_proj", "v_proj"]},
        "saved": {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens"]},
    },
    "t5": {"qv": {"target_modules": ["q", "v"]}},
    "vit": {"head": {"target_modules": r".*(query|q_proj|projection)", "modules_to_save": ["classifier"]}},
}
# fmt: on


def perturb(parameters):
    with torch.no_grad():
        for each in parameters:
            each += torch.randn_like(each) * (0.1 * each.square().mean().sqrt() + 0.005)


def save_state(module, path):
    save_file({key: t.clone().contiguous() for key, t in module.state_dict().items()}, path)


def write_module(name, folder):
    torch.manual_seed(0)
    shape, make = MODULES[name]
    module = make().eval()
    if not name.endswith("_fresh"):
        perturb(module.parameters())
    x = torch.randint(2, D, shape) if shape == IDS else torch.randn(shape)
    values = {"x": x, "base": module(x)}
    save_state(module, folder / "base.safetensors")
    for exporter in ("legacy", "dynamo"):
        options = {"dynamo": exporter == "dynamo", "external_data": False, "verbose": False}
        torch.onnx.export(module, (x,), folder / f"{exporter}.onnx", input_names=["x"], **options)
    for label, settings in ADAPTERS.get(name, {}).items():
        config = peft.LoraConfig(r=2, lora_alpha=6, **settings)
        adapted = peft.get_peft_model(copy.deepcopy(module), config).eval()
        for _ in range(3):
            perturb(each for each in adapted.parameters() if each.requires_grad)
        adapted.save_pretrained(folder / f"adapter_{label}")
        values[f"adapter_{label}"] = adapted(x)
    perturb(module.parameters())
    save_state(module, folder / "tuned.safetensors")
    values["tuned.safetensors"] = module(x)
    np.savez(folder / "values.npz", **{key: t.detach().numpy() for key, t in values.items()})


def write(root):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in MODULES:
            (root / name).mkdir(parents=True, exist_ok=True)
            write_module(name, root / name)
