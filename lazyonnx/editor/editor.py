"""The one object through which a pass changes a model, in any graph, subgraph or function.

    editor = Editor(model)
    for ref in editor.nodes("Sub"):                      # a scope, a position and the node
        x, y = ref.node.inputs
        b = editor.builder(ref)
        b.commit(b.op("Add", x, b.op("Neg", y)))         # the Add takes the name of Sub's output
    return editor.finish()

Questions are answered from the model as it was given, and changes wait until `finish`. So a pass
never sees a half-changed graph, and one that must see its own results starts another editor.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import ints
from ..errors import MissingNameError
from ..graph.bodies import Body
from ..graph.constants import Weight, stored_weight, stored_weights
from ..graph.fresh_names import FreshNames
from ..graph.operators import nodes_of
from ..graph.rename import rename_shadowing
from ..graph.replace import materialize_generators, replace_at
from ..graph.scopes import (
    NodeRef,
    Scope,
    consumers,
    is_exposed,
    rewrite_bodies,
    rewrite_scope,
    top_scopes,
    walk,
)
from ..ir.constant_node import with_constant_value
from ..ir.datatype import DataType
from ..ir.graph import Function
from ..ir.ir_version import OLDEST, opsets_need
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of, imported_opsets
from ..ir.proto.message import Path
from ..ir.tensor import Tensor
from ..ir.types import Type
from .body_changes import Shared
from .doubts import Change, Doubts
from .ir_version import raise_ir_version
from .new_nodes import NewNode
from .prune import drop_orphans, used_in_training
from .sort import sort_after_edit

if TYPE_CHECKING:
    from ..infer import Inference, Value
    from .builder import Builder, BuilderState

Rule = Callable[[Node, "Builder"], Sequence[str] | str | None]
"""Takes a node and a builder. Returns the values that replace the node's outputs, or None."""


