"""Turns shape arithmetic and small constant expressions into constants."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import TYPE_CHECKING

from ... import ints
from ...editor.branches import inline_branch
from ...editor.doubts import Change
from ...editor.editor import Editor
from ...editor.prune import prune
from ...graph.bodies import held_graphs, input_names
from ...graph.order import Dependents
from ...graph.scopes import NodeRef, Scope
from ...infer import BodyTypes
from ...ir.bulk.grouping import representatives
from ...ir.graph import Function
from ...ir.model import Model
from ...ir.node import Node
from ...ir.opsets import domain_of
from ...ir.tensor import Tensor

if TYPE_CHECKING:
    from .evaluate import ConstantValues

Reuse = Callable[[NodeRef, Tensor], bool]
"""Replaces a node by an existing constant that equals its result. Says whether there was one."""

_MOST_ROUNDS = 8
_CONSTANTS_OF_ANY_TYPE = 9
"""Before this opset, a Constant node holds only floats."""


def fold(model: Model, *, force: bool = False) -> Model:
    """The model with what is the same in every run computed, and what is then unused pruned.

    Shape arithmetic and expressions of constants with up to 1,024 elements become constants.
    Identity and casts that change nothing are dropped, and an If whose condition is known becomes
    its branch. Nothing random is folded, nor anything that runtimes may round in different ways.
    An initializer that is also an input is no constant. Without `force`, a node that cannot run
    raises EditError.

    >>> fixed = edit.fold(edit.set_dims(lx.open("model.onnx"), {"N": 1}))
    >>> "Shape" in fixed.graph.op_counts()
    False
    """
    for _ in range(_MOST_ROUNDS):
        folding = Folding(editor := Editor(model, trust=False))
        for scope in editor.scopes():
            folding.fold_body(scope)
        model = prune(editor.finish())
        if not folding.again:
            break
    editor = Editor(model, force=force, trust=False)
    editor.doubt(Change.NARROWED, input_names(model.graph))
    return editor.finish()


class Folding:
    """One pass of inference, and the changes that follow from it. Unused nodes must go after it."""

    def __init__(self, editor: Editor) -> None:
        self.editor, model = editor, editor.model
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

    def types_of(self, scope: Scope) -> BodyTypes | None:
        """What inference found in a body, if that holds in every run."""
        if not self.editor.opset(scope) or (self._trained and not scope.is_main):
            return None
        if isinstance(scope.root.body, Function) and not self._all_calls_seen:
            return None
        return self.editor.inference.of(scope)

    def fold_body(self, scope: Scope, reuse: Reuse | None = None) -> Set[int]:
        """Fold one body. Returns the positions of the nodes whose results are constant."""
        if (types := self.types_of(scope)) is None:
            return set()
        constants, index = self._constants_of(types), types.plan.index
        changes = self._simplifications(constants)
        gone = constants.nodes.keys() - changes.keys()
        # Only what another node reads becomes a constant. Pruning takes the rest.
        wanted = ints.filled(0, len(index.producers), "b")
        if gone:
            others = ints.others(ints.vector(gone), len(index.nodes))
            ints.put(wanted, index.outputs + index.reads.take(others).items, 1)
        stored = (at for at in gone if any(wanted[v] for v in index.node_outputs[at] if v))
        for ref in self.editor.nodes_at(scope, ints.vector(sorted([*changes, *stored]))):
            if ref.position in changes:
                changes[ref.position](ref)
            else:
                self._store_outputs(ref, constants, reuse)
        self.again |= constants.evaluated
        return gone

    def _constants_of(self, types: BodyTypes) -> ConstantValues:
        from .evaluate import ConstantValues  # it imports numpy

        if types not in self._constants:
            outer = None if types.outer is None else self._constants_of(types.outer)
            varying = {*ints.nonzero(self._trained.nodes)} if self._trained else ()
            ir_version = self.editor.model.ir_version
            self._constants[types] = ConstantValues(types, outer, ir_version, varying)
        return self._constants[types]

    def _store_outputs(self, ref: NodeRef, constants: ConstantValues, reuse: Reuse | None) -> None:
        index, opset = constants.index, self.editor.opset(ref.scope)
        values = [value for value in index.node_outputs[ref.position] if value]
        tensors = [Tensor.from_array(constants.array(v), index.names.text(v)) for v in values]
        if not any(value in index.outputs for value in values):
            if reuse and len(ref.node.outputs) == 1 and reuse(ref, tensors[0]):
                return
            self.editor.remove(ref)
            for tensor in tensors:
                self.editor.add_weight(ref.scope, tensor)
        elif opset >= _CONSTANTS_OF_ANY_TYPE or all(each.dtype.is_float for each in tensors):
            nodes = [Node("Constant", [], [t.name], attributes={"value": t}) for t in tensors]
            self.editor.replace(ref, nodes, ref.node.outputs)

    def _simplifications(self, constants: ConstantValues) -> dict[int, Callable[[NodeRef], None]]:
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

        def bypass(ref: NodeRef) -> None:
            self.editor.replace(ref, [], ref.node.inputs[:1])

        def inline(ref: NodeRef) -> None:
            taken = constants.array(index.node_inputs[ref.position][0]).item()
            self.again |= inline_branch(self.editor, ref, bool(taken))

        changes: dict[int, Callable[[NodeRef], None]] = {}
        outputs = {*index.outputs}
        for at in ints.among(index.signatures, kinds):
            kind = kinds[index.signatures[at]]
            source, result = index.node_inputs[at][0], index.node_outputs[at][0]
            if kind.op_type == "If":
                condition = None if self._trained else constants.array(source)
                if condition is not None and condition.size == 1:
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
