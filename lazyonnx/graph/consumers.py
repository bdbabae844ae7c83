"""The nodes that take a value, in its own body and in the subgraphs that see it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..ir.node import Node
from .scopes import Scope


class Consumer(NamedTuple):
    """A node, and where it is."""

    scope: Scope
    position: int
    node: Node


def consumers(scope: Scope, name: str) -> Iterator[Consumer]:
    """The nodes that have a value of `scope` among their inputs, those of subgraphs included."""
    index = scope.index
    for at in index.consumers(value) if (value := index.names.find(name)) else ():
        if name in (node := index.nodes[at]).inputs:
            yield Consumer(scope, at, node)
        for inner in scope.inside(at, node):
            if not inner.index.defines(name):
                yield from consumers(inner, name)
