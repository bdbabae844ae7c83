"""What a small, ordinary body defines and captures, found without an `Index`.

An index takes as long to start as thirty nodes take to read, and a model may have thousands of
functions or branches of five nodes. So `plain_body` answers for those with two sets. It gives
None for every body that needs a rule of scoping or of order, and those rules stay in `index.py`.
"""

from __future__ import annotations

from typing import NamedTuple

from ..errors import FormatError
from ..ir.bulk.flags import DEVICES, GRADIENT, GRAPH, REFERENCE, flags_of
from ..ir.graph import Function
from ..ir.internals import is_small, is_untouched, present_fields, remember
from .bodies import Body

IMPLICIT = GRAPH | REFERENCE | DEVICES | GRADIENT
"""The flags of nodes that may use more than their inputs."""

_UNUSUAL = frozenset(("sparse_initializers", "quantization_annotation", "attribute_defaults"))


class PlainBody(NamedTuple):
    defined: set[str]
    captured: list[str]
    """The other names that its nodes read, in order and once each."""
    outputs: list[str]


def plain_body(body: Body) -> PlainBody | None:
    """The parts of a body that is plain, or None.

    That is a small one in a file. Its nodes use only their inputs, each value is defined once and
    before it is read, and each output is one of those values.
    """
    if not (is_untouched(body) and is_small(body)):
        return None
    try:
        return remember(body, "plain", lambda: _read(body))
    except FormatError:
        return None


def _read(body: Body) -> PlainBody | None:
    present = present_fields(body)
    if not _UNUSUAL.isdisjoint(present):
        return None
    if isinstance(body, Function):
        names, outputs = [*body.inputs], [*body.outputs]
    else:
        names = [value.name for value in body.inputs] if "inputs" in present else []
        names += body.initializers if "initializers" in present else ()
        outputs = [value.name for value in body.outputs]
    defined, captured = {"", *names}, dict[str, None]()
    count = len(names) + 1
    # A reference uses a value only by way of a default graph, and this function has none.
    implicit = IMPLICIT & ~REFERENCE if isinstance(body, Function) else IMPLICIT
    for node in body.nodes:
        if flags_of(node) & implicit:
            return None
        if not defined.issuperset(node.inputs):
            captured.update((name, None) for name in node.inputs if name not in defined)
        defined.update(node.outputs)
        count += len(node.outputs) - node.outputs.count("")
    if len(defined) != count or not defined.isdisjoint(captured):
        return None
    defined.remove("")
    return PlainBody(defined, [*captured], outputs) if defined.issuperset(outputs) else None
