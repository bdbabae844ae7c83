"""One version of one operator: its inputs, outputs, attributes and type constraints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..ir.attribute import AttributeType
from ..ir.datatype import DataType


class Parameter(NamedTuple):
    """A formal input or output."""

    name: str
    type: str
    """A type variable such as "T", or one type such as "tensor(int64)"."""
    allowed: frozenset[str]
    """The types that it may have, as in "tensor(float)" or "seq(map(int64,float))"."""
    dtypes: frozenset[DataType]
    """The element types of the plain tensors among `allowed`."""
    optional: bool
    variadic: bool
    """Whether it stands for all the remaining values. Only the last parameter can."""
    homogeneous: bool
    """Whether its values share the type of their variable. Those of Loop, for one, do not."""


class AttributeSchema(NamedTuple):
    """A formal attribute."""

    type: AttributeType
    required: bool
    default: Any
    """An int, float or str, or a tuple of them. None if the schema states no default."""


class OpSchema(NamedTuple):
    """An operator as it is in the opsets from `since` up to, but not including, `until`."""

    domain: str
    name: str
    since: int
    until: int | None
    """None for the newest version."""
    deprecated: bool
    """Whether these opsets forbid the operator."""
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    min_inputs: int
    min_outputs: int
    output_counts: tuple[int, ...]
    """The only counts of outputs that are allowed, or empty if any count in the range is."""
    attributes: Mapping[str, AttributeSchema]
    any_attribute: bool
    """Whether attributes that are not listed are allowed too."""

    @property
    def max_inputs(self) -> int | None:
        """None if there is no limit."""
        return _most(self.inputs)

    @property
    def max_outputs(self) -> int | None:
        """None if there is no limit."""
        return _most(self.outputs)

    def input_at(self, index: int) -> Parameter | None:
        """The parameter for a node's input at `index`, or None if the operator takes fewer."""
        return _at(self.inputs, index)

    def output_at(self, index: int) -> Parameter | None:
        """The parameter for a node's output at `index`, or None if the operator gives fewer."""
        return _at(self.outputs, index)

    def default(self, attribute: str) -> Any:
        """An attribute's default. None if it has none, or this version has no such attribute."""
        formal = self.attributes.get(attribute)
        return None if formal is None else formal.default


def _most(parameters: tuple[Parameter, ...]) -> int | None:
    return None if parameters and parameters[-1].variadic else len(parameters)


def _at(parameters: tuple[Parameter, ...], index: int) -> Parameter | None:
    if index < len(parameters):
        return parameters[index]
    return parameters[-1] if parameters and parameters[-1].variadic else None
