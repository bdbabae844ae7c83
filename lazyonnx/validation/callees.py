"""What each function of a model takes. A function is read only when a node calls it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from ..errors import FormatError
from ..ir.attribute import AttributeType
from ..ir.model import Model
from ..ir.opsets import function_key
from ..schema.calls import function_attributes


class Callee(NamedTuple):
    inputs: int
    outputs: int
    attributes: Mapping[str, AttributeType | None]


class Callees:
    """A damaged function is left out here, and is reported where it lies."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._read: dict[int, Callee | None] = {}

    @cached_property
    def positions(self) -> Mapping[str, Mapping[str, Mapping[str, int]]]:
        """Where each function is in the model's list: by name, then domain, then overload."""
        found: dict[str, dict[str, dict[str, int]]] = {}
        with contextlib.suppress(FormatError):
            for at, function in enumerate(self._model.functions):
                domain, name, overload = function_key(function)
                found.setdefault(name, {}).setdefault(domain, {}).setdefault(overload, at)
        return found

    def at(self, position: int) -> Callee | None:
        if position not in self._read:
            self._read[position] = None
            with contextlib.suppress(FormatError):
                function = self._model.functions[position]
                self._read[position] = Callee(
                    len(function.inputs), len(function.outputs), function_attributes(function)
                )
        return self._read[position]
