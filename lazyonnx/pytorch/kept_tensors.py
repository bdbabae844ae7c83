"""Sorts the tensors that a load leaves as they are, by what they could have been computed from.

onnx::Mul_7     derived     the exporter computed it from the state dict
/fc/Constant    literal     a constant of the program, or a parameter's `.data`
[0, -inf, 0]    plain       a scalar or a mask of round numbers, or a table of positions

An optimizer leaves no mark on what it computes, and drops dynamo's. Then only the values tell a
`mean(g)` of 0.0317482 from a scale of 0.125, and only the shape tells `g > 0` from another mask.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property

from ..graph.constants import Weight
from ..ir.datatype import DataType
from .compare_values import is_position_table, is_round, list_values
from .match_keys import Matches
from .parameter_names import is_literal
from .parameter_use import ParameterUse

FIXED_KEY = re.compile(r"(^|\.)(inv_freq|masked_bias|causal_mask|(attn|attention)\.bias)$")
"""Buffers that older checkpoints hold, and that training does not change."""


class KeptTensors:
    """The uses that get no new values."""

    def __init__(self, matches: Matches) -> None:
        self._matches, self._parameters = matches, matches.parameters
        self._plain: dict[int, bool] = {}

    @cached_property
    def weights(self) -> list[ParameterUse]:
        """The weights that get no key of their own, and that the base does not account for."""
        matches = self._matches
        return [
            use
            for use in self._parameters.uses
            if use.is_weight and use.weight.tensor.size and use not in matches.left_as_base
            if use not in matches.of_use or matches.of_use[use].tied
        ]

    @cached_property
    def constants(self) -> list[ParameterUse]:
        """The tensors that are no parameter as it is, and may have been computed from some."""
        matches, parameters = self._matches, self._parameters
        left = [
            use
            for use in [*parameters.list_unexplained(), *filter(self._is_fx_value, parameters.uses)]
            if use not in matches.of_use and use.weight.tensor.size
            if use.folded or use not in matches.left_as_base
            if use.folded or parameters.origins.get(use.weight.name) != []
            if parameters.is_derived(use.weight) or not is_position_table(use.weight.tensor)
        ]
        return [use if use.folded else replace(use, name=None) for use in left]

    def _is_fx_value(self, use: ParameterUse) -> bool:
        """Dynamo calls a constant `sub_1`. Without its records, that passes for a parameter."""
        if use.consumer is None or not use.name or "." in use.name:
            return False
        return self._parameters.has_lost_records and self._parameters.may_hold_weights(use.weight)

    def is_plain(self, use: ParameterUse) -> bool:
        if id(use.weight) not in self._plain:
            self._plain[id(use.weight)] = _has_plain_values(use.weight)
        return self._plain[id(use.weight)] and not use.folded


def _has_plain_values(weight: Weight) -> bool:
    if weight.tensor.dtype in (DataType.INT32, DataType.INT64):  # indices count as a mask does
        return True
    values = list_values(weight.tensor, 2)
    if values is None:
        return is_position_table(weight.tensor)
    return is_literal(weight) or all(map(is_round, values))
