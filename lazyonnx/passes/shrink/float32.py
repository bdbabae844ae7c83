"""Widens every float16 and bfloat16 value of a model to float32, its inputs and outputs too."""

from __future__ import annotations

from typing import Any

from ...editor.editor import Editor
from ...editor.value_info import inner_field, map_declarations
from ...errors import EditError
from ...graph.bodies import Body
from ...graph.replace import map_children
from ...graph.scopes import Scope, rewrite_bodies
from ...ir.attribute import Attribute
from ...ir.datatype import DataType
from ...ir.display.text import node_text
from ...ir.model import Model
from ...ir.node import Node
from ...ir.sparse import SparseTensor
from ...ir.tensor import Tensor
from ...ir.types import SparseTensorType, TensorType, Type, ValueInfo
from ...ir.values import payload
from ...ir.values.computed import converted
from ...write.placement import without_payload
from .context import Report

_HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
_TYPE_ATTRIBUTES = frozenset(
    (
        "to",
        "dtype",
        "output_dtype",
        "output_datatype",
        "precision",
        "softmax_precision",
        "stash_type",
    )
)


def widen(model: Model, report: Report) -> Model:
    """The model in float32. Every value is exactly what it was."""
    report.changed_weights = sum(tensor.dtype in _HALVES for tensor in model.tensors())
    editor = Editor(model)
    editor.restart(rewrite_bodies(model, _widen_body))
    return editor.finish()


def _widen_body(_: Scope, body: Any) -> Body:
    body = map_children(
        body, nodes=_widen_node, initializers=_widen_tensor, sparse_initializers=_widen_sparse
    )
    widened: Body = map_declarations(body, _widen_declaration)
    return widened


def _widen_node(node: Node) -> Node:
    if node.op_type == "BitCast":
        raise EditError(f"{node_text(node)} depends on the width of its input, which may change")
    old = [*node.attributes.values()]
    new = [*map(_widen_attribute, old)]
    changed = any(after is not before for before, after in zip(old, new, strict=True))
    return node.replace(attributes=new) if changed else node


def _widen_attribute(attribute: Attribute) -> Attribute:
    new = old = attribute.value
    if isinstance(old, Tensor):
        new = _widen_tensor(old)
    elif isinstance(old, SparseTensor):
        new = _widen_sparse(old)
    elif isinstance(old, Type):
        new = _widen_type(old)
    elif attribute.name in _TYPE_ATTRIBUTES and old in _HALVES:
        new = int(DataType.FLOAT)
    return attribute if new is old else attribute.replace(value=new)


def _widen_tensor(tensor: Tensor) -> Tensor:
    if tensor.dtype not in _HALVES:
        return tensor
    values = payload.chunks_of(converted(tensor, DataType.FLOAT))
    return without_payload(tensor).replace(dtype=DataType.FLOAT, raw_data=values)


def _widen_sparse(sparse: SparseTensor) -> SparseTensor:
    if sparse.values is None or sparse.values.dtype not in _HALVES:
        return sparse
    return sparse.replace(values=_widen_tensor(sparse.values))


def _widen_declaration(value: ValueInfo) -> ValueInfo:
    old = value.type
    return value if (new := _widen_type(old)) is old else value.replace(type=new)


def _widen_type(kind: Any) -> Any:
    if isinstance(kind, TensorType | SparseTensorType):
        return kind.replace(dtype=DataType.FLOAT) if kind.dtype in _HALVES else kind
    old = None if kind is None else getattr(kind, inner_field(kind), None)
    if old is None or (new := _widen_type(old)) is old:
        return kind
    return kind.replace(**{inner_field(kind): new})
