"""Puts a checkpoint or an adapter into the model that was exported from earlier weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..editor.refusals import refuse
from ..errors import EditError, warn
from ..formats.checkpoints import Checkpoint, open_checkpoint
from ..graph.replace import materialize_generators
from ..ir.datatype import DataType
from ..ir.display.text import names_text, quoted
from ..ir.model import Model
from ..ir.tensor import Tensor, as_tensor
from ..ir.values import payload
from .doubts import Doubt, describe_doubts
from .folded_copies import FoldedCopies
from .genai_names import has_genai_names
from .inferred_places import PlaceCheck
from .kept_tensors import KeptTensors
from .lora import NewWeights, read_adapter
from .match_keys import Matches
from .parameter_names import Parameters
from .refill import refill_weights, require_fit
from .unplaced_keys import UnplacedKeys

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..storage.maps import StrPath

    Given = StrPath | Mapping[str, Tensor | ArrayLike] | Checkpoint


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
    """The keys that `force` let by, whose old values the model may still use."""
    kept: list[str]
    """The model's parameters and computed weights that keep their old values."""
    unchecked: list[str]
    """The keys whose place only the graph shows, and whose values do not confirm it."""
    merged: list[str]
    """The keys that an adapter's LoRA matrices were added to."""


def load_checkpoint(
    model: Model,
    path: Given,
    base: Given | None = None,
    *,
    force: bool = False,
    report: Callable[[CheckpointReport], object] | None = None,
) -> Model:
    """The model with the weights of a PyTorch checkpoint, or with a LoRA adapter merged in.

    `path` is a safetensors file, a folder with one or with shards and their index, the folder of
    a PEFT adapter, or a mapping of names to tensors, PyTorch's included, or arrays. `base` is the
    checkpoint that the model was exported from: weights are then matched by their values, whatever
    their names. The new values are renamed, transposed and converted while the model is written.

    Raises EditError if nothing matches, if a shape differs, or if the result may be half loaded,
    as when a batch norm is folded into a Conv. In that last case, `force` loads what has a place.

    `report` is called with a `CheckpointReport`. Without it, a UserWarning names ties and what is
    left on either side.

    >>> model = lx.open("model.onnx")
    >>> doubled = {name: 2 * t.numpy() for name, t in lx.state_dict(model).items()}
    >>> tuned = edit.load_checkpoint(model, doubled)
    >>> len(list(edit.diff(model, tuned))) == len(doubled)
    True
    """
    materialize_generators(model)
    given, old = _open(path), None if base is None else _open(base)
    if old is not None and old.adapter_config is not None:
        raise EditError("base= is an adapter; give the checkpoint that the model was exported from")
    new = NewWeights(given.tensors)
    if given.adapter_config is not None:
        new = read_adapter(given.tensors, given.adapter_config)
    # What `extract` wrote from a model of onnxruntime-genai has the builder's names.
    parameters = Parameters(model, rename_genai=not has_genai_names(new.tensors))
    matches = Matches(parameters, new, None if old is None else old.tensors)
    _require_adapter_config(matches)
    require_fit(matches)
    kept, check = KeptTensors(matches), PlaceCheck(matches)
    doubts = [
        *UnplacedKeys(matches, kept).find_doubts(),
        *FoldedCopies(matches, kept).find_doubts(),
    ]
    doubts += check.doubts
    reasons = [describe_doubts(doubts, base is not None)] if doubts else []
    if not matches.places:  # force would load nothing
        raise EditError(reasons[0] if reasons else _describe_mismatch(matches))
    refuse(reasons, force)
    result = refill_weights(model, matches)
    found = _make_report(matches, doubts, check.unchecked)
    if report is not None:
        report(found)
    else:
        for line in list_remarks(found):
            warn(line)
    return result


