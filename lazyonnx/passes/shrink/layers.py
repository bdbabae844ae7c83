"""The nodes that multiply by a weight or look up its rows, and what the graph shows about them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...editor.builder import Builder
from ...graph.constants import Weight, WeightUse, cast_type, transposes
from ...graph.scopes import NodeRef
from ...ir.datatype import DataType
from ...ir.node import Node
from ...ir.tensor import Tensor
from ...schema.attributes import attribute_of
from .channel_values import ChannelConversion
from .ranges import CONTRIB, MOVES, SKIP_NORMS, BodyRanges, Range, Ranges, operator_of, operators

_BUILDS_ANGLES = MOVES | operators("Mul Div Add Concat Cast")
_AFTER_OUTPUT_LAYER = operators("Add Mul Div Tanh Cast Reshape Identity Softmax LogSoftmax")
_BEFORE_RESIDUAL = MOVES | operators("Add Mul Cast Dropout")
_JOINS_GATES = operators("Concat Unsqueeze")
_UNEVEN = 64

SHORTEST_CHANNEL = 16
"""A shorter channel gains little from integers, and a shorter row is likelier a box than a word."""


class Layer(NamedTuple):
    """A node that takes a weight as an operand of a product, or as a table."""

    ref: NodeRef
    slot: int
    body: BodyRanges
    axes: tuple[int, ...]
    """The axes of the stored weight along which its output channels, or its entries, run."""
    dtype: DataType
    """The weight's element type when it arrives here."""

    @property
    def operator(self) -> str:
        return self.body.operators[self.ref.position]

    @property
    def is_lookup(self) -> bool:
        return self.operator == "Gather"

    @property
    def is_linear(self) -> bool:
        """Whether it multiplies its input's last axis by a matrix."""
        return self.operator in ("MatMul", "Gemm") and self.slot == 1 and len(self.axes) == 1

    @property
    def input_range(self) -> Range:
        return self.body.input_range(self.ref.position, 0 if self.slot else 1)

    def channel_size(self, weight: Weight) -> int:
        return weight.tensor.size // math.prod(weight.tensor.shape[axis] for axis in self.axes)

    def is_output_layer(self) -> bool:
        """Whether it turns a hidden state into the scores that its graph gives."""
        return self.input_range <= Range.NORMALIZED and _gives_output(self.body, self.ref.position)

    def is_last_hidden_layer(self) -> bool:
        """Whether it adds to the residual stream, and the next product gives the graph's scores."""
        body, position = self.body, self.ref.position
        for at in range(position + 1, len(body.operators)):
            if body.operators[at] in ("MatMul", "Gemm"):
                return _gives_output(body, at) and feeds_residual(body, position)
        return False

    def needs_exact_weights(self) -> bool:
        """Whether it makes angles or a power spectrum, where a small error becomes a large one."""
        body, position = self.body, self.ref.position
        if self.is_lookup:
            return makes_angles(body, position)
        if self.input_range <= Range.BOUNDED:
            return False
        ends = {at for at in body.readers(position, MOVES) if body.operators[at] not in MOVES}
        if ends and all(_is_square(body, at) for at in ends):
            return True
        return self.operator in ("MatMul", "Gemm") and makes_angles(body, position)

    def has_uneven_inputs(self, weight: Weight) -> bool:
        """Whether it weighs raw features of very different sizes, such as an age and an income.

        A feature whose weights are all zero may have any size.
        """
        if not self.is_linear or self.input_range is not Range.FED:
            return False
        sizes = ChannelConversion(weight.name, weight.tensor, (1 - self.axes[0],)).least_scales()
        return bool(sizes.max() / _UNEVEN > sizes.min())


def _gives_output(body: BodyRanges, position: int) -> bool:
    following = body.readers(position, _AFTER_OUTPUT_LAYER)
    ends = [at for at in following if body.operators[at] in _AFTER_OUTPUT_LAYER]
    values = (value for at in (position, *ends) for value in body.index.node_outputs[at])
    return not body.index.exposed.isdisjoint(values)


def makes_angles(body: BodyRanges, position: int) -> bool:
    """Whether a node's result goes to Sin or Cos. Near 1,000, float16 is off by up to 0.25."""
    return body.reaches(position, _BUILDS_ANGLES, lambda at: body.operators[at] in ("Sin", "Cos"))


def feeds_residual(body: BodyRanges, position: int) -> bool:
    """Whether a layer's result is added to another computed value."""

    def is_sum(at: int) -> bool:
        if body.operators[at] not in ("Add", "Sum"):
            return body.operators[at] in SKIP_NORMS
        return all(body.constant(value) is None for value in body.index.node_inputs[at])

    return body.reaches(position, _BEFORE_RESIDUAL, is_sum)


