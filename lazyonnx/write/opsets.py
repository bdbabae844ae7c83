"""Chooses a model's opset imports: those that are pinned, and for the rest what its nodes allow."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir.graph import Graph
from ..schema.meaning import computes_differently

DEFAULTS = {"": 21, "ai.onnx.ml": 3}
"""Runtimes since 2024 have both. 3 is the first ml opset with trees of doubles; 5 drops them."""

_NO_LIMIT = 1 << 63


class OpsetChoice:
    def __init__(self, pinned: Mapping[str, int]) -> None:
        self._pinned = dict(pinned)
        # For each domain in use, the first and last opset that will do, and who says so.
        self._first: dict[str, tuple[int, str]] = {}
        self._last: dict[str, tuple[int, str]] = {}
        self._wanted: dict[str, int] = {}
        self._typed: set[str] = set()
        self._of_functions: dict[str, int] = {}

    def preferred(self, domain: str) -> tuple[int, bool]:
        """The opset that a domain has unless an operator moves it, and whether that is pinned."""
        return self._pinned.get(domain, DEFAULTS.get(domain, 1)), domain in self._pinned

    def want(self, domain: str, first: int) -> None:
        """Raise a domain to the opset `first`, as far as its pin and its operators allow."""
        self._wanted[domain] = max(first, self._wanted.get(domain, 1))

    def add_function(self, opsets: Mapping[str, int]) -> None:
        """A function's imports serve for the domains that the graph itself does not use.

        onnxruntime reads a function's nodes in the model's opset, or else in its own newest.
        """
        for domain, opset in opsets.items():
            self._of_functions[domain] = max(opset, self._of_functions.get(domain, 1))

    def use(self, domain: str) -> None:
        """An untyped node is of `domain`. It tells no version, so only a default can serve."""
        if domain not in self._first and domain in DEFAULTS:
            self._first[domain] = 1, ""

    def require(self, domain: str, op_type: str, first: int, last: int | None) -> None:
        """An operator fits the opsets from `first` to `last`. A conflict changes nothing."""
        low = max(self._first.get(domain, (1, "")), (first, op_type))
        high = min(self._last.get(domain, (_NO_LIMIT, "")), (last or _NO_LIMIT, op_type))
        if not low[0] <= (pin := self._pinned.get(domain, low[0])) <= high[0]:
            opset = f"{domain or 'ai.onnx'} opset"
            later = f"{low[1]} needs {opset} {low[0]} or later"
            earlier = f"{high[1]} needs {opset} {high[0]} or earlier"
            if low[0] > high[0]:
                raise ValueError(f"{later}, but {earlier}")
            raise ValueError(f"{later if pin < low[0] else earlier}, but opsets= pins it to {pin}")
        self._first[domain], self._last[domain] = low, high
        self._typed.add(op_type)

    def refuse_changed_meaning(self, graph: Graph) -> None:
        """Refuse untyped nodes whose meaning changes because a typed one needs an old opset."""
        last, cause = self._last.get("", (_NO_LIMIT, ""))
        if "" in self._pinned or last >= DEFAULTS[""]:
            return
        untyped = (node for node in graph.walk() if node.op_type not in self._typed)
        changed = {n.op_type for n in untyped if computes_differently(n, last, DEFAULTS[""])}
        if changed:
            op_type = min(changed)
            raise ValueError(
                f"{cause} lowers the opset to {last}, where {op_type} computes something else "
                f"than in {DEFAULTS['']}; if that is meant, pin the opset with opsets="
            )

    def imports(self) -> dict[str, int]:
        imports = dict(self._pinned)
        for domain, (first, _) in sorted(self._first.items()):
            last, _ = self._last.get(domain, (_NO_LIMIT, ""))
            wanted = max(DEFAULTS.get(domain, 1), first, self._wanted.get(domain, 1))
            imports.setdefault(domain, min(wanted, last))
        for domain, opset in self._of_functions.items():
            imports.setdefault(domain, opset)
        return imports or {"": DEFAULTS[""]}