def list_remarks(report: CheckpointReport) -> Iterator[str]:
    """A sentence for each kind of weight that was not loaded, or was placed by inference."""
    ties: dict[str, list[str]] = {}
    for name, key in report.tied.items():
        ties.setdefault(key, []).append(name)
    for key, names in ties.items():
        yield f"{quoted(key)} also fills {names_text(names)}, which the model ties to it"
    changed = set(report.changed)
    for label, names in (
        ("left out", [key for key in report.unused if key in changed]),
        ("in the checkpoint only", [key for key in report.unused if key not in changed]),
        ("in the model only, and kept as they were", [] if report.merged else report.kept),
        ("unlike the model's values; pass base= to confirm their places", report.unchecked),
    ):
        if names:
            yield f"{len(names):,} {label}: {names_text(names)}"


def _open(given: Given) -> Checkpoint:
    if isinstance(given, Checkpoint):
        return given
    if isinstance(given, (str, os.PathLike)):
        return open_checkpoint(given)
    return Checkpoint({key: _convert_value(key, value) for key, value in given.items()}, [])


def _convert_value(key: str, value: Any) -> Tensor:
    try:
        if hasattr(value, "detach"):  # a tensor of PyTorch, perhaps a parameter on a GPU
            value = value.detach().cpu()
            if str(value.dtype) == "torch.bfloat16":  # which numpy lacks
                value = Tensor.from_array(value.float().numpy(), dtype=DataType.BFLOAT16)
            else:
                value = value.numpy()
        tensor = payload.counted(as_tensor(value, key))
    except TypeError as error:
        raise TypeError(f"{quoted(key)} cannot be read as a tensor: {error}") from None
    payload.layout_of(tensor)  # refuses strings
    return tensor


def _require_adapter_config(matches: Matches) -> None:
    """LoRA matrices have a place only in a model that was exported with its adapter unmerged."""
    factors = [key for key in matches.new.tensors if ".lora_" in key]
    has_layers = any("lora_" in use.module for use in matches.parameters.uses)
    if factors and not has_layers and matches.places.keys().isdisjoint(factors):
        raise EditError(
            f"{quoted(factors[0])} is a LoRA matrix, which cannot be merged without its "
            "adapter_config.json; give the folder that PEFT's save_pretrained() writes"
        )


def _describe_mismatch(matches: Matches) -> str:
    names = (use.name for use in matches.parameters.uses if use.name and not use.folded)
    theirs, ours = (
        "no named weights" if name is None else f"names such as {quoted(name)}"
        for name in (next(iter(matches.new.keys), None), next(names, None))
    )
    advice = "is that the model's base?" if matches.base else "pass base= to match by values"
    return (
        f"no weight of the checkpoint has a place in the model: it has {theirs}, and the model "
        f"{ours}; {advice}"
    )


def _make_report(matches: Matches, doubts: list[Doubt], unchecked: list[str]) -> CheckpointReport:
    keys, tensors = matches.new.keys, matches.new.tensors
    matched: dict[str, dict[str, None]] = {}
    turned, cast, tied = set(), set(), {}
    for use, match in matches.of_use.items():
        matched.setdefault(match.key, {})[use.weight.name] = None
        if match.key in tensors and match.transposed:
            turned.add(match.key)
        if match.key in tensors and tensors[match.key].dtype != use.weight.tensor.dtype:
            cast.add(match.key)
        if match.tied and use.name:
            tied[use.name] = match.key
    filled = {use.name for use in matches.of_use}
    kept = [
        use.weight.name if use.folded or not use.name else use.name
        for use in matches.parameters.uses
        if use not in matches.of_use and use.is_weight
        if use.folded or not use.name or use.name not in filled
    ]
    return CheckpointReport(
        matched={key: [*matched[key]] for key in keys if key in matched},
        transposed=[key for key in keys if key in turned],
        converted=[key for key in keys if key in cast],
        tied=tied,
        prefix=(matches.prefix.keys, matches.prefix.names),
        unused=[key for key in keys if key not in matched],
        changed=[*dict.fromkeys(doubt.key for doubt in doubts)],
        kept=[*dict.fromkeys(kept)],
        unchecked=[*dict.fromkeys(unchecked)],
        merged=[key for key in matches.new.updates if key in matched],
    )
