"""The value of a Constant node, whichever of its eight attributes holds it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from .attribute import VALUE_FIELDS, Attribute, AttributeType
from .datatype import LAYOUTS, DataType
from .node import Node
from .proto.scalar_fields import Numbers
from .sparse import SparseTensor
from .tensor import Tensor
from .values.chunks import Chunks

if TYPE_CHECKING:
    from ..wire.bulk import Array

PLAIN_VALUES = {
    "value_float": (AttributeType.FLOAT, DataType.FLOAT),
    "value_floats": (AttributeType.FLOATS, DataType.FLOAT),
    "value_int": (AttributeType.INT, DataType.INT64),
    "value_ints": (AttributeType.INTS, DataType.INT64),
    "value_string": (AttributeType.STRING, DataType.STRING),
    "value_strings": (AttributeType.STRINGS, DataType.STRING),
}
"""The attributes that hold a value without a tensor: their own type, and that of the elements."""

_HOLDERS = {"value", "sparse_value", *PLAIN_VALUES}


def is_constant(node: Node) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def constant_value(node: Node) -> Tensor | None:
    """The value of a Constant node. Long lists and sparse values are decoded only when read.

    None for any other node, for a value that a function's caller supplies, and for a faulty one.
    """
    if is_constant(node):
        for attribute in node._attribute_list():
            if attribute.name in _HOLDERS:
                return attribute_value(attribute)
    return None


def attribute_value(attribute: Attribute) -> Tensor | None:
    """Like `constant_value`, for one attribute of a Constant node."""
    name, kind = attribute.name, attribute.type
    if attribute.ref_attr_name or kind not in VALUE_FIELDS:
        return None
    field = VALUE_FIELDS[kind]
    if (name, kind) == ("value", AttributeType.TENSOR):
        tensor: Tensor | None = field.__get__(attribute)
        return tensor
    if (name, kind) == ("sparse_value", AttributeType.SPARSE_TENSOR):
        return _make_dense(field.__get__(attribute))
    if name not in PLAIN_VALUES or PLAIN_VALUES[name][0] != kind:
        return None
    dtype = PLAIN_VALUES[name][1]
    if isinstance(field, Numbers) and field.is_long(attribute):
        return _defer(partial(_list_pieces, attribute), dtype, (field.count(attribute),))
    value = field.__get__(attribute)
    values, shape = (value, (len(value),)) if isinstance(value, tuple) else ((value,), ())
    if dtype == DataType.STRING:
        return Tensor(None, dtype, shape, string_data=values)
    code = "f" if dtype == DataType.FLOAT else "q"
    return Tensor(None, dtype, shape, struct.pack(f"<{len(values)}{code}", *values))


def with_constant_value(node: Node, tensor: Tensor) -> Node:
    """A Constant node with `tensor` as its `value`, in place of whichever attribute held one."""
    attributes = [
        each.replace(name="value", value=tensor, type=AttributeType.TENSOR)
        if each.name in _HOLDERS
        else each
        for each in node._attribute_list()
    ]
    return node.replace(attributes=attributes)


def _make_dense(sparse: SparseTensor | None) -> Tensor | None:
    if sparse is None or sparse.dtype not in (*LAYOUTS, DataType.STRING):
        return None
    if sparse.dtype == DataType.STRING:
        return Tensor.from_array(sparse.numpy())
    return _defer(partial(_dense_pieces, sparse), sparse.dtype, sparse.shape)


def _dense_pieces(sparse: SparseTensor) -> Iterator[Array]:
    yield sparse.numpy()


def _list_pieces(attribute: Attribute) -> Iterator[Array]:
    field: Any = VALUE_FIELDS[attribute.type]
    yield from field.arrays(attribute)


def _defer(draw: Callable[[], Iterator[Array]], dtype: DataType, shape: tuple[int, ...]) -> Tensor:
    return Tensor(None, dtype, shape).replace(raw_data=Chunks(_Repeatable(draw), dtype, shape))


class _Repeatable:
    """An iterable that starts a new generator each time."""

    def __init__(self, draw: Callable[[], Iterator[Array]]) -> None:
        self._draw = draw

    def __iter__(self) -> Iterator[Array]:
        return self._draw()
