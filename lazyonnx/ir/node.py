"""Nodes. Nearly every pass reads the same five fields of each, so those are decoded at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Never, Self

from ..wire.scalars import decode_text
from ..wire.scan import Index, Spans, scan
from .attribute import Attribute, attributes_from
from .devices import NodeDeviceConfiguration
from .proto.lists import ByName
from .proto.message import Message
from .proto.message_fields import Many, Metadata, Named
from .proto.scalar_fields import Text, Texts
from .proto.source import STOP_BITS, Source

if TYPE_CHECKING:
    from .decoder import Operator
    from .graph import Graph

BARE: Index = {}
"""The index of a view that has only inputs, outputs, a name and an operator."""


class _Attributes(Named[Attribute]):
    """Nodes whose attributes are the same bytes share them."""

    def make_getter(self) -> Callable[[Any], Any]:
        unshared = super().make_getter()

        def get(node: Node) -> Any:
            operator = node._operator
            if operator is not None and (
                operator.attributes is not None or node._shared_operator()
            ):
                return operator.attributes
            return unshared(node)

        return get


class _Metadata(Metadata):
    """The decoder has found where the metadata can be."""

    def make_getter(self) -> Callable[[Any], Any]:
        unlocated, default = super().make_getter(), self.default

        def get(node: Node) -> Any:
            size, source = node._notes_size, node._source
            if size == 0:
                return default
            if size is None or source is None:
                return unlocated(node)
            end = node._spans[1]
            if end >> STOP_BITS != source.last_stop:
                source.visit(end)
            return self.read_plain(source, end - size, end) or unlocated(node)

        return get


class Node(Message):
    """One call of the operator `op_type`, from `inputs` to `outputs`: a NodeProto.

    `attributes` maps names to values or to `Attribute`s.

    >>> lx.Node("Softmax", ["x"], ["y"], attributes={"axis": 1})
    Node(op_type='Softmax', inputs=('x',), outputs=('y',), name='', attributes={'axis': 1})
    """

    # Five fields become their slots, below, and `help` finds a slot's doc here.
    __slots__ = {
        "_domain": 'The domain of the operator. The default one is "".',
        "_inputs": 'The names of the values that it reads. "" is an optional one left out.',
        "_name": 'Its name, or "". Nodes are joined by the names of values, not by this.',
        "_notes_size": "How many bytes follow those of `_operator`.",
        "_op_type": 'The operator, such as "Conv", or the name of a function.',
        "_operator": "What it shares with nodes like it, if a `Decoder` made it.",
        "_outputs": 'The names of the values that it makes. "" is an optional one left out.',
    }
    _operator: Operator | None
    _notes_size: int | None
    _shown = ("op_type", "inputs", "outputs", "name")
    _tensor_fields = ("attributes",)

    inputs = Texts(1, "input")
    outputs = Texts(2, "output")
    name = Text(3)
    op_type = Text(4)
    attributes = _Attributes(5, "Attribute", "attribute", attributes_from).doc(
        'Each `Attribute` by its name, as in `attributes["axis"].value`.'
    )
    doc_string = Text(6).doc("Notes for people, in Markdown.")
    domain = Text(7)
    overload = Text(8).doc("Which overload of a function it calls.")
    metadata = _Metadata(9).doc("The `metadata_props`, as a mapping from keys to text.")
    device_configurations = Many[NodeDeviceConfiguration](10, "NodeDeviceConfiguration").doc(
        "How it is spread over devices, in each configuration of the model."
    )

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        *,
        name: str | None = None,
        domain: str | None = None,
        attributes: Mapping[str, Any] | Iterable[Attribute] | None = None,
        overload: str | None = None,
        doc_string: str | None = None,
        metadata: Mapping[str, str] | None = None,
        device_configurations: Iterable[NodeDeviceConfiguration] | None = None,
        **unknown: Never,
    ) -> None:
        # Written out, where other messages loop over keywords, because graphs have many nodes.
        given = {
            "inputs": _INPUTS.accept(inputs),
            "outputs": _OUTPUTS.accept(outputs),
            "name": _NAME.accept(name) if name else None,
            "op_type": _OP_TYPE.accept(op_type),
        }
        fields: dict[str, Any] = unknown
        if attributes:
            if not isinstance(attributes, Mapping):
                attributes = sorted(Node.attributes.checked(attributes), key=attrgetter("name"))
            fields["attributes"] = attributes
        if domain is not None:
            fields["domain"] = domain
        if overload is not None:
            fields["overload"] = overload
        if doc_string is not None:
            fields["doc_string"] = doc_string
        if metadata is not None:
            fields["metadata"] = metadata
        if device_configurations is not None:
            fields["device_configurations"] = device_configurations
        self._start(None, (), 0, given | self._accept(fields) if fields else given)

    def subgraphs(self) -> list[Graph]:
        """Return the graphs that this node's attributes hold, such as the branches of an If.

        >>> loop = lx.Node("Loop", ["n", ""], ["y"], attributes={"body": lx.Graph("step")})
        >>> [graph.name for graph in loop.subgraphs()]
        ['step']
        """
        if self._shared_operator() is not None:  # no graph is shared
            return []
        return [graph for attribute in self._attribute_list() for graph in attribute._graph_list()]

    def _accept(self, values: dict[str, Any]) -> dict[str, Any]:
        """In `replace`, an int becomes a float where the operator's schema wants one."""
        if self._exists and isinstance(new := values.get("attributes"), Mapping):
            from ..schema.literals import conform_values, floats_and_lists

            domain, op_type = values.get("domain", self.domain), values.get("op_type", self.op_type)
            types = floats_and_lists("" if domain == "ai.onnx" else domain or "", op_type, None)
            plain = {name: value for name, value in new.items() if not isinstance(value, Attribute)}
            values = {**values, "attributes": {**new, **conform_values(plain, types)}}
        return super()._accept(values)

    def _attribute_list(self) -> Sequence[Attribute]:
        """`attributes.values()`, at no cost for the many nodes that have none."""
        if self._index is BARE and not self._given:
            return ()
        attributes = self.attributes
        assert isinstance(attributes, ByName)
        return attributes.messages

    def _shared_operator(self) -> Operator | None:
        """What this node shares with others, if that includes its attributes."""
        operator = self._operator
        if operator is not None and operator.attributes is None:
            end = self._spans[1] - (self._notes_size or 0)
            assert self._source is not None
            operator.read_attributes(self._source, end, self._depth + 1)
        return None if operator is None or operator.attributes is None else operator

    def __hash__(self) -> int:
        return hash((self._op_type, self._name, self._outputs))

    def _start(
        self,
        source: Source | None,
        spans: Spans,
        depth: int,
        given: Mapping[str, Any],
        base: Self | None = None,
    ) -> None:
        index, eager = None, _NO_VALUES
        if base is not None:
            index = base._index
            eager = base._inputs, base._outputs, base._name, base._op_type, base._domain
        elif source is not None:
            index, eager = _decode(source, spans)
        kind = type(self)
        _set_class(self, UnlockedNode)
        self._source, self._spans, self._depth, self._given = source, spans, depth, given
        self._index, self._cache = index, None
        self._inputs: tuple[str, ...] = given.get("inputs", eager[0]) or ()
        self._outputs: tuple[str, ...] = given.get("outputs", eager[1]) or ()
        self._name: str = given.get("name", eager[2]) or ""
        self._op_type: str = given.get("op_type", eager[3]) or ""
        self._domain: str = given.get("domain", eager[4]) or ""
        self._operator = self._notes_size = None
        self.__class__ = kind

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            raise AttributeError(f"a Node is immutable; use node.replace({name}=...)")
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"a Node is immutable; use node.replace({name}=None)")


