"""The rules that many schemas state in prose. As in protobuf, an empty list counts as absent."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from ..ir.tensor import Tensor, element_count
from .declaration import schema_of


def length(value: Any) -> int:
    """How many entries a list or a tensor has. An absent one has none, and a scalar one."""
    if isinstance(value, Tensor):
        return element_count(value.shape) or 0
    return len(value) if isinstance(value, Sized) and value != "" else int(value is not None)


def at_most_one(op: object, *names: str) -> str:
    """Which of some alternatives is given; the first name if none is."""
    given = [name for name in names if getattr(op, name) is not None]
    filled = [name for name in given if length(getattr(op, name))]
    if len(filled) > 1:
        raise ValueError(f"{' and '.join(filled)} are alternatives; give only one")
    return (filled or given or names)[0]


def one_of(op: object, *names: str) -> str:
    """Which of some alternatives is given."""
    chosen = at_most_one(op, *names)
    if getattr(op, chosen) is None:
        raise ValueError(f"one of {', '.join(names[:-1])} and {names[-1]} is needed")
    return chosen


def same_length(op: object, *needed: str, optional: tuple[str, ...] = ()) -> int:
    """The one length of some parallel lists. An `optional` one may be absent instead."""
    lengths = {name: length(getattr(op, name)) for name in (*needed, *optional)}
    lengths = {name: count for name, count in lengths.items() if count or name in needed}
    longest = max(lengths, key=lengths.__getitem__, default="")
    for name, count in lengths.items():
        if count != lengths[longest]:
            reason = f"{longest} has {lengths[longest]:,} entries and {name} has {count:,}"
            raise ValueError(f"{reason}; they must be of one length")
    return lengths.get(longest, 0)


def non_defaults(op: object, *names: str) -> list[str]:
    """Those of some attributes that are not at their defaults."""
    fields = schema_of(type(op)).attributes
    return [n for n in names if not fields[n].same(getattr(op, n), fields[n].default)]
