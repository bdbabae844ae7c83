"""Writes what a builder is given in the form that runtimes take.

The default domain is spelled "", a function has a domain of its own, and an attribute is a float
where its operator wants one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..graph.replace import map_attributes, map_children, map_subgraphs
from ..ir.attribute import AttributeType
from ..ir.graph import Function
from ..ir.internals import attribute_list
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..schema import find_schema
from ..schema.calls import function_attributes
from ..schema.literals import conform_value, conform_values, floats_and_lists
from .opsets import DEFAULTS

LOCAL = "local"
"""The domain for functions that were given none. Runtimes look for none in the default domain."""

_GRAPHS = (AttributeType.GRAPH, AttributeType.GRAPHS)


class Conformer:
    def __init__(self, header: Model) -> None:
        self._pinned = dict(header.opsets)
        opset = self._pinned.get("", DEFAULTS[""])
        homeless = {each.name for each in header.functions if not domain_of(each)}
        self.local = {name for name in homeless if find_schema("", name, opset) is None}
        """The names of the functions that move to `LOCAL`."""
        self._functions = {
            (self.domain(each.name, each.domain) or "", each.name): function_attributes(each)
            for each in header.functions
            if not each.overload
        }
        self._known_types: dict[tuple[str | None, str], Mapping[str, AttributeType | None]] = {}

    def domain(self, op_type: str, domain: str | None) -> str | None:
        """The domain to write for a node."""
        if domain and domain != "ai.onnx":
            return domain
        if op_type in self.local:
            return LOCAL
        return None if domain else domain

    def values(
        self, op_type: str, domain: str | None, values: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        """Attribute values by name, for a node of the domain that `domain` chose."""
        if (types := self._known_types.get((domain, op_type))) is None:
            types = self._types(domain or "", op_type, self._pinned)
            self._known_types[domain, op_type] = types
        return conform_values(values, types) if types else values

    def node(self, node: Node, opsets: Mapping[str, int] | None = None) -> Node:
        """The node, with those of its subgraphs. It is the same object if nothing changes."""
        given = node.domain
        if (domain := self.domain(node.op_type, given) or "") != given:
            node = node.replace(domain=domain or None)
        if not (attributes := attribute_list(node)):
            return node
        types = self._types(domain, node.op_type, opsets or self._pinned)
        # One pass finds that nearly every node needs nothing, at a tenth of the cost of the maps.
        for attribute in attributes:
            kind = attribute.type
            if kind in _GRAPHS or types.get(attribute.name, kind) != kind:
                break
        else:
            return node
        if not node.overload:
            node = map_attributes(node, lambda a: conform_value(a.name, a, types.get(a.name)))
        return map_subgraphs(
            node, lambda g: map_children(g, nodes=lambda inner: self.node(inner, opsets))
        )

    def function(self, function: Function) -> Function:
        """The function with a domain, and with imports for the domains that its calls moved to."""
        opsets = function.opsets
        function = map_children(function, nodes=lambda node: self.node(node, opsets))
        if not domain_of(function):
            # The field must be there even when it is empty.
            function = function.replace(domain=self.domain(function.name, "") or "")
        if LOCAL not in opsets and self.local and any(n.domain == LOCAL for n in function.walk()):
            function = function.replace(opsets={**opsets, LOCAL: self._pinned.get(LOCAL, 1)})
        return function

    def _types(
        self, domain: str, op_type: str, opsets: Mapping[str, int]
    ) -> Mapping[str, AttributeType | None]:
        if self._functions and (domain, op_type) in self._functions:
            return self._functions[domain, op_type]
        return floats_and_lists(domain, op_type, opsets.get(domain))