class Editor:
    """Changes to one model. With `force`, a result that cannot run is a warning, not an error.

    Without `trust`, types follow from the sizes of the inputs alone: `value_info` may be out of
    date, and nothing checks that dims of one name are equal. A pass that changes the arithmetic
    because of a type sets it to False.
    """

    def __init__(self, model: Model, *, force: bool = False, trust: bool = True) -> None:
        materialize_generators(model)
        self.force, self.trust, self._source = force, trust, model
        self._doubts = Doubts()
        self._start(model)

    def _start(self, model: Model) -> None:
        self.model, self.main = model, next(top_scopes(model))
        self._shared = Shared(model)

    @property
    def names(self) -> FreshNames:
        """Gives names that no value of any body has."""
        return self._shared.names

    @cached_property
    def inference(self) -> Inference:
        from ..infer import infer

        return infer(self.model, declarations=self.trust, equal_symbols=self.trust)

    # Questions. A name means what it does in the given scope.

    def scopes(self) -> Iterator[Scope]:
        """Every body, each after the subgraphs that it holds."""
        for top in top_scopes(self.model):
            yield from top.walk_inside_out()

    def nodes(self, op_type: str | Collection[str] | None = None) -> Iterator[NodeRef]:
        """The nodes of an operator, of several or of any, in every body and every domain."""
        wanted = {op_type} if isinstance(op_type, str) else op_type
        for scope in self.scopes():
            nodes = scope.body.nodes
            chosen = ints.counting(0, len(nodes)) if wanted is None else nodes_of(nodes, wanted)
            yield from self.nodes_at(scope, chosen)

    def nodes_at(self, scope: Scope, positions: ints.Ints) -> Iterator[NodeRef]:
        """Some nodes of a body. Their subgraphs have the changes that were made there so far."""
        holders = {*scope.holders()} if positions and self._shared.bodies else ()
        for position, node in zip(positions, scope.body.nodes.at(positions), strict=True):
            if position in holders:
                inner = scope.inside(position, node)
                graphs = {each.path[1:]: rewrite_scope(each, self._shared.apply) for each in inner}
                node = replace_at(node, graphs)
            yield NodeRef(scope, position, node)

    def weights(self) -> Iterator[Weight]:
        """Every dense initializer and Constant, in every body."""
        for scope in walk(self.model):
            yield from stored_weights(scope, self.model.ir_version)

    def producer(self, scope: Scope, name: str) -> NodeRef | None:
        """The node that makes a value. None for an input or an initializer."""
        if (owner := scope.owner(name)) is None:
            return None
        index = owner.index
        position = index.producer(index.names.add(name))
        return NodeRef(owner, position, index.nodes[position]) if position >= 0 else None

    def consumers(self, scope: Scope, name: str) -> list[NodeRef]:
        """The nodes that have a value among their inputs, those of subgraphs included."""
        owner = scope.owner(name)
        return [] if owner is None else [*consumers(owner, name)]

    def is_output(self, scope: Scope, name: str) -> bool:
        """Whether more than nodes' inputs name a value: a body's outputs, or training, say."""
        if (owner := scope.owner(name)) is None:
            return False
        return is_exposed(owner, name) or (owner.is_main and name in self._trained)

    def constant(self, scope: Scope, name: str) -> Tensor | None:
        """What a value holds in every run, if the model stores it. Identity is seen through."""
        passed = {name}
        while (source := self.producer(scope, name)) and source.node.op_type == "Identity":
            scope, name = source.scope, next(iter(source.node.inputs), "")
            if name in passed or domain_of(source.node):
                return None
            passed.add(name)
        weight = stored_weight(scope, name, self.model.ir_version)
        if weight is None or weight.overridable or name in self._trained:
            return None
        return weight.tensor

    def type(self, scope: Scope, name: str) -> Value:
        """The inferred `dtype`, `shape` and small `contents` of a value, as far as known."""
        from ..infer import UNKNOWN

        types = self.inference.of(scope)
        return UNKNOWN if types is None else types[name]

    def opset(self, scope: Scope, domain: str = "") -> int:
        """The version of a domain that a body's nodes have, or 0 if it is not imported."""
        root, opsets = scope.root.body, imported_opsets(self.model)
        return (root.opsets if isinstance(root, Function) else {}).get(
            domain, opsets.get(domain, 0)
        )

    def is_changed(self, scope: Scope, position: int) -> bool:
        """Whether this editor has replaced, removed or updated a node."""
        changes = self._shared.bodies.get(scope.model_path)
        return changes is not None and changes.is_changed(position)

    @cached_property
    def _trained(self) -> frozenset[str]:
        return frozenset(used_in_training(self.model))

    # Changes. Each value keeps its type, unless the pass says otherwise with `doubt`.

    def builder(self, place: NodeRef | Scope) -> Builder:
        """A builder for what replaces a node, or for more nodes in a scope."""
        return self._building.builder(place)

    def rewrite(self, rule: Rule, op_type: str | Collection[str] | None = None) -> None:
        """Replace each of `nodes(op_type)` by what `rule` builds for it."""
        for ref in self.nodes(op_type):
            builder = self.builder(ref)
            if (values := rule(ref.node, builder)) is not None:
                builder.commit(values)

    def replace(self, ref: NodeRef, nodes: Sequence[NewNode], values: Sequence[str]) -> None:
        """Put `nodes` in a node's place, and `values`, new or old, in that of its outputs."""
        self._shared.changes(ref.scope).replace(ref.position, ref.node, nodes, values)

    def insert(self, scope: Scope, *nodes: NewNode) -> None:
        """Add nodes to a body, as early as their inputs allow."""
        self._shared.changes(scope).insert(nodes)

    def remove(self, ref: NodeRef) -> None:
        """Take out a node. Its outputs must be unused in the end, or be defined again."""
        self._shared.changes(ref.scope).remove(ref.position, ref.node.outputs)

    def update(self, ref: NodeRef, **fields: Any) -> None:
        """Change some fields of a node, as `Node.replace` does. Updates of one node add up."""
        self._shared.changes(ref.scope).update(ref.position, fields)

    def set_input(self, ref: NodeRef, slot: int, name: str) -> None:
        """Make a node take the value `name` as its input number `slot`."""
        self._shared.changes(ref.scope).set_slot(ref.position, ref.node, "inputs", slot, name)

    def set_output(self, ref: NodeRef, slot: int, name: str) -> None:
        """Give a node's output number `slot` another name. The old one must be defined again."""
        self._shared.changes(ref.scope).set_slot(ref.position, ref.node, "outputs", slot, name)

    def rewire(self, scope: Scope, old: str, new: str) -> None:
        """Make the model's nodes that read `old` read `new`. An output keeps its name."""
        if (owner := scope.owner(old)) is None:
            raise MissingNameError(old, "value", scope.index.defined_names)
        self._shared.changes(owner).rewire(old, new)

    def add_weight(self, scope: Scope, tensor: Tensor) -> str:
        """Store a constant in a body, under the tensor's name, which is returned."""
        self._shared.changes(scope).add_weight(tensor)
        return tensor.name

    def replace_weight(self, weight: Weight, tensor: Tensor) -> None:
        """Put a tensor of the same name and shape in a weight's place."""
        changes = self._shared.changes(weight.scope)
        if weight.field == "nodes":
            node = with_constant_value(weight.scope.body.nodes[weight.position], tensor)
            changes.update(weight.position, {"attributes": [*node.attributes.values()]})
        else:
            changes.replace_initializer(weight.position, tensor)
        if tensor.dtype != weight.tensor.dtype:
            changes.declare(weight.name, tensor.dtype)

    def drop_weight(self, weight: Weight) -> None:
        """Take out a weight. It must be unused in the end, or be defined again."""
        if weight.field == "nodes":
            self._shared.changes(weight.scope).remove(weight.position, [weight.name])
        else:
            self._shared.changes(weight.scope).drop_given(weight.name)

    def drop_input(self, name: str) -> None:
        """Take out an input of the model, with its default. See `drop_weight`."""
        self._shared.changes(self.main).drop_given(name)

    def declare(self, scope: Scope, name: str, kind: Type | DataType) -> None:
        """Give a type, or only an element type, to the declarations that a value of `scope` has."""
        self._shared.changes(scope).declare(name, kind)

    def require_ir_version(self, version: int) -> None:
        """Raise the IR version, if need be. New nodes, weights and types see to that themselves."""
        self._shared.ir_version = max(self._shared.ir_version, version)

    def restart(self, model: Model) -> None:
        """Go on from a model that the pass has made of this one by selecting or joining lists."""
        assert not self._shared.bodies
        for name in ("inference", "_trained", "_building"):
            vars(self).pop(name, None)
        self._start(model)

    def doubt(self, change: Change, names: Iterable[str] = (), body: Path | None = None) -> None:
        """Say that values of the main graph, or of the body at a path, have changed.

        `finish` then brings up to date what is declared after them, and checks that the model runs.
        """
        self._doubts.add(change, names, body)

    def doubt_all(self) -> None:
        """Say that any new value may differ from the one that it replaces. See `doubt`."""
        self._doubts.anything = True

    # The end.

    def finish(self, *, drop_unused: bool = False) -> Model:
        """The changed model: in order, with unique names, the imports and the IR version that it
        needs, and true declarations. The editor then forgets its changes.

        `drop_unused` drops the nodes and weights that only what was replaced had needed. Raises
        EditError for a cycle, for a value that is used and gone, and for a model that cannot run.
        """
        shared, model = self._shared, self.model

        def apply(scope: Scope, body: Body) -> Body:
            body = shared.apply(scope, body)
            if body is scope.body:
                return body
            changes = shared.changes(scope)
            changes.require_defined(body)
            if self._doubts.anything:
                self._doubts.substitutes += (
                    (changes.scope, *pair) for pair in changes.substitutes().items()
                )
            changes.rewired.clear()  # it may be as large as the index that comes next
            if drop_unused:
                body = changes.restore_node_names(drop_orphans(self.model, scope, body))
            return body

        if shared.bodies:
            shared.resolve_reads()
            model = self._import_domains(rewrite_bodies(model, apply))
        if shared.ir_version > OLDEST:
            model = raise_ir_version(model, shared.ir_version)
        if shared.out_of_order:
            model = sort_after_edit(model)
        if model is not self._source:
            model = rename_shadowing(model)
        if building := vars(self).pop("_building", None):
            building.require_fit(model)
        shared.bodies.clear()  # they are in a cycle, and would wait for the garbage collector
        if self._doubts and not (self._doubts.anything and model is self._source):
            from .update_types import update_types

            model = update_types(self, model, self._source, self._doubts)
        return model

    @cached_property
    def _building(self) -> BuilderState:
        from .builder import BuilderState

        return BuilderState(self, self._shared.new_weights)

    def _import_domains(self, model: Model) -> Model:
        """The model with the domains of new nodes imported, by it and by their functions."""
        from ..write.opsets import DEFAULTS

        used: dict[Path, set[str]] = {}
        for changes in self._shared.bodies.values():
            used.setdefault(changes.scope.root.path, set()).update(changes.domains)
        own = imported_opsets(model)
        lacking = sorted(set().union(*used.values()) - own.keys())
        versions = dict(DEFAULTS)
        for function in model.functions if lacking else ():
            versions.update(function.opsets)
        added = {domain: versions.get(domain, 1) for domain in lacking}
        opsets, functions = {**own, **added}, {}
        for path, domains in used.items():
            if path[0][0] is Model.functions:
                function = model.functions[path[0][1]]
                more = {domain: opsets[domain] for domain in sorted(domains - {*function.opsets})}
                if more:
                    functions[path] = function.replace(opsets={**function.opsets, **more})
        model = replace_at(model, functions)
        self.require_ir_version(opsets_need(added))
        return model.replace(opsets=opsets) if added else model
