"""Makes and changes ValueInfos by the hundred thousand, encoding each distinct one once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from .. import ints
from ..graph.bodies import B, Body
from ..ints import Ints
from ..ir.columns import TextColumn, names_for, read_columns
from ..ir.graph import Graph
from ..ir.internals import view_of
from ..ir.sequences import Messages, joined, selected
from ..ir.signatures import SignatureColumn, representatives
from ..ir.types import ValueInfo
from ..wire.excerpts import named_records
from ..wire.names import Names
from ..write.encoder import encode_fields


def declaring_fields(body: Body) -> tuple[str, ...]:
    """The fields of a body that hold ValueInfos."""
    return ("inputs", "outputs", "value_info") if isinstance(body, Graph) else ("value_info",)


def declarations(
    body: Body,
    field: str,
    names: Names,
    values: Ints,
    templates: Mapping[int, ValueInfo],
    chosen: Ints,
) -> Messages[ValueInfo]:
    """For `body`'s `field`: each of `values`, declared as `templates[chosen[n]]` but for the name.

    The result is encoded records, which cost no message each.
    """
    tails = {key: encode_fields(each.replace(name=None)) for key, each in templates.items()}
    tag = getattr(type(body), field).tag
    data = named_records(
        tag, ValueInfo.name.tag, names.encoded(values), map(tails.__getitem__, chosen)
    )
    made: Messages[ValueInfo] = getattr(view_of(type(body), data), field)
    return made


def map_declarations(body: B, change: Callable[[ValueInfo], ValueInfo]) -> B:
    """Change every ValueInfo of a body. `change` must not look at the name, nor change it."""
    for field in declaring_fields(body):
        if old := getattr(body, field):
            body = _mapped(body, field, old, change)
    return body


def _mapped(
    body: B, field: str, old: Sequence[ValueInfo], change: Callable[[ValueInfo], ValueInfo]
) -> B:
    names = names_for(old)
    named, signatures = TextColumn(ValueInfo.name, names), SignatureColumn(old, [ValueInfo.name])
    read_columns(old, named, signatures)
    firsts = signatures.firsts()
    new = {at: to for at in representatives(firsts) if (to := change(was := old[at])) is not was}
    positions = ints.among(firsts, new)
    if not positions:
        return body
    values, chosen = ints.take(named.values, positions), ints.take(firsts, positions)
    return redeclared(body, field, positions, names, values, new, chosen)


def redeclared(
    body: B,
    field: str,
    positions: Ints,
    names: Names,
    values: Ints,
    templates: Mapping[int, ValueInfo],
    chosen: Ints,
) -> B:
    """`body` with these `declarations` in place of those at some positions of `field`."""
    old = getattr(body, field)
    order = ints.counting(0, len(old))
    ints.put(order, positions, ints.counting(len(old), len(old) + len(positions)))
    both = joined(old, declarations(body, field, names, values, templates, chosen))
    return body.replace(**{field: selected(both, order)})  # type: ignore[return-value]
