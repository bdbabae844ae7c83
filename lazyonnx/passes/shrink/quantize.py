"""Stores each layer's weight once, as integers, and makes its layers read those.

| Stored as | A linear layer becomes | A lookup | Any other layer |
|---|---|---|---|
| int8 by channel | MatMulInteger, if its input is bounded | Gather, Cast, Mul | reads Cast, Mul |
| blocks of 4 or 8 bits | onnxruntime's MatMulNBits | Gather, Cast, Sub, Mul | (never in blocks) |

A runtime computes what depends on weights alone when it loads the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, SupportsFloat

import numpy as np

from ...editor.builder import Builder
from ...graph.constants import Weight, weight_uses
from ...ir.datatype import DataType
from ...ir.model import Model
from ...ir.tensor import Tensor
from ...ir.values.computed import value_pieces
from ...schema.attributes import attribute_of
from ...wire.bulk import Array
from .block_values import ZERO_POINT, BlockConversion, BlockFormat
from .channel_values import LARGEST, ChannelConversion
from .context import EXCLUDED, NEED_PRECISION, OVERRIDABLE, Context
from .conversions import Conversion
from .layers import (
    SHORTEST_CHANNEL,
    Layer,
    build_successor,
    finish_gemm,
    layer_of,
    layer_readers,
    left_operand,
)
from .ranges import CONTRIB, Range, operator_of

FLOAT, FLOAT16 = DataType.FLOAT, DataType.FLOAT16
_FLOATS = (FLOAT, FLOAT16, DataType.BFLOAT16, DataType.DOUBLE)

# Below this, the scales and the new nodes take about as many bytes as are saved.
_FEWEST_ELEMENTS = 256
_TOO_SMALL = "are too small to gain"

_BY_ROW = "8 bits with a scale for each row"
_BY_BLOCK = "8 bits with a scale for each block"
_IN_FLOAT = "float"
_INT8_ACCURACY_LEVEL = 4
_LARGEST_OF_7_BITS = 63
_MOST_SIBLINGS = 8


class Options(NamedTuple):
    bits: int
    weights_only: bool
    block_size: int


class _RoundedRows(NamedTuple):
    """The names of the values that stand for a layer's input."""

    integers: str
    zero_point: str
    scales: str
    one: str
    """1, computed at run time. onnxruntime scales a product's columns inside its kernel only if
    their scales are first multiplied by a single number that it cannot fold."""


def quantize(context: Context, options: Options) -> Model:
    """The model with its layers' weights in integers."""
    quantizer = _Quantizer(context, options)
    for weight in context.editor.weights():
        if weight.tensor.dtype in _FLOATS:
            layers = _find_layers(context, weight)
            if isinstance(layers, str):
                context.skip(weight, layers)
            else:
                quantizer.store(weight, layers)
    return context.editor.finish(drop_unused=True)


def _find_layers(context: Context, weight: Weight) -> list[Layer] | str:
    """The layers that use a weight, or else the reason why it must stay as it is."""
    tensor, editor = weight.tensor, context.editor
    if tensor.size < _FEWEST_ELEMENTS:
        return _TOO_SMALL
    if len(tensor.shape) < 2:
        return "are vectors"
    if context.exclusion.covers(weight):
        return EXCLUDED
    if tensor.dtype == DataType.DOUBLE:
        return "are DOUBLE"
    if editor.is_output(weight.scope, weight.name):
        return "are outputs"
    layers = []
    for use in weight_uses(weight):
        if any(editor.is_output(step.scope, step.node.outputs[0]) for step in use.via):
            return "are outputs"
        if (layer := layer_of(context.ranges, weight, use)) is None:
            return f"are read by {use.consumer.node.op_type}"
        if layer.channel_size(weight) < SHORTEST_CHANNEL:
            return _TOO_SMALL
        if layer.needs_exact_weights():
            return NEED_PRECISION
        layers.append(layer)
    if weight.overridable:
        return OVERRIDABLE
    is_table = any(layer.is_lookup for layer in layers)
    if is_table and all((values == np.rint(values)).all() for values in value_pieces(tensor)):
        return "are tables of whole numbers"  # such as ids or masks, which must stay exact
    return layers or "no node reads"


