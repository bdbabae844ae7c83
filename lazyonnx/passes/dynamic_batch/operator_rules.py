"""The operators that are known to compute each sample by itself, and on what condition.

Each rule may take for granted what shapes show: that the batch is in the result once, at its old
size. That alone proves nothing, since a Softmax or a flip along the batch keeps the shape too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...infer import Value
from ...infer.call import NotKnownError
from ...infer.dims import Expr
from ...infer.operators import MALFORMED
from ...infer.values import Shape
from ...ir.attribute import Attribute
from ...ir.node import Node
from ...schema import OpSchema
from ...schema.attributes import attribute_of
from .batch_axis import RECURRENT, SHAPE_INPUT, BatchAxes

READING = ("CumProd", "CumSum", "Pad", "Slice")
"""The operators whose rules need the contents of constant inputs."""
_BROADCASTING_TO_FIRST = ("LayerNormalization", "PRelu", "RMSNormalization")


class BatchedNode(NamedTuple):
    """A node, with where its inputs hold the batch."""

    batch: BatchAxes
    node: Node
    schema: OpSchema | None
    inputs: Sequence[Value]
    axes: dict[int, int]
    """For each input that holds the batch, the axis."""

    def rank(self, place: int = 0) -> int:
        if not (shape := self.inputs[place].shape):
            raise NotKnownError
        return len(shape)

    def attribute(self, name: str, default: Any = None) -> Any:
        if isinstance(value := attribute_of(self.node, name, default, self.schema), Attribute):
            raise NotKnownError
        return value

    def integers(self, place: int, name: str) -> Sequence[int]:
        """A constant input, or the attribute that it was in older opsets. Empty if omitted."""
        if not any(self.node.inputs[place : place + 1]):
            return self.attribute(name) or ()
        contents: Any = self.inputs[place].contents
        if contents is None or not all(isinstance(each, int) for each in contents):
            raise NotKnownError
        return [*contents]

    def axis(self, default: int = 0) -> int:
        return int(self.attribute("axis", default)) % self.rank()

    def only_first(self) -> int:
        """The axis of the batch, where only the first input may hold it."""
        if [*self.axes] != [0]:
            raise NotKnownError
        return self.axes[0]


def has_constant_per_sample(node: BatchedNode) -> bool:
    """Whether a slope, scale or bias has an entry for each old sample, which inference allows."""
    quantizes = node.node.op_type in ("DequantizeLinear", "QuantizeLinear")
    if 0 not in node.axes or not (quantizes or node.node.op_type in _BROADCASTING_TO_FIRST):
        return False
    for place, value in enumerate(node.inputs):
        if place not in node.axes and (shape := value.shape):
            per_axis = quantizes and len(shape) == 1
            axis = node.axes[0] - (node.axis(1) if per_axis else node.rank() - len(shape))
            if 0 <= axis < len(shape) and shape[axis] != 1:
                return True
    return False


Rule = Callable[[BatchedNode], bool]
KEEPS_APART: dict[str, Rule] = {}
"""Whether a node keeps the samples apart. A rule raises NotKnownError if it cannot tell."""


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        KEEPS_APART.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


@_rule(
    """Abs Acos Acosh Add Affine And Asin Asinh Atan Atanh Bernoulli BiasGelu Binarizer BitCast
    BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike CategoryMapper Ceil Celu Clip
    Cos Cosh DequantizeLinear Div Dropout Elu Equal Erf Exp Expm1 FastGelu Floor GeGLU Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LabelEncoder LeakyRelu Less
    LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not OneHot OneHotEncoder Or PRelu Pow
    QuantizeLinear QuickGelu RandomNormalLike RandomUniformLike Reciprocal RegexFullMatch Relu Round
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt StringConcat Sub Sum SwiGLU Swish Tan
    Tanh ThresholdedRelu Where Xor"""
)
@_rule(
    """ArgMax ArgMin Concat ConcatFromSequence Det Expand FusedGemm Gemm MatMul MatMulInteger
    MatMulNBits Optional OptionalGetElement QLinearMatMul ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape
    SequenceAt SequenceConstruct SequenceErase SequenceInsert Split SplitToSequence Squeeze Tile
    Transpose Unsqueeze"""
)
def always(_: BatchedNode) -> bool:
    """The first work on each element. The others change the size of any axis they work along."""
    return True


@_rule(
    """AffineGrid Attention AveragePool Col2Im Conv ConvInteger ConvTranspose DeformConv
    DepthToSpace EmbedLayerNormalization FusedConv GlobalAveragePool GlobalLpPool GlobalMaxPool
    GroupNormalization GroupQueryAttention ImageScaler InstanceNormalization LRN LpPool
    MultiHeadAttention Multinomial NegativeLogLikelihoodLoss QLinearConv RotaryEmbedding STFT
    SoftmaxCrossEntropyLoss SpaceToDepth"""
)
def batch_first(node: BatchedNode) -> bool:
    return 0 in node.axes and not any(node.axes.values())


@_rule("MaxPool")
def max_pool(node: BatchedNode) -> bool:
    """Its indices count through the whole batch."""
    return batch_first(node) and not any(node.node.outputs[1:])


@_rule(
    """BiasSplitGelu Imputer LinearClassifier LinearRegressor Normalizer
    SVMClassifier SVMRegressor Scaler SkipLayerNormalization SkipSimplifiedLayerNormalization
    TfIdfVectorizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap"""
)
def by_row(node: BatchedNode) -> bool:
    return batch_first(node) and node.rank() > 1


@_rule("ArrayFeatureExtractor")
def extract_features(node: BatchedNode) -> bool:
    """Either the same columns of each row, or a constant's entry for each sample."""
    return 0 not in node.axes or node.only_first() < node.rank() - 1


