"""PyTorch's names for the weights that onnxruntime-genai's builder stores.

    model.layers.0.mlp.up_proj.MatMul.weight      model.layers.0.mlp.up_proj.weight, transposed
    model.layers.0.attn.qkv_proj.Add.bias         model.layers.0.self_attn.q_proj.bias, k_ and v_
    model.layers.30.final_norm_layernorm.weight   model.norm.weight

The builder gives every architecture the same names, and these rules turn them into Llama's, which
most decoders share. The others need a base.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ..graph.modules import ModuleNode
from ..schema.attributes import attribute_of
from .parameter_use import ParameterUse

_MATRIX = ".MatMul.weight"
_RENAMED = (
    (r"\.(MatMul|Add|layernorm)\.(weight|bias)$", r".\2"),
    (r"\.attn\.", ".self_attn."),
    (r"\.layers\.\d+\.final_norm_layernorm\.", ".norm."),
)


def has_genai_names(names: Iterable[str]) -> bool:
    return any(name.endswith(_MATRIX) for name in names)


def rename_for_pytorch(use: ParameterUse) -> list[ParameterUse]:
    """The use under PyTorch's name, or a use for each of the parameters that it joins."""
    name, consumer = use.weight.name, use.consumer
    if consumer is None or use.name is None:
        return [use]
    transposed = name.endswith(_MATRIX)
    if transposed and consumer.node.op_type == "Gather":
        name = "model.embed_tokens.weight"  # a tied table is stored as the head's matrix
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    # The builder adds 1 to the norms of Gemma and some others, so names alone prove nothing.
    use = replace(use, name=name, transposed=transposed, inferred="norm." in name)
    heads = _count_heads(consumer) if ".qkv_proj." in name else None
    if heads is None or not use.shape or use.shape[0] % sum(heads):
        return [use]
    parts, start = [], 0
    for letter, count in zip("qkv", heads, strict=True):
        rows = range(start, start + use.shape[0] // sum(heads) * count)
        parts.append(replace(use, name=name.replace(".qkv_", f".{letter}_"), rows=rows))
        start = rows.stop
    return parts


def _count_heads(projection: ModuleNode) -> tuple[int, int, int] | None:
    """The heads of q, k and v in the attention that a projection feeds, perhaps through a bias."""
    reader: ModuleNode | None = projection
    for _ in range(2):
        if reader is None or not reader.node.outputs:
            return None
        reader = next(reader.modules.consumers(reader.node.outputs[0]), None)
        if reader is not None and "num_heads" in reader.node.attributes:
            queries = attribute_of(reader.node, "num_heads")
            keys = attribute_of(reader.node, "kv_num_heads", queries)
            is_valid = all(isinstance(count, int) and count > 0 for count in (queries, keys))
            return (queries, keys, keys) if is_valid else None
    return None
