"""Turns shape arithmetic and small constant expressions into constants."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from ... import ints
from ...editor.editor import Splice, Surgery
from ...editor.prune import prune
from ...editor.update_types import Change, reconciled
from ...graph.bodies import held_graphs, input_names
from ...graph.index import index_of
from ...graph.order import Dependents
from ...graph.rename import rename_shadowing, rename_within
from ...graph.replace import keep_children_at, materialize_generators
from ...graph.scopes import Scope
from ...infer import BodyTypes, infer
from ...ir.bulk.grouping import representatives
from ...ir.constant_node import constant_value
from ...ir.graph import Function, Graph
from ...ir.ir_version import WEIGHTS_APART
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import domain_of, imported_opsets
from ...ir.proto.lists import joined
from ...ir.tensor import Tensor
from ...ir.types import TensorType, ValueInfo

if TYPE_CHECKING:
    from .evaluate import ConstantValues

_MOST_ROUNDS = 8
_CONSTANTS_OF_ANY_TYPE = 9
"""Before this opset, a Constant node holds only floats."""


def fold(model: Model) -> Model:
    """The model with what is the same in every run computed, and what is then unused pruned.

    Shape arithmetic and expressions of constants with up to 1,024 elements become constants.
    Identity and casts that change nothing are dropped, and an If whose condition is known becomes
    its branch. Nothing random is folded, nor anything that runtimes may round in different ways.
    An initializer that is also an input is no constant. Warns of a node that cannot run.

    >>> fixed = edit.fold(edit.set_dims(lx.open("model.onnx"), {"N": 1}))
    >>> "Shape" in fixed.graph.op_counts()
    False
    """
    materialize_generators(model)
    start, made = model, set[str]()
    for _ in range(_MOST_ROUNDS):
        folding = _Round(model, made)
        model = prune(Surgery(model).apply(folding.body))
        if not folding.again:
            break
    if model is not start:
        model = rename_shadowing(_with_initializers(model, made))
    return reconciled(model, dict.fromkeys(input_names(model.graph), Change.NARROWED))


class _Round:
    """One pass of inference, and the changes that follow from it."""

    def __init__(self, model: Model, made: set[str]) -> None:
        # A declaration may be out of date, and folding would make that part of the arithmetic.
        self.model, self.found, self.made = model, infer(model, declarations=False), made
        self.again = False
        self._constants: dict[BodyTypes, ConstantValues] = {}
        trained = [
            name
            for info in model.training_info
            for name in (*info.initialization_binding, *info.update_binding)
        ]
        self._trained = Dependents(model, trained) if trained else None
        # Inference does not see the calls that training graphs and default graphs make.
        self._all_calls_seen = not model.training_info and not any(
            True for function in model.functions for _ in held_graphs(function)
        )

    def body(self, splice: Splice) -> None:
        scope = top = splice.scope
        while top.outer is not None:
            top = top.outer
        if (types := self.found.of(scope)) is None:
            return
        if isinstance(top.body, Function):
            opset = top.body.opsets.get("", 0) if self._all_calls_seen else 0
        else:
            opset = imported_opsets(self.model).get("", 0)
        if not opset or (self._trained and not scope.is_main):
            return
        constants, index = self._constants_of(types), types.plan.index
        changes = self._simplifications(splice, constants)
        gone = constants.nodes.keys() - changes.keys()
        # Only what another node reads becomes a constant. Pruning takes the rest.
        read = ints.where(lambda flag: flag == 0, ints.marks(ints.vector(gone), len(index.nodes)))
        results = {*index.outputs}
        wanted = results.union(index.reads.take(read).items)
        for at in sorted([*changes, *gone]):
            outputs = [value for value in index.node_outputs[at] if value]
            if at in changes:
                changes[at](at, splice.body.nodes[at])
            elif not wanted.isdisjoint(outputs):
                arrays = [*map(constants.array, outputs)]
                hoisted = scope.is_main and results.isdisjoint(outputs)
                floats = all(array.dtype.kind == "f" for array in arrays)
                if hoisted or floats or opset >= _CONSTANTS_OF_ANY_TYPE:
                    self._constants_for(splice, at, [*map(Tensor.from_array, arrays)])
        self.again |= constants.evaluated

    def _constants_of(self, types: BodyTypes) -> ConstantValues:
        from .evaluate import ConstantValues  # it imports numpy

        if types not in self._constants:
            outer = None if types.outer is None else self._constants_of(types.outer)
            varying = {*ints.where(lambda f: f != 0, self._trained.nodes)} if self._trained else ()
            self._constants[types] = ConstantValues(types, outer, self.model.ir_version, varying)
        return self._constants[types]

    def _constants_for(self, splice: Splice, at: int, tensors: list[Tensor]) -> None:
        old = splice.body.nodes[at]
        names = [name for name in old.outputs if name]
        nodes = [
            Node("Constant", [], [name], attributes={"value": tensor})
            for name, tensor in zip(names, tensors, strict=True)
        ]
        splice.replace(at, old, nodes, old.outputs)
        self.made.update(names)

    def _simplifications(
        self, splice: Splice, constants: ConstantValues
    ) -> dict[int, Callable[[int, Node], None]]:
        """What to do with each node that passes its input on, and each If that cannot choose."""
        index, types = constants.index, constants.types
        kinds = {at: index.nodes[at] for at in representatives(index.signatures)}
        kinds = {
            at: node
            for at, node in kinds.items()
            if node.op_type in ("Identity", "Cast", "CastLike", "If")
            and not domain_of(node)
            and any(node.inputs[:1])
            and any(node.outputs)
        }

        def bypass(at: int, node: Node) -> None:
            splice.replace(at, node, [], node.inputs[:1])

        def inline(at: int, node: Node) -> None:
            taken = constants.array(index.node_inputs[at][0]).item()
            branch = node.attributes["then_branch" if taken else "else_branch"].value
            if not branch.sparse_initializers and not branch.quantization_annotation:
                _inline(splice, at, node, branch)
                self.again = True

        changes: dict[int, Callable[[int, Node], None]] = {}
        outputs = {*index.outputs}
        for at in ints.among(index.signatures, kinds):
            kind = kinds[index.signatures[at]]
            source, result = index.node_inputs[at][0], index.node_outputs[at][0]
            if kind.op_type == "If":
                condition = None if self._trained else constants.array(source)
                whole = {"then_branch", "else_branch"} <= {
                    attribute.name for _, attribute, _ in held_graphs(kind)
                }
                if whole and condition is not None and condition.size == 1:
                    changes[at] = inline
            elif result in outputs and (at in constants.nodes or not _can_go(kind, types, at)):
                continue
            elif kind.op_type == "Identity" or _keeps_type(types, source, result):
                changes[at] = bypass
        return changes


def _keeps_type(types: BodyTypes, source: int, result: int) -> bool:
    dtype = types.by_id(source).dtype
    return bool(dtype) and dtype == types.by_id(result).dtype


def _can_go(node: Node, types: BodyTypes, at: int) -> bool:
    """False for an Identity that only gives an output its name, which nothing else could do."""
    index = types.plan.index
    source = index.node_inputs[at][0]
    return node.op_type != "Identity" or (
        index.producer(source) >= 0 and source not in index.outputs
    )


def _inline(splice: Splice, at: int, node: Node, branch: Graph) -> None:
    """Put the nodes of a branch in the place of its If."""
    surgery, scope = splice.surgery, Scope(branch)
    names = {name: surgery.names.like(name) for name in scope.index.defined_names()}
    branch = cast(Graph, rename_within(scope, names, surgery.names))
    surgery.weights.update(branch.initializers)
    splice.replace(at, node, [*branch.nodes], [value.name for value in branch.outputs])


def _with_initializers(model: Model, names: set[str]) -> Model:
    """The model with the main graph's new Constants as initializers, unless they are outputs."""
    graph, index = model.graph, index_of(model.graph)
    values = {*filter(None, map(index.names.find, names))} - {*index.outputs}
    tensors = {
        at: tensor.replace(name=node.outputs[0])
        for at in index.node_outputs.holding(values)
        if (tensor := constant_value(node := index.nodes[at])) is not None
    }
    if not tensors:
        return model
    moved = ints.marks(ints.vector(tensors), len(index.nodes))
    graph = keep_children_at(graph, "nodes", ints.where(lambda flag: flag == 0, moved))
    added = [*tensors.values()]
    graph = graph.replace(initializers=joined(Graph.initializers.children(graph), added))
    if model.ir_version < WEIGHTS_APART:
        listed = [ValueInfo(each.name, TensorType(each.dtype, each.shape)) for each in added]
        graph = graph.replace(inputs=joined(graph.inputs, listed))
    return model.replace(graph=graph)
