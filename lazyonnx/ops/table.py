"""The classes of the `ai.onnx` operators, each made from the schema table when it is first used.

Type checkers and editors read them from generated.pyi, which tools/generate_stub.py writes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from ..ir.attribute import AttributeType
from ..schema import OpSchema, Parameter, operator_names, schema_versions
from ..schema.choices import choices_of
from .catalog import BUILT_IN
from .declaration import Count, field_with, operator, schema_of
from .fields import AttributeOptions, annotation_for

_made: dict[str, type] = {name: kind for (domain, name), kind in BUILT_IN.items() if not domain}


def standard_class(name: str) -> type | None:
    """The class of an `ai.onnx` operator, or None if there is no such operator."""
    if name not in _made and (versions := schema_versions("", name)):
        _made.setdefault(name, _make_class(versions))  # of two threads' classes, one is kept
    return _made.get(name)


class _Standard(Sequence[type]):
    """The class of every `ai.onnx` operator, in order of their names."""

    def __len__(self) -> int:
        return len(operator_names(""))

    @overload
    def __getitem__(self, index: int) -> type: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[type, ...]: ...
    def __getitem__(self, index: int | slice) -> Any:
        names = operator_names("")
        if isinstance(index, slice):
            return tuple(map(standard_class, names[index]))
        return standard_class(names[index])

    def __repr__(self) -> str:
        return f"<the classes of the {len(self)} ai.onnx operators>"


STANDARD: Sequence[type] = _Standard()


def _make_class(versions: Sequence[OpSchema]) -> type:
    usable = [each for each in versions if not each.deprecated]
    name, newest = versions[0].name, usable[-1]
    annotations: dict[str, Any] = {}
    members = {"__module__": __package__, "__doc__": _describe(usable)}
    for key in sorted({key for each in usable for key in each.attributes}):
        having = [each for each in versions if key in each.attributes]
        kind: AttributeType = having[-1].attributes[key].type
        # An attribute that the newest version lacks has no default: giving it asks for an old one.
        default = newest.default(key)
        required = key in newest.attributes and newest.attributes[key].required
        options = AttributeOptions(
            since=having[0].since if having[0] is not versions[0] else None,
            until=having[-1].until,
            implied=all(each.default(key) == default for each in having),
        )
        choices = tuple(choices_of(name, key))
        hint: Any = Literal[choices] if choices else annotation_for(kind)
        annotations[key] = hint | None if default is None and not required else hint
        members[key] = field_with(options) if required else field_with(options, default)
    declare = operator(
        since=versions[0].since,
        until=newest.until,
        inputs=_widest((each.min_inputs, each.max_inputs) for each in versions),
        outputs=_widest((each.min_outputs, each.max_outputs) for each in versions),
    )
    made: Any = declare(type(name, (), {**members, "__annotations__": annotations}))
    made.__onnx_schema__ = schema_of(made)._replace(versions=tuple(versions))
    return made  # type: ignore[no-any-return]


def _widest(ranges: Iterable[tuple[int, int | None]]) -> Count:
    leasts, mosts = zip(*ranges, strict=True)
    return min(leasts), None if None in mosts else max(mosts)


def _describe(versions: Sequence[OpSchema]) -> str:
    """A docstring: the inputs and outputs from each opset at which they changed."""
    lines: list[str] = []
    last = ""
    for each in versions:
        signature = f"{_format_parameters(each.inputs)} -> {_format_parameters(each.outputs)}"
        if signature != last:
            lines.append(f"From opset {each.since}: {signature}")
            last = signature
    if versions[-1].until:
        lines.append(f"Deprecated from opset {versions[-1].until}.")
    return "\n".join([f"The `ai.onnx` operator {versions[0].name}.", "", *lines])


def _format_parameters(formals: Sequence[Parameter]) -> str:
    names = (each.name + "?" * each.optional + "..." * each.variadic for each in formals)
    return f"({', '.join(names)})"
