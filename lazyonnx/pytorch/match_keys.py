"""Finds the tensor of a checkpoint that belongs in each use of a model's weights."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..errors import EditError
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import names_text, quoted, tensor_text
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..ir.values.computed import converted, transposed, value_pieces
from ..ir.values.equal_tensors import Copy, equal_groups
from ..storage.maps import same_pieces
from .key_prefixes import Prefix, paired
from .parameter_names import Parameters, Use
from .state_dict import as_parameter, reshaped

# T5 and BART keep one table for the encoder and the decoder, and save it under this name alone.
_SHARED_TABLE = re.compile(r"(en|de)coder\.embed_tokens\.weight$")


class Source(NamedTuple):
    """Where a use gets its new values."""

    key: str
    transposed: bool
    tied: bool = False
    """Whether the key is that of another use, which has equal values in the model."""


class Matches:
    """The source of each use that has one."""

    def __init__(
        self, parameters: Parameters, new: Mapping[str, Tensor], base: Mapping[str, Tensor] | None
    ) -> None:
        self.parameters, self._new = parameters, new
        self.sources: dict[Use, Source] = {}
        self.folded: set[str] = set()
        """The keys whose place in the model holds something that was computed from them."""
        self.base: dict[str, Tensor] = {}
        """The values that the model was exported with, by the new checkpoint's keys."""
        self.prefix = Prefix()
        if base is not None:
            self.base = {key: base[old] for key, old in paired(base, new)[0].items()}
            if not self.base:
                raise EditError("the checkpoint and its base have no name in common")
        self._by_name()
        if base is None:
            self._by_ties()
        else:
            self._by_value()

    def is_unchanged(self, key: str) -> bool:
        """Whether the base has the same values under this key."""
        return key in self.base and _equal(self.base[key], self._new[key])

    def _by_name(self) -> None:
        uses, names = self.parameters.uses, dict[str, None]()
        for use in uses:
            if use.name is not None:
                names |= dict.fromkeys((use.name, _SHARED_TABLE.sub("shared.weight", use.name)))
        try:
            keys, self.prefix = paired(self._new, names)
        except EditError:
            if not self.base:
                raise
            keys = {}
        for use in uses:
            name = use.name or ""
            key = keys.get(name) or keys.get(_SHARED_TABLE.sub("shared.weight", name))
            if key is None:
                if use.name != use.weight.name and self._has_stored_name(use):
                    self._take(use, Source(use.weight.name, False))
            elif use.folded:
                self.folded.add(key)
            elif key not in self.base or _equal(as_parameter(use), self.base[key]):
                self._take(use, Source(key, use.transposed))
            else:
                self.folded.add(key)

    def _has_stored_name(self, use: Use) -> bool:
        """Whether the checkpoint has the tensor under its generated name, as `extract` writes."""
        name = use.weight.name
        return name in self._new and name not in self.base and "." not in name.rpartition("/")[2]

    def _take(self, use: Use, source: Source) -> None:
        old, new = use.weight.tensor, self._new[source.key]
        shape = new.shape[::-1] if source.transposed else new.shape
        padded = (use.flat or source.key in self.base) and _squeezed(shape) == _squeezed(old.shape)
        if shape != old.shape and not padded:
            needed = old.shape[::-1] if source.transposed else use.shape if use.flat else old.shape
            hint = "; if the export transposed it, base= finds that out"
            raise EditError(
                f"{quoted(source.key)} is {tensor_text(new)} in the checkpoint, but the model's "
                f"{quoted(use.weight.name)} needs the shape {list(needed)}"
                + hint
                * (new.shape[::-1] == needed)
            )
        if new.dtype.is_float and not old.dtype.is_float:
            raise EditError(
                f"{quoted(source.key)} is {new.dtype.name} in the checkpoint, and would be cut to "
                f"{old.dtype.name} in the model"
            )
        if _is_quantized(new.dtype) and new.dtype != old.dtype and old.dtype.is_float:
            raise EditError(
                f"{quoted(source.key)} is quantized to {new.dtype.name} in the checkpoint, and "
                f"{old.dtype.name} in the model; dequantize it first"
            )
        self.sources[use] = source

    def _by_ties(self) -> None:
        """Give a use without a key that of another which has equal values in the model.

        A checkpoint has tied weights once. Equal values are the only sign of a tie, except that
        tensors of one repeated value, such as those of new norms, are equal by chance.
        """
        open_ = [u for u in self.parameters.uses if u not in self.sources and not u.folded]
        shapes = {tuple(sorted(use.shape)) for use in open_ if use.name}
        candidates = {
            at: uses[0].weight.tensor
            for at, uses in enumerate(self.parameters.by_weight)
            if any(use.name for use in uses) and tuple(sorted(uses[0].shape)) in shapes
        }
        groups = [[Copy(at, False)] for at in range(len(self.parameters.by_weight))]
        for group in [*groups, *equal_groups(candidates)]:
            uses = [(use, turned) for at, turned in group for use in self.parameters.by_weight[at]]
            lacking = [pair for pair in uses if pair[0] not in self.sources and not pair[0].folded]
            known = {
                (self.sources[use].key, self.sources[use].transposed != turned): use
                for use, turned in uses
                if use in self.sources
            }
            if not lacking or not known or _is_uniform(uses[0][0].weight.tensor):
                continue
            (key, flipped), *others = known
            if all(turn == flipped and self.same_new(key, other) for other, turn in others):
                for use, turned in lacking:
                    self.sources[use] = Source(key, flipped != turned, tied=True)

    def _by_value(self) -> None:
        """Give each use that its name did not settle the key whose base it equals."""
        claimed = {source.key for source in self.sources.values()}
        lacking = {
            at: open_
            for at, uses in enumerate(self.parameters.by_weight)
            if (open_ := [use for use in uses if use not in self.sources])
        }
        stored = {at: uses[0].weight.tensor for at, uses in lacking.items()}
        for at, found in _equal_in_base(stored, self.base).items():
            uniform = _is_uniform(stored[at])
            if uniform:
                # Ones and zeros are also constants of the program, so these need a free key.
                found = [source for source in found if source.key not in claimed]
                found = [] if lacking[at][0].weight.field == "nodes" else found
            for use in lacking[at] if found else ():
                if use.consumer is not None and not (uniform and use.folded):
                    self._take(use, self._chosen(use, found, claimed))
        self.folded -= {source.key for source in self.sources.values()}

    def _chosen(self, use: Use, found: list[Source], claimed: set[str]) -> Source:
        """One of the keys whose base values a use has."""
        local = [s for s in found if use.module and self._module_of(s.key) == use.module]
        found = local or [source for source in found if source.key not in claimed] or found
        first = found[0]
        if not all(self.same_new(first.key, other.key) for other in found[1:]):
            raise EditError(
                f"the model's {quoted(use.weight.name)} could be any of "
                f"{names_text(source.key for source in found)}, which are equal in the base and "
                "differ in the checkpoint; export the model from a checkpoint in which they differ"
            )
        base = self.base[first.key]
        symmetric = len(base.shape) == 2 and not first.transposed and _equal(base, transposed(base))
        return first._replace(transposed=use.transposed) if symmetric else first

    def _module_of(self, key: str) -> str:
        return self.prefix.name_for(key).rpartition(".")[0]

    def same_new(self, one: str, other: str) -> bool:
        return one == other or _equal(self._new[one], self._new[other])


