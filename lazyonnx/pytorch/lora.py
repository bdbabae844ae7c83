"""Reads a LoRA adapter as PEFT saves it, and adds its updates to weights, block by block.

With `r = 2` and `lora_alpha = 4`, these keys

    base_model.model.fc.lora_A.weight    A, [2, in]
    base_model.model.fc.lora_B.weight    B, [out, 2]
    base_model.model.head.weight         a module in `modules_to_save`

add `4 / 2 * B @ A` to `fc.weight`, and replace `head.weight`. The rules are those of
`get_delta_weight` in https://github.com/huggingface/peft/blob/main/src/peft/tuners/lora/layer.py.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import EditError
from ..ir.display.text import names_text, quoted, tensor_text
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..ir.values.computed import computed, row_blocks, row_size, value_pieces
from ..wire.bulk import Array

_SETTINGS = """
    peft_type r lora_alpha rank_pattern alpha_pattern use_rslora fan_in_fan_out init_lora_weights

    target_modules exclude_modules layers_to_transform layers_pattern modules_to_save bias

    auto_mapping base_model_name_or_path revision peft_version task_type inference_mode
    lora_dropout eva_config corda_config lora_ga_config runtime_config megatron_core
    qalora_group_size
"""
"""Those that are read here, those that the keys show, and those with no effect on a merge.

Any other that is switched on is refused, so a setting that PEFT gains cannot go unnoticed.
"""
# The other initializations, such as PiSSA, change the base model's weights when they are loaded.
_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
_FACTOR = re.compile(r"(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
# Matching takes a time that is exponential in the repeats and choices of a pattern.
_SLOW_PATTERN = re.compile(r"\)[*+{]|^(?:[^(*+?{]*[(*+?{]){6}")
_BLOCK = 1 << 18
# A product of this many values stays in the cache, and BLAS starts no threads for it.
_PRODUCT = 1 << 15
# Adding less than this to a finite float32 cannot overflow.
_LARGEST = 1e30


class Update(NamedTuple):
    """`scale * b @ a`, to be added to a weight. A convolution's `a` has the kernel's axes."""

    a: Tensor
    b: Tensor
    scale: float
    is_embedding: bool
    inputs_first: bool
    """Whether the parameter is `[in, out]`, as an embedding's is. A Linear's is `[out, in]`."""

    def result_shape(self, inputs_first: bool) -> tuple[int, ...]:
        shape = self.b.shape[0], *self.a.shape[1:]
        return shape[::-1] if inputs_first else shape

    def add_to(self, weight: Tensor, inputs_first: bool) -> Tensor:
        rows = partial(self._add_rows, weight, inputs_first)
        return computed(weight.name, weight.dtype, weight.shape, rows)

    def _add_rows(self, weight: Tensor, turn: bool, first: int, stop: int) -> Iterator[Array]:
        held = np.dtype(payload.layout_of(weight).values)
        dtype = np.promote_types(held, np.float32)
        with np.errstate(all="ignore"):
            a, b = _read_matrix(self.a, dtype), _read_matrix(self.b, dtype) * self.scale
            largest = np.abs(a).max(1) @ np.abs(b).max(0)  # no value of the product exceeds it
        if not largest < _LARGEST:
            raise EditError(f"the update by {quoted(self.a.name)} has NaN or values out of range")
        left, right = map(np.ascontiguousarray, (a.T, b.T) if turn else (b, a))
        step = max(1, len(right) // 2, _PRODUCT // right.shape[1])
        for block in row_blocks(weight, first, stop, max(1, _BLOCK // max(1, row_size(weight)))):
            total = np.empty((len(block), right.shape[1]), dtype)
            ours, old = left[first : first + len(block)], block.reshape(total.shape)
            for at in range(0, len(block), step):
                rows = slice(at, at + step)
                np.add(ours[rows] @ right, old[rows], out=total[rows])
            if held != dtype and np.abs(total).max() > np.finfo(held).max:
                raise EditError(
                    f"{quoted(self.a.name)} would make its weight infinite as "
                    f"{weight.dtype.name}; load the adapter into a model of a wider type"
                )
            yield total
            first += len(block)


class NewWeights(NamedTuple):
    """What a checkpoint or an adapter brings, under the names of the base model's parameters."""

    tensors: Mapping[str, Tensor]
    updates: Mapping[str, Update] = {}
    untied: frozenset[str] = frozenset()
    """The tensors that replace a copy of their module's weight, and leave what is tied to it."""

    @property
    def keys(self) -> list[str]:
        return [*{**self.tensors, **self.updates}]


