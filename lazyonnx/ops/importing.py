"""A model's nodes as typed operators where they fit, and as they are where they do not."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, overload

from ..ir.model import Model
from ..ir.node import Node
from ..ir.opsets import domain_of, imported_opsets
from ..schema import NEWEST, is_future, operator_names
from .catalog import BUILT_IN, by_name
from .declaration import schema_of
from .nodes import Misfit, read_operator, rewrite, version_at
from .table import STANDARD, standard_class


@dataclasses.dataclass(frozen=True)
class Typed:
    """A node, and the operator `op` that was read from it."""

    op: Any
    node: Node
    _opset: int | None = dataclasses.field(default=None, kw_only=True, repr=False, compare=False)
    """The model's `ai.onnx` opset, which tells what an attribute that is left out means."""

    def replace(self, **changes: Any) -> Typed:
        """Return a copy whose operator has the fields in `changes`.

        They are checked again, and raise TypeError or ValueError as the operator's class does.

        >>> softmax = lx.import_model(lx.open("model.onnx")).payloads[-1]
        >>> softmax.replace(axis=1).op.axis
        1
        """
        return dataclasses.replace(self, op=dataclasses.replace(self.op, **changes))

    def to_node(self) -> Node:
        """Return the node with the attributes of `op`. All else is kept, byte for byte.

        Raises ValueError if the operator does not fit the model's opset.

        >>> softmax = lx.import_model(lx.open("model.onnx")).payloads[-1]
        >>> softmax.replace(axis=1).to_node().attributes
        {'axis': Attribute('axis', 1)}
        """
        return rewrite(self.node, self.op, self._opset)


@dataclasses.dataclass(frozen=True)
class Raw:
    """A node that no operator class describes."""

    node: Node

    def to_node(self) -> Node:
        """Return the node, as it is.

        >>> ops.Raw(lx.Node("Boost", domain="com.example")).to_node().op_type
        'Boost'
        """
        return self.node


class Visitor(Protocol):
    """What `ImportedModel.visit` calls for each node."""

    def visit_typed(self, index: int, payload: Typed, /) -> object:
        """Take the `payload` of the node at `index`, which has an operator."""

    def visit_raw(self, index: int, node: Node, /) -> object:
        """Take the `node` at `index`, which has no operator class."""


class _Payloads(Sequence[Typed | Raw]):
    """Reads an operator each time that it is asked for, and keeps only what it had to say."""

    def __init__(self, model: Model, operators: Iterable[type]) -> None:
        self._nodes = model.graph.nodes
        self._opsets = imported_opsets(model)
        self.future = {
            domain: opset
            for domain, opset in self._opsets.items()
            # The IR version of a model built by hand takes a pass over it, so it is asked last.
            if opset > NEWEST.get(domain, opset) and is_future(domain, opset, model.ir_version)
        }
        known = {name: kind for name, kind in BUILT_IN.items() if name[0] not in self.future}
        # With STANDARD, which adds nothing, no class is made until a node needs it.
        own = [] if operators is STANDARD else [k for k in operators if not _is_standard(k)]
        self._classes = known | by_name(map(_check_importable, own))
        self._standard = set() if "" in self.future else set(operator_names(""))
        self._op_types = {op_type for _, op_type in self._classes} | self._standard
        self._notes: dict[int, str] = {}
        self._all_seen = False

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Typed | Raw]:
        for index, node in enumerate(self._nodes):
            yield self._payload(index, node)
        self._all_seen = True

    @overload
    def __getitem__(self, index: int) -> Typed | Raw: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Typed | Raw, ...]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(self[at] for at in range(len(self))[index])
        node = self._nodes[index]
        return self._payload(index % len(self), node)

    def __repr__(self) -> str:
        return f"<{len(self)} payloads>"

    def notes(self) -> list[str]:
        if not self._all_seen:
            for index, node in enumerate(self._nodes):
                if node.op_type in self._op_types and index not in self._notes:
                    self._payload(index, node)
            self._all_seen = True
        return [note for _, note in sorted(self._notes.items()) if note]

    def _payload(self, index: int, node: Node) -> Typed | Raw:
        if node.op_type not in self._op_types:
            return Raw(node)
        domain = domain_of(node)
        kind, opset = self._classes.get((domain, node.op_type)), self._opsets.get(domain)
        if kind is None and not domain and node.op_type in self._standard:
            kind = standard_class(node.op_type)
        if kind is None:
            return Raw(node)
        payload: Typed | Raw
        try:
            if opset is None:
                raise Misfit(f"the model does not import its domain {domain or 'ai.onnx'!r}")
            payload = Typed(read_operator(kind, node, opset), node, _opset=self._opsets.get(""))
            version = version_at(schema_of(kind), opset)
            until = version.since if version and version.deprecated else schema_of(kind).until
            note = f"is deprecated from opset {until}" if until and opset >= until else ""
        except Misfit as misfit:
            payload, note = Raw(node), f"stays raw: {misfit}"
        name = f" {node.name!r}" if node.name else ""
        self._notes[index] = note and f"graph.node[{index}]: {node.op_type}{name} {note}"
        return payload


