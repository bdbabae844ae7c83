"""The names that a graph or a function defines, asked of both in the same way."""

from __future__ import annotations

from typing import Any

from ..ir.graph import Function, Graph

Body = Graph | Function


def input_names(body: Body) -> list[str]:
    return list(body.inputs) if isinstance(body, Function) else [v.name for v in body.inputs]


def output_names(body: Body) -> list[str]:
    return list(body.outputs) if isinstance(body, Function) else [v.name for v in body.outputs]


def weight_names(body: Body) -> list[str]:
    if isinstance(body, Function):
        return []
    dense: Any = body.initializers
    # The index of names is built once for each graph, where iterating would scan it again.
    return [*dense._all_positions(), *(sparse.name for sparse in body.sparse_initializers)]


def defined_names(body: Body) -> set[str]:
    """The inputs, weights and node outputs of `body` itself. They hide outer names."""
    names = {name for node in body.nodes for name in node.outputs}
    names.update(input_names(body), weight_names(body))
    names.discard("")
    return names
