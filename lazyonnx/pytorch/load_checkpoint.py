"""Puts a checkpoint's weights into the model that was exported from an earlier one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..editor.editor import Editor
from ..errors import EditError, warn
from ..graph.replace import materialize_generators
from ..graph.scopes import NodeRef
from ..ir.datatype import DataType
from ..ir.display.text import names_text, quoted
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from ..ir.values.computed import converted, first_overflow, transposed
from ..passes.set_tensors import refill_tensor
from .match_keys import Matches, Source
from .parameter_names import Use
from .state_dict import reshaped

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..storage.maps import StrPath

    Given = StrPath | Mapping[str, Tensor | ArrayLike]


class CheckpointReport(NamedTuple):
    """What `load_checkpoint` did. Keys are the checkpoint's names, and weights the model's."""

    matched: dict[str, list[str]]
    """The weights that each key fills."""
    transposed: list[str]
    """The keys that were transposed for one of their weights."""
    converted: list[str]
    """The keys that got another element type."""
    tied: dict[str, str]
    """The parameters that the checkpoint lacks, each with the key that it is tied to."""
    prefix: tuple[str, str]
    """What the keys begin with, and what the model's names have in its place."""
    unused: list[str]
    """The keys that fill no weight."""
    changed: list[str]
    """Those of `unused` that the model seems to use, changed or renamed. They need `force`."""
    kept: list[str]
    """The model's parameters and computed weights that keep their old values."""
    unchecked: list[str]
    """The keys whose place only the graph shows, and that no base confirmed."""


def load_checkpoint(
    model: Model,
    path: Given,
    base: Given | None = None,
    *,
    force: bool = False,
    report: Callable[[CheckpointReport], object] | None = None,
) -> Model:
    """The model with the weights of a PyTorch checkpoint, renamed, transposed and converted.

    `path` is a safetensors file, a folder with one or with shards and their index, or a mapping
    of names to tensors or arrays. `base`, in the same forms, is the checkpoint that the model was
    exported from: weights are then matched by their values, whatever their names. The new values
    are read while the model is written.

    `report` is called with a `CheckpointReport`. Without it, a UserWarning names ties, matches
    that only `base` can confirm, and what is left on either side. Raises EditError if nothing
    matches, if a shape differs, or if the model seems to use one of the weights under another name
    or only in a changed form, such as a batch norm folded into a Conv. `force` leaves out those
    last ones and loads the rest.

    >>> model = lx.open("model.onnx")
    >>> doubled = {name: 2 * t.numpy() for name, t in lx.state_dict(model).items()}
    >>> tuned = edit.load_checkpoint(model, doubled)
    >>> len(list(edit.diff(model, tuned))) == len(doubled)
    True
    """
    from .match_keys import Matches
    from .parameter_names import Parameters
    from .unmatched_keys import changed_forms

    materialize_generators(model)
    new = _tensors_of(path)
    matches = Matches(Parameters(model), new, None if base is None else _tensors_of(base))
    used = {source.key for source in matches.sources.values()}
    changed = changed_forms(matches, {key: new[key] for key in new if key not in used})
    if changed and not force:
        key, reason = next(iter(changed.items()))
        by_value = "" if base is not None else "pass base= to match by values, "
        raise EditError(
            f"the model uses {names_text(changed)} only in a changed form or under another name "
            f"(of {quoted(key)}: {reason}); export the model again, {by_value}or pass "
            f"force=True to leave {'them' if len(changed) > 1 else 'it'} out"
        )
    if not used:
        ours = (use.name for use in matches.parameters.uses if use.name and not use.folded)
        hint = "pass base= to match by values" if base is None else "is that the model's base?"
        raise EditError(
            f"no weight of the checkpoint has a place in the model: it has {_sample(iter(new))}, "
            f"and the model {_sample(ours)}; {hint}"
        )
    result = with_matches(model, matches, new)
    found = described(matches, new, [*changed])
    if report is not None:
        report(found)
    else:
        if all(found.prefix):
            keys, names = map(quoted, found.prefix)
            warn(f"the checkpoint's prefix {keys} is read as {names}")
        for line in caveats(found):
            warn(line)
    return result


def caveats(report: CheckpointReport) -> Iterator[str]:
    """A sentence for each kind of weight that was not loaded, or was placed by inference."""
    ties: dict[str, list[str]] = {}
    for name, key in report.tied.items():
        ties.setdefault(key, []).append(name)
    for key, names in ties.items():
        yield f"{quoted(key)} also fills {names_text(names)}, which the model ties to it"
    changed = set(report.changed)
    for label, names in (
        ("left out, although the model uses them in a changed form", report.changed),
        ("in the checkpoint only", [key for key in report.unused if key not in changed]),
        ("in the model only, and kept as they were", report.kept),
    ):
        if names:
            yield f"{len(names):,} {label}: {names_text(names)}"
    if report.unchecked:
        yield (
            f"{len(report.unchecked):,} matched by their place in the graph alone, which is wrong "
            f"if a module scales or masks its weight; pass base= to check: "
            f"{names_text(report.unchecked)}"
        )


def _tensors_of(given: Given) -> dict[str, Tensor]:
    from ..formats.checkpoints import open_checkpoint
    from ..ir.values import payload

    if isinstance(given, (str, os.PathLike)):
        return open_checkpoint(given).tensors
    tensors = {key: payload.counted(as_tensor(value, key)) for key, value in given.items()}
    for tensor in tensors.values():
        payload.layout_of(tensor)  # refuses strings
    return tensors


def _sample(names: Iterator[str]) -> str:
    first = next(names, None)
    return "no named weights" if first is None else f"names such as {quoted(first)}"


# Gives each use of a weight its new values, and parts a tensor whose uses no longer agree.


def with_matches(model: Model, matches: Matches, new: Mapping[str, Tensor]) -> Model:
    """The model with the values that `matches` found for it."""
    refilling = _Refilling(model, matches, new)
    for uses in matches.parameters.by_weight:
        refilling.weight(uses)
    return refilling.editor.finish()


class _Refilling:
    def __init__(self, model: Model, matches: Matches, new: Mapping[str, Tensor]) -> None:
        self._model, self._matches, self._new = model, matches, new
        self.editor = Editor(model)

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
            self.editor.replace_weight(
                weight, refill_tensor(weight.name, old, values, False, False)
            )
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
        self.editor.remove(identity)
        self.editor.add_weight(scope, _stored_as(identity.node.outputs[0], values))

    def _repoint(self, uses: list[Use]) -> None:
        """Make each consumer take a tensor of its own."""
        made: dict[tuple[Source | None, DataType, bool], str] = {}
        for use in uses:
            assert use.consumer is not None
            kind = self._matches.sources.get(use), use.dtype, use.turned
            if kind not in made:
                made[kind] = self.editor.names.like(use.name or use.weight.name)
                values = self._values(use, use.dtype, use.turned)
                self.editor.add_weight(use.weight.scope, _stored_as(made[kind], values))
            consumer = NodeRef(use.consumer.modules.scope, use.consumer.position, use.consumer.node)
            self.editor.set_input(consumer, use.slot, made[kind])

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
    if first and first.node.op_type == "Identity" and first.scope is use.weight.scope:
        return first.position
    return -1


def _stored_as(name: str, values: Tensor) -> Tensor:
    return refill_tensor(name, Tensor(name, values.dtype, values.shape), values, False, False)
