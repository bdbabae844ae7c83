"""Refuses an edited model that cannot run, or that would run and mean something else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..errors import EditError, warn
from ..graph.constants import stored_value
from ..graph.operators import nodes_of
from ..graph.scopes import Scope, walk
from ..infer import BodyTypes, Inference, Value, infer, product, symbol
from ..infer.declarations import Mismatch, mismatch
from ..infer.values import from_type
from ..ir.display.text import names_text, node_text, quoted, tensor_text, type_text
from ..ir.model import Model
from ..ir.types import TensorType, Type, ValueInfo
from .refusals import POSTPONED, refuse

_WITH_DISPUTED_SIZES = {"AveragePool", "ConvTranspose", "LpPool", "MaxPool", "Resize", "Upsample"}


def require_runnable(
    model: Model, found: Inference, original: Callable[[], Inference] | None, force: bool
) -> None:
    """Refuse a model that is known not to run. `original` is given if fixed sizes have changed."""
    # A runtime checks every subgraph when it loads a model, whether or not that will be entered.
    stuck = sorted((c for c in found.contradictions if not c.declared), key=lambda c: c.conditional)
    reasons = [
        f"{'a subgraph' if each.conditional else 'the model'} cannot run: {each.message}"
        for each in stuck
    ]
    for function in found.functions.values():
        reasons += _unrunnable_in_a_call(function)
    reasons += _unfit_defaults(model, found)
    if found.disputed and not reasons:
        reasons += _misled_by_onnx(model, found)
    if (postponed := POSTPONED.get()) is not None:
        if reasons or original is not None:
            postponed.append(original is not None)
        return
    if not reasons and original is not None:
        reasons += _rigid_reshapes(model, found, original)
    refuse(reasons, force)


def require_loadable(model: Model, force: bool) -> None:
    """Refuse new declarations that lead onnxruntime to a size which it does not compute."""
    if any(nodes_of(scope.body.nodes, _WITH_DISPUTED_SIZES) for scope in walk(model)):
        found = infer(model, confirm=True)
        if found.disputed and not found.contradictions:
            refuse([*_misled_by_onnx(model, found)], force)


def require_true_output(name: str, kind: Type, found: Inference, force: bool) -> None:
    """Refuse a type for an output that does not follow from the inputs."""
    inferred = found.graph.named(name)
    fault = mismatch(inferred, from_type(kind, symbol), found.input_symbols)
    if fault == Mismatch.TYPE:
        raise EditError(f"output {quoted(name)} is {inferred}, not {type_text(kind)}")
    if fault:
        claim = f"output {quoted(name)} is declared as {type_text(kind)}"
        refuse([f"{claim}, but the inputs make it {inferred}; set their shapes to match"], force)


def warn_of_lost_types(old: Iterable[ValueInfo], new: Iterable[ValueInfo]) -> None:
    """Warn of the outputs that had a rank, and have lost it or their whole type."""
    ranked = {value.name for value in old if _has_rank(value)}
    if lost := [value.name for value in new if value.name in ranked and not _has_rank(value)]:
        warn(
            f"the type or rank of output {names_text(lost)} is no longer known, and onnx.checker "
            "asks for both; a cut with types= declares them"
        )


def _has_rank(value: ValueInfo) -> bool:
    return getattr(value.type, "shape", None) is not None


def _unrunnable_in_a_call(body: BodyTypes) -> Iterator[str]:
    """A function keeps a branch that one call cannot run, if the calls do not all avoid it."""
    for inner in body.subgraphs.values():
        for each in inner.contradictions:
            if not each.declared:
                yield (
                    f"a function's subgraph cannot run in one of its calls: {each.message}; "
                    "after edit.inline_functions each call has its own"
                )
        yield from _unrunnable_in_a_call(inner)


def _unfit_defaults(model: Model, found: Inference) -> Iterator[str]:
    """An input's initializer is its default, and must have its type."""
    scope = Scope(model.graph)
    for value in model.graph.inputs:
        if (default := stored_value(scope, value.name)) is None:
            continue
        held = from_type(TensorType(default.dtype, default.shape), symbol)
        if mismatch(held, from_type(value.type, symbol), found.input_symbols) >= Mismatch.SHAPE:
            yield (
                f"the model will not load: input {quoted(value.name)} is {type_text(value.type)}, "
                f"but its default is {tensor_text(default)}; give that tensor new values too"
            )


