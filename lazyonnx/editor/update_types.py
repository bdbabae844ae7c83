"""Keeps a model's declarations true when an edit changes what a value is.

Runtimes believe `value_info`, and compute wrong values from an entry that is out of date. So each
declaration that depends on a change takes the inferred type. Where inference cannot tell, as after
a custom operator, it loses as much as the change puts in doubt. With x declared as [N, 4]:

    x becomes     Relu(x), declared [N, 4]    Custom(x), declared [N, 9]
    [2, 4]        [2, 4]                      [N, 9], which is still true
    [N, 6]        [N, 6]                      no shape
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial

from .. import ints
from ..graph.bodies import Body
from ..graph.order import Dependents
from ..graph.replace import update_fields
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..infer import UNKNOWN, BodyTypes, Dim, Inference, Value, declared_dim, infer, symbol
from ..infer.declarations import Mismatch, mismatch
from ..infer.dims import symbols_of
from ..infer.values import bare, from_type, map_dims
from ..ir import types
from ..ir.graph import Function
from ..ir.ir_version import OLDEST
from ..ir.model import Model
from ..ir.opsets import domain_of
from ..ir.proto.message import Path
from ..ir.types import MapType, Type, ValueInfo, _ContainerType, _ShapedType
from .branches import drop_unrunnable_branches
from .check import require_runnable, warn_of_lost_types
from .doubts import Change, Doubts, change_between
from .editor import Editor
from .ir_version import ir_version_of, raise_ir_version
from .value_info import declaring_fields, inner_field, map_entries, set_shape


def update_types(editor: Editor, model: Model, original: Model, doubts: Doubts) -> Model:
    """The edited `model` with true declarations, and without branches that cannot run.

    It adds no declaration. Raises EditError, unless forced, if the model cannot run.
    """
    force, trust = editor.force, editor.trust
    infer_original = cache(partial(infer, original, declarations=False))
    found = None
    if doubts.anything:
        found = infer(model, confirm=True)
        if not _is_as_declared(model, found):
            _find_changes(original, model, found, doubts)
    change = doubts.change or Change.NARROWED
    believing = change == Change.NARROWED and trust
    infer_edited = partial(infer, declarations=believing, equal_symbols=trust, confirm=True)
    if model is editor.model and not trust:
        found = editor.inference  # the pass may have paid for it already
    elif found is None or not believing:
        found = infer_edited(model)

    declared = model.graph.outputs
    # Inputs that only narrow were the original's too, so a branch that fails on them always did.
    narrows = change == Change.NARROWED and not doubts.anything and model is not original
    while (simpler := drop_unrunnable_branches(model, found, even_if_open=narrows)) is not model:
        model, found = simpler, infer_edited(simpler)
    if doubts.bodies and (paths := _paths(model)) != _paths(original):
        doubts.bodies = paths  # nodes have moved, so the old paths may lead elsewhere
        doubts.names.update(Scope(model.graph).index.defined_names())
    require_runnable(model, found, infer_original if change > Change.NARROWED else None, force)
    if not doubts.names and not doubts.bodies:
        return model
    has_one_body = not found.graph.subgraphs and not model.functions and not model.training_info
    if change == Change.NARROWED and has_one_body and _is_as_declared(model, found):
        return model

    if change == Change.NARROWED and found.stale and any(c.declared for c in found.contradictions):
        change = Change.SIZES
    dependents = Dependents(model, doubts.names, doubts.bodies)
    if change == Change.TYPE and not doubts.bodies:
        change = _change_seen_by_unknown_nodes(infer_original(), found, dependents)
    model = Declarations(found, change, dependents).update(model)
    warn_of_lost_types(declared, model.graph.outputs)
    return model


def _inferred_bodies(model: Model, found: Inference) -> Iterator[tuple[Scope, BodyTypes]]:
    return ((scope, known) for scope in walk(model) if (known := found.of(scope)) is not None)


def _is_as_declared(model: Model, found: Inference) -> bool:
    """Whether every declaration is just what inference finds without its help."""
    if found.believed:
        return False
    for _, known in _inferred_bodies(model, found):
        numbers, count = known.numbers, len(known.numbers)
        distinct = {
            (numbers[value] if value < count else 0, id(declared)): declared
            for value, declared in known.plan.declarations()
        }
        if any(bare(known.table.values[key[0]]) != each for key, each in distinct.items()):
            return False
    return True


def _paths(model: Model) -> set[Path]:
    return {scope.model_path for scope in walk(model) if not scope.is_main}


def _find_changes(original: Model, model: Model, found: Inference, doubts: Doubts) -> None:
    """Add to `doubts` each value whose inferred type is not that of its name in `original`."""

    def compare(was: Type | None, kind: Type | None, scope: Scope, *names: str) -> None:
        if kind is None or getattr(kind, "shape", ()) is None:
            return
        if change := change_between(was, kind):
            doubts.add(change, names, scope.model_path)

    before = infer(original, confirm=True)
    old = {key: kind for _, key, kind in _made_values(original, before)}
    for scope, key, kind in _made_values(model, found):
        compare(old.get(key), kind, scope, key[1])
    # A node without a rule shows no change in its outputs when it is given another input.
    for scope, *names in doubts.substitutes if found.believed else ():
        if (known := before.of(scope)) is not None:
            was, kind = (_comparable(known.named(name), before) for name in names)
            compare(was, kind, scope, *names)


def _made_values(
    model: Model, found: Inference
) -> Iterator[tuple[Scope, tuple[Path, str, int], Type | None]]:
    """Each output of a node. Subgraphs may use one name, so its key counts the earlier uses."""
    type_of = cache(lambda number: _comparable(found.graph.table.values[number], found))
    uses = Counter[tuple[Path, str]]()
    for scope, known in _inferred_bodies(model, found):
        index, root = known.plan.index, scope.root.path
        for value in filter(None, index.node_outputs.items):
            key = root, index.names.text(value)
            yield scope, (*key, uses[key]), type_of(known.numbers[value])
            if scope.outer is not None:
                uses[key] += 1


def _comparable(value: Value, found: Inference) -> Type | None:
    """Other symbols than the inputs' are numbered anew in each inference, so they are left out."""
    given = found.input_symbols
    return map_dims(bare(value), lambda dim: dim if symbols_of(dim) <= given else None).to_type()


