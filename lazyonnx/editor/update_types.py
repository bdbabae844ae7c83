"""Keeps a model's declarations true when an edit changes what a value is.

Runtimes believe `value_info`, and compute wrong values from an entry that is out of date. So an
edit that changes a value's type, its shape or a constant that shapes follow from ends with
`reconciled`. It touches only declarations that exist, and that depend on the change.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

from .. import ints
from ..graph.bodies import Body
from ..graph.order import MAIN, Dependents
from ..graph.replace import message_at, replace_at, update_fields
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..infer import UNKNOWN, Dim, Inference, Value, declared_dim, infer
from ..infer.contents import FLOATS, WIDE_INTEGERS, is_small, read_tensor
from ..infer.dims import symbols_of
from ..infer.values import Shape
from ..ir import types
from ..ir.datatype import LAYOUTS, DataType
from ..ir.graph import Function, Graph
from ..ir.ir_version import OLDEST
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of
from ..ir.proto.message import NOTHING, Path
from ..ir.tensor import Tensor
from ..ir.types import MapType, TensorType, Type, ValueInfo, _ContainerType, _ShapedType
from .ir_version import raise_ir_version
from .value_info import declaring_fields, map_entries, set_types
from .warnings import warn_of_lost_types, warn_of_obstacles, warn_of_unfit_defaults


class Change(IntEnum):
    """What may have become false about the values that follow a change."""

    NARROWED = 0
    """Nothing. The value is one of those that it could be before, as when a symbol gets a size."""
    SIZES = 1
    RANK = 2
    TYPE = 3


def change_between(old: Type | None, new: Type) -> Change:
    """How far `new` departs from `old`. What `old` leaves open may be settled in any way."""
    if old is None or old == new:
        return Change.NARROWED
    if not isinstance(old, _ShapedType) or not isinstance(new, type(old)):
        return Change.TYPE
    if old.dtype and old.dtype != new.dtype:
        return Change.TYPE
    if old.shape is None:
        return Change.NARROWED
    if new.shape is None or len(old.shape) != len(new.shape):
        return Change.RANK
    for was, dim in zip(old.shape, new.shape, strict=True):
        # One symbol may stand for a dim of several values, so fixing it here parts them.
        if was != dim and was is not None and not (isinstance(was, int) and was < 0):
            return Change.SIZES
    return Change.NARROWED


def reconciled(
    model: Model,
    changed: Mapping[str, Change],
    inside: Mapping[Path, Change] = NOTHING,
    *,
    before: Model | None = None,
) -> Model:
    """`model` with true declarations of all that depends on the main graph's values `changed`.

    The model has been edited already, its inputs' types included. `inside` has the path from the
    model to each other body in which a value changed. A declaration takes the inferred type. Where
    inference cannot tell, it loses as much as the change puts in doubt. The IR version rises with
    the element types. A node that cannot take the change gets a warning. `before`, the model as it
    was, shows where a new element type ends, so that it puts nothing after that in doubt.
    """
    if not changed and not inside:
        return model
    change = max([*changed.values(), *inside.values()])
    found = infer(model, declarations=change == Change.NARROWED)
    if found.stale and change == Change.NARROWED and any(c.declared for c in found.contradictions):
        change = Change.SIZES
    dependents = Dependents(model, changed, inside)
    warn_of_obstacles(found, dependents.nodes)
    warn_of_unfit_defaults(model.graph, changed, found)
    if change == Change.TYPE and before is not None and not inside:
        change = _change_seen_by_unknown_nodes(infer(before, declarations=False), found, dependents)
    revision = _Revision(found, dependents, change)
    model = rewrite_bodies(model, revision.body)
    return raise_ir_version(model, revision.ir_version) if revision.ir_version > OLDEST else model


def _change_seen_by_unknown_nodes(old: Inference, new: Inference, dependents: Dependents) -> Change:
    """TYPE if a value whose element type changed is read where inference may lose track of it."""
    types, index = new.graph, new.graph.plan.index
    opaque, change = {*index.with_implicit_uses}, Change.SIZES
    for value in ints.where(lambda flag: flag != 0, dependents.values):
        was, now = old.graph.named(index.names.text(value)), types.by_id(value)
        if (was.kind, was.dtype, was.element) != (now.kind, now.dtype, now.element):
            for at in index.consumers(value):
                made = (types.by_id(each) for each in index.node_outputs[at] if each)
                if at in opaque or domain_of(index.nodes[at]) or not all(v.dtype for v in made):
                    return Change.TYPE
        if now.shape is None:
            change = change if was.shape is None else Change.RANK
        elif was.shape is None or len(was.shape) != len(now.shape):
            change = Change.RANK
    return change


def with_ir_version_for(model: Model, kinds: Iterable[Type]) -> Model:
    """`model` with an IR version that has the element types of `kinds`."""
    need = max(map(_ir_version_of, kinds), default=OLDEST)
    return raise_ir_version(model, need) if need > OLDEST else model


def _ir_version_of(kind: Type | None) -> int:
    if isinstance(kind, _ShapedType):
        return LAYOUTS[kind.dtype].ir_version if kind.dtype in LAYOUTS else OLDEST
    return OLDEST if kind is None else _ir_version_of(getattr(kind, _inner_field(kind), None))


def _inner_field(kind: Type) -> str:
    return "value_type" if isinstance(kind, MapType) else "elem_type"


class _Revision:
    """The new declarations of one model."""

    def __init__(self, found: Inference, dependents: Dependents, change: Change) -> None:
        self.found, self.dependents, self.change = found, dependents, change
        self.ir_version = OLDEST

    def body(self, scope: Scope, body: Body) -> Body:
        if self.dependents.reach(scope):
            for field in declaring_fields(body):
                # Only a subgraph's inputs follow from other values.
                if field != "inputs" or scope.attribute is not None:
                    body = self._field(scope, body, field)
        return body

    def _field(self, scope: Scope, body: Body, field: str) -> Body:
        known = self.found.of(scope)
        index = scope.index if known is None else known.plan.index
        if not (ids := getattr(index, field)):
            return body
        numbers = ints.vector(() if known is None else known.numbers)
        numbers = ints.take(numbers + ints.filled(0, len(index.names) - len(numbers)), ids)
        if scope.is_main:
            reached = ints.take(self.dependents.values, ids)
            ints.put(numbers, ints.where(lambda flag: flag == 0, reached), -1)
        is_result = scope.is_main and field == "outputs"

        def revised(entry: ValueInfo, number: int) -> ValueInfo | None:
            if number < 0 or (old := entry.type) is None:
                return entry
            inferred = UNKNOWN if known is None else known.table.values[number]
            if (new := self._type(old, inferred, is_result)) is old:
                return entry
            if _ir_version_of(new) > _ir_version_of(old):
                self.ir_version = max(self.ir_version, _ir_version_of(new))
            return None if new is None and field == "value_info" else entry.replace(type=new)

        return map_entries(body, field, revised, numbers)

    def _type(self, old: Type, inferred: Value, is_result: bool) -> Type | None:
        """What to declare in place of `old`, which is returned itself if it stays."""
        doubted = self.change == Change.TYPE
        if isinstance(old, _ShapedType) and inferred.kind in ("tensor", "sparse"):
            if doubted and not inferred.dtype:
                return None
            dtype, shape = inferred.dtype or old.dtype, self._shape(old, inferred, is_result)
            if (dtype, shape) == (old.dtype, old.shape):
                return old
            return with_shape(update_fields(old, dtype=dtype), shape)
        if doubted and (inferred.kind == "map" or type(inferred.to_type()) is not type(old)):
            return inferred.to_type()
        if isinstance(old, (_ContainerType, MapType)):
            inner = getattr(old, field := _inner_field(old))
            new = inner and self._type(inner, inferred.element or UNKNOWN, False)
            return old if new is inner else new and old.replace(**{field: new})
        if isinstance(old, _ShapedType):  # a runtime takes a tensor for an optional one
            return self._type(old, inferred.element or UNKNOWN, is_result)
        return old

    def _shape(
        self, old: _ShapedType, inferred: Value, is_result: bool
    ) -> tuple[types.Dim, ...] | None:
        was, new = old.shape, inferred.shape
        if new is None:
            if was is None or self.change == Change.NARROWED:
                return was
            # Checkers want a rank for the model's outputs, so they keep one that is not in doubt.
            return (None,) * len(was) if is_result and self.change == Change.SIZES else None
        if was is None or len(was) != len(new):
            was = (None,) * len(new)
        return tuple(self._dim(a, b, is_result) for a, b in zip(was, new, strict=True))

    def _dim(self, old: types.Dim, inferred: Dim | None, is_result: bool) -> types.Dim:
        given, still_true = self.found.input_symbols, self.change == Change.NARROWED
        new = declared_dim(inferred) if symbols_of(inferred) <= given else None
        if isinstance(new, int):
            return new
        if isinstance(old, str) and is_result and old.isidentifier() and old not in given:
            # Callers know such a dim by its name, which claims nothing.
            if still_true or new is None:
                return old
        elif still_true and (new is None or old in given or (isinstance(old, int) and old >= 0)):
            return old
        return new


def with_shape(kind: _ShapedType, shape: tuple[types.Dim, ...] | None) -> Type:
    """`kind` with another shape. Dims keep their denotations if the rank is the same."""
    if shape is None or (dims := kind.dims) is None or len(dims) != len(shape):
        return kind.replace(shape=shape)
    return kind.replace(
        shape=[update_fields(d, value=to) for d, to in zip(dims, shape, strict=True)]
    )


# Works out which declarations new tensors put in doubt.


_Changed = tuple[Path, Sequence[str], Change]
"""A body, some of its values, and how they changed."""


class Consequences:
    """Collects the tensors of `model` that are replaced."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._types: dict[Path, dict[str, Type]] = {}
        self._element_types: list[Type] = []
        self._certain: list[_Changed] = []
        self._unlikely: list[_Changed] = []
        """Small float tensors: a few are a Resize's scales or a Range's limits."""

    def add(self, path: Path, old: Tensor, new: Tensor, *, is_value: bool) -> None:
        """`is_value` is true of an initializer or a Constant's value, and not of an attribute."""
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            was, kind = TensorType(old.dtype, old.shape), TensorType(new.dtype, new.shape)
            body, values = self._values_holding(path)
            self._certain.append((body, values, change_between(was, kind)))
            if new.dtype != old.dtype:
                self._element_types.append(kind)
            if is_value:
                self._types.setdefault(body, {}).update(dict.fromkeys(values[:1], kind))
        elif is_value and _may_change_a_shape(old, new):
            changes = self._unlikely if new.dtype in FLOATS else self._certain
            changes.append((*self._values_holding(path), Change.SIZES))

    def declared_in(self, edited: Model) -> Model:
        """`edited`, which has the new tensors, with declarations to match."""
        for body, kinds in self._types.items():
            edited = replace_at(edited, {body: set_types(message_at(edited, body), kinds)})
        matter = self._unlikely and _shapes(self._model) != _shapes(edited)
        changed, inside = dict[str, Change](), dict[Path, Change]()
        for body, values, change in self._certain + (self._unlikely if matter else []):
            if body == MAIN:
                changed |= dict.fromkeys(values, change)
            else:
                inside[body] = max(change, inside.get(body, change))
        edited = reconciled(edited, changed, inside, before=self._model)
        if changed or inside:
            warn_of_lost_types(self._model.graph.outputs, edited.graph.outputs)
        return with_ir_version_for(edited, self._element_types)

    def _values_holding(self, path: Path) -> tuple[Path, Sequence[str]]:
        """The body in which a tensor lies, and the value that it is or those of its node."""
        depth = max(n for n, (field, _) in enumerate(path, 1) if field.kind in (Graph, Function))
        holder = message_at(self._model, path[: depth + 1])
        return path[:depth], holder.outputs if isinstance(holder, Node) else [holder.name]


def may_decide_a_shape(tensor: Tensor) -> bool:
    """Whether it may be a Reshape's target, a Resize's scales, a condition, and so on."""
    dtype, shape = tensor.dtype, tensor.shape
    if dtype == DataType.BOOL:  # an If's condition, or a Compress's of any length
        return len(shape) <= 1
    usual = dtype in WIDE_INTEGERS or (dtype in FLOATS and len(shape) <= 1)
    return usual and is_small(shape, dtype)


def _may_change_a_shape(old: Tensor, new: Tensor) -> bool:
    if not may_decide_a_shape(old):
        return False
    before = read_tensor(old)
    return before.contents is None or before != read_tensor(new)


def _shapes(model: Model) -> list[Shape | None]:
    """The inferred shape of each output of each node."""
    return [
        types.table.values[types.numbers[value]].shape
        for types in filter(None, map(infer(model).of, walk(model)))
        for value in types.plan.index.node_outputs.items
    ]
