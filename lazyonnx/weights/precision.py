"""Decides which nodes compute in float16.

Half precision starts at the weights and spreads to the nodes that read its values. What is computed
from the inputs alone, such as positions and sizes, stays in float32. So does whatever
reads a value that float16 may not hold, until a node brings that back into range.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..infer import Value
from ..ir import payload
from ..ir.datatype import DataType
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..schema import OpSchema
from ..storage.mapped import release
from .float16 import LARGEST, SMALLEST_NORMAL

_MOST_INSPECTED = 1 << 12
_MAPPED_AHEAD = 16 << 20
_MASK = -1e9
_NO_LIMIT = 1e30

_BOUNDED = frozenset(("Sigmoid", "HardSigmoid", "Tanh", "Softmax", "Hardmax", "Sin", "Cos", "Erf"))
_NARROWING = frozenset(
    """
    Log LogSoftmax ReduceLogSum Atan Sign Attention LayerNormalization RMSNormalization
    InstanceNormalization GroupNormalization BatchNormalization LpNormalization
    MeanVarianceNormalization LSTM GRU RNN
    """.split()  # noqa: SIM905
)
_WIDENING = frozenset(
    """
    Exp Cosh Sinh Det DFT STFT CumSum CumProd ReduceSum ReduceSumSquare ReduceProd ReduceL1
    ReduceL2
    """.split()  # noqa: SIM905
)
_PRODUCTS = frozenset(("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"))
_COUNTING = frozenset(("Range", "Floor", "Ceil", "Round"))
_WIDE_TYPES = frozenset(
    DataType[name]
    for name in ["INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64", "DOUBLE", "STRING"]
)


class Span(Enum):
    """What is known of the numbers in a float32 value."""

    ORDINARY = auto()
    BOUNDED = auto()
    """From -1 to 1."""
    WHOLE = auto()
    """Counts or positions, which float16 holds exactly only up to 2,048."""
    WIDE = auto()
    """Maybe too large or too small for float16, as a sum of squares is."""
    INVERSE = auto()
    """One over a wide value. To multiply by it is to normalise."""


class Role(Enum):
    COMPUTED = auto()
    SCALAR = auto()
    VECTOR = auto()
    MATRIX = auto()
    MASK = auto()
    """Stored, with numbers so far below zero that they stand for minus infinity."""


class State(NamedTuple):
    """A float32 value of the original model."""

    span: Span = Span.ORDINARY
    role: Role = Role.COMPUTED
    half: bool = False
    """Whether its node gives it as float16."""


_OUT_OF_RANGE = (Span.WHOLE, Span.WIDE, Span.INVERSE)


def stored_state(tensor: Tensor) -> State:
    """The state of a float32 weight. Only a small one is read."""
    axes = sum(dim > 1 for dim in tensor.shape)
    role = (Role.SCALAR, Role.VECTOR, Role.MATRIX)[min(axes, 2)]
    if not 0 < tensor.size <= _MOST_INSPECTED:
        return State(role=role)
    values = np.concatenate(list(tensor.chunks()))
    if (region := payload.stored(tensor)) is not None:
        # Reading a few bytes maps pages ahead of them too, which add up over many layers.
        release(region.buffer, region.start, region.end + _MAPPED_AHEAD)
    values = values[np.isfinite(values)]
    beyond = values[np.abs(values) > LARGEST]
    if len(beyond) and ((beyond <= _MASK) | (beyond >= _NO_LIMIT)).all():
        return State(role=Role.MASK if beyond.min() < 0 else role)
    if len(beyond) or 0 < np.abs(values).max(initial=0) < SMALLEST_NORMAL:
        return State(Span.WIDE, role)
    return State(role=role)


def half_slots(
    node: Node, schema: OpSchema, inputs: Sequence[Value | None], outputs: Sequence[Value | None]
) -> tuple[list[int], list[int]] | None:
    """The float32 inputs and outputs that are float16 if the node is. None if it cannot be.

    An omitted input or output is None.
    """
    variables: dict[str, list[int]] = {}
    for slot, value in enumerate(inputs):
        if value is not None:
            formal = schema.input_at(slot)
            if (
                formal is None
                or not formal.homogeneous
                or value.kind != "tensor"
                or not value.dtype
            ):
                return None
            if value.dtype == DataType.FLOAT and DataType.FLOAT16 in formal.dtypes:
                variables.setdefault(formal.type, []).append(slot)
    made = []
    for slot, value in enumerate(outputs):
        if value is not None:
            formal = schema.output_at(slot)
            if (
                formal is None
                or not formal.homogeneous
                or value.kind != "tensor"
                or not value.dtype
            ):
                return None
            if formal.type in variables or (
                node.op_type == "Cast" and value.dtype == DataType.FLOAT
            ):
                made.append(slot)
            elif value.dtype == DataType.FLOAT:
                return None  # its type comes from an attribute, or from a rule of this operator's
    if not variables or node.op_type == "BitCast":
        return None
    return sorted(slot for slots in variables.values() for slot in slots), made


def runs_in_half(node: Node, inputs: Sequence[State]) -> bool:
    """Whether a node that can compute in float16 should. `inputs` are those that would change."""
    spans, roles = {state.span for state in inputs}, {state.role for state in inputs}
    if node.op_type == "Mul" and Role.MASK in roles and spans <= {Span.WHOLE, Span.ORDINARY}:
        return True  # the other factor is zeros and ones
    if not spans.isdisjoint(_OUT_OF_RANGE) or _widens(node, inputs) or node.op_type in _COUNTING:
        return False
    if any(state.half for state in inputs) or roles & {Role.MATRIX, Role.MASK}:
        return True
    return {Role.VECTOR, Role.COMPUTED} <= roles


def output_span(node: Node, inputs: Sequence[State], first: Value | None) -> Span:
    """The span of a node's float32 outputs, from its float32 inputs and its first input's type."""
    op_type, spans = node.op_type, [state.span for state in inputs]
    if op_type in _BOUNDED:
        return Span.BOUNDED
    if op_type in _NARROWING or (op_type in _PRODUCTS and Role.MATRIX in {s.role for s in inputs}):
        return Span.ORDINARY
    if op_type in _COUNTING or (
        op_type.startswith("Cast") and first and first.dtype in _WIDE_TYPES
    ):
        return Span.WHOLE
    if op_type == "CastLike":
        return spans[0] if len(spans) == 2 else Span.ORDINARY
    divides = op_type == "Div" and len(inputs) == 2 and inputs[1].role is Role.COMPUTED
    if op_type == "Reciprocal" or (divides and inputs[0].role is Role.SCALAR):
        return Span.INVERSE
    if divides and spans[1] in _OUT_OF_RANGE:
        return Span.WHOLE if spans[0] is Span.WHOLE else Span.ORDINARY
    if op_type == "Mul" and spans.count(Span.INVERSE) == 1 and Span.WHOLE not in spans:
        other = inputs[spans[0] is Span.INVERSE] if len(inputs) == 2 else inputs[0]
        return Span.ORDINARY if other.role is Role.COMPUTED else Span.WIDE
    if _widens(node, inputs) or Span.WIDE in spans or Span.INVERSE in spans:
        return Span.WIDE
    if any(state.role is Role.MASK for state in inputs):
        return Span.WIDE  # a mask that no float16 node has clamped
    if Span.WHOLE in spans and not any(state.half for state in inputs):
        return Span.WHOLE
    return Span.ORDINARY


def _widens(node: Node, inputs: Sequence[State]) -> bool:
    op_type = node.op_type
    if op_type == "Pow" or (op_type == "Mul" and len(set(node.inputs)) == 1):
        return bool(inputs) and inputs[0].span is not Span.BOUNDED
    is_inverse = op_type == "Div" and [s.role for s in inputs] == [Role.SCALAR, Role.COMPUTED]
    return op_type in _WIDENING or op_type == "Reciprocal" or is_inverse
