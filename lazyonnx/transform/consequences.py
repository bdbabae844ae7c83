"""Works out which declarations new tensors put in doubt."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.changes import message_at, replaced
from ..graph.scopes import walk
from ..infer import infer
from ..infer.contents import FLOATS, WIDE_INTEGERS, is_small, read_tensor
from ..infer.values import Shape
from ..ir.datatype import DataType
from ..ir.graph import Function, Graph
from ..ir.message import Path
from ..ir.model import Model
from ..ir.node import Node
from ..ir.tensor import Tensor
from ..ir.types import TensorType, Type
from .declarations import retyped
from .dependents import MAIN
from .obstacles import warn_of_lost_types
from .reconciling import Change, change_between, reconciled, with_ir_version_for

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
        for body, types in self._types.items():
            edited = replaced(edited, {body: retyped(message_at(edited, body), types)})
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
