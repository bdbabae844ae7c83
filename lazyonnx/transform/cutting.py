"""Takes out the part of a model that lies between named values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.bodies import input_names, output_names
from ..graph.changes import keep_generators, mapped_at
from ..graph.index import UNDEFINED
from ..graph.names import FreshNames
from ..graph.order import Liveness, liveness
from ..graph.queries import stored_value
from ..graph.renaming import unshadowed
from ..graph.scopes import Scope
from ..graph.uses import with_sharding_renamed
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import TensorType, Type, ValueInfo, _ShapedType
from ..report.wording import names_text, node_text, quoted
from ..wire.names import EMPTY
from .pruning import only_live, without_unused_functions
from .skeletons import with_own_weights


def cut(
    model: Model,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    types: Mapping[str, Type] | None = None,
) -> Model:
    """The sub-model that computes `outputs` from `inputs`, which are values of the main graph.

    `outputs` defaults to the model's, and `inputs` to those of the model's that are needed.
    `types` gives the types that the file lacks, or overrides those that it has.
    """
    keep_generators(model)
    graph = model.graph
    scope = Scope(graph)
    index, find = scope.index, scope.index.names.add
    starts = [] if inputs is None else _distinct(inputs, "inputs")
    ends = _distinct(output_names(graph) if outputs is None else outputs, "outputs")
    if not ends:
        raise EditError("a cut needs at least one output")
    for name in starts if outputs is None else (*starts, *ends):
        if not index.defines(name):
            raise _unknown(name, scope)

    given = {*map(find, starts)}
    live = liveness(index, [*map(find, ends), *given], given)
    fed, weights = given.difference(index.inputs), {*index.initializers, *index.sparse_initializers}
    # An input that lists a weight stays with it: before IR version 4, every weight needs one.
    carried = [v for v in index.inputs if live.values[v] and (inputs is None or v in weights)]
    starts = list(dict.fromkeys([*starts, *map(index.names.text, carried)]))
    undefined = ints.where(lambda at: at == UNDEFINED, index.producers) + index.inputs
    lacking = {
        v for v in (*undefined, *map(find, ends)) if live.values[v] and index.producer(v) < 0
    }
    if dangling := lacking.difference(given, carried, weights, [EMPTY]):
        raise EditError(
            f"the cut leaves {names_text(sorted(map(index.names.text, dangling)))} dangling: the "
            "outputs depend on more than the inputs give; add what is missing to the inputs"
        )

    boundary = _declarations(scope, [*starts, *ends], types or {})
    part = only_live(
        _without_own_sources(scope, fed, live), index, live, {*map(find, boundary)}, fed
    )
    part = part.replace(inputs=[boundary[n] for n in starts], outputs=[boundary[n] for n in ends])
    result = without_unused_functions(model.replace(graph=part, training_info=None))
    return unshadowed(with_own_weights(result))


def _distinct(names: Iterable[str], role: str) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{role} takes a list of names, not str")
    return list(dict.fromkeys(names))


def _unknown(name: str, main: Scope) -> Exception:
    for scope in main.walk():
        if scope.node is not None and scope.index.defines(name):
            return EditError(
                f"{quoted(name)} is inside a subgraph of {node_text(scope.node)}; "
                "a cut runs between values of the main graph"
            )
    return MissingNameError(name, "value", main.index.defined_names)


def _without_own_sources(scope: Scope, fed: set[int], live: Liveness) -> Graph:
    """The graph in which a node that is kept for one output makes no other that is now an input."""
    graph, index = scope.body, scope.index
    assert isinstance(graph, Graph)
    positions = [at for at in index.node_outputs.holding(fed) if live.nodes[at]]
    fresh = FreshNames(scope.walk() if positions else ())

    def node(old: Node) -> Node:
        unused = {
            name: fresh.numbered("unused") for name in old.outputs if index.names.find(name) in fed
        }
        old = with_sharding_renamed(old, lambda name: unused.get(name, name))
        return old.replace(outputs=[unused.get(name, name) for name in old.outputs])

    return mapped_at(graph, "nodes", positions, node)


def _declarations(
    scope: Scope, names: list[str], types: Mapping[str, Type]
) -> dict[str, ValueInfo]:
    """A typed ValueInfo for each name: the file's own where it has one."""
    graph, index = scope.body, scope.index
    found, values = {name: ValueInfo(name) for name in names}, {*map(index.names.add, names)}
    for field in ("value_info", "outputs", "inputs"):
        for value in getattr(graph, field).at(ints.among(getattr(index, field), values)):
            if _typed(value) or not _typed(found[value.name]):
                found[value.name] = value
    for name, kind in types.items():
        if name not in found:
            raise MissingNameError(name, "input or output of the cut", found.keys)
        found[name] = found[name].replace(type=kind)
    for name, value in found.items():
        if not _typed(value) and (tensor := stored_value(scope, name)) is not None:
            found[name] = value.replace(type=TensorType(tensor.dtype, tensor.shape))
    # What was an input or output already is no worse for staying untyped.
    excused = {*input_names(graph), *output_names(graph)}
    if lacking := [name for name in found if not _typed(found[name]) and name not in excused]:
        raise EditError(
            f"the model declares no type for {names_text(lacking)}; "
            f"give one with types=, as in --type {quoted(lacking[0] + '=float[N,3]')}"
        )
    return found


def _typed(value: ValueInfo) -> bool:
    kind = value.type
    return bool(kind.dtype) if isinstance(kind, _ShapedType) else kind is not None
