"""Puts a checkpoint's weights into the model that was exported from an earlier one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..errors import EditError
from ..graph.changes import keep_generators
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from ..report.wording import names_text, quoted

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..storage.atomic import StrPath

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
    from .leftovers import changed_forms
    from .matching import Matches
    from .parameters import Parameters
    from .refilling import described, with_matches

    keep_generators(model)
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
            warnings.warn(f"the checkpoint's prefix {keys} is read as {names}", stacklevel=2)
        for line in caveats(found):
            warnings.warn(line, stacklevel=2)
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
    from ..ir import payload

    if isinstance(given, (str, os.PathLike)):
        return open_checkpoint(given).tensors
    tensors = {key: payload.counted(as_tensor(value, key)) for key, value in given.items()}
    for tensor in tensors.values():
        payload.layout_of(tensor)  # refuses strings
    return tensors


def _sample(names: Iterator[str]) -> str:
    first = next(names, None)
    return "no named weights" if first is None else f"names such as {quoted(first)}"