def _is_standard(kind: type) -> bool:
    schema = schema_of(kind)
    return not schema.domain and standard_class(schema.op_type) is kind


def _check_importable(kind: type) -> type:
    attributes = {field.field for field in schema_of(kind).attributes.values()}
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.init and field.name not in attributes:
            reason = "is not an attribute, so it needs a default for the class to be imported"
            raise TypeError(f"{kind.__name__}.{field.name} {reason}")
    return kind


class ImportedModel:
    """What `import_model` returns: the `model`, its nodes as `payloads`, and `warnings`."""

    def __init__(self, model: Model, operators: Iterable[type]) -> None:
        self.model = model
        """The model that was imported."""
        self._payloads = _Payloads(model, operators)

    @property
    def payloads(self) -> Sequence[Typed | Raw]:
        """One for each node of the main graph, read when it is asked for."""
        return self._payloads

    @property
    def warnings(self) -> list[str]:
        """Why known operators stay raw, and what passes through untyped. Reads every node."""
        warnings = [
            f"{domain or 'ai.onnx'} opset {opset} is newer than {NEWEST[domain]}, the last that "
            "the built-in operators know; its nodes stay raw"
            for domain, opset in self._payloads.future.items()
        ]
        warnings += self._payloads.notes()
        if count := len(self.model.functions):
            warnings.append(f"the model's functions ({count:,}) pass through untyped")
        if self.model.training_info:
            warnings.append("the model's training info passes through untyped")
        return warnings

    def visit(self, visitor: Visitor) -> None:
        """Call the `visit_typed` or `visit_raw` method of `visitor` for each node in turn.

        >>> class Printer:
        ...     def visit_typed(self, index, payload):
        ...         if isinstance(payload.op, ops.Softmax):
        ...             print(index, payload.op)
        ...     def visit_raw(self, index, node):
        ...         pass
        >>> lx.import_model(lx.open("model.onnx")).visit(Printer())
        3 Softmax(axis=-1)
        """
        for index, payload in enumerate(self._payloads):
            if isinstance(payload, Typed):
                visitor.visit_typed(index, payload)
            else:
                visitor.visit_raw(index, payload.node)


def import_model(model: Model, operators: Iterable[type] = ()) -> ImportedModel:
    """See the nodes of a model's main graph as typed operators, lazily.

    Every operator of `ai.onnx` and `ai.onnx.ml` is typed. `operators` are your own classes, which
    go before the built-in ones.

    >>> imported = lx.import_model(lx.open("model.onnx"))
    >>> all(isinstance(payload, ops.Typed) for payload in imported.payloads)
    True
    """
    if not isinstance(model, Model):
        raise TypeError(f"import_model takes a Model, as from lx.open, not {type(model).__name__}")
    return ImportedModel(model, operators)
