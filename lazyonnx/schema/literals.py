"""Gives attributes written as Python values the types that their operator wants.

By itself `alpha=2` would become an INT, which no runtime takes for a FLOAT.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any

from ..ir.attribute import Attribute, AttributeType
from ..ir.proto.scalar_fields import is_array
from .table import find_schema, schema_versions

_FLOAT, _FLOATS = AttributeType.FLOAT, AttributeType.FLOATS
_PROMOTED = {AttributeType.INT: _FLOAT, AttributeType.INTS: _FLOATS}
_LISTS = (_FLOATS, AttributeType.INTS, AttributeType.STRINGS)


@lru_cache(maxsize=1024)
def floats_and_lists(domain: str, op_type: str, opset: int | None) -> Mapping[str, AttributeType]:
    """The attributes whose types a Python value may not tell, each with its type.

    That is the type in `opset`, or else in the newest version that has the attribute.
    """
    current = None if opset is None else find_schema(domain, op_type, opset)
    versions = [*schema_versions(domain, op_type), *([current] if current else [])]
    types = {name: formal.type for each in versions for name, formal in each.attributes.items()}
    return {name: kind for name, kind in types.items() if kind == _FLOAT or kind in _LISTS}


def conform_values(
    values: Mapping[str, Any], types: Mapping[str, AttributeType | None]
) -> Mapping[str, Any]:
    """`conform_value` for each of some attributes by name. The same object if nothing changes."""
    for name, old in values.items():
        # Floats are most of those that `types` has, and a call costs a tenth of writing a node.
        if name in types and type(old) is not float:  # noqa: SIM102
            if (new := conform_value(name, old, types[name])) is not old:
                values = {**values, name: new}
    return values


def conform_value(name: str, value: Any, wanted: AttributeType | None) -> Any:
    """A value or `Attribute`, with floats for ints where those are wanted; else `value` itself.

    An empty list, which has no type of its own, becomes an `Attribute` of the wanted one.
    """
    if wanted is None:
        return value
    if isinstance(value, (list, tuple, range)):
        if not value:
            return Attribute(name, value, wanted) if wanted in _LISTS else value
        whole = wanted == _FLOATS and all(isinstance(number, Integral) for number in value)
        return list(map(float, value)) if whole else value
    if isinstance(value, Attribute):
        promoted = _PROMOTED.get(value.type) == wanted and not value.ref_attr_name
        return value.replace(type=wanted) if promoted else value
    if isinstance(value, Iterator) and wanted in _LISTS:
        return conform_value(name, list(value), wanted)
    if is_array(value) and value.dtype.kind in "iu" and (wanted, value.ndim) == (_FLOATS, 1):
        return value.astype("f4")
    whole = isinstance(value[()] if is_array(value) else value, Integral)
    return float(value) if whole and wanted == _FLOAT else value
