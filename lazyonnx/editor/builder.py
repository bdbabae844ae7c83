"""Builds new nodes for an `Editor`: those of our passes, and those of a user's `rewrite`."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import EditError
from ..graph.scopes import NodeRef, Scope
from ..ir.attribute import Attribute, AttributeType
from ..ir.datatype import DataType, DataTypeLike
from ..ir.display.text import node_text, quoted
from ..ir.graph import Graph
from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import call_key, domain_of, function_key, imported_opsets
from ..ir.proto.message import Holder, Message
from ..ir.proto.scalar_fields import is_array
from ..ir.tensor import Tensor
from ..ir.types import Type
from ..schema import OpSchema, find_schema, is_runtimes_own
from ..schema.attributes import attribute_of, input_slot
from ..validation import validate
from ..validation.problems import Code
from ..write.builder import GraphCalls
from ..write.conforming import Conformer
from ..write.inline import SMALL
from ..write.opsets import OpsetChoice
from .new_nodes import Draft, NewNode, reads_of, rename_in_node
from .refusals import refuse

if TYPE_CHECKING:
    from ..infer import Value
    from .editor import Editor

_LISTS = (list, tuple)
_SCALARS = frozenset((int, float, str))
_OF_OPERATORS = (Code.OPERATOR, Code.SCHEMA, Code.UNKNOWN_OPERATOR)
_NO_NODE = Node("")


class BuilderState:
    """What the builders of one editor share."""

    def __init__(self, editor: Editor, weights: dict[str, Tensor]) -> None:
        self.editor, self.weights = editor, weights
        self.opsets = OpsetChoice(imported_opsets(editor.model))
        self.conformer = Conformer(editor.model)
        self.small_weights: dict[object, str] = {}
        self.samples: dict[object, NewNode] = {}
        """One new node of each form."""

    def builder(self, place: NodeRef | Scope) -> Builder:
        return Builder(self, place)

    def require_fit(self, model: Model) -> None:
        """Refuse new nodes that the opsets forbid, and calls that make a function call itself."""
        nodes = [each.node() if isinstance(each, Draft) else each for each in self.samples.values()]
        opset = imported_opsets(model).get("", 0)
        nodes = [n for n in nodes if not is_runtimes_own(domain_of(n), n.op_type, opset)]
        if not nodes:
            return
        sample = Model(Graph("new", nodes), opsets=model.opsets, ir_version=model.ir_version)
        found = [each for each in validate(sample) if each.code in _OF_OPERATORS]
        if not {*map(call_key, nodes)}.isdisjoint(map(function_key, model.functions)):
            problems = validate(sample.replace(functions=model.functions))
            found += (each for each in problems if each.code == Code.RECURSIVE_FUNCTION)
        refuse([f"the model will not load: {each.message}" for each in found], self.editor.force)


class Builder(GraphCalls):
    """Answers questions about the values that one node sees, and builds what replaces it.

    Where a name that is asked for is taken, the value gets another, which the call returns. For
    this builder, the name that was asked for also means the new value.
    """

    def __init__(self, state: BuilderState, place: NodeRef | Scope) -> None:
        self._state, self._editor, self._place = state, state.editor, place
        self._names, self._opsets = state.editor.names, state.opsets
        self._conformer, self._input_types = state.conformer, {}
        self.scope = place if isinstance(place, Scope) else place.scope
        self._old = _NO_NODE if isinstance(place, Scope) else place.node
        self.nodes: list[NewNode] = []
        """What has been built so far."""
        self._free: Sequence[str] = self._old.outputs
        """The old node's outputs, which a new node may take without getting another name."""
        self._given: dict[str, str] = {}
        """For each name that was asked for and was taken, the one that was given."""

    @property
    def opset(self) -> int:
        """The version of `ai.onnx` that new nodes must fit."""
        return self._editor.opset(self.scope)

    def producer(self, name: str) -> Node | None:
        """The node that makes the value `name`. None for an input or an initializer."""
        if (found := self._editor.producer(self.scope, name)) is None:
            return None
        # Its inputs would be mistaken here if a subgraph on the way has values of their names.
        hidden = found.scope is not self.scope and any(
            self.scope.owner(each) is not found.scope.owner(each) for each in found.node.inputs
        )
        return None if hidden else found.node

    def consumers(self, name: str) -> list[Node]:
        """The nodes that have the value `name` among their inputs, those of subgraphs included."""
        return [each.node for each in self._editor.consumers(self.scope, name)]

    def is_output(self, name: str) -> bool:
        """Whether the value `name` is an output of its graph or function."""
        return self._editor.is_output(self.scope, name)

    def type(self, name: str) -> Type | None:
        """The inferred type of the model's value `name`, or None if it is not known."""
        return self._editor.type(self.scope, name).to_type()

    def inferred(self, name: str) -> Value:
        """As `type`, but each open dim is an expression, and small `contents` are included."""
        return self._editor.type(self.scope, name)

    def constant(self, name: str) -> Tensor | None:
        """The tensor that `name` holds, or None if it is computed or can be overridden."""
        added = self._state.weights.get(self._given.get(name, name))
        return self._editor.constant(self.scope, name) if added is None else added

    def attribute(self, node: Node, name: str, default: Any = None) -> Any:
        """The value of a node's attribute, or else the operator's default, or else `default`.

        Where this opset has an input in its place, as for `axes`, that constant is read. What is
        only known at run time equals no value: it is the input's name, or the `Attribute` that
        refers to a function's.
        """
        schema = self._schema(node.op_type, domain_of(node))
        slot = input_slot(schema, name)
        if slot is None or not any(node.inputs[slot : slot + 1]):
            return attribute_of(node, name, default, schema)
        if (tensor := self.constant(node.inputs[slot])) is None:
            return node.inputs[slot]
        values = tensor.numpy()
        return tuple(values.reshape(-1).tolist()) if tensor.shape else values.item()

    def op(self, op_type: str, *inputs: Any, domain: str | None = None, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name.

        An input is a name, or a constant: an array, a `Tensor`, or a list of ints for int64. An
        attribute that this opset takes as an input, such as `axes`, becomes that input.
        """
        given, schema = [*inputs], self._schema(op_type, domain or "") if attributes else None
        for name in [*attributes]:
            if (slot := input_slot(schema, name)) is not None:
                given += [""] * (slot + 1 - len(given))
                given[slot] = attributes.pop(name)
        names = [each if isinstance(each, str) else self.add_constant(each) for each in given]
        return self.node(op_type, names, domain=domain, attributes=attributes)[0]

    def add_constant(self, values: Any) -> str:
        """Add an array, a `Tensor` or a list of ints as a weight, and return its new name."""
        if isinstance(values, Tensor) and values.name:
            return self._add_weight(values.name, values)
        if not isinstance(values, _LISTS):
            return self._add_weight("constant", values)
        key = (*values,)  # packing them needs no numpy
        if any(isinstance(each, (float, *_LISTS)) for each in key):
            raise TypeError(f"a list stands for int64 values; give an array for {values!r:.80}")
        if key not in self._state.small_weights:
            tensor = Tensor(None, DataType.INT64, [len(key)], struct.pack(f"<{len(key)}q", *key))
            self._state.small_weights[key] = self._add_weight("constant", tensor)
        return self._state.small_weights[key]

    def commit(self, values: Sequence[str] | str = ()) -> None:
        """Hand the new nodes to the editor. `values` replace the outputs of the builder's node."""
        for node in self.nodes:
            self._state.samples.setdefault(_form_of(node), node)
        if isinstance(self._place, Scope):
            self._editor.insert(self._place, *self.nodes)
            return
        values = _check_values(self._old, values)
        if self._given:
            self._refuse_ambiguous(values)
            values = [self._given.get(value, value) for value in values]
        self._editor.replace(self._place, self.nodes, values)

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
        """Add a node, or a ready `Node`, as `GraphBuilder` does. Returns its outputs' names."""
        made = super().node(
            op_type, inputs, outputs, name=name, domain=domain, attributes=attributes
        )
        if self._given:
            self._refuse_ambiguous(reads_of(self.nodes[-1]))
            self.nodes[-1] = rename_in_node(self.nodes[-1], self._given, self._names)
        if isinstance(op_type, str) and isinstance(outputs, int):
            return made
        names = (*map(self._claim_name, made),)
        node = self.nodes[-1]
        if names != tuple(node.outputs):
            self.nodes[-1] = node.replace(outputs=names)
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
        unique = self._add_weight(name, values, dtype, shape)
        if unique != name or self._given:
            self._given[name] = unique
        return unique

    def _schema(self, op_type: str, domain: str) -> OpSchema | None:
        return find_schema(domain, op_type, self._editor.opset(self.scope, domain))

    def _add_weight(
        self, name: str, values: Any, dtype: DataTypeLike | None = None, shape: Any = None
    ) -> str:
        key = None
        if is_array(values) and values.nbytes < SMALL and shape is None and values.dtype != object:
            key = name, dtype, values.dtype, values.shape, values.tobytes()
        if (unique := self._state.small_weights.get(key)) is None:
            unique = super().initializer(self._names.like(name), values, dtype=dtype, shape=shape)
            if key is not None:
                self._state.small_weights[key] = unique
        return unique

    def _refuse_ambiguous(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._given and name in self._old.inputs:
                raise EditError(
                    f"{quoted(name)} may mean an input of {node_text(self._old)}, or the new value "
                    "that was given its name; give that one another"
                )

    def _claim_name(self, name: str) -> str:
        if not name:
            return name
        if name in self._free:
            self._free = [other for other in self._free if other != name]
            return name
        if (unique := self._names.like(name)) != name:
            self._given[name] = unique
        return unique

    def _note(self, node: Node) -> None:
        super()._note(node.replace(inputs=(), outputs=()))  # `_claim_name` sees to the outputs

    def _add_plain_node(
        self, op_type: str, inputs: Any, outputs: Any, name: Any, domain: Any, attributes: Any
    ) -> bool:
        if type(inputs) not in _LISTS or type(outputs) not in _LISTS:
            return False
        if attributes:
            if type(attributes) is not dict or not all(map(_is_plain, attributes.values())):
                return False
            attributes = attributes.copy()
        self.nodes.append(Draft(op_type, (*inputs,), (*outputs,), name, domain, attributes))
        return True

    def _add(self, field: Holder[Any], message: Message) -> None:
        if isinstance(message, Node):
            self.nodes.append(message)
        elif isinstance(message, Tensor):
            self._state.weights[message.name] = message
        else:
            raise EditError(f"a rewrite adds nodes and dense weights, not {field.name}")


def _is_plain(value: object) -> bool:
    """Whether an attribute's value is a scalar or a tuple of ints, which cannot change."""
    return type(value) in _SCALARS or (type(value) is tuple and {*map(type, value)} == {int})


def _form_of(node: NewNode) -> object:
    """What a schema judges of a node. A string attribute is one of a few choices."""
    inputs = len(node.inputs) if all(node.inputs) else (*map(bool, node.inputs),)
    form: tuple[object, ...] = node.op_type, node.domain, len(node.outputs), inputs
    for name, value in (node.attributes or {}).items():
        if isinstance(value, Attribute):
            form += name, value.value if value.type == AttributeType.STRING else value.type
        else:
            form += name, value if isinstance(value, str) else type(value)
    return form


def _check_values(node: Node, values: Sequence[str] | str) -> Sequence[str]:
    if isinstance(values, str):
        values = (values,)
    if not isinstance(values, (tuple, list)) or not all(isinstance(v, str) for v in values):
        raise TypeError(f"for {node_text(node)}, fn must return names or None, not {values!r:.200}")
    if len(values) > len(node.outputs):
        raise EditError(
            f"fn returned {len(values)} values for {node_text(node)}, which has {len(node.outputs)}"
        )
    return values
