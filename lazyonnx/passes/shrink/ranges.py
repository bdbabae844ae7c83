"""What the graph alone shows about the size of each value's numbers.

    x                           FED          a caller may give anything
    h = MatMul(x, w)            UNKNOWN
    v = ReduceMean(Pow(h, 2))   WIDE         squares span twice as many orders of magnitude
    n = Div(h, Sqrt(v))         NORMALIZED
    g = MatMul(n, w)            BOUNDED      by the weights, though maybe above 65,504
    s = Sigmoid(g)              UNIT

An operator without a rule gives UNKNOWN at best, for which every way of shrinking takes care.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum

from ...editor.editor import Editor
from ...graph.index import UNDEFINED
from ...graph.order import topological_order
from ...graph.scopes import Scope, walk
from ...ir.node import Node
from ...ir.opsets import domain_of
from ...ir.tensor import Tensor
from ...ir.values.computed import value_pieces
from .float16_values import SMALLEST_NORMAL, largest_magnitude

CONTRIB = "com.microsoft"


class Range(IntEnum):
    """From the most that is known to the least."""

    UNIT = 1
    """Within about -2 to 2."""
    NORMALIZED = 2
    """At most a few hundred times a unit, and not tiny."""
    BOUNDED = 3
    """Limited by the model's weights, whatever the model is fed."""
    UNKNOWN = 4
    FED = 5
    """Features from the caller that no layer has mixed yet. Each may have units of its own."""
    WIDE = 6
    """Squares or exponentials. The small ones may matter as much as the large ones."""
    INVERSE = 7
    """One over a wide value. To multiply by it is to normalize."""


def operators(standard: str, contrib: str = "") -> frozenset[str]:
    """A set of operators, named as `operator_of` names them."""
    return frozenset([*standard.split(), *(f"{CONTRIB}.{name}" for name in contrib.split())])


def operator_of(node: Node) -> str:
    domain = domain_of(node)
    return sys.intern(f"{domain}.{node.op_type}" if domain else node.op_type)


MOVES = operators(
    """Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather
    GatherElements GatherND DepthToSpace SpaceToDepth MaxPool GlobalMaxPool"""
)
"""These only pick and arrange the elements of their first input."""
ACTIVATIONS = operators(
    """Relu LeakyRelu Elu Selu Gelu HardSwish Mish Swish Abs Neg AveragePool
    GlobalAveragePool Resize Upsample"""
)
"""These give numbers of about the size of their first input's."""
SKIP_NORMS = operators("", "SkipLayerNormalization SkipSimplifiedLayerNormalization")
_NORMS = SKIP_NORMS | operators(
    """LayerNormalization RMSNormalization SimplifiedLayerNormalization InstanceNormalization
    GroupNormalization LpNormalization MeanVarianceNormalization""",
    "SimplifiedLayerNormalization EmbedLayerNormalization GroupNorm",
)
_LIKE_FIRST_INPUT = (MOVES | ACTIVATIONS) | operators(
    "Cast CastLike Dropout Pad Clip PRelu ReduceMean ReduceMax ReduceMin RotaryEmbedding",
    "Gelu FastGelu BiasGelu QuickGelu RotaryEmbedding",
)
_FIXED = {
    **dict.fromkeys(operators("Sigmoid HardSigmoid Tanh Erf Softmax Hardmax Sin Cos"), Range.UNIT),
    **dict.fromkeys(_NORMS | operators("Log"), Range.NORMALIZED),
    **dict.fromkeys(
        operators("LSTM GRU RNN Attention", "Attention MultiHeadAttention GroupQueryAttention"),
        Range.BOUNDED,
    ),
    **dict.fromkeys(operators("Exp Cosh Sinh DFT STFT ReduceL2 ReduceSumSquare"), Range.WIDE),
}
_PRODUCTS = operators("MatMul Gemm Conv ConvTranspose Einsum", "FusedMatMul FusedGemm FusedConv")
_ARITHMETIC = operators("Add Sub Sum Mul Div Pow Reciprocal")

_LARGEST_UNIT, LARGEST_NORMALIZED = 2, 256
_MOST_READ = 1 << 18  # elements; a larger constant is BOUNDED, and need not be read
_MOST_STEPS = 6


