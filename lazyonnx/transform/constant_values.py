"""Finds the nodes of one body whose outputs are the same small tensors in every run."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

import numpy as np

from .. import ints
from ..errors import LazyOnnxError
from ..graph.index import UNDEFINED
from ..infer import BodyTypes, Expr, Value
from ..ir.constants import constant_value, is_constant
from ..ir.domains import domain_of
from ..ir.internals import attribute_list
from ..ir.node import Node
from ..ir.versions import WEIGHTS_APART
from .evaluating import NUMPY_TYPES, OPERATORS, evaluate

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
        self._inputs = {*self.index.inputs} if ir_version >= WEIGHTS_APART or outer else set()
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
            self._arrays[value] = self._stored(value)
        return self._arrays[value]

    def _folds(self, at: int, op_type: str) -> bool:
        outputs = [value for value in self.index.node_outputs[at] if value]
        inferred = [self.types.by_id(value) for value in outputs]
        if all(map(_is_known, inferred)):
            arrays = [np.array(v.contents, NUMPY_TYPES[v.dtype]).reshape(v.shape) for v in inferred]
        elif op_type in OPERATORS and len(outputs) == 1:
            arrays = [self._evaluated(at, op_type, inferred[0])]
        else:
            self._arrays |= dict.fromkeys(outputs)
            return False
        folds = all(array is not None for array in arrays)
        self._arrays |= zip(outputs, arrays, strict=True) if folds else dict.fromkeys(outputs)
        return folds

    def _evaluated(self, at: int, op_type: str, result: Value) -> Any:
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

    def _stored(self, value: int) -> Any:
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
