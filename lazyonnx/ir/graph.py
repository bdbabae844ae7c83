"""Graphs and functions: the two messages that hold nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Never

from .attribute import Attribute, attributes_from
from .node import Node
from .proto.message import Message
from .proto.message_fields import Many, Metadata, Named, Opsets, Pairs
from .proto.scalar_fields import Text, Texts
from .sparse import SparseTensor
from .tensor import Tensor, as_tensor
from .types import ValueInfo

# The queries below are the only place where `ir` calls upward, so that they can be methods.
if TYPE_CHECKING:
    from ..graph.index import Index


class TensorAnnotation(Message):
    """The tensors that hold the quantization parameters of the value `tensor_name`."""

    __slots__ = ()
    tensor_name = Text(1).doc("The name of the quantized value.")
    quant_parameter_tensor_names = Pairs[str](2).doc(
        'The names of initializers, by roles such as "SCALE_TENSOR".'
    )

    def __init__(
        self,
        *,
        tensor_name: str | None = None,
        quant_parameter_tensor_names: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            tensor_name=tensor_name,
            quant_parameter_tensor_names=quant_parameter_tensor_names,
            **unknown,
        )


class _Body(Message):
    __slots__ = ()
    nodes: Many[Node]

    def walk(self) -> Iterator[Node]:
        """Yield the nodes, each followed by those of its subgraphs, depth first.

        >>> [node.op_type for node in lx.open("model.onnx").graph.walk()]
        ['Gemm', 'Relu', 'MatMul', 'Softmax']
        """
        return self._walk(0)

    def _walk(self, nesting: int) -> Iterator[Node]:
        self._check_nesting(nesting)
        for node in self.nodes:
            yield node
            for graph in node.subgraphs():
                yield from graph._walk(nesting + 1)

    def op_counts(self, *, nested: bool = False) -> Counter[str]:
        """Return a Counter of the nodes by `op_type`. `nested` counts those of subgraphs too.

        >>> lx.open("model.onnx").graph.op_counts()["Relu"]
        1
        """
        from ..graph.operators import op_counts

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
        if self._source is not None:
            self._source.expect_jumps()
        if self._cache is not None and "index" in self._cache:
            return self._cache["index"]  # type: ignore[no-any-return]
        from ..graph.index import index_of

        return index_of(self)  # type: ignore[arg-type]


def _tensors_from(values: Mapping[str, Any]) -> list[Tensor]:
    return [as_tensor(value, name) for name, value in values.items()]


class Graph(_Body):
    """Nodes, with their inputs, outputs and weights: a GraphProto.

    `initializers` takes tensors, or a mapping from names to tensors or arrays. A list may be a
    generator, which a save streams.

    >>> x, y = lx.ValueInfo("x", "float[N]"), lx.ValueInfo("y", "float[N]")
    >>> lx.Graph("main", [lx.Node("Relu", ["x"], ["y"])], [x], [y])
    Graph(name='main', inputs=['x'], outputs=['y'], 1 node, 0 initializers)
    """

    __slots__ = ()
    _shown = ("name",)
    _tensor_fields = ("initializers", "sparse_initializers", "nodes")

    nodes = Many[Node](1, "Node", "node", long=True).doc(
        "The nodes in order: a lazy sequence, which also takes a node's name."
    )
    name = Text(2).doc("The graph's name.")
    initializers = Named[Tensor](5, "Tensor", "initializer", _tensors_from, long=True).doc(
        "The weights: a mapping from names to tensors, in file order."
    )
    doc_string = Text(10).doc("Notes for people, in Markdown.")
    inputs = Many[ValueInfo](11, "ValueInfo", "input", long=True).doc(
        "A `ValueInfo` for each input. Old exporters list the weights too."
    )
    outputs = Many[ValueInfo](12, "ValueInfo", "output", long=True).doc(
        "A `ValueInfo` for each output."
    )
    value_info = Many[ValueInfo](13, "ValueInfo", long=True).doc(
        "A `ValueInfo` for each inner value whose type the file gives."
    )
    quantization_annotation = Many[TensorAnnotation](14, "TensorAnnotation", long=True).doc(
        "A `TensorAnnotation` for each value that has quantization parameters."
    )
    sparse_initializers = Many[SparseTensor](
        15, "SparseTensor", "sparse_initializer", long=True
    ).doc("The weights that are stored as `SparseTensor`s.")
    metadata = Metadata(16).doc("The `metadata_props`, as a mapping from keys to text.")

    def __init__(
        self,
        name: str | None = None,
        nodes: Iterable[Node] = (),
        inputs: Iterable[ValueInfo] = (),
        outputs: Iterable[ValueInfo] = (),
        initializers: Iterable[Tensor] | Mapping[str, Any] = (),
        *,
        value_info: Iterable[ValueInfo] | None = None,
        sparse_initializers: Iterable[SparseTensor] | None = None,
        quantization_annotation: Iterable[TensorAnnotation] | None = None,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            name=name,
            nodes=nodes,
            inputs=inputs,
            outputs=outputs,
            initializers=initializers,
            value_info=value_info,
            sparse_initializers=sparse_initializers,
            quantization_annotation=quantization_annotation,
            doc_string=doc_string,
            metadata=metadata,
            **unknown,
        )


class Function(_Body):
    """An operator that a model defines by nodes: a FunctionProto.

    Each of its attributes is in `attribute_names` or in `attribute_defaults`.
    """

    __slots__ = ()
    _shown = ("domain", "name", "inputs", "outputs")
    _tensor_fields = ("nodes", "attribute_defaults")

    name = Text(1).doc("The `op_type` of the nodes that call it.")
    inputs = Texts(4, "input").doc("The names of its inputs.")
    outputs = Texts(5, "output").doc("The names of its outputs.")
    attribute_names = Texts(6, "attribute").doc("The attributes that it takes with no default.")
    nodes = Many[Node](7, "Node", "node", long=True).doc("The nodes of its body, in order.")
    doc_string = Text(8).doc("Notes for people, in Markdown.")
    opsets = Opsets(9).doc("The opset versions of its body, by domain.")
    domain = Text(10).doc("The `domain` of the nodes that call it.")
    attribute_defaults = Named[Attribute](11, "Attribute", "attribute_proto", attributes_from).doc(
        "The attributes that have a default, by name."
    )
    value_info = Many[ValueInfo](12, "ValueInfo", long=True).doc(
        "A `ValueInfo` for each value whose type the file gives."
    )
    overload = Text(13).doc("Tells apart functions of one domain and name.")
    metadata = Metadata(14).doc("The `metadata_props`, as a mapping from keys to text.")

    def __init__(
        self,
        name: str,
        nodes: Iterable[Node] = (),
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        *,
        domain: str | None = None,
        overload: str | None = None,
        opsets: Mapping[str, int] | None = None,
        attribute_names: Iterable[str] | None = None,
        attribute_defaults: Mapping[str, Any] | Iterable[Attribute] | None = None,
        value_info: Iterable[ValueInfo] | None = None,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            name=name,
            nodes=nodes,
            inputs=inputs,
            outputs=outputs,
            domain=domain,
            overload=overload,
            opsets=opsets,
            attribute_names=attribute_names,
            attribute_defaults=attribute_defaults,
            value_info=value_info,
            doc_string=doc_string,
            metadata=metadata,
            **unknown,
        )
