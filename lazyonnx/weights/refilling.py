"""Gives each use of a weight its new values, and parts a tensor whose uses no longer agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial

from ..errors import EditError
from ..graph.names import FreshNames
from ..graph.scopes import walk
from ..ir.computed import converted, first_overflow, transposed
from ..ir.datatype import DataType
from ..ir.model import Model
from ..ir.tensor import Tensor
from ..report.wording import quoted
from ..transform.weights import refilled
from .checkpoints import CheckpointReport
from .matching import Matches, Source
from .parameters import Use
from .revision import Revision, with_input
from .states import reshaped


def with_matches(model: Model, matches: Matches, new: Mapping[str, Tensor]) -> Model:
    """The model with the values that `matches` found for it."""
    refilling = _Refilling(model, matches, new)
    for uses in matches.parameters.by_weight:
        refilling.weight(uses)
    return refilling.revision.applied()


class _Refilling:
    def __init__(self, model: Model, matches: Matches, new: Mapping[str, Tensor]) -> None:
        self._model, self._matches, self._new = model, matches, new
        self.revision = Revision(model)

    def weight(self, uses: list[Use]) -> None:
        read = [use for use in uses if use.consumer is not None] or uses
        if not any(use in self._matches.sources for use in read):
            return
        weight = read[0].weight
        # The tensor stays with the use that has its name or, failing that, reads it directly.
        keeper = min(read, key=lambda use: (use.name != weight.name, len(use.way)))
        if keeper in self._matches.sources:
            old = weight.tensor
            values = self._values(keeper, old.dtype, turned=False)
            self.revision.refill(weight, refilled(weight.name, old, values, False, False))
        parted: dict[int, list[Use]] = {}
        for use in read:
            if not self._agree(use, keeper):
                parted.setdefault(_copy_at(use), []).append(use)
        sizes = Counter(map(_copy_at, read))
        for position, group in parted.items():
            whole = position >= 0 and len(group) == sizes[position]
            if whole and all(self._agree(group[0], use) for use in group):
                self._replace_copy(group[0])
            else:
                self._repoint(group)

    def _agree(self, one: Use, other: Use) -> bool:
        a, b = self._matches.sources.get(one), self._matches.sources.get(other)
        if a is None or b is None:
            return a is b
        return a.transposed == b.transposed and self._matches.same_new(a.key, b.key)

    def _replace_copy(self, use: Use) -> None:
        """Store a tensor in place of the Identity that stood for it."""
        identity, scope = use.way[0], use.weight.scope
        values = self._values(use, use.weight.tensor.dtype, turned=False)
        self.revision.remove(scope, identity.position)
        self.revision.add(scope, _stored_as(identity.node.outputs[0], values))

    def _repoint(self, uses: list[Use]) -> None:
        """Make each consumer take a tensor of its own."""
        made: dict[tuple[Source | None, DataType, bool], str] = {}
        for use in uses:
            assert use.consumer is not None
            kind = self._matches.sources.get(use), use.dtype, use.turned
            if kind not in made:
                made[kind] = self._fresh.like(use.name or use.weight.name)
                values = self._values(use, use.dtype, use.turned)
                self.revision.add(use.weight.scope, _stored_as(made[kind], values))
            change = partial(with_input, use.slot, made[kind])
            self.revision.change(use.consumer.modules.scope, use.consumer.position, change)

    def _values(self, use: Use, dtype: DataType, turned: bool) -> Tensor:
        """What a use is to read, laid out as its stored tensor is or, if `turned`, transposed."""
        old, source = use.weight.tensor, self._matches.sources.get(use)
        values = old if source is None else self._new[source.key]
        if source is not None and (value := first_overflow(values, dtype)) is not None:
            raise EditError(
                f"{quoted(source.key)} holds {value:g}, which would be NaN or infinite as the "
                f"model's {dtype.name}; load the checkpoint into a model of a wider type"
            )
        if turned != (source is not None and source.transposed):
            values = transposed(values)
        values = reshaped(values, old.shape[::-1] if turned else old.shape)
        return values if values.dtype == dtype else converted(values, dtype)

    @cached_property
    def _fresh(self) -> FreshNames:
        return FreshNames(walk(self._model))


def described(matches: Matches, new: Mapping[str, Tensor], changed: list[str]) -> CheckpointReport:
    """What loading these matches does."""
    matched: dict[str, dict[str, None]] = {}
    for use, source in matches.sources.items():
        matched.setdefault(source.key, {})[use.weight.name] = None
    sources = matches.sources.items()
    turned = {source.key for _, source in sources if source.transposed}
    cast = {s.key for use, s in sources if new[s.key].dtype != use.weight.tensor.dtype}
    filled = {use.name for use in matches.sources}
    kept = [
        use.weight.name if use.folded or not use.name else use.name
        for use in matches.parameters.uses
        if use not in matches.sources and use.is_weight
        if use.folded or not use.name or use.name not in filled
    ]
    unchecked = {
        source.key
        for use, source in sources
        if use.inferred and not source.tied and source.key not in matches.base
        if source.key != use.weight.name
    }
    return CheckpointReport(
        matched={key: [*matched[key]] for key in new if key in matched},
        transposed=[key for key in new if key in turned],
        converted=[key for key in new if key in cast],
        tied={use.name: source.key for use, source in sources if source.tied and use.name},
        prefix=(matches.prefix.keys, matches.prefix.names),
        unused=[key for key in new if key not in matched],
        changed=changed,
        kept=[*dict.fromkeys(kept)],
        unchecked=[key for key in new if key in unchecked],
    )


def _copy_at(use: Use) -> int:
    """The position of the Identity, in the weight's own body, that a use reads. Else -1."""
    first = use.way[0] if use.way else None
    if first and first.node.op_type == "Identity" and first.modules.scope is use.weight.scope:
        return first.position
    return -1


def _stored_as(name: str, values: Tensor) -> Tensor:
    return refilled(name, Tensor(name, values.dtype, values.shape), values, False, False)
