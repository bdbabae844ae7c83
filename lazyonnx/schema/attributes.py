"""Reads a node's attributes as its operator defines them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..ir.attribute import Attribute

if TYPE_CHECKING:
    from .signature import OpSchema


class HasAttributes(Protocol):
    """A node, or a call of an operator."""

    @property
    def attributes(self) -> Mapping[str, Attribute]: ...


def attribute_of(
    node: HasAttributes, name: str, default: Any = None, schema: OpSchema | None = None
) -> Any:
    """An attribute's value, or else its default in `schema`, or else `default`.

    A reference to a function's attribute has no value until the function is called. It is returned
    as the `Attribute`, which equals no value.
    """
    if (given := node.attributes.get(name)) is not None:
        return given if given.ref_attr_name else given.value
    stated = schema.default(name) if schema else None
    return default if stated is None else stated


def input_slot(schema: OpSchema | None, name: str) -> int | None:
    """Which input has this name. Many attributes, such as `axes`, became inputs in later opsets."""
    names = [each.name for each in schema.inputs] if schema else []
    return names.index(name) if name in names else None
