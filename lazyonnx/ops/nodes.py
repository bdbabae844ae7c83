"""Between operators and nodes: what an operator writes and needs, and whether a node fits one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..ir.attribute import Attribute
from ..ir.internals import attribute_list, held_types
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..schema import OpSchema, find_schema
from ..schema.fit import misfits, no_such_attribute, wrong_count
from .declaration import Count, Schema, schema_of
from .fields import AttributeField, AttributeOptions
from .versions import attributes_in, default_in, value_in


class Misfit(ValueError):
    """A node is not what an operator class describes."""


def _written_fields(op: object) -> Iterator[tuple[AttributeField, Any]]:
    for field in schema_of(type(op)).attributes.values():
        if field.is_written(value := getattr(op, field.field)):
            yield field, value


def attributes_of(op: object) -> list[Attribute]:
    return [field.write(value) for field, value in _written_fields(op)]


def opset_range(forms: Sequence[Any]) -> tuple[int, int | None]:
    """The first opset that can hold each form of an operator with its attributes, and the last."""
    limits: list[Schema | AttributeOptions] = [schema_of(type(op)) for op in forms]
    limits += [field.options for op in forms for field, _ in _written_fields(op)]
    firsts = [op._first_opset() for op in forms if hasattr(op, "_first_opset")]
    first = max([*firsts, *(limit.since or 1 for limit in limits)])
    return first, min((limit.until - 1 for limit in limits if limit.until), default=None)


def counts_of(op: object) -> tuple[Count, Count]:
    """How many inputs and outputs a node of `op` has."""
    schema = schema_of(type(op))
    return op._counts() if hasattr(op, "_counts") else (schema.inputs, schema.outputs)


def bounds(count: Count) -> tuple[int, int | None]:
    return (count, count) if isinstance(count, int) else count


def check_counts(counts: tuple[Count, Count], inputs: Sequence[str], outputs: int) -> None:
    for count, found, noun in zip(counts, (len(inputs), outputs), ("input", "output"), strict=True):
        if reason := wrong_count(noun, found, *bounds(count)):
            raise Misfit(reason)
    if isinstance(counts[0], int) and "" in inputs:
        raise Misfit(f"its input {inputs.index('')} is required, but has no name")


def match_fields(
    schema: Schema, attributes: Iterable[Attribute], opset: int | None
) -> dict[str, Attribute]:
    """Each attribute by the name of its field, if names and types are right at `opset`."""
    if opset is not None and opset < schema.since:
        raise Misfit(f"this form of it needs opset {schema.since}, but {opset} is imported")
    matched: dict[str, Attribute] = {}
    for attribute in attributes:
        field = _field_for(schema, attribute, opset)
        if matched.setdefault(field.field, attribute) is not attribute:
            raise Misfit(f"it has the attribute {field.name!r} twice")
    for field in schema.attributes.values():
        if field.required and not field.form.optional and field.field not in matched:
            raise Misfit(f"it needs the attribute {field.name!r}")
    return matched


def _field_for(schema: Schema, attribute: Attribute, opset: int | None) -> AttributeField:
    name = attribute.name
    field = schema.attributes.get(name)
    if field is None:
        raise Misfit(no_such_attribute(name, schema.attributes))
    since, until = field.options.since or 0, field.options.until
    if opset is not None and (opset < since or (until and opset >= until)):
        when = f"came in opset {since}" if opset < since else f"went in opset {until}"
        raise Misfit(f"its attribute {name!r} {when}, but {opset} is imported")
    if attribute.type != field.type:
        raise Misfit(f"its attribute {name!r} is {field.type.name}, not {attribute.type.name}")
    held = held_types(attribute)
    # Protobuf may omit a zero or an empty list, but not a message.
    omitted = not held and (attribute.ref_attr_name or field.form.element in (float, int, str))
    if held != [field.type] and not omitted:
        raise Misfit(f"its attribute {name!r} does not hold just the {field.type.name} it declares")
    return field


def build(kind: type, matched: dict[str, Attribute], version: OpSchema | None = None) -> Any:
    """An instance of `kind` from matched attributes, its own checks included.

    Those that are left out have the defaults of `version`, or else those of the class.
    """
    values: dict[str, Any] = {}
    for field in schema_of(kind).attributes.values():
        attribute = matched.get(field.field)
        if attribute is None:
            if field.required:
                values[field.field] = None
            elif version is not None:
                values[field.field] = default_in(version, field)
        elif attribute.ref_attr_name:
            raise Misfit(f"its attribute {field.name!r} refers to one of a function")
        else:
            values[field.field] = field.read(attribute)
    try:
        return kind(**values)
    except Exception as error:  # a user's checks may raise anything, and import must not fail
        raise Misfit(str(error) or type(error).__name__) from error


def read_operator(kind: type, node: Node, opset: int) -> Any:
    """The operator of a node, or `Misfit`."""
    schema, attributes = schema_of(kind), attribute_list(node)
    if version := version_at(schema, opset):
        _check_fit(version, node)
    op = build(kind, match_fields(schema, attributes, opset), version)
    check_counts(counts_of(op), node.inputs, len(node.outputs))
    return op


def version_at(schema: Schema, opset: int | None) -> OpSchema | None:
    """For a class from the schema table, the version that is in force in `opset`."""
    if opset is None or not schema.versions:
        return None
    return find_schema(schema.domain, schema.op_type, opset)


def _check_fit(version: OpSchema, node: Node) -> None:
    for reason in misfits(version, attribute_list(node), node.inputs, node.outputs):
        raise Misfit(reason)


def rewrite(node: Node, op: object, opset: int | None = None) -> Node:
    """`node` with the attributes of `op`. What already says the same is kept as it is.

    `opset` is that of the default domain. With it, a class from the table is held to its version.
    """
    schema = schema_of(type(op))
    version = version_at(schema, opset)
    if (node.op_type, domain_of(node)) == (schema.op_type, schema.domain):
        new = _with_values(node, op, version)
    elif opset is not None and schema.versions and (version is None or version.deprecated):
        raise ValueError(f"{schema.op_type} does not fit opset {opset}, which lacks it")
    else:
        attributes = attributes_in(version, op) if version else attributes_of(op)
        changes = {"op_type": schema.op_type, "domain": schema.domain or None, "overload": None}
        new = node.replace(attributes=attributes, **changes)
    if version and new is not node:
        try:
            _check_fit(version, new)
        except Misfit as misfit:
            raise ValueError(f"{schema.op_type} does not fit opset {opset}: {misfit}") from None
    return new


def _with_values(node: Node, op: object, version: OpSchema | None) -> Node:
    schema = schema_of(type(op))
    old = {attribute.name: attribute for attribute in attribute_list(node)}
    new = {name: attribute for name, attribute in old.items() if name in schema.attributes}
    for name, field in schema.attributes.items():
        value = value_in(version, field, op) if version else getattr(op, field.field)
        if (attribute := old.get(name)) is None:
            # Where the default depends on an opset that is not known, the value is spelled out.
            unsure = bool(schema.versions) and not version and not field.options.implied
            default = default_in(version, field) if version else field.default
            unchanged = not field.required and not unsure and field.same(value, default)
        else:
            unchanged = attribute.type == field.type and field.holds(attribute, value)
        if unchanged:
            continue
        if field.is_written(value) or (version and value is not None):
            new[name] = field.write(value, attribute)
        else:
            new.pop(name, None)
    if len(new) == len(old) and all(new[name] is old.get(name) for name in new):
        return node
    return node.replace(attributes=list(new.values()))
