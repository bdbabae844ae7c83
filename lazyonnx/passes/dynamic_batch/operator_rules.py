"""The axes along which each operator treats every slice by itself.

Such an axis is *parallel*: reorder or repeat the slices of the inputs along it, and the same
happens to the outputs. That is what the sample index needs. For `MatMul(a[2,3,4], b[2,4,5])`:

    axis 0 of a and of b    is axis 0 of the output
    axis 1 of a             is axis 1, if all samples share b
    axis 2 of b             is axis 2, if all samples share a

An operator that is not listed here has no such axis.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...infer import BodyTypes, Value
from ...infer.call import NotKnownError
from ...infer.operators import MALFORMED
from ...infer.ordering import equal
from ...infer.values import Shape
from ...ir.node import Node
from ...ir.opsets import domain_of
from ...schema import find_schema
from ...schema.attributes import attribute_of

RECURRENT = ("GRU", "LSTM", "RNN")
UNDECIDED: tuple[type[Exception], ...] = (NotKnownError, *MALFORMED)
"""What a rule raises for what inference does not know, or for an invalid node."""
TO_THE_END = 2**31 - 1


class ParallelAxis(NamedTuple):
    inputs: Mapping[int, int]
    """The axis in each input that has it. Below 0, it lies in front of those that the input has."""
    outputs: Sequence[int]
    """The axis in each output."""
    broadcast: Collection[int] = ()
    """The inputs that may have a dim of 1 there, or none."""
    entry: tuple[int, int, int | None] | None = None
    """Where an input spells out this axis's size: its slot, the position in it, and a number that
    suits every batch. Without a number, the size has to grow with the batch."""


class TypedNode:
    """A node of the old model with its types. To ask for what is not known raises NotKnownError."""

    def __init__(self, node: Node, types: BodyTypes, opset: int) -> None:
        self.node, self.types, self.opset = node, types, opset
        self.slots = [slot for slot, name in enumerate(node.inputs) if name]

    def shape(self, slot: int = 0) -> Shape:
        return _known(shape_of(self.types.named(self.node.inputs[slot])))

    def rank(self, slot: int = 0) -> int:
        return len(self.shape(slot))

    def output_shape(self, slot: int = 0) -> Shape:
        return _known(shape_of(self.types.named(self.node.outputs[slot])))

    def attribute(self, name: str, default: Any = None) -> Any:
        schema = find_schema(domain_of(self.node), self.node.op_type, self.opset)
        return attribute_of(self.node, name, default, schema)

    def axis(self, default: int = 0) -> int:
        return int(self.attribute("axis", default)) % self.rank()

    def entries(self, slot: int, name: str = "") -> Sequence[Any]:
        """A small input, or the attribute that it was in older opsets. Empty if omitted."""
        if slot not in self.slots:
            return self.attribute(name) or ()
        return _known(self.types[self.node.inputs[slot]].contents)

    def axes(self, slot: int, rank: int | None = None) -> list[int]:
        """The `axes` input or attribute, counted from the front."""
        axes = self.entries(slot, "axes")
        if not all(isinstance(axis, int) for axis in axes):
            raise NotKnownError
        return [axis % (rank or self.rank()) for axis in axes]

    def size(self, parallel: ParallelAxis) -> Any:
        """The old size of a parallel axis."""
        slot = next(slot for slot, name in enumerate(self.node.outputs) if name)
        return self.output_shape(slot)[parallel.outputs[slot]]

    def dim(self, parallel: ParallelAxis, slot: int) -> Any:
        """The size that one input has along a parallel axis."""
        axis = parallel.inputs[slot]
        return self.shape(slot)[axis] if axis >= 0 else 1

    def parallel_axes(self) -> list[ParallelAxis]:
        """Those that the operator's rule gives and that the shapes bear out."""
        if self.node.op_type not in _RULES:
            raise NotKnownError
        return [each for each in _RULES[self.node.op_type](self) if self._fits(each)]

    def _fits(self, parallel: ParallelAxis) -> bool:
        for slot, name in enumerate(self.node.outputs):
            if name and slot >= len(parallel.outputs):
                return False
            if name and parallel.outputs[slot] >= len(self.output_shape(slot)):
                return False
        size = self.size(parallel)
        for slot in parallel.inputs.keys() & self.slots:
            if parallel.inputs[slot] >= self.rank(slot):
                return False
            dim = self.dim(parallel, slot)
            differs = None not in (dim, size) and equal(dim, size) is False
            if differs and not (dim == 1 and slot in parallel.broadcast):
                return False
        return True