def read_adapter(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> NewWeights:
    _require_plain_lora(config)
    whole, untied = {}, set()
    factors: dict[tuple[str, bool], dict[str, Tensor]] = {}
    for saved, tensor in tensors.items():
        key = saved.removeprefix("base_model.model.")
        if found := _FACTOR.fullmatch(key):
            factors.setdefault((found[1], bool(found[3])), {})[found[2] or found[3]] = tensor
        elif ".lora_" in key:
            raise EditError(f"the adapter's {quoted(saved)} is no part of a plain LoRA")
        elif ".original_module." not in key:  # the weight that `modules_to_save` has replaced
            name = re.sub(r"\.(base_layer|modules_to_save)\.", ".", key)
            whole[name] = tensor
            if ".base_layer." not in key:
                untied.add(name)
    updates = {
        f"{module}.weight": _make_update(module, pair, is_embedding, config)
        for (module, is_embedding), pair in factors.items()
    }
    return NewWeights(whole, updates, frozenset(untied))


def _require_plain_lora(config: Mapping[str, Any]) -> None:
    refused = [name for name, value in config.items() if value and name not in _SETTINGS.split()]
    if config.get("peft_type") != "LORA":
        what = f"is of the kind {quoted(str(config.get('peft_type')))}"
    elif refused:
        what = f"sets {names_text(refused)}"
    elif config.get("init_lora_weights", True) not in _INITIALIZATIONS:
        what = f"sets 'init_lora_weights' to {quoted(str(config['init_lora_weights']))}"
    else:
        return
    raise EditError(
        f"the adapter {what}, and only plain LoRA can be merged; save the result of PEFT's "
        "merge_and_unload(), and load that"
    )


def _make_update(
    module: str, pair: Mapping[str, Tensor], is_embedding: bool, config: Mapping[str, Any]
) -> Update:
    if len(pair) != 2:
        raise EditError(f"the adapter has only one of the two LoRA matrices of {quoted(module)}")
    a, b = pair["A"], pair["B"]
    rank = _read_setting(config, "r", "rank_pattern", module)
    alpha = _read_setting(config, "lora_alpha", "alpha_pattern", module)
    is_float = a.dtype.is_float and b.dtype.is_float
    is_pair = len(a.shape) == len(b.shape) > 1 and a.shape[0] == b.shape[1] == row_size(b)
    if not (is_float and is_pair and a.shape[0] == rank and a.size and b.size):
        raise EditError(
            f"the adapter has {tensor_text(a)} and {tensor_text(b)} for {quoted(module)}, which "
            f"are not LoRA matrices of rank {rank:g}"
            + ("; a grouped convolution cannot be merged" if len(a.shape) > 2 else "")
        )
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    inputs_first = is_embedding or (len(a.shape) == 2 and bool(config.get("fan_in_fan_out")))
    return Update(a, b, scale, is_embedding, inputs_first)


def _read_setting(config: Mapping[str, Any], name: str, patterns: str, module: str) -> float:
    """The value of the first pattern that matches the end of `module`, or else the general one."""
    try:
        by_pattern = config.get(patterns) or {}
        key = next((key for key in by_pattern if _compile_pattern(key).match(module)), module)
        value = float(by_pattern.get(key, config.get(name, 8)))
    except EditError:
        raise
    except (re.error, TypeError, ValueError, AttributeError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise EditError(f"the adapter's {name!r} and {patterns!r} give no number")
    return value


@lru_cache(maxsize=4096)  # EVA writes a pattern for each module, more than `re` remembers
def _compile_pattern(key: str) -> re.Pattern[str]:
    if _SLOW_PATTERN.search(key):
        raise EditError(f"the adapter's pattern {quoted(key)} repeats too much; list its modules")
    return re.compile(rf"(.*\.)?({key})$")


def _read_matrix(factor: Tensor, dtype: np.dtype[Any]) -> Array:
    # `Tensor.numpy` would leave the pages of every factor resident.
    pieces = [piece.astype(dtype) for piece in value_pieces(factor)]
    return np.concatenate(pieces).reshape(factor.shape[0], -1)
