"""Takes out the part of a model that lies between named values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .. import ints
from ..editor.doubts import Change, change_between
from ..editor.editor import Editor
from ..editor.ir_version import ir_version_of, raise_ir_version
from ..editor.prune import drop_unused_functions, keep_live
from ..editor.refusals import distinct_names
from ..editor.value_info import set_types
from ..errors import EditError, MissingNameError, warn
from ..graph.bodies import input_names, output_names
from ..graph.constants import stored_value
from ..graph.fresh_names import FreshNames
from ..graph.index import UNDEFINED
from ..graph.order import Liveness, liveness
from ..graph.replace import map_children, map_children_at, materialize_generators
from ..graph.scopes import Scope
from ..graph.uses import rename_sharding
from ..ir.display.text import names_text, node_text, quoted
from ..ir.graph import Graph
from ..ir.ir_version import WEIGHTS_APART
from ..ir.model import Model
from ..ir.node import Node
from ..ir.types import TensorType, Type, ValueInfo, _ShapedType, as_type
from ..wire.names import EMPTY
from ..write.skeleton import with_own_weights

if TYPE_CHECKING:
    from ..infer import Inference


def cut(
    model: Model,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    types: Mapping[str, Type | str] | None = None,
    force: bool = False,
) -> Model:
    """The sub-model that computes `outputs` from `inputs`, which are values of the main graph.

    `outputs` defaults to the model's, and `inputs` to those of the model's that are needed.
    Their types come from the file, or else from inference. `types` gives those that neither
    knows, or overrides them, and what is declared after such an input is brought up to date.
    A type may be a string, such as "float[N,3]". Raises `KeyError` for a name that the model
    lacks, and `EditError` if the inputs are not enough, if a type is not known or, without
    `force`, if the result cannot run on the given types.

    >>> head = edit.cut(lx.open("model.onnx"), inputs=["activated"])
    >>> head.graph.inputs[0].type.shape
    ('N', 32)
    """
    return cut_part(model, inputs, outputs, types, force=force)


def cut_part(
    model: Model,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    types: Mapping[str, Type | str] | None,
    *,
    force: bool = False,
    as_stage: bool = False,
) -> Model:
    """`cut`. The inputs of a stage hold what the rest of the model computes, and nothing else."""
    starts = [] if inputs is None else distinct_names(inputs, "inputs")
    model = _allow_feeding(model, starts)
    editor = Editor(model, force=force)
    graph = model.graph
    scope = Scope(graph)
    index, find = scope.index, scope.index.names.add
    ends = distinct_names(output_names(graph) if outputs is None else outputs, "outputs")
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
    boundary = Boundary(model, scope, starts, ends, kinds, as_stage)
    undeclared = {*map(find, [*starts, *ends])}
    part = keep_live(_rename_fed_outputs(scope, fed, live), index, live, undeclared, fed)
    part = part.replace(inputs=boundary.declarations(starts), outputs=boundary.declarations(ends))
    editor.restart(drop_unused_functions(model.replace(graph=part, training_info=None)))
    boundary.doubt_inputs(editor)
    result = boundary.type_outputs(editor.finish(), force)
    if boundary.has_new_types:
        from ..editor.branches import drop_exposed_branches
        from ..editor.check import require_loadable

        result = drop_exposed_branches(result)
        require_loadable(result, force)
    owning: Model = with_own_weights(result)
    return owning


def _allow_feeding(model: Model, names: list[str]) -> Model:
    """Make defaults of the weights in `names`. Before IR version 4, no weight can be fed."""
    materialize_generators(model)
    if model.ir_version >= WEIGHTS_APART or not any(
        map(model.graph.initializers.__contains__, names)
    ):
        return model
    newer = raise_ir_version(model, WEIGHTS_APART)
    kept = {*names, *input_names(newer.graph)}
    inputs = [value for value in model.graph.inputs if value.name in kept]
    return newer.replace(graph=newer.graph.replace(inputs=inputs))


def _unknown(name: str, main: Scope) -> Exception:
    for scope in main.walk():
        if scope.node is not None and scope.index.defines(name):
            return EditError(
                f"{quoted(name)} is inside a subgraph of {node_text(scope.node)}; "
                "a cut runs between values of the main graph"
            )
    return MissingNameError(name, "value", main.index.defined_names)


def _rename_fed_outputs(scope: Scope, fed: set[int], live: Liveness) -> Graph:
    """The graph in which a node that is kept for one output makes no other that is now an input."""
    graph, index = scope.body, scope.index
    assert isinstance(graph, Graph)
    positions = [at for at in index.node_outputs.holding(fed) if live.nodes[at]]
    fresh = FreshNames(scope.walk() if positions else ())

    def node(old: Node) -> Node:
        unused = {
            name: fresh.numbered("unused") for name in old.outputs if index.names.find(name) in fed
        }
        old = rename_sharding(old, lambda name: unused.get(name, name))
        return old.replace(outputs=[unused.get(name, name) for name in old.outputs])

    return map_children_at(graph, "nodes", positions, node)


class Boundary:
    """The declarations of the values `starts` and `ends`. `given` are the caller's types.

    It infers only if the file lacks a type. Importing inference takes as long as a small cut does,
    so that waits too.
    """

    def __init__(
        self,
        model: Model,
        scope: Scope,
        starts: Sequence[str],
        ends: Sequence[str],
        given: Mapping[str, Type],
        as_stage: bool,
    ) -> None:
        self._model, self._given, self._ends = model, given, ends
        self._values = _read_declarations(scope, [*starts, *ends])
        for name in given:
            if name not in self._values:
                raise MissingNameError(name, "input or output of the cut", self._values.keys)
        self._inputs = {*input_names(model.graph)}
        # What was an input or output already is no worse for staying as it is.
        self._excused = {*self._inputs, *output_names(model.graph)}
        self._starts, self.has_new_types = {*starts}, False
        self._overridden: dict[str, Type | None] = {}
        """The old type of each input that is given another."""
        for name in starts:
            if name in given:
                # The whole model has its index already, so it is cheaper to infer than the cut.
                if self._lacks(name):
                    self._fill(name, self._whole)
                if (old := self._values[name].type) != given[name]:
                    self._overridden[name] = old
                self._set(name, given[name])
            elif name not in self._inputs and self._lacks(name):
                self._fill(name, self._whole)
        self._require([name for name in starts if name not in given])
        new = [] if as_stage else [name for name in starts if name not in self._inputs]
        self._unfixed = [name for name in new if _may_fix_shapes(self._values[name].type)]
        """The new inputs from whose old values declared shapes may follow, as from a target."""

    def declarations(self, names: Sequence[str]) -> list[ValueInfo]:
        return [self._values[name] for name in names]

    def doubt_inputs(self, editor: Editor) -> None:
        """Tell the editor of the inputs that may outdate what is declared after them."""
        for name, old in self._overridden.items():
            editor.doubt(change_between(old, self._given[name]), [name])
        if self._unfixed:
            editor.doubt(Change.SIZES, self._unfixed)
        for kind in self._given.values():
            editor.require_ir_version(ir_version_of(kind))

    def type_outputs(self, part: Model, force: bool) -> Model:
        """The cut with types for all its outputs."""
        self._values |= {value.name: value for value in part.graph.outputs}
        ends = [name for name in self._ends if name not in self._starts]
        wanted = [name for name in ends if name in self._given or self._lacks(name)]
        if wanted := [name for name in wanted if name in self._given or name not in self._excused]:
            # The whole model knows more: how the cut's inputs relate, and what small ones hold.
            inside = not (self._overridden or self._unfixed or self._starts <= self._inputs)
            found = self._whole if inside else _infer(part)
            for name in wanted:
                if name in self._given:
                    self._override(name, found, force)
                else:
                    self._fill(name, found)
            self._require([name for name in wanted if name not in self._given])
            types = {name: kind for name in wanted if (kind := self._values[name].type)}
            part = map_children(part, graph=lambda graph: set_types(graph, types))
        return part

    @cached_property
    def _whole(self) -> Inference:
        return _infer(self._model)

    def _lacks(self, name: str) -> bool:
        kind = self._values[name].type
        return not _is_typed(kind) or (isinstance(kind, _ShapedType) and kind.shape is None)

    def _set(self, name: str, kind: Type) -> None:
        self._values[name], self.has_new_types = self._values[name].replace(type=kind), True

    def _fill(self, name: str, found: Inference) -> None:
        if (kind := found.graph.named(name).to_type()) is not None:
            self._set(name, kind)

    def _override(self, name: str, found: Inference, force: bool) -> None:
        from ..editor.check import require_true_output

        require_true_output(name, self._given[name], found, force)
        self._set(name, self._given[name])

    def _require(self, names: list[str]) -> None:
        names = [name for name in names if name not in self._excused and self._lacks(name)]
        if untyped := [name for name in names if not _is_typed(self._values[name].type)]:
            raise EditError(
                f"the model declares no type for {names_text(untyped)}, and none can be inferred; "
                "give one with types=, in the form TYPE[DIMS], such as float[N,3] or int64[]"
            )
        if names:
            kind = self._values[names[0]].type
            assert isinstance(kind, _ShapedType)
            warn(
                f"the rank of {names_text(names)} is not known, and onnx.checker asks for one; "
                f"give it with types=, in the form {kind.dtype.name.lower()}[DIMS]"
            )


def _may_fix_shapes(kind: Type | None) -> bool:
    if not isinstance(kind, TensorType):
        return False
    shape = kind.shape or ()
    if len(shape) > 1 and not (kind.dtype.is_integer and all(type(d) is int for d in shape)):
        return False
    from ..infer.contents import may_decide_a_shape

    return may_decide_a_shape(
        kind.dtype, tuple(d if type(d) is int and d > 0 else 1 for d in shape)
    )


def _infer(model: Model) -> Inference:
    from ..infer import infer

    return infer(model, confirm=True)


def _read_declarations(scope: Scope, names: list[str]) -> dict[str, ValueInfo]:
    """A ValueInfo for each name, with the type that the file declares or that its tensor has."""
    graph, index = scope.body, scope.index
    found, values = {name: ValueInfo(name) for name in names}, {*map(index.names.add, names)}
    for field in ("value_info", "outputs", "inputs"):
        for value in getattr(graph, field).at(ints.among(getattr(index, field), values)):
            if _is_typed(value.type) or not _is_typed(found[value.name].type):
                found[value.name] = value
    for name, value in found.items():
        if not _is_typed(value.type) and (tensor := stored_value(scope, name)) is not None:
            found[name] = value.replace(type=TensorType(tensor.dtype, tensor.shape))
    return found


def _is_typed(kind: Type | None) -> bool:
    return bool(kind.dtype) if isinstance(kind, _ShapedType) else kind is not None
