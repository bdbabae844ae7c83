"""Makes the names of nodes unique."""

from __future__ import annotations

from .. import ints
from ..graph.bodies import B
from ..graph.changes import mapped_at
from ..graph.names import FreshNames, node_name_ids
from ..graph.scopes import rewrite_bodies
from ..ir.model import Model
from ..wire.names import EMPTY


def unique_node_names(model: Model) -> Model:
    """The model with a number after each node's name that an earlier node of its body has."""
    return rewrite_bodies(model, lambda _, body: _with_unique_names(body))


def _with_unique_names(body: B) -> B:
    names, ids = node_name_ids(body.nodes)
    firsts = ints.take(ints.first_positions(ids, len(names)), ids)
    repeats = ints.where(
        lambda name, first, own: (name != EMPTY) & (first != own),
        *(ids, firsts, ints.counting(0, len(ids))),
    )
    fresh = FreshNames()
    fresh.others.append(names)
    return mapped_at(body, "nodes", repeats, lambda node: node.replace(name=fresh.like(node.name)))