def _change_seen_by_unknown_nodes(old: Inference, new: Inference, dependents: Dependents) -> Change:
    """TYPE if a value whose element type changed is read where inference may lose track of it."""
    types, index = new.graph, new.graph.plan.index
    opaque, change = {*index.with_implicit_uses}, Change.SIZES
    for value in ints.nonzero(dependents.values):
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


class Declarations:
    """Gives the declarations of `dependents` their inferred types.

    Without `dependents`, it completes all those outside functions: an inferred dim then replaces a
    declared one even if that is true, and a dim that depends on values gets a symbol.
    """

    def __init__(self, found: Inference, change: Change, dependents: Dependents | None) -> None:
        self._found, self._change, self._dependents = found, change, dependents
        self._ir_version = OLDEST

    def update(self, model: Model) -> Model:
        model = rewrite_bodies(model, self._update_body)
        return raise_ir_version(model, self._ir_version) if self._ir_version > OLDEST else model

    def _update_body(self, scope: Scope, body: Body) -> Body:
        if self._dependents is None:
            # A function's types differ from call to call.
            reached = not isinstance(scope.root.body, Function) and bool(self._found.of(scope))
        else:
            reached = self._dependents.reach(scope)
        for field in declaring_fields(body) if reached else ():
            # Only a subgraph's inputs follow from other values.
            if field != "inputs" or scope.attribute is not None:
                body = self._update_field(scope, body, field)
        return body

    def _update_field(self, scope: Scope, body: Body, field: str) -> Body:
        known = self._found.of(scope)
        index = scope.index if known is None else known.plan.index
        if not (ids := getattr(index, field)):
            return body
        numbers = ints.vector(() if known is None else known.numbers)
        numbers = ints.take(numbers + ints.filled(0, len(index.names) - len(numbers)), ids)
        if scope.is_main and self._dependents is not None:
            ints.put(numbers, ints.zero(ints.take(self._dependents.values, ids)), -1)
        is_result = field == "outputs" and (scope.is_main or self._dependents is None)
        completes = self._dependents is None and field != "inputs"

        def update(entry: ValueInfo, number: int) -> ValueInfo | None:
            if number < 0:
                return entry
            old, inferred = entry.type, UNKNOWN if known is None else known.table.values[number]
            if old is None:
                new = inferred.to_type() if completes else None
            else:
                new = self._type(old, inferred, is_result)
            if new is old:
                return entry
            if ir_version_of(new) > ir_version_of(old):
                self._ir_version = max(self._ir_version, ir_version_of(new))
            return None if new is None and field == "value_info" else entry.replace(type=new)

        return map_entries(body, field, update, numbers)

    def _type(self, old: Type, inferred: Value, is_result: bool) -> Type | None:
        """What to declare in place of `old`, which is returned itself if it stays."""
        doubted = self._change == Change.TYPE
        if isinstance(old, _ShapedType) and inferred.kind in ("tensor", "sparse"):
            if doubted and not inferred.dtype:
                return None
            dtype, shape = inferred.dtype or old.dtype, self._shape(old, inferred, is_result)
            if (dtype, shape) == (old.dtype, old.shape):
                return old
            return set_shape(update_fields(old, dtype=dtype), shape)
        if doubted and (inferred.kind == "map" or type(inferred.to_type()) is not type(old)):
            return inferred.to_type()
        if mismatch(inferred, from_type(old, symbol), frozenset()) == Mismatch.TYPE:
            return inferred.to_type()
        if isinstance(old, (_ContainerType, MapType)):
            inner = getattr(old, field := inner_field(old))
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
            if was is None or self._change == Change.NARROWED:
                return was
            # Checkers want a rank for the model's outputs, so they keep one that is not in doubt.
            return (None,) * len(was) if is_result and self._change == Change.SIZES else None
        if was is None or len(was) != len(new):
            was = (None,) * len(new)
        choose = self._complete_dim if self._dependents is None else self._dim
        return tuple(choose(a, b, is_result) for a, b in zip(was, new, strict=True))

    def _dim(self, old: types.Dim, inferred: Dim | None, is_result: bool) -> types.Dim:
        given, still_true = self._found.input_symbols, self._change == Change.NARROWED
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

    def _complete_dim(self, old: types.Dim, inferred: Dim | None, is_result: bool) -> types.Dim:
        """The inferred dim, unless it does not follow from the inputs and the file says more."""
        found, new = self._found, declared_dim(inferred)
        if new is not None and symbols_of(inferred) <= found.input_symbols:
            return new
        if not isinstance(old, str):
            return old if old is not None and old >= 0 and not found.stale else new
        # Callers know an output's dims by name. But a name that is in use would claim an equality.
        in_use = old in found.new_symbols or (old in found.input_symbols and new is not None)
        return old if (is_result or new is None) and not in_use else new
