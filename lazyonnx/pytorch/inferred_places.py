"""Checks by their values the places that only the graph shows, where no base confirms them.

The legacy exporter stores `F.linear(x, weight * 0.25)` just as it stores a Linear: a matrix with a
generated name, in a MatMul. But a fine-tune lies near its origin. If the stored matrix is much
nearer to a multiple of the new one than to the new one itself, the export has changed it.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import cached_property

from ..ir.display.text import quoted
from ..wire.bulk import Array
from .compare_values import find_relation, fit_scale, measure_distance, sample_corners
from .doubts import BY_VALUES, IF_AS_THEY_ARE, Doubt
from .match_keys import Matches
from .parameter_use import ParameterUse

# The distance within which a weight counts as a fine-tune of another.
_NEAR = 0.5


class PlaceCheck:
    """The doubts about the places of a checkpoint's keys."""

    def __init__(self, matches: Matches) -> None:
        self._matches = matches
        self._places = {k: uses for k, uses in matches.places.items() if k in matches.new.tensors}
        self.unchecked: list[str] = []
        """The keys that are too unlike the model's values to show anything."""
        self.doubts = [
            doubt for key in matches.places if key not in matches.base for doubt in self._check(key)
        ]

    def _check(self, key: str) -> Iterator[Doubt]:
        prefix = self._matches.prefix
        if key not in self._places:
            # An adapter has no values to compare. A decoder's would fit an encoder just as well.
            if prefix.keys:
                yield Doubt(key, f"the model's names lack {quoted(prefix.keys)}", BY_VALUES)
            elif self._matches.parameters.has_lost_records:
                yield Doubt(key, "a tool has dropped the record of what was folded", IF_AS_THEY_ARE)
        elif prefix.keys and prefix.names and self._usual_distance > _NEAR:
            names = f"{quoted(prefix.keys)} is {quoted(prefix.names)}"
            yield Doubt(key, f"the values are too unlike to show that {names}", BY_VALUES)
        else:
            for use in self._places[key]:
                is_own = not self._matches.of_use[use].tied and key != use.weight.name
                if use.inferred and is_own and (reason := self._compare_values(key, use)):
                    yield Doubt(key, reason, IF_AS_THEY_ARE)

    def _compare_values(self, key: str, use: ParameterUse) -> str | None:
        if use.weight.name.startswith("/"):  # the exporter's own are called `onnx::MatMul_7`
            return f"a tool has computed {quoted(use.weight.name)}"
        old, new = self._sample(key, use)
        if relation := find_relation(old, new, self._decay):
            return f"{quoted(use.weight.name)} looks like {relation} of it"
        distance = measure_distance(old, new)
        if old.ndim == 2 and distance > _NEAR:
            # A fine-tune may have a new head, but its other matrices have all moved about as far.
            if distance > 3 * self._usual_distance and use.module != self._head:
                return f"it is much further from {quoted(use.weight.name)} than the others moved"
            self.unchecked.append(key)
        return None

    def _sample(self, key: str, use: ParameterUse) -> tuple[Array, Array]:
        """The same elements of what the model has and of what the checkpoint has."""
        old, new = sample_corners(use.view_stored()), sample_corners(self._matches.new.tensors[key])
        return old, (new.T if self._matches.of_use[use].transposed else new)

    @cached_property
    def _matrices(self) -> dict[str, ParameterUse]:
        return {key: uses[0] for key, uses in self._places.items() if len(uses[0].shape) > 1}

    @cached_property
    def _usual_distance(self) -> float:
        keys = self._matrices or self._places
        samples = (self._sample(key, self._places[key][0]) for key in keys)
        return statistics.median(measure_distance(old, new) for old, new in samples)

    @cached_property
    def _decay(self) -> float:
        """The factor by which weight decay has shrunk the matrices whose places are certain."""
        samples = (self._sample(k, use) for k, use in self._matrices.items() if not use.inferred)
        return statistics.median([float(fit_scale(*pair).item()) for pair in samples] or [1.0])

    @cached_property
    def _head(self) -> str | None:
        """The module of the model's last product."""
        main = self._matches.parameters.bodies[0]
        nodes = zip(main.scope.body.nodes, main.of_nodes, strict=True)
        modules = [module for node, module in nodes if node.op_type in ("MatMul", "Gemm")]
        return modules[-1] if modules else None
