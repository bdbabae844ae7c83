"""Finds the key of a checkpoint that belongs in each use of a model's weights.

    the use             its name        the key
    embed.weight        embed.weight    module.embed.weight     by name, past a prefix
    onnx::MatMul_9      head.weight     module.embed.weight.T   by a tie: the model's two are equal
    812                 none            module.fc.weight.T      by value: it equals the base's

With a base, a name counts only if the values agree, and a tensor may be several keys side by side.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..errors import EditError
from ..ir.datatype import DataType
from ..ir.display.text import names_text, quoted
from ..ir.tensor import Tensor
from ..ir.values.computed import transposed, value_pieces
from ..ir.values.equal_tensors import Copy, equal_groups
from .compare_values import are_equal, convert, has_few_values, pick_narrower
from .joined_weights import FirstValues, find_parts
from .key_prefixes import Prefix, pair_names
from .lora import NewWeights, Update
from .parameter_names import Parameters
from .parameter_use import ParameterUse
from .tensor_views import reshape, squeeze_shape

# T5 and BART keep one table for the encoder and the decoder, and save it under this name alone.
_SHARED_TABLE = re.compile(r"(en|de)coder\.embed_tokens\.weight$")


class Match(NamedTuple):
    """Where a use gets its new values."""

    key: str
    transposed: bool
    tied: bool = False
    """Whether the key is that of another use, which has equal values in the model."""


class Matches:
    """The match of each use that has one."""

    def __init__(
        self, parameters: Parameters, new: NewWeights, base: Mapping[str, Tensor] | None
    ) -> None:
        self.parameters, self.new = parameters, new
        self.of_use: dict[ParameterUse, Match] = {}
        self._misnamed: dict[ParameterUse, str] = {}
        self.base: dict[str, Tensor] = {}
        """The values that the model was exported with, by the new checkpoint's keys."""
        self.base_only: dict[str, Tensor] = {}
        """The rest of the base, under the keys that the new checkpoint would have."""
        self.left_as_base: set[ParameterUse] = set()
        """The uses that have the name or the values of one of those."""
        self.prefix = Prefix()
        if base is not None:
            pairs, prefix = pair_names(base, new.keys)
            if not pairs:
                raise EditError("the checkpoint and its base have no name in common")
            self.base, paired = {key: base[old] for key, old in pairs.items()}, {*pairs.values()}
            self.base_only = {prefix.name_for(k): t for k, t in base.items() if k not in paired}
        self._match_names()
        if base is None:
            self._match_ties()
        else:
            self._match_values()
            self._match_parts()
            self._recognize_rest()
        self.misfits = {k: use for use, k in self._misnamed.items() if use not in self.of_use}
        """For a key, a use that has its name, and the values of no key."""
        self.tied_keys = {match.key for match in self.of_use.values() if match.tied}
        """The keys that the model ties another weight to."""
        self.of_use = {use: match for use, match in self.of_use.items() if self._fills(use, match)}
        self.places: dict[str, list[ParameterUse]] = {}
        """The uses that each key fills."""
        for use, match in self.of_use.items():
            self.places.setdefault(match.key, []).append(use)
        self._changed = dict.fromkeys(new.updates, True)

    def has_changed(self, key: str) -> bool:
        """False if the key's values equal those of the base or, failing that, of its place."""
        if key not in self._changed:
            old = self.base.get(key)
            if old is None and key in self.places:
                old = min(self.places[key], key=lambda use: self.of_use[use].tied).view_parameter()
            self._changed[key] = old is None or not are_equal(old, self.new.tensors[key])
        return self._changed[key]

    def find_module(self, key: str) -> str:
        return self.prefix.name_for(key).rpartition(".")[0]

    def describe_misfit(self, key: str) -> str:
        if self.misfits[key].folded:
            return f"{quoted(self.misfits[key].weight.name)} is computed from it"
        return "the model's weight of that name differs from the base"

    def find_update(self, use: ParameterUse) -> Update | None:
        """What an adapter adds to a use. It adapts a module, and so only one side of a tie."""
        match = self.of_use.get(use)
        update = None if match is None or match.tied else self.new.updates.get(match.key)
        return update if update and update.is_embedding == (use.op_type == "Gather") else None

    def are_same(self, one: str, other: str) -> bool:
        """Whether two keys bring the same tensor, or none."""
        tensors = self.new.tensors
        if one in tensors and other in tensors:
            return one == other or are_equal(tensors[one], tensors[other])
        return one not in tensors and other not in tensors

    def _fills(self, use: ParameterUse, match: Match) -> bool:
        if match.tied and match.key in self.new.untied:
            return False
        return match.key in self.new.tensors or self.find_update(use) is not None

    def _match_names(self) -> None:
        uses, names = self.parameters.uses, set(self.parameters.records.state)
        for use in uses:
            if use.name is not None:
                names |= {use.name, _SHARED_TABLE.sub("shared.weight", use.name)}
        try:
            # The whole base shows the prefix more surely than the few keys of an adapter do.
            keys, self.prefix = pair_names([*self.new.keys, *self.base_only], sorted(names))
        except EditError:
            if not self.base:
                raise
            keys = {}
        given = set(self.new.keys)
        for use in uses:
            name = use.name or ""
            key = keys.get(name) or keys.get(_SHARED_TABLE.sub("shared.weight", name))
            if key is None:
                if use.name != use.weight.name and self._has_generated_key(use):
                    self.of_use[use] = Match(use.weight.name, False)
            elif key not in given:
                self.left_as_base.add(use)
            elif use.folded or (
                key in self.base and not are_equal(use.view_parameter(), self.base[key])
            ):
                self._misnamed[use] = key
            else:
                self.of_use[use] = Match(key, use.transposed)

    def _has_generated_key(self, use: ParameterUse) -> bool:
        """Whether the checkpoint has the tensor under its generated name, as `extract` writes."""
        name = use.weight.name
        is_generated = "." not in name.rpartition("/")[2]
        return is_generated and name in self.new.tensors and name not in self.base

    def _match_ties(self) -> None:
        """Give a use without a key that of another which has equal values in the model.

        A checkpoint has tied weights once. Equal values are the only sign of a tie, except that
        tensors of one repeated value, such as those of new norms, are equal by chance.
        """
        if not self.new.tensors.keys() - self.new.untied:
            return
        by_weight = [uses for uses in self.parameters.by_weight if uses and uses[0].rows is None]
        lacking = {
            use for uses in by_weight for use in uses if use not in self.of_use and not use.folded
        }
        shapes = {tuple(sorted(use.shape)) for use in lacking if use.name}
        candidates = {
            at: uses[0].weight.tensor
            for at, uses in enumerate(by_weight)
            if any(use.name for use in uses) and tuple(sorted(uses[0].shape)) in shapes
        }
        alone = [[Copy(at, False)] for at in range(len(by_weight))]
        for group in [*alone, *equal_groups(candidates)]:
            uses = [(use, turned) for at, turned in group for use in by_weight[at]]
            known = [
                (self.of_use[use].key, self.of_use[use].transposed != turned)
                for use, turned in uses
                if use in self.of_use
            ]
            if len(known) in (0, len(uses)) or has_few_values(uses[0][0].weight.tensor, 1):
                continue
            (key, flipped), *others = dict.fromkeys(known)
            if all(turn == flipped and self.are_same(key, other) for other, turn in others):
                for use, turned in uses:
                    if use in lacking:
                        self.of_use.setdefault(use, Match(key, flipped != turned, tied=True))

    def _match_values(self) -> None:
        """Give each use that its name did not settle the key whose base it equals."""
        claimed = {match.key for match in self.of_use.values()}
        lacking = [
            [use for use in uses if use not in self.of_use and use.consumer is not None]
            for uses in self.parameters.by_weight
        ]
        # The uses of one tensor are looked up together, and each part of a joined one by itself.
        groups = [uses for uses in lacking if uses and uses[0].rows is None]
        groups += [[use] for uses in lacking for use in uses if use.rows is not None]
        stored = {at: uses[0].view_stored() for at, uses in enumerate(groups)}
        for at, found in _find_in_base(stored, self.base).items():
            uses = groups[at]
            if has_few_values(stored[at], 1):
                # Ones and zeros are also constants of the program, so these need a free key.
                found = [match for match in found if match.key not in claimed]
                uses = [use for use in uses if use.weight.field != "nodes" and not use.folded]
                uses = [use for use in uses if use not in self.left_as_base]
                if next(value_pieces(stored[at]))[0] in (0, 1):  # as `tanh(g)` and `g * g` may be
                    uses = [use for use in uses if not self.parameters.is_derived(use.weight)]
            for use in uses if found else ():
                match = self._choose_key(use, found, claimed)
                is_other = match.key in claimed or use in self.left_as_base
                self.of_use[use] = match._replace(tied=is_other and self._is_apart(use, match))

    def _is_apart(self, use: ParameterUse, match: Match) -> bool:
        """Whether a use has a name, and the key is that of another module."""
        module = self.find_module(match.key)
        return use.name is not None and module not in (use.module, use.name.rpartition(".")[0])

    def _choose_key(self, use: ParameterUse, found: list[Match], claimed: set[str]) -> Match:
        """One of the keys whose base values a use has."""
        local = [m for m in found if use.module and self.find_module(m.key) == use.module]
        found = local or [match for match in found if match.key not in claimed] or found
        first = found[0]
        if any(
            not self.are_same(first.key, other.key) or {first.key, other.key} & {*self.new.updates}
            for other in found[1:]
            if other.key != first.key
        ):
            raise EditError(
                f"the model's {quoted(use.weight.name)} could be any of "
                f"{names_text(match.key for match in found)}, which are equal in the base and "
                "differ in the checkpoint; export the model from a checkpoint in which they differ"
            )
        base = self.base[first.key]
        is_matrix = len(base.shape) == 2 and not first.transposed
        is_symmetric = is_matrix and are_equal(base, transposed(base))
        return first._replace(transposed=use.transposed) if is_symmetric else first

    def _match_parts(self) -> None:
        """Split each tensor that is several of the base's keys, one after another."""
        given, taken = set(self.new.keys), {match.key for match in self.of_use.values()}
        if self.base.keys() <= taken:
            return
        whole_base = self.base_only | self.base
        free = FirstValues({key: t for key, t in whole_base.items() if key not in taken})
        for uses in self.parameters.by_weight:
            read = [use for use in uses if use.consumer is not None]
            if not read or any(use in self.of_use or use.rows or use.flat for use in uses):
                continue
            if parts := find_parts(read[0], free):
                uses[:] = [
                    replace(part, consumer=use.consumer, slot=use.slot, via=use.via)
                    for use in read
                    for part in parts
                ]
                for use in uses:
                    if use.name in given:
                        self.of_use[use] = Match(use.name, use.transposed)
                    else:
                        self.left_as_base.add(use)

    def _recognize_rest(self) -> None:
        """Find, among the tensors that are left, the weights that only the base has."""
        known = self.of_use.keys() | self.left_as_base
        uses = [use for use in self.parameters.uses if use.consumer and use not in known]
        stored = {at: use.view_stored() for at, use in enumerate(uses)}
        found = _find_in_base(stored, self.base_only)
        self.left_as_base |= {uses[at] for at in found if not has_few_values(stored[at], 1)}


