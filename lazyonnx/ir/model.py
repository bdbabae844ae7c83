"""Models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from .devices import DeviceConfiguration
from .fields import Integer, Text
from .graph import Function, Graph
from .holders import Many, Metadata, One, Opsets, Pairs
from .message import Message
from .tensor import Tensor


class TrainingInfo(Message):
    """A TrainingInfoProto: the graphs that start and step training, and what they update."""

    __slots__ = ()
    _tensor_fields = ("initialization", "algorithm")

    initialization = One[Graph | None](1, "Graph")
    algorithm = One[Graph | None](2, "Graph")
    initialization_binding = Pairs[str](3)
    update_binding = Pairs[str](4)


class _IrVersion(Integer[int]):
    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and model._needs_ir_version:
            from .versions import lowest_ir_version

            return lowest_ir_version(model)
        return super().__get__(model, owner)


class Model(Message):
    """A ModelProto. One built without `ir_version` has the lowest that its content needs."""

    __slots__ = ()
    _shown = ("ir_version", "producer_name", "graph")
    _tensor_fields = ("graph", "functions", "training_info")

    ir_version = _IrVersion(1, int)
    producer_name = Text(2)
    producer_version = Text(3)
    domain = Text(4)
    model_version = Integer(5, int)
    doc_string = Text(6)
    graph = One[Graph](7, "Graph")
    opsets = Opsets(8)
    metadata = Metadata(14)
    training_info = Many[TrainingInfo](20, "TrainingInfo")
    functions = Many[Function](25, "Function", long=True)
    configuration = Many[DeviceConfiguration](26, "DeviceConfiguration")

    def __init__(
        self, graph: Graph, *, opsets: Mapping[str, int] | None = None, **fields: Any
    ) -> None:
        super().__init__(graph=graph, opsets=opsets, **fields)

    def tensors(self) -> Iterator[Tensor]:
        """Every initializer, attribute tensor and sparse part, subgraphs and functions included."""
        from .traversal import find_tensors

        return (found.tensor for found in find_tensors(self))

    def close(self) -> None:
        """Let go of the file. Its views stop working; arrays already taken stay valid."""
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
