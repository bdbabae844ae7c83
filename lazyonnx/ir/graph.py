"""Graphs and functions: the two messages that hold nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .attribute import Attribute, attributes_from
from .fields import Text, Texts
from .holders import Many, Metadata, Named, Opsets, Pairs
from .message import Message
from .node import Node
from .sparse import SparseTensor
from .tensor import Tensor, as_tensor
from .types import ValueInfo

# The queries below are the only place where `ir` calls upward, so that they can be methods.
if TYPE_CHECKING:
    from ..graph.index import Index


class TensorAnnotation(Message):
    """The tensors that hold the quantization parameters of the value `tensor_name`."""

    __slots__ = ()
    tensor_name = Text(1)
    quant_parameter_tensor_names = Pairs[str](2)


class _Body(Message):
    __slots__ = ()
    nodes: Many[Node]

    def walk(self) -> Iterator[Node]:
        """The nodes, each followed by those of its subgraphs, depth first."""
        return self._walk(0)

    def _walk(self, nesting: int) -> Iterator[Node]:
        self._check_nesting(nesting)
        for node in self.nodes:
            yield node
            for graph in node.subgraphs():
                yield from graph._walk(nesting + 1)

    def op_counts(self, *, nested: bool = False) -> Counter[str]:
        """How many nodes there are of each `op_type`. `nested` counts those of subgraphs too."""
        from ..graph.queries import op_counts

        return op_counts(self, nested)  # type: ignore[arg-type]

    def producer(self, name: str) -> Node | None:
        """The node that makes the value `name`.

        None for an input, an initializer, or a value that is captured from an outer graph. Raises
        KeyError if there is no such value. The first query builds an index; later ones take
        microseconds.

        >>> lx.open("model.onnx").graph.producer("activated").op_type
        'Relu'
        """
        index = self._graph_index()
        position = index.producer(index.find(name))
        return None if position < 0 else index.nodes.item(position)

    def consumers(self, name: str) -> tuple[Node, ...]:
        """The nodes that read the value `name`, in order, and once each.

        A node counts if one of its subgraphs captures the value. Raises KeyError if there is no
        such value.

        >>> [node.op_type for node in lx.open("model.onnx").graph.consumers("activated")]
        ['MatMul']
        """
        index = self._graph_index()
        return (*map(index.nodes.item, index.consumers(index.find(name))),)

    def _graph_index(self) -> Index:
        if self._cache is not None and "index" in self._cache:
            return self._cache["index"]  # type: ignore[no-any-return]
        from ..graph.index import index_of

        return index_of(self)  # type: ignore[arg-type]


def _tensors_from(values: Mapping[str, Any]) -> list[Tensor]:
    return [as_tensor(value, name) for name, value in values.items()]


class Graph(_Body):
    """A GraphProto. `initializers` takes tensors, or a mapping from names to tensors or arrays."""

    __slots__ = ()
    _shown = ("name",)
    _tensor_fields = ("initializers", "sparse_initializers", "nodes")

    nodes = Many[Node](1, "Node", "node", long=True)
    name = Text(2)
    initializers = Named[Tensor](5, "Tensor", "initializer", _tensors_from, long=True)
    doc_string = Text(10)
    inputs = Many[ValueInfo](11, "ValueInfo", "input", long=True)
    outputs = Many[ValueInfo](12, "ValueInfo", "output", long=True)
    value_info = Many[ValueInfo](13, "ValueInfo", long=True)
    quantization_annotation = Many[TensorAnnotation](14, "TensorAnnotation", long=True)
    sparse_initializers = Many[SparseTensor](15, "SparseTensor", "sparse_initializer", long=True)
    metadata = Metadata(16)

    def __init__(
        self,
        name: str | None = None,
        nodes: Iterable[Node] = (),
        inputs: Iterable[ValueInfo] = (),
        outputs: Iterable[ValueInfo] = (),
        initializers: Iterable[Tensor] | Mapping[str, Any] = (),
        **fields: Any,
    ) -> None:
        super().__init__(
            name=name,
            nodes=nodes,
            inputs=inputs,
            outputs=outputs,
            initializers=initializers,
            **fields,
        )


class Function(_Body):
    """A FunctionProto. Its attributes are in `attribute_names` or `attribute_defaults`."""

    __slots__ = ()
    _shown = ("domain", "name")
    _tensor_fields = ("nodes", "attribute_defaults")

    name = Text(1)
    inputs = Texts(4, "input")
    outputs = Texts(5, "output")
    attribute_names = Texts(6, "attribute")
    nodes = Many[Node](7, "Node", "node", long=True)
    doc_string = Text(8)
    opsets = Opsets(9)
    domain = Text(10)
    attribute_defaults = Named[Attribute](11, "Attribute", "attribute_proto", attributes_from)
    value_info = Many[ValueInfo](12, "ValueInfo", long=True)
    overload = Text(13)
    metadata = Metadata(14)

    def __init__(
        self,
        name: str,
        nodes: Iterable[Node] = (),
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        **fields: Any,
    ) -> None:
        super().__init__(name=name, nodes=nodes, inputs=inputs, outputs=outputs, **fields)
