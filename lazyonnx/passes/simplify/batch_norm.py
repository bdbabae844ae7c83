"""Folds a BatchNormalization into the Conv or Gemm before it.

In inference, a BatchNormalization is one factor and one offset for each channel:

    factor = scale / sqrt(var + epsilon)
    BatchNormalization(Conv(x, w, b)) = Conv(x, w * factor, (b - mean) * factor + bias)

A Gemm is alike, with `beta * b` for b. Its channels are the columns of w, unless it has `transB`.

https://onnx.ai/onnx/operators/onnx__BatchNormalization.html
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...editor.builder import Builder
from ...ir.datatype import DataType
from ...ir.node import Node
from ...ir.tensor import Tensor
from ...ir.values.computed import computed, row_blocks
from ...ir.values.payload import checked
from ...wire.bulk import Array
from .matching import has_one_use, made_by


def fold_batch_norm(norm: Node, b: Builder) -> tuple[str, ...] | None:
    # 1. The layer before must serve nothing else.
    layer = made_by(b, norm.inputs[0], "Conv", "Gemm")
    if layer is None or not has_one_use(b, norm.inputs[0]) or not _is_inference(norm, b):
        return None
    epsilon, beta = b.attribute(norm, "epsilon"), b.attribute(layer, "beta", 1.0)
    by_rows = b.attribute(layer, "transB", 1)
    if not isinstance(epsilon, float) or not isinstance(beta, float) or by_rows not in (0, 1):
        return None
    if b.attribute(layer, "broadcast", 1) != 1:  # a Gemm before opset 7, which takes no vector
        return None

    # 2. The weight must be constant, and so must the vectors, with a number for each channel.
    weight = b.constant(layer.inputs[1])
    if weight is None or len(weight.shape) < 2:
        return None
    channels, vectors = weight.shape[0 if by_rows else 1], []
    for name in filter(None, [*norm.inputs[1:], *layer.inputs[2:]]):
        tensor = b.constant(name)
        if tensor is None or tensor.shape not in ((channels,), (1, channels), (1,), ()):
            return None
        vectors.append(np.broadcast_to(tensor.numpy().reshape(-1), channels).astype(np.float64))
    scale, bias, mean, variance, *own_bias = vectors
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        offset = (beta * sum(own_bias) - mean) * factor + bias

    # 3. The new weight is computed while it is written.
    rows = partial(_scale_rows, weight, factor, by_rows)
    checked(weight)  # its data file may be absent
    if not _stays_finite(weight.dtype, offset, rows(0, weight.shape[0])):
        return None
    new_weight = computed(f"{layer.inputs[1]}_folded", weight.dtype, weight.shape, rows)
    new_bias = b.initializer(f"{norm.inputs[2]}_folded", offset, dtype=weight.dtype)
    inputs = [layer.inputs[0], b.add_constant(new_weight), new_bias]
    attributes = [each for name, each in layer.attributes.items() if name != "beta"]
    return b.node(layer.replace(inputs=inputs, outputs=norm.outputs[:1], attributes=attributes))


def _is_inference(norm: Node, b: Builder) -> bool:
    """Before opset 14, asking for the running statistics is what turns training on."""
    usual = {"training_mode": 0, "spatial": 1, "is_test": 1}
    is_usual = all(b.attribute(norm, name, value) == value for name, value in usual.items())
    return is_usual and not any(norm.outputs[1:])


def _stays_finite(dtype: DataType, offset: Array, blocks: Iterator[Array]) -> bool:
    """Only float16 is so narrow that the weight itself is read to rule out an overflow."""
    if dtype != DataType.FLOAT16:
        return bool(np.isfinite(offset).all())
    largest = np.finfo(np.float16).max
    return all((abs(each) <= largest).all() for part in ([offset], blocks) for each in part)


def _scale_rows(
    weight: Tensor, factor: Array, by_rows: bool, first: int, stop: int
) -> Iterator[Array]:
    for block in row_blocks(weight, first, stop):
        rows = block.reshape(len(block), -1)
        yield rows * (factor[first : first + len(rows), None] if by_rows else factor)
        first += len(rows)
