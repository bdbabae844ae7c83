"""Warns of the nodes that cannot take the shapes or types that an edit has given their inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager

from .. import ints
from ..graph.constants import stored_value
from ..graph.scopes import Scope
from ..infer import BodyTypes, Expr, Inference, Value, product, symbol
from ..infer.declarations import Mismatch, mismatch
from ..infer.dims import symbols_of
from ..infer.values import from_type
from ..ints import Ints
from ..ir.bulk.grouping import representatives
from ..ir.display.text import names_text, node_text, quoted, tensor_text, type_text
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.types import TensorType, Type, ValueInfo


def warn_of_obstacles(found: Inference, nodes: Ints | None = None) -> None:
    """Warn once, of the first. Of the main graph's Reshapes, those with 1 in `nodes` count."""
    stuck = [each for each in found.contradictions if not each.declared]
    stuck.sort(key=lambda each: each.conditional)
    if stuck:
        subject = "a subgraph" if stuck[0].conditional else "the model"
        first, count = f"{subject} cannot run: {stuck[0].message}", len(stuck)
    else:
        rigid = [*_rigid_reshapes(found, found.graph, nodes)]
        rigid += (m for types in found.functions.values() for m in _rigid_reshapes(found, types))
        if not rigid:
            return
        first, count = rigid[0], len(rigid)
    more = f" (and {count - 1:,} more)" if count > 1 else ""
    warnings.warn(first + more, ObstacleWarning, stacklevel=4)


def warn_of_unfit_defaults(graph: Graph, names: Container[str], found: Inference) -> None:
    """Warn of each of these inputs whose initializer, which is its default, does not fit it."""
    scope = Scope(graph)
    for value in graph.inputs:
        if value.name not in names or (default := stored_value(scope, value.name)) is None:
            continue
        held = from_type(TensorType(default.dtype, default.shape), symbol)
        fault = mismatch(held, from_type(value.type, symbol), found.input_symbols)
        if fault in (Mismatch.TYPE, Mismatch.SHAPE):
            warnings.warn(
                f"the model will not load: input {quoted(value.name)} is {type_text(value.type)}, "
                f"but its default is {tensor_text(default)}; give that tensor new values too",
                ObstacleWarning,
                stacklevel=4,
            )


def warn_if_untrue(name: str, kind: Type, found: Inference) -> Mismatch:
    """Warn if an output is given a shape that does not follow from the inputs."""
    inferred = found.graph.named(name)
    fault = mismatch(inferred, from_type(kind, symbol), found.input_symbols)
    if fault in (Mismatch.NARROWER, Mismatch.SHAPE):
        warnings.warn(
            f"output {quoted(name)} is declared as {type_text(kind)}, but the inputs make it "
            f"{inferred}; set their shapes to match",
            stacklevel=4,
        )
    return fault


def warn_of_lost_types(old: Iterable[ValueInfo], new: Iterable[ValueInfo]) -> None:
    """Warn of the outputs that had a rank, and have lost it or their whole type."""
    ranked = {value.name for value in old if _has_rank(value)}
    if lost := [value.name for value in new if value.name in ranked and not _has_rank(value)]:
        warnings.warn(
            f"the type or rank of output {names_text(lost)} is no longer known, and onnx.checker "
            "asks for both; give them with --type in a cut",
            stacklevel=4,
        )


def _has_rank(value: ValueInfo) -> bool:
    return getattr(value.type, "shape", None) is not None


def _rigid_reshapes(found: Inference, types: BodyTypes, nodes: Ints | None = None) -> Iterator[str]:
    """A message for each Reshape whose target has a size where its input has a symbol."""
    index = types.plan.index
    kinds = {at for at in representatives(index.signatures) if index.nodes[at].op_type == "Reshape"}
    for at in ints.among(index.signatures, kinds):
        reads, writes = index.node_inputs[at], index.node_outputs[at]
        if reads and writes and (nodes is None or nodes[at]):
            source, result = types.by_id(reads[0]), types.by_id(writes[0])
            if (lost := _lost_symbols(source, result)) and lost <= found.input_symbols:
                yield (
                    f"{node_text(index.nodes[at])} has a fixed target, and turns {source} into "
                    f"{result}, so the model runs only at the size that this implies"
                )
    for (at, *_), inner in types.subgraphs.items():
        if nodes is None or nodes[at]:
            yield from _rigid_reshapes(found, inner)


def _lost_symbols(source: Value, result: Value) -> frozenset[str]:
    """The symbols that the number of elements depends on before a Reshape, and not after it."""
    if source.shape is None or result.shape is None or None in source.shape + result.shape:
        return frozenset()
    before, after = product(source.shape), product(result.shape)
    if not isinstance(before, Expr) or not symbols_of(after) < before.symbols:
        return frozenset()
    # Two symbols that are broadcast together are usually equal, and a target may use either.
    plain = all(atom.operator == "symbol" for atoms in before.terms for atom in atoms)
    return before.symbols - symbols_of(after) if plain or isinstance(after, int) else frozenset()


# Lets edits in a row warn of the model that they end with, and not of the steps to it.


class ObstacleWarning(UserWarning):
    """A node cannot run, or can only for some of the sizes that the inputs allow."""


@contextmanager
def obstacles_of_the_result() -> Iterator[Callable[[Model], None]]:
    """For edits in a row, of which one may clear what another put in the way.

    Their obstacles are held back. Give the last model to the function that this yields.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ObstacleWarning)

        def judge(model: Model) -> None:
            others = [each for each in caught if each.category is not ObstacleWarning]
            if len(others) < len(caught):
                from ..infer import infer

                caught[:] = others
                warn_of_obstacles(infer(model, declarations=False))

        yield judge
    for each in caught:
        warnings.warn(each.message, stacklevel=3)
