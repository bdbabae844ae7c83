"""Builds a graph from calls. `GraphBuilder` keeps it in memory; `ModelWriter` streams it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from ..graph.fresh_names import FreshNames
from ..graph.replace import map_children
from ..graph.scopes import Scope
from ..ir.attribute import Attribute
from ..ir.datatype import DataType, DataTypeLike, as_data_type
from ..ir.devices import DeviceConfiguration
from ..ir.graph import Function, Graph
from ..ir.internals import fields_of
from ..ir.model import Model, TrainingInfo
from ..ir.node import Node
from ..ir.proto.message import Holder, Message
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor, as_tensor
from ..ir.types import Dim, TensorType, Type, ValueInfo
from ..ir.values import payload
from ..validation import validate
from ..validation.enforcement import enforce
from .conforming import Conformer
from .opsets import OpsetChoice
from .placement import without_payload

TypeLike = DataTypeLike | Type
Shape = Iterable[Dim] | None

_INPUTS, _OUTPUTS = fields_of(Node)["inputs"], fields_of(Node)["outputs"]


class ModelFields(TypedDict, total=False):
    """The fields of a `Model` that a builder takes as keywords, listed for editors."""

    ir_version: int | None
    producer_name: str | None
    producer_version: str | None
    domain: str | None
    model_version: int | None
    doc_string: str | None
    metadata: Mapping[str, str] | None
    functions: Iterable[Function] | None
    training_info: Iterable[TrainingInfo] | None
    configuration: Iterable[DeviceConfiguration] | None


class GraphCalls:
    """The calls that all builders share. Values are plain names."""

    # A graph has these in common with its subgraphs.
    _names: FreshNames
    _opsets: OpsetChoice
    _conformer: Conformer
    # Each graph has its own.
    _input_types: dict[str, Type | None]

    def _start_model(
        self, name: str, opsets: Mapping[str, int] | None, fields: ModelFields
    ) -> None:
        self._header = Model(Graph(name), opsets=opsets, **fields)
        self._names, self._opsets = FreshNames(), OpsetChoice(self._header.opsets)
        self._conformer, self._input_types = Conformer(self._header), {}
        self._header = map_children(self._header, functions=self._conformer.function)
        for function in self._header.functions:
            self._opsets.require(function.domain, function.name, 1, None)
            self._opsets.add_function(function.opsets)

    def input(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Declare the input `name`, and return that name.

        `type` is a `Type`, a string such as "float[N,3]", or an element type that goes with
        `shape`. Raises TypeError if a shape is given twice.

        >>> lx.GraphBuilder().input("x", "float[N,3]")
        'x'
        """
        self._names.taken.add(name)
        self._add(Graph.inputs, value := _value_info(name, type, shape))
        self._input_types[name] = value.type
        return name

    def output(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Make the value `name` an output, and return it. `type` and `shape` are as for `input`.

        >>> lx.GraphBuilder().output("y", lx.DataType.FLOAT, ["N", 3])
        'y'
        """
        self._add(Graph.outputs, _value_info(name, type, shape))
        return name

    def value_info(self, name: str, type: TypeLike, shape: Shape = None) -> str:
        """Record the `type` and `shape` of the inner value `name`, as for `input`, and return it.

        >>> lx.GraphBuilder().value_info("hidden", "float[N,32]")
        'hidden'
        """
        self._add(Graph.value_info, _value_info(name, type, shape))
        return name

    def initializer(
        self,
        name: str,
        values: Any,
        *,
        dtype: DataTypeLike | None = None,
        shape: Iterable[int | None] | None = None,
    ) -> str:
        """Add the weight `name`, and return that name.

        `values` is an array, a `Tensor`, a `SparseTensor`, or an iterable of arrays. The last needs
        `dtype` and `shape`, and raises TypeError without them. `dtype` converts. A leading dim of
        None means as many rows as the arrays hold.

        >>> lx.GraphBuilder().initializer("w", np.eye(3), dtype="float16")
        'w'
        """
        if dtype is None and shape is None and self._add_plain_array(name, values):
            return name
        dtype = None if dtype is None else as_data_type(dtype)
        self._names.taken.add(name)
        if isinstance(values, SparseTensor) and values.values is not None:
            if dtype is not None or shape is not None:
                raise TypeError("a SparseTensor has its own dtype and shape")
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
        """Add a node of `op_type` that reads `inputs`, and return the names of its outputs.

        `outputs` are the names, or a count to generate them. `name`, `domain` and `attributes` are
        as for `Node`. A ready `Node` may be given alone; with other arguments it raises TypeError.

        >>> lx.GraphBuilder().node("Softmax", ["x"], ["y"], attributes={"axis": 1})
        ('y',)
        """
        if isinstance(op_type, Node):
            if inputs or outputs != 1 or name or domain or attributes:
                raise TypeError("a Node is added as it is; change it first with replace()")
            node = op_type
        else:
            if isinstance(outputs, int):
                outputs = [self._names.numbered(op_type) for _ in range(outputs)]
            if domain or self._conformer.local:
                domain = self._conformer.domain(op_type, domain)
            if attributes and isinstance(attributes, (dict, Mapping)):  # dict is quick to test
                attributes = self._conformer.values(op_type, domain, attributes)
            if self._add_plain_node(op_type, inputs, outputs, name, domain, attributes):
                return tuple(outputs)
            node = Node(op_type, inputs, outputs, name=name, domain=domain, attributes=attributes)
        node = self._conformer.node(node)
        self._note(node)
        self._add(Graph.nodes, node)
        return node.outputs

    def emit(
        self,
        op: object,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] | int | None = None,
        *,
        name: str | None = None,
    ) -> tuple[str, ...]:
        """Add a node of the typed operator `op` that reads `inputs`, and return its outputs.

        `outputs` are the names, or a count to generate them; by default the operator decides.
        `name` is the node's. Attributes that runtimes need are filled in where the others imply
        them. Raises ValueError where nothing does, if the counts are wrong, or if no opset fits
        the operator and those before it.

        >>> lx.GraphBuilder().emit(ops.Softmax(axis=1), ["x"], ["y"])
        ('y',)
        """
        from ..ops.emitting import plan_node

        inputs = _INPUTS.accept(inputs)
        if outputs is not None and not isinstance(outputs, int):
            outputs = _OUTPUTS.accept(outputs)
        types = [*map(self._input_types.get, inputs)]
        plan = plan_node(op, inputs, outputs, types, *self._opsets.preferred(""))
        op_type, domain = plan.schema.op_type, plan.schema.domain
        self._opsets.require(domain, op_type, plan.first, plan.last)
        self._opsets.want(domain, plan.wanted)
        outputs = plan.output_count if outputs is None else outputs
        return self.node(
            op_type, inputs, outputs, name=name, domain=domain or None, attributes=plan.attributes
        )

    def subgraph(self, name: str) -> SubgraphBuilder:
        """Return a builder for a branch or a body called `name`, whose `build` gives a `Graph`.

        It may use this graph's values by their names.

        >>> branch = lx.GraphBuilder().subgraph("then")
        >>> _ = branch.output(*branch.node("Neg", ["x"], ["y"]), "float[N]")
        >>> branch.build()
        Graph(name='then', inputs=[], outputs=['y'], 1 node, 0 initializers)
        """
        return SubgraphBuilder(name, self)

    def _note(self, node: Node) -> None:
        """Keep fresh names clear of a node's names, and see to its opsets."""
        self._names.taken.update(node.outputs, node.inputs)
        self._opsets.use(node.domain)
        for graph in node.subgraphs():
            self._names.avoid(Scope(graph).walk())
            for inner in graph.walk():
                self._opsets.use(inner.domain)

    def _add(self, field: Holder[Any], message: Message) -> None:
        raise NotImplementedError

    def _add_plain_node(
        self, op_type: str, inputs: Any, outputs: Any, name: Any, domain: Any, attributes: Any
    ) -> bool:
        """Add a node without making a message of it, if this builder can."""
        return False

    def _add_plain_array(self, name: str, array: Any) -> bool:
        return False


class _InMemory(GraphCalls):
    def __init__(self, name: str) -> None:
        self._empty = Graph(name)
        self._parts: dict[str, list[Message]] = {}

    def _graph(self) -> Graph:
        return self._empty.replace(**self._parts)

    def _add(self, field: Holder[Any], message: Message) -> None:
        if isinstance(message, Tensor) and (chunks := payload.chunks_of(message)):
            raw = b"".join(bytes(part.view()) for part in payload.raw_regions(message))
            message = message.replace(raw_data=raw, shape=chunks.shape)
        self._parts.setdefault(field.name, []).append(message)


class SubgraphBuilder(_InMemory):
    """Builds a graph for an attribute. Its fresh names are unique in the whole model."""

    def __init__(self, name: str, outer: GraphCalls) -> None:
        super().__init__(name)
        self._names, self._opsets = outer._names, outer._opsets
        self._conformer, self._input_types = outer._conformer, {}

    def build(self) -> Graph:
        """The graph. It is validated with the model that it goes into."""
        return self._graph()


class GraphBuilder(_InMemory):
    """Builds in memory a model whose graph is called `name`.

    `opsets` pins versions by domain; the others follow from the nodes. Other keywords are the
    model's fields, such as `metadata`.
    """

    def __init__(
        self,
        name: str = "main",
        *,
        opsets: Mapping[str, int] | None = None,
        **fields: Unpack[ModelFields],
    ) -> None:
        super().__init__(name)
        self._start_model(name, opsets, fields)

    def build(self) -> Model:
        """Return the model, with the lowest IR version that it needs unless one was given.

        Raises ValidationError for the problems that `validate` finds. An unknown operator gives
        only a UserWarning.

        >>> builder = lx.GraphBuilder()
        >>> (y,) = builder.node("Relu", [builder.input("x", "float[N]")])
        >>> _ = builder.output(y, "float[N]")
        >>> len(builder.build().graph.nodes)
        1
        """
        model = self._draft()
        model = model.replace(ir_version=model.ir_version)
        enforce(validate(model))
        self._opsets.refuse_changed_meaning(model.graph)
        return model

    def _draft(self) -> Model:
        """The model so far, unchecked."""
        return self._header.replace(graph=self._graph(), opsets=self._opsets.imports())


def _value_info(name: str, type: TypeLike, shape: Shape) -> ValueInfo:
    if not isinstance(type, Type):
        return ValueInfo(name, TensorType(type, shape))
    if shape is not None:
        raise TypeError("a shape goes with an element type; a Type has its own")
    return ValueInfo(name, type)


def _tensor(
    name: str, values: Any, dtype: DataType | None, shape: Iterable[int | None] | None
) -> Tensor:
    """A tensor that draws large values only as they are written, and never copies them whole."""
    import numpy as np

    from ..ir.values import codec

    if isinstance(values, Tensor):
        if shape is None and dtype in (None, values.dtype):
            return as_tensor(values, name)
        shape = values.shape if shape is None else shape
        new = Tensor.from_chunks(values.chunks(), name, dtype=dtype or values.dtype, shape=shape)
        notes = without_payload(values)
        return new.replace(doc_string=notes.doc_string or None, metadata=notes.metadata or None)
    if isinstance(values, Iterator) or (shape is not None and not isinstance(values, np.ndarray)):
        if dtype is None or shape is None:
            raise TypeError(f"initializer {name!r} is given in chunks, which need dtype and shape")
        return Tensor.from_chunks(values, name, dtype=dtype, shape=shape)
    array = codec.as_array(values)
    dtype = dtype or codec.type_of(array)
    if dtype == DataType.STRING and shape is not None:
        array, shape = array.reshape([-1 if dim is None else dim for dim in shape]), None
    if dtype == DataType.STRING or (shape is None and array.size < codec.CHUNK):
        return Tensor.from_array(array, name, dtype)
    return Tensor.from_chunks(
        [array], name, dtype=dtype, shape=array.shape if shape is None else shape
    )
