"""What an `Editor` has been told about each body, and the body that results.

A replaced value keeps its name if a new node makes what replaces it, so its consumers are copied
as they are. If an existing value replaces it, the consumers are rewired. A body's outputs keep
their names either way. With `a = Relu(x)` and `y = Neg(a)`, where `y` is an output:

    Relu replaced by a new Tanh(x)    a = Tanh(x), y = Neg(a)
    Relu replaced by x                y = Neg(x)
    Neg replaced by a                 y = Relu(x)
    both replaced by x                y = Identity(x)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from .. import ints
from ..errors import EditError, MissingNameError
from ..graph.bodies import Body, output_names
from ..graph.fresh_names import FreshNames, node_name_ids
from ..graph.index import Index, index_of
from ..graph.rename import rename_within
from ..graph.replace import map_children, map_children_at, update_fields
from ..graph.scopes import Scope, walk
from ..graph.uses import rename_uses
from ..ir.datatype import DataType
from ..ir.display.text import node_text, quoted
from ..ir.graph import Function, Graph
from ..ir.ir_version import OLDEST, WEIGHTS_APART, lowest_ir_version
from ..ir.model import Model
from ..ir.node import Node
from ..ir.proto.lists import join_lists, overwrite_at
from ..ir.proto.message import Path
from ..ir.tensor import Tensor
from ..ir.types import Type
from .compact import NewWeights, Positions
from .ir_version import ir_version_of
from .new_nodes import FRONT, NewNode, NewNodes, map_nodes_at, reads_of, rename_in_node
from .prune import used_in_training
from .value_info import DEFINING, drop_named, set_types

_Copies = list[tuple[int, Node]]
"""The Identity nodes that give outputs their names, each with its position."""


class Shared:
    """The changes to all bodies of a model, and what follows from them for the whole."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.bodies: dict[Path, BodyChanges] = {}
        self.new_weights: dict[str, Tensor] = {}
        """Those of builders. Each is stored, where all subgraphs see it, once a node reads it."""
        self.late_reads: list[tuple[BodyChanges, str]] = []
        """The names that were read before anything defined them."""
        self.ir_version = OLDEST
        self.out_of_order = False

    @cached_property
    def names(self) -> FreshNames:
        return FreshNames(walk(self.model))

    def changes(self, scope: Scope) -> BodyChanges:
        if (found := self.bodies.get(scope.model_path)) is None:
            found = self.bodies[scope.model_path] = BodyChanges(self, scope)
        return found

    def resolve_reads(self) -> None:
        """Refuse a name that nothing defines, and note if a node may come before what it reads."""
        for changes in self.bodies.values():
            positions = map(changes.made.get, changes.gone)
            self.out_of_order |= any(at is not None and at > FRONT for at in positions)
        for changes, name in self.late_reads:
            if changes.runs_before(name, FRONT) is None:
                raise MissingNameError(name, "value", changes.scope.index.defined_names)
            self.out_of_order = True

    def apply(self, scope: Scope, body: Body) -> Body:
        """`body`, which is that of `scope` with its subgraphs done, with its own changes made."""
        if scope.outer is not None and body.value_info:
            body = self._update_outer_declarations(scope, body)
        changes = self.bodies.get(scope.model_path)
        return body if changes is None else changes.apply(body)

    def _update_outer_declarations(self, scope: Scope, body: Body) -> Body:
        """A subgraph may declare the values that it captures."""
        gone, kinds = list[str](), dict[str, Type | DataType]()
        for name in map(scope.index.names.text, scope.index.value_info):
            owner = scope.owner(name)
            if owner and owner is not scope and (changes := self.bodies.get(owner.model_path)):
                if name in changes.gone:
                    gone.append(name)
                elif name in changes.declared:
                    kinds[name] = changes.declared[name]
        return set_types(drop_named(body, scope.index, gone, "value_info"), kinds)


