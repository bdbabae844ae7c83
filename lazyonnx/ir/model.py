"""Models."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Never, Self

from .devices import DeviceConfiguration
from .graph import Function, Graph
from .proto.message import Message
from .proto.message_fields import Many, Metadata, One, Opsets, Pairs
from .proto.scalar_fields import Integer, Text
from .tensor import Tensor


class TrainingInfo(Message):
    """A TrainingInfoProto: the graphs that start and step training, and what they update."""

    __slots__ = ()
    _tensor_fields = ("initialization", "algorithm")

    initialization = One[Graph | None](1, "Graph").doc(
        "The graph that computes the first weights, or None."
    )
    algorithm = One[Graph | None](2, "Graph").doc("The graph of one training step, or None.")
    initialization_binding = Pairs[str](3).doc(
        "For each initializer, the output of `initialization` that sets it."
    )
    update_binding = Pairs[str](4).doc(
        "For each initializer, the output of a step that replaces it."
    )

    def __init__(
        self,
        *,
        initialization: Graph | None = None,
        algorithm: Graph | None = None,
        initialization_binding: Mapping[str, str] | None = None,
        update_binding: Mapping[str, str] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            initialization=initialization,
            algorithm=algorithm,
            initialization_binding=initialization_binding,
            update_binding=update_binding,
            **unknown,
        )


class _IrVersion(Integer[int]):
    def find(self, model: Any) -> Any:
        if model._needs_ir_version:
            from .ir_version import lowest_ir_version

            return lowest_ir_version(model)
        return super().find(model)


class Model(Message):
    """A main `graph`, and the `opsets` that its nodes come from: a ModelProto.

    `lx.open` gives one from a file. One built without `ir_version` has the lowest that its content
    needs.

    >>> lx.Model(lx.open("model.onnx").graph, opsets={"": 21}, producer_name="me").producer_name
    'me'
    """

    __slots__ = ()
    _shown = ("ir_version", "producer_name", "opsets", "graph")
    _tensor_fields = ("graph", "functions", "training_info")

    ir_version = _IrVersion(1, int).doc("The version of the file format.")
    producer_name = Text(2).doc("The tool that wrote the model.")
    producer_version = Text(3).doc("The version of that tool.")
    domain = Text(4).doc('The namespace of the model, such as "com.example".')
    model_version = Integer(5, int).doc("The author's version number.")
    doc_string = Text(6).doc("Notes for people, in Markdown.")
    graph = One[Graph](7, "Graph").doc("The main `Graph`.")
    opsets = Opsets(8).doc('The opset versions by domain. The default domain, ai.onnx, is "".')
    metadata = Metadata(14).doc("The `metadata_props`, as a mapping from keys to text.")
    training_info = Many[TrainingInfo](20, "TrainingInfo").doc(
        "A `TrainingInfo` for each stage of training."
    )
    functions = Many[Function](25, "Function", long=True).doc(
        "The `Function`s that nodes may call."
    )
    configuration = Many[DeviceConfiguration](26, "DeviceConfiguration").doc(
        "The sets of devices that the model can be spread over."
    )

    def __init__(
        self,
        graph: Graph,
        *,
        opsets: Mapping[str, int] | None = None,
        ir_version: int | None = None,
        producer_name: str | None = None,
        producer_version: str | None = None,
        domain: str | None = None,
        model_version: int | None = None,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        functions: Iterable[Function] | None = None,
        training_info: Iterable[TrainingInfo] | None = None,
        configuration: Iterable[DeviceConfiguration] | None = None,
        **unknown: Never,
    ) -> None:
        super().__init__(
            graph=graph,
            opsets=opsets,
            ir_version=ir_version,
            producer_name=producer_name,
            producer_version=producer_version,
            domain=domain,
            model_version=model_version,
            doc_string=doc_string,
            metadata=metadata,
            functions=functions,
            training_info=training_info,
            configuration=configuration,
            **unknown,
        )

    def tensors(self) -> Iterator[Tensor]:
        """Yield every initializer, attribute tensor and sparse part, at any depth.

        Those of subgraphs, functions and training graphs are included. No values are read.

        >>> sum(tensor.size for tensor in lx.open("model.onnx").tensors())
        864
        """
        from .bulk.find_tensors import find_tensors

        return (found.tensor for found in find_tensors(self))

    def close(self) -> None:
        """Let go of the file. Reading its messages then raises ValueError; arrays stay valid.

        >>> model = lx.open("model.onnx")
        >>> bias = model.graph.initializers["hidden.bias"].numpy()
        >>> model.close()
        >>> float(bias[0])
        -0.25
        """
        if self._source is not None:
            self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _needs_ir_version(self) -> bool:
        return self._source is None and self._given.get("ir_version") is None

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("graph", self._exists or None) is None:
            raise TypeError("a model needs a graph")
        return super()._accept(values)
