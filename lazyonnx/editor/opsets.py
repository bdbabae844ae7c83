"""Finds opsets in which bodies that import different ones all keep their meaning."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .. import ints
from ..errors import EditError
from ..graph.replace import map_children, update_fields
from ..graph.scopes import Scope, top_scopes
from ..ints import Ints
from ..ir.bulk.grouping import representatives
from ..ir.display.text import listing
from ..ir.graph import Function
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import call_key, domain_of, function_key, imported_opsets
from ..schema import NEWEST, OpSchema, find_schema
from ..schema.meaning import change_of_meaning

if TYPE_CHECKING:
    from ..infer import Inference


def common_opsets(models: Sequence[Model], preferred: Mapping[str, int]) -> dict[str, int]:
    """One version for each domain that these models or their functions import.

    It is the `preferred` one if that will do, and else the newest that will, up to the newest that
    is imported. If none will, an EditError names the operators.
    """
    users = [_User(model) for model in models]
    imported: dict[str, set[int]] = {}
    for user in users:
        for _, opsets in user.bodies:
            for domain, version in opsets.items():
                imported.setdefault(domain, set()).add(version)
    return {
        domain: _choose_version(users, domain, versions, preferred.get(domain))
        for domain, versions in imported.items()
    }


def set_imports(model: Model, opsets: Mapping[str, int]) -> Model:
    """The model with these imports, and with these versions of those that its functions have."""
    model = map_children(
        model, functions=lambda f: update_fields(f, opsets={d: opsets[d] for d in f.opsets})
    )
    return update_fields(model, opsets=opsets)


def _choose_version(
    users: list[_User], domain: str, versions: set[int], preferred: int | None
) -> int:
    if len(versions) == 1:
        return max(versions)
    oldest, newest = min(versions), max(versions)
    between = range(max(oldest, 1), min(newest, NEWEST.get(domain, 0)) + 1)
    candidates = sorted({*versions, *between}, key=lambda each: (each != preferred, -each))
    for version in candidates:
        if not any(any(user.obstacles(domain, version)) for user in users):
            return version
    reasons = (why for end in (newest, oldest) for u in users for why in u.obstacles(domain, end))
    raise EditError(
        f"opsets {oldest} and {newest} of {domain or 'ai.onnx'} cannot be brought together: "
        + listing([*dict.fromkeys(reasons)])
    )


class _User:
    """A model, as a user of operators."""

    def __init__(self, model: Model) -> None:
        self._model, own = model, imported_opsets(model)
        self._functions = {*map(function_key, model.functions)}
        self.bodies = [
            (scope, scope.body.opsets if isinstance(scope.body, Function) else own)
            for scope in top_scopes(model)
        ]

    def obstacles(self, domain: str, target: int) -> Iterator[str]:
        """Each operator of a domain that would not mean the same in the opset `target`, and why."""
        for scope, opsets, node, alike in self._kinds:
            if domain_of(node) != domain or (opset := opsets.get(domain, target)) == target:
                continue
            old, new = (find_schema(domain, node.op_type, each) for each in (opset, target))
            if old is None and new is None and call_key(node) in self._functions:
                continue
            if old is None or max(opset, target) > NEWEST[domain]:
                why = "its versions are not known"
            elif new is None:
                why = "it does not exist yet"
            else:
                why = change_of_meaning(node, old, new) or self._lost_type(scope, alike, old, new)
            if why:
                yield f"{node.op_type} (in opset {target}, {why})"

    @cached_property
    def _kinds(self) -> list[tuple[Scope, Mapping[str, int], Node, Ints]]:
        """One node of each form in each body, with the positions of all like it."""
        found = []
        for top, opsets in self.bodies:
            for scope in top.walk():
                firsts = scope.index.signatures
                alike = ints.grouped(firsts, ints.counting(0, len(firsts)), len(firsts))
                for at in representatives(firsts):
                    found.append((scope, opsets, scope.body.nodes[at], alike[at]))
        return found

    @cached_property
    def _types(self) -> Inference:
        from ..infer import infer

        return infer(self._model)

    def _lost_type(self, scope: Scope, positions: Ints, old: OpSchema, new: OpSchema) -> str:
        """Why the version `new` may not take the inputs that some nodes have, or ""."""
        for place in range(len(scope.index.node_inputs[positions[0]])):
            was, now = old.input_at(place), new.input_at(place)
            if was is None or now is None or was.allowed <= now.allowed:
                continue
            types = self._types.of(scope)
            for value in filter(None, (scope.index.node_inputs[at][place] for at in positions)):
                found = types and types.by_id(value)
                if not found or not found.dtype or found.kind != "tensor":
                    return "it takes fewer types"
                if found.dtype not in now.dtypes:
                    return f"it takes no {found.dtype.name}"
        return ""
