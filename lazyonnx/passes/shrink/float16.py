"""Makes a model's layers compute in float16, and whatever follows them safely.

float16 starts at a layer or a table, and spreads only to nodes that cannot make a number much
larger: those that move elements, activations, a bias, a factor of at most 2. All else reads a Cast
to float32. So norms, residual sums, attention scores, masks and positions are as they were.

A layer is *scaled* unless its input is normalized, its weights are ordinary and it feeds no
residual stream. No element of `x @ w` is larger than the norm of a row of `x` times that of a
column of `w`, so this cannot overflow:

    scale = ReduceL2(x) * factor                # the factor follows from w
    y = Cast(MatMul(Cast(x / scale), w)) * scale

A value keeps its name in the type that its node gives. One Cast serves all who need the other type.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...editor.new_nodes import Draft
from ...graph.constants import Weight, weight_uses
from ...graph.order import topological_order
from ...graph.scopes import NodeRef
from ...ir.datatype import DataType
from ...ir.model import Model
from ...schema.attributes import attribute_of
from .context import EXCLUDED, NEED_PRECISION, OVERRIDABLE, Context
from .float16_values import (
    LARGEST,
    LARGEST_COUNT,
    SMALLEST_NORMAL,
    as_float16,
    largest_magnitude,
    rounds_whole_numbers,
)
from .layers import (
    SHORTEST_CHANNEL,
    Layer,
    build_successor,
    feeds_residual,
    finish_gemm,
    layer_of,
    left_operand,
    makes_angles,
)
from .ranges import (
    ACTIVATIONS,
    LARGEST_NORMALIZED,
    MOVES,
    BodyRanges,
    Range,
    operators,
    single_number,
)

FLOAT, FLOAT16 = DataType.FLOAT, DataType.FLOAT16

_CONVOLUTIONS = operators("Conv ConvTranspose")
_PRODUCTS = _CONVOLUTIONS | operators("MatMul Gemm")
_UNARY = MOVES | ACTIVATIONS | operators("Tanh Erf Sigmoid HardSigmoid")
_AFTER_SOFTMAX = operators("Identity Reshape Cast CastLike Dropout Where Mul")

# Any matrix of this many elements is stored in float16, even for readers that need float32.
_WORTH_A_CAST = 1 << 10
# Without scaling, a column of this norm leaves room for inputs of 64.
_LARGEST_PLAIN_NORM = 1024
_HALF_OF_RANGE = 2.0**15
_OUT_OF_RANGE = "float16 cannot hold"

# Which of a node's inputs are float16.
_NONE, _FIRST, _SECOND, _BOTH = range(0), range(1), range(1, 2), range(2)
# What is known of a value, as bits.
_IS_HALF, _READ_AS_HALF, _READ_AS_FLOAT, _IS_EXCLUDED = 1, 2, 4, 8


class _Product(NamedTuple):
    """A layer whose weight is stored in float16."""

    column_norm: float
    """A limit to the norm of the weights that make one output."""
    rank: int


class _Plan:
    """The choices for one body."""

    def __init__(self, body: BodyRanges) -> None:
        self.flags = bytearray(len(body.index.producers))
        self.products: dict[int, _Product] = {}
        self.scaled: set[int] = set()
        self.half_slots: list[range] = [_NONE] * len(body.operators)
        """For each node, the inputs that it reads as float16."""
        self.renamed: dict[int, str] = {}
        """For a value that is read in both types, its name in the type that its own name lacks."""


def halve(context: Context) -> Model:
    """The model in float16."""
    return _Halver(context).run()


class _Halver:
    def __init__(self, context: Context) -> None:
        self._context, self._editor, self._ranges = context, context.editor, context.ranges
        self._plans = {body: _Plan(body) for body in self._ranges.bodies.values()}

    def run(self) -> Model:
        for weight in self._editor.weights():
            self._choose_storage(weight)
        for body in self._plans:
            for position in topological_order(body.index):
                self._choose_precision(body, position)
        for weight in self._editor.weights():
            self._store(weight)
        for body in self._plans:
            self._add_casts(body)
            for position in range(len(body.operators)):
                self._connect(body, position)
        self._plans.clear()  # `finish` needs the most memory
        return self._editor.finish()

    def _flags(self, body: BodyRanges, value: int, add: int = 0) -> int:
        body, value = body.locate(value)
        self._plans[body].flags[value] |= add
        return self._plans[body].flags[value]

    def _value_of(self, weight: Weight) -> tuple[BodyRanges, int]:
        body = self._ranges.of(weight.scope)
        return body, body.index.names.add(weight.name)

    # Choices.

    def _choose_storage(self, weight: Weight) -> None:
        """Choose for a matrix. A smaller weight follows the nodes that read it."""
        context, tensor = self._context, weight.tensor
        if tensor.dtype in (DataType.DOUBLE, DataType.BFLOAT16):
            context.skip(weight, f"are {tensor.dtype.name}")
        if tensor.dtype != FLOAT or not tensor.size:
            return
        is_matrix = len(tensor.shape) > 1
        # A small constant may be shared by the whole model, and must not exclude all of it.
        if context.exclusion.covers(weight) if is_matrix else context.exclusion.names(weight):
            self._flags(*self._value_of(weight), _IS_EXCLUDED)
            context.skip(weight, EXCLUDED)
        elif weight.overridable:
            context.skip(weight, OVERRIDABLE)
        elif is_matrix and (reason := self._choose_for_matrix(weight)):
            context.skip(weight, reason)

    def _choose_for_matrix(self, weight: Weight) -> str | None:
        """Returns the reason, if a matrix that would gain must stay in float32."""
        tensor = weight.tensor
        layers, others = list[Layer](), list[NodeRef]()
        for use in weight_uses(weight):
            layer = layer_of(self._ranges, weight, use)
            if layer is None or (layer.is_lookup and layer.channel_size(weight) < SHORTEST_CHANNEL):
                others.append(use.consumer)
            else:
                layers.append(layer)
        if not layers and tensor.size < _WORTH_A_CAST:
            return None
        if self._editor.is_output(weight.scope, weight.name):
            return "are outputs"
        if any(layer.needs_exact_weights() for layer in layers):
            return NEED_PRECISION
        if any(makes_angles(self._ranges.of(ref.scope), ref.position) for ref in others):
            return NEED_PRECISION
        largest = largest_magnitude(tensor)
        if largest > LARGEST or 0 < largest < SMALLEST_NORMAL:
            return _OUT_OF_RANGE
        if others and largest > LARGEST_NORMALIZED:
            return "may be positions"
        is_table = any(layer.is_lookup for layer in layers)
        if is_table and largest > LARGEST_COUNT and rounds_whole_numbers(tensor):
            return _OUT_OF_RANGE
        if any(layer.has_uneven_inputs(weight) for layer in layers):
            return "weigh raw features of very different sizes"
        self._flags(*self._value_of(weight), _IS_HALF)
        for layer in filter(_is_product, layers):
            product = _Product(largest * math.sqrt(layer.channel_size(weight)), len(tensor.shape))
            self._plans[layer.body].products[layer.ref.position] = product
        return None

    def _choose_precision(self, body: BodyRanges, position: int) -> None:
        plan, index = self._plans[body], body.index
        inputs = index.node_inputs[position]
        flags = [self._flags(body, value) for value in inputs]
        if self._context.exclusion.has_node(body.scope, position) or any(
            each & _IS_EXCLUDED for each in flags
        ):
            slots = _NONE
        elif position in plan.products:
            slots = self._choose_for_product(body, position)
        else:
            slots = _half_slots(body, position, [bool(each & _IS_HALF) for each in flags])
        plan.half_slots[position] = slots
        for slot, value in enumerate(inputs):
            if value:
                self._flags(body, value, _READ_AS_HALF if slot in slots else _READ_AS_FLOAT)
        if slots and position not in plan.scaled:
            count = 1 if body.operators[position] == "MaxPool" else None  # then come its indices
            for value in filter(None, index.node_outputs[position][:count]):
                plan.flags[value] |= _IS_HALF

    def _choose_for_product(self, body: BodyRanges, position: int) -> range:
        plan, activations = self._plans[body], self._context.report.activations
        inputs = body.index.node_inputs[position]
        if body.range(inputs[0]) >= Range.WIDE:
            activations["float32"] += 1
            return _NONE
        node, input_and_bias = body.index.nodes[position], filter(None, (inputs[0], *inputs[2:]))
        if (
            all(body.range(value) <= Range.NORMALIZED for value in input_and_bias)
            and plan.products[position].column_norm <= _LARGEST_PLAIN_NORM
            and all(attribute_of(node, each, 1) == 1 for each in ("alpha", "beta"))
            and not feeds_residual(body, position)
        ):
            activations["float16"] += 1
            return range(len(inputs))
        activations["scaled float16"] += 1
        plan.scaled.add(position)
        return _SECOND

    # Changes.

    def _store(self, weight: Weight) -> None:
        editor, report = self._editor, self._context.report
        body, value = self._value_of(weight)
        plan = self._plans[body]
        flags = plan.flags[value]
        follows_readers = flags & _READ_AS_HALF and body.range(value) <= Range.NORMALIZED
        if not (flags & _IS_HALF or follows_readers) or not weight.tensor.size:
            return
        report.changed_weights += 1
        halved = as_float16(report.schedule, weight.name, weight.tensor)
        needed_exactly = flags & _READ_AS_FLOAT or editor.is_output(weight.scope, weight.name)
        if flags & _IS_HALF or not needed_exactly:
            editor.replace_weight(weight, halved)
            plan.flags[value] |= _IS_HALF
        else:
            plan.renamed[value] = name = editor.names.like(f"{weight.name}_float16")
            editor.add_weight(weight.scope, halved.replace(name=name))

    def _add_casts(self, body: BodyRanges) -> None:
        editor, plan, scope = self._editor, self._plans[body], body.scope
        declared = {*body.index.value_info}
        for value, flags in enumerate(plan.flags):
            if not flags & (_IS_HALF | _READ_AS_HALF) or value in plan.renamed:
                continue
            name = body.index.names.text(value)
            if flags & _IS_HALF and editor.is_output(scope, name):
                # An output keeps its type, so its node gives the float16 value under a new name.
                plan.renamed[value] = inner = editor.names.like(f"{name}_float16")
                plan.flags[value] &= ~_IS_HALF
                producer = editor.producer(scope, name)
                assert producer is not None
                editor.set_output(producer, producer.node.outputs.index(name), inner)
                editor.insert(scope, _cast(inner, name, FLOAT))
            elif flags & _IS_HALF:
                if value in declared or body.index.with_implicit_uses:
                    editor.declare(scope, name, FLOAT16)
                if flags & _READ_AS_FLOAT:
                    plan.renamed[value] = editor.names.like(f"{name}_float32")
                    editor.insert(scope, _cast(name, plan.renamed[value], FLOAT))
            else:
                plan.renamed[value] = editor.names.like(f"{name}_float16")
                editor.insert(scope, _cast(name, plan.renamed[value], FLOAT16))

    def _connect(self, body: BodyRanges, position: int) -> None:
        """Give a node each of its inputs in the type that it wants."""
        plan, others = self._plans[body], {}
        for slot, value in enumerate(body.index.node_inputs[position]):
            owner, value = body.locate(value)
            is_half = bool(self._plans[owner].flags[value] & _IS_HALF)
            if value and is_half != (slot in plan.half_slots[position]):
                others[slot] = self._plans[owner].renamed[value]
        if others or position in plan.scaled:
            ref = NodeRef(body.scope, position, body.index.nodes[position])
            inputs = [others.get(slot, name) for slot, name in enumerate(ref.node.inputs)]
            if position in plan.scaled:
                self._scale(ref, inputs, plan.products[position])
            else:
                self._editor.update(ref, inputs=inputs)

    def _scale(self, ref: NodeRef, inputs: list[str], product: _Product) -> None:
        b, node = self._editor.builder(ref), ref.node.replace(inputs=inputs)
        is_convolution = node.op_type in _CONVOLUTIONS
        left, right = left_operand(b, node), inputs[1]
        factor = 2.0 ** math.ceil(math.log2(max(1, product.column_norm))) / _HALF_OF_RANGE
        axes = tuple(range(1, product.rank)) if is_convolution else (-1,)
        norm = b.op("ReduceL2", left, axes=axes)
        scale = b.op("Mul", norm, np.array(factor, np.float32))
        scale = b.op("Add", scale, np.array(1e-20, np.float32))  # for a row of zeros
        left = b.op("Cast", b.op("Div", left, scale), to=int(FLOAT16))
        if is_convolution:
            attributes = [*node.attributes.values()]
            result = build_successor(b, node, node.op_type, [left, right], attributes=attributes)
        else:
            if attribute_of(node, "transB", 0):
                right = b.op("Transpose", right, perm=(1, 0))
            result = build_successor(b, node, "MatMul", [left, right])
        result = b.op("Mul", b.op("Cast", result, to=int(FLOAT)), scale)
        bias = ""
        if is_convolution and any(inputs[2:]):
            bias = b.op("Reshape", inputs[2], [-1] + [1] * (product.rank - 2))
        b.commit(finish_gemm(b, node, result, FLOAT, bias))


def _is_product(layer: Layer) -> bool:
    return layer.operator in _PRODUCTS and layer.slot == 1 and layer.dtype == FLOAT


def _cast(source: str, target: str, dtype: DataType) -> Draft:
    return Draft("Cast", [source], [target], attributes={"to": int(dtype)})


def _half_slots(body: BodyRanges, position: int, halves: list[bool]) -> range:
    """The inputs that a node which is no layer reads as float16, given which of them are."""
    operator, inputs = body.operators[position], body.index.node_inputs[position]
    if not any(halves):
        return _NONE
    if operator == "Pad":  # before opset 11, an attribute has the filling
        pads_zeros = not any(inputs[2:3]) and not attribute_of(body.index.nodes[position], "value")
        return _FIRST if halves[0] and pads_zeros else _NONE
    if operator in _UNARY:
        crashes = operator == "Transpose" and _moves_batch_for_product(body, position)
        return _FIRST if halves[0] and not crashes else _NONE
    if operator == "Concat":
        return range(len(inputs)) if all(halves) else _NONE
    if operator == "Clip" and halves[0]:
        limits = [body.range(value) for value in inputs[1:] if value]
        return range(len(inputs)) if all(each <= Range.NORMALIZED for each in limits) else _NONE
    if len(inputs) != 2:
        return _NONE
    other = inputs[1] if halves[0] else inputs[0]
    if operator in ("Add", "Sub"):
        safe = body.constant(other) is not None and body.range(other) <= Range.NORMALIZED
    elif operator in ("Mul", "PRelu"):
        safe = body.range(other) is Range.UNIT or (
            all(halves) and body.range(inputs[0]) is Range.UNIT
        )
    elif operator == "Div":
        divisor = single_number(body.constant(inputs[1]))
        safe = divisor is not None and divisor >= 1 and body.range(inputs[1]) <= Range.NORMALIZED
    else:
        # The weights of attention average its values.
        safe = operator == "MatMul" and halves[1] and body.range(inputs[0]) is Range.UNIT
        safe = safe and _comes_from_softmax(body, inputs[0]) and body.constant(inputs[1]) is None
    return _BOTH if safe else _NONE


def _comes_from_softmax(body: BodyRanges, value: int, steps: int = 4) -> bool:
    position = body.index.producer(value)
    if position < 0 or not steps:
        return False
    if body.operators[position] in _AFTER_SOFTMAX:
        inputs = body.index.node_inputs[position]
        return any(_comes_from_softmax(body, each, steps - 1) for each in inputs)
    return body.operators[position] == "Softmax"


def _moves_batch_for_product(body: BodyRanges, position: int) -> bool:
    """Whether a Transpose moves the first axis back, and a MatMul reads it.

    onnxruntime 1.32 fuses the two across a Cast, and crashes if it does not know the rank.
    """
    order = attribute_of(body.index.nodes[position], "perm")
    if not isinstance(order, tuple) or len(order) < 3 or order[0] != 1:
        return False
    return body.reaches(position, (), lambda at: body.operators[at] == "MatMul")