def _find_in_base(
    stored: Mapping[int, Tensor], base: Mapping[str, Tensor]
) -> dict[int, list[Match]]:
    """For each stored tensor, the keys with its values: as they are, transposed or unsqueezed."""
    found: dict[int, list[Match]] = {}
    for ours, theirs in _pair_types(stored.values(), base.values()):
        sides: dict[int | str, Tensor] = {at: t for at, t in stored.items() if t.dtype == ours}
        shapes = {tuple(sorted(squeeze_shape(tensor.shape))) for tensor in sides.values()}
        for key, tensor in base.items():
            if tensor.dtype == theirs and tuple(sorted(squeeze_shape(tensor.shape))) in shapes:
                sides[key] = tensor
        dtype = pick_narrower(ours, theirs)
        alike = {k: convert(reshape(t, squeeze_shape(t.shape)), dtype) for k, t in sides.items()}
        for group in equal_groups(alike):
            keys = [(key, turned) for key, turned in group if isinstance(key, str)]
            for at, turned in group:
                if isinstance(at, int) and keys:
                    found.setdefault(at, []).extend(Match(k, turned != t) for k, t in keys)
    return found


def _pair_types(a: Iterable[Tensor], b: Iterable[Tensor]) -> Iterator[tuple[DataType, DataType]]:
    theirs = sorted({tensor.dtype for tensor in b})
    for one in sorted({tensor.dtype for tensor in a}):
        yield from ((one, two) for two in theirs if one == two or (one.is_float and two.is_float))
