"""Finds the parts of a file that cannot be copied as they are, because a tensor in them moves."""

from __future__ import annotations

from typing import Any

from .. import ints
from ..ints import Ints
from ..ir.bulk import flags
from ..ir.bulk.find_tensors import may_have_external_data, tensor_holders
from ..ir.internals import given_fields, is_untouched, may_hold_tensors, stored_size
from ..ir.proto.lists import Views
from ..ir.proto.message import Holder, Message
from ..ir.tensor import Tensor
from .inline import SMALL
from .placement import Action, Placement

# No shorter message holds a tensor that is not small: a varint stands for at most eight bytes.
_SHORTEST_WITH_WEIGHTS = SMALL // 8


def fields_that_move(placement: Placement, view: Message) -> list[Holder[Any]]:
    """The untouched fields of a view under which a tensor moves."""
    if not _may_move(placement, view):
        return []
    fields = (field for field in tensor_holders(view) if field.name not in given_fields(view))
    return [field for field in fields if _moves_under(placement, view, field)]


def may_move(placement: Placement, views: Views[Any], positions: Ints) -> Ints:
    """Of some positions in a file's list, the indices of those where a tensor may move."""
    if not may_hold_tensors(views.kind) or not (placement.moves_inline or placement.moves_external):
        return ints.vector()
    # An inline weight also moves when the file has no more room for it.
    least = _SHORTEST_WITH_WEIGHTS if placement.moves_inline else SMALL
    return flags.heavy(views, positions, least)


def _moves_under(placement: Placement, view: Message, field: Holder[Any]) -> bool:
    children = field.children(view)
    if isinstance(children, Views):
        every = ints.counting(0, len(children))
        least = _SHORTEST_WITH_WEIGHTS if placement.moves_inline else None
        return any(_moves(placement, children[at]) for at in flags.heavy(children, every, least))
    return any(_moves(placement, child) for child in children)


def _moves(placement: Placement, view: Message) -> bool:
    if not _may_move(placement, view):
        return False
    if isinstance(view, Tensor):
        return placement.place(view, 0, False) is not Action.KEEP
    return any(_moves_under(placement, view, field) for field in tensor_holders(view))


def _may_move(placement: Placement, view: Message) -> bool:
    if not may_hold_tensors(type(view)):
        return False
    if placement.moves_inline and stored_size(view) >= _SHORTEST_WITH_WEIGHTS:
        return True
    # An edit has already found what the lists of a changed graph hold.
    changed = not is_untouched(view) and stored_size(view) >= 1 << 20
    return placement.moves_external and (changed or may_have_external_data(view))
