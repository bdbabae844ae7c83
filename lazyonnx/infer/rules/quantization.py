"""Operators that quantize, dequantize, pack and unpack."""

from __future__ import annotations

from ...ir.datatype import DataType
from ..call import Call, Outputs, rule
from ..dims import ceil_divide
from ..values import Value
from .attention import MICROSOFT


@rule("QuantizeLinear")
@rule("QuantizeLinear", MICROSOFT)
def quantize(call: Call) -> Outputs:
    dtype = DataType(call.attribute("output_dtype", 0)) or DataType.UINT8
    return Value(call.input(2).dtype if call.has(2) else dtype, call.input(0).shape)


@rule("DequantizeLinear")
@rule("DequantizeLinear", MICROSOFT)
def dequantize(call: Call) -> Outputs:
    dtype = DataType(call.attribute("output_dtype", 0)) or call.input(1).dtype
    return Value(dtype, call.input(0).shape)


@rule("DynamicQuantizeLinear")
def quantize_dynamically(call: Call) -> Outputs:
    return [call.input(0).shape, (), ()]


@rule("DequantizePacked")
def dequantize_packed(call: Call) -> Outputs:
    return Value(DataType(call.attribute("output_dtype")), tuple(call.attribute("shape")))


@rule("Pack")
def pack(call: Call) -> Outputs:
    dtype, axis = DataType(call.attribute("output_type")), call.attribute("axis")
    if (shape := call.input(0).shape) is None:
        return Value(dtype)
    group, bits = call.attribute("group_size", 1), call.attribute("bits", None)
    bits = bits or (call.attribute("radix") ** min(group, 64) - 1).bit_length()
    groups = ceil_divide(shape[call.axis(axis, len(shape))], group)
    words = ceil_divide(groups * bits, 8 if dtype == DataType.UINT8 else 32)
    return Value(dtype, call.with_dim(shape, axis, words))


@rule("Unpack")
def unpack(call: Call) -> Outputs:
    return call.with_dim(call.shape(0), call.attribute("axis"), call.scalar(1))


@rule("MatMulNBits", MICROSOFT)
def matmul_n_bits(call: Call) -> Outputs:
    shape, weights = call.shape(0), (call.attribute("K"), call.attribute("N"))
    call.same(shape[-1], weights[0], "cannot multiply", shape, weights)
    return (*shape[:-1], weights[1])


@rule("GatherBlockQuantized", MICROSOFT)
def gather_block_quantized(call: Call) -> Outputs:
    source, indices, dtype = call.input(0).shape, call.input(1).shape, call.input(2).dtype
    if source is None or indices is None or not call.input(0).dtype:
        return Value(dtype)
    if call.input(0).dtype == DataType.UINT8:  # each byte holds several elements of the last axis
        source = (*source[:-1], source[-1] * (8 // call.attribute("bits", 4)))
    axis = call.axis(call.attribute("gather_axis", 0), len(source))
    return Value(dtype, (*source[:axis], *indices, *source[axis + 1 :]))
