"""Builds a graph from calls. `GraphBuilder` keeps it in memory; `ModelWriter` streams it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..ir import payload
from ..ir.attribute import Attribute
from ..ir.datatype import DataType
from ..ir.graph import Graph
from ..ir.message import Holder, Message
from ..ir.model import Model
from ..ir.node import Node
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor, as_tensor
from ..ir.types import Dim, TensorType, Type, ValueInfo

DEFAULT_OPSETS = {"": 21}

TypeLike = DataType | int | Type
Shape = Iterable[Dim] | None


class GraphCalls:
    """The calls that `GraphBuilder` and `ModelWriter` share. Values are plain names."""

    def __init__(self, name: str, opsets: Mapping[str, int] | None, fields: dict[str, Any]) -> None:
        self._header = Model(Graph(name), opsets=opsets or DEFAULT_OPSETS, **fields)
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def input(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Declare an input, by an element type and a shape or by any `Type`."""
        self._taken.add(name)
        self._add(Graph.inputs, _value_info(name, type, shape))
        return name

    def output(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Declare the value `name` an output."""
        self._add(Graph.outputs, _value_info(name, type, shape))
        return name

    def value_info(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Record the type of a value inside the graph."""
        self._add(Graph.value_info, _value_info(name, type, shape))
        return name

    def initializer(
        self,
        name: str,
        values: Any,
        *,
        dtype: DataType | int | None = None,
        shape: Iterable[int | None] | None = None,
    ) -> str:
        """Add a weight: an array, a `Tensor` or `SparseTensor`, or chunks with `dtype` and `shape`.

        `dtype` converts. A leading dim of None means as many rows as the chunks hold.
        """
        self._taken.add(name)
        if isinstance(values, SparseTensor) and values.values is not None:
            self._add(
                Graph.sparse_initializers, values.replace(values=as_tensor(values.values, name))
            )
        else:
            self._add(Graph.initializers, _tensor(name, values, dtype, shape))
        return name

    def node(
        self,
        op_type: str | Node,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] | int = 1,
        *,
        name: str | None = None,
        domain: str | None = None,
        attributes: Mapping[str, Any] | Iterable[Attribute] | None = None,
    ) -> tuple[str, ...]:
        """Add a node, or a ready `Node`, and return its outputs: names, or how many to make up."""
        if isinstance(op_type, Node):
            node = op_type
        else:
            if isinstance(outputs, int):
                outputs = [self._fresh_name(op_type) for _ in range(outputs)]
            node = Node(op_type, inputs, outputs, name=name, domain=domain, attributes=attributes)
        self._taken.update(node.outputs)
        self._add(Graph.nodes, node)
        return node.outputs

    def _fresh_name(self, stem: str) -> str:
        while (name := f"{stem}_{self._counts[stem]}") in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def _add(self, field: Holder[Any], message: Message) -> None:
        raise NotImplementedError


class GraphBuilder(GraphCalls):
    """Builds a model in memory. Other keywords are the model's fields, such as `metadata`."""

    def __init__(
        self, name: str = "main", *, opsets: Mapping[str, int] | None = None, **fields: Any
    ) -> None:
        super().__init__(name, opsets, fields)
        self._parts: dict[str, list[Message]] = {}

    def build(self) -> Model:
        """The model, with the lowest IR version that it needs unless one was given."""
        model = self._header.replace(graph=self._header.graph.replace(**self._parts))
        return model.replace(ir_version=model.ir_version)

    def _add(self, field: Holder[Any], message: Message) -> None:
        if isinstance(message, Tensor) and (chunks := payload.chunks_of(message)):
            raw = bytes(message.raw_data)
            message = message.replace(raw_data=raw, shape=chunks.shape)
        self._parts.setdefault(field.name, []).append(message)


def _value_info(name: str, type: TypeLike, shape: Shape) -> ValueInfo:
    if not isinstance(type, Type):
        return ValueInfo(name, TensorType(type, shape))
    if shape is not None:
        raise TypeError("a shape goes with an element type; a Type has its own")
    return ValueInfo(name, type)


def _tensor(
    name: str, values: Any, dtype: DataType | int | None, shape: Iterable[int | None] | None
) -> Tensor:
    """A tensor that draws large values only as they are written, and never copies them whole."""
    import numpy as np

    from ..ir import elements

    if isinstance(values, Tensor):
        if shape is None and dtype in (None, values.dtype):
            return as_tensor(values, name)
        shape = values.shape if shape is None else shape
        return Tensor.from_chunks(values.chunks(), name, dtype=dtype or values.dtype, shape=shape)
    if isinstance(values, Iterator) or (shape is not None and not isinstance(values, np.ndarray)):
        if dtype is None or shape is None:
            raise TypeError(f"initializer {name!r} is given in chunks, which need dtype and shape")
        return Tensor.from_chunks(values, name, dtype=dtype, shape=shape)
    array = np.asarray(values)
    dtype = dtype or elements.type_of(array)
    if dtype == DataType.STRING or (shape is None and array.size < elements.CHUNK):
        return Tensor.from_array(array, name, dtype)
    return Tensor.from_chunks(
        [array], name, dtype=dtype, shape=array.shape if shape is None else shape
    )
