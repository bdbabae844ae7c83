"""A class from the schema table stands for every version of its operator. This picks among them.

`ReduceMean(axes=[1])` fits the versions before opset 18, where `axes` became an input. So a model
that would have opset 21 gets 17, and one that pins 21 refuses the operator.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..ir.attribute import Attribute
from ..schema import OpSchema
from ..schema.choices import choices_of
from ..schema.fit import misfits
from ..schema.meaning import GRID_MODES_20, IMPLIED, NEGATIVE_AXES, has_new_meaning
from .declaration import schema_of
from .fields import AttributeField

# How old versions behave where their schemas have no such attribute yet, or misspell its default.
_BEHAVIOUR = {**IMPLIED, ("GRU", 1, "direction"): "forward"}

_GRID_MODES_16 = {new: old for old, new in GRID_MODES_20.items()}


def default_in(version: OpSchema, field: AttributeField) -> Any:
    """The value of a field whose attribute a node of this version leaves out."""
    stated = version.default(field.name)
    key = version.name, version.since, field.name
    return _BEHAVIOUR.get(key, field.default if stated is None else stated)


def value_in(version: OpSchema, field: AttributeField, op: object) -> Any:
    """The value of a field of `op`, as this version spells it."""
    value = getattr(op, field.field)
    if (version.name, field.name) == ("GridSample", "mode"):
        return (_GRID_MODES_16 if version.since == 16 else GRID_MODES_20).get(value, value)
    return value


def attributes_in(version: OpSchema, op: object) -> list[Attribute]:
    """The attributes of `op` in a node of this version: those that do not go without saying."""
    attributes = []
    for field in schema_of(type(op)).attributes.values():
        if (value := value_in(version, field, op)) is None:
            continue
        unused = field.name not in version.attributes and field.same(value, field.default)
        if not unused and not field.same(value, default_in(version, field)):
            attributes.append(field.write(value))
    return attributes


def lost_defaults(version: OpSchema, op: object) -> Iterator[str]:
    """How a node of this version differs from what the fields of `op` say."""
    for field in schema_of(type(op)).attributes.values():
        if field.name not in version.attributes:
            value, fixed = getattr(op, field.field), default_in(version, field)
            if not field.same(value, fixed):
                yield f"before opset {version.until} its {field.name} is {fixed!r}, not {value!r}"


class Form:
    """The node that an operator becomes in one version, or the reason why it cannot."""

    def __init__(
        self, version: OpSchema, op: Any, inputs: Sequence[str], outputs: Sequence[str] | None
    ) -> None:
        self.version, self.inputs = version, inputs
        self.outputs = ["_"] * _output_count(version, op) if outputs is None else outputs
        self.attributes = attributes_in(version, op)
        names = {attribute.name for attribute in self.attributes}
        if "num_outputs" in version.attributes.keys() - names and not any(inputs[1:]):
            self.attributes.append(Attribute("num_outputs", len(self.outputs)))  # Split
        self.misfit = self._misfit(version, op)

    def opsets(self, op: object) -> tuple[int, int | None]:
        """The first and the last opset in which this very node is valid and means the same."""
        versions = schema_of(type(op)).versions
        first = last = next(at for at, each in enumerate(versions) if each is self.version)
        while first and self._may_precede(versions[first]) and self._suits(versions[first - 1], op):
            first -= 1
        for later in versions[last + 1 :]:
            if has_new_meaning(later) or not self._suits(later, op):
                break
            last += 1
        until = versions[last].until
        return versions[first].since, until and until - 1

    def _may_precede(self, version: OpSchema) -> bool:
        """Whether the node means the same before `version`, as far as no schema shows."""
        axes = (each.numpy() for each in self.attributes if each.name in ("axis", "axes"))
        if version.since == NEGATIVE_AXES and any((each < 0).any() for each in axes):
            return False
        return not has_new_meaning(version)

    def _suits(self, version: OpSchema, op: object) -> bool:
        there = Form(version, op, self.inputs, self.outputs)
        names = [[each.name for each in form.attributes] for form in (self, there)]
        return not there.misfit and names[0] == names[1]

    def _misfit(self, version: OpSchema, op: object) -> str:
        if version.deprecated:
            return f"it is deprecated in opset {version.since}"
        reason = next(misfits(version, self.attributes, self.inputs, self.outputs), "")
        if not reason and getattr(op, "num_outputs", None) not in (None, len(self.outputs)):
            reason = f"it has {len(self.outputs)} outputs, which is not its num_outputs"
        return reason or _missing_input(version, op, self.inputs) or _newer_choice(version, op)


def choose_form(
    op: object, inputs: Sequence[str], outputs: Sequence[str] | None, opset: int, pinned: bool
) -> Form:
    """The form of `op` at `opset` or, unless that is pinned, at the nearest where it has one.

    If there is none, the result's `misfit` says why.
    """
    versions = schema_of(type(op)).versions
    here = [each for each in versions if each.since <= opset][-1:]
    later = [each for each in versions if each.since > opset]
    # A pin from before the operator came is refused with the other conflicts between opsets.
    if pinned:
        return Form((here or later)[0], op, inputs, outputs)
    earlier = [each for each in versions if each.until and each.until <= opset]
    tried = []
    for version in [*here, *later, *reversed(earlier)]:
        tried.append(form := Form(version, op, inputs, outputs))
        if not form.misfit:
            return form
    return next(form for form in tried if not form.version.deprecated)


def _missing_input(version: OpSchema, op: Any, inputs: Sequence[str]) -> str:
    """Why an optional input cannot be left out after all, or ""."""
    if version.name == "Resize" and version.since > 10 and not any(inputs[2:]):
        return "it needs scales or sizes, which are its inputs 2 and 3"
    if version.name == "Optional" and op.type is None and not any(inputs):
        return "it needs an input, or else a type"
    if version.name == "LinearAttention":
        for at, word in ((4, "gated"), (5, "delta")):
            if word in op.update_rule and not any(inputs[at : at + 1]):
                return f"its update_rule needs the input {at} ({version.inputs[at].name})"
    return ""


def _newer_choice(version: OpSchema, op: object) -> str:
    """Why a string of `op` is too new for this version, or ""."""
    for name, field in schema_of(type(op)).attributes.items():
        if field.form.choices and name in version.attributes:
            value = getattr(op, field.field)
            if (since := choices_of(version.name, name).get(value, 1)) > version.since:
                return f"its {name} {value!r} came in opset {since}"
    return ""


def _output_count(version: OpSchema, op: Any) -> int:
    """How many outputs a node gets when nobody says."""
    if version.name == "Split":
        return int(op.num_outputs or len(op.split or ()) or 1)
    if version.name == "BatchNormalization" and op.training_mode:
        return len(version.outputs)
    if version.name == "SequenceMap":
        return len(op.body.outputs)
    return max(version.min_outputs, 1)