def _misled_by_onnx(model: Model, found: Inference) -> Iterator[str]:
    """onnxruntime checks and optimizes a model by `onnx`'s sizes, even where it computes others."""
    loaded = infer(model, declarations=False, equal_symbols=False, as_onnx=True)
    cause = "`onnx` infers another size for a pool, ConvTranspose or Resize than it computes"
    for each in loaded.contradictions:
        yield f"onnxruntime will not load the model, since {cause}: {each.message}"
    for scope in walk(model):
        ours, theirs = found.of(scope), loaded.of(scope)
        if ours and theirs and (name := _find_false_constant(ours, theirs)):
            yield f"onnxruntime would fold {quoted(name)} to a wrong number, since {cause}"


def _find_false_constant(ours: BodyTypes, theirs: BodyTypes) -> str | None:
    """A result of shape arithmetic that is constant only by `onnx`'s sizes."""
    index = theirs.plan.index
    for value in index.node_outputs.items:
        if _is_constant(theirs.by_id(value)) and not _is_constant(ours.by_id(value)):
            results = (each for at in index.consumers(value) for each in index.node_outputs[at])
            if value in index.outputs or any(theirs.by_id(v).contents is None for v in results):
                return index.names.text(value)
    return None


def _is_constant(value: Value) -> bool:
    contents = value.contents
    return contents is not None and all(isinstance(each, (int, float)) for each in contents)


def _rigid_reshapes(
    model: Model, found: Inference, original: Callable[[], Inference]
) -> Iterator[str]:
    """A message for each Reshape whose target was written for sizes that have changed."""
    for scope in walk(model):
        nodes, now = scope.body.nodes, found.of(scope)
        for node in nodes.at(nodes_of(nodes, {"Reshape"})) if now else ():
            was = original().of(scope)
            if now is None or was is None or len(node.inputs) != 2 or not node.outputs:
                continue
            (data, target), result = node.inputs, node.outputs[0]
            sizes = now[target].contents
            if sizes is None or None in sizes or sizes != was[target].contents:
                continue
            new = now.named(data), now.named(result)
            if reason := _misplaced_size((was.named(data), was.named(result)), new, sizes):
                turn = f"turns {new[0]} into {new[1]}"
                yield f"{node_text(node)} has a fixed target, and {turn}, {reason}"


def _misplaced_size(
    old: tuple[Value, Value], new: tuple[Value, Value], target: Sequence[object]
) -> str:
    """How a Reshape mistakes an axis that had a fixed size and has another now, or "".

    The target [-1, 64] takes a new N in [N, 8, 8], since that axis lay in the -1. It mistakes a new
    H in [1, H, 8], which lay in the 64: a taller image comes out as several.
    """
    (source, result), (new_source, new_result) = ([each.shape for each in p] for p in (old, new))
    if source is None or result is None or new_source is None or new_result is None:
        return ""
    if len(source) != len(new_source) or None in source + result + new_source + new_result:
        return ""
    free = target.index(-1) if -1 in target else None
    for axis, (was, now) in enumerate(zip(source, new_source, strict=True)):
        if not isinstance(was, int) or was == now or target[axis : axis + 1] == (0,):
            continue
        if free is None:
            if product(new_source) != product(new_result):
                return "so the model runs only at the size that this implies"
            continue
        # An axis spans the strides from `low` to `high`, and the -1 those from `start` to `end`.
        low, start = product(source[axis + 1 :]), product(result[free + 1 :])
        high, end = low * was, start * result[free]
        if all(isinstance(each, int) for each in (low, start, end)):
            inside = (start <= low or start < high) and high <= end  # type: ignore[operator]
            if not inside or (axis == 0 and was == 1 and free > 0):
                return f"so its -1 takes up the new size of axis {axis}, which belongs elsewhere"
    return ""
