"""Sorts the tensors that a load leaves as they are, by what they could have been computed from.

onnx::Mul_7     derived     the exporter computed it from the state dict
/fc/Constant    literal     a constant of the program, or a parameter's `.data`
[0, -inf, 0]    plain       a scalar, a mask or a table of positions, as most models have
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property

from .compare_values import has_few_values, is_position_table
from .match_keys import Matches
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
        ]
        return [use if use.folded else replace(use, name=None) for use in left]

    def _is_fx_value(self, use: ParameterUse) -> bool:
        """Dynamo calls a constant `sub_1`. Without its records, that passes for a parameter."""
        if self._parameters.records.state or use.consumer is None or not use.name:
            return False
        return "." not in use.name and use.consumer.node.name.startswith("node_")

    def is_plain(self, use: ParameterUse) -> bool:
        tensor = use.weight.tensor
        if id(use.weight) not in self._plain:
            self._plain[id(use.weight)] = has_few_values(tensor, 2) or is_position_table(tensor)
        return self._plain[id(use.weight)] and not use.folded


def is_literal(use: ParameterUse) -> bool:
    """Whether a tensor is the value of a Constant node, or was before a tool moved it."""
    return use.weight.field == "nodes" or "/Constant" in use.weight.name
