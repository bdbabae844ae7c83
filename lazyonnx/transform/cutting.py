"""Takes out the part of a model that lies between named values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count

from ..errors import EditError, MissingNameError
from ..graph.bodies import defined_names, input_names, output_names, weight_names
from ..graph.rewriting import constant_tensor, keep_generators, mapped, updated
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import TensorType, Type, ValueInfo, _ShapedType
from ..report.wording import names_text, node_text, quoted
from .pruning import keep_needed, without_unused_functions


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
    graph = model.graph.replace(nodes=tuple(model.graph.nodes))  # decoded once, for every pass
    starts = [] if inputs is None else _distinct(inputs, "inputs")
    ends = _distinct(output_names(graph) if outputs is None else outputs, "outputs")
    if not ends:
        raise EditError("a cut needs at least one output")
    defined = defined_names(graph)
    for name in starts if outputs is None else (*starts, *ends):
        if name not in defined:
            raise _unknown(name, graph, defined)

    given, old_inputs = set(starts), input_names(graph)
    part, needed = keep_needed(graph, [*ends, *starts], given)
    part = _without_own_sources(part, given.difference(old_inputs), defined)
    weights = set(weight_names(part))
    # An input that lists a weight stays with it: before IR version 4, every weight needs one.
    carried = [n for n in old_inputs if n in needed and (inputs is None or n in weights)]
    starts = list(dict.fromkeys([*starts, *carried]))
    made = (name for node in part.nodes for name in node.outputs)
    if dangling := needed.difference(starts, weights, made):
        raise EditError(
            f"the cut leaves {names_text(sorted(dangling))} dangling: the outputs depend on "
            "more than the inputs give; add what is missing to the inputs"
        )

    boundary = _declarations(graph, [*starts, *ends], types or {})
    part = mapped(part, value_info=lambda value: None if value.name in boundary else value)
    part = part.replace(inputs=[boundary[n] for n in starts], outputs=[boundary[n] for n in ends])
    return without_unused_functions(model.replace(graph=part, training_info=None))


def _distinct(names: Iterable[str], role: str) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{role} takes a list of names, not str")
    return list(dict.fromkeys(names))


def _unknown(name: str, graph: Graph, defined: set[str]) -> Exception:
    for node in graph.walk():
        if any(name in defined_names(subgraph) for subgraph in node.subgraphs()):
            return EditError(
                f"{quoted(name)} is inside a subgraph of {node_text(node)}; "
                "a cut runs between values of the main graph"
            )
    return MissingNameError(name, "value", lambda: sorted(defined))


def _without_own_sources(graph: Graph, fed: set[str], taken: set[str]) -> Graph:
    """`graph` without a definition of its own for the values that are now fed to it."""

    spare = (name for number in count() if (name := f"unused_{number}") not in taken)

    def node(old: Node) -> Node:
        # A node that is kept for one output must not also make another that is now an input.
        return updated(old, outputs=tuple([next(spare) if n in fed else n for n in old.outputs]))

    if not fed:
        return graph
    return mapped(
        graph,
        nodes=node,
        initializers=lambda weight: None if weight.name in fed else weight,
        sparse_initializers=lambda weight: None if weight.name in fed else weight,
    )


def _declarations(
    graph: Graph, names: list[str], types: Mapping[str, Type]
) -> dict[str, ValueInfo]:
    """A typed ValueInfo for each name: the file's own where it has one."""
    found = {name: ValueInfo(name) for name in names}
    for values in (graph.value_info, graph.outputs, graph.inputs):
        for value in values:
            if (name := value.name) in found and (_typed(value) or not _typed(found[name])):
                found[name] = value
    for name, kind in types.items():
        if name not in found:
            raise MissingNameError(name, "input or output of the cut", found.keys)
        found[name] = found[name].replace(type=kind)
    if untyped := {name for name, value in found.items() if not _typed(value)}:
        for name, kind in _constant_types(graph, untyped).items():
            found[name] = found[name].replace(type=kind)
    # What was an input or output already is no worse for staying untyped.
    excused = {*input_names(graph), *output_names(graph)}
    if lacking := [name for name in found if not _typed(found[name]) and name not in excused]:
        raise EditError(
            f"the model declares no type for {names_text(lacking)}; "
            f"give one, as in --type {quoted(lacking[0] + '=float[N,3]')} or with types="
        )
    return found


def _typed(value: ValueInfo) -> bool:
    kind = value.type
    return bool(kind.dtype) if isinstance(kind, _ShapedType) else kind is not None


def _constant_types(graph: Graph, names: set[str]) -> dict[str, Type]:
    """The types of those names that are weights or the outputs of Constant nodes."""
    tensors = {sparse.name: sparse for sparse in graph.sparse_initializers if sparse.name in names}
    held = {name: graph.initializers[name] for name in names if name in graph.initializers}
    for node in graph.nodes:
        if (tensor := constant_tensor(node)) is not None and node.outputs[0] in names:
            held[node.outputs[0]] = tensor
    return {name: TensorType(t.dtype, t.shape) for name, t in (tensors | held).items()}
