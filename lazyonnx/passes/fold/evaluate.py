"""Computes operators on small constants with numpy, where every runtime must get the same bits.

Inference has already found the result's type and shape. Functions such as Exp and Log, and sums of
fractions, are left out: their last bit is the runtime's choice, and a Cast or Floor after them
would turn that into a whole number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ... import ints
from ...errors import LazyOnnxError
from ...graph.constants import overridable_values
from ...graph.index import UNDEFINED
from ...infer import BodyTypes, Expr, Value
from ...ir.constant_node import constant_value, is_constant
from ...ir.datatype import DataType
from ...ir.internals import attribute_list
from ...ir.node import Node
from ...ir.opsets import domain_of

NUMPY_TYPES = {
    DataType[name]: np.dtype({"FLOAT": "f4", "DOUBLE": "f8"}.get(name, name.lower()))
    for name in (
        *("FLOAT16", "FLOAT", "DOUBLE", "BOOL"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
}
_EXACT = 2**24
"""Whole numbers below this are exact as float32, in whatever order they are added."""


class _Call(NamedTuple):
    inputs: Sequence[Any]
    """Arrays, and None for an omitted one."""
    attributes: Mapping[str, Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read_list(self, name: str, index: int) -> Any:
        """A list that older opsets have as an attribute and newer as an input. None if absent."""
        if index < len(self.inputs) and self.inputs[index] is not None:
            return self.inputs[index].reshape(-1).tolist()
        return self.attributes.get(name)


def evaluate(
    op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any], result: Value
) -> Any:
    """The node's output as an array, or None if runtimes may disagree or the node is faulty."""
    assert result.shape is not None
    call = _Call(inputs, attributes, result.shape, NUMPY_TYPES[result.dtype])
    try:
        with np.errstate(all="raise"):
            made = OPERATORS[op_type](call)
            made = None if made is None else np.asarray(made).astype(call.dtype)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
    return made if made is not None and made.shape == call.shape else None


def _elementwise(function: Callable[..., Any]) -> Callable[[_Call], Any]:
    def apply(call: _Call) -> Any:
        # Runtimes may keep more than 16 bits between two nodes, and treat NaN as they like.
        if "broadcast" in call.attributes or any(map(_is_doubtful, call.inputs)):
            return None
        return function(*call.inputs)

    return apply


def _is_doubtful(array: Any) -> bool:
    return bool(array.dtype == np.float16 or np.isnan(array).any())


def _has_negative_zero(array: Any) -> bool:
    return bool(np.signbit(array[array == 0]).any())


def _extreme(pick: Callable[[Any, Any], Any], *arrays: Any) -> Any:
    """Which of two zeros wins is the runtime's choice, and a division after it shows the sign."""
    return None if any(map(_has_negative_zero, arrays)) else reduce(pick, arrays)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _of_whole_numbers(function: Callable[..., Any], call: _Call, count: int) -> Any:
    """`function` of the first `count` inputs, if no step of it can round or overflow."""
    arrays = [array.astype(np.float64) for array in call.inputs[:count]]
    if call.dtype.itemsize < 4 or any((array != np.round(array)).any() for array in arrays):
        return None
    largest = function(*(np.maximum(np.abs(array), 1) for array in arrays))
    return function(*arrays) if (largest < _EXACT).all() else None


def _power(call: _Call) -> Any:
    base, exponent = call.inputs
    if exponent.size == 1 and exponent.item() == 2:
        return None if _is_doubtful(base) else np.broadcast_to(base * base, call.shape)
    return _of_whole_numbers(np.power, call, 2) if (exponent >= 0).all() else None


def _reduction(function: Callable[..., Any], *, rounds: bool) -> Callable[[_Call], Any]:
    def apply(call: _Call) -> Any:
        data, axes = call.inputs[0], tuple(call.read_list("axes", 1) or ()) or None
        if not data.size or (axes is None and call.attributes.get("noop_with_empty_axes")):
            return None

        def reduce_axes(array: Any) -> Any:
            return np.reshape(function(array, axis=axes), call.shape)

        if rounds:
            return _of_whole_numbers(reduce_axes, call, 1)
        return None if _is_doubtful(data) or _has_negative_zero(data) else reduce_axes(data)

    return apply


def _cast(call: _Call) -> Any:
    array = call.inputs[0]
    if call.dtype == np.float16:  # onnxruntime may drop this Cast, and never round
        return array if (array.astype(np.float16) == array).all() else None
    if array.dtype.kind == "f" and call.dtype.kind in "iu":
        limits = np.iinfo(call.dtype)
        return array if all(limits.min <= x <= limits.max for x in array.ravel().tolist()) else None
    return array


def _slice(call: _Call) -> Any:
    array, starts, ends = call.inputs[0], call.read_list("starts", 1), call.read_list("ends", 2)
    axes = call.read_list("axes", 3) or range(len(starts))
    steps = call.read_list("steps", 4) or [1] * len(starts)
    chosen = [slice(None)] * array.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        chosen[axis] = slice(max(start, -array.shape[axis]), end, step)
    return array[tuple(chosen)]


def _range(call: _Call) -> Any:
    start, _, step = (array.item() for array in call.inputs)
    whole = start == int(start) and step == int(step)
    if call.dtype.kind == "f" and not (whole and abs(start) + abs(step) * call.shape[0] < 2048):
        return None
    return [start + step * index for index in range(call.shape[0])]


def _constant_of_shape(call: _Call) -> Any:
    fill = call.attributes.get("value")
    return np.full(call.shape, 0 if fill is None else fill.numpy().reshape(()), call.dtype)


