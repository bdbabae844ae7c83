"""The tensors that other tools can read only if they are inline."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from ..graph.constants import stored_value
from ..graph.operators import nodes_of
from ..graph.scopes import walk
from ..ir.datatype import DataType
from ..ir.graph import Function, Graph
from ..ir.internals import attribute_list
from ..ir.model import Model, TrainingInfo
from ..ir.node import Node
from ..ir.proto.message import Message
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor

SMALL = 1 << 10
"""Tensors below this stay inline and unpadded: shape inference reads shapes and axes."""

# It also reads the sizes of a Split, one for each output. Longer vectors than this are weights.
_LONG_VECTOR = 1 << 20


def inference_may_read(tensor: Tensor, size: int) -> bool:
    """Whether shape inference may need the values of a tensor of `size` bytes."""
    if size < SMALL or size >= _LONG_VECTOR:
        return size < SMALL
    return tensor.dtype in (DataType.INT64, DataType.INT32) and len(tensor.shape) == 1


def onehot_indices(model: Model) -> Iterator[Tensor]:
    """The stored indices of OneHot nodes before opset 11, which inference reads at any size."""
    if model.opsets.get("") not in (9, 10):
        return
    for scope in walk(model):
        nodes = scope.body.nodes
        for node in nodes.at(nodes_of(nodes, {"OneHot"})):
            if node.inputs:
                indices = stored_value(scope, node.inputs[0])
                if isinstance(indices, Tensor):
                    yield indices


class Nesting(Enum):
    """Where a walk down a model is, as far as that decides whether a tensor may be external."""

    MAIN = auto()
    FUNCTION_BODY = auto()
    """At a function, or at a subgraph inside one."""
    FUNCTION_NODE = auto()
    INLINE_ONLY = auto()

    def enter(self, child: Message) -> Nesting:
        """The nesting of a child of the message at this one."""
        if self is Nesting.INLINE_ONLY or _keeps_all_inline(child):
            return Nesting.INLINE_ONLY
        if self is Nesting.MAIN:
            return Nesting.FUNCTION_BODY if isinstance(child, Function) else self
        if self is Nesting.FUNCTION_BODY:
            # In a function `onnx.load` visits only nodes: no default attributes, no initializers.
            return Nesting.FUNCTION_NODE if isinstance(child, Node) else Nesting.INLINE_ONLY
        return Nesting.FUNCTION_BODY if isinstance(child, Graph) else self


def _keeps_all_inline(message: Message) -> bool:
    if isinstance(message, Node):  # onnxruntime cannot load external attributes of ML operators
        return bool(attribute_list(message)) and message.domain == "ai.onnx.ml"
    # `onnx` cannot check external sparse parts, and never loads the data of training graphs.
    return isinstance(message, (SparseTensor, TrainingInfo))
