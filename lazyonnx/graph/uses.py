"""Every place where a node names a value that it does not define.

| Place | Kind |
|---|---|
| its inputs | read |
| what its subgraphs capture from outer graphs | read |
| what a function's default graph captures, at each `ref_attr_name` to it | read |
| the `xs`, `zs` and `y` of a Gradient | read |
| the `tensor_name` of a sharding spec | mention |
| the graph's quantization annotations of its outputs | mention |

A value that is read must be computed first. One that is mentioned must only exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ..ir.attribute import Attribute, AttributeType
from ..ir.devices import NodeDeviceConfiguration
from ..ir.graph import Graph, TensorAnnotation
from ..ir.internals import attribute_list, graphs_in
from ..ir.node import Node
from .replace import map_children, update_fields

Rename = Callable[[str], str]


class Uses(NamedTuple):
    """Names in order of use. One may come more than once."""

    reads: list[str]
    mentions: list[str]


Defaults = Mapping[str, Uses]
"""Inside a function: what its default graphs capture, by the attribute's name."""


def implicit_uses(node: Node, captures: Callable[[Graph], Uses], defaults: Defaults) -> Uses:
    """What a node uses besides its inputs. The graph holds its `quantization_parameters`."""
    reads, mentions = list[str](), list[str]()
    for attribute in attribute_list(node):
        inner = [*map(captures, graphs_in(attribute))]
        if defaults and attribute.ref_attr_name in defaults:
            inner.append(defaults[attribute.ref_attr_name])
        for uses in inner:
            reads += uses.reads
            mentions += uses.mentions
        if _names_values(node, attribute):
            reads += [value] if isinstance(value := attribute.value, str) else value
    for configuration in node.device_configurations:
        mentions += (spec.tensor_name for spec in configuration.sharding_spec)
    return Uses(reads, mentions)


def quantization_parameters(graph: Graph) -> Iterator[tuple[str, list[str]]]:
    """Each quantized value, and the values that hold its scale and zero point."""
    for annotation in graph.quantization_annotation:
        yield annotation.tensor_name, [*annotation.quant_parameter_tensor_names.values()]


def rename_uses(node: Node, rename: Rename) -> Node:
    """`node` with `rename` applied to its own uses. Those in its subgraphs are theirs."""

    def in_attribute(attribute: Attribute) -> Attribute:
        if not _names_values(node, attribute):
            return attribute
        old = attribute.value
        return update_fields(
            attribute, value=rename(old) if isinstance(old, str) else (*map(rename, old),)
        )

    if node.op_type == "Gradient":
        node = map_children(node, attributes=in_attribute)
    return update_fields(rename_sharding(node, rename), inputs=(*map(rename, node.inputs),))


def rename_sharding(node: Node, rename: Rename) -> Node:
    def in_configuration(configuration: NodeDeviceConfiguration) -> NodeDeviceConfiguration:
        return map_children(
            configuration,
            sharding_spec=lambda spec: update_fields(spec, tensor_name=rename(spec.tensor_name)),
        )

    return map_children(node, device_configurations=in_configuration)


def rename_annotations(graph: Graph, rename: Rename) -> Graph:
    def change(annotation: TensorAnnotation) -> TensorAnnotation:
        parameters = annotation.quant_parameter_tensor_names.items()
        return update_fields(
            annotation,
            tensor_name=rename(annotation.tensor_name),
            quant_parameter_tensor_names={key: rename(name) for key, name in parameters},
        )

    return map_children(graph, quantization_annotation=change)


def _names_values(node: Node, attribute: Attribute) -> bool:
    return (
        node.op_type == "Gradient"
        and node.domain in ("ai.onnx.preview.training", "ai.onnx.training")
        and attribute.name in ("xs", "zs", "y")
        and attribute.type in (AttributeType.STRING, AttributeType.STRINGS)
        and not attribute.ref_attr_name
    )
