"""What one of a model's own functions takes, as a schema says for an operator."""

from __future__ import annotations

from ..ir.attribute import AttributeType
from ..ir.graph import Function
from ..ir.internals import attribute_list


def function_attributes(function: Function) -> dict[str, AttributeType | None]:
    """The attributes of a function, each with the type of its default or else of its first use."""
    types: dict[str, AttributeType | None] = dict.fromkeys(function.attribute_names)
    for node in function.walk() if types else ():
        for use in attribute_list(node):
            if use.ref_attr_name in types and types[use.ref_attr_name] is None:
                types[use.ref_attr_name] = use.type or None
    return types | {each.name: each.type for each in function.attribute_defaults.values()}
