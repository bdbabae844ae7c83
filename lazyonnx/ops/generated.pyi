# Written by tools/generate_stub.py. Do not edit.

from dataclasses import dataclass
from typing import Literal

from ..ir.graph import Graph
from ..ir.types import Type
from .lists import Floats, Ints, Strings, TensorLike

@dataclass(frozen=True, kw_only=True)
class Abs:
    """The `ai.onnx` operator Abs.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Acos:
    """The `ai.onnx` operator Acos.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Acosh:
    """The `ai.onnx` operator Acosh.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Add:
    """The `ai.onnx` operator Add.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class AffineGrid:
    """The `ai.onnx` operator AffineGrid.

    From opset 20: (theta, size) -> (grid)
    """

    align_corners: int = 0

@dataclass(frozen=True, kw_only=True)
class And:
    """The `ai.onnx` operator And.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class ArgMax:
    """The `ai.onnx` operator ArgMax.

    From opset 1: (data) -> (reduced)
    """

    axis: int = 0
    keepdims: int = 1
    select_last_index: int = 0

@dataclass(frozen=True, kw_only=True)
class ArgMin:
    """The `ai.onnx` operator ArgMin.

    From opset 1: (data) -> (reduced)
    """

    axis: int = 0
    keepdims: int = 1
    select_last_index: int = 0

@dataclass(frozen=True, kw_only=True)
class Asin:
    """The `ai.onnx` operator Asin.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Asinh:
    """The `ai.onnx` operator Asinh.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Atan:
    """The `ai.onnx` operator Atan.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Atanh:
    """The `ai.onnx` operator Atanh.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Attention:
    """The `ai.onnx` operator Attention.

    From opset 23: (Q, K, V, attn_mask?, past_key?, past_value?) -> (Y, present_key?,
        present_value?, qk_matmul_output?)
    From opset 24: (Q, K, V, attn_mask?, past_key?, past_value?, nonpad_kv_seqlen?) -> (Y,
        present_key?, present_value?, qk_matmul_output?)
    """

    is_causal: int = 0
    kv_num_heads: int | None = None
    left_window_size: int = -1
    q_num_heads: int | None = None
    qk_matmul_output_mode: int = 0
    right_window_size: int = -1
    scale: float | None = None
    softcap: float = 0.0
    softmax_precision: int | None = None

@dataclass(frozen=True, kw_only=True)
class AveragePool:
    """The `ai.onnx` operator AveragePool.

    From opset 1: (X) -> (Y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    ceil_mode: int = 0
    count_include_pad: int = 0
    dilations: Ints | None = None
    kernel_shape: Ints
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class BatchNormalization:
    """The `ai.onnx` operator BatchNormalization.

    From opset 1: (X, scale, B, mean, var) -> (Y, mean?, var?, saved_mean?, saved_var?)
    From opset 14: (X, scale, B, input_mean, input_var) -> (Y, running_mean?, running_var?)
    """

    consumed_inputs: Ints | None = None
    epsilon: float = 1e-05
    is_test: int | None = None
    momentum: float = 0.9
    spatial: int | None = None
    training_mode: int = 0

@dataclass(frozen=True, kw_only=True)
class Bernoulli:
    """The `ai.onnx` operator Bernoulli.

    From opset 15: (input) -> (output)
    """

    dtype: int | None = None
    seed: float | None = None

@dataclass(frozen=True, kw_only=True)
class BitCast:
    """The `ai.onnx` operator BitCast.

    From opset 26: (input) -> (output)
    """

    to: int

@dataclass(frozen=True, kw_only=True)
class BitShift:
    """The `ai.onnx` operator BitShift.

    From opset 11: (X, Y) -> (Z)
    """

    direction: Literal["LEFT", "RIGHT"]

@dataclass(frozen=True, kw_only=True)
class BitwiseAnd:
    """The `ai.onnx` operator BitwiseAnd.

    From opset 18: (A, B) -> (C)
    """

@dataclass(frozen=True, kw_only=True)
class BitwiseNot:
    """The `ai.onnx` operator BitwiseNot.

    From opset 18: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class BitwiseOr:
    """The `ai.onnx` operator BitwiseOr.

    From opset 18: (A, B) -> (C)
    """

@dataclass(frozen=True, kw_only=True)
class BitwiseXor:
    """The `ai.onnx` operator BitwiseXor.

    From opset 18: (A, B) -> (C)
    """

@dataclass(frozen=True, kw_only=True)
class BlackmanWindow:
    """The `ai.onnx` operator BlackmanWindow.

    From opset 17: (size) -> (output)
    """

    output_datatype: int = 1
    periodic: int = 1

@dataclass(frozen=True, kw_only=True)
class CastLike:
    """The `ai.onnx` operator CastLike.

    From opset 15: (input, target_type) -> (output)
    """

    round_mode: Literal["up", "down", "nearest"] = "up"
    saturate: int = 1

@dataclass(frozen=True, kw_only=True)
class CausalConvWithState:
    """The `ai.onnx` operator CausalConvWithState.

    From opset 27: (input, weight, bias?, past_state?) -> (output, present_state)
    """

    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1

@dataclass(frozen=True, kw_only=True)
class Ceil:
    """The `ai.onnx` operator Ceil.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Celu:
    """The `ai.onnx` operator Celu.

    From opset 12: (X) -> (Y)
    """

    alpha: float = 1.0

@dataclass(frozen=True, kw_only=True)
class CenterCropPad:
    """The `ai.onnx` operator CenterCropPad.

    From opset 18: (input_data, shape) -> (output_data)
    """

    axes: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Clip:
    """The `ai.onnx` operator Clip.

    From opset 1: (input) -> (output)
    From opset 11: (input, min?, max?) -> (output)
    """

    consumed_inputs: Ints | None = None
    max: float | None = None
    min: float | None = None

@dataclass(frozen=True, kw_only=True)
class Col2Im:
    """The `ai.onnx` operator Col2Im.

    From opset 18: (input, image_shape, block_shape) -> (output)
    """

    dilations: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Compress:
    """The `ai.onnx` operator Compress.

    From opset 9: (input, condition) -> (output)
    """

    axis: int | None = None

@dataclass(frozen=True, kw_only=True)
class ConcatFromSequence:
    """The `ai.onnx` operator ConcatFromSequence.

    From opset 11: (input_sequence) -> (concat_result)
    """

    axis: int
    new_axis: int = 0

@dataclass(frozen=True, kw_only=True)
class ConstantOfShape:
    """The `ai.onnx` operator ConstantOfShape.

    From opset 9: (input) -> (output)
    """

    value: TensorLike | None = None

@dataclass(frozen=True, kw_only=True)
class Conv:
    """The `ai.onnx` operator Conv.

    From opset 1: (X, W, B?) -> (Y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints | None = None
    group: int = 1
    kernel_shape: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class ConvInteger:
    """The `ai.onnx` operator ConvInteger.

    From opset 10: (x, w, x_zero_point?, w_zero_point?) -> (y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints | None = None
    group: int = 1
    kernel_shape: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class ConvTranspose:
    """The `ai.onnx` operator ConvTranspose.

    From opset 1: (X, W, B?) -> (Y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints | None = None
    group: int = 1
    kernel_shape: Ints | None = None
    output_padding: Ints | None = None
    output_shape: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Cos:
    """The `ai.onnx` operator Cos.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Cosh:
    """The `ai.onnx` operator Cosh.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class CumProd:
    """The `ai.onnx` operator CumProd.

    From opset 26: (x, axis) -> (y)
    """

    exclusive: int = 0
    reverse: int = 0

@dataclass(frozen=True, kw_only=True)
class CumSum:
    """The `ai.onnx` operator CumSum.

    From opset 11: (x, axis) -> (y)
    """

    exclusive: int = 0
    reverse: int = 0

@dataclass(frozen=True, kw_only=True)
class DFT:
    """The `ai.onnx` operator DFT.

    From opset 17: (input, dft_length?) -> (output)
    From opset 20: (input, dft_length?, axis?) -> (output)
    """

    axis: int | None = None
    inverse: int = 0
    onesided: int = 0

@dataclass(frozen=True, kw_only=True)
class DeformConv:
    """The `ai.onnx` operator DeformConv.

    From opset 19: (X, W, offset, B?, mask?) -> (Y)
    """

    dilations: Ints | None = None
    group: int = 1
    kernel_shape: Ints | None = None
    offset_group: int = 1
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class DepthToSpace:
    """The `ai.onnx` operator DepthToSpace.

    From opset 1: (input) -> (output)
    """

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

@dataclass(frozen=True, kw_only=True)
class DequantizeLinear:
    """The `ai.onnx` operator DequantizeLinear.

    From opset 10: (x, x_scale, x_zero_point?) -> (y)
    """

    axis: int = 1
    block_size: int = 0
    output_dtype: int = 0

@dataclass(frozen=True, kw_only=True)
class DequantizePacked:
    """The `ai.onnx` operator DequantizePacked.

    From opset 29: (x) -> (y)
    """

    format: str
    output_dtype: int = 1
    shape: Ints

@dataclass(frozen=True, kw_only=True)
class Det:
    """The `ai.onnx` operator Det.

    From opset 11: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Div:
    """The `ai.onnx` operator Div.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Dropout:
    """The `ai.onnx` operator Dropout.

    From opset 1: (data) -> (output, mask?)
    From opset 12: (data, ratio?, training_mode?) -> (output, mask?)
    """

    consumed_inputs: Ints | None = None
    is_test: int | None = None
    ratio: float | None = None
    seed: int | None = None

@dataclass(frozen=True, kw_only=True)
class DynamicQuantizeLinear:
    """The `ai.onnx` operator DynamicQuantizeLinear.

    From opset 11: (x) -> (y, y_scale, y_zero_point)
    """

@dataclass(frozen=True, kw_only=True)
class Einsum:
    """The `ai.onnx` operator Einsum.

    From opset 12: (Inputs...) -> (Output)
    """

    equation: str

@dataclass(frozen=True, kw_only=True)
class Elu:
    """The `ai.onnx` operator Elu.

    From opset 1: (X) -> (Y)
    """

    alpha: float = 1.0
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Equal:
    """The `ai.onnx` operator Equal.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class Erf:
    """The `ai.onnx` operator Erf.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Exp:
    """The `ai.onnx` operator Exp.

    From opset 1: (input) -> (output)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Expand:
    """The `ai.onnx` operator Expand.

    From opset 8: (input, shape) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Expm1:
    """The `ai.onnx` operator Expm1.

    From opset 29: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class EyeLike:
    """The `ai.onnx` operator EyeLike.

    From opset 9: (input) -> (output)
    """

    dtype: int | None = None
    k: int = 0

@dataclass(frozen=True, kw_only=True)
class Flatten:
    """The `ai.onnx` operator Flatten.

    From opset 1: (input) -> (output)
    """

    axis: int = 1

@dataclass(frozen=True, kw_only=True)
class Floor:
    """The `ai.onnx` operator Floor.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class GRU:
    """The `ai.onnx` operator GRU.

    From opset 1: (X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h)
    From opset 3: (X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?)
    """

    activation_alpha: Floats | None = None
    activation_beta: Floats | None = None
    activations: Strings | None = None
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: int = 0
    linear_before_reset: int = 0
    output_sequence: int | None = None

@dataclass(frozen=True, kw_only=True)
class GatherElements:
    """The `ai.onnx` operator GatherElements.

    From opset 11: (data, indices) -> (output)
    """

    axis: int = 0

@dataclass(frozen=True, kw_only=True)
class GatherND:
    """The `ai.onnx` operator GatherND.

    From opset 11: (data, indices) -> (output)
    """

    batch_dims: int = 0

@dataclass(frozen=True, kw_only=True)
class GeGLU:
    """The `ai.onnx` operator GeGLU.

    From opset 29: (A, B) -> (Y)
    """

    approximate: Literal["none", "tanh"] = "none"

@dataclass(frozen=True, kw_only=True)
class Gelu:
    """The `ai.onnx` operator Gelu.

    From opset 20: (X) -> (Y)
    """

    approximate: Literal["none", "tanh"] = "none"

@dataclass(frozen=True, kw_only=True)
class Gemm:
    """The `ai.onnx` operator Gemm.

    From opset 1: (A, B, C) -> (Y)
    From opset 11: (A, B, C?) -> (Y)
    """

    alpha: float = 1.0
    beta: float = 1.0
    broadcast: int | None = None
    transA: int = 0
    transB: int = 0

@dataclass(frozen=True, kw_only=True)
class GlobalAveragePool:
    """The `ai.onnx` operator GlobalAveragePool.

    From opset 1: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class GlobalLpPool:
    """The `ai.onnx` operator GlobalLpPool.

    From opset 1: (X) -> (Y)
    """

    p: int = 2

@dataclass(frozen=True, kw_only=True)
class GlobalMaxPool:
    """The `ai.onnx` operator GlobalMaxPool.

    From opset 1: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Greater:
    """The `ai.onnx` operator Greater.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class GreaterOrEqual:
    """The `ai.onnx` operator GreaterOrEqual.

    From opset 12: (A, B) -> (C)
    """

@dataclass(frozen=True, kw_only=True)
class GridSample:
    """The `ai.onnx` operator GridSample.

    From opset 16: (X, grid) -> (Y)
    """

    align_corners: int = 0
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"

@dataclass(frozen=True, kw_only=True)
class GroupNormalization:
    """The `ai.onnx` operator GroupNormalization.

    From opset 21: (X, scale, bias) -> (Y)
    """

    epsilon: float = 1e-05
    num_groups: int
    stash_type: int = 1

@dataclass(frozen=True, kw_only=True)
class GroupedMatMul:
    """The `ai.onnx` operator GroupedMatMul.

    From opset 29: (input, weights, group_indices, bias?) -> (output)
    """

    transB: int = 0

@dataclass(frozen=True, kw_only=True)
class HammingWindow:
    """The `ai.onnx` operator HammingWindow.

    From opset 17: (size) -> (output)
    """

    alpha: float = 0.54
    beta: float = 0.46
    output_datatype: int = 1
    periodic: int = 1

@dataclass(frozen=True, kw_only=True)
class HannWindow:
    """The `ai.onnx` operator HannWindow.

    From opset 17: (size) -> (output)
    """

    output_datatype: int = 1
    periodic: int = 1

@dataclass(frozen=True, kw_only=True)
class HardSigmoid:
    """The `ai.onnx` operator HardSigmoid.

    From opset 1: (X) -> (Y)
    """

    alpha: float = 0.2
    beta: float = 0.5
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class HardSwish:
    """The `ai.onnx` operator HardSwish.

    From opset 14: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Hardmax:
    """The `ai.onnx` operator Hardmax.

    From opset 1: (input) -> (output)
    """

    axis: int = -1

@dataclass(frozen=True, kw_only=True)
class ImageDecoder:
    """The `ai.onnx` operator ImageDecoder.

    From opset 20: (encoded_stream) -> (image)
    """

    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"

@dataclass(frozen=True, kw_only=True)
class InstanceNormalization:
    """The `ai.onnx` operator InstanceNormalization.

    From opset 1: (input, scale, B) -> (output)
    """

    consumed_inputs: Ints | None = None
    epsilon: float = 1e-05

@dataclass(frozen=True, kw_only=True)
class IsInf:
    """The `ai.onnx` operator IsInf.

    From opset 10: (X) -> (Y)
    """

    detect_negative: int = 1
    detect_positive: int = 1

@dataclass(frozen=True, kw_only=True)
class IsNaN:
    """The `ai.onnx` operator IsNaN.

    From opset 9: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class LRN:
    """The `ai.onnx` operator LRN.

    From opset 1: (X) -> (Y)
    """

    alpha: float = 0.0001
    beta: float = 0.75
    bias: float = 1.0
    size: int

@dataclass(frozen=True, kw_only=True)
class LSTM:
    """The `ai.onnx` operator LSTM.

    From opset 1: (X, W, R, B?, sequence_lens?, initial_h?, initial_c?, P?) -> (Y?, Y_h?, Y_c?)
    """

    activation_alpha: Floats | None = None
    activation_beta: Floats | None = None
    activations: Strings | None = None
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    input_forget: int = 0
    layout: int = 0
    output_sequence: int | None = None

@dataclass(frozen=True, kw_only=True)
class LayerNormalization:
    """The `ai.onnx` operator LayerNormalization.

    From opset 17: (X, Scale, B?) -> (Y, Mean?, InvStdDev?)
    """

    axis: int = -1
    epsilon: float = 1e-05
    stash_type: int = 1

@dataclass(frozen=True, kw_only=True)
class LeakyRelu:
    """The `ai.onnx` operator LeakyRelu.

    From opset 1: (X) -> (Y)
    """

    alpha: float = 0.01
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Less:
    """The `ai.onnx` operator Less.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class LessOrEqual:
    """The `ai.onnx` operator LessOrEqual.

    From opset 12: (A, B) -> (C)
    """

@dataclass(frozen=True, kw_only=True)
class LinearAttention:
    """The `ai.onnx` operator LinearAttention.

    From opset 27: (query, key, value, past_state?, decay?, beta?) -> (output, present_state)
    From opset 29: (query, key, value, past_state?, decay?, beta?) -> (output, present_state,
        states?)
    """

    chunk_size: int = 64
    kv_num_heads: int
    q_num_heads: int
    scale: float = 0.0
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta"
    v_num_heads: int = 0

@dataclass(frozen=True, kw_only=True)
class Log:
    """The `ai.onnx` operator Log.

    From opset 1: (input) -> (output)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Log1p:
    """The `ai.onnx` operator Log1p.

    From opset 29: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class LogCumSumExp:
    """The `ai.onnx` operator LogCumSumExp.

    From opset 29: (X) -> (Y)
    """

    axis: int = 0

@dataclass(frozen=True, kw_only=True)
class LogSoftmax:
    """The `ai.onnx` operator LogSoftmax.

    From opset 1: (input) -> (output)
    """

    axis: int = -1

@dataclass(frozen=True, kw_only=True)
class LpNormalization:
    """The `ai.onnx` operator LpNormalization.

    From opset 1: (input) -> (output)
    """

    axis: int = -1
    p: int = 2

@dataclass(frozen=True, kw_only=True)
class LpPool:
    """The `ai.onnx` operator LpPool.

    From opset 1: (X) -> (Y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    ceil_mode: int = 0
    dilations: Ints | None = None
    kernel_shape: Ints
    p: int = 2
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class MatMul:
    """The `ai.onnx` operator MatMul.

    From opset 1: (A, B) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class MatMulInteger:
    """The `ai.onnx` operator MatMulInteger.

    From opset 10: (A, B, a_zero_point?, b_zero_point?) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Max:
    """The `ai.onnx` operator Max.

    From opset 1: (data_0...) -> (max)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class MaxPool:
    """The `ai.onnx` operator MaxPool.

    From opset 1: (X) -> (Y)
    From opset 8: (X) -> (Y, Indices?)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    ceil_mode: int = 0
    dilations: Ints | None = None
    kernel_shape: Ints
    pads: Ints | None = None
    storage_order: int = 0
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class MaxRoiPool:
    """The `ai.onnx` operator MaxRoiPool.

    From opset 1: (X, rois) -> (Y)
    """

    pooled_shape: Ints
    spatial_scale: float = 1.0

@dataclass(frozen=True, kw_only=True)
class MaxUnpool:
    """The `ai.onnx` operator MaxUnpool.

    From opset 9: (X, I, output_shape?) -> (output)
    """

    kernel_shape: Ints
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Mean:
    """The `ai.onnx` operator Mean.

    From opset 1: (data_0...) -> (mean)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class MeanVarianceNormalization:
    """The `ai.onnx` operator MeanVarianceNormalization.

    From opset 9: (X) -> (Y)
    """

    axes: Ints = (0, 2, 3)
    epsilon: float = 1e-09

@dataclass(frozen=True, kw_only=True)
class MelWeightMatrix:
    """The `ai.onnx` operator MelWeightMatrix.

    From opset 17: (num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz) ->
        (output)
    """

    output_datatype: int = 1

@dataclass(frozen=True, kw_only=True)
class Min:
    """The `ai.onnx` operator Min.

    From opset 1: (data_0...) -> (min)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Mish:
    """The `ai.onnx` operator Mish.

    From opset 18: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Mod:
    """The `ai.onnx` operator Mod.

    From opset 10: (A, B) -> (C)
    """

    fmod: int = 0

@dataclass(frozen=True, kw_only=True)
class Mul:
    """The `ai.onnx` operator Mul.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Multinomial:
    """The `ai.onnx` operator Multinomial.

    From opset 7: (input) -> (output)
    """

    dtype: int = 6
    sample_size: int = 1
    seed: float | None = None

@dataclass(frozen=True, kw_only=True)
class Neg:
    """The `ai.onnx` operator Neg.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class NegativeLogLikelihoodLoss:
    """The `ai.onnx` operator NegativeLogLikelihoodLoss.

    From opset 12: (input, target, weight?) -> (loss)
    """

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"

@dataclass(frozen=True, kw_only=True)
class NonMaxSuppression:
    """The `ai.onnx` operator NonMaxSuppression.

    From opset 10: (boxes, scores, max_output_boxes_per_class?, iou_threshold?, score_threshold?) ->
        (selected_indices)
    """

    center_point_box: int = 0

@dataclass(frozen=True, kw_only=True)
class NonZero:
    """The `ai.onnx` operator NonZero.

    From opset 9: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Not:
    """The `ai.onnx` operator Not.

    From opset 1: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class OneHot:
    """The `ai.onnx` operator OneHot.

    From opset 9: (indices, depth, values) -> (output)
    """

    axis: int = -1

@dataclass(frozen=True, kw_only=True)
class Optional:
    """The `ai.onnx` operator Optional.

    From opset 15: (input?) -> (output)
    """

    type: Type | None = None

@dataclass(frozen=True, kw_only=True)
class OptionalGetElement:
    """The `ai.onnx` operator OptionalGetElement.

    From opset 15: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class OptionalHasElement:
    """The `ai.onnx` operator OptionalHasElement.

    From opset 15: (input) -> (output)
    From opset 18: (input?) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Or:
    """The `ai.onnx` operator Or.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class PRelu:
    """The `ai.onnx` operator PRelu.

    From opset 1: (X, slope) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Pack:
    """The `ai.onnx` operator Pack.

    From opset 29: (X) -> (Y)
    """

    axis: int = -1
    bits: int | None = None
    group_size: int | None = None
    output_type: int = 2
    radix: int | None = None

@dataclass(frozen=True, kw_only=True)
class Pad:
    """The `ai.onnx` operator Pad.

    From opset 1: (data) -> (output)
    From opset 11: (data, pads, constant_value?) -> (output)
    From opset 18: (data, pads, constant_value?, axes?) -> (output)
    """

    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant"
    paddings: Ints | None = None
    pads: Ints | None = None
    value: float | None = None

@dataclass(frozen=True, kw_only=True)
class Pow:
    """The `ai.onnx` operator Pow.

    From opset 1: (X, Y) -> (Z)
    """

    axis: int | None = None
    broadcast: int | None = None

@dataclass(frozen=True, kw_only=True)
class QLinearConv:
    """The `ai.onnx` operator QLinearConv.

    From opset 10: (x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B?)
        -> (y)
    """

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints | None = None
    group: int = 1
    kernel_shape: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class QLinearMatMul:
    """The `ai.onnx` operator QLinearMatMul.

    From opset 10: (a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point) ->
        (y)
    """

@dataclass(frozen=True, kw_only=True)
class QuantizeLinear:
    """The `ai.onnx` operator QuantizeLinear.

    From opset 10: (x, y_scale, y_zero_point?) -> (y)
    """

    axis: int = 1
    block_size: int = 0
    output_dtype: int = 0
    precision: int = 0
    saturate: int = 1

@dataclass(frozen=True, kw_only=True)
class RMSNormalization:
    """The `ai.onnx` operator RMSNormalization.

    From opset 23: (X, scale) -> (Y)
    """

    axis: int = -1
    epsilon: float = 1e-05
    stash_type: int = 1

@dataclass(frozen=True, kw_only=True)
class RNN:
    """The `ai.onnx` operator RNN.

    From opset 1: (X, W, R, B?, sequence_lens?, initial_h?) -> (Y?, Y_h?)
    """

    activation_alpha: Floats | None = None
    activation_beta: Floats | None = None
    activations: Strings = ("Tanh", "Tanh")
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: int = 0
    output_sequence: int | None = None

@dataclass(frozen=True, kw_only=True)
class RandomNormal:
    """The `ai.onnx` operator RandomNormal.

    From opset 1: () -> (output)
    """

    dtype: int = 1
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None
    shape: Ints

@dataclass(frozen=True, kw_only=True)
class RandomNormalLike:
    """The `ai.onnx` operator RandomNormalLike.

    From opset 1: (input) -> (output)
    """

    dtype: int | None = None
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None

@dataclass(frozen=True, kw_only=True)
class RandomUniform:
    """The `ai.onnx` operator RandomUniform.

    From opset 1: () -> (output)
    """

    dtype: int = 1
    high: float = 1.0
    low: float = 0.0
    seed: float | None = None
    shape: Ints

@dataclass(frozen=True, kw_only=True)
class RandomUniformLike:
    """The `ai.onnx` operator RandomUniformLike.

    From opset 1: (input) -> (output)
    """

    dtype: int | None = None
    high: float = 1.0
    low: float = 0.0
    seed: float | None = None

@dataclass(frozen=True, kw_only=True)
class Range:
    """The `ai.onnx` operator Range.

    From opset 11: (start, limit, delta) -> (output)
    """

    stash_type: int = 1

@dataclass(frozen=True, kw_only=True)
class Reciprocal:
    """The `ai.onnx` operator Reciprocal.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class ReduceL1:
    """The `ai.onnx` operator ReduceL1.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceL2:
    """The `ai.onnx` operator ReduceL2.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceLogSum:
    """The `ai.onnx` operator ReduceLogSum.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceLogSumExp:
    """The `ai.onnx` operator ReduceLogSumExp.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceMax:
    """The `ai.onnx` operator ReduceMax.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceMean:
    """The `ai.onnx` operator ReduceMean.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceMin:
    """The `ai.onnx` operator ReduceMin.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceProd:
    """The `ai.onnx` operator ReduceProd.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceSum:
    """The `ai.onnx` operator ReduceSum.

    From opset 1: (data) -> (reduced)
    From opset 13: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class ReduceSumSquare:
    """The `ai.onnx` operator ReduceSumSquare.

    From opset 1: (data) -> (reduced)
    From opset 18: (data, axes?) -> (reduced)
    """

    axes: Ints | None = None
    keepdims: int = 1
    noop_with_empty_axes: int = 0

@dataclass(frozen=True, kw_only=True)
class RegexFullMatch:
    """The `ai.onnx` operator RegexFullMatch.

    From opset 20: (X) -> (Y)
    """

    pattern: str | None = None

@dataclass(frozen=True, kw_only=True)
class Relu:
    """The `ai.onnx` operator Relu.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Resize:
    """The `ai.onnx` operator Resize.

    From opset 10: (X, scales) -> (Y)
    From opset 11: (X, roi, scales, sizes?) -> (Y)
    From opset 13: (X, roi?, scales?, sizes?) -> (Y)
    """

    antialias: int = 0
    axes: Ints | None = None
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    nearest_mode: Literal[
        "round_prefer_floor",
        "round_prefer_ceil",
        "floor",
        "ceil",
    ] = "round_prefer_floor"

@dataclass(frozen=True, kw_only=True)
class ReverseSequence:
    """The `ai.onnx` operator ReverseSequence.

    From opset 10: (input, sequence_lens) -> (Y)
    """

    batch_axis: int = 1
    time_axis: int = 0

@dataclass(frozen=True, kw_only=True)
class RoiAlign:
    """The `ai.onnx` operator RoiAlign.

    From opset 10: (X, rois, batch_indices) -> (Y)
    """

    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel"
    mode: Literal["avg", "max"] = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

@dataclass(frozen=True, kw_only=True)
class RotaryEmbedding:
    """The `ai.onnx` operator RotaryEmbedding.

    From opset 23: (X, cos_cache, sin_cache, position_ids?) -> (Y)
    """

    interleaved: int = 0
    num_heads: int | None = None
    rotary_embedding_dim: int = 0

@dataclass(frozen=True, kw_only=True)
class Round:
    """The `ai.onnx` operator Round.

    From opset 11: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class STFT:
    """The `ai.onnx` operator STFT.

    From opset 17: (signal, frame_step, window?, frame_length?) -> (output)
    """

    onesided: int = 1

@dataclass(frozen=True, kw_only=True)
class Scatter:
    """The `ai.onnx` operator Scatter.

    From opset 9: (data, indices, updates) -> (output)
    Deprecated from opset 11.
    """

    axis: int = 0

@dataclass(frozen=True, kw_only=True)
class ScatterElements:
    """The `ai.onnx` operator ScatterElements.

    From opset 11: (data, indices, updates) -> (output)
    """

    axis: int = 0
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

@dataclass(frozen=True, kw_only=True)
class ScatterND:
    """The `ai.onnx` operator ScatterND.

    From opset 11: (data, indices, updates) -> (output)
    """

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

@dataclass(frozen=True, kw_only=True)
class Selu:
    """The `ai.onnx` operator Selu.

    From opset 1: (X) -> (Y)
    """

    alpha: float = 1.6732632
    consumed_inputs: Ints | None = None
    gamma: float = 1.050701

@dataclass(frozen=True, kw_only=True)
class SequenceAt:
    """The `ai.onnx` operator SequenceAt.

    From opset 11: (input_sequence, position) -> (tensor)
    """

@dataclass(frozen=True, kw_only=True)
class SequenceConstruct:
    """The `ai.onnx` operator SequenceConstruct.

    From opset 11: (inputs...) -> (output_sequence)
    """

@dataclass(frozen=True, kw_only=True)
class SequenceEmpty:
    """The `ai.onnx` operator SequenceEmpty.

    From opset 11: () -> (output)
    """

    dtype: int | None = None

@dataclass(frozen=True, kw_only=True)
class SequenceErase:
    """The `ai.onnx` operator SequenceErase.

    From opset 11: (input_sequence, position?) -> (output_sequence)
    """

@dataclass(frozen=True, kw_only=True)
class SequenceInsert:
    """The `ai.onnx` operator SequenceInsert.

    From opset 11: (input_sequence, tensor, position?) -> (output_sequence)
    """

@dataclass(frozen=True, kw_only=True)
class SequenceLength:
    """The `ai.onnx` operator SequenceLength.

    From opset 11: (input_sequence) -> (length)
    """

@dataclass(frozen=True, kw_only=True)
class SequenceMap:
    """The `ai.onnx` operator SequenceMap.

    From opset 17: (input_sequence, additional_inputs...) -> (out_sequence...)
    """

    body: Graph

@dataclass(frozen=True, kw_only=True)
class Shape:
    """The `ai.onnx` operator Shape.

    From opset 1: (data) -> (shape)
    """

    end: int | None = None
    start: int = 0

@dataclass(frozen=True, kw_only=True)
class Shrink:
    """The `ai.onnx` operator Shrink.

    From opset 9: (input) -> (output)
    """

    bias: float = 0.0
    lambd: float = 0.5

@dataclass(frozen=True, kw_only=True)
class Sigmoid:
    """The `ai.onnx` operator Sigmoid.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Sign:
    """The `ai.onnx` operator Sign.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Sin:
    """The `ai.onnx` operator Sin.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Sinh:
    """The `ai.onnx` operator Sinh.

    From opset 9: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Size:
    """The `ai.onnx` operator Size.

    From opset 1: (data) -> (size)
    """

@dataclass(frozen=True, kw_only=True)
class Slice:
    """The `ai.onnx` operator Slice.

    From opset 1: (data) -> (output)
    From opset 10: (data, starts, ends, axes?, steps?) -> (output)
    """

    axes: Ints | None = None
    ends: Ints | None = None
    starts: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Softmax:
    """The `ai.onnx` operator Softmax.

    From opset 1: (input) -> (output)
    """

    axis: int = -1

@dataclass(frozen=True, kw_only=True)
class SoftmaxCrossEntropyLoss:
    """The `ai.onnx` operator SoftmaxCrossEntropyLoss.

    From opset 12: (scores, labels, weights?) -> (output, log_prob?)
    """

    ignore_index: int | None = None
    reduction: Literal["none", "sum", "mean"] = "mean"

@dataclass(frozen=True, kw_only=True)
class Softplus:
    """The `ai.onnx` operator Softplus.

    From opset 1: (X) -> (Y)
    """

@dataclass(frozen=True, kw_only=True)
class Softsign:
    """The `ai.onnx` operator Softsign.

    From opset 1: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class SpaceToDepth:
    """The `ai.onnx` operator SpaceToDepth.

    From opset 1: (input) -> (output)
    """

    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

@dataclass(frozen=True, kw_only=True)
class Split:
    """The `ai.onnx` operator Split.

    From opset 1: (input, split?) -> (outputs......)
    From opset 2: (input) -> (outputs...)
    From opset 13: (input, split?) -> (outputs...)
    """

    axis: int = 0
    num_outputs: int | None = None
    split: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class SplitToSequence:
    """The `ai.onnx` operator SplitToSequence.

    From opset 11: (input, split?) -> (output_sequence)
    """

    axis: int = 0
    keepdims: int = 1

@dataclass(frozen=True, kw_only=True)
class Sqrt:
    """The `ai.onnx` operator Sqrt.

    From opset 1: (X) -> (Y)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Squeeze:
    """The `ai.onnx` operator Squeeze.

    From opset 1: (data) -> (squeezed)
    From opset 13: (data, axes?) -> (squeezed)
    """

    axes: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class StringConcat:
    """The `ai.onnx` operator StringConcat.

    From opset 20: (X, Y) -> (Z)
    """

@dataclass(frozen=True, kw_only=True)
class StringNormalizer:
    """The `ai.onnx` operator StringNormalizer.

    From opset 10: (X) -> (Y)
    """

    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE"
    is_case_sensitive: int = 0
    locale: str | None = None
    stopwords: Strings | None = None

@dataclass(frozen=True, kw_only=True)
class StringSplit:
    """The `ai.onnx` operator StringSplit.

    From opset 20: (X) -> (Y, Z)
    """

    delimiter: str | None = None
    maxsplit: int | None = None

@dataclass(frozen=True, kw_only=True)
class Sub:
    """The `ai.onnx` operator Sub.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None
    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Sum:
    """The `ai.onnx` operator Sum.

    From opset 1: (data_0...) -> (sum)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class SwiGLU:
    """The `ai.onnx` operator SwiGLU.

    From opset 28: (A, B) -> (Y)
    """

    alpha: float = 1.0

@dataclass(frozen=True, kw_only=True)
class Swish:
    """The `ai.onnx` operator Swish.

    From opset 24: (X) -> (Y)
    """

    alpha: float = 1.0

@dataclass(frozen=True, kw_only=True)
class Tan:
    """The `ai.onnx` operator Tan.

    From opset 7: (input) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Tanh:
    """The `ai.onnx` operator Tanh.

    From opset 1: (input) -> (output)
    """

    consumed_inputs: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class TensorScatter:
    """The `ai.onnx` operator TensorScatter.

    From opset 24: (past_cache, update, write_indices?) -> (present_cache)
    """

    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"

@dataclass(frozen=True, kw_only=True)
class TfIdfVectorizer:
    """The `ai.onnx` operator TfIdfVectorizer.

    From opset 9: (X) -> (Y)
    """

    max_gram_length: int
    max_skip_count: int
    min_gram_length: int
    mode: Literal["TF", "IDF", "TFIDF"]
    ngram_counts: Ints
    ngram_indexes: Ints
    pool_int64s: Ints | None = None
    pool_strings: Strings | None = None
    weights: Floats | None = None

@dataclass(frozen=True, kw_only=True)
class ThresholdedRelu:
    """The `ai.onnx` operator ThresholdedRelu.

    From opset 10: (X) -> (Y)
    """

    alpha: float = 1.0

@dataclass(frozen=True, kw_only=True)
class Tile:
    """The `ai.onnx` operator Tile.

    From opset 1: (input, tiles, axis) -> (output)
    From opset 6: (input, repeats) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class TopK:
    """The `ai.onnx` operator TopK.

    From opset 1: (X) -> (Values, Indices)
    From opset 10: (X, K) -> (Values, Indices)
    """

    axis: int = -1
    k: int | None = None
    largest: int = 1
    sorted: int = 1

@dataclass(frozen=True, kw_only=True)
class Transpose:
    """The `ai.onnx` operator Transpose.

    From opset 1: (data) -> (transposed)
    """

    perm: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Trilu:
    """The `ai.onnx` operator Trilu.

    From opset 14: (input, k?) -> (output)
    """

    upper: int = 1

@dataclass(frozen=True, kw_only=True)
class Unique:
    """The `ai.onnx` operator Unique.

    From opset 11: (X) -> (Y, indices?, inverse_indices?, counts?)
    """

    axis: int | None = None
    sorted: int = 1

@dataclass(frozen=True, kw_only=True)
class Unpack:
    """The `ai.onnx` operator Unpack.

    From opset 29: (X, count) -> (Y)
    """

    axis: int = -1
    bits: int | None = None
    group_size: int | None = None
    radix: int | None = None

@dataclass(frozen=True, kw_only=True)
class Unsqueeze:
    """The `ai.onnx` operator Unsqueeze.

    From opset 1: (data) -> (expanded)
    From opset 13: (data, axes) -> (expanded)
    """

    axes: Ints | None = None

@dataclass(frozen=True, kw_only=True)
class Upsample:
    """The `ai.onnx` operator Upsample.

    From opset 1: (X) -> (Y)
    From opset 9: (X, scales) -> (Y)
    Deprecated from opset 10.
    """

    height_scale: float | None = None
    mode: Literal["nearest", "linear", "bilinear"] = "nearest"
    scales: Floats | None = None
    width_scale: float | None = None

@dataclass(frozen=True, kw_only=True)
class Where:
    """The `ai.onnx` operator Where.

    From opset 9: (condition, X, Y) -> (output)
    """

@dataclass(frozen=True, kw_only=True)
class Xor:
    """The `ai.onnx` operator Xor.

    From opset 1: (A, B) -> (C)
    """

    axis: int | None = None
    broadcast: int | None = None
