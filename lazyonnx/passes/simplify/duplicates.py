"""Keeps one of each set of equal constants and equal nodes, and makes Constants initializers.

Two nodes are equal if they have the same standard operator, attributes and inputs, and are not
random. Nodes are taken in order, so one pass merges whole chains:

    a = Shape(x), b = Shape(x), c = Gather(a, 0), d = Gather(b, 0)      b is a, and so d is c

Two int64 values are also equal if inference finds the same contents, as for Shape(x) and
Shape(Relu(x)). Each body is merged by itself: other tools' shape inference does not look for
constants in outer graphs.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set
from contextlib import suppress
from functools import partial

from ... import ints
from ...editor.editor import Editor
from ...errors import ExternalDataError, FormatError
from ...graph.constants import overridable_values
from ...graph.operators import RANDOM, nodes_of
from ...graph.scopes import NodeRef, Scope
from ...infer import BodyTypes, Value
from ...ir.attribute import Attribute, AttributeType
from ...ir.bulk.grouping import first_alike
from ...ir.constant_node import constant_value
from ...ir.datatype import LAYOUTS, DataType
from ...ir.graph import Function, Graph
from ...ir.internals import attribute_list, fields_of
from ...ir.node import Node
from ...ir.proto.lists import Messages
from ...ir.tensor import Tensor
from ...ir.values.equal_tensors import TensorTable
from ...write.inline import SMALL
from .matching import is_standard

_NOT_A_TENSORS_VALUE = [fields_of(Tensor)[name] for name in ("name", "doc_string", "metadata")]


class Duplicates:
    """Merges the equal values of one body. A value is its id in the body's index.

    `compared` holds the names of its large weights that earlier rounds have told apart.
    """

    def __init__(self, editor: Editor, scope: Scope, types: BodyTypes, compared: set[str]) -> None:
        self._editor, self._scope, self._types, self._compared = editor, scope, types, compared
        self._index, self._opset = types.plan.index, editor.opset(scope)
        self._outputs = {*self._index.outputs}
        self._first = ints.counting(0, len(self._index.producers))
        """For each value, the earliest that is known to equal it."""
        self._seen: dict[Hashable, int] = {}
        """The first value of each constant, by its `_tensor_key`."""
        self._operators: dict[int, Hashable] = {}

    def merge_constants(self) -> None:
        if isinstance(self._scope.body, Graph):
            self._merge_initializers(Graph.initializers.children(self._scope.body))
        self._merge_constant_nodes()

    def reuse_constant(self, ref: NodeRef, tensor: Tensor) -> bool:
        """Replace a folded node by a constant that equals its result, if there is one."""
        (value,) = self._index.node_outputs[ref.position]
        first = self._seen.setdefault(_tensor_key(tensor) or value, value)
        if first != value:
            self._replace(ref.position, [first])
        return first != value

    def _merge_initializers(self, tensors: Messages[Tensor]) -> None:
        index, first = self._index, self._first
        defaults = overridable_values(self._scope, self._editor.model.ir_version)
        keys: dict[int, Hashable] = {}
        large: dict[int, Tensor] = {}
        alike = first_alike(tensors, _NOT_A_TENSORS_VALUE)
        for value, position in zip(index.initializers, alike, strict=True):
            if value in defaults or value in index.redefined:
                continue
            if position not in keys:
                keys[position] = _tensor_key(tensors[position])
            if keys[position] is not None:
                first[value] = self._seen.setdefault(keys[position], value)
            else:
                large[value] = tensors[position]
        if not self._compared.issuperset(map(index.names.text, large)):
            self._compared.update(map(index.names.text, large))
            table = TensorTable[int]()
            for value, tensor in large.items():
                with suppress(ExternalDataError, FormatError):  # it has no values to compare
                    first[value] = table.get_or_add(tensor, partial(int, value))
        for value in index.initializers:
            if first[value] != value and value not in self._outputs:
                self._editor.rewire(self._scope, *map(index.names.text, (value, first[value])))

    def _merge_constant_nodes(self) -> None:
        editor, scope, index = self._editor, self._scope, self._index
        # A function has no initializers, and `onnx` loads none from the graphs inside it.
        has_initializers = not isinstance(scope.root.body, Function)
        keys: dict[int, Hashable] = {}
        for ref in editor.nodes_at(scope, nodes_of(index.nodes, {"Constant"})):
            signature, made = index.signatures[ref.position], index.node_outputs[ref.position]
            if len(made) != 1 or not made[0] or made[0] in self._outputs:
                continue
            value, tensor = made[0], None
            if keys.get(signature) is None:
                tensor = constant_value(ref.node)
                if tensor is None or "sparse_value" in ref.node.attributes:
                    continue
                keys[signature] = _tensor_key(tensor)
            first = self._first[value] = self._seen.setdefault(keys[signature] or value, value)
            if first != value:
                editor.replace(ref, [], [index.names.text(first)])
            elif has_initializers and tensor is not None:
                editor.remove(ref)
                editor.add_weight(scope, tensor.replace(name=ref.node.outputs[0]))

    def merge_nodes(self, folded: Set[int]) -> None:
        """Merge all nodes but those at the positions `folded`."""
        index, first, numbers = self._index, self._first, self._types.numbers
        known = {number for number in {*numbers} if _is_known(self._types.table.values[number])}
        by_contents: dict[int, int] = {}
        by_key: dict[Hashable, int] = {}
        # Equal nodes have the same latest input. Few values have two such readers, so a node gets
        # its key only when a second comes, which spares decoding it, and the key's memory.
        first_reader = ints.filled(-1, len(first))
        for at in self._types.plan.order:
            if at in folded:
                continue
            made, inputs = index.node_outputs[at], [first[each] for each in index.node_inputs[at]]
            if len(made) == 1 and numbers[made[0]] in known and made[0] not in self._outputs:
                earlier = by_contents.setdefault(numbers[made[0]], first[made[0]])
                if earlier != first[made[0]]:
                    self._replace(at, [earlier])
                    continue
            if not inputs:
                continue
            latest = max(inputs, key=index.producers.__getitem__)
            if (reader := first_reader[latest]) < 0:
                first_reader[latest] = at
            elif (key := self._key(at)) is not None:
                by_key.setdefault(self._key(reader), reader)
                if (twin := by_key.setdefault(key, at)) != at:
                    self._replace(at, index.node_outputs[twin])

    def _replace(self, position: int, values: Sequence[int]) -> None:
        editor, scope, index = self._editor, self._scope, self._index
        for old, new in zip(index.node_outputs[position], values, strict=True):
            self._first[old] = self._first[new]
        if not editor.is_changed(scope, position):
            ref = NodeRef(scope, position, index.nodes[position])
            editor.replace(ref, [], [*map(index.names.text, values)])

    def _key(self, position: int) -> Hashable:
        """What equal nodes share. None for a node that may differ from any other."""
        index = self._index
        if (signature := index.signatures[position]) not in self._operators:
            self._operators[signature] = _operator_key(index.nodes[signature], self._opset)
        operator = self._operators[signature]
        inputs = map(self._first.__getitem__, index.node_inputs[position])
        return None if operator is None else (operator, *inputs)


def _is_known(value: Value) -> bool:
    contents = value.contents
    return value.dtype == DataType.INT64 and contents is not None and None not in contents


def _operator_key(node: Node, opset: int) -> Hashable:
    # An Identity that `fold` has left gives an output its name.
    if not is_standard(node, opset) or node.op_type in RANDOM or node.op_type == "Identity":
        return None
    attributes = {each.name: _attribute_key(each) for each in attribute_list(node)}
    if None in attributes.values():
        return None
    return node.op_type, frozenset(attributes.items()), *map(bool, node.outputs)


def _attribute_key(attribute: Attribute) -> Hashable:
    """None for a graph, in which a node may be random."""
    if attribute.ref_attr_name:
        return None if attribute.type == AttributeType.GRAPH else (attribute.ref_attr_name,)
    if isinstance(value := attribute.value, Tensor):
        return _tensor_key(value)
    items = value if isinstance(value, tuple) else (value,)
    is_plain = all(isinstance(each, (int, float, str)) for each in items)
    return repr(value) if is_plain else None  # unlike the values, this tells 0.0 from -0.0


def _tensor_key(tensor: Tensor) -> Hashable:
    """What equal tensors share. None for a large one, and for one whose values are not there."""
    if tensor.dtype not in LAYOUTS or tensor.nbytes >= SMALL:
        return None
    try:
        return tensor.dtype, tensor.shape, bytes(tensor.raw())
    except (ExternalDataError, FormatError):
        return None