def _is_square(body: BodyRanges, position: int) -> bool:
    operator = body.operators[position]
    return operator == "Pow" or (
        operator == "Mul" and len({*body.index.node_inputs[position]}) == 1
    )


def layer_of(ranges: Ranges, weight: Weight, use: WeightUse) -> Layer | None:
    """The layer, if this use of a weight is one."""
    node, rank = use.consumer.node, len(weight.tensor.shape)
    if rank < 2 or len(node.inputs) < 2 or not node.outputs:
        return None
    body, axes = ranges.of(use.consumer.scope), _channel_axes(node, use.slot, weight.tensor.shape)
    if rank == 2 and use.slot == 0 and _reorders_gates(body, use.consumer.position):
        axes = (0,)
    if axes is None:
        return None
    if transposes(use.via):
        axes = tuple(1 - axis for axis in axes)
    dtype = cast_type(use.via) or weight.tensor.dtype
    return Layer(use.consumer, use.slot, body, axes, dtype)


def _reorders_gates(body: BodyRanges, position: int) -> bool:
    """Whether a Slice only serves recurrent layers. PyTorch puts their gates in ONNX's order so."""
    if body.operators[position] != "Slice":
        return False
    ends = {body.operators[at] for at in body.readers(position, _JOINS_GATES)} - _JOINS_GATES
    return bool(ends) and ends <= {"LSTM", "GRU"}


def _channel_axes(node: Node, slot: int, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    if not all(isinstance(attribute_of(node, each, 1), int | float) for each in ("alpha", "beta")):
        return None
    operator, rank = operator_of(node), len(shape)
    batch = range(rank - 2)
    match operator.removeprefix(f"{CONTRIB}."), slot:
        case "MatMul", 0:
            return (*batch, rank - 2)
        case "MatMul", 1:
            return (*batch, rank - 1)
        case "Gemm" | "FusedGemm", 0:
            return (1,) if attribute_of(node, "transA", 0) else (0,)
        case "Gemm" | "FusedGemm", 1:
            return (0,) if attribute_of(node, "transB", 0) else (1,)
        case "Conv" | "FusedConv", 1:
            return (0,)
        case "ConvTranspose", 1:  # [input channels, output channels of a group, ...]
            return (0, 1) if attribute_of(node, "group", 1) == shape[0] else (1,)
        case "LSTM" | "GRU" | "RNN", 1 | 2:
            return (0, 1)
        case "Attention", 1 if operator != "Attention":  # the standard one takes no weights
            return (1,)
        case "EmbedLayerNormalization", 2 | 3 | 4:
            return (0,)
        case "Gather", 0 if rank == 2 and attribute_of(node, "axis", 0) in (0, -2):
            return (0,)
    return None


def layer_readers(layer: Layer) -> Iterator[Node]:
    """The nodes that read a layer's result directly."""
    return (layer.body.index.nodes[at] for at in layer.body.readers(layer.ref.position, ()))


def left_operand(b: Builder, node: Node) -> str:
    left = node.inputs[0]
    return b.op("Transpose", left, perm=[1, 0]) if attribute_of(node, "transA", 0) else left


def finish_gemm(b: Builder, node: Node, product: str, dtype: DataType, bias: str = "") -> str:
    """Scale a product and add the bias, if `node` is a Gemm that does. `bias` replaces its own."""
    alpha, beta = attribute_of(node, "alpha", 1), attribute_of(node, "beta", 1)
    if alpha != 1:
        product = b.op("Mul", product, Tensor.from_array(alpha, dtype=dtype))
    if not any(node.inputs[2:]) or not beta:
        return product
    bias = bias or node.inputs[2]
    if beta != 1:
        bias = b.op("Mul", bias, Tensor.from_array(beta, dtype=dtype))
    return b.op("Add", product, bias)


def build_successor(b: Builder, old: Node, op_type: str, inputs: list[str], **fields: Any) -> str:
    """Add a node with the name and the notes of the node whose work it does."""
    if not (old.doc_string or old.metadata):
        return b.node(op_type, inputs, name=old.name or None, **fields)[0]
    notes: Any = {"doc_string": old.doc_string or None, "metadata": dict(old.metadata) or None}
    output = f"{old.outputs[0]}_{op_type}"
    return b.node(Node(op_type, inputs, [output], name=old.name or None, **notes, **fields))[0]
