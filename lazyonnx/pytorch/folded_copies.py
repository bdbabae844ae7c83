"""Finds the tensors that keep their values, and may have been computed from a key that has a place.

For `y = x * g + tanh(x) * (1 - g)`, an exporter stores `g`, and `1 - g` as a constant. A new `g`
has a place, and yet the model would be half loaded. The dynamo exporter records where such a
constant came from. For any other, the modules and the sizes say which keys it could come from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from ..graph.modules import lineage
from ..ir.display.text import quoted
from .compare_values import are_correlated, has_few_values, sample_corners
from .doubts import BY_VALUES, Doubt
from .kept_tensors import FIXED_KEY, KeptTensors
from .match_keys import Matches
from .parameter_names import is_literal
from .parameter_use import ParameterUse
from .tensor_views import squeeze_shape


class FoldedCopies:
    """The doubts about the keys that fill something."""

    def __init__(self, matches: Matches, kept: KeptTensors) -> None:
        self._matches, self._kept, self._parameters = matches, kept, matches.parameters
        places = matches.places
        self._keys = {matches.prefix.name_for(key): key for key in places}
        """The keys that have a place, by each name that the model has for them."""
        self._keys |= {use.name: key for key in places for use in places[key] if use.name}
        self._own: dict[str, list[str]] = defaultdict(list)
        self._inside: dict[str, list[str]] = defaultdict(list)
        """By module: the keys of the modules that it holds."""
        self._shapes = {key: squeeze_shape(uses[0].shape) for key, uses in places.items()}
        self._by_size: dict[int, list[str]] = defaultdict(list)
        for name, key in self._keys.items():
            *around, module = ["", *lineage(name.rpartition(".")[0])]
            self._own[module].append(key)
            for outer in around:
                self._inside[outer].append(key)
            self._by_size[places[key][0].weight.tensor.size].append(key)

    def find_doubts(self) -> Iterator[Doubt]:
        matches = self._matches
        for key in matches.misfits:
            if key in matches.places and matches.has_changed(key):
                yield Doubt(key, matches.describe_misfit(key))
        doubted: set[str] = set()
        guessed = [u for u in self._kept.weights if u.inferred and u.name]
        for use in [*self._kept.constants, *(u for u in guessed if u not in matches.of_use)]:
            is_recorded = use.weight.name in self._parameters.origins and not use.folded
            reason = f"{quoted(use.weight.name)} {'is' if is_recorded else 'may be'}"
            # A matrix without a name may be a parameter as it is, which a base would find.
            advice = BY_VALUES if use.is_weight and not (use.folded or is_recorded) else ""
            for key in self._list_origins(use):
                if key not in doubted and matches.has_changed(key):
                    doubted.add(key)
                    yield Doubt(key, f"{reason} computed from it", advice)
        for key in matches.places:
            if conflict := self._check_readers(key):
                yield Doubt(key, conflict)

    def _check_readers(self, key: str) -> str | None:
        """Why some of the nodes that a key fills may need other values."""
        matches = self._matches
        uses = [use for use in matches.places[key] if use.consumer and not matches.of_use[use].tied]
        is_adapted = key in matches.new.updates or key in matches.new.untied
        if is_adapted and len({(use.module, use.op_type == "Gather") for use in uses}) > 1:
            return "the adapter changes it for one of several modules that read it"
        if is_adapted and key in matches.tied_keys and not any(use.name for use in uses):
            return "the adapter changes one side of a tie, and no name shows which"
        # Untrained weights are ones and zeros. Tools store equal tensors once, and only dynamo's
        # records tell the readers apart after that. They also drop `x * (1 - g)` where g is 0.
        if not uses:
            return None
        name, tensor = quoted(uses[0].weight.name), uses[0].weight.tensor
        if tensor.size == 1:
            is_lost = not key.endswith("bias") and tensor.numpy().item() in (0, 1)
            reason = f"{name} was 0 or 1, and tools drop such factors"
        else:
            is_lost = len(uses) > 1 and not self._parameters.records.state
            is_lost = is_lost and has_few_values(tensor, 1)
            reason = f"{name} may stand for several weights that were equal"
        return reason if is_lost and matches.has_changed(key) else None

    def _list_origins(self, use: ParameterUse) -> list[str]:
        """The keys with a place that a tensor without a key may have been computed from."""
        module = use.name.rpartition(".")[0] if use.name else use.module
        own, tensor = self._own[module], use.weight.tensor
        if use.name and not use.folded:
            # It passes for a Linear's matrix. But a Linear holds no module, and copies no table.
            return self._inside[module] + [k for k in self._tables if self._resembles(k, use)]
        if use.weight.name in self._parameters.origins and not use.folded:
            names = self._parameters.origins[use.weight.name]
            return [self._keys[name] for name in names if name in self._keys]
        if is_literal(use.weight):
            return own if own and not self._kept.is_plain(use) else []
        # A module passes values down to those that it holds, and reaches into them.
        near = [key for outer in ["", *lineage(module)][:-1] for key in self._own[outer]]
        same_size = []
        if module not in self._modules_with_fixed_keys:
            near += self._inside[module]
            same_size = [] if use.folded else self._by_size[tensor.size]
        if not self._kept.is_plain(use):
            return own + near + (same_size if tensor.dtype.is_float else [])
        if use.weight.name.startswith("val_") and tensor.dtype.is_float:
            return []  # dynamo made it for one operator, as the ones of a norm without weights
        shape = squeeze_shape(tensor.shape)
        alike = [key for key in own + near if self._shapes[key] == shape]
        return own + alike if self._parameters.is_derived(use.weight) else alike

    @cached_property
    def _modules_with_fixed_keys(self) -> set[str]:
        """Those with an unchanged key that has no place, and so accounts for their constants."""
        matches, names = self._matches, {use.name for use in self._parameters.uses}
        unplaced = (key for key in matches.new.tensors if key not in matches.places)
        fixed = [key for key in unplaced if FIXED_KEY.search(key) or not matches.has_changed(key)]
        fixed += [key for key in matches.base_only if matches.prefix.name_for(key) not in names]
        return set(map(matches.find_module, fixed))

    @cached_property
    def _tables(self) -> list[str]:
        """The keys of embeddings. An adapter leaves alone what is tied to one."""
        places, new = self._matches.places, self._matches.new
        keys = [key for key in places if key not in new.updates and key not in new.untied]
        return [key for key in keys if any(use.op_type == "Gather" for use in places[key])]

    def _resembles(self, key: str, use: ParameterUse) -> bool:
        table, matrix = self._matches.places[key][0].weight.tensor, use.weight.tensor
        is_alike = sorted(table.shape) == sorted(matrix.shape)
        return is_alike and are_correlated(sample_corners(table), sample_corners(matrix))
