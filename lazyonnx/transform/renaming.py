"""Renames values, scope by scope."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import EditError, MissingNameError
from ..graph.bodies import Body, defined_names
from ..graph.rewriting import B, keep_generators, map_subgraphs, mapped, updated
from ..ir.devices import NodeDeviceConfiguration
from ..ir.graph import Function, Graph, TensorAnnotation
from ..ir.message import M
from ..ir.model import Model, TrainingInfo
from ..ir.node import Node
from ..report.wording import quoted


def rename(model: Model, names: Mapping[str, str]) -> Model:
    """The model with each value in `names` given its new name, wherever it is used or declared.

    All change at once, so two can swap. A name means the main graph's value, and an inner value
    that shadows it keeps its name. If the main graph has none, it means the value of that name in
    each subgraph and function that defines one. A new name that is taken is refused.
    """
    keep_generators(model)
    renaming = _Renaming(names)
    main = _Scope(renaming, model.graph, None)
    renaming.in_main.update(main.defined)
    renamed = mapped(
        model,
        graph=main.body,
        functions=lambda function: _Scope(renaming, function, None).body(function),
        training_info=main.training,
    )
    for name in names:
        if name not in renaming.found:
            # The model may be closed by the time that the message is shown.
            raise MissingNameError(name, "value", sorted(_every_name(model)).copy)
    return renamed


class _Renaming:
    """What all scopes share."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.new = dict(names)
        self.old: dict[str, str] = {}
        for old, new in names.items():
            if not new:
                raise EditError(f"cannot rename {quoted(old)} to an empty name")
            if self.old.setdefault(new, old) != old:
                first = quoted(self.old[new])
                raise EditError(f"cannot rename both {first} and {quoted(old)} to {quoted(new)}")
        self.concerned = {*self.new, *self.old}
        self.found: set[str] = set()
        self.in_main: set[str] = set()


class _Scope:
    """One graph or function. It holds only its own names, so many subgraphs cost no copies."""

    def __init__(self, renaming: _Renaming, body: Body, outer: _Scope | None) -> None:
        self.renaming, self.outer = renaming, outer
        self.defined = defined_names(body) & renaming.concerned
        self.renamed = {
            name
            for name in self.defined
            if name in renaming.new
            and name not in renaming.in_main
            and not (outer and outer.owner(name))
        }
        renaming.found |= self.renamed
        for old in self.renamed:
            new = renaming.new[old]
            if self.owner(new) and not self.changes(new):
                raise self.collision(new)

    def owner(self, name: str) -> _Scope | None:
        """The innermost scope that defines `name`."""
        scope: _Scope | None = self
        while scope is not None and name not in scope.defined:
            scope = scope.outer
        return scope

    def changes(self, name: str) -> bool:
        owner = self.owner(name)
        return owner is not None and name in owner.renamed

    def name(self, name: str) -> str:
        """What a mention of `name` in this scope becomes."""
        if name not in self.renaming.concerned:
            return name
        if self.changes(name):
            return self.renaming.new[name]
        old = self.renaming.old.get(name)
        if old is not None and old != name and self.changes(old):
            raise self.collision(name)
        return name

    def names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names if self.renaming.concerned.isdisjoint(names) else tuple(map(self.name, names))

    def collision(self, new: str) -> EditError:
        old = quoted(self.renaming.old[new])
        return EditError(f"cannot rename {old} to {quoted(new)}: the model already has that name")

    def body(self, body: B) -> B:
        body = mapped(body, nodes=self.node, value_info=self.named)
        if isinstance(body, Function):
            body = map_subgraphs(body, self.subgraph)
            return updated(body, inputs=self.names(body.inputs), outputs=self.names(body.outputs))
        if not self.renaming.concerned.isdisjoint(body.initializers):  # names alone are quick
            body = mapped(body, initializers=self.named)
        return mapped(
            body,
            inputs=self.named,
            outputs=self.named,
            sparse_initializers=lambda sparse: mapped(sparse, values=self.named),
            quantization_annotation=self.annotation,
        )

    def subgraph(self, graph: Graph) -> Graph:
        return _Scope(self.renaming, graph, self).body(graph)

    def node(self, node: Node) -> Node:
        node = map_subgraphs(node, self.subgraph)
        inputs, outputs = self.names(node.inputs), self.names(node.outputs)
        if inputs is node.inputs and outputs is node.outputs:
            return node
        node = updated(node, inputs=inputs, outputs=outputs)
        return mapped(node, device_configurations=self.configuration)

    def named(self, message: M, field: str = "name") -> M:
        return updated(message, **{field: self.name(getattr(message, field))})

    def configuration(self, configuration: NodeDeviceConfiguration) -> NodeDeviceConfiguration:
        return mapped(configuration, sharding_spec=lambda spec: self.named(spec, "tensor_name"))

    def annotation(self, annotation: TensorAnnotation) -> TensorAnnotation:
        tensors = {k: self.name(v) for k, v in annotation.quant_parameter_tensor_names.items()}
        return updated(self.named(annotation, "tensor_name"), quant_parameter_tensor_names=tensors)

    def training(self, info: TrainingInfo) -> TrainingInfo:
        # A binding's key is a weight of the main graph or the algorithm. Its value is an output.
        start, step = (
            _Scope(self.renaming, graph or Graph(), self)
            for graph in (info.initialization, info.algorithm)
        )

        def bound(binding: Mapping[str, str], scope: _Scope) -> dict[str, str]:
            return {step.name(key): scope.name(value) for key, value in binding.items()}

        return updated(
            mapped(info, initialization=start.body, algorithm=step.body),
            initialization_binding=bound(info.initialization_binding, start),
            update_binding=bound(info.update_binding, step),
        )


def _every_name(model: Model) -> Iterator[str]:
    bodies: list[Any] = [model.graph, *model.functions]
    for body in bodies:
        yield from defined_names(body)
        bodies += (graph for node in body.nodes for graph in node.subgraphs())