class Ranges:
    """The ranges of all the values of a model."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.bodies = {scope.model_path: BodyRanges(self, scope) for scope in walk(editor.model)}
        for body in self.bodies.values():
            body.find_ranges()

    def of(self, scope: Scope) -> BodyRanges:
        return self.bodies[scope.model_path]


class BodyRanges:
    """One graph. Values and nodes are the numbers of its index, so that a node costs few bytes."""

    def __init__(self, ranges: Ranges, scope: Scope) -> None:
        self._all, self.scope, self.index = ranges, scope, scope.index
        self.operators = [*map(operator_of, scope.body.nodes)]
        self._ranges = bytearray(len(self.index.producers))
        """0 for a value that no node computes, until it is asked for."""

    def locate(self, value: int) -> tuple[BodyRanges, int]:
        """The body that defines a value, and the value's number there."""
        if self.index.producer(value) == UNDEFINED:
            name = self.index.names.text(value)
            if (owner := self.scope.owner(name)) is not None:
                body = self._all.of(owner)
                return body, body.index.names.add(name)
        return self, value

    def constant(self, value: int) -> Tensor | None:
        position = self.index.producer(value)
        if position >= 0 and self.operators[position] not in ("Constant", "Identity"):
            return None
        return self._all.editor.constant(self.scope, self.index.names.text(value))

    def range(self, value: int) -> Range:
        body, value = self.locate(value)
        if not body._ranges[value]:
            tensor = body.constant(value)
            body._ranges[value] = Range.FED if tensor is None else _range_of_constant(tensor)
        return Range(body._ranges[value])

    def input_range(self, position: int, slot: int) -> Range:
        return self.range(self.index.node_inputs[position][slot])

    def readers(self, position: int, through: Collection[str]) -> Iterator[int]:
        """The nodes that read a node's result, directly or after a few of some operators."""
        frontier, seen = [position], set[int]()
        for _ in range(_MOST_STEPS):
            values = [value for at in frontier for value in self.index.node_outputs[at][:1]]
            found = {at for value in values if value for at in self.index.consumers(value)} - seen
            yield from found
            seen |= found
            frontier = [at for at in found if self.operators[at] in through]

    def reaches(self, position: int, through: Collection[str], test: Callable[[int], bool]) -> bool:
        return any(map(test, self.readers(position, through)))

    def find_ranges(self) -> None:
        for position in topological_order(self.index):
            operator, inputs = self.operators[position], self.index.node_inputs[position]
            if operator == "Constant":
                continue
            found = self._output_range(operator, inputs) if inputs else Range.UNKNOWN
            for slot, value in enumerate(self.index.node_outputs[position]):
                is_sum = slot > 0 and operator in _NORMS  # or a mean, or a deviation
                self._ranges[value] = Range.UNKNOWN if is_sum else found

    def _output_range(self, operator: str, inputs: Sequence[int]) -> Range:
        if operator in _FIXED:
            return _FIXED[operator]
        if operator in _LIKE_FIRST_INPUT:
            return self.range(inputs[0])
        if operator in _PRODUCTS:
            return self._product_range(inputs[:2])
        if operator == "Where":
            inputs = inputs[1:]
        ranges = [self.range(value) for value in inputs if value] or [Range.UNKNOWN]
        if operator in ("Concat", "Where"):
            return max(ranges)
        if operator in _ARITHMETIC and len(ranges) == len(inputs):
            return self._arithmetic_range(operator, inputs, ranges)
        return max(Range.UNKNOWN, *ranges)

    def _product_range(self, operands: Sequence[int]) -> Range:
        ranges = [self.range(value) for value in operands if self.constant(value) is None]
        if max(ranges, default=Range.UNIT) >= Range.WIDE:
            return Range.WIDE
        # Attention averages its values. Those that are fed are a cache, which the model has made.
        if not ranges or ranges[0] is Range.UNIT or max(ranges) <= Range.BOUNDED:
            return Range.BOUNDED
        return Range.UNKNOWN

    def _arithmetic_range(self, operator: str, inputs: Sequence[int], ranges: list[Range]) -> Range:
        constants = [*map(self.constant, inputs)]
        computed = [each for each, known in zip(ranges, constants, strict=True) if known is None]
        widest, number = max(ranges), single_number(constants[-1])
        if operator == "Pow" or (operator == "Mul" and len({*inputs}) == 1):
            if number is not None and number < 0:
                return Range.INVERSE
            return Range.UNIT if widest is Range.UNIT else Range.WIDE
        if operator == "Reciprocal" or (operator == "Div" and constants[-1] is None):
            if ranges[-1] is not Range.WIDE:
                return max(Range.UNKNOWN, widest)
            if len(computed) == 1:
                return Range.INVERSE
            return _range_over_norm(ranges[0])
        if operator == "Div":
            return max(ranges[0], _range_of_magnitude(1 / abs(number)) if number else Range.BOUNDED)
        if operator == "Mul" and widest is Range.INVERSE and len(computed) == 2:
            return _range_over_norm(min(ranges))
        if len(computed) < 2 or (operator == "Mul" and Range.UNIT in ranges):
            return widest
        return Range.UNKNOWN if widest is Range.FED else max(Range.BOUNDED, widest)


def _range_over_norm(dividend: Range) -> Range:
    """The range of a value over its own norm, as an exporter spells out a normalization."""
    return Range.NORMALIZED if dividend < Range.WIDE else Range.WIDE


def single_number(tensor: Tensor | None) -> float | None:
    if tensor is None or tensor.size != 1 or not (tensor.dtype.is_float or tensor.dtype.is_integer):
        return None
    return float(next(value_pieces(tensor))[0])


def _range_of_constant(tensor: Tensor) -> Range:
    if not tensor.dtype.is_float or tensor.size > _MOST_READ:
        return Range.BOUNDED
    return _range_of_magnitude(largest_magnitude(tensor))


def _range_of_magnitude(largest: float) -> Range:
    if 0 < largest < SMALLEST_NORMAL or not largest <= LARGEST_NORMALIZED:
        return Range.BOUNDED
    return Range.UNIT if largest <= _LARGEST_UNIT else Range.NORMALIZED
