"""Finds the reasons to doubt that a load makes new all that a model computes from changed weights.

For `y = x * g + tanh(x) * (1 - g)`, an exporter stores `g`, and `1 - g` as a constant. A new `g`
has a place, and yet the model would be half loaded. So there are three questions:

1. Does each changed key that fills nothing go unused? Only if no tensor is left that may hold it.
2. Is each constant that keeps its values independent of the changed keys?
3. Is each place that was inferred the parameter itself, and not `weight * scale`?
"""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ..graph.modules import lineage, named_module
from ..ir.display.text import names_text, quoted
from ..wire.bulk import Array
from .compare_values import (
    are_correlated,
    are_equal,
    find_relation,
    fit_scale,
    has_few_values,
    is_position_table,
    measure_distance,
    sample_corners,
)
from .match_keys import Matches
from .parameter_use import ParameterUse
from .tensor_views import squeeze_shape

# Buffers that older checkpoints hold, and that training does not change.
_FIXED = re.compile(r"(^|\.)(inv_freq|masked_bias|causal_mask|(attn|attention)\.bias)$")
_BATCH_NORM = "a batch norm is folded into its Conv"
# The distance within which a weight counts as a fine-tune of another.
_NEAR = 0.5
_BY_VALUES = "pass base= to match by values"
_IF_RENAMED = "if the export only renamed or joined these, pass base= to match by values"
_IF_AS_IT_IS = "if the export stored these as they are, pass base= to show that"
_IF_UNCHANGED = "if training left these unchanged, pass base= to show that"


class Doubt(NamedTuple):
    """Why the model may be wrong about a key."""

    reason: str
    advice: str = ""
    """How a base could clear the doubt. Without one, only a new export can."""


def describe_doubts(doubts: dict[str, Doubt], has_base: bool) -> str:
    # One reason is shown, and a batch norm is the cause of the others.
    key, doubt = min(doubts.items(), key=lambda item: item[1].reason != _BATCH_NORM)
    advice = "export the model again from the new weights"
    if not has_base and all(each.advice for each in doubts.values()):
        advice = f"{doubt.advice}, or else {advice}"
    keys = names_text(dict.fromkeys([key, *doubts]))
    reason = f"for the first, {doubt.reason}" if len(doubts) > 1 else doubt.reason
    return f"the model may be left half loaded, without the new {keys} ({reason}); {advice}"