@_rule("GridSample TensorScatter")
def all_batch_first(node: BatchedNode) -> bool:
    """These broadcast nothing, so a constant for one sample will not do."""
    return all(node.axes.get(place) == 0 for place, name in enumerate(node.node.inputs) if name)


@_rule("BatchNormalization")
def batch_normalization(node: BatchedNode) -> bool:
    """Before opset 14, further outputs were what asked for training."""
    training = node.attribute("training_mode") or any(node.node.outputs[1:])
    return node.only_first() != 1 and not training


@_rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def from_axis(node: BatchedNode) -> bool:
    return 0 in node.axes and node.axes[0] < node.axis(-1)


@_rule("LpNormalization TopK")
def along_axis(node: BatchedNode) -> bool:
    return node.only_first() != node.axis()


@_rule("Hardmax LogSoftmax Softmax")
def softmax(node: BatchedNode) -> bool:
    return from_axis(node) if node.schema and node.schema.since < 13 else along_axis(node)


@_rule("CumProd CumSum")
def running(node: BatchedNode) -> bool:
    return all(axis % node.rank() != node.only_first() for axis in node.integers(1, "axis"))


@_rule("Gather GatherBlockQuantized")
def gather(node: BatchedNode) -> bool:
    return 0 not in node.axes or node.axes[0] != node.axis()


@_rule("GatherElements Scatter ScatterElements")
def by_element(node: BatchedNode) -> bool:
    """Indices for the old batch would reach only the first samples."""
    if node.node.op_type == "GatherElements" and node.axes == {1: node.axis()}:
        return True
    axes = {node.axes.get(place) for place in range(len(node.inputs))}
    return len(axes) == 1 and node.axis() not in axes


@_rule("GatherND")
def gather_nd(node: BatchedNode) -> bool:
    shared = node.attribute("batch_dims", 0)
    if 0 in node.axes:
        return node.axes.get(1) == node.axes[0] < shared
    return bool(shared <= node.axes[1] < node.rank(1) - 1)


@_rule("Slice")
def slice_(node: BatchedNode) -> bool:
    steps = node.integers(4, "steps")
    pairs = zip(node.integers(3, "axes") or range(len(steps)), steps, strict=False)
    return all(step == 1 for axis, step in pairs if axis % node.rank() == node.only_first())


@_rule("Pad")
def pad(node: BatchedNode) -> bool:
    """To add at one end and take off at the other would shift the samples."""
    axes = [*(node.integers(3, "axes") or range(node.rank()))]
    pairs = zip(axes * 2, node.integers(1, "pads"), strict=False)
    return not any(size for axis, size in pairs if axis % node.rank() == node.only_first())


@_rule("Resize Upsample")
def resize(node: BatchedNode) -> bool:
    node.only_first()
    if node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NotKnownError
    return True


@_rule("Trilu")
def triangle(node: BatchedNode) -> bool:
    return node.only_first() < node.rank() - 2


@_rule("Flatten")
def flatten(node: BatchedNode) -> bool:
    """The batch must be the outer part of the dim that it is merged into."""
    at, axis = node.only_first(), node.attribute("axis", 1)
    axis += node.rank() * (axis < 0)
    in_front = (node.inputs[0].shape or ())[axis if at >= axis else 0 : at]
    return all(node.batch.static(dim) == 1 for dim in in_front)


@_rule("Einsum")
def einsum(node: BatchedNode) -> bool:
    """No input's batch may be summed over."""
    given, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    terms = given.split(",")
    for place, axis in node.axes.items():
        labels = terms[place].replace("...", "." * (node.rank(place) - len(terms[place]) + 3))
        label = labels[axis]
        if label != "." and (label not in result if arrow else given.count(label) > 1):
            return False
    return True