class UnlockedNode(Node):
    """What a node is while its slots are filled, which `Node.__setattr__` would make slow."""

    __slots__ = ()
    __init__ = object.__init__
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    __delattr__ = object.__delattr__


_set_class = vars(object)["__class__"].__set__

_Eager = tuple[tuple[str, ...], tuple[str, ...], str, str, str]
_NO_VALUES: _Eager = ((), (), "", "", "")
_EAGER = _INPUTS, _OUTPUTS, _NAME, _OP_TYPE = Node.inputs, Node.outputs, Node.name, Node.op_type
_INPUT_KEY, _OUTPUT_KEY, _NAME_KEY, _OP_TYPE_KEY = (field.key for field in _EAGER)
_DOMAIN_KEY = Node.domain.key
for _field in (*_EAGER, Node.domain):
    # The public name is the slot itself, which Python reads four times faster than a property.
    setattr(Node, _field.name, getattr(Node, "_" + _field.name))


def _decode(source: Source, spans: Spans) -> tuple[Index, _Eager]:
    """One node's eager fields, and the index of its others."""
    buffer = source.buffer
    inputs: list[str] = []
    outputs: list[str] = []
    names, op_types = [""], [""]
    texts = {_INPUT_KEY: inputs, _OUTPUT_KEY: outputs, _NAME_KEY: names, _OP_TYPE_KEY: op_types}
    others: Index = {}
    for key, at, value, end in scan(source, spans):
        if key not in texts:
            others[key] = (others[key][0] if key in others else at, at, value, end)
        elif type(value) is int:
            texts[key].append(str(buffer[value:end], "utf-8", "surrogateescape"))
        else:
            texts[key] += [decode_text(buffer[a:b]) for a, b in value.T.tolist()]
    domain = decode_text(buffer[slice(*others[_DOMAIN_KEY][2:])]) if _DOMAIN_KEY in others else ""
    return others or BARE, (tuple(inputs), tuple(outputs), names[-1], op_types[-1], domain)