class LoadCheck:
    """The doubts about one load, by key."""

    def __init__(self, matches: Matches) -> None:
        self._matches, self._new, self._parameters = matches, matches.new, matches.parameters
        self._places: dict[str, list[ParameterUse]] = {}
        for use, match in matches.of_use.items():
            self._places.setdefault(match.key, []).append(use)
        self._changed: dict[str, bool] = {}
        self._plain: dict[int, bool] = {}
        self.unchecked: list[str] = []
        """The keys with an inferred place that are too unlike the model's values to confirm it."""
        self.doubts: dict[str, Doubt] = {}
        for check in (self._check_unplaced, self._check_constants, self._check_places):
            for key, doubt in check():
                self.doubts.setdefault(key, doubt)

    def _has_changed(self, key: str) -> bool:
        if key not in self._changed:
            old = self._matches.base.get(key)
            if old is None and key in self._places:
                own = (use for use in self._places[key] if not self._matches.of_use[use].tied)
                old = next(own, self._places[key][0]).view_parameter()
            is_update = key in self._new.updates
            self._changed[key] = (
                is_update or old is None or not are_equal(old, self._new.tensors[key])
            )
        return self._changed[key]

    def _find_module(self, key: str) -> str:
        return self._matches.prefix.name_for(key).rpartition(".")[0]

    # The model's side.

    @cached_property
    def _unfilled(self) -> list[ParameterUse]:
        """The uses that get no key of their own, and may have come from the state dict."""
        matches, others = self._matches, self._parameters.records.others
        return [
            use
            for use in self._parameters.uses
            if use.consumer is not None and use.weight.tensor.size
            if use not in matches.of_use or matches.of_use[use].tied
            if use.name or use.weight.name not in others
        ]

    @cached_property
    def _constants(self) -> list[ParameterUse]:
        """Those of `_unfilled` that are no parameter as it is, and may be computed from some."""
        parameters, matches = self._parameters, self._matches
        unexplained = set(parameters.list_unexplained()) - matches.of_use.keys()
        return [
            use
            for use in self._unfilled
            if use in unexplained
            if use.folded or use not in matches.left_as_base
            if use.folded or parameters.origins.get(use.weight.name) != []
        ]

    def _is_plain(self, use: ParameterUse) -> bool:
        """Whether a tensor is a scalar, a mask or a table of positions, as most models have."""
        tensor = use.weight.tensor
        if id(use.weight) not in self._plain:
            self._plain[id(use.weight)] = has_few_values(tensor, 2) or is_position_table(tensor)
        return self._plain[id(use.weight)] and not use.folded

    @cached_property
    def _modules(self) -> set[str]:
        """The modules that the model runs."""
        paths = {path for modules in self._parameters.bodies for path in modules.of_nodes}
        return {"", *(outer for path in paths for outer in lineage(path))}

    @cached_property
    def _arguments(self) -> dict[str, str]:
        """The parameters that the exporter saw an operator take, each with that operator."""
        records = self._parameters.records
        bodies = self._parameters.bodies if records.state else []
        calls = (records.find_call(node) for each in bodies for node in each.scope.body.nodes)
        return {name: call.operator for call in calls if call for name in call.parameters}

    # 1. Keys that fill nothing.

    def _check_unplaced(self) -> Iterator[tuple[str, Doubt]]:
        for key in self._new.keys:
            tensor = self._new.tensors.get(key)
            is_trained = tensor is None or (tensor.dtype.is_float and not _FIXED.search(key))
            if is_trained and key not in self._places and self._has_changed(key):
                # A base can show that a key is unchanged, but an adapter's never is.
                if_unchanged = "" if key in self._new.updates else _IF_UNCHANGED
                if reason := self._find_trace(key):
                    yield key, Doubt(reason, if_unchanged)
                elif constant := self._find_holder(key):
                    tensor, reason = constant.weight.tensor, f"{quoted(constant.weight.name)} may"
                    advice = _IF_RENAMED if tensor.dtype.is_float else if_unchanged
                    yield key, Doubt(f"{reason} have been computed from it", advice)
                elif reason := self._find_other_name(key):
                    yield key, Doubt(reason, _BY_VALUES)

    @cached_property
    def _suspects(self) -> list[ParameterUse]:
        """The constants that could hold a key of any module."""
        uses = (use for use in self._constants if not _is_literal(use))
        return [use for use in uses if not self._is_plain(use)]

    @cached_property
    def _constants_by_module(self) -> dict[str, list[ParameterUse]]:
        found: dict[str, list[ParameterUse]] = {}
        for use in self._constants:
            found.setdefault(use.module, []).append(use)
        return found

    @cached_property
    def _derived(self) -> list[ParameterUse]:
        return [use for use in self._constants if self._parameters.is_derived(use.weight)]

    def _find_trace(self, key: str) -> str | None:
        """What shows that the model computes with a key in another form."""
        name, tensors = self._matches.prefix.name_for(key), self._new.tensors
        mean = key[: key.rfind(".") + 1] + "running_mean"
        is_batch_norm = mean in tensors and mean not in self._places
        if is_batch_norm and any(use.folded for use in self._suspects):
            return _BATCH_NORM
        for use, named in self._matches.misfits.items():
            if named == key:
                return _describe_misfit(use)
        if name in self._arguments:
            return f"the export rearranged it for {self._arguments[name]}, or dropped its zeros"
        if key in tensors and tensors[key].size == 1 and name in self._parameters.records.state:
            return "the export folds a scalar, and drops one that is 0 or 1"
        return None

    def _find_holder(self, key: str) -> ParameterUse | None:
        """A constant that may have been computed from a key."""
        name, module = self._matches.prefix.name_for(key), self._find_module(key)
        origins, state = self._parameters.origins, self._parameters.records.state
        for use in self._derived:
            if name in origins.get(use.weight.name, ()):
                return use
        if state and name not in state and not self._matches.base:
            return None  # the program has no such parameter, unless by another name
        size = self._new.tensors[key].size if key in self._new.tensors else None
        suspects = [
            *(use for use in self._suspects if use.weight.name not in origins),
            # Equal constants are stored once, with the origins of the first.
            *(use for use in self._derived if self._is_plain(use) and _fits(use, module, size)),
            # `.item()` and `.data` hide from the exporter that a value is a parameter.
            *(u for u in self._constants_by_module.get(module, ()) if u.weight.tensor.size == size),
        ]
        around = set(lineage(module))
        return max(suspects, key=lambda use: len(around & {*lineage(use.module)}), default=None)

    def _find_other_name(self, key: str) -> str | None:
        """A sign that the model has a key under another name, or lacks a part of its layer."""
        matches, module = self._matches, self._find_module(key)
        tensor, update = self._new.tensors.get(key), self._new.updates.get(key)
        if tensor is None and key not in matches.base:
            return "the model has no weight of that name for the adapter to change"
        if tensor is not None and update is None and self._is_copy(key):
            return None
        shape = squeeze_shape((matches.base[key] if tensor is None else tensor).shape)
        nearest = next(path for path in reversed(["", *lineage(module)]) if path in self._modules)
        for use in self._unfilled:
            if not use.is_weight or use in matches.left_as_base:
                continue
            own = squeeze_shape(use.shape)
            is_inside = nearest in lineage(use.module)
            if sorted(own) == sorted(shape):
                # A base would have found the key by its values, had only the name been different.
                if key not in matches.base or is_inside:
                    return f"it may be {quoted(use.name or use.weight.name)}, which has its shape"
                continue
            is_near = is_inside or named_module(use.name or "") is None
            shares_axis = len(own) == len(shape) > 1 and bool({*own} & {*shape})
            if is_near and shares_axis and not self._is_plain(use):
                return f"it may be joined or split in {quoted(use.weight.name)}"
        if nearest and nearest in self._layers:
            return f"the model's {quoted(nearest)} has no such weight"
        return None

    @cached_property
    def _layers(self) -> set[str]:
        """The modules that have a `weight`. Unlike containers, they use all that they hold."""
        names = (use.name for use in self._parameters.uses if use.name)
        return {name.removesuffix(".weight") for name in names if name.endswith(".weight")}

    def _is_copy(self, key: str) -> bool:
        """Whether a key is another name for one that has a place, as with tied weights."""
        tensor = self._new.tensors[key]
        alike = (k for k, t in self._new.tensors.items() if t.shape == tensor.shape)
        is_same = (self._matches.are_same(key, other) for other in alike if other in self._places)
        return any(is_same) and not has_few_values(tensor, 1)

    # 2. Constants that keep their values.

    def _check_constants(self) -> Iterator[tuple[str, Doubt]]:
        matches = self._matches
        for use, key in matches.misfits.items():
            if use not in matches.of_use and key in self._places and self._has_changed(key):
                yield key, Doubt(_describe_misfit(use))
        guessed = [use for use in self._unfilled if use.inferred and use.name]
        guessed = [u for u in guessed if u not in matches.of_use and u not in matches.left_as_base]
        for use in [*self._constants, *guessed]:
            is_recorded = use.weight.name in self._parameters.origins and not use.folded
            reason = f"{quoted(use.weight.name)} {'was' if is_recorded else 'may have been'}"
            # An unnamed matrix may be a parameter as it is, which a base would find.
            advice = _BY_VALUES if use.is_weight and not (use.folded or is_recorded) else ""
            for key in filter(self._has_changed, self._list_origins(use)):
                yield key, Doubt(f"{reason} computed from it", advice)

    def _list_origins(self, use: ParameterUse) -> list[str]:
        """The keys with a place that a tensor without a key may have been computed from."""
        module = use.name.rpartition(".")[0] if use.name else use.module
        own, inside = self._keys_of.get(module, []), self._keys_inside.get(module, [])
        if use.name and not use.folded:
            # It passes for a Linear's matrix. But a Linear holds no module, and copies no table.
            return inside + [key for key in self._tables if self._resembles(key, use)]
        if use.weight.name in self._parameters.origins and not use.folded:
            names = self._parameters.origins[use.weight.name]
            return [self._key_by_name[name] for name in names if name in self._key_by_name]
        if _is_literal(use):
            return own if own and not self._is_plain(use) else []
        # A module reaches into those that it holds, and passes values down to them.
        around = ["", *lineage(module)][:-1]
        others = [key for outer in around for key in self._keys_of.get(outer, ())]
        is_open = module not in self._modules_with_fixed_keys
        others += inside if is_open else []
        # What the exporter computed value by value has the size of its origin, in any module.
        tensor, alike = use.weight.tensor, []
        is_derived = self._parameters.is_derived(use.weight)
        if is_derived and is_open and tensor.dtype.is_float and not use.folded:
            alike = [k for k, uses in self._places.items() if uses[0].weight.tensor.size == tensor.size]
        if not self._is_plain(use):
            return own + others + alike
        return own + [key for key in others if key in alike] if is_derived else []

    @cached_property
    def _key_by_name(self) -> dict[str, str]:
        """The keys that have a place, by each name that the model has for them."""
        names = {self._matches.prefix.name_for(key): key for key in self._places}
        return names | {u.name: key for key, uses in self._places.items() for u in uses if u.name}

    @cached_property
    def _keys_of(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, key in self._key_by_name.items():
            found.setdefault(name.rpartition(".")[0], []).append(key)
        return found

    @cached_property
    def _keys_inside(self) -> dict[str, list[str]]:
        """By module: the keys of the modules that it holds."""
        found: dict[str, list[str]] = {}
        for module, keys in self._keys_of.items():
            for outer in ["", *lineage(module)][:-1]:
                found.setdefault(outer, []).extend(keys)
        return found

    @cached_property
    def _modules_with_fixed_keys(self) -> set[str]:
        """Those with an unchanged key that has no place, and so accounts for their constants."""
        matches, names = self._matches, {use.name for use in self._parameters.uses}
        unplaced = (key for key in self._new.tensors if key not in self._places)
        fixed = [key for key in unplaced if _FIXED.search(key) or not self._has_changed(key)]
        fixed += [key for key in matches.base_only if matches.prefix.name_for(key) not in names]
        return set(map(self._find_module, fixed))

    @cached_property
    def _tables(self) -> list[str]:
        keys = [key for key in self._places if key not in self._new.updates]
        keys = [key for key in keys if key not in self._new.untied]
        return [key for key in keys if any(use.op_type == "Gather" for use in self._places[key])]

    def _resembles(self, key: str, use: ParameterUse) -> bool:
        table, matrix = self._places[key][0].weight.tensor, use.weight.tensor
        is_alike = sorted(table.shape) == sorted(matrix.shape)
        return is_alike and are_correlated(sample_corners(table), sample_corners(matrix))

    # 3. Places that only names and the graph show.

    def _check_places(self) -> Iterator[tuple[str, Doubt]]:
        matches, prefix = self._matches, self._matches.prefix
        for key, uses in self._places.items():
            if key in self._new.updates or key in self._new.untied:
                own = [use for use in uses if use.consumer and not matches.of_use[use].tied]
                if len({(use.module, use.op_type == "Gather") for use in own}) > 1:
                    yield (
                        key,
                        Doubt("the adapter changes it for one of several modules that read it"),
                    )
            if key in matches.base:
                continue
            if key not in self._new.tensors:
                # A decoder's adapter would fit an encoder whose names lack `encoder.` just as well.
                if prefix.keys:
                    yield key, Doubt(f"the model's names lack {quoted(prefix.keys)}", _BY_VALUES)
            elif all(prefix) and self._usual_distance > _NEAR:
                names = f"{quoted(prefix.keys)} is {quoted(prefix.names)}"
                yield key, Doubt(f"the values are too unlike to show that {names}", _BY_VALUES)
            else:
                for use in uses:
                    is_inferred = use.inferred and key != use.weight.name
                    if is_inferred and (reason := self._compare_with_origin(key, use)):
                        yield key, Doubt(reason, _IF_AS_IT_IS)

    def _compare_with_origin(self, key: str, use: ParameterUse) -> str | None:
        if self._matches.of_use[use].tied:
            return None
        old, new = self._sample(key, use)
        if relation := find_relation(old, new, self._decay):
            return f"{quoted(use.weight.name)} looks like {relation} of it"
        distance = measure_distance(old, new)
        if old.ndim == 2 and distance > _NEAR:
            # A fine-tune may have a new head, but its other matrices have all moved about as far.
            if distance > 3 * self._usual_distance and use.module not in self._heads:
                return f"it is much further from {quoted(use.weight.name)} than the others moved"
            self.unchecked.append(key)
        return None

    def _sample(self, key: str, use: ParameterUse) -> tuple[Array, Array]:
        """The same elements of what the model has and of what the checkpoint has."""
        old, new = sample_corners(use.view_stored()), sample_corners(self._new.tensors[key])
        return old, (new.T if self._matches.of_use[use].transposed else new)

    @cached_property
    def _usual_distance(self) -> float:
        keys = [key for key in self._places if key in self._new.tensors]
        matrices = [key for key in keys if len(self._new.tensors[key].shape) > 1] or keys
        samples = (self._sample(key, self._places[key][0]) for key in matrices)
        return statistics.median(measure_distance(old, new) for old, new in samples)

    @cached_property
    def _decay(self) -> float:
        """How far weight decay has shrunk the matrices whose places are certain."""
        scales = [
            fit_scale(*self._sample(key, uses[0])).item()
            for key, uses in self._places.items()
            if key in self._new.tensors and len(uses[0].shape) > 1 and not uses[0].inferred
        ]
        return statistics.median(scales or [1.0])

    @cached_property
    def _heads(self) -> set[str]:
        """The module of the model's last product."""
        main = self._parameters.bodies[0]
        nodes = zip(main.scope.body.nodes, main.of_nodes, strict=True)
        return set([module for node, module in nodes if node.op_type in ("MatMul", "Gemm")][-1:])


def _describe_misfit(use: ParameterUse) -> str:
    if use.folded:
        return f"{quoted(use.weight.name)} was computed from it"
    return "the model's weight of that name differs from the base"


def _fits(constant: ParameterUse, module: str, size: int | None) -> bool:
    return constant.module == module or constant.weight.tensor.size == size


def _is_literal(use: ParameterUse) -> bool:
    """Whether a tensor is the value of a Constant node, or was before a tool moved it."""
    return use.weight.field == "nodes" or "/Constant" in use.weight.name
