"""Takes out the part of a model that lies between named values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.bodies import output_names
from ..graph.changes import keep_generators, mapped_at
from ..graph.index import UNDEFINED
from ..graph.names import FreshNames
from ..graph.order import Liveness, liveness
from ..graph.renaming import unshadowed
from ..graph.scopes import Scope
from ..graph.uses import with_sharding_renamed
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import Type, as_type
from ..report.wording import names_text, node_text, quoted
from ..wire.names import EMPTY
from .boundaries import Boundary
from .pruning import only_live, without_unused_functions
from .skeletons import with_own_weights


def cut(
    model: Model,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    types: Mapping[str, Type | str] | None = None,
) -> Model:
    """The sub-model that computes `outputs` from `inputs`, which are values of the main graph.

    `outputs` defaults to the model's, and `inputs` to those of the model's that are needed.
    Their types come from the file, or else from inference. `types` gives those that neither
    knows, or overrides them, and what is declared after such an input is brought up to date.
    A type may be a string, such as "float[N,3]". Raises `KeyError` for a name that the model
    lacks, and `EditError` if the inputs are not enough or a type is not known.

    >>> head = edit.cut(lx.open("model.onnx"), inputs=["activated"])
    >>> head.graph.inputs[0].type.shape
    ('N', 32)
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
    fed = given.difference(index.inputs)
    # Those among the inputs and outputs. A set of every weight would cost 80 bytes for each.
    stored = index.initializers + index.sparse_initializers
    weights = {*ints.take(stored, ints.among(stored, {*index.inputs, *map(find, ends)}))}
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

    kinds = {name: as_type(kind) for name, kind in (types or {}).items()}
    boundary = Boundary(model, scope, starts, ends, kinds)
    undeclared = {*map(find, [*starts, *ends])}
    part = only_live(_without_own_sources(scope, fed, live), index, live, undeclared, fed)
    part = part.replace(inputs=boundary.declared(starts), outputs=boundary.declared(ends))
    result = without_unused_functions(model.replace(graph=part, training_info=None))
    return unshadowed(with_own_weights(boundary.completed(result)))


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