def shape_of(value: Value) -> Shape | None:
    """The shape of a tensor, or of those in a sequence or an optional."""
    return shape_of(value.element) if value.element else value.shape


def _known(value: Shape | None) -> Shape:
    if value is None:
        raise NotKnownError
    return value


Axes = Iterator[ParallelAxis]
_Rule = Callable[[TypedNode], Axes]
_RULES: dict[str, _Rule] = {}


def _rule(op_types: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _all_but(node: TypedNode, excluded: Collection[int], slots: Iterable[int] = (0,)) -> Axes:
    """The other axes, where they have one number in the inputs at `slots` and in all outputs."""
    for axis in range(len(node.output_shape())):
        if axis not in excluded:
            yield ParallelAxis(dict.fromkeys(slots, axis), [axis] * len(node.node.outputs))


def _aligned(node: TypedNode, slots: Iterable[int], axis: int, rank: int) -> dict[int, int]:
    """An axis of a result of `rank`, in inputs that are broadcast to it."""
    return {slot: axis - rank + node.rank(slot) for slot in slots if slot in node.slots}


def _dropping(node: TypedNode, dropped: Collection[int]) -> Axes:
    kept = [axis for axis in range(node.rank()) if axis not in dropped]
    return (ParallelAxis({0: axis}, [at]) for at, axis in enumerate(kept))


def _inserting(node: TypedNode, added: Collection[int]) -> Axes:
    kept = [axis for axis in range(len(node.output_shape())) if axis not in added]
    return (ParallelAxis({0: at}, [axis]) for at, axis in enumerate(kept))


def _batch_first(
    slots: Iterable[int], outputs: int = 1, broadcast: Collection[int] = ()
) -> ParallelAxis:
    """Axis 0 of the inputs at `slots` and of the first outputs. Samples share the other inputs."""
    return ParallelAxis(dict.fromkeys(slots, 0), [0] * outputs, broadcast)


@_rule(
    """AveragePool Col2Im Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool
    GlobalLpPool GlobalMaxPool GroupNormalization ImageScaler InstanceNormalization LRN LpPool
    MaxPool Multinomial QLinearConv STFT SpaceToDepth"""
)
def by_sample(_: TypedNode) -> Axes:
    yield _batch_first([0])


# Operators that have the batch in several inputs.
_BATCH_AXIS = {
    "DeformConv": _batch_first([0, 2, 4]),
    "EmbedLayerNormalization": _batch_first([0, 1, 7, 8], outputs=3, broadcast=[8]),
    "FusedConv": _batch_first([0, 3]),
    "GridSample": _batch_first([0, 1]),
    "GroupQueryAttention": _batch_first([0, 1, 2, 3, 4, 5, 9, 10], outputs=4, broadcast=[10]),
    "MultiHeadAttention": _batch_first([0, 1, 2, 4, 5, 6, 7], outputs=4, broadcast=[5]),
    "NegativeLogLikelihoodLoss": _batch_first([0, 1], outputs=2),
    "SoftmaxCrossEntropyLoss": _batch_first([0, 1], outputs=2),
    "TensorScatter": _batch_first([0, 1, 2]),
}


@_rule(" ".join(_BATCH_AXIS))
def batch_axis(node: TypedNode) -> Axes:
    yield _BATCH_AXIS[node.node.op_type]


@_rule(" ".join(RECURRENT))
def recurrent(node: TypedNode) -> Axes:
    """Input 4 has the lengths of the sequences, and 5 and 6 the states."""
    if node.attribute("layout"):
        yield _batch_first([0, 4, 5, 6], outputs=3)
    else:
        yield ParallelAxis({0: 1, 4: 0, 5: 1, 6: 1}, [2, 1, 1])


@_rule("Attention")
def attention(node: TypedNode) -> Axes:
    if domain_of(node.node):  # the past and the present stack keys and values along axis 0
        yield ParallelAxis({0: 0, 3: 0, 4: 1, 5: 0}, [0, 1], broadcast=[5])
    else:  # the mask is broadcast to rank 4
        inputs = dict.fromkeys([0, 1, 2, 4, 5, 6], 0) | _aligned(node, [3], 0, 4)
        yield ParallelAxis(inputs, [0] * 4, broadcast=[3])


@_rule("RotaryEmbedding")
def rotary_embedding(node: TypedNode) -> Axes:
    if domain_of(node.node):  # a lone position is an offset for all samples
        yield _batch_first([0, 1] if node.rank(1) == 2 else [0])
    else:  # without positions, each sample has its own sines and cosines
        yield _batch_first([0, 3] if 3 in node.slots else [0, 1, 2])


@_rule("AffineGrid")
def affine_grid(_: TypedNode) -> Axes:
    yield ParallelAxis({0: 0}, [0], entry=(1, 0, None))


@_rule("BatchNormalization")
def batch_normalization(node: TypedNode) -> Axes:
    """Before opset 14, further outputs were what asked for training."""
    if not node.attribute("training_mode") and not any(node.node.outputs[1:]):
        yield from _all_but(node, [1] if node.attribute("spatial", 1) else range(1, node.rank()))


@_rule(
    """BiasSplitGelu Imputer LinearClassifier LinearRegressor MatMulNBits Normalizer SVMClassifier
    SVMRegressor Scaler TfIdfVectorizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"""
)
def by_row(node: TypedNode) -> Axes:
    return _all_but(node, [node.rank() - 1] if node.rank() > 1 else [0, 1])


@_rule(
    """Abs Acos Acosh Affine Asin Asinh Atan Atanh Bernoulli BiasGelu Binarizer BitCast BitwiseNot
    Cast CastLike CategoryMapper Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Expm1 FastGelu Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LabelEncoder LeakyRelu Log Log1p Mish Neg Not
    OneHotEncoder Optional OptionalGetElement QuickGelu RandomNormalLike RandomUniformLike
    Reciprocal RegexFullMatch Relu Round Selu SequenceAt SequenceErase Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
def elementwise(node: TypedNode) -> Axes:
    """BiasGelu and FastGelu add a vector along the last axis."""
    biased = node.node.op_type.endswith("Gelu") and 1 in node.slots
    return _all_but(node, [node.rank() - biased])


@_rule(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or PRelu Pow StringConcat Sub Sum SwiGLU Where Xor"""
)
def broadcasting(node: TypedNode) -> Axes:
    op_type, rank = node.node.op_type, len(node.output_shape())
    broadcast = node.slots
    if op_type == "PRelu" or node.attribute("broadcast"):
        broadcast = [1]
    elif node.opset < (8 if op_type in ("Max", "Mean", "Min", "Sum") else 7):
        broadcast = []
    for axis in range(rank):
        inputs = _aligned(node, node.slots, axis, rank)
        if (start := node.attribute("axis")) is not None:  # before opset 7
            inputs[1] = axis - start
        yield ParallelAxis(inputs, [axis], broadcast)


@_rule("DequantizeLinear QuantizeLinear")
def quantize(node: TypedNode) -> Axes:
    """The scale is one number, one for each slice along the axis, or one for each block."""
    if node.shape(1) in ((), (1,)):
        return _all_but(node, [])
    return _all_but(node, [node.axis(1)], node.slots if node.rank(1) > 1 else [0])


@_rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def normalize_from_axis(node: TypedNode) -> Axes:
    for axis in range(node.axis(-1)):
        inputs = _aligned(node, node.slots, axis, node.rank())
        yield ParallelAxis(inputs, [axis] * 3, node.slots[1:])


@_rule("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def add_and_normalize(node: TypedNode) -> Axes:
    """Only the skip input broadcasts. The scale and the biases must stay vectors."""
    yield ParallelAxis(_aligned(node, [0, 1], 0, node.rank()), [0] * 4, [1])


@_rule("Hardmax LogSoftmax Softmax")
def softmax(node: TypedNode) -> Axes:
    return _all_but(node, range(node.axis(), node.rank()) if node.opset < 13 else [node.axis()])


@_rule("LpNormalization Split TopK")
def along_axis(node: TypedNode) -> Axes:
    return _all_but(node, [node.axis()])


@_rule("Compress")
def compress(node: TypedNode) -> Axes:
    return iter(()) if node.attribute("axis") is None else along_axis(node)


@_rule("CumProd CumSum")
def running(node: TypedNode) -> Axes:
    return _all_but(node, node.axes(1))


@_rule("Det Trilu")
def by_matrix(node: TypedNode) -> Axes:
    return _all_but(node, range(node.rank() - 2, node.rank()))


@_rule(
    """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
)
def reduce(node: TypedNode) -> Axes:
    axes = [node.axis()] if node.node.op_type.startswith("Arg") else node.axes(1)
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = [*range(node.rank())]
    return _all_but(node, axes) if node.attribute("keepdims") else _dropping(node, axes)


@_rule("Squeeze")
def squeeze(node: TypedNode) -> Axes:
    axes = node.axes(1)
    return _dropping(node, axes) if axes else iter(())


@_rule("Unsqueeze")
def unsqueeze(node: TypedNode) -> Axes:
    return _inserting(node, node.axes(1, len(node.output_shape())))


@_rule("OneHot")
def one_hot(node: TypedNode) -> Axes:
    return _inserting(node, [node.attribute("axis") % (node.rank() + 1)])


@_rule("Transpose")
def transpose(node: TypedNode) -> Axes:
    order = node.attribute("perm") or range(node.rank())[::-1]
    return (ParallelAxis({0: axis}, [at]) for at, axis in enumerate(order))


@_rule("Concat")
def concat(node: TypedNode) -> Axes:
    return _all_but(node, [node.axis(1)], node.slots)


@_rule("SequenceConstruct SequenceInsert")
def collect(node: TypedNode) -> Axes:
    return _all_but(node, [], [0, 1] if node.node.op_type == "SequenceInsert" else node.slots)


@_rule("SplitToSequence")
def split_to_sequence(node: TypedNode) -> Axes:
    keeps = len(node.output_shape()) == node.rank()
    return along_axis(node) if keeps else _dropping(node, [node.axis()])


@_rule("ConcatFromSequence")
def concat_from_sequence(node: TypedNode) -> Axes:
    return one_hot(node) if node.attribute("new_axis") else along_axis(node)


@_rule("Tile")
def tile(node: TypedNode) -> Axes:
    return _all_but(node, [axis for axis, times in enumerate(node.entries(1)) if times != 1])


@_rule("Pad")
def pad(node: TypedNode) -> Axes:
    axes = node.axes(3) or [*range(node.rank())]
    pairs = zip(axes * 2, node.entries(1, "pads"), strict=True)
    return _all_but(node, [axis for axis, size in pairs if size != 0])


@_rule("Expand")
def expand(node: TypedNode) -> Axes:
    rank, (length,) = len(node.output_shape()), node.shape(1)
    for axis in range(rank):
        at = axis - rank + length
        entry = (1, at, 1) if at >= 0 else None
        yield ParallelAxis(_aligned(node, [0], axis, rank), [axis], [0], entry)


@_rule("Slice")
def slice_(node: TypedNode) -> Axes:
    """An axis that is taken whole, as in `x[0:1]` of one sample, gets an end that has no limit."""
    axes = node.axes(3) or range(
        node.shape(1)[0] if 1 in node.slots else len(node.attribute("ends"))
    )
    for parallel in _all_but(node, []):
        axis = parallel.inputs[0]
        if axis not in axes:
            yield parallel
        elif node.shape()[axis] == node.output_shape()[axis]:
            at = axes.index(axis)
            step = node.entries(4)[at] if 4 in node.slots else 1
            if node.entries(1, "starts")[at] != 0 or step != 1:
                continue
            end = node.entries(2, "ends")[at]
            if isinstance(end, int) and end >= TO_THE_END:
                yield parallel
            elif 2 in node.slots:
                yield parallel._replace(entry=(2, at, TO_THE_END))


@_rule("Resize Upsample")
def resize(node: TypedNode) -> Axes:
    mode = node.attribute("coordinate_transformation_mode")
    if mode == "tf_crop_and_resize":
        return
    if mode == "tf_half_pixel_for_nn" and "ceil" in node.attribute("nearest_mode"):
        return
    axes = [axis % node.rank() for axis in node.attribute("axes") or range(node.rank())]
    stretches = node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    for parallel in _all_but(node, []):
        axis = parallel.inputs[0]
        if axis not in axes:
            yield parallel
        elif 3 not in node.slots:
            if node.entries(2 if node.opset > 10 else 1, "scales")[axes.index(axis)] == 1:
                yield parallel
        elif stretches and node.shape()[axis] == node.output_shape()[axis]:
            yield parallel._replace(entry=(3, axes.index(axis), None))


@_rule("Gather")
def gather(node: TypedNode) -> Axes:
    axis, added = node.axis(), node.rank(1)
    yield from (ParallelAxis({1: at}, [axis + at]) for at in range(added))
    yield from (ParallelAxis({0: at}, [at]) for at in range(axis))
    yield from (ParallelAxis({0: at}, [at + added - 1]) for at in range(axis + 1, node.rank()))


@_rule("GatherBlockQuantized")
def gather_quantized(node: TypedNode) -> Axes:
    axis = node.attribute("gather_axis", 0) % node.rank()
    return (ParallelAxis({1: at}, [axis + at]) for at in range(node.rank(1)))


@_rule("ArrayFeatureExtractor")
def extract_features(node: TypedNode) -> Axes:
    """Either the same columns of each row, or a constant's entry for each sample."""
    yield from by_row(node)
    yield ParallelAxis({1: 0}, [max(node.rank() - 1, 1)])


@_rule("GatherElements Scatter ScatterElements")
def by_element(node: TypedNode) -> Axes:
    """Indices may be shorter than the data along any axis, and then reach only its start."""
    shorter = [at for at, dim in enumerate(node.shape()) if dim != node.shape(1)[at]]
    yield from _all_but(node, [node.axis(), *shorter], node.slots)
    if node.node.op_type == "GatherElements":
        yield ParallelAxis({1: node.axis()}, [node.axis()])


@_rule("GatherND")
def gather_nd(node: TypedNode) -> Axes:
    both, leading = node.attribute("batch_dims", 0), node.rank(1) - 1
    yield from (ParallelAxis({0: at, 1: at}, [at]) for at in range(both))
    yield from (ParallelAxis({1: at}, [at]) for at in range(both, leading))
    for at, axis in enumerate(range(both + node.shape(1)[-1], node.rank()), leading):
        yield ParallelAxis({0: axis}, [at])


@_rule("ScatterND")
def scatter_nd(node: TypedNode) -> Axes:
    for at, axis in enumerate(range(node.shape(1)[-1], node.rank()), node.rank(1) - 1):
        yield ParallelAxis({0: axis, 2: at}, [axis])


@_rule("MatMul MatMulInteger QLinearMatMul")
def matmul(node: TypedNode) -> Axes:
    a, b = 0, 3 if node.node.op_type == "QLinearMatMul" else 1
    # A zero point or a scale for each row or column would not follow its matrix.
    of_a, of_b = ((2,), (3,)) if b == 1 else ((1, 2), (4, 5))
    fixed = {
        matrix
        for matrix, slots in ((a, of_a), (b, of_b))
        if any(slot in node.slots and node.shape(slot) not in ((), (1,)) for slot in slots)
    }
    rank = max(node.rank(a), node.rank(b))
    # A vector does not broadcast: with axes in front, it would be a matrix.
    matrices = [slot for slot in (a, b) if node.rank(slot) > 1]
    found = [
        ParallelAxis(_aligned(node, matrices, axis, rank), [axis], matrices)
        for axis in range(rank - 2)
    ]
    if node.rank(a) > 1:
        found.append(ParallelAxis({a: node.rank(a) - 2}, [rank - 2]))
    if node.rank(b) > 1:
        found.append(ParallelAxis({b: node.rank(b) - 1}, [len(node.output_shape()) - 1]))
    return (each for each in found if all(each.inputs.get(slot, -1) < 0 for slot in fixed))


@_rule("FusedGemm Gemm")
def gemm(node: TypedNode) -> Axes:
    rows, columns = int(bool(node.attribute("transA"))), int(not node.attribute("transB"))
    yield ParallelAxis({0: rows, **_aligned(node, [2], 0, 2)}, [0], [2])
    yield ParallelAxis({1: columns, **_aligned(node, [2], 1, 2)}, [1], [2])


@_rule("Einsum")
def einsum(node: TypedNode) -> Axes:
    """Each label of the result that no input repeats. An ellipsis's axes get numbers as labels."""

    def labels(term: str, rank: int) -> list[str | int]:
        before, dots, after = term.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    given, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [labels(term, node.rank(slot)) for slot, term in enumerate(given.split(","))]
    for axis, label in enumerate(labels(result, len(node.output_shape()))):
        if all(term.count(label) < 2 for term in terms):
            inputs = {slot: term.index(label) for slot, term in enumerate(terms) if label in term}
            yield ParallelAxis(inputs, [axis], inputs)
