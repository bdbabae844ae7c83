"""Decides which nodes compute in float16.

Half precision starts at the weights and spreads to the nodes that read its values. What is computed
from the inputs alone, such as positions and sizes, stays in float32. So does whatever
reads a value that float16 may not hold, until a node brings that back into range.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ...infer import Value
from ...ir.datatype import DataType
from ...ir.node import Node
from ...ir.tensor import Tensor
from ...ir.values import payload
from ...ir.values.computed import value_pieces
from ...schema import OpSchema, Parameter
from ...storage.maps import release
from ...wire.bulk import Array
from .float16_values import LARGEST, SMALLEST_NORMAL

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
_LIMITING = frozenset(("Clip", "Min", "Max"))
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
    LIMIT = auto()
    """Stored, with numbers so large that they stand for infinity."""


class State(NamedTuple):
    """A float32 value of the original model."""

    span: Span = Span.ORDINARY
    role: Role = Role.COMPUTED
    half: bool = False
    """Whether its node gives it as float16."""


_OUT_OF_RANGE = (Span.WHOLE, Span.WIDE, Span.INVERSE)


def stored_state(tensor: Tensor) -> State:
    """The state of a float32 weight. A large one is judged by its first elements."""
    axes = sum(dim > 1 for dim in tensor.shape)
    role = (Role.SCALAR, Role.VECTOR, Role.MATRIX)[min(axes, 2)]
    if not tensor.size:
        return State(role=role)
    values = np.concatenate(list(value_pieces(tensor, 0, min(tensor.size, _MOST_INSPECTED))))
    if (region := payload.stored(tensor)) is not None:
        # Reading a few bytes maps pages ahead of them too, which add up over many layers.
        release(region.buffer, region.start, region.start + _MAPPED_AHEAD)
    values = values[np.isfinite(values)]
    beyond = values[np.abs(values) > LARGEST]
    if len(beyond) and ((beyond <= _MASK) | (beyond >= _NO_LIMIT)).all():
        return State(role=Role.MASK if beyond.min() < 0 else Role.LIMIT)
    if len(beyond):
        return State(Span.WIDE, role)
    # The first rows may be unused ones, so all of a weight must be tiny.
    if values.any() and _is_tiny(values) and all(map(_is_tiny, value_pieces(tensor))):
        return State(Span.WIDE, role)
    if (values == np.rint(values)).all() and (values != values.astype(np.float16)).any():
        return State(Span.WHOLE, role)
    return State(role=role)


def _is_tiny(values: Array) -> bool:
    return not (np.abs(values[np.isfinite(values)]) >= SMALLEST_NORMAL).any()


def half_slots(
    node: Node, schema: OpSchema, inputs: Sequence[Value | None], outputs: Sequence[Value | None]
) -> tuple[list[int], list[int]] | None:
    """The float32 inputs and outputs that are float16 if the node is. None if it cannot be.

    An omitted input or output is None.
    """
    given, results = _formals(inputs, schema.input_at), _formals(outputs, schema.output_at)
    if given is None or results is None:
        return None
    variables: dict[str, list[int]] = {}
    for slot, dtype, formal in given:
        if dtype == DataType.FLOAT and DataType.FLOAT16 in formal.dtypes:
            variables.setdefault(formal.type, []).append(slot)
    made = []
    for slot, dtype, formal in results:
        if formal.type in variables or (node.op_type == "Cast" and dtype == DataType.FLOAT):
            made.append(slot)
        elif dtype == DataType.FLOAT:
            return None  # its type comes from an attribute, or from a rule of this operator's
    if not variables or node.op_type == "BitCast":
        return None
    return sorted(slot for slots in variables.values() for slot in slots), made


def _formals(
    values: Sequence[Value | None], formal_at: Callable[[int], Parameter | None]
) -> list[tuple[int, DataType, Parameter]] | None:
    """Each value's slot, element type and parameter. None unless all are tensors of known types."""
    found = []
    for slot, value in enumerate(values):
        if value is not None:
            formal = formal_at(slot)
            if not (formal and formal.homogeneous and value.kind == "tensor" and value.dtype):
                return None
            found.append((slot, DataType(value.dtype), formal))
    return found


def runs_in_half(node: Node, inputs: Sequence[State]) -> bool:
    """Whether a node that can compute in float16 should. `inputs` are those that would change."""
    spans, roles = {state.span for state in inputs}, {state.role for state in inputs}
    half = any(state.half for state in inputs)
    if node.op_type == "Mul" and Role.MASK in roles:
        # A factor that comes from the inputs alone is zeros and ones. Any other needs the number.
        return not half and spans <= {Span.WHOLE, Span.ORDINARY}
    if Role.LIMIT in roles and node.op_type not in _LIMITING:
        return False
    if Role.MASK in roles and node.op_type == "Div":
        return False
    if not spans.isdisjoint(_OUT_OF_RANGE) or _widens(node, inputs) or node.op_type in _COUNTING:
        return False
    if half or roles & {Role.MATRIX, Role.MASK}:
        return True
    return {Role.VECTOR, Role.COMPUTED} <= roles


def output_span(node: Node, inputs: Sequence[State], first: Value | None) -> Span:
    """The span of a node's float32 outputs, from its float32 inputs and its first input's type."""
    op_type, spans = node.op_type, [state.span for state in inputs]
    if op_type in _BOUNDED:
        return Span.BOUNDED
    if op_type in _NARROWING or (op_type in _PRODUCTS and any(map(_is_layer, inputs))):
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
    if op_type not in _LIMITING and any(state.role is Role.LIMIT for state in inputs):
        return Span.WIDE
    if Span.WHOLE in spans and not any(state.half for state in inputs):
        return Span.WHOLE
    return Span.ORDINARY


def _is_layer(state: State) -> bool:
    return state.role is Role.MATRIX and state.span is Span.ORDINARY


def _widens(node: Node, inputs: Sequence[State]) -> bool:
    op_type = node.op_type
    if op_type == "Pow" or (op_type == "Mul" and len(set(node.inputs)) == 1):
        return bool(inputs) and inputs[0].span is not Span.BOUNDED
    is_inverse = op_type == "Div" and [s.role for s in inputs] == [Role.SCALAR, Role.COMPUTED]
    return op_type in _WIDENING or op_type == "Reciprocal" or is_inverse
