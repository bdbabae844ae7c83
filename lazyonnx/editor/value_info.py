"""Makes and changes ValueInfos by the hundred thousand, encoding each distinct one once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from .. import ints
from ..graph.bodies import B, Body
from ..graph.index import Index
from ..graph.replace import keep_children_at, map_children_at, update_fields
from ..ints import Ints
from ..ir.bulk.columns import TextColumn, names_for, read_columns, text_ids
from ..ir.bulk.grouping import SignatureColumn, representatives
from ..ir.datatype import DataType
from ..ir.graph import Graph
from ..ir.internals import view_of
from ..ir.proto.lists import Messages, overwrite_at
from ..ir.types import Dim, MapType, TensorType, Type, ValueInfo, _ShapedType
from ..wire.excerpts import named_records
from ..wire.names import Names
from ..write.encoder import encode_fields


def declaring_fields(body: Body) -> tuple[str, ...]:
    """The fields of a body that hold ValueInfos."""
    return ("inputs", "outputs", "value_info") if isinstance(body, Graph) else ("value_info",)


def encode_declarations(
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
        if count := len(getattr(body, field)):
            body = map_entries(body, field, lambda entry, _: change(entry), ints.filled(0, count))
    return body


def map_entries(
    body: B, field: str, change: Callable[[ValueInfo, int], ValueInfo | None], keys: Ints
) -> B:
    """Change the ValueInfos of one field, each given with its item of `keys`. None drops one.

    `change` is called once for all that have one key and differ only in their names.
    """
    old: Sequence[ValueInfo] = getattr(body, field)
    names = names_for(old)
    named, signatures = TextColumn(ValueInfo.name, names), SignatureColumn(old, [ValueInfo.name])
    read_columns(old, named, signatures)
    firsts = signatures.firsts(keys)
    changes: dict[int, ValueInfo | None] = {}
    for at in representatives(firsts):
        if (to := change(was := old[at], keys[at])) is not was:
            changes[at] = to
    new = {at: to for at, to in changes.items() if to is not None}
    if positions := ints.among(firsts, new):
        values, chosen = ints.take(named.values, positions), ints.take(firsts, positions)
        encoded = encode_declarations(body, field, names, values, new, chosen)
        body = body.replace(**{field: overwrite_at(old, positions, encoded)})  # type: ignore[assignment]
    dropped = ints.among(firsts, changes.keys() - new.keys())
    return keep_children_at(body, field, ints.others(dropped, len(old)))


def set_types(body: B, types: Mapping[str, Type | DataType]) -> B:
    """`body` with these types, or element types, wherever it declares one of the names."""

    def change(value: ValueInfo) -> ValueInfo:
        if not isinstance(kind := types[value.name], DataType):
            return value.replace(type=kind)
        if isinstance(value.type, TensorType):
            return value.replace(type=value.type.replace(dtype=kind))
        return value

    for field in declaring_fields(body) if types else ():
        names = names_for(values := getattr(body, field))
        ids = text_ids(values, ValueInfo.name, names)
        body = map_children_at(body, field, ints.among(ids, {*map(names.add, types)}), change)
    return body


DEFINING = ("inputs", "initializers", "sparse_initializers")
"""The fields in which a graph defines the values that no node makes."""


def drop_named(body: B, index: Index, names: Iterable[str], *fields: str) -> B:
    """`body` without the entries of these names in these fields, which are as `index` saw them."""
    values = {*map(index.names.add, names)}
    for field in fields if values else ():
        ids = getattr(index, field)
        if gone := ints.among(ids, values):
            body = keep_children_at(body, field, ints.others(gone, len(ids)))
    return body


def inner_field(kind: Type) -> str:
    """The field of a sequence, optional or map type that holds the type of its contents."""
    return "value_type" if isinstance(kind, MapType) else "elem_type"


def set_shape(kind: _ShapedType, shape: tuple[Dim, ...] | None) -> Type:
    """`kind` with another shape. Dims keep their denotations if the rank is the same."""
    if shape is None or (dims := kind.dims) is None or len(dims) != len(shape):
        return kind.replace(shape=shape)
    return kind.replace(
        shape=[update_fields(d, value=to) for d, to in zip(dims, shape, strict=True)]
    )
