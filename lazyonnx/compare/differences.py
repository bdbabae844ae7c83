"""One difference between two models, and those of single fields and tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ..ir.attribute import Attribute
from ..ir.bulk.find_tensors import may_have_external_data
from ..ir.datatype import LAYOUTS, DataType
from ..ir.display.text import attribute_text, quoted, tensor_text, value_text
from ..ir.internals import fields_of, stored_size, untouched_view
from ..ir.proto.message import Message
from ..ir.proto.message_fields import Pairs
from ..ir.proto.scalar_fields import Numbers, Repeated, Texts
from ..ir.sparse import SparseTensor
from ..ir.tensor import Tensor
from ..ir.values import payload
from ..ir.values.skeleton_marks import remove_mark
from ..wire import excerpts
from .deviation import Deviation, deviation, holds_values, same_bytes

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_SMALL = 1 << 10
_STRINGS = Tensor.string_data
# Two lists of up to this many values are shown whole.
_SHOWN = 8


class Difference(NamedTuple):
    """One line of a diff: what was "added", "removed" or "changed" at `place`, in words.

    For numbers that differ, `differing` counts those out of tolerance, and `max_abs` and `max_rel`
    are the largest errors. The one line for a graph's new names lists them all in `renamed`.
    """

    kind: Literal["added", "removed", "changed"]
    place: str
    detail: str
    differing: int | None = None
    max_abs: float | None = None
    max_rel: float | None = None
    renamed: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return f"{_SIGNS[self.kind]} {self.place}: {self.detail}"


def changed(place: str, old: str, new: str) -> Difference:
    if old == new:
        return Difference("changed", place, f"{old}, in a part that is not shown")
    return Difference("changed", place, f"{old} -> {new}")


def measured(place: str, found: Deviation, size: int, prefix: str = "") -> Difference:
    detail = f"{prefix}{found.differing:,} of {size:,} values differ"
    if found.max_abs is not None:
        detail += f", by up to {found.max_abs:.3g} (relative {found.max_rel:.3g})"
    return Difference("changed", place, detail, *found)


def in_fields(place: str, a: Message, b: Message, skip: Collection[str]) -> Iterator[Difference]:
    """The differences in all fields but `skip`. Mappings are compared key by key."""
    for name, field in fields_of(a).items():
        if name in skip or field.same(a, b):
            continue
        old, new = getattr(a, name), getattr(b, name)
        if isinstance(field, Pairs):
            yield from _in_mapping(f"{place} {name}", old, new)
        else:
            yield changed(f"{place} {name}", value_text(old), value_text(new))


def in_list_attributes(
    place: str, field: Repeated[Any], a: Attribute, b: Attribute
) -> Iterator[Difference]:
    """The difference of two attributes whose `field` is a list of numbers or strings."""
    if field.same(a, b):
        return
    count = field.count(a)
    found = _list_deviation(field, a, b) if count == field.count(b) else None
    if found is None or (found.differing and count <= _SHOWN):
        yield changed(place, attribute_text(a), attribute_text(b))
    elif found.differing:
        yield measured(place, found, count)


def _list_deviation(field: Repeated[Any], a: Message, b: Message) -> Deviation:
    """Compare two lists of one length, in flat memory."""
    if isinstance(field, Texts):
        return Deviation(field.count_differences(a, b))
    assert isinstance(field, Numbers)
    from ..ir.values.codec import CHUNK, regroup

    pairs = zip(regroup(field.arrays(a), CHUNK), regroup(field.arrays(b), CHUNK), strict=True)
    return deviation(pairs, 0, 0)


def _in_mapping(place: str, a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[Difference]:
    for key in {**a, **b}:
        here = f"{place} {quoted(key)}"
        if key not in b:
            yield Difference("removed", here, value_text(a[key]))
        elif key not in a:
            yield Difference("added", here, value_text(b[key]))
        elif a[key] != b[key]:
            yield changed(here, value_text(a[key]), value_text(b[key]))


def same_encoding(a: Message | None, b: Message | None) -> bool:
    """Whether two small views are the same bytes, and name no data file. It spares decoding."""
    if a is None or b is None or not (one := untouched_view(a)) or not (other := untouched_view(b)):
        return False
    (source, spans), (other_source, other_spans), size = one, other, stored_size(a)
    if len(spans) != 2 or len(other_spans) != 2 or not size == stored_size(b) < _SMALL:
        return False
    same = excerpts.same_bytes(source, spans[0], other_source, other_spans[0], size)
    return same and not may_have_external_data(a)


class Tolerance(NamedTuple):
    """How tensors are compared. Without `values`, only their types and shapes are."""

    atol: float
    rtol: float
    values: bool

    def in_tensors(self, place: str, a: Any, b: Any, *, named: bool) -> Iterator[Difference]:
        """The differences of two dense or sparse tensors. `named` compares their names too."""
        if same_encoding(a, b):
            return
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            skip = {"shape", "dtype", *payload.STORAGE_FIELDS, *(() if named else ["name"])}
            yield from in_fields(place, remove_mark(a), remove_mark(b), skip)
            yield from self._in_values(place, payload.counted(a), payload.counted(b))
        elif isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
            yield from in_fields(place, a, b, ("values", "indices"))
            yield from self.in_tensors(f"{place} values", a.values, b.values, named=named)
            yield from self.in_tensors(f"{place} indices", a.indices, b.indices, named=True)
        elif a is not b:
            yield changed(place, _stored_text(a), _stored_text(b))

    def _in_values(self, place: str, a: Tensor, b: Tensor) -> Iterator[Difference]:
        alike = a.dtype == b.dtype and a.shape == b.shape
        whole = holds_values(a) and holds_values(b)
        numeric = a.dtype in LAYOUTS and b.dtype in LAYOUTS and not (a.segment or b.segment)
        if not alike and not (self.values and whole and numeric and a.shape == b.shape):
            yield changed(place, tensor_text(a), tensor_text(b))
        elif not self.values or (0 in a.shape and alike):
            return
        elif not whole:
            if holds_values(a) != holds_values(b):
                yield changed(place, _stored_text(a), _stored_text(b))
        elif alike and same_bytes(a, b):
            return
        elif numeric:
            found = deviation(zip(a.chunks(), b.chunks(), strict=True), self.atol, self.rtol)
            if found.differing or not alike:
                prefix = "" if alike else f"{tensor_text(a)} -> {tensor_text(b)}; "
                yield measured(place, found, a.size, prefix)
        elif a.dtype == DataType.STRING and (count := _STRINGS.count(a)) == _STRINGS.count(b) > 0:
            if (found := _list_deviation(_STRINGS, a, b)).differing:
                yield measured(place, found, count)
        elif a.data_location or not _same_typed_fields(a, b):
            yield Difference("changed", place, f"the bytes of {tensor_text(a)} differ")


def _same_typed_fields(a: Tensor, b: Tensor) -> bool:
    return all(fields_of(Tensor)[name].same(a, b) for name in payload.STORAGE_FIELDS)


def _stored_text(tensor: Tensor | SparseTensor | None) -> str:
    if isinstance(tensor, Tensor):
        return tensor_text(tensor) + ("" if holds_values(tensor) else " without values")
    return "nothing" if tensor is None else f"sparse {tensor_text(tensor)}"
