"""Counts and finds a body's nodes by their operator, without decoding them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from .. import ints
from ..ints import Ints
from ..ir.bulk.columns import Column, TextColumn, names_for, read_columns, text_ids
from ..ir.bulk.flags import ContentsColumn
from ..ir.internals import fields_of
from ..ir.node import Node
from .bodies import Body
from .scopes import Scope

RANDOM = (
    *("Bernoulli", "Dropout", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
"""The operators that may give two results if they are computed twice."""


def op_counts(body: Body, nested: bool) -> Counter[str]:
    """How many nodes have each `op_type`, in order of first appearance."""
    counts: Counter[str] = Counter()
    for scope in Scope(body).walk() if nested else [Scope(body)]:
        nodes = scope.body.nodes
        names, flags = names_for(nodes), ContentsColumn(Node)
        columns: list[Column] = [TextColumn(fields_of(Node)["op_type"], names)]
        # The walk asks next which nodes hold graphs. One pass can tell both.
        read_columns(nodes, *columns, *[flags] * nested)
        if nested:
            flags.remember(nodes)
        ids = columns[0].values
        tally, firsts = ints.tally(ids, len(names)), ints.first_positions(ids, len(names))
        for number in sorted(ints.nonzero(tally), key=firsts.__getitem__):
            counts[names.text(number)] += tally[number]
    return counts


def nodes_of(nodes: Sequence[Node], op_types: Collection[str]) -> Ints:
    """The positions of the nodes that have one of these operators."""
    names = names_for(nodes)
    found = text_ids(nodes, fields_of(Node)["op_type"], names)
    return ints.among(found, {number for number, name in enumerate(names) if name in op_types})
