"""Sets aside what two graphs have as the very same bytes, which is nearly all in most diffs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import ints
from ..graph.index import UNDEFINED, Index
from ..ints import Ints
from ..ir.bulk import runs
from ..ir.bulk.columns import names_for, text_ids
from ..ir.bulk.flags import heavy
from ..ir.proto.lists import select_at
from ..ir.proto.message import Field

# A weight is compared by its values, and only if those are asked for.
_LARGEST_WEIGHT = 1 << 12


def differing(a: Sequence[Any], b: Sequence[Any]) -> Iterator[int]:
    """The positions at which two lists of one length may differ."""
    return runs.differing(a, b, lambda views, at: heavy(views, at, _LARGEST_WEIGHT))


def _same_pairs(a: Sequence[Any], left: Ints, b: Sequence[Any], right: Ints) -> Ints:
    """Of the pairs `a[left[n]]` and `b[right[n]]`, the indices of those that cannot differ."""
    return ints.others(ints.vector(differing(select_at(a, left), select_at(b, right))), len(left))


def unlike_by_name(
    a: Sequence[Any], b: Sequence[Any], name: Field[str], keep: Iterable[str] = ()
) -> tuple[list[Any], list[Any]]:
    """The messages of each list that the other does not have too, and those named in `keep`."""
    keep = list(keep)
    if not keep and len(a) == len(b) and next(differing(a, b), None) is None:
        return [], []
    names = names_for(a, b)
    ids_a, ids_b = text_ids(a, name, names), text_ids(b, name, names)
    in_a, in_b = (ints.first_positions(ids, len(names)) for ids in (ids_a, ids_b))
    ints.put(in_b, ints.vector(filter(None, map(names.find, keep))), -1)
    own, first, partner = ints.counting(0, len(a)), ints.take(in_a, ids_a), ints.take(in_b, ids_a)
    left = ints.where(lambda own, first, j: (own == first) & (j >= 0), own, first, partner)
    right = ints.take(partner, left)
    same = _same_pairs(a, left, b, right)
    left = ints.others(ints.take(left, same), len(a))
    right = ints.others(ints.take(right, same), len(b))
    return [*select_at(a, left)], [*select_at(b, right)]


def same_nodes(a: Index, b: Index) -> tuple[Ints, Ints]:
    """Pairs of nodes, as two vectors, that need no closer look. The indexes share their names.

    Those are nodes of the same bytes that touch no node, input or weight that one graph lacks, and
    read nothing from an outer graph.
    """
    left = ints.nonzero(a.node_outputs.lengths())
    values = ints.take(a.node_outputs.items, ints.take(a.node_outputs.offsets, left))
    right = ints.take(b.producers, values)
    sole = ints.where(
        lambda i, j, at: (i == at) & (j >= 0), ints.take(a.producers, values), right, left
    )
    left, right = ints.take(left, sole), ints.take(right, sole)
    same = _same_pairs(a.nodes, left, b.nodes, right)
    left, right = ints.take(left, same), ints.take(right, same)

    count = len(b.producers)
    producers = a.producers + ints.filled(UNDEFINED, count - len(a.producers))
    doubtful = ints.where(lambda x, y: (x == UNDEFINED) | (y == UNDEFINED), producers, b.producers)
    unsure, wanted = ints.marks(doubtful, count), ints.filled(0, count, "b")
    for index, paired in ((a, left), (b, right)):
        rest = ints.others(paired, len(index.nodes))
        ints.put(unsure, index.node_outputs.take(rest).items, 1)
        ints.put(wanted, index.reads.take(rest).items, 1)
    unsure[0] = wanted[0] = 0  # omitted inputs and outputs
    near = ints.filled(0, len(a.nodes), "b")
    for rows, flags in ((a.reads, unsure), (a.node_outputs, wanted)):
        touching = ints.nonzero(ints.take(flags, rows.items))
        ints.put(near, ints.take(rows.owners, touching), 1)
    far = ints.zero(ints.take(near, left))
    return ints.take(left, far), ints.take(right, far)
