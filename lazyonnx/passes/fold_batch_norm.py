"""Folds a BatchNormalization into the Conv before it.

In inference, a BatchNormalization is one factor and one offset for each channel:

    factor = scale / sqrt(var + epsilon)
    BatchNormalization(Conv(x, w, b)) = Conv(x, w * factor, (b - mean) * factor + bias)

https://onnx.ai/onnx/operators/onnx__BatchNormalization.html
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..editor.builder import Builder
from ..editor.editor import Editor
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..ir.tensor import Tensor
from ..ir.values.computed import computed, row_blocks
from ..wire.bulk import Array


def fold_batch_norm(model: Model) -> Model:
    """The model with one Conv for each Conv and BatchNormalization that have constant weights."""
    editor = Editor(model)
    editor.rewrite(_fold, "BatchNormalization")
    return editor.finish(drop_unused=True)


def _fold(norm: Node, b: Builder) -> tuple[str, ...] | None:
    if not _is_inference(norm, b):
        return None
    # 1. The Conv must serve nothing else.
    between, conv = norm.inputs[0], b.producer(norm.inputs[0])
    if conv is None or conv.op_type != "Conv" or domain_of(conv) or len(conv.inputs) < 2:
        return None
    if len(b.consumers(between)) > 1 or b.is_output(between):
        return None

    # 2. The weight must be constant, and so must the vectors, with a number for each channel.
    weight = b.constant(conv.inputs[1])
    if weight is None:
        return None
    vectors = []
    for name in filter(None, [*norm.inputs[1:], *conv.inputs[2:]]):
        tensor = b.constant(name)
        if tensor is None or tensor.shape != weight.shape[:1]:
            return None
        vectors.append(tensor.numpy().astype(np.float64))

    # 3. The new weight is computed while it is written.
    scale, bias, mean, variance, *own_bias = vectors
    factor = scale / np.sqrt(variance + b.attribute(norm, "epsilon"))
    rows = partial(_scale_rows, weight, factor)
    new_weight = b.initializer(
        f"{conv.inputs[1]}_folded", computed("", weight.dtype, weight.shape, rows)
    )
    offset = (sum(own_bias) - mean) * factor + bias
    new_bias = b.initializer(f"{norm.inputs[2]}_folded", offset, dtype=weight.dtype)
    return b.node(
        conv.replace(inputs=[conv.inputs[0], new_weight, new_bias], outputs=norm.outputs[:1])
    )


def _is_inference(norm: Node, b: Builder) -> bool:
    """Before opset 14, asking for the running statistics is what turns training on."""
    if domain_of(norm) or len(norm.inputs) != 5 or not all(norm.inputs) or any(norm.outputs[1:]):
        return False
    usual = {"training_mode": 0, "spatial": 1, "is_test": 1}
    if any(b.attribute(norm, name, value) != value for name, value in usual.items()):
        return False
    return isinstance(b.attribute(norm, "epsilon"), float)


def _scale_rows(weight: Tensor, factor: Array, first: int, stop: int) -> Iterator[Array]:
    for block in row_blocks(weight, first, stop):
        yield block.reshape(len(block), -1) * factor[first : first + len(block), None]
        first += len(block)
