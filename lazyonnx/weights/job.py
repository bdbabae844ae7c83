"""What every way of shrinking works with: the model's bodies and weights, and what is found out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..graph.names import FreshNames
from ..graph.scopes import walk
from ..ir.model import Model
from ..ir.node import Node
from .exclusion import Exclusion
from .losses import Loss
from .revision import Revision
from .stored import Weight, stored_weights

EXCLUDED = "are excluded"
OVERRIDABLE = "are defaults of inputs (edit --hide-weight-inputs makes them constants)"


class Job:
    """One run of `shrink`."""

    def __init__(self, model: Model, exclude: Sequence[str]) -> None:
        self.model = model
        self.scopes = list(walk(model))
        ir_version = model.ir_version
        self.weights = [w for scope in self.scopes for w in stored_weights(scope, ir_version)]
        self.exclusion = Exclusion(exclude, self.scopes, self.weights)
        self.revision = Revision(model)
        self.fresh = FreshNames(self.scopes)
        self.losses: list[Loss] = []
        """One for each weight that is shrunk."""
        self.left: Counter[str] = Counter()
        """The bytes of float weights that stay as they are, by words that follow "weights that"."""

    def new_loss(self, weight: Weight) -> Loss:
        self.losses.append(Loss(weight.name, weight.tensor))
        return self.losses[-1]

    def emit(
        self, nodes: list[Node], op_type: str, inputs: Sequence[str], stem: str, **attributes: Any
    ) -> str:
        """Append a node with one output, which is named after `stem`, and return that name."""
        nodes.append(Node(op_type, inputs, [self.fresh.like(stem)], attributes=attributes))
        return nodes[-1].outputs[0]
