"""Graphs and functions: the two messages that hold nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .attribute import Attribute, attributes_from
from .fields import Text, Texts
from .holders import Many, Metadata, Named, Opsets, Pairs
from .message import Message
from .node import Node
from .sequences import Views
from .sparse import SparseTensor
from .tensor import Tensor, as_tensor
from .types import ValueInfo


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
        for node in self.nodes:
            yield node
            for graph in node.subgraphs():
                yield from graph.walk()

    def op_counts(self, *, nested: bool = False) -> Counter[str]:
        """How many nodes there are of each `op_type`. `nested` counts those of subgraphs too."""
        nodes = self.walk() if nested else self.nodes
        if not isinstance(nodes, Views):
            return Counter(node.op_type for node in nodes)
        counts: Counter[str] = Counter()
        for op_types in nodes.texts("op_type"):
            counts.update(op_types)
        return counts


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
