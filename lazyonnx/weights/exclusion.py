"""The weights and nodes that the patterns of `exclude` name."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import MissingNameError
from ..graph.consumers import consumers
from ..graph.scopes import Scope
from ..report.modules import Modules, in_module, lineage, named_module
from ..report.selection import matches
from .revision import place_of
from .stored import Weight, relay_turns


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
            (place_of(scope), position)
            for scope in (scopes if patterns else ())
            for position, (node, module) in enumerate(
                zip(scope.body.nodes, Modules(scope).of_nodes, strict=True)
            )
            if self._matches(node.name, module)
        }
        for pattern in self._unmatched:
            raise MissingNameError(pattern, "weight, node or module", sorted(self._known).copy)

    def has_node(self, scope: Scope, position: int) -> bool:
        return bool(self._nodes) and (place_of(scope), position) in self._nodes

    def names(self, weight: Weight) -> bool:
        return (weight.scope, weight.name) in self._named

    def reaches(self, weight: Weight) -> bool:
        """Whether an excluded node reads a weight, if only through Identity or Transpose."""
        waiting = [(weight.scope, weight.name)] if self._nodes else []
        seen = {weight.name}
        while waiting:
            for scope, position, node in consumers(*waiting.pop()):
                if self.has_node(scope, position):
                    return True
                if relay_turns(node) is not None and node.outputs[0] not in seen:
                    seen.add(node.outputs[0])
                    waiting.append((scope, node.outputs[0]))
        return False

    def _matches(self, name: str, module: str) -> bool:
        self._known.update(filter(None, [name, *lineage(module)]))
        found = [p for p in self._patterns if (name and matches(name, p)) or in_module(module, p)]
        for pattern in found:
            self._unmatched.pop(pattern, None)
        return bool(found)