def _trilu(call: _Call) -> Any:
    keep = np.triu if call.attributes.get("upper", 1) else np.tril
    return keep(call.inputs[0], (call.read_list("k", 1) or [0])[0])


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": partial(_extreme, np.maximum),
    "Min": partial(_extreme, np.minimum),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": lambda array: 1 / array,
    "Relu": lambda array: _extreme(np.maximum, array, np.zeros_like(array)),
    "Round": np.round,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
OPERATORS: dict[str, Callable[[_Call], Any]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(
        ("Flatten", "Reshape", "Squeeze", "Unsqueeze"),
        lambda call: call.inputs[0].reshape(call.shape),
    ),
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": lambda call: np.concatenate(call.inputs, call.attributes["axis"]),
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda call: np.broadcast_to(call.inputs[0], call.shape),
    "Gather": lambda call: np.take(call.inputs[0], call.inputs[1], call.attributes.get("axis", 0)),
    "MatMul": lambda call: _of_whole_numbers(np.matmul, call, 2),
    "Pow": _power,
    "Range": _range,
    "ReduceMax": _reduction(np.max, rounds=False),
    "ReduceMin": _reduction(np.min, rounds=False),
    "ReduceProd": _reduction(np.prod, rounds=True),
    "ReduceSum": _reduction(np.sum, rounds=True),
    "Slice": _slice,
    "Tile": lambda call: np.tile(call.inputs[0], call.inputs[1]),
    "Transpose": lambda call: np.transpose(call.inputs[0], call.attributes.get("perm")),
    "Trilu": _trilu,
    "Where": lambda call: np.where(*call.inputs),
}


MOST_ELEMENTS = 1024
"""The largest tensor that folding reads or makes."""


class ConstantValues:
    """The constants of one body. The nodes at the positions `varying` make none."""

    def __init__(
        self,
        types: BodyTypes,
        outer: ConstantValues | None,
        ir_version: int,
        varying: Container[int] = (),
    ) -> None:
        self.types, self.index, self._outer = types, types.plan.index, outer
        self._inputs = overridable_values(types.plan.scope, ir_version)
        self._arrays: dict[int, Any] = {}
        self.nodes: dict[int, None] = {}
        """The positions of the nodes that can be folded. Constant nodes are not among them."""
        self.evaluated = False
        """Whether one was computed that inference does not know, and may learn from."""
        index, values = self.index, types.table.values
        small = {number for number in {*types.numbers} if _is_small(values[number])}
        made = ints.among(ints.take(ints.vector(types.numbers), index.node_outputs.items), small)
        candidates = {*ints.take(index.node_outputs.owners, made)}
        kinds: dict[int, str] = {}
        for at in filter(candidates.__contains__, types.plan.order):
            if (kind := index.signatures[at]) not in kinds:
                kinds[kind] = _operator(index.nodes[kind])
            if kinds[kind] != "Constant" and at not in varying and self._folds(at, kinds[kind]):
                self.nodes[at] = None

    def array(self, value: int) -> Any:
        """What a value holds, or None if it is not a small constant."""
        if value not in self._arrays:
            self._arrays[value] = self._read_stored(value)
        return self._arrays[value]

    def _folds(self, at: int, op_type: str) -> bool:
        outputs = [value for value in self.index.node_outputs[at] if value]
        inferred = [self.types.by_id(value) for value in outputs]
        if all(map(_is_known, inferred)):
            arrays = [np.array(v.contents, NUMPY_TYPES[v.dtype]).reshape(v.shape) for v in inferred]
        elif op_type in OPERATORS and len(outputs) == 1:
            arrays = [self._evaluate(at, op_type, inferred[0])]
        else:
            self._arrays |= dict.fromkeys(outputs)
            return False
        folds = all(array is not None for array in arrays)
        self._arrays |= zip(outputs, arrays, strict=True) if folds else dict.fromkeys(outputs)
        return folds

    def _evaluate(self, at: int, op_type: str, result: Value) -> Any:
        reads = self.index.node_inputs[at]
        reads = reads[:1] if op_type == "CastLike" else reads
        if any(self._arrays.get(value, 0) is None for value in reads):  # so that none is read
            return None
        if any(value and self.array(value) is None for value in reads):
            return None
        attributes = attribute_list(self.index.nodes[at])
        if any(attribute.ref_attr_name for attribute in attributes):
            return None
        inputs = [self.array(value) if value else None for value in reads]
        array = evaluate(op_type, inputs, {each.name: each.value for each in attributes}, result)
        self.evaluated |= array is not None
        return array

    def _read_stored(self, value: int) -> Any:
        producer = self.index.producer(value)
        if producer == UNDEFINED and self._outer is not None:
            there = self._outer.index.names.find(self.index.names.text(value))
            return self._outer.array(there) if there else None
        if value in self._inputs or not _is_small(self.types.by_id(value)):
            return None
        if producer >= 0:
            tensor = constant_value(self.index.nodes[producer])
        else:
            tensor = self.types.plan.initializer(value)
        try:
            return None if tensor is None else tensor.numpy()
        except (LazyOnnxError, OSError):  # such as a data file that is absent
            return None


def _operator(node: Node) -> str:
    return "Constant" if is_constant(node) else "" if domain_of(node) else node.op_type


def _is_small(value: Value) -> bool:
    if value.kind != "tensor" or value.shape is None or value.dtype not in NUMPY_TYPES:
        return False
    sized = all(type(dim) is int and dim <= MOST_ELEMENTS for dim in value.shape)
    return sized and math.prod(value.shape) <= MOST_ELEMENTS


def _is_known(value: Value) -> bool:
    if value.contents is None or not _is_small(value):
        return False
    return not any(each is None or isinstance(each, Expr) for each in value.contents)
