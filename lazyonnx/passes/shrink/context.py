"""What every way of shrinking works with: the editor, the exclusions and the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from ...editor.editor import Editor
from ...errors import MissingNameError
from ...graph.constants import Weight, weight_uses
from ...graph.modules import Modules, in_module, lineage, named_module
from ...graph.scopes import Scope, walk
from ...graph.select import matches
from ...ir.model import Model
from ...ir.proto.message import Path
from .conversions import Schedule
from .ranges import Ranges

EXCLUDED = "are excluded"
OVERRIDABLE = "are defaults of inputs (edit.hide_weight_inputs makes them constants)"
NEED_PRECISION = "make angles or a spectrum"


class Report:
    """What one call of `shrink` has done."""

    def __init__(self, jobs: int) -> None:
        self.schedule = Schedule(jobs)
        """Its `roundings` are known once the model has been written."""
        self.changed_weights = 0
        self.skipped_bytes: Counter[str] = Counter()
        """Bytes of float weights that are not changed, by words that follow "weights that"."""
        self.activations: Counter[str] = Counter()
        """How many layers take their input in each form."""


class Context:
    """One model that is being shrunk."""

    def __init__(self, model: Model, exclude: Sequence[str], report: Report) -> None:
        self.editor, self.report = Editor(model), report
        self.exclusion = Exclusion(exclude, self.editor)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.editor)

    def skip(self, weight: Weight, reason: str) -> None:
        self.report.skipped_bytes[reason] += weight.tensor.nbytes


class Exclusion:
    """The weights and nodes that some patterns name.

    A pattern matches a weight's or a node's name, or the path of a module that it lies in.
    """

    def __init__(self, patterns: Sequence[str], editor: Editor) -> None:
        self._patterns, self._unmatched = patterns, dict.fromkeys(patterns)
        self._known: set[str] = set()
        self._weights: set[tuple[Path, str]] = set()
        self._nodes: set[tuple[Path, int]] = set()
        if not patterns:
            return
        for weight in editor.weights():
            if self._matches(weight.name, named_module(weight.name) or ""):
                self._weights.add((weight.scope.model_path, weight.name))
        for scope in walk(editor.model):
            modules = Modules(scope).of_nodes
            for position, node in enumerate(scope.body.nodes):
                if self._matches(node.name, modules[position]):
                    self._nodes.add((scope.model_path, position))
        for pattern in self._unmatched:
            raise MissingNameError(pattern, "weight, node or module", sorted(self._known).copy)

    def has_node(self, scope: Scope, position: int) -> bool:
        return bool(self._nodes) and (scope.model_path, position) in self._nodes

    def names(self, weight: Weight) -> bool:
        return (weight.scope.model_path, weight.name) in self._weights

    def covers(self, weight: Weight) -> bool:
        """Whether a weight is named, or an excluded node holds or reads it, if only transposed."""
        if self.names(weight):
            return True
        if not self._nodes:
            return False
        if weight.field == "nodes" and self.has_node(weight.scope, weight.position):
            return True
        refs = (ref for use in weight_uses(weight) for ref in (*use.via, use.consumer))
        return any(self.has_node(ref.scope, ref.position) for ref in refs)

    def _matches(self, name: str, module: str) -> bool:
        self._known.update(filter(None, [name, *lineage(module)]))
        found = [p for p in self._patterns if (name and matches(name, p)) or in_module(module, p)]
        for pattern in found:
            self._unmatched.pop(pattern, None)
        return bool(found)
