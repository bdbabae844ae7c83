"""What every way of shrinking works with: the model's bodies and weights, and what is found out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...editor.editor import Editor
from ...errors import EditError, MissingNameError
from ...graph.constants import Weight, stored_weights, weight_uses
from ...graph.modules import Modules, in_module, lineage, named_module
from ...graph.scopes import Scope, walk
from ...graph.select import matches
from ...ir.display.text import quoted
from ...ir.model import Model
from ...ir.tensor import Tensor
from ...wire.bulk import Array

EXCLUDED = "are excluded"
OVERRIDABLE = "are defaults of inputs (edit.hide_weight_inputs makes them constants)"


class Job:
    """One run of `shrink`."""

    def __init__(self, model: Model, exclude: Sequence[str]) -> None:
        self.model = model
        self.scopes = list(walk(model))
        ir_version = model.ir_version
        self.weights = [w for scope in self.scopes for w in stored_weights(scope, ir_version)]
        self.exclusion = Exclusion(exclude, self.scopes, self.weights)
        self.editor = Editor(model)
        self.losses: list[Loss] = []
        """One for each weight that is shrunk."""
        self.left: Counter[str] = Counter()
        """The bytes of float weights that stay as they are, by words that follow "weights that"."""

    def new_loss(self, weight: Weight) -> Loss:
        self.losses.append(Loss(weight.name, weight.tensor))
        return self.losses[-1]


# The weights and nodes that the patterns of `exclude` name.


class Exclusion:
    """A pattern matches a weight's or a node's name, or the path of a module that it lies in."""

    def __init__(self, patterns: Sequence[str], scopes: list[Scope], weights: list[Weight]) -> None:
        self._patterns, self._unmatched = patterns, dict.fromkeys(patterns)
        self._known: set[str] = set()
        self._named = {
            (weight.scope, weight.name)
            for weight in (weights if patterns else ())
            if self._matches(weight.name, named_module(weight.name) or "")
        }
        self._nodes = {
            (scope.model_path, position)
            for scope in (scopes if patterns else ())
            for position, (node, module) in enumerate(
                zip(scope.body.nodes, Modules(scope).of_nodes, strict=True)
            )
            if self._matches(node.name, module)
        }
        for pattern in self._unmatched:
            raise MissingNameError(pattern, "weight, node or module", sorted(self._known).copy)

    def has_node(self, scope: Scope, position: int) -> bool:
        return bool(self._nodes) and (scope.model_path, position) in self._nodes

    def names(self, weight: Weight) -> bool:
        return (weight.scope, weight.name) in self._named

    def reaches(self, weight: Weight) -> bool:
        """Whether an excluded node reads a weight, if only through Identity or Transpose."""
        uses = weight_uses(weight) if self._nodes else ()
        return any(self.has_node(*ref[:2]) for use in uses for ref in (*use.via, use.consumer))

    def _matches(self, name: str, module: str) -> bool:
        self._known.update(filter(None, [name, *lineage(module)]))
        found = [p for p in self._patterns if (name and matches(name, p)) or in_module(module, p)]
        for pattern in found:
            self._unmatched.pop(pattern, None)
        return bool(found)


# How far a shrunk weight is from the original, added up while its values are computed.


class Loss:
    """The error of one weight. It is whole once the weight has been written."""

    def __init__(self, name: str, original: Tensor) -> None:
        self.name, self.original = name, original
        self.clamped = False
        """Whether it has finite values that the new type cannot hold."""
        self._signal = self._noise = 0.0

    @property
    def relative(self) -> float:
        """The root mean square of the errors, over that of the values."""
        return math.sqrt(self._noise / self._signal) if self._signal else 0.0

    def add_values(self, values: Array) -> None:
        self._signal += _sum_of_squares(values)

    def add_errors(self, errors: Array) -> None:
        self._noise += _sum_of_squares(errors)

    def require_finite(self, scales: Array) -> None:
        if not np.isfinite(scales).all():
            raise EditError(
                f"weight {quoted(self.name)} holds NaN or an infinity, which integers cannot; "
                "leave it out with exclude="
            )


def _sum_of_squares(values: Array) -> float:
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        total = float(np.dot(flat, flat))
    return total if math.isfinite(total) else float(np.square(flat, dtype=np.float64).sum())