@_rule(" ".join(RECURRENT))
def recurrent(node: BatchedNode) -> bool:
    return bool(node.axes.get(0) == 1 - node.attribute("layout", 0))


@_rule("If Loop")
def conditional(node: BatchedNode) -> bool:
    """One condition and one count serve all samples. The subgraphs are checked by themselves."""
    return node.axes.keys().isdisjoint((0, 1))


@_rule("Scan")
def scan(node: BatchedNode) -> bool:
    count = node.attribute("num_scan_inputs", len(node.inputs))
    axes = node.attribute("scan_input_axes") or [0] * count
    scanned = enumerate(axes, len(node.inputs) - count)
    return not any(
        at in node.axes and node.axes[at] == axis % node.rank(at) for at, axis in scanned
    )


# Finds the nodes that would lose the batch, or compute one sample from others.


_ONLY_LOOKING = ("OptionalHasElement", "SequenceLength", "Shape", "Size")
_RESHAPING = ("Expand", "Flatten", "Reshape")
# The inputs that take the batch size as a size, and not as a number to compute with.
_SIZE_INPUT = {**SHAPE_INPUT, "AffineGrid": 1, "ConstantOfShape": 0, "Tile": 1}
_UNDECIDED: tuple[type[Exception], ...] = (NotKnownError, *MALFORMED)
_NOT_KNOWN = "is not known to keep the samples apart"
_VARYING = "takes shapes that vary, as from call to call; inline the functions first"


def batch_fault(
    batch: BatchAxes,
    node: Node,
    schema: OpSchema | None,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    *,
    nested: bool,
    in_function: bool,
) -> str:
    """Why a node cannot take any batch, as a clause about it, or "".

    A `nested` node runs a subgraph or a function, whose own nodes are checked too.
    """
    op_type = node.op_type
    rule = KEEPS_APART.get(op_type) if schema or not nested else None
    inputs = inputs[:1] if op_type == "CastLike" else inputs
    shapes = [_shape(value) for value in inputs]
    if any(shape and None in shape for shape in shapes):
        return _VARYING
    if op_type in _ONLY_LOOKING:
        return ""
    if in_function and shapes and shapes[0] is None and rule is not always:
        return _VARYING
    # What a nested node passes on is checked inside. A Loop uses its first two inputs itself.
    used = inputs[:2] if op_type == "Loop" else () if nested else inputs
    if _computes_with_size(batch, op_type, used, outputs):
        return "computes with the batch size"
    held = {shape[axis] for shape in shapes if shape for axis in batch.axes(shape)}
    if not (held or nested):
        return ""
    axes = {at: found[0] for at, shape in enumerate(shapes) if (found := batch.axes(shape or ()))}
    batched = BatchedNode(batch, node, schema, inputs, axes)
    try:
        if rule and not rule(batched):
            return "works along the batch"
        if has_constant_per_sample(batched):
            return "takes a constant that only fits the old batch"
    except _UNDECIDED:
        return _NOT_KNOWN
    if op_type in RECURRENT:
        given = {at for at in range(4, len(inputs))[:3] if node.inputs[at]}
        if given.difference(axes, batch.to_repeat(op_type, inputs)):
            return "has a state or lengths for the old batch"
    if op_type == "ZipMap":
        return ""  # it gives a map for each row, and a sequence's length is not inferred
    results = [_shape(value) for value in outputs]
    if None in results:
        return "gives a shape that cannot be inferred"
    dims = [[shape[axis] for axis in batch.axes(shape)] for shape in results if shape]
    if any(len(each) > 1 for each in dims):
        return "pairs samples with each other"
    if nested:
        return ""
    if not any(dims):
        return "loses the batch, or joins it with a constant of the old size"
    if op_type not in _RESHAPING and not all(map(held.issuperset, dims)):
        return "changes the number of samples"
    return "" if rule else _NOT_KNOWN


def _shape(value: Value) -> Shape | None:
    return _shape(value.element) if value.element else value.shape


def _computes_with_size(
    batch: BatchAxes, op_type: str, inputs: Sequence[Value], outputs: Sequence[Value]
) -> bool:
    """Whether the batch size gets into data, as it does in a division by it, or in a Range."""

    def has_size(value: Value) -> bool:
        elements = value.fraction[0] if value.fraction else value.contents or ()
        return any(isinstance(each, Expr) and batch.name in each.symbols for each in elements)

    def followed(value: Value) -> bool:
        return bool(value.fraction) or None not in (value.contents or (None,))

    others = (value for at, value in enumerate(inputs) if at != _SIZE_INPUT.get(op_type))
    return any(map(has_size, others)) and not all(map(followed, outputs))