def _equal_in_base(
    stored: Mapping[int, Tensor], base: Mapping[str, Tensor]
) -> dict[int, list[Source]]:
    """For each stored tensor, the keys with its values: as they are, transposed or unsqueezed."""
    found: dict[int, list[Source]] = {}
    for ours, theirs in _comparable(stored.values(), base.values()):
        sides: dict[int | str, Tensor] = {at: t for at, t in stored.items() if t.dtype == ours}
        shapes = {tuple(sorted(_squeezed(tensor.shape))) for tensor in sides.values()}
        for key, tensor in base.items():
            if tensor.dtype == theirs and tuple(sorted(_squeezed(tensor.shape))) in shapes:
                sides[key] = tensor
        dtype = _narrower(ours, theirs)
        alike = {k: _as(reshaped(t, _squeezed(t.shape)), dtype) for k, t in sides.items()}
        for group in equal_groups(alike):
            keys = [(key, turned) for key, turned in group if isinstance(key, str)]
            for at, turned in group:
                if isinstance(at, int) and keys:
                    found.setdefault(at, []).extend(Source(k, turned != t) for k, t in keys)
    return found


def _comparable(a: Iterable[Tensor], b: Iterable[Tensor]) -> Iterator[tuple[DataType, DataType]]:
    theirs = sorted({tensor.dtype for tensor in b})
    for one in sorted({tensor.dtype for tensor in a}):
        yield from ((one, two) for two in theirs if one == two or (one.is_float and two.is_float))


def _equal(one: Tensor, other: Tensor) -> bool:
    """Whether the values are the same in the narrower of the two types."""
    if _squeezed(one.shape) != _squeezed(other.shape):
        return False
    dtype = _narrower(one.dtype, other.dtype)
    if one.dtype != other.dtype and not (one.dtype.is_float and other.dtype.is_float):
        dtype = DataType.DOUBLE
    return same_pieces(*(payload.raw_pieces(_as(tensor, dtype)) for tensor in (one, other)))


def _narrower(one: DataType, other: DataType) -> DataType:
    return other if LAYOUTS[other].bits < LAYOUTS[one].bits else one


def _as(tensor: Tensor, dtype: DataType) -> Tensor:
    return tensor if tensor.dtype == dtype else converted(tensor, dtype)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dim for dim in shape if dim != 1)


def _is_quantized(dtype: DataType) -> bool:
    """Such values mean nothing without their scales."""
    return dtype != DataType.BOOL and LAYOUTS[dtype].bits <= 8


def _is_uniform(tensor: Tensor) -> bool:
    firsts = [piece[0] for piece in value_pieces(tensor, 0, min(1, tensor.size))]
    return all((piece == firsts[0]).all() for piece in value_pieces(tensor))
