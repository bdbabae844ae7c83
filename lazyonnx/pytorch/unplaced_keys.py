"""Tells a changed key that a model does not use from one that it uses in another form.

BERT's `pooler.weight` fills nothing in an export without a pooler, and nor does `norm.weight` in
one that stores `1 + weight`. The first is unused, since no tensor is left that could hold it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from ..graph.modules import lineage, named_module
from ..ir.display.text import quoted
from .doubts import BATCH_NORM, BY_VALUES, IF_RENAMED, IF_UNCHANGED, Doubt
from .kept_tensors import FIXED_KEY, KeptTensors
from .match_keys import Matches
from .parameter_names import is_literal
from .parameter_use import ParameterUse
from .tensor_views import squeeze_shape


class UnplacedKeys:
    """The doubts about the keys that fill nothing."""

    def __init__(self, matches: Matches, kept: KeptTensors) -> None:
        self._matches, self._kept = matches, kept
        self._new, self._parameters = matches.new, matches.parameters

    def find_doubts(self) -> Iterator[Doubt]:
        for key in self._new.keys:
            tensor = self._new.tensors.get(key)
            is_trained = tensor is None or (tensor.dtype.is_float and not FIXED_KEY.search(key))
            if key in self._matches.places or not (is_trained and self._matches.has_changed(key)):
                continue
            # A base can show that a key is unchanged, but an adapter's never is.
            if_unchanged = "" if key in self._new.updates else IF_UNCHANGED
            if reason := self._find_trace(key):
                yield Doubt(key, reason, if_unchanged)
            elif holder := self._find_holder(key):
                advice = IF_RENAMED if holder.weight.tensor.dtype.is_float else if_unchanged
                yield Doubt(key, f"{quoted(holder.weight.name)} may be computed from it", advice)
            elif reason := self._find_other_name(key):
                yield Doubt(key, reason, BY_VALUES)

    def _find_trace(self, key: str) -> str | None:
        """What shows that the model computes with a key in another form."""
        matches, tensors = self._matches, self._new.tensors
        name, mean = matches.prefix.name_for(key), key[: key.rfind(".") + 1] + "running_mean"
        # The Conv may have kept its name, and then nothing else shows the fold.
        is_batch_norm = mean in tensors and mean not in matches.places
        if is_batch_norm and matches.find_module(key).rpartition(".")[0] in self._modules:
            return BATCH_NORM
        if key in matches.misfits:
            return matches.describe_misfit(key)
        if name in self._arguments:
            return f"the export rearranged it for {self._arguments[name]}, or dropped its zeros"
        if key in tensors and tensors[key].size == 1 and name in self._parameters.records.state:
            return "the export folds a scalar, and drops one that is 0 or 1"
        return None

    def _find_holder(self, key: str) -> ParameterUse | None:
        """A constant that may have been computed from a key."""
        name, module = self._matches.prefix.name_for(key), self._matches.find_module(key)
        state = self._parameters.records.state
        if name in self._recorded:
            return self._recorded[name]
        if state and name not in state and not self._matches.base:
            return None  # the program has no such parameter, unless by another name
        for path in reversed(["", *lineage(module)]):
            if path in self._suspects:
                return self._suspects[path]
        size = self._new.tensors[key].size if key in self._new.tensors else None
        found = map(self._lookalikes.get, [(module, size), (module, None), (None, size)])
        return next(filter(None, found), None)

    def _find_other_name(self, key: str) -> str | None:
        """A sign that the model has a key under another name, or lacks a part of its layer."""
        matches = self._matches
        tensor = self._new.tensors.get(key, matches.base.get(key))
        if tensor is None:
            return "the model has no weight of that name for the adapter to change"
        if key in self._new.tensors and any(matches.are_same(key, k) for k in matches.tied_keys):
            return None  # a second name for a tied weight
        shape, paths = squeeze_shape(tensor.shape), ["", *lineage(matches.find_module(key))]
        nearest = next(path for path in reversed(paths) if path in self._modules)
        for use in self._kept.weights:
            own, is_inside = squeeze_shape(use.shape), nearest in lineage(use.module)
            if sorted(own) == sorted(shape):
                # A base would have found the key by its values, had only the name been different.
                if key not in matches.base or is_inside:
                    return f"it may be {quoted(use.name or use.weight.name)}, which has its shape"
            elif len(own) == len(shape) > 1 and {*own} & {*shape}:
                is_near = is_inside or named_module(use.name or "") is None
                if is_near and not self._kept.is_plain(use):
                    return f"it may be joined or split in {quoted(use.weight.name)}"
        # Unlike a container, a module with a `weight` uses all that it holds.
        if f"{nearest}.weight" in self._names:
            return f"the model's {quoted(nearest)} has no such weight"
        return None

    @cached_property
    def _arguments(self) -> dict[str, str]:
        """The parameters that the exporter saw an operator take, each with that operator."""
        records = self._parameters.records
        bodies = self._parameters.bodies if records.state else []
        calls = (records.find_call(node) for each in bodies for node in each.scope.body.nodes)
        return {name: call.operator for call in calls if call for name in call.parameters}

    @cached_property
    def _recorded(self) -> dict[str, ParameterUse]:
        """For a parameter, a constant that the exporter lists it as an origin of."""
        origins = self._parameters.origins
        return {n: use for use in self._kept.constants for n in origins.get(use.weight.name, ())}

    @cached_property
    def _suspects(self) -> dict[str, ParameterUse]:
        """For a module, a constant inside it that could hold any key at all."""
        return {
            path: use
            for use in reversed(self._kept.constants)
            if use.weight.name not in self._parameters.origins
            if not is_literal(use.weight) and not self._kept.is_plain(use)
            for path in ["", *lineage(use.module)]
        }

    @cached_property
    def _lookalikes(self) -> dict[tuple[str | None, int | None], ParameterUse]:
        """The constants by the module and the size of a key that they could hold. None is any."""
        found: dict[tuple[str | None, int | None], ParameterUse] = {}
        for use in self._kept.constants:
            # `.item()` and `.data` hide from the exporter that a value is a parameter.
            found[use.module, use.weight.tensor.size] = use
            # The `1 + weight` of an untrained norm is plain, and is stored once for all of them.
            if not is_literal(use.weight) and self._kept.is_plain(use):
                found[None, use.weight.tensor.size] = use
                if self._parameters.is_derived(use.weight):
                    found[use.module, None] = use
        return found

    @cached_property
    def _names(self) -> set[str]:
        return {use.name for use in self._parameters.uses if use.name}

    @cached_property
    def _modules(self) -> set[str]:
        """The modules that the model runs, or has weights of."""
        paths = {path for modules in self._parameters.bodies for path in modules.of_nodes}
        paths |= {name.rpartition(".")[0] for name in self._names}
        return {"", *(outer for path in paths for outer in lineage(path))}