class BodyChanges:
    """The changes to one body, by the positions that its nodes and initializers have now."""

    def __init__(self, shared: Shared, scope: Scope) -> None:
        self.shared, self.scope = shared, scope
        self.domains: set[str] = set()
        """Those of the new nodes."""
        self.made = Positions()
        """For each value of a new node or weight, the position at which it is defined."""
        self.gone: set[str] = set()
        """The values whose node, initializer or input is taken out."""
        self.declared: dict[str, Type | DataType] = {}
        self._new = NewNodes(type(scope.body))
        self._updates: dict[int, dict[str, Any]] = {}
        self._added_weights, self._replacing_weights = NewWeights(), NewWeights()
        self._replaced_weights = ints.vector()
        """The position that each of the replacing weights takes among the initializers."""
        self.rewired: dict[str, str] = {}
        self._asked_names: dict[str, str] = {}
        """For each new node whose name was taken, by the name that it got: that name."""
        self._aliases: dict[str, str] = {}
        """For each value that an existing one replaces, the one that its consumers get."""
        self._origins: dict[str, tuple[int, str]] = {}
        """The position of the node that made each of those, and its name if that is free."""

    def replace(
        self, position: int, old: Node, nodes: Sequence[NewNode], values: Sequence[str]
    ) -> None:
        """`old` stays in front of the new nodes if they read its outputs."""
        # 1. See to it that what the new nodes read comes before them.
        self._take_out(position)
        outputs, made, outside = old.outputs, set[str](), list[str]()
        for node in nodes:
            outside += [name for name in reads_of(node) if name not in made]
            made.update(node.outputs)
        for name in outside + [value for value in values if value not in made]:
            if not name or name in old.inputs:
                continue
            if name in made:
                self.shared.out_of_order = True
            elif name in outputs:
                spare = [self.shared.names.like(n) if n and n in made else n for n in outputs]
                nodes = [update_fields(old, outputs=(*spare,)), *nodes]
                made.update(outputs)
            else:
                self._read(name, position)

        # 2. A new value takes the name of the output that it replaces. Any other is an alias.
        names, aliases = dict[str, str](), dict[str, str]()
        for at, output in enumerate(outputs):
            value = values[at] if at < len(values) else ""
            if not output or output == value or (not value and output in made):
                continue
            if output in made:
                names[output] = self.shared.names.like(output)
            if value and value in made and value not in names and value not in outputs:
                names[value] = output
            else:
                aliases[output] = value
        if names:
            nodes = [rename_in_node(node, names, self.shared.names) for node in nodes]
        for output, value in aliases.items():
            self.gone.add(output)
            if value:
                self._aliases[output] = names.get(value, value)
                self._origins[output] = position, "" if nodes or len(outputs) > 1 else old.name
        self._add(position, self._name_nodes(nodes, old.name), after=False)

    def insert(self, nodes: Sequence[NewNode]) -> None:
        position = FRONT
        for node in self._name_nodes(nodes, ""):
            reads = [*filter(None, reads_of(node))]
            sources = [at for at in map(self._position_of, reads) if at is not None]
            position = max([position, *sources])
            for name in reads:
                self._read(name, position + 1)
            self._add(position, [node], after=True)

    def remove(self, position: int, outputs: Iterable[str]) -> None:
        self._take_out(position)
        self.gone.update(filter(None, outputs))

    def update(self, position: int, fields: Mapping[str, Any]) -> None:
        if position in self._new.removed:
            raise self._changed_twice(position)
        self._updates.setdefault(position, {}).update(fields)
        for name in filter(None, fields.get("inputs", ())):
            self._read(name, position)
        if "outputs" in fields:
            for name in fields["outputs"]:
                self.made[name] = position
            self.shared.out_of_order = True
        if "domain" in fields:
            self.domains.add(Model.opsets.spell(fields["domain"] or ""))

    def set_slot(self, position: int, node: Node, field: str, slot: int, name: str) -> None:
        names = [*self._updates.get(position, {}).get(field, getattr(node, field))]
        names += [""] * (slot + 1 - len(names))
        names[slot] = name
        self.update(position, {field: names})

    def rewire(self, old: str, new: str) -> None:
        index = self.scope.index
        value = index.names.add(old)
        self.rewired[old] = new
        self._read(new, min(index.consumers(value), default=len(index.nodes)))

    def add_weight(self, tensor: Tensor) -> None:
        if isinstance(self.scope.body, Function):  # it has no initializers
            constant = Node("Constant", [], [tensor.name], attributes={"value": tensor})
            self._add(FRONT, [constant], after=False)
        else:
            self._added_weights.append(tensor)
            self.made[tensor.name] = FRONT
            self._need(max(WEIGHTS_APART, lowest_ir_version(tensor)))

    def replace_initializer(self, position: int, tensor: Tensor) -> None:
        self._replaced_weights.append(position)
        self._replacing_weights.append(tensor)

    def drop_given(self, name: str) -> None:
        self.gone.add(name)

    def declare(self, name: str, kind: Type | DataType) -> None:
        self.declared[name] = kind
        self._need(ir_version_of(kind))

    def substitutes(self) -> dict[str, str]:
        """For each value whose consumers get another one, that one."""
        return self._aliases | self.rewired

    def runs_before(self, name: str, position: int | None) -> bool | None:
        """Whether a value is defined before the node at `position` runs. None if it never is."""
        if (source := self._position_of(name)) is not None:
            return position is None or source < position
        if self.scope.outer is None:
            return None
        return self.shared.changes(self.scope.outer).runs_before(name, self.scope.position)

    def apply(self, body: Body) -> Body:
        """`body` with the changes made. They stay recorded, so this can be done again."""
        copies: _Copies = []
        if self._updates:
            positions = sorted(self._updates)
            fields = map(self._updates.__getitem__, positions)
            body = map_children_at(body, "nodes", positions, lambda n: n.replace(**next(fields)))
        if self.rewired:
            body = self._apply_rewiring(body, copies)
        names = self._final_names(copies)
        undeclared = {*self.gone, *names}.difference(self._outputs if self._aliases else ())
        if undeclared:
            body = drop_named(body, self.scope.index, undeclared, "value_info")
        if isinstance(body, Graph):
            body = self._apply_weights(body, self.made.lacking(undeclared))
        body = set_types(self._new.splice_into(body, copies), self.declared)
        return rename_within(Scope(body), names, self.shared.names) if names else body

    def require_defined(self, body: Body) -> None:
        """Refuse the changed `body` if it still uses a value that is gone."""
        lost, outer = self.made.lacking(self.gone.difference(self._aliases)), self.scope.outer
        while outer is not None:  # a weight may have moved outward
            lost = self.shared.changes(outer).made.lacking(lost)
            outer = outer.outer
        if not lost:
            return
        old, new = self.scope.index, index_of(body, self.scope.defaults)
        for name in sorted(lost.intersection([*new.captures().reads, *self._outputs])):
            position = old.producer(old.names.add(name))
            source = f" of {node_text(old.nodes[position])}" if position >= 0 else ""
            raise EditError(f"nothing replaces the output {quoted(name)}{source}, which is used")

    def restore_node_names(self, body: Body) -> Body:
        """A copy of a node takes back the node's name if the node itself has been dropped."""
        if not self._asked_names:
            return body
        names, ids = node_name_ids(body.nodes)
        free = {asked: got for got, asked in self._asked_names.items() if asked not in names}
        copies = ints.among(ids, {*map(names.add, free.values())})
        return map_children_at(
            body, "nodes", copies, lambda node: node.replace(name=self._asked_names[node.name])
        )

    def is_changed(self, position: int) -> bool:
        return position in self._updates or position in self._new.removed

    def _take_out(self, position: int) -> None:
        if self.is_changed(position):
            raise self._changed_twice(position)
        self._new.removed.add(position)

    def _changed_twice(self, position: int) -> ValueError:
        node = node_text(self.scope.body.nodes[position])
        return ValueError(f"{node} is replaced or removed, so this editor cannot change it again")

    def _add(self, position: int, nodes: Sequence[NewNode], *, after: bool) -> None:
        spell, made = Model.opsets.spell, self.made
        for node in nodes:
            self.domains.add(spell(node.domain or ""))
            for name in node.outputs:
                made[name] = position
        for message in self._new.add(position, nodes, after=after):
            self._need(lowest_ir_version(message))
            for graph in message.subgraphs():
                self.domains.update(spell(inner.domain) for inner in graph.walk())

    def _need(self, ir_version: int) -> None:
        self.shared.ir_version = max(self.shared.ir_version, ir_version)

    def _position_of(self, name: str) -> int | None:
        """Where this body defines a value: at a node's position, or at `FRONT`."""
        if (position := self.made.get(name)) is not None:
            return position
        index = self.scope.index
        return index.producer(index.names.add(name)) if index.defines(name) else None

    def _read(self, name: str, position: int) -> None:
        """See to it that a value exists by the time that the node at `position` runs."""
        shared = self.shared
        in_order = self.runs_before(name, position)
        if in_order is None and name in shared.new_weights:
            shared.changes(self.scope.root).add_weight(shared.new_weights[name])
        elif in_order is None:
            shared.late_reads.append((self, name))
        elif not in_order:
            shared.out_of_order = True

    def _name_nodes(self, nodes: Sequence[NewNode], inherited: str) -> list[NewNode]:
        """`nodes` with unique names. Unless one has the old node's name, the last takes that."""
        named = list(nodes)
        for at, node in enumerate(nodes):
            if node.name == inherited:
                inherited = ""
            elif node.name and (name := self._node_names.like(node.name)) != node.name:
                named[at], self._asked_names[name] = node.replace(name=name), node.name
        if inherited and named and not named[-1].name:
            named[-1] = named[-1].replace(name=inherited)
        return named

    @cached_property
    def _node_names(self) -> FreshNames:
        names, _ = node_name_ids(self.scope.body.nodes)
        return FreshNames(others=[names])

    @cached_property
    def _outputs(self) -> dict[str, None]:
        """The names that must stay."""
        trained = used_in_training(self.shared.model) if self.scope.is_main else ()
        return dict.fromkeys([*output_names(self.scope.body), *trained])

    def _apply_weights(self, graph: Graph, lost: set[str]) -> Graph:
        if self._replacing_weights:
            old, new = Graph.initializers.children(graph), self._replacing_weights.tensors()
            graph = graph.replace(initializers=overwrite_at(old, self._replaced_weights, new))
        if self.gone:
            graph = drop_named(graph, self.scope.index, self.gone, *DEFINING)
        if self._added_weights:
            weights = join_lists(Graph.initializers.children(graph), self._added_weights.tensors())
            graph = graph.replace(initializers=weights)
        return map_children(
            graph, quantization_annotation=lambda each: None if each.tensor_name in lost else each
        )

    def _apply_rewiring(self, body: Body, copies: _Copies) -> Body:
        """`body` with its uses changed. An output's old value makes way for a copy of the new."""
        fresh, outputs = self.shared.names, dict.fromkeys(output_names(body))
        moved = {name: fresh.like(name) for name in outputs if name in self.rewired}
        uses = {old: moved.get(to, to) for old, to in self.rewired.items()}
        for name in moved:
            if self.scope.index.producer(self.scope.index.names.add(name)) < 0:
                raise EditError(f"the output {quoted(name)} is an input or a weight too")
            copies.append((len(body.nodes), Node("Identity", [uses[name]], [name])))

        def change_node(old: Node) -> Node:
            node = rename_uses(old, lambda name: uses.get(name, name))
            if moved.keys().isdisjoint(old.outputs):
                return node
            return node.replace(outputs=[moved.get(name, name) for name in old.outputs])

        def change_body(body: Body, index: Index, _: Mapping[str, str]) -> Body:
            positions = index.nodes_naming({*map(index.names.add, uses)})
            return map_nodes_at(body, positions, change_node)

        return rename_within(Scope(body), uses, fresh, change_body)

    def _final_names(self, copies: _Copies) -> dict[str, str]:
        """The new name of each value that needs one."""
        if not self._aliases:
            return {}
        index, taken_over = self.scope.index, dict[str, str]()
        targets = {name: self._follow_aliases(name) for name in self._aliases}
        for output in filter(targets.__contains__, self._outputs):
            value = targets[output]
            computed = index.producer(index.names.find(value) or 0) >= 0 and value not in self.gone
            if computed and value not in self._outputs and value not in taken_over:
                taken_over[value] = output
            else:
                position, name = self._origins[output]
                copies.append((position, Node("Identity", [value], [output], name=name or None)))
        names = {old: taken_over.get(to, to) for old, to in targets.items()} | taken_over
        return {old: to for old, to in names.items() if old not in self._outputs}

    def _follow_aliases(self, name: str) -> str:
        """What replaces a value in the end: its replacement may be replaced too."""
        aliases, passed = self._aliases, dict[str, None]()
        while name in aliases:
            if name in passed:
                raise EditError(f"the replacements form a cycle through {quoted(name)}")
            passed[name] = None
            name = aliases[name]
        aliases.update(dict.fromkeys(passed, name))
        return name
