"""The builder that `rewrite` gives to its function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import EditError
from ..ir.attribute import Attribute
from ..ir.datatype import DataTypeLike
from ..ir.display.text import node_text, quoted
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import imported_opsets
from ..ir.proto.message import Holder, Message
from ..ir.proto.scalar_fields import is_array
from ..ir.tensor import Tensor
from ..validation import validate
from ..validation.enforcement import warn
from ..validation.problems import Code
from ..write.builder import GraphCalls
from ..write.conforming import Conformer
from ..write.inline import SMALL
from ..write.opsets import OpsetChoice
from .editor import Surgery
from .new_nodes import Draft, NewNode, reads_of, rename_in_node

_LISTS = (list, tuple)
_SCALARS = frozenset((int, float, str))
_OPERATOR_CODES = (Code.OPERATOR, Code.SCHEMA, Code.UNKNOWN_OPERATOR)


class Replacement(GraphCalls):
    """Builds what replaces one node, with `node`, `emit`, `initializer` and `subgraph`.

    Where a name that is asked for is taken, the value gets another, which the call returns. Until
    the function returns, the name that was asked for also means the new value.
    """

    def __init__(self, surgery: Surgery) -> None:
        model = surgery.model
        self._surgery, self._names = surgery, surgery.names
        self._opsets, self._conformer = OpsetChoice(imported_opsets(model)), Conformer(model)
        self._input_types = {}
        self._small_weights: dict[object, str] = {}
        self._samples: dict[object, NewNode] = {}
        self.start(Node(""))

    def start(self, old: Node) -> None:
        """Begin to replace a node. The names of its outputs are then free."""
        self._old = old
        self._free: Sequence[str] = old.outputs
        self._nodes: list[NewNode] = []
        self._given: dict[str, str] = {}

    def finish(self, values: Sequence[str]) -> tuple[list[NewNode], Sequence[str]]:
        """The new nodes, and `values` under the names that they got."""
        for node in self._nodes:
            kind = node.op_type, node.domain, len(node.inputs), *(node.attributes or ())
            self._samples.setdefault(kind, node)
        if not self._given:
            return self._nodes, values
        self._refuse_ambiguous(values)
        return self._nodes, [self._given.get(value, value) for value in values]

    def warn_of_misfits(self, model: Model) -> None:
        """Warn of new nodes that the model's opsets do not allow. One of each form is checked."""
        nodes = [
            each.node() if isinstance(each, Draft) else each for each in self._samples.values()
        ]
        sample = Model(Graph("new", nodes), opsets=model.opsets, ir_version=model.ir_version)
        for problem in validate(sample) if nodes else ():
            if problem.code in _OPERATOR_CODES:
                warn(f"the model may not load: {problem.message}")

    def node(
        self,
        op_type: str | Node,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] | int = 1,
        *,
        name: str | None = None,
        domain: str | None = None,
        attributes: Mapping[str, Any] | Iterable[Attribute] | None = None,
    ) -> tuple[str, ...]:
        """Add a node, or a ready `Node`, and return its outputs: names, or how many to make up."""
        made = super().node(
            op_type, inputs, outputs, name=name, domain=domain, attributes=attributes
        )
        if self._given:
            self._refuse_ambiguous(reads_of(self._nodes[-1]))
            self._nodes[-1] = rename_in_node(self._nodes[-1], self._given, self._names)
        if isinstance(op_type, str) and isinstance(outputs, int):
            return made
        names = (*map(self._claimed, made),)
        node = self._nodes[-1]
        if names != tuple(node.outputs):
            self._nodes[-1] = node.replace(outputs=names)
        return names

    def initializer(
        self,
        name: str,
        values: Any,
        *,
        dtype: DataTypeLike | None = None,
        shape: Iterable[int | None] | None = None,
    ) -> str:
        """Add a weight as `GraphBuilder` does, and return its name.

        A small array that is added again under the same name is stored once.
        """
        key = None
        if is_array(values) and values.nbytes < SMALL and shape is None and values.dtype != object:
            key = name, dtype, values.dtype, values.shape, values.tobytes()
        if (unique := self._small_weights.get(key)) is None:
            unique = super().initializer(self._names.like(name), values, dtype=dtype, shape=shape)
            if key is not None:
                self._small_weights[key] = unique
        if unique != name or self._given:
            self._given[name] = unique
        return unique

    def _refuse_ambiguous(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._given and name in self._old.inputs:
                raise EditError(
                    f"{quoted(name)} may mean an input of {node_text(self._old)}, or the new value "
                    "that was given its name; give that one another"
                )

    def _claimed(self, name: str) -> str:
        if not name:
            return name
        if name in self._free:
            self._free = [other for other in self._free if other != name]
            return name
        if (unique := self._names.like(name)) != name:
            self._given[name] = unique
        return unique

    def _note(self, node: Node) -> None:
        super()._note(node.replace(inputs=(), outputs=()))  # `_claimed` sees to the outputs

    def _add_plain_node(
        self, op_type: str, inputs: Any, outputs: Any, name: Any, domain: Any, attributes: Any
    ) -> bool:
        if type(inputs) not in _LISTS or type(outputs) not in _LISTS:
            return False
        if attributes:
            if type(attributes) is not dict or not _SCALARS.issuperset(
                map(type, attributes.values())
            ):
                return False
            attributes = attributes.copy()
        self._nodes.append(Draft(op_type, (*inputs,), (*outputs,), name, domain, attributes))
        return True

    def _add(self, field: Holder[Any], message: Message) -> None:
        if isinstance(message, Node):
            self._nodes.append(message)
        elif isinstance(message, Tensor):
            self._surgery.weights[message.name] = message
        else:
            raise EditError(f"a rewrite adds nodes and dense weights, not {field.name}")