class _Quantizer:
    def __init__(self, context: Context, options: Options) -> None:
        self._editor, self._report, self._options = context.editor, context.report, options
        self._rounded_inputs: dict[object, _RoundedRows] = {}

    def store(self, weight: Weight, layers: list[Layer]) -> None:
        self._report.changed_weights += 1
        if uneven := [layer for layer in layers if layer.has_uneven_inputs(weight)]:
            input_axis = 1 - uneven[0].axes[0]
            self._store_by_channel(weight, layers, (input_axis,))
        elif widths := self._block_widths(weight, layers):
            self._store_in_blocks(weight, layers, widths)
        else:
            self._store_by_channel(weight, layers, layers[0].axes)

    def _add_parts(self, weight: Weight, conversion: Conversion) -> list[str]:
        """Store the new tensors of a weight, and return their names."""
        editor = self._editor
        parts = self._report.schedule.add(
            conversion, lambda end: editor.names.like(weight.name + end)
        )
        return [editor.add_weight(weight.scope, part) for part in parts]

    # int8, with a scale for each channel.

    def _store_by_channel(self, weight: Weight, layers: list[Layer], axes: tuple[int, ...]) -> None:
        fitting = [layer for layer in layers if layer.axes == axes and _can_be_rebuilt(layer)]
        lookups = [layer for layer in fitting if layer.is_lookup]
        products = [layer for layer in fitting if self._multiplies_integers(layer)]
        limit_pairs = not all(layer.is_output_layer() for layer in products)
        conversion = ChannelConversion(weight.name, weight.tensor, axes, limit_pairs=limit_pairs)
        integers, scales = self._add_parts(weight, conversion)
        if lookups:
            table = self._turn(weight, integers, scales) if axes == (1,) else (integers, scales)
            for layer in lookups:
                self._look_up_channels(layer, *table)
        if products:
            matrix = self._turn(weight, integers, scales) if axes == (0,) else (integers, scales)
            for layer in products:
                self._multiply_integers(layer, *matrix)
        if len(lookups) + len(products) < len(layers):
            self._report.activations[_IN_FLOAT] += 1
            self._dequantize(weight, integers, scales)

    def _multiplies_integers(self, layer: Layer) -> bool:
        if self._options.weights_only or not layer.is_linear:
            return False
        return layer.input_range <= Range.BOUNDED

    def _turn(self, weight: Weight, integers: str, scales: str) -> tuple[str, str]:
        b = self._editor.builder(weight.scope)
        turned = b.op("Transpose", integers, perm=[1, 0]), b.op("Transpose", scales, perm=[1, 0])
        b.commit()
        return turned

    def _dequantize(self, weight: Weight, integers: str, scales: str) -> None:
        """Compute the weight under its old name."""
        self._editor.drop_weight(weight)
        b = self._editor.builder(weight.scope)
        values = b.op("Mul", b.op("Cast", integers, to=int(FLOAT)), scales)
        _cast(b, values, FLOAT, weight.tensor.dtype)
        b.nodes[-1] = b.nodes[-1].replace(outputs=[weight.name])
        b.commit()

    def _look_up_channels(self, layer: Layer, integers: str, scales: str) -> None:
        b, node = self._editor.builder(layer.ref), layer.ref.node
        rows = b.op(
            "Cast", build_successor(b, node, "Gather", [integers, node.inputs[1]]), to=FLOAT
        )
        values = b.op("Mul", rows, b.op("Gather", scales, node.inputs[1]))
        b.commit(_cast(b, values, FLOAT, layer.dtype))

    def _multiply_integers(self, layer: Layer, integers: str, scales: str) -> None:
        self._report.activations[_BY_ROW] += 1
        b, node = self._editor.builder(layer.ref), layer.ref.node
        rounded, scales = self._round_input(layer), b.op("Reshape", scales, [-1])
        inputs = [rounded.integers, integers, rounded.zero_point]
        sums = b.op("Cast", build_successor(b, node, "MatMulInteger", inputs), to=int(FLOAT))
        result = b.op("Mul", sums, b.op("Mul", rounded.one, scales))
        if layer.is_output_layer():
            result = _join_two_steps(b, result)
        result = b.op("Mul", result, rounded.scales)
        bias = _cast(b, node.inputs[2], layer.dtype, FLOAT) if any(node.inputs[2:]) else ""
        b.commit(_cast(b, finish_gemm(b, node, result, FLOAT, bias), FLOAT, layer.dtype))

    def _round_input(self, layer: Layer) -> _RoundedRows:
        """Layers side by side share the result."""
        (scope, _, node), in_two_steps = layer.ref, layer.is_output_layer()
        key = scope.model_path, node.inputs[0], attribute_of(node, "transA", 0), in_two_steps
        if key not in self._rounded_inputs:
            b = self._editor.builder(scope)
            values = _cast(b, left_operand(b, node), layer.dtype, FLOAT)
            self._rounded_inputs[key] = _round_rows(b, values, in_two_steps)
            b.commit()
        return self._rounded_inputs[key]

    # Blocks of 4 or 8 bits.

    def _block_widths(self, weight: Weight, layers: list[Layer]) -> list[tuple[range, int]]:
        """Ranges of a matrix's channels, each with its bits. Empty if blocks do not suit it."""
        options, first = self._options, layers[0]
        products = [layer for layer in layers if not layer.is_lookup]
        if not products or (options.bits == 8 and not options.weights_only):
            return []
        if first.dtype not in (FLOAT, FLOAT16):
            return []
        for layer in layers:
            if (layer.axes, layer.dtype) != (first.axes, first.dtype) or not _can_be_rebuilt(layer):
                return []
        for layer in products:
            # A float16 product might overflow before `alpha` brings it into range.
            scaled = layer.dtype == FLOAT16 and attribute_of(layer.ref.node, "alpha", 1) != 1
            if scaled or layer.input_range >= Range.WIDE:
                return []
        channels = range(weight.tensor.shape[first.axes[0]])
        if len(products) < len(layers) or any(layer.is_output_layer() for layer in products):
            # With a scale for each channel, 8 bits take the fewest bytes and the least time.
            return [(channels, 8)] if options.weights_only else []
        if options.bits == 8 or _is_narrow(first, weight) or first.is_last_hidden_layer():
            return [(channels, 8)]
        if queries := _count_queries(first, len(channels)):
            return [(channels[:queries], 4), (channels[queries:], 8)]
        return [(channels, 4)]

    def _store_in_blocks(
        self, weight: Weight, layers: list[Layer], widths: list[tuple[range, int]]
    ) -> None:
        (axis,), pieces = layers[0].axes, []
        enough = 1 << (weight.tensor.shape[1 - axis] - 1).bit_length()
        size = min(self._options.block_size, max(16, enough))
        for channels, bits in widths:
            format = BlockFormat(bits, size, layers[0].dtype)
            conversion = BlockConversion(weight.name, weight.tensor, axis, channels, format)
            pieces.append((conversion, self._add_parts(weight, conversion)))
        for layer in layers:
            if layer.is_lookup:
                self._look_up_blocks(layer, *pieces[0])
            else:
                self._multiply_blocks(layer, pieces)

    def _look_up_blocks(self, layer: Layer, conversion: BlockConversion, stored: list[str]) -> None:
        b, node = self._editor.builder(layer.ref), layer.ref.node
        columns, ids = np.arange(conversion.k), node.inputs[1]
        table = b.op("Flatten", stored[0], axis=1)
        rows = b.op("Gather", build_successor(b, node, "Gather", [table, ids]), columns, axis=-1)
        scales = b.op("Gather", stored[1], ids)
        scales = b.op("Gather", scales, columns // conversion.format.block_size, axis=-1)
        zero = Tensor.from_array(ZERO_POINT, dtype=layer.dtype)
        b.commit(b.op("Mul", b.op("Sub", b.op("Cast", rows, to=int(layer.dtype)), zero), scales))

    def _multiply_blocks(
        self, layer: Layer, pieces: Sequence[tuple[BlockConversion, list[str]]]
    ) -> None:
        # For 8 bits onnxruntime has a fast kernel only if it may round the input.
        in_float = self._options.weights_only and self._options.bits == 4
        self._report.activations[_IN_FLOAT if in_float else _BY_BLOCK] += 1
        b, node = self._editor.builder(layer.ref), layer.ref.node
        left, products = left_operand(b, node), list[str]()
        in_two_parts = not in_float and layer.is_output_layer()
        if in_two_parts:
            left = _set_outliers_apart(b, left, layer.dtype)
        for conversion, stored in pieces:
            attributes = {
                "K": conversion.k,
                "N": len(conversion.channels),
                "bits": conversion.format.bits,
                "block_size": conversion.format.block_size,
                "accuracy_level": 0 if in_float else _INT8_ACCURACY_LEVEL,
            }
            inputs = [left, *stored]
            if products:
                products += b.node("MatMulNBits", inputs, domain=CONTRIB, attributes=attributes)
            else:
                products.append(
                    build_successor(
                        b, node, "MatMulNBits", inputs, domain=CONTRIB, attributes=attributes
                    )
                )
        product = b.op("Concat", *products, axis=-1) if len(products) > 1 else products[0]
        if in_two_parts:
            product = b.op("Add", *_unstack(b, product))
        b.commit(finish_gemm(b, node, product, layer.dtype))


def _can_be_rebuilt(layer: Layer) -> bool:
    return (layer.is_lookup or layer.is_linear) and len(layer.ref.node.outputs) == 1


def _cast(b: Builder, value: str, source: DataType, target: DataType) -> str:
    return value if source == target else b.op("Cast", value, to=int(target))


def _round_rows(b: Builder, values: str, in_two_steps: bool) -> _RoundedRows:
    """Round each row to 8 bits, with a scale of its own.

    A last hidden state has a few huge channels, which in 8 bits would drown the others. So it is
    rounded in two steps: to 7 bits, and then so is what that leaves over. One product takes both,
    and reads the weight once. With inputs of 7 bits no pair of weights can saturate.
    """
    limit = _LARGEST_OF_7_BITS if in_two_steps else LARGEST
    largest = b.op("ReduceMax", b.op("Abs", values), axes=[-1])
    tiny = np.finfo(np.float32).tiny  # for a row of zeros
    scales = b.op("Add", b.op("Div", largest, _float(limit)), _float(tiny))
    steps = b.op("Div", values, scales)
    if in_two_steps:
        coarse = b.op("Round", steps)
        fine = b.op("Mul", b.op("Sub", steps, coarse), _float(2 * limit))
        steps = _stack(b, coarse, fine)
    zero_point = b.add_constant(np.array(limit + 1, np.uint8))
    integers = b.op("QuantizeLinear", steps, _float(1), zero_point)
    one = b.op("Sign", b.op("Cast", b.op("Size", scales), to=int(FLOAT)))
    return _RoundedRows(integers, zero_point, scales, one)


def _join_two_steps(b: Builder, products: str) -> str:
    coarse, fine = _unstack(b, products)
    return b.op("Add", coarse, b.op("Div", fine, _float(2 * _LARGEST_OF_7_BITS)))


def _set_outliers_apart(b: Builder, values: str, dtype: DataType) -> str:
    """Two parts that add up to `values`, so that a huge channel does not drown its block."""
    mean = b.op("ReduceMean", b.op("Abs", values), axes=[-1])
    limit = b.op("Mul", mean, Tensor.from_array(4, dtype=dtype))
    ordinary = b.op("Max", b.op("Min", values, limit), b.op("Neg", limit))
    return _stack(b, ordinary, b.op("Sub", values, ordinary))


def _stack(b: Builder, first: str, second: str) -> str:
    return b.op("Concat", *(b.op("Unsqueeze", each, axes=[0]) for each in (first, second)), axis=0)


def _unstack(b: Builder, both: str) -> list[str]:
    return [b.op("Gather", both, np.array(at, np.int64)) for at in (0, 1)]


def _float(number: SupportsFloat) -> Array:
    return np.array(number, np.float32)


def _is_narrow(layer: Layer, weight: Weight) -> bool:
    """Whether another layer makes twice as much of the same input, as queries do beside keys."""
    body, index = layer.body, layer.body.index
    for position in index.consumers(index.node_inputs[layer.ref.position][0])[:_MOST_SIBLINGS]:
        if body.operators[position] in ("MatMul", "Gemm"):
            matrices = map(body.constant, index.node_inputs[position][1:2])
            if any(each is not None and each.size >= 2 * weight.tensor.size for each in matrices):
                return True
    return False


def _count_queries(layer: Layer, channels: int) -> int:
    """How many channels are queries, if the layer also makes fewer keys and values. Else 0."""
    for reader in layer_readers(layer):
        if operator_of(reader) == f"{CONTRIB}.GroupQueryAttention" and not any(reader.inputs[1:3]):
            heads, shared = (attribute_of(reader, name) for name in ("num_heads", "kv_num_heads"))
            if isinstance(heads, int) and isinstance(shared, int) and 0 < 2 * shared <= heads:
                return channels * heads // (heads + 2 * shared)
    return 0
