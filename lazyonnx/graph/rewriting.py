"""Changes messages deep in a model, and leaves every other one the view that it was.

Each function here returns its argument itself when nothing under it changed, which is what lets
the writer copy those bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from ..ir.attribute import Attribute
from ..ir.graph import Function, Graph
from ..ir.holders import message_fields
from ..ir.internals import attribute_list, fields_of, given_fields, graphs_in
from ..ir.message import M, Message
from ..ir.model import Model
from ..ir.node import Node
from ..ir.sequences import Views
from ..ir.tensor import Tensor
from ..ir.traversal import tensor_holders
from ..ir.types import ValueInfo
from .bodies import Body

B = TypeVar("B", bound=Body)


def keep_generators(message: Message) -> None:
    """Draw every generator that was given to `replace`, so that an edit can be saved twice."""
    for field in message_fields(message) if given_fields(message) else ():
        if field.name in given_fields(message):
            children = field.children(message)
            for child in () if isinstance(children, Views) else children:
                keep_generators(child)


def updated(message: M, **values: Any) -> M:
    """`replace`, with only those of `values` that differ from what the message has."""
    changes = {name: value for name, value in values.items() if getattr(message, name) != value}
    return message.replace(**changes) if changes else message


def mapped(message: M, **changes: Callable[[Any], Any]) -> M:
    """`message` with each child in the named fields passed through a function. None drops it."""
    given = {}
    for name, change in changes.items():
        field: Any = fields_of(message)[name]
        children = _changed(field.children(message), change)
        if children is not None:
            given[name] = children if field.repeated else children[0]
    return message.replace(**given) if given else message


def _changed(children: Iterable[Any], change: Callable[[Any], Any]) -> list[Any] | None:
    """The new children, or None if they are the old. Until one changes, nothing is kept."""
    rest = iter(children)
    for at, old in enumerate(rest):
        if (new := change(old)) is not old:
            every = chain(islice(children, at), [new], map(change, rest))
            return [child for child in every if child is not None]
    return None


def map_declarations(body: B, change: Callable[[ValueInfo], ValueInfo | None]) -> B:
    """Change every ValueInfo of a graph or function."""
    if isinstance(body, Graph):
        body = mapped(body, inputs=change, outputs=change)
    return mapped(body, value_info=change)


def map_attributes(holder: M, change: Callable[[Attribute], Attribute]) -> M:
    """Change the attributes of a node, or the default attributes of a function."""
    if isinstance(holder, Node):
        return mapped(holder, attributes=change) if attribute_list(holder) else holder
    return mapped(holder, attribute_defaults=change) if isinstance(holder, Function) else holder


def map_subgraphs(holder: M, change: Callable[[Graph], Graph]) -> M:
    """Change the graphs in the attributes of a node or function."""

    def in_attribute(attribute: Attribute) -> Attribute:
        if not tensor_holders(attribute):
            return attribute
        return mapped(attribute, _g=change, _graphs=change)

    return map_attributes(holder, in_attribute)


def map_bodies(model: Model, change: Callable[[Any], Body]) -> Model:
    """Change every graph, subgraph and function of a model, the innermost first."""

    def body(old: Body) -> Body:
        old = mapped(old, nodes=lambda node: map_subgraphs(node, body))  # type: ignore[arg-type]
        return change(map_subgraphs(old, body))  # type: ignore[arg-type]

    return mapped(
        model,
        graph=body,
        functions=body,
        training_info=lambda info: mapped(info, initialization=body, algorithm=body),
    )


def map_toward_tensors(message: M, change: Callable[[Any], Any]) -> M:
    """Change each child under which there may be a tensor, in the order of `find_tensors`."""
    if not message._may_hold_tensors:
        return message
    return mapped(message, **{field.name: change for field in tensor_holders(message)})


def training_graphs(model: Model) -> Iterator[Graph]:
    for info in model.training_info:
        yield from (graph for graph in (info.initialization, info.algorithm) if graph is not None)


def default_graphs(function: Function) -> Iterable[Graph]:
    """The graphs that a function gives as defaults for its attributes."""
    defaults = function.attribute_defaults.values()
    return [graph for default in defaults for graph in graphs_in(default)]


def constant_tensor(node: Node) -> Tensor | None:
    """The tensor of a Constant node that holds one."""
    if node.op_type != "Constant" or not node.outputs or "value" not in node.attributes:
        return None
    tensor: Tensor | None = node.attributes["value"]._t
    return tensor
