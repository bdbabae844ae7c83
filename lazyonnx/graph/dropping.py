"""Drops the entries that a body has for some values."""

from __future__ import annotations

from collections.abc import Iterable

from .. import ints
from .bodies import B
from .changes import kept_at
from .index import Index

DEFINING = ("inputs", "initializers", "sparse_initializers")
"""The fields in which a graph defines the values that no node makes."""


def without_named(body: B, index: Index, names: Iterable[str], *fields: str) -> B:
    """`body` without the entries of these names in these fields, which are as `index` saw them."""
    values = {*map(index.names.add, names)}
    for field in fields:
        ids = getattr(index, field)
        if gone := ints.among(ids, values):
            body = kept_at(body, field, ints.others(gone, len(ids)))
    return body
