"""Counts the multiply-adds of matrix products, convolutions, attention and recurrent layers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..infer import BodyTypes, substitute
from ..ir.node import Node
from ..schema.attributes import attribute_of

Shape = tuple[int, ...]


class UnknownSizeError(Exception):
    """A size that the count needs depends on values, or follows an unknown operator."""


class Sizes:
    """The shapes around one node, with the inputs' symbols set."""

    def __init__(self, node: Node, types: BodyTypes | None, dims: Mapping[str, int]) -> None:
        self.node, self._types, self._dims = node, types, dims

    def input(self, slot: int, rank: int = 1) -> Shape:
        """The shape of an input, which has at least `rank` axes."""
        return self._shape(self.node.inputs[slot : slot + 1], rank)

    def has_input(self, slot: int) -> bool:
        return any(self.node.inputs[slot : slot + 1])

    def output(self, slot: int = 0, rank: int = 0) -> Shape:
        return self._shape(self.node.outputs[slot : slot + 1], rank)

    def attribute(self, name: str, default: Any) -> Any:
        if type(value := attribute_of(self.node, name, default)) is not type(default):
            raise UnknownSizeError
        return value

    def _shape(self, names: tuple[str, ...], rank: int) -> Shape:
        shape = self._types[names[0]].shape if self._types and any(names) else None
        if shape is None or len(shape) < rank or any(dim is None for dim in shape):
            raise UnknownSizeError
        try:
            dims = [substitute(dim, self._dims) for dim in shape]
        except ZeroDivisionError:
            raise UnknownSizeError from None
        sizes = tuple(dim for dim in dims if isinstance(dim, int) and dim >= 0)
        if len(sizes) < len(dims):
            raise UnknownSizeError
        return sizes


def _product(sizes: Sizes) -> int:
    turned = sizes.attribute("transA", 0)
    return math.prod(sizes.output()) * sizes.input(0, 1 + bool(turned))[-2 if turned else -1]


def _convolution(slot: int) -> Callable[[Sizes], int]:
    return lambda sizes: math.prod(sizes.output()) * math.prod(sizes.input(slot)[1:])


def _transposed_convolution(sizes: Sizes) -> int:
    return math.prod(sizes.input(0)) * math.prod(sizes.input(1)[1:])


def _recurrence(sizes: Sizes) -> int:
    steps = math.prod(sizes.input(0)[:2])
    return steps * (math.prod(sizes.input(1)) + math.prod(sizes.input(2)))


def _einsum(sizes: Sizes) -> int:
    """One for each combination of the indices, which is right for two operands."""
    terms = sizes.attribute("equation", "").replace(" ", "").partition("->")[0].split(",")
    if len(terms) == 1:
        return 0
    if len(terms) > 2:
        raise UnknownSizeError
    extents: dict[str | int, int] = {}
    for slot, term in enumerate(terms):
        before, _, after = term.partition("...")
        shape = sizes.input(slot, len(before + after))
        labels = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, dim in zip(labels, shape, strict=True):
            extents[label] = dim if extents.get(label, 1) == 1 else extents[label]
    return math.prod(extents.values())


def _attention(past: int) -> Callable[[Sizes], int]:
    """Each element of the queries, and of the result, meets every key. A mask saves nothing."""

    def count(sizes: Sizes) -> int:
        keys = sizes.input(1 if sizes.has_input(1) else 0, 3)[-2]
        keys += sizes.input(past, 4)[-2] if sizes.has_input(past) else 0
        result = math.prod(sizes.output())
        return keys * (result + (math.prod(sizes.input(0)) if sizes.has_input(1) else result))

    return count


def _fused_attention(sizes: Sizes) -> int:
    """onnxruntime's Attention, which also projects its input to queries, keys and values."""
    *tokens, _ = sizes.input(0, 3)
    keys = tokens[-1] + (sizes.input(4, 5)[-2] if sizes.has_input(4) else 0)
    return math.prod(tokens) * math.prod(sizes.input(1)) + 2 * keys * math.prod(sizes.output())


def _unknown(sizes: Sizes) -> int:
    raise UnknownSizeError


_STANDARD: dict[str, Callable[[Sizes], int]] = {
    **dict.fromkeys(("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"), _product),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv"), _convolution(1)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
    "QLinearConv": _convolution(3),
    "ConvTranspose": _transposed_convolution,
    "Einsum": _einsum,
    "Attention": _attention(4),
}
_MICROSOFT: dict[str, Callable[[Sizes], int]] = {
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4", "FusedMatMul", "FusedGemm", "QGemm"), _product),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _product),
    "FusedConv": _convolution(1),
    "Attention": _fused_attention,
    "MultiHeadAttention": _attention(6),
    "GroupQueryAttention": _attention(3),
}
_MULTIPLYING = re.compile("MatMul|Gemm|Conv(?![a-z])|Attention|LSTM|MoE")


def counter_of(node: Node) -> Callable[[Sizes], int] | None:
    """What counts a node's multiply-adds, or raises UnknownSizeError. None if it has none."""
    if node.domain in ("", "ai.onnx"):
        return _STANDARD.get(node.op_type)
    known = _MICROSOFT.get(node.op_type) if node.domain == "com.microsoft" else None
    return known or (_unknown if _MULTIPLYING.search(node.op_type) else None)
