"""Damaged folders of adapters."""

import io
import json
import random

import numpy as np
import pytest

import lazyonnx as lx
from tests.exports import checkpoint, export, load, save_checkpoint
from tests.formats.test_checkpoint_fuzz import changed, damaged
from tests.fuzzing import INPUTS, SEED, attempt, capped, watched, write_anew
from tests.mutations import overwritten
from tests.pytorch.test_lora import factors

OLD = checkpoint(0)
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
SETTINGS = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "init_lora_weights": True}
SETTINGS |= {"rank_pattern": {"1.down": 3}, "alpha_pattern": {"^h.0.up": 6}, "use_rslora": False}
SETTINGS |= {"fan_in_fan_out": False, "modules_to_save": ["head"], "use_dora": False}
NUMBERS = [0, -2, 2.5, 3, 1e38, 1e39, 1e308, 10**400, float("nan"), "2", "", None, [2], {}]
PATTERNS = ["(", "[[a]]", "(?i)up", "a{99999999999}", "(" * 999, "(.*.*.*)*x", "(.|.|.|.|.|.)+x"]
PATTERNS += [".*" * 40 + "x", ")|(", "\\", "\ud800", "", ".*"]
WORDS = [b"\xff\xff\xff\x7f", b"\0\0\x80\x7f", b"\xff\xff\x7f\x7f", b"_A", b"_B", b".", b"0", b"-"]


@pytest.fixture
def files(tmp_path):
    tensors = factors("h.0.up")[0] | factors("h.1.down", 3)[0]
    tensors |= factors("embed", form="lora_embedding_{}")[0]
    tensors |= {
        "head.weight": OLD["head.weight"][::-1],
        "h.0.up.base_layer.bias": OLD["h.1.up.bias"],
    }
    save_checkpoint({f"base_model.model.{k}": v for k, v in tensors.items()}, tmp_path / WEIGHTS)
    config = json.dumps(SETTINGS, indent=2).encode()
    return {CONFIG: config, WEIGHTS: (tmp_path / WEIGHTS).read_bytes()}


def merge(model, folder, files, base=None):
    for name, data in files.items():
        write_anew(folder / name, data)
    return lx.encode_model(load(model, folder, base)[0])


def damaged_config(rng, data):
    match rng.randrange(4):
        case 0:
            return overwritten(rng, data, [b"9" * 5000, b"[" * 5000, b"\xef\xbb\xbf", *WORDS])
        case 1:
            settings = changed(rng, SETTINGS)
        case 2:
            settings = SETTINGS | {rng.choice(["lora_alpha", *SETTINGS]): rng.choice(NUMBERS)}
        case 3:
            settings = SETTINGS | {"alpha_pattern": {rng.choice(PATTERNS): rng.choice(NUMBERS)}}
    return json.dumps(settings).encode()


def damaged_weights(rng, data):
    return overwritten(rng, data, WORDS) if rng.random() < 0.5 else damaged(rng, WEIGHTS, data)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(("name", "damage"), [(CONFIG, damaged_config), (WEIGHTS, damaged_weights)])
def test_a_damaged_adapter_gives_finite_sums_or_our_error(name, damage, files, tmp_path):
    rng, count, merged = random.Random(SEED), INPUTS // 16, 0
    models = [export(OLD, exporter) for exporter in ("legacy", "dynamo")]
    with capped():
        for number in range(count):
            data, model, base = (
                damage(rng, files[name]),
                rng.choice(models),
                rng.choice([None, OLD]),
            )
            with watched(number, data):
                result = attempt(lambda: merge(model, tmp_path, files | {name: data}, base))  # noqa: B023
                if not isinstance(result, str):
                    merged += 1
                    weights = lx.open(io.BytesIO(result)).graph.initializers
                    assert np.isfinite(weights["h.1.down.weight"].numpy()).all()
    assert 0 < merged < count


def test_a_configuration_may_have_a_byte_order_mark_and_windows_line_ends(files, tmp_path):
    model, text = export(OLD, "legacy"), files[CONFIG].decode().replace("\n", "\r\n")
    expected = merge(model, tmp_path, files)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert merge(model, tmp_path, files | {CONFIG: text.encode(encoding)}) == expected
