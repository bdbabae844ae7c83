"""`operator` and `attr`, which turn an annotated class into an operator."""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, dataclass_transform, overload

from ..schema import OpSchema
from .fields import AttributeField, AttributeOptions, form_of

T = TypeVar("T")

Count = int | tuple[int, int | None]
"""An exact number, or the least and the most."""

_OPTIONS = "lazyonnx"


class Schema(NamedTuple):
    """What `operator` was told, and the attributes of the class by their ONNX names."""

    op_type: str
    domain: str
    since: int
    until: int | None
    inputs: Count
    outputs: Count
    attributes: Mapping[str, AttributeField]
    versions: tuple[OpSchema, ...] = ()
    """For a class that was made from the schema table, every version that it stands for."""


def schema_of(kind: type) -> Schema:
    schema = getattr(kind, "__onnx_schema__", None)
    if not isinstance(kind, type) or not isinstance(schema, Schema):
        name = getattr(kind, "__name__", repr(kind))
        hint = "pass an instance" if kind is type else "declare its class with @ops.operator"
        raise TypeError(f"{name} is not an operator; {hint}")
    return schema


def attr(
    name: str | None = None,
    *,
    default: Any = dataclasses.MISSING,
    since: int | None = None,
    until: int | None = None,
) -> Any:
    """Return the field that makes an attribute of an operator, called `name` or like the field.

    Without a `default` it is required. If only the opsets from `since`, or before `until`, have it,
    it is left out at its default, so that the operator still fits the others.

    >>> @ops.operator(domain="com.example")
    ... class Scale:
    ...     factor: float = ops.attr("alpha", default=1.0)
    >>> Scale().factor
    1.0
    """
    return field_with(AttributeOptions(name, since, until, implied=bool(since or until)), default)


def alternative(default: Any) -> Any:
    """An attribute that excludes others, and so is left out at its default."""
    return field_with(AttributeOptions(implied=True), default)


def field_with(options: AttributeOptions, default: Any = dataclasses.MISSING) -> Any:
    """The dataclass field for an attribute."""
    if default.__hash__ is None:  # dataclasses refuse a list or an array as a plain default
        return dataclasses.field(default_factory=lambda: default, metadata={_OPTIONS: options})
    return dataclasses.field(default=default, metadata={_OPTIONS: options})


@overload
def operator(op_type: type[T], /) -> type[T]: ...
@overload
def operator(
    op_type: str | None = None,
    *,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    inputs: Count = (0, None),
    outputs: Count = (1, None),
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(attr,))
def operator(
    op_type: type | str | None = None,
    *,
    domain: str = "",
    since: int = 1,
    until: int | None = None,
    inputs: Count = (0, None),
    outputs: Count = (1, None),
) -> Any:
    """Make a class an operator: a frozen, keyword-only dataclass whose `attr` fields are checked.

    `op_type` defaults to the class's name, and `domain` to ai.onnx. The class fits the opsets from
    `since`, and is deprecated from `until`. `inputs` and `outputs` are exact counts, or (least,
    most) with None for no limit. A `__post_init__` may add checks of its own, and raise ValueError.

    Returns the class. Raises TypeError for an annotation that no attribute can have.

    >>> @ops.operator(domain="com.example", inputs=1, outputs=1)
    ... class Scale:
    ...     factor: float = ops.attr()
    >>> Scale(factor=2)
    Scale(factor=2.0)
    """

    def declare(cls: type[T]) -> type[T]:
        attributes = _make_dataclass(cls)
        name = op_type if isinstance(op_type, str) else cls.__name__
        home = "" if domain == "ai.onnx" else domain
        cls.__onnx_schema__ = Schema(name, home, since, until, inputs, outputs, attributes)  # type: ignore[attr-defined]
        return cls

    return declare(op_type) if isinstance(op_type, type) else declare


def _make_dataclass(cls: Any) -> dict[str, AttributeField]:
    if "__dataclass_fields__" in vars(cls):
        raise TypeError(f"@ops.operator makes {cls.__name__} a dataclass; remove its @dataclass")
    own_checks = getattr(cls, "__post_init__", None)

    def __post_init__(self: Any, *init_vars: Any) -> None:
        for field in attributes.values():
            object.__setattr__(self, field.field, field.accept(getattr(self, field.field)))
        if own_checks is not None:
            own_checks(self, *init_vars)

    cls.__post_init__ = __post_init__
    if "__eq__" not in vars(cls):
        cls.__eq__, cls.__hash__ = _equal, _hash
    dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)
    attributes = _attributes(cls)
    return attributes


def _attributes(cls: type) -> dict[str, AttributeField]:
    attributes: dict[str, AttributeField] = {}
    for field in dataclasses.fields(cls):
        if _OPTIONS not in field.metadata:
            continue
        where = f"{cls.__name__}.{field.name}"
        form = form_of(_resolve_annotation(cls, field))
        if form is None:
            raise TypeError(
                f"{where} is annotated {field.type!r}; an attribute is a float, int or str, "
                "a list of one of those, a Tensor, a Graph or a Type, each with or without `| None`"
            )
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        required = default is dataclasses.MISSING
        if default is None:
            form = form._replace(optional=True)
        attribute = AttributeField(field.name, form, field.metadata[_OPTIONS], required)
        attribute.default = None if required else attribute.accept(default)
        if (first := attributes.setdefault(attribute.name, attribute)) is not attribute:
            raise TypeError(f"{where} and {first.field} are both the attribute {first.name!r}")
    return attributes


def _resolve_annotation(cls: type, field: dataclasses.Field[Any]) -> Any:
    """One field's annotation. Those of other fields may name what only a type checker imports."""
    owner = next(base for base in cls.__mro__ if field.name in getattr(base, "__annotations__", ()))
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return typing.get_type_hints(SimpleNamespace(__annotations__={"": field.type}), module)[""]
    except NameError as error:
        raise TypeError(f"the annotation of {cls.__name__}.{field.name} fails: {error}") from None


def _values(op: Any) -> tuple[Any, ...]:
    attributes = schema_of(type(op)).attributes.values()
    others = (f for f in dataclasses.fields(op) if f.compare and _OPTIONS not in f.metadata)
    return (
        *(field.comparable(getattr(op, field.field)) for field in attributes),
        *(getattr(op, field.name) for field in others),
    )


def _equal(op: Any, other: Any) -> Any:
    return _values(op) == _values(other) if type(other) is type(op) else NotImplemented


def _hash(op: Any) -> int:
    return hash(_values(op))
