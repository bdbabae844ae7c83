"""Attention, in the standard's forms and in onnxruntime's, and the fused operators around it."""

from __future__ import annotations

from typing import Any

from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..dims import Dim
from ..ordering import maximum
from ..values import Shape, Value

MICROSOFT = "com.microsoft"


def _by_head(shape: Shape, heads: Any) -> Shape:
    """`shape` as batch, heads, sequence and head size, whether or not its heads are packed."""
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], shape[2] // heads)


def _past_length(call: Call, index: int) -> Dim:
    length: Dim = call.shape(index, 4)[2] if call.has(index) else 0
    return length


@rule("Attention")
def attention(call: Call) -> Outputs:
    batch, heads, length, _ = _by_head(call.shape(0), call.attribute("q_num_heads", None))
    key, value = (_by_head(call.shape(i), call.attribute("kv_num_heads", None)) for i in (1, 2))
    total = _past_length(call, 4) + key[2]
    packed = len(call.shape(0)) == 3
    return [
        (batch, length, heads * value[3]) if packed else (batch, heads, length, value[3]),
        (batch, key[1], total, key[3]),
        (batch, value[1], total, value[3]),
        (batch, heads, length, total),
    ]


@rule("FlexAttention", "ai.onnx.preview")
def flex_attention(call: Call) -> Outputs:
    return (*call.shape(0, 4)[:3], call.shape(2, 4)[3])


@rule("LinearAttention")
def linear_attention(call: Call) -> Outputs:
    batch, length, width = call.shape(0, 3)
    heads, given = call.attribute("q_num_heads"), call.attribute("v_num_heads", 0)
    value_heads = given or call.attribute("kv_num_heads")
    value_size = call.shape(2, 3)[2] // value_heads
    state = value_heads, width // heads, value_size
    dtype = call.input(3 if call.has(3) else 0).dtype
    return [
        (batch, length, (given or heads) * value_size),
        Value(dtype, (batch, *state)),
        Value(dtype, (batch, length, *state)),
    ]


@rule("GroupQueryAttention", MICROSOFT)
def group_query_attention(call: Call) -> Outputs:
    batch, length, width = call.shape(0, 3)
    heads, shared = call.attribute("num_heads"), call.attribute("kv_num_heads")
    size = width // (heads if call.has(1) else heads + 2 * shared)
    # The cache is either a buffer with room to spare, or grows to the total length.
    total = call.scalar(6)
    room = call.new_symbol() if total is None else maximum(_past_length(call, 3), total)
    if call.attribute("sliding_window_cache", 0):
        room = _past_length(call, 3)
    caches = [
        Value(call.input(i).dtype, (batch, shared, room, call.shape(i, 4)[3]))
        if call.has(i)
        else (batch, shared, room, size)
        for i in (3, 4)
    ]
    output = batch, length, width if call.has(1) else heads * size
    return [output, *caches, (batch, heads, length, total)]


@rule("MultiHeadAttention", MICROSOFT)
def multi_head_attention(call: Call) -> Outputs:
    query, heads = call.shape(0), call.attribute("num_heads")
    batch, length = query[:2]
    if len(query) == 5:  # query, key and value in one
        return batch, length, query[2] * query[4]
    if not call.has(2):  # key and value in one
        return query
    key, value = _by_head(call.shape(1), heads), _by_head(call.shape(2), heads)
    output = batch, length, heads * value[3]
    if call.has(8) or len(call.shape(1)) == 4:  # a shared buffer, or keys that are a cache
        return [output, (batch, heads, None, key[3]), (batch, heads, None, value[3])]
    total = _past_length(call, 6) + key[2]
    return [
        output,
        *((batch, heads, total, each[3]) for each in (key, value)),
        (batch, heads, length, total),
    ]


@rule("Attention", MICROSOFT)
def fused_attention(call: Call) -> Outputs:
    batch, length, _ = call.shape(0, 3)
    sizes = call.attribute("qkv_hidden_sizes", None)
    width = sizes[2] if sizes else call.shape(1, 2)[1] // 3
    heads, past = call.attribute("num_heads"), call.shape(4, 5)[3] if call.has(4) else 0
    total = past if call.attribute("past_present_share_buffer", 0) else past + length
    return [(batch, length, width), (2, batch, heads, total, width // heads)]


@rule("BiasGelu FastGelu Gelu QuickGelu RotaryEmbedding", MICROSOFT)
def same_shape(call: Call) -> Outputs:
    return call.shape(0)


@rule("BiasSplitGelu", MICROSOFT)
def bias_split_gelu(call: Call) -> Outputs:
    shape = call.shape(0)
    return (*shape[:-1], shape[-1] // 2)


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_normalization(call: Call) -> Outputs:
    shape = call.input(0).shape
    statistics = Value(DataType.FLOAT, shape and (*shape[:-1], 1))
    return [shape, statistics, statistics, shape]


@rule("EmbedLayerNormalization", MICROSOFT)
def embed_layer_normalization(call: Call) -> Outputs:
    batch, length = call.shape(0, 2)
    embedded = Value(call.input(2).dtype, (batch, length, call.shape(2, 2)[1]))
    return [embedded, Value(DataType.INT32, (batch,)), embedded]
