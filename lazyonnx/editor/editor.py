"""The one way to put other nodes in the place of a node. Edits of the wiring are built on it.

A replaced value keeps its name if a new node makes what replaces it, so its consumers are copied
as they are. If an existing value replaces it, the consumers are rewired. A body's outputs keep
their names either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from ..errors import EditError, MissingNameError
from ..graph.bodies import Body, output_names
from ..graph.fresh_names import FreshNames, node_name_ids
from ..graph.rename import rename_shadowing, rename_within
from ..graph.replace import map_children, materialize_generators
from ..graph.scopes import Scope, rewrite_bodies, walk
from ..ir.display.text import node_text, quoted
from ..ir.graph import Function, Graph
from ..ir.ir_version import OLDEST, WEIGHTS_APART, lowest_ir_version, opsets_need
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import imported_opsets
from ..ir.proto.lists import joined
from ..ir.tensor import Tensor
from ..write.opsets import DEFAULTS
from .ir_version import raise_ir_version
from .new_nodes import Draft, NewNode, NewNodes, reads_of, rename_in_node
from .prune import used_in_training
from .sort import sort_after_edit
from .value_info import drop_named


class Surgery:
    """One edit of a model: what the splices of all its bodies share."""

    def __init__(self, model: Model) -> None:
        materialize_generators(model)
        self.model = model
        self.weights: dict[str, Tensor] = {}
        """New weights, under fresh names. Any body may read them; the unread are dropped."""
        self.initializers: dict[str, Tensor] = {}
        """Those of `weights` that go into the main graph."""
        self.domains: set[str] = set()
        self.ir_version = OLDEST
        self.out_of_order = False

    @cached_property
    def names(self) -> FreshNames:
        return FreshNames(walk(self.model))

    def apply(self, edit: Callable[[Splice], None]) -> Model:
        """The model after `edit` has been given a splice of each body, the innermost first."""

        def change(scope: Scope, body: Body) -> Body:
            edit(splice := Splice(self, scope, body))
            body = splice.finish()
            if isinstance(body, Function) and body is not scope.body:
                body = self._with_imports(body)
            return body

        model = rewrite_bodies(self.model, change)
        if model is self.model:
            return model
        if self.initializers:
            weights, added = Graph.initializers.children(model.graph), [*self.initializers.values()]
            model = model.replace(graph=model.graph.replace(initializers=joined(weights, added)))
            self.ir_version = max(self.ir_version, WEIGHTS_APART, *map(lowest_ir_version, added))
        if imports := self._new_imports():
            model = model.replace(opsets={**imported_opsets(model), **imports})
            self.ir_version = max(self.ir_version, opsets_need(imports))
        if self.ir_version > OLDEST:
            model = raise_ir_version(model, self.ir_version)
        return rename_shadowing(sort_after_edit(model) if self.out_of_order else model)

    def _new_imports(self) -> dict[str, int]:
        lacking = sorted(self.domains.difference(imported_opsets(self.model)))
        known = dict(DEFAULTS)
        for function in self.model.functions if lacking else ():
            known.update(function.opsets)
        return {domain: known.get(domain, 1) for domain in lacking}

    def _with_imports(self, function: Function) -> Function:
        if not (lacking := sorted(self.domains.difference(function.opsets))):
            return function
        known = {**imported_opsets(self.model), **self._new_imports()}
        return function.replace(opsets={**function.opsets, **{d: known[d] for d in lacking}})


class Splice:
    """The changes to one body. `body` has the nodes of `scope.body`, with their graphs edited."""

    def __init__(self, surgery: Surgery, scope: Scope, body: Body) -> None:
        self.surgery, self.scope, self.body = surgery, scope, body
        self._new = NewNodes(type(body))
        self._made: set[str] = set()
        self._aliases: dict[str, str] = {}
        """For each value that is gone, the one that its consumers get."""
        self._origins: dict[str, tuple[int, str]] = {}
        """The position of the node that made each of those, and its name if that is free."""

    def replace(
        self, position: int, old: Node, nodes: Sequence[NewNode], values: Sequence[str]
    ) -> None:
        """Put `nodes` in the place of `old`, and `values` in the place of its outputs.

        `old` stays in front of them if they read its outputs. Call this in order of position.
        """
        outputs, made, outside = old.outputs, set[str](), list[str]()
        for node in nodes:
            outside += [name for name in reads_of(node) if name not in made]
            made.update(node.outputs)
        for name in outside + [value for value in values if value not in made]:
            if not name or name in old.inputs:
                continue
            if name in made:
                self.surgery.out_of_order = True
            elif name in outputs:
                nodes = [old, *nodes]
                made.update(outputs)
            elif name not in self._made:
                self._require(name, position)

        names, aliases = dict[str, str](), dict[str, str]()
        for at, output in enumerate(outputs):
            value = values[at] if at < len(values) else ""
            if not output or output == value or (not value and output in made):
                continue
            if output in made:
                names[output] = self.surgery.names.like(output)
            if value and value in made and value not in names and value not in outputs:
                names[value] = output
            else:
                aliases[output] = value
        if names:
            nodes = [rename_in_node(node, names, self.surgery.names) for node in nodes]
        self._made.update([names.get(name, name) for name in made])
        for output, value in aliases.items():
            if not value:
                self._require_unused(old, output)
            self._aliases[output] = names.get(value, value)
            self._origins[output] = position, "" if nodes or len(outputs) > 1 else old.name
        self._add(position, self._named(nodes, old.name))

    def finish(self) -> Body:
        """The body with all replacements made."""
        if not self._aliases:
            return self._new.spliced_into(self.body)
        gone = {name: self._resolved(name) for name in self._aliases}
        taken_over = self._keep_outputs(gone)
        names = {old: taken_over.get(new, new) for old, new in gone.items()} | taken_over
        names = {old: new for old, new in names.items() if new and old not in self._outputs}
        body = self._undeclared(self._new.spliced_into(self.body), {*gone, *taken_over})
        return rename_within(Scope(body), names, self.surgery.names)

    def _add(self, position: int, nodes: Sequence[NewNode]) -> None:
        surgery = self.surgery
        for node in nodes:
            surgery.domains.add(Model.opsets.spell(node.domain or ""))
        for message in self._new.add(position, nodes):
            surgery.ir_version = max(surgery.ir_version, lowest_ir_version(message))
            for graph in message.subgraphs():
                surgery.domains.update(Model.opsets.spell(inner.domain) for inner in graph.walk())

    def _named(self, nodes: Sequence[NewNode], inherited: str) -> list[NewNode]:
        """`nodes` with unique names. Unless one has the old node's name, the last takes that."""
        named = list(nodes)
        for at, node in enumerate(nodes):
            if node.name == inherited:
                inherited = ""
            elif node.name and (name := self._node_names.like(node.name)) != node.name:
                named[at] = node.replace(name=name)
        if inherited and named and not named[-1].name:
            named[-1] = named[-1].replace(name=inherited)
        return named

    @cached_property
    def _node_names(self) -> FreshNames:
        fresh = FreshNames()
        fresh.others.append(node_name_ids(self.body.nodes)[0])
        return fresh

    @cached_property
    def _outputs(self) -> dict[str, None]:
        """The names that must stay."""
        trained = used_in_training(self.surgery.model) if self.scope.is_main else ()
        return dict.fromkeys([*output_names(self.body), *trained])

    def _require(self, name: str, position: int) -> None:
        """See to it that a value exists by the time that the node at `position` runs."""
        scope, surgery = self.scope, self.surgery
        if (weight := surgery.weights.get(name)) is not None:
            self._made.add(name)
            while scope.outer is not None:
                scope = scope.outer
            if scope.is_main:
                surgery.initializers[name] = weight
                return
            # A function has no initializers, and cannot see those of the main graph.
            self._add(position, [Node("Constant", [], [name], attributes={"value": weight})])
        elif (owner := scope.owner(name)) is None:
            raise MissingNameError(name, "value", scope.index.defined_names)
        elif not (
            scope.index.defines(name, position) if owner is scope else scope.sees_outer(name)
        ):
            surgery.out_of_order = True

    def _require_unused(self, node: Node, output: str) -> None:
        index = self.scope.index
        if output in self._outputs or index.consumers(index.names.add(output)):
            raise EditError(
                f"nothing replaces the output {quoted(output)} of {node_text(node)}, which is used"
            )

    def _resolved(self, name: str) -> str:
        """What replaces a value in the end: its replacement may be gone too."""
        aliases, passed = self._aliases, dict[str, None]()
        while name in aliases:
            if name in passed:
                raise EditError(f"the replacements form a cycle through {quoted(name)}")
            passed[name] = None
            name = aliases[name]
        aliases.update(dict.fromkeys(passed, name))
        return name

    def _keep_outputs(self, gone: dict[str, str]) -> dict[str, str]:
        """Give each output that is gone a producer. Returns the values that take their names."""
        index, taken_over = self.scope.index, dict[str, str]()
        for output in filter(gone.__contains__, self._outputs):
            value = gone[output]
            computed = index.producer(index.names.find(value) or 0) >= 0
            if computed and value not in self._outputs and value not in taken_over:
                taken_over[value] = output
            else:
                position, name = self._origins[output]
                self._add(position, [Draft("Identity", (value,), (output,), name)])
        return taken_over

    def _undeclared(self, body: Body, names: set[str]) -> Body:
        names = names.difference(self._outputs)
        body = drop_named(body, self.scope.index, names, "value_info")
        if isinstance(body, Function):
            return body
        return map_children(
            body, quantization_annotation=lambda a: None if a.tensor_name in names else a
        )
